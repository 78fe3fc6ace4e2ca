# Alert rules for madsweep. List this file under rule_files in prometheus.yml.
groups:
  # One fault is one finding, and so one alert. These hold at any fabric size, whatever --otlp-ports says.
  - name: madsweep-fabric
    rules:
      # The findings that are neither silenced nor the result of another, without the labels of the agent, so
      # that a takeover changes no alert. While no agent reports, they stay as they were for up to an hour.
      - record: madsweep:finding:alerting
        expr: |
          max by (
            madsweep_fabric, madsweep_finding_id, madsweep_finding_kind, madsweep_finding_severity,
            madsweep_finding_title, hw_id, hw_name, madsweep_peer_id, madsweep_peer_name
          ) (
            madsweep_finding{madsweep_finding_silenced="false", madsweep_finding_cause=""}
          )
          or (
            madsweep:finding:alerting
            and on (madsweep_fabric) last_over_time(madsweep_findings[1h])
            unless on (madsweep_fabric) madsweep_findings
          )
      - alert: FabricFault
        expr: madsweep:finding:alerting{madsweep_finding_severity!="info", madsweep_finding_kind!="congestion"}
        for: 30s
        labels:
          severity: "{{ $labels.madsweep_finding_severity }}"
        annotations: &finding
          summary: >-
            {{ $labels.madsweep_finding_title }} on {{ $labels.madsweep_fabric }}
            {{- if $labels.hw_id }}: {{ $labels.hw_name }} ({{ $labels.hw_id }}){{ end }}
            {{- if $labels.madsweep_peer_id }} to {{ $labels.madsweep_peer_name }} ({{ $labels.madsweep_peer_id }}){{ end }}
          description: "madsweep diagnose has the evidence and the next step, under {{ $labels.madsweep_finding_id }}"
      # Jobs congest a fabric all the time, so this waits longer.
      - alert: FabricLinkCongested
        expr: madsweep:finding:alerting{madsweep_finding_kind="congestion"}
        for: 15m
        labels: {severity: warning}
        annotations: *finding
      - alert: FabricCountersUnreadable
        expr: count by (madsweep_fabric) (madsweep:finding:alerting{madsweep_finding_kind="unreadable-counter"})
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Counters on {{ $labels.madsweep_fabric }} are stuck or keep being cleared, which hides errors; see madsweep diagnose"
      - alert: FabricFindingsOmitted
        expr: sum by (madsweep_fabric) (madsweep_omitted_findings{madsweep_finding_severity!="info"}) > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} more findings on {{ $labels.madsweep_fabric }} have no alert of their own; see madsweep diagnose"

  - name: madsweep-agent
    rules:
      - alert: MadsweepGone
        expr: max by (madsweep_fabric) (max_over_time(madsweep_sweeps_total[1h])) unless on (madsweep_fabric) madsweep_sweeps_total
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No agent reports on {{ $labels.madsweep_fabric }}"
      - alert: MadsweepStalled
        expr: time() - madsweep_sweep_start_time_seconds > 3 * madsweep_sweep_period_seconds + 120
        labels: {severity: critical}
        annotations:
          summary: "The agent for {{ $labels.madsweep_fabric }} has stopped sweeping"
      # Either an agent has met another, or two hosts both report recent sweeps, as they do during a partition.
      - alert: MadsweepTwoSweepers
        expr: |
          max by (madsweep_fabric) (madsweep_rival_sweepers) > 0
          or
          count by (madsweep_fabric) (
            count by (madsweep_fabric, madsweep_host) (
              madsweep_epoch and ignoring (madsweep_host)
              (time() - madsweep_sweep_start_time_seconds < 3 * madsweep_sweep_period_seconds + 120)
            )
          ) > 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Two agents sweep {{ $labels.madsweep_fabric }}; restart the one with the lower madsweep_epoch as a standby of the other"
      - alert: MadsweepStoreFailing
        expr: increase(madsweep_store_failures_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The agent for {{ $labels.madsweep_fabric }} cannot write its store; check the disk"
      - alert: MadsweepExportsFailing
        expr: increase(madsweep_export_failures_total[5m]) > 0 or increase(madsweep_export_rejected_points_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The collector does not take all metrics of {{ $labels.madsweep_fabric }}; see the agent's log"
      - alert: MadsweepDroppingImages
        expr: increase(madsweep_images_dropped_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.madsweep_consumer }} consumer cannot keep up; lengthen --interval"

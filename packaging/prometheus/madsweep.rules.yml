# Alert rules for madsweep. List this file under rule_files in prometheus.yml.
groups:
  # These hold whatever --otlp-ports says.
  - name: madsweep-fabric
    rules:
      - alert: FabricLinkErrors
        expr: madsweep_link_score{madsweep_category="integrity"} >= 100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.hw_name }} ({{ $labels.hw_id }}) to {{ $labels.madsweep_peer_name }} has errors; check the cable"
      - alert: FabricLinkCongested
        expr: madsweep_link_score{madsweep_category="congestion"} >= 1000
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.hw_name }} ({{ $labels.hw_id }}) waits to send to {{ $labels.madsweep_peer_name }}"
      - alert: FabricPortsSilent
        expr: madsweep_ports{madsweep_status="no_response"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} ports do not answer; see madsweep pa focus no-response"
      - alert: FabricCountersSaturated
        expr: madsweep_saturated_ports > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} ports have a counter that is stuck at its maximum and hides what follows"

  # These need the ports' own series.
  - name: madsweep-ports
    rules:
      - alert: FabricLinkFlapping
        expr: increase(hw_errors_total{madsweep_fabric!="", error_type="link_downed"}[1h]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.hw_name }} ({{ $labels.hw_id }}) to {{ $labels.madsweep_peer_name }} keeps going down"
      - alert: FabricSwitchLinkDown
        expr: |
          hw_network_up{madsweep_node_type="switch"} == 0
          and on (madsweep_fabric, madsweep_peer_id)
          label_replace(hw_network_up{madsweep_node_type="switch"}, "madsweep_peer_id", "$1", "hw_id", "(.*)")
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.hw_name }} ({{ $labels.hw_id }}) to {{ $labels.madsweep_peer_name }} is down"
      - alert: FabricLinkSlow
        expr: hw_network_bandwidth_limit_bytes_per_second < madsweep_port_bandwidth_enabled_bytes_per_second
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.hw_name }} ({{ $labels.hw_id }}) to {{ $labels.madsweep_peer_name }} runs below its enabled rate"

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

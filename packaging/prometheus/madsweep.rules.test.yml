# promtool test rules madsweep.rules.test.yml
# Each alert is first quiet and then fires.
rule_files: [madsweep.rules.yml]
tests:
  # The agent is away from minute 3 to 13, and its successor reports the repair at minute 16.
  - interval: 1m
    input_series:
      - series: 'madsweep_finding{madsweep_fabric="east", instance="a", madsweep_finding_id="f1", madsweep_finding_kind="bad-cable", madsweep_finding_severity="warning", madsweep_finding_title="Bad cable", madsweep_finding_silenced="false", hw_id="0xa/1", hw_name="leaf", madsweep_peer_id="0xb/1", madsweep_peer_name="spine"}'
        values: 1x2 stale
      - series: 'madsweep_finding{madsweep_fabric="east", instance="b", madsweep_finding_id="f1", madsweep_finding_kind="bad-cable", madsweep_finding_severity="warning", madsweep_finding_title="Bad cable", madsweep_finding_silenced="false", hw_id="0xa/1", hw_name="leaf", madsweep_peer_id="0xb/1", madsweep_peer_name="spine"}'
        values: _x13 1x2 stale
      - series: 'madsweep_findings{madsweep_fabric="east", madsweep_finding_severity="warning"}'
        values: 1x2 stale _x9 1x2 0x5
    alert_rule_test:
      - {alertname: FabricFault, eval_time: 0m}
      - alertname: FabricFault
        eval_time: 12m
        exp_alerts: &cable
          - exp_labels: {severity: warning, madsweep_fabric: east, madsweep_finding_id: f1, madsweep_finding_kind: bad-cable, madsweep_finding_severity: warning, madsweep_finding_title: Bad cable, hw_id: 0xa/1, hw_name: leaf, madsweep_peer_id: 0xb/1, madsweep_peer_name: spine}
            exp_annotations:
              summary: "Bad cable on east: leaf (0xa/1) to spine (0xb/1)"
              description: "madsweep diagnose has the evidence and the next step, under f1"
      - {alertname: FabricFault, eval_time: 13m, exp_alerts: *cable}
      - {alertname: FabricFault, eval_time: 16m}

  # Only the root alerts, and not what follows from it, is silenced or is for information.
  - interval: 1m
    input_series:
      - series: 'madsweep_finding{madsweep_fabric="east", instance="a", madsweep_finding_id="f1", madsweep_finding_kind="no-subnet-manager", madsweep_finding_severity="critical", madsweep_finding_title="No subnet manager", madsweep_finding_silenced="false"}'
        values: 1x70
      - series: 'madsweep_finding{madsweep_fabric="east", instance="a", madsweep_finding_id="f2", madsweep_finding_kind="inactive-link", madsweep_finding_severity="warning", madsweep_finding_title="Inactive link", madsweep_finding_silenced="false", hw_id="0xa/1", hw_name="leaf", madsweep_peer_id="0xb/1", madsweep_peer_name="spine", madsweep_finding_cause="f1"}'
        values: 1x70
      - series: 'madsweep_finding{madsweep_fabric="east", instance="a", madsweep_finding_id="f3", madsweep_finding_kind="slow-link", madsweep_finding_severity="warning", madsweep_finding_title="Slow link", madsweep_finding_silenced="true", hw_id="0xa/1", hw_name="leaf", madsweep_peer_id="0xb/1", madsweep_peer_name="spine"}'
        values: 1x70
      - series: 'madsweep_finding{madsweep_fabric="east", instance="a", madsweep_finding_id="f4", madsweep_finding_kind="unreadable-counter", madsweep_finding_severity="info", madsweep_finding_title="Unreadable counter", madsweep_finding_silenced="false", hw_id="0xa/1", hw_name="leaf", madsweep_peer_id="0xb/1", madsweep_peer_name="spine"}'
        values: 1x70
      - series: 'madsweep_finding{madsweep_fabric="east", instance="a", madsweep_finding_id="f5", madsweep_finding_kind="congestion", madsweep_finding_severity="warning", madsweep_finding_title="Congestion", madsweep_finding_silenced="false", hw_id="0xa/1", hw_name="leaf", madsweep_peer_id="0xb/1", madsweep_peer_name="spine"}'
        values: 1x70
    alert_rule_test:
      - alertname: FabricFault
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, madsweep_fabric: east, madsweep_finding_id: f1, madsweep_finding_kind: no-subnet-manager, madsweep_finding_severity: critical, madsweep_finding_title: No subnet manager}
            exp_annotations:
              summary: "No subnet manager on east"
              description: "madsweep diagnose has the evidence and the next step, under f1"
      - {alertname: FabricLinkCongested, eval_time: 14m}
      - alertname: FabricLinkCongested
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, madsweep_fabric: east, madsweep_finding_id: f5, madsweep_finding_kind: congestion, madsweep_finding_severity: warning, madsweep_finding_title: Congestion, hw_id: 0xa/1, hw_name: leaf, madsweep_peer_id: 0xb/1, madsweep_peer_name: spine}
            exp_annotations:
              summary: "Congestion on east: leaf (0xa/1) to spine (0xb/1)"
              description: "madsweep diagnose has the evidence and the next step, under f5"
      - {alertname: FabricCountersUnreadable, eval_time: 59m}
      - alertname: FabricCountersUnreadable
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: info, madsweep_fabric: east}
            exp_annotations: {summary: "Counters on east are stuck or keep being cleared, which hides errors; see madsweep diagnose"}

  - interval: 1m
    input_series:
      - series: 'madsweep_omitted_findings{madsweep_fabric="east", madsweep_finding_severity="warning"}'
        values: 0 0 201x5
      - series: 'madsweep_omitted_findings{madsweep_fabric="east", madsweep_finding_severity="info"}'
        values: 7x7
    alert_rule_test:
      - {alertname: FabricFindingsOmitted, eval_time: 1m}
      - alertname: FabricFindingsOmitted
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, madsweep_fabric: east}
            exp_annotations: {summary: "201 more findings on east have no alert of their own; see madsweep diagnose"}

  - interval: 1m
    input_series:
      - series: 'madsweep_sweeps_total{madsweep_fabric="east"}'
        values: 0+6x5 stale
    alert_rule_test:
      - {alertname: MadsweepGone, eval_time: 7m}
      - alertname: MadsweepGone
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, madsweep_fabric: east}
            exp_annotations: {summary: "No agent reports on east"}

  - interval: 1m
    input_series:
      - series: 'madsweep_sweep_start_time_seconds{madsweep_fabric="east"}'
        values: 0+60x5 300x10
      - series: 'madsweep_sweep_period_seconds{madsweep_fabric="east"}'
        values: 10x16
    alert_rule_test:
      - {alertname: MadsweepStalled, eval_time: 7m}
      - alertname: MadsweepStalled
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, madsweep_fabric: east}
            exp_annotations: {summary: "The agent for east has stopped sweeping"}

  - interval: 1m
    input_series:
      - series: 'madsweep_store_failures_total{madsweep_fabric="east"}'
        values: 0x5 1x5
    alert_rule_test:
      - {alertname: MadsweepStoreFailing, eval_time: 5m}
      - alertname: MadsweepStoreFailing
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, madsweep_fabric: east}
            exp_annotations: {summary: "The agent for east cannot write its store; check the disk"}

  - interval: 1m
    input_series:
      - series: 'madsweep_export_failures_total{madsweep_fabric="east"}'
        values: 0+2x20
    alert_rule_test:
      - {alertname: MadsweepExportsFailing, eval_time: 9m}
      - alertname: MadsweepExportsFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, madsweep_fabric: east}
            exp_annotations: {summary: "The collector does not take all metrics of east; see the agent's log"}

  - interval: 1m
    input_series:
      - series: 'madsweep_images_dropped_total{madsweep_fabric="east", madsweep_consumer="store"}'
        values: 0+3x20
    alert_rule_test:
      - {alertname: MadsweepDroppingImages, eval_time: 9m}
      - alertname: MadsweepDroppingImages
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, madsweep_fabric: east, madsweep_consumer: store}
            exp_annotations: {summary: "The store consumer cannot keep up; lengthen --interval"}

  # In east, two agents cannot reach each other. In west, the only one that is scraped has met another.
  # In north, b took over from a, whose last OTLP points linger.
  - interval: 1m
    input_series:
      - series: 'madsweep_epoch{madsweep_fabric="east", instance="a", madsweep_host="a"}'
        values: 0x10
      - series: 'madsweep_sweep_start_time_seconds{madsweep_fabric="east", instance="a"}'
        values: 0+60x10
      - series: 'madsweep_sweep_period_seconds{madsweep_fabric="east", instance="a"}'
        values: 10x10
      - series: 'madsweep_epoch{madsweep_fabric="east", instance="b", madsweep_host="b"}'
        values: 1x10
      - series: 'madsweep_sweep_start_time_seconds{madsweep_fabric="east", instance="b"}'
        values: 0+60x10
      - series: 'madsweep_sweep_period_seconds{madsweep_fabric="east", instance="b"}'
        values: 10x10
      - series: 'madsweep_rival_sweepers{madsweep_fabric="west"}'
        values: 1x10
      - series: 'madsweep_epoch{madsweep_fabric="north", instance="a", madsweep_host="a"}'
        values: 0x1
      - series: 'madsweep_sweep_start_time_seconds{madsweep_fabric="north", instance="a"}'
        values: 0 60
      - series: 'madsweep_sweep_period_seconds{madsweep_fabric="north", instance="a"}'
        values: 10x10
      - series: 'madsweep_epoch{madsweep_fabric="north", instance="b", madsweep_host="b"}'
        values: 1x10
      - series: 'madsweep_sweep_start_time_seconds{madsweep_fabric="north", instance="b"}'
        values: 0+60x10
      - series: 'madsweep_sweep_period_seconds{madsweep_fabric="north", instance="b"}'
        values: 10x10
      - series: 'madsweep_rival_sweepers{madsweep_fabric="north"}'
        values: 0x10
    alert_rule_test:
      - {alertname: MadsweepTwoSweepers, eval_time: 4m}
      - alertname: MadsweepTwoSweepers
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, madsweep_fabric: east}
            exp_annotations: {summary: "Two agents sweep east; restart the one with the lower madsweep_epoch as a standby of the other"}
          - exp_labels: {severity: critical, madsweep_fabric: west}
            exp_annotations: {summary: "Two agents sweep west; restart the one with the lower madsweep_epoch as a standby of the other"}

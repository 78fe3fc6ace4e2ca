# promtool test rules madsweep.rules.test.yml
# Each alert is first quiet and then fires.
rule_files: [madsweep.rules.yml]
tests:
  - interval: 1m
    input_series:
      - series: 'madsweep_link_score{madsweep_fabric="east", hw_id="0xa/1", hw_name="leaf", madsweep_node_type="switch", madsweep_peer_id="0xb/1", madsweep_peer_name="spine", madsweep_category="integrity"}'
        values: 900x10
      - series: 'madsweep_link_score{madsweep_fabric="east", hw_id="0xa/2", hw_name="leaf", madsweep_node_type="switch", madsweep_peer_id="0xc/1", madsweep_peer_name="host", madsweep_category="integrity"}'
        values: 99x10
    alert_rule_test:
      - {alertname: FabricLinkErrors, eval_time: 4m}
      - alertname: FabricLinkErrors
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, madsweep_fabric: east, hw_id: 0xa/1, hw_name: leaf, madsweep_node_type: switch, madsweep_peer_id: 0xb/1, madsweep_peer_name: spine, madsweep_category: integrity}
            exp_annotations: {summary: "leaf (0xa/1) to spine has errors; check the cable"}

  - interval: 1m
    input_series:
      - series: 'madsweep_link_score{madsweep_fabric="east", hw_id="0xa/1", hw_name="leaf", madsweep_node_type="switch", madsweep_peer_id="0xb/1", madsweep_peer_name="spine", madsweep_category="congestion"}'
        values: 2500x20
      - series: 'madsweep_link_score{madsweep_fabric="east", hw_id="0xa/2", hw_name="leaf", madsweep_node_type="switch", madsweep_peer_id="0xc/1", madsweep_peer_name="host", madsweep_category="congestion"}'
        values: 300x20
    alert_rule_test:
      - {alertname: FabricLinkCongested, eval_time: 14m}
      - alertname: FabricLinkCongested
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: info, madsweep_fabric: east, hw_id: 0xa/1, hw_name: leaf, madsweep_node_type: switch, madsweep_peer_id: 0xb/1, madsweep_peer_name: spine, madsweep_category: congestion}
            exp_annotations: {summary: "leaf (0xa/1) waits to send to spine"}

  - interval: 1m
    input_series:
      - series: 'madsweep_ports{madsweep_fabric="east", madsweep_status="no_response"}'
        values: 0 1 0 4x10
      - series: 'madsweep_ports{madsweep_fabric="east", madsweep_status="ok"}'
        values: 90x12
    alert_rule_test:
      - {alertname: FabricPortsSilent, eval_time: 7m}
      - alertname: FabricPortsSilent
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning, madsweep_fabric: east, madsweep_status: no_response}
            exp_annotations: {summary: "4 ports do not answer; see madsweep pa focus no-response"}

  - interval: 1m
    input_series:
      - series: 'madsweep_saturated_ports{madsweep_fabric="east"}'
        values: 2x70
    alert_rule_test:
      - {alertname: FabricCountersSaturated, eval_time: 59m}
      - alertname: FabricCountersSaturated
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: info, madsweep_fabric: east}
            exp_annotations: {summary: "2 ports have a counter that is stuck at its maximum and hides what follows"}

  - interval: 1m
    input_series:
      - series: 'hw_errors_total{madsweep_fabric="east", hw_id="0xa/1", hw_name="leaf", madsweep_node_type="switch", madsweep_peer_id="0xb/1", madsweep_peer_name="spine", error_type="link_downed"}'
        values: 0x60 1x10 2x10 3x10
      - series: 'hw_errors_total{madsweep_fabric="east", hw_id="0xa/2", hw_name="leaf", madsweep_node_type="switch", madsweep_peer_id="0xc/1", madsweep_peer_name="host", error_type="link_downed"}'
        values: 0x60 1x32
    alert_rule_test:
      - {alertname: FabricLinkFlapping, eval_time: 80m}
      - alertname: FabricLinkFlapping
        eval_time: 90m
        exp_alerts:
          - exp_labels: {severity: warning, madsweep_fabric: east, hw_id: 0xa/1, hw_name: leaf, madsweep_node_type: switch, madsweep_peer_id: 0xb/1, madsweep_peer_name: spine, error_type: link_downed}
            exp_annotations: {summary: "leaf (0xa/1) to spine keeps going down"}

  - interval: 1m
    input_series:
      - series: 'hw_network_up{madsweep_fabric="east", hw_id="0xa/1", hw_name="leaf", madsweep_node_type="switch", madsweep_peer_id="0xb/1", madsweep_peer_name="spine"}'
        values: 1 0x10
      - series: 'hw_network_up{madsweep_fabric="east", hw_id="0xb/1", hw_name="spine", madsweep_node_type="switch", madsweep_peer_id="0xa/1", madsweep_peer_name="leaf"}'
        values: 1 0x10
      - series: 'hw_network_up{madsweep_fabric="east", hw_id="0xa/2", hw_name="leaf", madsweep_node_type="switch", madsweep_peer_id="0xc/1", madsweep_peer_name="host"}'
        values: 1 0x10
      - series: 'hw_network_up{madsweep_fabric="east", hw_id="0xc/1", hw_name="host", madsweep_node_type="adapter", madsweep_peer_id="0xa/2", madsweep_peer_name="leaf"}'
        values: 1 0x10
    alert_rule_test:
      - {alertname: FabricSwitchLinkDown, eval_time: 5m}
      - alertname: FabricSwitchLinkDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, madsweep_fabric: east, hw_id: 0xa/1, hw_name: leaf, madsweep_node_type: switch, madsweep_peer_id: 0xb/1, madsweep_peer_name: spine}
            exp_annotations: {summary: "leaf (0xa/1) to spine is down"}
          - exp_labels: {severity: warning, madsweep_fabric: east, hw_id: 0xb/1, hw_name: spine, madsweep_node_type: switch, madsweep_peer_id: 0xa/1, madsweep_peer_name: leaf}
            exp_annotations: {summary: "spine (0xb/1) to leaf is down"}

  - interval: 1m
    input_series:
      - series: 'hw_network_bandwidth_limit_bytes_per_second{madsweep_fabric="east", hw_id="0xa/1", hw_name="leaf", madsweep_node_type="switch", madsweep_peer_id="0xb/1", madsweep_peer_name="spine"}'
        values: 25x20
      - series: 'madsweep_port_bandwidth_enabled_bytes_per_second{madsweep_fabric="east", hw_id="0xa/1", hw_name="leaf", madsweep_node_type="switch", madsweep_peer_id="0xb/1", madsweep_peer_name="spine"}'
        values: 50x20
      - series: 'hw_network_bandwidth_limit_bytes_per_second{madsweep_fabric="east", hw_id="0xa/2", hw_name="leaf", madsweep_node_type="switch", madsweep_peer_id="0xc/1", madsweep_peer_name="host"}'
        values: 50x20
      - series: 'madsweep_port_bandwidth_enabled_bytes_per_second{madsweep_fabric="east", hw_id="0xa/2", hw_name="leaf", madsweep_node_type="switch", madsweep_peer_id="0xc/1", madsweep_peer_name="host"}'
        values: 50x20
    alert_rule_test:
      - {alertname: FabricLinkSlow, eval_time: 14m}
      - alertname: FabricLinkSlow
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, madsweep_fabric: east, hw_id: 0xa/1, hw_name: leaf, madsweep_node_type: switch, madsweep_peer_id: 0xb/1, madsweep_peer_name: spine}
            exp_annotations: {summary: "leaf (0xa/1) to spine runs below its enabled rate"}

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

use super::*;

const SCENARIO: &str = r#"
topology = "fat-tree:4"
timing = {}
fault = [
    { kind = "set-counter", node = "leaf-00-00", port = 3, counter = "symbol_errors", value = 1234 },
    { kind = "set-counter", node = "leaf-00-00", port = 3, counter = "xmit_wait", value = 5_000_000_000 },
]
"#;

/// What follows `label:` and its dots, wherever it occurs.
fn values<'a>(output: &'a str, label: &str) -> Vec<&'a str> {
    let rest = output
        .lines()
        .filter_map(|line| line.trim().strip_prefix(label)?.strip_prefix(':'));
    rest.map(|value| value.trim_start_matches(['.', ' ']))
        .collect()
}

#[test]
#[ignore = "needs qemu, busybox and infiniband-diags"]
fn the_diagnostic_tools_read_the_simulator_through_ib_umad() {
    let guest = Guest::with_scenario(SCENARIO)
        .receive_queue(8192)
        .program("perfquery")
        .program("smpquery");
    // The tools' timeouts are short, so the guest's clock must not see the host's load.
    let output = guest.icount().run(
        r#"
        state() { echo "State: $(cat /sys/class/infiniband/test0/ports/1/state || echo pulled)"; }
        read_errors() { perfquery -t 500 -x 17 3 || echo "SymbolErrorCounter: unread"; }
        echo "Queue: $(cat /sys/module/ib_core/parameters/recv_queue_size)"
        smpquery -D nodedesc 0
        smpquery -D nodedesc 0,1,3
        smpquery nodedesc 16
        for step in stats down up pull plug; do hca $step; state; read_errors; done
        "#,
    );
    assert_eq!(values(&output, "Queue"), ["8192"]);
    assert_eq!(
        values(&output, "Node Description"),
        ["cn00001 mlx5_0", "spine-00-00", "cn00016 mlx5_0"]
    );
    for stat in ["pma_mads 0", "sets 0", "peak_outstanding_smps 1"] {
        assert!(output.lines().any(|line| line == stat), "{output}");
    }
    assert_eq!(values(&output, "PortXmitWait"), ["5000000000"; 3]);
    assert_eq!(values(&output, "VL15Dropped"), ["0"; 3]);
    assert_eq!(
        values(&output, "State"),
        ["4: ACTIVE", "1: DOWN", "4: ACTIVE", "pulled", "4: ACTIVE"]
    );
    assert_eq!(
        values(&output, "SymbolErrorCounter"),
        ["1234", "unread", "1234", "unread", "1234"]
    );
}

#[test]
#[ignore = "needs qemu, busybox, opensm and infiniband-diags"]
fn opensm_brings_the_subnet_up_and_sends_a_table_of_many_segments() {
    let scenario = "topology = 'fat-tree:4'\nsubnet.managed = false";
    let output = Guest::with_scenario(scenario)
        .icount()
        .program("opensm")
        .program("saquery")
        .run(
            r#"opensm --log_file /tmp/log -d2 >&2 &
        timeout 120 sh -c "until grep -qs 'SUBNET UP' /tmp/log; do sleep 0.1; done"
        saquery NodeRecord"#,
        );
    assert_eq!(output.matches("NodeRecord dump").count(), 36, "{output}");
}

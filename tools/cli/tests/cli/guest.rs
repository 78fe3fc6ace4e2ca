//! Sweeps through the kernel's own ib_umad, in a qemu guest.

use crate::common;

use common::dumped;
use rig::Guest;
use serde_json::Value;

pub fn with_madsweep(guest: Guest) -> Guest {
    guest.program(env!("CARGO_BIN_EXE_madsweep"))
}

/// The script's output, cut at each line that is `==`.
pub fn parts<const N: usize>(output: &str) -> [&str; N] {
    output
        .split("\n==\n")
        .collect::<Vec<_>>()
        .try_into()
        .unwrap_or_else(|_| panic!("{output}"))
}

pub fn row(json: &str) -> Value {
    serde_json::from_str::<Value>(json).unwrap()[0].take()
}

#[test]
#[ignore = "needs qemu and perfquery"]
fn both_back_ends_agree_with_perfquery_and_the_agent_outlives_its_port() {
    let scenario = "topology = 'fat-tree:4'\n[traffic]\nlevel = 0\n\
                    [[fault]]\nkind = 'set-counter'\nnode = 'leaf-00-00'\nport = 3\ncounter = 'symbol_errors'\nvalue = 4242";
    let script = r#"
        perfquery -x 17 3
        for io in uring poll; do
            echo ==
            madsweep run --io $io --count 3 --interval 0 --timeout 2s --store $io --format json
            echo ==
            madsweep pa counters --store $io --guid 0x0002c90300000110 --port 3 --mode raw --format json
        done
        echo ==
        madsweep doctor

        madsweep run --interval 300ms --listen 127.0.0.1:9315 --token-file token 2>log &
        said sweeping
        hca pull; said 'waiting for it to return'
        hca plug; said 'is back'; all_read
        hca down; said 'is down'
        hca up; said 'is active'; all_read
        kill $!; wait $!

        echo ==
        mkdir -p /etc; echo 'user:x:1000:1000::/tmp:/bin/sh' >/etc/passwd
        chmod 600 /dev/infiniband/umad*
        su user -c 'madsweep run --count 1' 2>&1 || echo "status $?"
        chmod 666 /dev/infiniband/umad*
        su user -c 'madsweep run --count 1 --timeout 2s' >/dev/null
    "#;
    let output = with_madsweep(Guest::with_scenario(scenario))
        .program("perfquery")
        .run(&format!("{HELPERS}{script}"));
    let [
        theirs,
        uring,
        uring_raw,
        poll,
        poll_raw,
        doctor,
        unprivileged,
    ] = parts(&output);
    let read = |label| dumped(theirs, label);
    for (report, raw) in [(row(uring), row(uring_raw)), (row(poll), row(poll_raw))] {
        assert_eq!(
            [
                &report["ok_ports"],
                &report["mads_timed_out"],
                &raw["symbol_errors"]
            ],
            [96, 0, 4242]
        );
        let ours = ["xmit_data", "rcv_data", "rcv_packets", "symbol_errors"].map(|name| &raw[name]);
        assert_eq!(
            ours,
            [
                "PortXmitData:",
                "PortRcvData:",
                "PortRcvPkts:",
                "SymbolErrorCounter:"
            ]
            .map(read)
        );
    }
    assert!(
        doctor.contains("opened test0 port 1 over io_uring"),
        "{doctor}"
    );
    assert!(
        ["/dev/infiniband/umad0", "udev rule", "status 1"]
            .iter()
            .all(|words| unprivileged.contains(words)),
        "{unprivileged}"
    );
}

#[test]
#[ignore = "needs qemu"]
fn thousands_of_mads_are_outstanding_and_none_is_lost() {
    // Under emulation the agent is slow, so the devices must be slower still for the window to fill.
    let scenario =
        "topology = 'fat-tree:16'\n[timing]\nservice_time = '300ms'\nreceive_queue = 8192\n";
    let script = "madsweep run --count 2 --interval 0 --timeout 30s --smp-window 256 --smp-rate 2 --format json; echo ==; hca stats";
    let output = with_madsweep(Guest::with_scenario(scenario))
        .receive_queue(8192)
        .icount()
        .run(script);
    let [report, fabric] = parts(&output);
    let peak = fabric
        .lines()
        .find_map(|line| line.strip_prefix("peak_outstanding_pma "))
        .unwrap_or_else(|| panic!("{fabric}"));
    assert!(peak.parse::<u32>().unwrap() >= 2000, "{fabric}");
    assert_eq!(
        [&row(report)["ok_ports"], &row(report)["mads_timed_out"]],
        [6144, 0]
    );
}

#[test]
#[ignore = "needs qemu, opensm and saquery"]
fn opensm_loses_no_query_beside_an_agent_at_full_rate() {
    let script = r#"
        opensm -B -f /tmp/opensm.log -d2 >/dev/null
        timeout 120 sh -c "until grep -qs 'SUBNET UP' /tmp/opensm.log; do sleep 0.5; done"
        madsweep discover --discover sa | grep -c '^\['
        madsweep run --interval 0 --count 1000000 --format json >report 2>log &
        until grep -q sweeping log; do sleep 0.2; done
        echo ==
        for lid in $(seq 60); do madsweep sa -t 5000 $lid; saquery -t 5000 $lid; done | grep -c 'NodeRecord dump'
        kill $!; wait $!
        echo ==
        cat report
    "#;
    let guest = with_madsweep(Guest::with_scenario(
        "topology = 'fat-tree:8'\n[subnet]\nmanaged = false",
    ));
    let output = guest.program("opensm").program("saquery").run(script);
    let [ports, answers, report] = parts(&output);
    assert_eq!((ports, answers), ("768", "120"));
    assert!(
        row(report)["sweeps"].as_u64() >= Some(3) && row(report)["peak_outstanding"] == 256,
        "{report}"
    );
}

/// Shell functions for the scripts.
pub const HELPERS: &str = r#"
    said() { timeout 60 sh -c "until grep -q '$1' log; do sleep 0.2; done" || { cat log >&2; false; }; }
    adapter() { echo $2 >/sys/module/testhca/parameters/$1; }
    failing() { if "$@" 2>&1; then echo "it worked"; fi; }
    newest() { wget -qO- http://127.0.0.1:9315/api/v1/pa/image | sed -n "s/.*\"sweep\":\([0-9]*\),.*$1.*/\1/p"; }
    all_read() {
        before=$(newest)
        read='"no_response_ports":0,"skipped_nodes":0,"skipped_ports":0,"down_ports":0'
        until [ "$(($(newest "$read") + 0))" -gt $((before + 1)) ]; do sleep 0.3; done
    }
"#;

#[test]
#[ignore = "needs qemu"]
fn the_agent_waits_for_a_link_keeps_to_its_subnet_and_names_refused_writes() {
    let script = r#"
        hca down
        madsweep run --interval 300ms --timeout 2s --store ours --listen 127.0.0.1:9315 --token-file token 2>log &
        said 'is down'
        hca up; said 'found 36 nodes'; all_read
        adapter pkey_shift 1; said 'P_Key table of test0 port 1 has changed'; all_read
        adapter refusal 12; said 'refused to send'
        adapter refusal 0; all_read
        kill $!; wait $!
        cat log
        echo ==
        madsweep run --count 1 --timeout 2s --store ours --format json

        echo ==
        madsweep run --fabric sim:other --count 1 --timeout 2s --store theirs >/dev/null
        madsweep run --count 1 --timeout 2s --store theirs 2>log >/dev/null &
        said 'is on another subnet'
        kill $!; wait $!
        cat log
        echo ==
        madsweep run -C test0 --count 1 --timeout 2s --store theirs 2>&1

        adapter refusal 22
        for io in uring poll; do
            echo ==
            failing madsweep pma --io $io 17 3
            failing madsweep smp --io $io -D nodeinfo 0,2
        done
        echo ==
        failing madsweep run --count 1 --timeout 2s
        adapter refusal 0

        echo ==
        hca pull; adapter lacks_qp0 1; hca plug
        failing madsweep discover
        madsweep pma 17 3
        echo ==
        hca pull; adapter requires_grh 1; hca plug
        failing madsweep doctor
    "#;
    let guest = Guest::new("fat-tree:4").file("other", std::fs::read(rig::quirks()).unwrap());
    let output = with_madsweep(guest).run(&format!("{HELPERS}{script}"));
    let [
        log,
        again,
        waiting,
        chosen,
        uring,
        poll,
        refused,
        no_qp0,
        grh,
    ] = parts(&output);
    let expected = [
        (
            log,
            "Cannot allocate memory (os error 12); the host or the adapter is out of memory",
        ),
        (
            waiting,
            "swept as \"default\": test0 port 1 is on another subnet",
        ),
        (chosen, "it is swept as it was chosen"),
        (chosen, "found 36 nodes"),
        (
            uring,
            "the kernel refused to send a request to LID 17: Invalid argument",
        ),
        (
            uring,
            "the path ends at 0: that node has ports 1 to 1, and no port 2",
        ),
        (
            refused,
            "madsweep: the kernel refused to send a request to LID",
        ),
        (no_qp0, "this port has no QP0"),
        (no_qp0, "SymbolErrorCounter"),
        (grh, "opened test0 port 1 over io_uring, with a GRH"),
    ];
    for (text, words) in expected {
        assert!(text.contains(words), "no {words:?} in {text}\n{output}");
    }
    assert_eq!(uring, poll);
    assert_eq!(row(again)["ok_ports"], 96);
    assert!(
        !waiting.contains("found") && !uring.contains("timeout"),
        "{output}"
    );
}

#[test]
#[ignore = "needs qemu and opensm"]
fn where_a_grh_is_required_each_request_names_its_port() {
    let script = r#"
        opensm -B -f /tmp/opensm.log -d2 >/dev/null
        timeout 120 sh -c "until grep -qs 'SUBNET UP' /tmp/opensm.log; do sleep 0.5; done"
        madsweep sa --format json
        adapter requests_need_grh 1
        for io in uring poll; do
            echo ==
            madsweep run --io $io --discover sa --count 2 --interval 0 --timeout 2s --format json
        done
        echo ==
        madsweep pma -t 5000 17 1
        madsweep doctor --discover sa --timeout 2s
        echo ==
        hca gids
    "#;
    let guest = with_madsweep(Guest::with_scenario(
        "topology = 'fat-tree:4'\n[subnet]\nmanaged = false",
    ));
    let output = guest.program("opensm").run(&format!("{HELPERS}{script}"));
    let [nodes, uring, poll, queries, gids] = parts(&output);
    for report in [row(uring), row(poll)] {
        assert_eq!([&report["ok_ports"], &report["mads_timed_out"]], [96, 0]);
    }
    assert!(
        queries.contains("SymbolErrorCounter") && queries.contains("with a GRH"),
        "{queries}"
    );
    let nodes: Vec<Value> = serde_json::from_str(nodes).unwrap();
    assert_eq!(nodes.len(), 36);
    for node in nodes {
        let expected = format!("4 {} {}", node["lid"], node["port_guid"].as_str().unwrap());
        assert!(
            gids.lines().any(|line| line == expected),
            "no {expected} in {gids}"
        );
    }
    assert!(
        gids.lines()
            .any(|line| line.starts_with("3 ") && line.ends_with("0x0000000000000002")),
        "{gids}"
    );
}

//! Sweeps from a queue pair of our own, through the unmodified libibverbs, in a qemu guest.

use rig::Guest;

use crate::common::dumped;
use crate::guest::{HELPERS, parts, row, with_madsweep};

/// One line of `hca stats`.
fn stat(stats: &str, name: &str) -> u64 {
    let value = |line: &str| line.strip_prefix(name)?.trim().parse().ok();
    let value = stats.lines().find_map(value);
    value.unwrap_or_else(|| panic!("no {name} in {stats}"))
}

#[track_caller]
fn assert_has(text: &str, words: &[&str]) {
    for words in words {
        assert!(text.contains(words), "no {words:?} in:\n{text}");
    }
}

#[test]
#[ignore = "needs qemu, libibverbs and perfquery"]
fn verbs_agrees_with_perfquery_and_umad_and_outlives_its_adapter() {
    let scenario = "topology = 'fat-tree:4'\n[traffic]\nlevel = 0\n\
                    [[fault]]\nkind = 'set-counter'\nnode = 'leaf-00-00'\nport = 3\ncounter = 'symbol_errors'\nvalue = 4242";
    let script = r#"
        sweep() { madsweep run --count 3 --interval 0 --timeout 2s --format json "$@"; }
        # Without the sweep, the interval and the time.
        raw() { madsweep pa counters --store $1 --mode raw --format csv | cut -d, -f2-7,9- | sed 's/,[^,]*$//'; }
        perfquery -x 17 3
        sweep --store umad >/dev/null
        hca stats >/dev/null
        for io in uring poll; do
            echo ==
            sweep --fabric verbs --io $io --store $io
            echo ==
            madsweep pa counters --store $io --guid 0x0002c90300000110 --port 3 --mode raw --format json
            [ "$(raw $io)" = "$(raw umad)" ]
            [ "$(raw $io | wc -l)" -gt 96 ]
        done
        echo ==
        hca stats
        echo ==
        madsweep doctor

        madsweep run --fabric verbs --interval 300ms --timeout 1s --listen 127.0.0.1:9315 --token-file token 2>log &
        said sweeping; all_read
        descriptors=$(ls /proc/$!/fd -l | grep -c 'infiniband')
        hca pull; said 'waiting for it to return'
        hca plug; said 'is back'; all_read
        hca down; said 'is down'
        hca up; said 'is active'; all_read
        adapter pkey_shift 1; said 'P_Key table of test0 port 1 has changed'; all_read
        [ "$(ls /proc/$!/fd -l | grep -c 'infiniband')" = "$descriptors" ]
        kill $!; wait $!
        echo ==
        cat log

        echo ==
        echo 'user:x:1000:1000::/tmp:/bin/sh' >/etc/passwd
        chmod 666 /dev/infiniband/*
        failing su user -c 'madsweep run --fabric verbs --count 1'
        su user -c 'madsweep doctor --timeout 2s'
        failing su user -c 'ulimit -l 64; madsweep run --fabric verbs --count 1'
        /usr/bin/setpriv --reuid 1000 --inh-caps +net_raw --ambient-caps +net_raw \
            madsweep run --fabric verbs --count 1 --timeout 2s >/dev/null

        echo ==
        adapter requests_need_grh 1
        sweep --fabric verbs
        adapter requests_need_grh 0
        echo ==
        rm /lib/*/libibverbs.so.1
        failing madsweep run --fabric verbs --count 1
    "#;
    let guest = with_madsweep(Guest::with_scenario(scenario)).libibverbs();
    let guest = guest.program("perfquery").program("setpriv");
    let output = guest.run(&format!("{HELPERS}{script}"));
    let [
        theirs,
        uring,
        uring_raw,
        poll,
        poll_raw,
        stats,
        doctor,
        log,
        unprivileged,
        with_grh,
        no_library,
    ] = parts(&output);
    for report in [uring, poll, with_grh].map(row) {
        assert_eq!([&report["ok_ports"], &report["mads_timed_out"]], [96, 0]);
    }
    for raw in [uring_raw, poll_raw].map(row) {
        let ours = ["xmit_data", "rcv_data", "symbol_errors"].map(|name| &raw[name]);
        let labels = ["PortXmitData:", "PortRcvData:", "SymbolErrorCounter:"];
        assert_eq!(ours, labels.map(|label| dumped(theirs, label)));
        assert_eq!(raw["symbol_errors"], 4242);
    }
    // Each run sends one Get through umad, to learn whether the port needs a GRH. It opens the port twice.
    let through_umad =
        stat(stats, "pma_mads") + stat(stats, "vendor_mads") - stat(stats, "verbs_mads");
    assert!(
        through_umad <= 4 && stat(stats, "verbs_mads") > 500,
        "{stats}"
    );
    assert_has(doctor, &["you can switch to --fabric verbs"]);
    assert_has(
        log,
        &["test0 port 1 over verbs and io_uring", "a window of 4096"],
    );
    assert!(!log.contains("through umad"), "{log}");
    assert_has(
        unprivileged,
        &[
            "madsweep: verbs cannot set the Q_Key of MADs: Operation not permitted",
            "not in use, and not available: verbs cannot set the Q_Key",
            "that needs CAP_NET_RAW",
            "ulimit -l",
        ],
    );
    assert_has(no_library, &["cannot load libibverbs", "install it"]);
}

#[test]
#[ignore = "needs qemu and libibverbs"]
fn devices_that_answer_only_qp1_are_read_through_umad_and_counted() {
    let script = r#"
        hca qp1
        madsweep run --fabric verbs --count 4 --interval 0 --timeout 1s --store s --format json 2>log
        echo ==
        cat log
        echo ==
        madsweep doctor --timeout 300ms
        madsweep doctor --fabric verbs --timeout 300ms
    "#;
    let guest = with_madsweep(Guest::new("fat-tree:4")).libibverbs();
    let output = guest.icount().run(script);
    let [report, log, doctor] = parts(&output);
    assert_eq!(row(report)["ok_ports"], 96);
    assert_has(log, &["18 device(s) do not answer verbs"]);
    assert_has(
        doctor,
        &[
            "only through umad; stay on umad",
            "to fix: use --fabric umad",
        ],
    );
}

#[test]
#[ignore = "needs qemu, libibverbs, opensm and saquery"]
fn four_thousand_mads_are_outstanding_on_a_stock_host_and_opensm_loses_no_query() {
    // Under emulation the agent is slow, so the devices must be slower still for the window to fill.
    let scenario =
        "topology = 'fat-tree:18'\n[timing]\nservice_time = '300ms'\nreceive_queue = 8192\n";
    let script = "madsweep run --fabric verbs --count 2 --interval 0 --timeout 30s --smp-window 256 \
                  --smp-rate 2 --phy off --format json; echo ==; hca stats";
    let guest = with_madsweep(Guest::with_scenario(scenario)).libibverbs();
    let output = guest.icount().run(script);
    let [report, stats] = parts(&output);
    assert!(stat(stats, "peak_outstanding_pma") > 4000, "{stats}");
    assert_eq!(stat(stats, "receive_queue_drops"), 0);
    let report = row(report);
    assert_eq!([&report["ok_ports"], &report["mads_timed_out"]], [8748, 0]);

    let script = r#"
        opensm -B -f /tmp/opensm.log -d2 >/dev/null
        timeout 120 sh -c "until grep -qs 'SUBNET UP' /tmp/opensm.log; do sleep 0.5; done"
        madsweep run --fabric verbs --interval 0 --timeout 5s --phy off --count 1000000 --format json >report 2>log &
        until grep -q sweeping log; do sleep 0.2; done
        for lid in $(seq 30); do saquery -t 5000 $lid; done | grep -c 'NodeRecord dump'
        kill $!; wait $!
        echo ==
        cat report
        echo ==
        hca stats
    "#;
    let scenario = "topology = 'fat-tree:8'\n[subnet]\nmanaged = false";
    let guest = with_madsweep(Guest::with_scenario(scenario)).libibverbs();
    let output = guest.program("opensm").program("saquery").run(script);
    let [answers, report, stats] = parts(&output);
    assert_eq!(answers, "30");
    assert!(
        row(report)["peak_outstanding"].as_u64() > Some(512),
        "{report}"
    );
    assert_eq!(stat(stats, "receive_queue_drops"), 0);
}

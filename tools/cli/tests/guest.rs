//! Sweeps through the kernel's own ib_umad, in a qemu guest.

mod common;

use common::dumped;
use rig::Guest;
use serde_json::Value;

fn with_madsweep(guest: Guest) -> Guest {
    guest.program(env!("CARGO_BIN_EXE_madsweep"))
}

/// The script's output, cut at each line that is `==`.
fn parts<const N: usize>(output: &str) -> [&str; N] {
    output.split("\n==\n").collect::<Vec<_>>().try_into().unwrap_or_else(|_| panic!("{output}"))
}

fn row(json: &str) -> Value {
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

        said() { until grep -q "$1" log; do sleep 0.2; done; }
        newest() { wget -qO- http://127.0.0.1:9315/api/v1/pa/image | sed -n "s/.*\"sweep\":\([0-9]*\),.*$1.*/\1/p"; }
        all_read() {
            before=$(newest)
            read='"no_response_ports":0,"skipped_nodes":0,"skipped_ports":0,"down_ports":0'
            until [ "$(($(newest "$read") + 0))" -gt $((before + 1)) ]; do sleep 0.3; done
        }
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
    let output = with_madsweep(Guest::with_scenario(scenario)).program("perfquery").run(script);
    let [theirs, uring, uring_raw, poll, poll_raw, doctor, unprivileged] = parts(&output);
    let read = |label| dumped(theirs, label);
    for (report, raw) in [(row(uring), row(uring_raw)), (row(poll), row(poll_raw))] {
        assert_eq!([&report["ok_ports"], &report["mads_timed_out"], &raw["symbol_errors"]], [96, 0, 4242]);
        let ours = ["xmit_data", "rcv_data", "rcv_packets", "symbol_errors"].map(|name| &raw[name]);
        assert_eq!(ours, ["PortXmitData:", "PortRcvData:", "PortRcvPkts:", "SymbolErrorCounter:"].map(read));
    }
    assert!(doctor.contains("opened test0 port 1 over io_uring"), "{doctor}");
    assert!(
        ["/dev/infiniband/umad0", "udev rule", "status 1"].iter().all(|words| unprivileged.contains(words)),
        "{unprivileged}"
    );
}

#[test]
#[ignore = "needs qemu"]
fn thousands_of_mads_are_outstanding_and_none_is_lost() {
    // Under emulation the agent is slow, so the devices must be slower still for the window to fill.
    let scenario = "topology = 'fat-tree:16'\n[timing]\nservice_time = '300ms'\nreceive_queue = 8192\n";
    let script = "madsweep run --count 2 --interval 0 --timeout 30s --smp-window 256 --smp-rate 2 --format json; echo ==; hca stats";
    let output = with_madsweep(Guest::with_scenario(scenario)).receive_queue(8192).icount().run(script);
    let [report, fabric] = parts(&output);
    let peak = fabric
        .lines()
        .find_map(|line| line.strip_prefix("peak_outstanding_pma "))
        .unwrap_or_else(|| panic!("{fabric}"));
    assert!(peak.parse::<u32>().unwrap() >= 2000, "{fabric}");
    assert_eq!([&row(report)["ok_ports"], &row(report)["mads_timed_out"]], [6144, 0]);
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
    let guest = with_madsweep(Guest::with_scenario("topology = 'fat-tree:8'\n[subnet]\nmanaged = false"));
    let output = guest.program("opensm").program("saquery").run(script);
    let [ports, answers, report] = parts(&output);
    assert_eq!((ports, answers), ("768", "120"));
    assert!(row(report)["sweeps"].as_u64() >= Some(3) && row(report)["peak_outstanding"] == 256, "{report}");
}

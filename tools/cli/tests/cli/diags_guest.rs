//! `sa`, `smp` and `pma` beside infiniband-diags, through the kernel's own ib_umad and RMPP.

use rig::Guest;

/// These three end PortCountersExtended, which is more than ibsim's preload carries.
const SCENARIO: &str = r#"
topology = "fat-tree:6"
subnet.managed = false
devices = [{ generation = "extended-errors" }]
fault = [
    { kind = "set-counter", node = "leaf-03-00", port = 2, counter = "vl15_dropped", value = 70_000 },
    { kind = "set-counter", node = "leaf-03-00", port = 2, counter = "xmit_wait", value = 5_000_000_000 },
    { kind = "set-counter", node = "leaf-03-00", port = 2, counter = "qp1_dropped", value = 80_000 },
]
"#;

#[test]
#[ignore = "needs qemu, busybox, opensm and infiniband-diags"]
fn whole_tables_arrive_through_the_kernels_rmpp() {
    let guest = Guest::with_scenario(SCENARIO).icount();
    let programs = [
        env!("CARGO_BIN_EXE_madsweep"),
        "opensm",
        "saquery",
        "smpquery",
        "perfquery",
    ];
    let output = programs.into_iter().fold(guest, Guest::program).run(
        r#"
        opensm --log_file /tmp/log --sweep 0 -d2 >&2 &
        timeout 120 sh -c "until grep -qs 'SUBNET UP' /tmp/log; do sleep 0.1; done"
        # Says how many headings both print. A warning of ours counts as a difference.
        same() {
            tool=$1 command=$2; shift 2
            $tool -t 20000 "$@" >theirs
            for io in uring poll; do
                madsweep $command --io $io "$@" >ours 2>&1 || cat ours >&2
                cmp theirs ours >&2
            done
            echo "$* $(grep -c -e 'Record dump' -e '^#' ours)"
        }
        same saquery sa NodeRecord
        same saquery sa LFTRecord
        same saquery sa LinkRecord
        same saquery sa 'cn00007 mlx5_0'
        same saquery sa -G leaf-03-00
        same saquery sa -s
        same smpquery smp -D portinfo 0,1 2
        same smpquery smp -G nodeinfo 0x0002c90300000051
        lid=$(madsweep sa -L leaf-03-00)
        for tool in perfquery 'madsweep pma'; do $tool -x $lid 2 | tail -n 3 | tr -d . | xargs; done
        madsweep smp -t 50 nodeinfo 999 2>&1 | cut -d ';' -f 1
        "#,
    );
    // 54 adapters and 45 switches, each switch with 2 blocks of LIDs; 162 cables.
    let expected = [
        "NodeRecord 99",
        "LFTRecord 90",
        "LinkRecord 324",
        "cn00007 mlx5_0 1",
        "-G leaf-03-00 0",
        "-s 1",
        "-D portinfo 0,1 2 1",
        "-G nodeinfo 0x0002c90300000051 1",
        "VL15Dropped:70000 PortXmitWait:5000000000 QP1Dropped:80000",
        "VL15Dropped:70000 PortXmitWait:5000000000 QP1Dropped:80000",
        "madsweep: the node at LID 999 did not answer before the timeout",
    ];
    assert_eq!(Vec::from_iter(output.lines()), expected);
}

//! Worked examples. The first four are also what the Omni-Path Fabric Manager's own formulas give, but
//! for the two figures in the fourth that it gets wrong.

use mad_codec::Counter::*;
use mad_codec::NodeType;

use crate::fabric::{Address, Fabric, pick};

const A: Address = (1, 1);
const B: Address = (2, 1);

#[test]
fn rates() {
    let mut fabric = Fabric::pair();
    fabric.count(
        A,
        &[
            (XmitBytes, 7_812_499_999),
            (XmitPackets, 15_999_999),
            (XmitDiscards, 40_000),
        ],
    );
    fabric.count(B, &[(RcvBytes, 7_812_500_000), (RcvPackets, 15_000_000)]);
    let sent = &fabric.ask("traffic group=SWs")[1..2];
    assert_eq!(
        pick(sent, "bytes_per_second_max utilization_bucket_5"),
        "6250000000 1"
    );
    assert_eq!(
        pick(&fabric.ask("focus select=packet-rate"), "value"),
        "1599"
    );
    assert_eq!(
        pick(&fabric.ask("focus select=utilization"), "value"),
        "500"
    );
    assert_eq!(pick(&fabric.ask("errors limit=1"), "discards_max"), "2");
}

#[test]
fn errors() {
    let mut fabric = Fabric::pair();
    fabric.count(
        A,
        &[
            (RcvErrors, 2),
            (LinkDowned, 1),
            (LocalLinkIntegrityErrors, 500),
            (ExcessiveBufferOverruns, 7),
        ],
    );
    fabric.count(A, &[(XmitConstraintErrors, 3), (RcvConstraintErrors, 1)]);
    fabric.count(B, &[(ExcessiveBufferOverruns, 1), (RcvConstraintErrors, 4)]);
    fabric.end(A).quality = Some(3);
    fabric.end(A).port.rate.as_mut().unwrap().lanes = 3;
    assert_eq!(
        pick(&fabric.ask("focus select=integrity"), "value peer_value"),
        "545 700"
    );
    assert_eq!(
        pick(&fabric.ask("focus select=security"), "value peer_value"),
        "7 1"
    );
    assert_eq!(
        pick(
            &fabric.ask("errors limit=1"),
            "security_bucket_0 security_bucket_2"
        ),
        "1 1"
    );
}

#[test]
fn congestion() {
    let mut fabric = Fabric::pair();
    fabric.count(
        A,
        &[
            (XmitBytes, 1_000_000_000),
            (XmitPackets, 1_000_000),
            (RcvPackets, 1_000_000),
        ],
    );
    fabric.count(
        A,
        &[
            (XmitTimeCongestion, 1_000_000),
            (MarkFecn, 500),
            (RcvBecn, 9000),
            (XmitWait, 4_000_000),
        ],
    );
    fabric
        .count_on(A, 0, &[(XmitWait, 3_000_000)])
        .count_on(A, 1, &[(XmitWait, 1_000_000)]);
    fabric.count(B, &[(RcvFecn, 500), (XmitPackets, 250_000)]);
    assert_eq!(
        pick(
            &fabric.ask("errors limit=1"),
            "congestion_max congestion_bucket_2"
        ),
        "71 1"
    );
    fabric.config = "weights.xmit_wait = 10".to_owned();
    assert_eq!(pick(&fabric.ask("focus select=congestion"), "value"), "518");
}

#[test]
fn bubble_and_a_virtual_fabrics_rates() {
    let mut fabric = Fabric::pair();
    fabric.count(
        A,
        &[
            (XmitBytes, 1_000_000_000),
            (XmitWastedBandwidth, 1_000_000),
            (XmitWaitData, 500_000),
        ],
    );
    fabric.count(B, &[(RcvBytes, 1_000_000_000), (RcvBubble, 8_000_000)]);
    assert_eq!(pick(&fabric.ask("focus select=bubble"), "value"), "79");

    fabric.config = "vf = [{ name = 'mpi', pkey = 0x7fff, sls = '0-1' }]".to_owned();
    fabric.count_on(
        A,
        0,
        &[(XmitBytes, 1_000_000_000), (XmitPackets, 8_000_000)],
    );
    fabric.count_on(A, 1, &[(XmitBytes, 875_000_000), (XmitPackets, 7_000_000)]);
    fabric.count_on(
        A,
        2,
        &[(XmitBytes, 5_000_000_000), (XmitPackets, 5_000_000)],
    );
    assert_eq!(
        pick(&fabric.ask("counters vf=mpi lid=1"), "xmit_bytes vls"),
        "15000000000 0-1"
    );
    assert_eq!(
        pick(&fabric.ask("focus select=vf-utilization vf=mpi"), "value"),
        "120"
    );
    assert_eq!(
        pick(&fabric.ask("focus select=vf-packet-rate vf=mpi"), "value"),
        "1500"
    );
}

#[test]
fn groups() {
    let mut fabric = Fabric::pair();
    fabric
        .node(3, NodeType::Adapter, "cn2 hfi1_0")
        .link((1, 2), (3, 1))
        .end((1, 0));
    for (port, megabytes) in [(A, 6250), (B, 1250), ((3, 1), 12_500)] {
        fabric.count(port, &[(XmitBytes, megabytes * 1_250_000)]);
    }
    let all = fabric.ask("traffic limit=1");
    assert_eq!(
        pick(&all, "ports bytes_per_second_total bytes_per_second_avg"),
        "5 20000000000 4000000000"
    );
    let columns = "scope ports bytes_per_second_avg utilization_bucket_0 utilization_bucket_1 utilization_bucket_5 utilization_bucket_9";
    assert_eq!(
        pick(&fabric.ask("traffic group=HFIs"), columns),
        "internal 0 - 0 0 0 0; send 2 6875000000 0 1 0 1; receive 2 3125000000 1 0 1 0"
    );
    assert_eq!(
        pick(&fabric.ask("focus select=utilization"), "port"),
        "2; 1; 0"
    );
    assert_eq!(
        pick(&fabric.ask("focus select=utilization-low"), "port"),
        "0; 2; 1"
    );
}

#[test]
fn infiniband() {
    let mut fabric = Fabric {
        config: "vf = [{ name = 'default', pkey = 0xffff, sls = 0 }]".to_owned(),
        ..Fabric::default()
    };
    fabric
        .node(1, NodeType::Switch, "leaf")
        .node(2, NodeType::Adapter, "cn1 mlx5_0")
        .link(A, B);
    fabric.count(A, &[(XmitBytes, 31_250_000_000), (XmitWait, 250_000_000)]);
    fabric.end(A).port.rate = "4xHDR".parse().ok();
    assert_eq!(
        pick(
            &fabric.ask("traffic vf=default"),
            "scope bytes_per_second_max"
        ),
        "internal 12500000000"
    );
    let errors = fabric.ask("errors limit=1");
    assert_eq!(
        pick(
            &errors,
            "utilization_max congestion_max sma_congestion_max bubble_max"
        ),
        "500 157 - -"
    );
    // No counter tells partitions apart, and the port's total must not stand in for one.
    assert_eq!(
        pick(
            &fabric.ask("focus select=vf-utilization vf=default"),
            "value"
        ),
        "-"
    );
    assert_eq!(
        pick(
            &fabric.ask("counters vf=default lid=1"),
            "xmit_bytes shared_vl"
        ),
        "- -"
    );
}

#[test]
fn vl15_is_the_smas_congestion_and_a_hidden_virtual_fabric() {
    let mut fabric = Fabric::pair();
    fabric.config =
        "vf = [{ name = 'a', pkey = 0x7fff, sls = 0 }, { name = 'b', pkey = 0x7fff, sls = [0, 1] }]"
            .to_owned();
    fabric
        .count(A, &[(CongestionDiscards, 9)])
        .count_on(A, 15, &[(CongestionDiscards, 2)])
        .count_on(A, 0, &[]);
    assert_eq!(
        pick(
            &fabric.ask("errors limit=1"),
            "congestion_max sma_congestion_max"
        ),
        "900 200"
    );
    assert_eq!(
        pick(&fabric.ask("vfs"), "vf pkey ports vls"),
        "a 0x7fff 2 0; b 0x7fff 2 0-1"
    );
    let counters = |vf: &str| {
        pick(
            &fabric.ask(&format!("counters vf={vf} lid=1")),
            "congestion_discards shared_vl",
        )
    };
    assert_eq!(
        ["HIDDEN_VL15_VF", "a", "b"].map(counters),
        ["2 false", "0 true", "- true"],
        "VL1 was not read"
    );
}

//! What the Omni-Path Fabric Manager gets wrong. Bubble and a virtual fabric's packet rate are among
//! the worked examples.

use mad_codec::Counter::*;
use mad_codec::NodeType;
use model::Status;

use crate::fabric::{Fabric, ask, pick};

#[test]
fn large_scores_neither_wrap_nor_truncate() {
    let mut fabric = Fabric::pair();
    fabric
        .count((1, 1), &[(RcvErrors, 64)])
        .count((2, 1), &[(RcvErrors, 1 << 32)]);
    let errors = fabric.ask("errors limit=1");
    assert_eq!(
        pick(
            &errors,
            "integrity_bucket_0 integrity_bucket_4 integrity_max"
        ),
        "0 2 429496729600"
    );
}

#[test]
fn a_virtual_fabrics_congestion_and_bubble_are_of_its_own_lanes_at_each_end() {
    let mut fabric = Fabric::pair();
    fabric.config =
        "weights.xmit_wait = 10\nvf = [{ name = 'v', pkey = 0x7fff, sls = 0 }]".to_owned();
    fabric.end((2, 1)).first_vl = 1;
    fabric.count((1, 1), &[(XmitTimeCongestion, 999_999)]);
    fabric.count_on(
        (1, 1),
        0,
        &[(XmitBytes, 9800), (XmitWait, 100), (RcvBytes, 1)],
    );
    fabric.count_on(
        (2, 1),
        1,
        &[
            (XmitPackets, 1000),
            (RcvFecn, 1),
            (MarkFecn, 500),
            (RcvBytes, 900),
            (RcvBubble, 100),
        ],
    );
    assert_eq!(
        pick(&fabric.ask("focus select=vf-congestion vf=v"), "value"),
        "2005"
    );
    assert_eq!(
        pick(&fabric.ask("focus select=vf-bubble vf=v"), "value"),
        "1000"
    );
}

#[test]
fn a_cable_between_two_ports_of_one_switch_is_listed_once() {
    let mut fabric = Fabric::omni_path();
    fabric
        .node(1, NodeType::Switch, "leaf")
        .link((1, 3), (1, 7));
    for call in [
        "links",
        "links lid=1",
        "focus select=integrity",
        "filter test=integrity>=0",
    ] {
        assert_eq!(pick(&fabric.ask(call), "port peer_port"), "3 7", "{call}");
    }
    for end in fabric.ends.values_mut() {
        end.status = Status::NoResponse;
    }
    assert_eq!(
        pick(&fabric.ask("focus select=no-response"), "port peer_port"),
        "3 7"
    );
}

#[test]
fn no_port_is_lost_to_de_duplication() {
    let mut fabric = Fabric::pair();
    fabric.end((1, 0));
    fabric.end((1, 9));
    assert_eq!(
        pick(&fabric.ask("filter test=routing<1"), "port peer_port"),
        "0 -; 1 1; 9 -"
    );
    assert_eq!(
        pick(&fabric.ask("traffic limit=1"), "incomplete_ports"),
        "1"
    );
    for end in fabric.ends.values_mut() {
        end.status = Status::Skipped;
    }
    assert_eq!(
        pick(
            &fabric.ask("focus select=skipped group=HFIs"),
            "lid peer_lid"
        ),
        "2 1"
    );
}

#[test]
fn the_last_page_is_sorted_and_names_its_image() {
    let mut fabric = Fabric::pair();
    fabric.link((1, 2), (1, 3)).count((1, 2), &[(RcvErrors, 1)]);
    assert_eq!(
        pick(&fabric.ask("focus select=integrity start=1"), "sweep port"),
        "2 1"
    );
    assert_eq!(
        pick(&fabric.ask("focus select=integrity start=2"), "port"),
        ""
    );
    assert_eq!(
        pick(
            &fabric.ask("filter test=integrity>0"),
            "sweep port integrity"
        ),
        "2 2 100"
    );
}

#[test]
fn every_node_with_a_name_is_found_and_any_lid_is_safe() {
    let mut fabric = Fabric::pair();
    fabric
        .node(3, NodeType::Switch, "leaf")
        .link((3, 1), (1, 2))
        .link((3, 5), (1, 3));
    assert_eq!(
        pick(&fabric.ask("nodes node=leaf"), "lid ports port_list"),
        "1 3 1-3; 3 2 1,5"
    );
    assert_eq!(
        ask(&fabric.image(), "nodes lid=4294967295")
            .unwrap_err()
            .code(),
        "unknown_port"
    );
}

#[test]
fn a_port_joins_any_number_of_groups() {
    let mut fabric = Fabric::pair();
    fabric.config = (0..40)
        .map(|at| format!("[[group]]\nname = 'g{at}'\nhosts = 'cn1'\n"))
        .collect();
    assert_eq!(
        pick(&fabric.ask("groups start=3 limit=40"), "ports"),
        ["1"; 40].join("; ")
    );
}

#[test]
fn rates_are_over_each_ports_own_interval_and_unknown_at_first() {
    let mut fabric = Fabric::pair();
    fabric.count((1, 1), &[(XmitBytes, 1000)]).end((1, 1)).at_us = 20_000_000;
    let [first, second] = fabric.images();
    assert_eq!(
        pick(
            &ask(&first, "traffic limit=1").unwrap(),
            "bytes_per_second_total"
        ),
        "-"
    );
    assert_eq!(
        pick(
            &ask(&second, "traffic limit=1").unwrap(),
            "bytes_per_second_total"
        ),
        "400"
    );
}

#[test]
fn an_unread_port_looks_neither_idle_nor_healthy() {
    let mut fabric = Fabric::pair();
    fabric
        .count((2, 1), &[(XmitBytes, 1000), (RcvBytes, 500)])
        .end((1, 1))
        .status = Status::NoResponse;
    fabric.end((1, 0)).status = Status::NoResponse;
    let traffic = fabric.ask("traffic limit=1");
    assert_eq!(
        pick(
            &traffic,
            "ports no_response_ports bytes_per_second_avg utilization_bucket_0"
        ),
        "3 2 600 2"
    );
    assert_eq!(
        pick(&fabric.ask("errors limit=1"), "integrity_bucket_0"),
        "1"
    );
    assert_eq!(
        pick(&fabric.ask("focus select=utilization-low"), "port value"),
        "1 0; 0 -"
    );
    assert_eq!(
        pick(
            &fabric.ask("counters lid=1 port=1 mode=raw"),
            "status xmit_data"
        ),
        "no_response -"
    );
}

#[test]
fn what_a_switch_counted_about_an_unread_neighbour_still_counts() {
    for (status, silent) in [(Status::Skipped, 0), (Status::NoResponse, 1)] {
        let mut fabric = Fabric::pair();
        fabric.end((2, 1)).status = status;
        assert_eq!(
            pick(
                &fabric.ask("focus select=security group=HFIs"),
                "value peer_value"
            ),
            "- 0"
        );

        fabric.count(
            (1, 1),
            &[(RcvConstraintErrors, 7), (ExcessiveBufferOverruns, 2)],
        );
        fabric.count(
            (1, 1),
            &[(RcvBytes, 7_812_500_000), (RcvBubble, 3_906_250_000)],
        );
        fabric.count((1, 1), &[(RcvFecn, 10), (XmitPackets, 1000)]);
        let errors = fabric.ask("errors group=HFIs start=1");
        assert_eq!(
            pick(
                &errors,
                "security_max integrity_max congestion_max bubble_max"
            ),
            "7 200 50 5000"
        );
        assert_eq!(
            pick(&errors, "no_response_ports silent_ports"),
            format!("1 {silent}")
        );
        assert_eq!(
            pick(&fabric.ask("focus select=integrity group=HFIs"), "value"),
            "200"
        );
        assert_eq!(
            pick(&fabric.ask("focus select=utilization group=HFIs"), "value"),
            "500"
        );
        assert_eq!(
            pick(&fabric.ask("filter test=security>0"), "peer_security"),
            "7"
        );
    }
}

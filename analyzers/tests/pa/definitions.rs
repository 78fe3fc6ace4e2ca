//! Groups, virtual fabrics and scoring, from the config's text.

use mad_codec::NodeType;
use madsweep_analyzers::Definitions;
use model::{Category, Scoring, Weight};

use crate::fabric::{Fabric, pick};

/// Leaves at LIDs 1 and 2, joined by their ports 9, with adapters 3 and 4 on the first and 5 on the second.
fn two_leaves(config: &str) -> Fabric {
    let mut fabric = Fabric {
        config: config.to_owned(),
        ..Fabric::default()
    };
    fabric
        .node(1, NodeType::Switch, "leaf01")
        .node(2, NodeType::Switch, "leaf02")
        .link((1, 9), (2, 9))
        .end((1, 0));
    for (lid, leaf) in [(3, (1, 1)), (4, (1, 2)), (5, (2, 1))] {
        fabric
            .node(lid, NodeType::Adapter, &format!("cn00{lid} mlx5_0"))
            .link((lid, 1), leaf);
    }
    fabric
}

#[test]
fn each_selector_picks_its_ports() {
    let cases = [
        ("names = 'leaf[02-09]'", "2 1; 2 9"),
        ("names = ['leaf*:[1]', '*5 mlx*']", "1 1; 2 1; 5 1"),
        ("hosts = 'cn[003-004]'", "3 1; 4 1"),
        ("guids = [0x200, '0x301', '4FF']", "2 1; 2 9; 3 1; 4 1"),
        ("node_types = 'Switch'\nports = [0, '8-9']", "1 0; 1 9; 2 9"),
        ("ports = 0", "1 0"),
        ("peers_of = 'HFIs'", "1 1; 1 2; 2 1"),
        (
            "groups = 'later'\npeers_of = 'later'\n[[group]]\nname = 'later'\nhosts = ['cn005']",
            "2 1; 5 1",
        ),
    ];
    for (selectors, expected) in cases {
        let fabric = two_leaves(&format!("[[group]]\nname = 'g'\n{selectors}"));
        assert_eq!(
            pick(&fabric.ask("ports group=g"), "lid port"),
            expected,
            "{selectors}"
        );
    }
}

#[test]
fn a_partition_has_its_adapters_their_switch_ports_and_every_trunk() {
    let mut fabric = two_leaves("[[vf]]\nname = 'storage'\npkey = '0x8010'");
    fabric.end((3, 1)).pkeys.push(0x8010);
    fabric.end((5, 1)).pkeys.push(0x0010);
    assert_eq!(
        pick(&fabric.ask("ports vf=storage"), "lid port"),
        "1 1; 1 9; 2 1; 2 9; 3 1; 5 1"
    );
}

#[test]
fn weights_and_thresholds_replace_only_what_they_name() {
    let definitions: Definitions =
        toml::from_str("weights.link_downed = 7\nthresholds.sma-congestion = 0").unwrap();
    let mut expected = Scoring::omni_path();
    expected.weights[Weight::LinkDowned as usize] = 7;
    expected.thresholds[Category::SmaCongestion as usize] = 0;
    assert_eq!(definitions.scoring(Scoring::omni_path()), expected);
    assert!(!definitions.has_vfs());
}

#[test]
fn a_bad_definition_is_named() {
    let cases = [
        (
            "group = [{ name = 'a', groups = 'a' }]",
            "\"a\" contains itself",
        ),
        (
            "group = [{ name = 'x', groups = 'a' }, { name = 'a', groups = 'b' }, { name = 'b', peers_of = 'a' }]",
            "\"a\" contains itself, through \"b\"",
        ),
        (
            "group = [{ name = 'a', groups = 'hfis' }]",
            "\"a\" refers to \"hfis\"",
        ),
        (
            "group = [{ name = 'a', hosts = 'cn[1-99999999]' }]",
            "group \"a\": the host list",
        ),
        (
            "group = [{ name = 'a', guids = 'leaf' }]",
            "group \"a\": \"leaf\" is not a GUID",
        ),
        (
            "group = [{ name = 'a', node_types = 'hca' }]",
            "not a node type",
        ),
        (
            "group = [{ name = 'a', ports = 1.5 }]",
            "expected text in quotes",
        ),
        ("group = [{ name = 'a' }]", "selects nothing"),
        (
            "group = [{ name = 'a', host = 'cn1' }]",
            "unknown field `host`",
        ),
        ("group = [{ name = 'All', ports = 1 }]", "is built in"),
        ("group = [{ name = '', ports = 1 }]", "1 to 64 bytes"),
        (
            "vf = [{ name = 'v', pkey = 1 }, { name = 'v', pkey = 2 }]",
            "defined twice",
        ),
        (
            "vf = [{ name = 'v', pkey = 0x8000 }]",
            "\"v\": pkey must be",
        ),
        (
            "vf = [{ name = 'v', pkey = 1, sls = 32 }]",
            "\"v\": sls must be",
        ),
        ("weights.symbols = 1", "no weight \"symbols\""),
        ("thresholds.integrity = -1", "invalid value"),
        (
            "[[group]]\nname = 'a'\nports = 1\n[[group]]\nname = 'b'\nhosts = 'cn['",
            "line 4",
        ),
        (
            "[[vf]]\nname = 'a'\npkey = 1\n[[vf]]\nname = 'b'\npkey = 0",
            "line 4",
        ),
    ];
    for (text, why) in cases {
        let error = toml::from_str::<Definitions>(text)
            .expect_err(text)
            .to_string();
        assert!(error.contains(why), "{text}: {error}");
    }
}

#[test]
fn a_partition_that_nobody_holds_is_empty() {
    let fabric = two_leaves("[[vf]]\nname = 'unused'\npkey = 0x10");
    assert_eq!(pick(&fabric.ask("vfs"), "ports"), "0");
    assert_eq!(
        pick(
            &fabric.ask("traffic vf=unused"),
            "ports bytes_per_second_total"
        ),
        "0 0"
    );
}

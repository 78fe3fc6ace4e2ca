//! How real devices differ from an ideal one.

use mad_codec::Counter::*;
use mad_codec::pma::attribute::*;
use mad_codec::smp::attribute::{NODE_INFO, PORT_INFO};
use mad_codec::smp::{NodeInfo, PortInfo};
use madsweep_sim::{DropCause, Fault};

use super::*;

const HOST: Lid = Lid(2);
const PLANES: &str = "../rig/fabrics/xdr-planes.ibnetdiscover";

fn ids(bench: &mut Bench, lid: Lid) -> (u32, u16) {
    let info = NodeInfo::decode(&bench.smp(Route::Lid(lid), NODE_INFO, 0).unwrap()).unwrap();
    (info.vendor_id, info.device_id)
}

#[test]
fn each_model_has_its_ids_masks_and_tick() {
    for (model, lid, device_id, masks, tick, details) in [
        ("connectx-5", HOST, 4119, [0x5a, 0, 0, 0, 0, 0x12], 31, 0x0c),
        ("connectx-7", HOST, 4129, [0x5a, 0, 0, 0, 0, 0x52], 7, 0x0c),
        (
            "aggregation-node",
            HOST,
            53001,
            [0x52, 0, 0, 0, 0, 0x52],
            7,
            0,
        ),
        ("quantum", LEAF, 54000, [0x53, 0, 0, 0, 0, 0x52], 7, 0),
        ("quantum-2", LEAF, 54002, [0x53, 0, 0, 0, 0, 0x52], 7, 0),
    ] {
        let mut bench = Bench::new(&format!("[[devices]]\nmodel = '{model}'"));
        assert_eq!(ids(&mut bench, lid), (0x2c9, device_id));
        let (other, usual_id) = if lid == HOST {
            (LEAF, 54000)
        } else {
            (HOST, 4129)
        };
        assert_eq!(ids(&mut bench, other).1, usual_id);
        assert_eq!(
            bench.pma(lid, CLASS_PORT_INFO, 0).unwrap()[66..72],
            masks,
            "{model}"
        );
        assert_eq!(bench.pma(lid, SAMPLES_CONTROL, 1).unwrap()[66], tick);
        assert_eq!(
            status(&bench.pma(lid, XMIT_DISCARD_DETAILS, 1).unwrap()),
            details
        );
    }
    let mut bull =
        Bench::new("[[devices]]\nmodel = 'quantum'\nvendor_id = 0x119f\ndevice_id = 0x1bf0");
    assert_eq!(ids(&mut bull, LEAF), (0x119f, 0x1bf0));
}

#[test]
fn a_generated_tree_is_a_mix_of_real_models() {
    let mut bench = Bench::new("");
    let models: Vec<u16> = (1..=36).map(|lid| ids(&mut bench, Lid(lid)).1).collect();
    assert_eq!(
        models,
        [
            [4129, 4129, 4129, 4119].repeat(4),
            vec![54000; 16],
            vec![54002; 4]
        ]
        .concat()
    );
    assert_eq!(
        bench.pma(Lid(4), CLASS_PORT_INFO, 0).unwrap()[66..72],
        [0x5a, 0, 0, 0, 0, 0x12]
    );
    assert!(
        bench
            .fabric
            .unmirrored(bench.guid("cn00002 mlx5_0"))
            .contains(SymbolErrors)
    );

    let ideal = Bench::new("[[devices]]\ngeneration = 'extended-errors'");
    assert!(
        ideal
            .fabric
            .unmirrored(ideal.guid("cn00002 mlx5_0"))
            .is_empty()
    );
}

#[test]
fn an_unmirrored_counter_counts_only_in_port_counters() {
    let mut bench = Bench::new(
        "fault = [
            { kind = 'counter-rate', node = 'cn00002 mlx5_0', counter = 'symbol_errors', per_second = 1000 },
            { kind = 'add-counter', node = 'cn00002 mlx5_0', counter = 'rcv_errors', value = 70000 },
            { kind = 'add-counter', node = 'leaf-00-00', port = 2, counter = 'rcv_errors', value = 9 },
        ]
        devices = [{ model = 'connectx-7' }, { type = 'switch', unmirrored = ['rcv_errors'] }]",
    );
    let host = bench.guid("cn00002 mlx5_0");
    assert_eq!(
        bench.fabric.unmirrored(host),
        CounterSet::of(&[SymbolErrors, LinkDowned])
    );
    assert_eq!(
        bench.at(2.0).read(HOST, 1, Block::Basic, SymbolErrors),
        2000
    );
    assert_eq!(bench.read(HOST, 1, Block::Extended, SymbolErrors), 0);
    assert_eq!(bench.read(HOST, 1, Block::Extended, RcvErrors), 70_000);
    assert_eq!(bench.read(LEAF, 2, Block::Basic, RcvErrors), 9);
    assert_eq!(bench.read(LEAF, 2, Block::Extended, RcvErrors), 0);
    assert_eq!(bench.fabric.saturated(bench.now, host, 1), CounterSet::NONE);

    assert_eq!(
        bench.at(100.0).read(HOST, 1, Block::Basic, SymbolErrors),
        0xffff
    );
    assert_eq!(
        bench.fabric.counters(bench.now, host, 1)[SymbolErrors.index()],
        100_000
    );
    assert_eq!(
        bench.fabric.saturated(bench.now, host, 1),
        CounterSet::of(&[SymbolErrors])
    );
}

#[test]
fn port_select_may_come_back_as_zero() {
    for (setting, expected) in [("echo", 1), ("zero", 0)] {
        let mut bench = Bench::new(&format!("[[devices]]\nport_select = '{setting}'"));
        assert_eq!(bench.pma(HOST, COUNTERS_EXTENDED, 1).unwrap()[65], expected);
    }
}

#[test]
fn a_pm_key_leaves_only_class_port_info() {
    let mut bench =
        Bench::new("[[devices]]\ntype = 'switch'\ngeneration = 'extended'\npm_key = true");
    assert_eq!(
        bench.pma(LEAF, CLASS_PORT_INFO, 0).unwrap()[68..72],
        [0, 0, 0, 0x32]
    );
    assert_eq!(bench.pma(LEAF, COUNTERS, 1), None);
    assert_eq!(bench.fabric.stats().drops[&DropCause::PmKey], 1);
    assert!(bench.pma(HOST, COUNTERS, 1).is_some());
}

#[test]
fn one_pma_answers_for_all_planes() {
    for (planes, expected) in [("each", [3, 40]), ("sum", [43, 43])] {
        let mut bench = Bench::on(
            PLANES,
            &format!(
                "devices = [{{ planes = '{planes}' }}]
                fault = [
                    {{ kind = 'add-counter', node = 'b mlx5_0', port = 1, counter = 'rcv_errors', value = 3 }},
                    {{ kind = 'add-counter', node = 'b mlx5_0', port = 2, counter = 'rcv_errors', value = 40 }},
                    {{ kind = 'set-lid', node = 'b mlx5_0', lid = 20, at = '1s' }},
                    {{ kind = 'link-down', node = 'b mlx5_0', port = 1, at = '2s' }},
                ]"
            ),
        );
        for (seconds, lid) in [(0.0, 11), (1.0, 20), (2.0, 20)] {
            let errors = [1, 2].map(|port| {
                bench
                    .at(seconds)
                    .read(Lid(lid), port, Block::Extended, RcvErrors)
            });
            assert_eq!(errors, expected);
        }
        assert_eq!(bench.pma(Lid(11), COUNTERS, 2), None);
    }
    let ports = Bench::on(PLANES, "subnet.lmc = 2").fabric.ports();
    let lids: Vec<_> = ports
        .iter()
        .filter(|port| port.name == "b mlx5_0")
        .map(|port| port.lid)
        .collect();
    assert_eq!(lids, [Lid(8), Lid(8)]);
}

#[test]
fn a_half_rate_adapter_advertises_the_full_rate() {
    for (active, enabled_speeds) in [("2xHDR", 7), ("4xEDR", 7), ("2xNDR", 15), ("4xHDR", 15)] {
        let mut bench = Bench::new(&format!("[[devices]]\nhalf_rate = '{active}'"));
        let node = bench.guid("cn00002 mlx5_0");
        for rate in [active, "1xEDR"] {
            let info =
                PortInfo::decode(&bench.smp(Route::Lid(HOST), PORT_INFO, 1).unwrap()).unwrap();
            assert_eq!(info.rate(&info).unwrap().to_string(), rate);
            assert_eq!(
                (info.width_enabled, info.speed_ext_enabled),
                (19, enabled_speeds)
            );
            bench.fabric.apply(
                bench.now,
                Fault::Retrain {
                    node,
                    port: 1,
                    rate: "1xEDR".parse().unwrap(),
                },
            );
        }
    }
}

#[test]
fn a_tool_clears_on_a_timer_until_it_stops() {
    let mut bench = Bench::new(
        "fault = [
            { kind = 'counter-rate', node = 'cn00002 mlx5_0', counter = 'rcv_errors', per_second = 10 },
            { kind = 'clear', node = 'cn00002 mlx5_0', at = '3s', every = '10s', until = '33s' },
        ]",
    );
    let errors =
        [2.0, 4.0, 15.0, 26.0, 37.0].map(|at| bench.at(at).read(HOST, 1, Block::Basic, RcvErrors));
    assert_eq!(errors, [20, 10, 20, 30, 140]);
}

#[test]
fn a_table_that_fits_no_device_is_refused() {
    for (table, expected) in [
        (
            "model = 'quantum'\nnodes = ['cn00002 mlx5_0']",
            "line 4: this table fits only the type switch",
        ),
        ("model = 'quantum'\ngeneration = 'basic'", "remove one"),
        ("half_rate = '1xHDR'", "for HDR100"),
        (
            "unmirrored = ['unicast_rcv_packets']",
            "PortCounters does not have",
        ),
    ] {
        let error = Scenario::from_toml(&format!("topology = 'fat-tree:4'\n[[devices]]\n{table}"))
            .unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

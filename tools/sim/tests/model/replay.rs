//! A fabric from an `ibdiagnet2.db_csv`.

use mad_codec::Counter::*;
use mad_codec::link::PortState;
use mad_codec::pma::attribute::*;
use mad_codec::smp::PortInfo;
use mad_codec::smp::attribute::PORT_INFO;
use madsweep_sim::Error;

use super::*;

const FILE: &str = include_str!("../../../rig/fabrics/small.db_csv");
const QUANTUM_2: Lid = Lid(12);
const GPU03: Lid = Lid(14);
const CONNECTX_5: Lid = Lid(15);
const QUANTUM: Lid = Lid(17);

fn load(text: &str, scenario: &str) -> Result<Bench, Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let scenario = Scenario::from_toml(&format!("topology = {:?}\n{scenario}", file.path()))?;
    Ok(Bench {
        fabric: Fabric::new(&scenario),
        now: Duration::ZERO,
    })
}

fn both_widths(bench: &mut Bench, lid: Lid, port: u8, counter: Counter) -> [u64; 2] {
    [Block::Basic, Block::Extended].map(|block| bench.read(lid, port, block, counter))
}

#[test]
fn links_have_their_active_and_enabled_rates() {
    let mut bench = load(FILE, "").unwrap();
    let ports = bench.fabric.ports();
    let rate = |name: &str| {
        ports
            .iter()
            .find(|port| port.name == name)
            .unwrap()
            .rate
            .to_string()
    };
    assert_eq!(ports.len(), 12);
    assert_eq!(
        ["gpu01 mlx5_0", "gpu03 mlx5_0", "io01, rack 2"].map(rate),
        ["4xNDR", "2xNDR", "4xEDR"]
    );

    let info = PortInfo::decode(&bench.smp(Route::Lid(GPU03), PORT_INFO, 1).unwrap()).unwrap();
    assert_eq!(
        (info.width_enabled, info.speed_ext_enabled, info.sm_lid),
        (19, 15, QUANTUM_2)
    );
    assert_eq!(bench.name(via(&[])).unwrap(), "gpu01 mlx5_0");
}

#[test]
fn both_widths_of_each_counter_stay_at_the_files_values() {
    let mut bench = load(FILE, "").unwrap();
    for seconds in [0.0, 100.0] {
        bench.at(seconds);
        assert_eq!(both_widths(&mut bench, GPU03, 1, SymbolErrors), [2497, 0]);
        assert_eq!(both_widths(&mut bench, GPU03, 1, RcvErrors), [7, 7]);
        assert_eq!(
            both_widths(&mut bench, GPU03, 1, XmitPackets),
            [4_000_000_010, 4_000_000_011]
        );
        assert_eq!(
            both_widths(&mut bench, GPU03, 1, RcvBytes),
            [0xffff_ffff, 4_000_000_001_002]
        );
        assert_eq!(
            both_widths(&mut bench, QUANTUM_2, 63, XmitWait),
            [0xffff_ffff, 600_000_000_000]
        );
        assert_eq!(
            both_widths(&mut bench, QUANTUM, 1, RcvErrors),
            [0xffff, u64::MAX - 39]
        );
        assert_eq!(
            bench.read(QUANTUM_2, 63, Block::DiscardDetails, HeadOfQueueDiscards),
            9
        );
    }
    assert_eq!(
        bench.pma(CONNECTX_5, CLASS_PORT_INFO, 0).unwrap()[66..72],
        [0x5a, 0, 0, 0, 0, 0x12]
    );
    assert_eq!(bench.pma(CONNECTX_5, SAMPLES_CONTROL, 2).unwrap()[66], 15);
}

#[test]
fn a_scenario_goes_on_from_the_files_values() {
    let scenario = "traffic.level = 0.1
        fault = [
            { kind = 'counter-rate', node = 'gpu03 mlx5_0', counter = 'symbol_errors', per_second = 1 },
            { kind = 'clear', node = 'gpu03 mlx5_0', counter = 'xmit_packets', at = '3s' },
        ]";
    let mut bench = load(FILE, scenario).unwrap();
    assert_eq!(
        both_widths(bench.at(3.0), GPU03, 1, SymbolErrors),
        [2500, 0]
    );
    assert!(bench.read(GPU03, 1, Block::Extended, RcvBytes) > 4_000_000_001_002);
    let [narrow, wide] = both_widths(bench.at(4.0), GPU03, 1, XmitPackets);
    assert!(
        narrow == wide && (1..100_000_000).contains(&wide),
        "{narrow} {wide}"
    );
}

#[test]
fn what_the_file_does_not_know_is_not_answered() {
    let without_wide_errors = FILE.replace("SymbolErrorCounterExt", "Other");
    let mut bench = load(&without_wide_errors, "").unwrap();
    assert_eq!(bench.pma(QUANTUM, CLASS_PORT_INFO, 0).unwrap()[71], 0x12);

    let is_gpu03s_counters = |line: &str| line.contains(",2497,");
    let lines: Vec<_> = FILE
        .lines()
        .filter(|line| !is_gpu03s_counters(line))
        .collect();
    assert_eq!(
        load(&lines.join("\n"), "").unwrap().pma(GPU03, COUNTERS, 1),
        None
    );
}

#[test]
fn a_port_in_init_stays_there() {
    let text = FILE.replace(",1,14,16,19,3845,2052,0,4", ",1,14,16,19,3845,2052,0,2");
    let ports = load(&text, "").unwrap().fabric.ports();
    let waiting: Vec<_> = ports
        .iter()
        .filter(|port| port.state == PortState::Init)
        .collect();
    assert!(
        waiting.len() == 1 && waiting[0].name == "gpu03 mlx5_0",
        "{waiting:?}"
    );
}

#[test]
fn the_way_the_file_was_saved_does_not_matter() {
    let state = |text: &str| {
        let mut fabric = load(text, "").unwrap().fabric;
        let ports = fabric.ports().into_iter();
        ports
            .map(|port| (fabric.counters(Duration::ZERO, port.guid, port.port), port))
            .collect::<Vec<_>>()
    };
    for variant in [
        format!(
            "\u{feff}Sent by the site\r\n{}",
            FILE.replace('\n', "\r\n\r\n")
        ),
        FILE.replace('\n', ",,,\n"),
        FILE.replace(',', ";").replace("io01;", "io01,"),
        FILE.replace("NodeGUID", " nodeguid")
            .replace("_PM_INFO", "_pm_info"),
    ] {
        assert_eq!(state(&variant), state(FILE));
    }
}

#[test]
fn a_malformed_file_names_its_line() {
    for (from, to, expected) in [
        ("END_PM_INFO", "", "this section has no END_PM_INFO"),
        ("_LINKS", "_CABLES", "there is no START_LINKS"),
        ("_TEMP_SENSING", "_NODES", "NODES already began on line 3"),
        (",65,2,", ",65,9,", "line 6: 9 is not a NodeType"),
        (
            ",65,2,",
            ",65,",
            "line 6: this row has 7 values and its header has 8",
        ),
        ("NumPorts", "Ports", "line 5: this row has no NumPorts"),
        (
            ",2497,",
            ",2.5E+3,",
            "SymbolErrorCounter is \"2.5E+3\", not a whole number",
        ),
        (
            ",63,0x0002c90300e00070,1",
            ",63,0x99,1",
            "NODES lacks 0x0000000000000099",
        ),
    ] {
        let message = load(&FILE.replace(from, to), "").err().unwrap().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

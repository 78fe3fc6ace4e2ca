//! Link quality beside NVIDIA's mstlink and mstreg and beside infiniband-diags, which we did not write.

use crate::common;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use agent::SECOND;
use agent::phy::Scope;
use agent::sweep::Settings;
use common::{madsweep, succeeds};
use mad_codec::Mad;
use mad_codec::header::Header;
use mad_codec::vendor::{Register, attribute, id};
use model::tables::phy::{PhyRow, PhyRows};
use rig::virtual_time::Bench;
use rig::{Guest, Preload};
use serde_json::Value;
use sim::{Fabric, IbsimServer, Scenario};

/// The links below have no errors but in their second hour, so what madsweep adds up over that hour is the
/// difference of two readings of another program.
const SCENARIO: &str = r#"
topology = "fat-tree:4"
traffic.level = 0
devices = [
    { nodes = ["spine-03-01"], microwatts = false },
    { nodes = ["cn00003 mlx5_0"], fec = "firecode" },
]
fault = [
    { kind = "ber", node = "core-00-00", port = 2, raw = 0 },
    { kind = "ber", node = "core-00-00", port = 2, at = "70m", raw = 2e-5, effective = 3e-9, symbol = 4e-10, lane = 1 },
    { kind = "ber", node = "core-00-00", port = 2, at = "71m", raw = 0 },
    { kind = "ber", node = "leaf-00-00", port = 2, raw = 0 },
    { kind = "ber", node = "leaf-00-00", port = 2, at = "70m", raw = 1e-6, effective = 1e-10, lane = 3 },
    { kind = "ber", node = "leaf-00-00", port = 2, at = "71m", raw = 0 },
    { kind = "ber", node = "cn00002 mlx5_0", raw = 0 },
    { kind = "ber", node = "cn00002 mlx5_0", at = "70m", raw = 3e-7, effective = 7e-10, symbol = 1e-11 },
    { kind = "ber", node = "cn00002 mlx5_0", at = "71m", raw = 0 },
    { kind = "optics", node = "core-00-00", port = 2, rx_power = -11.5, lane = 1, temperature = 83 },
    { kind = "fan", node = "leaf-00-00", fan = 3 },
    { kind = "disable", node = "leaf-00-00", port = 2, at = "1m", until = "2m" },
]
"#;
const HOUR: Duration = Duration::from_secs(3600);
/// The name, LID and port of each link with errors, and mstlink's name for the port.
const LINKS: [(&str, u16, u8, &str); 3] = [
    ("core-00-00", 33, 2, "1/2"),
    ("leaf-00-00", 17, 2, "2"),
    ("cn00002 mlx5_0", 2, 1, "1"),
];
/// The chip's own number for port 2 of leaf-00-00.
const LOCAL_PORT: u8 = 80;
const REGISTERS: &str = "/usr/share/mstflint/prm_dbs/switch/ext/register_access_table.adb";

/// The fabric with its clock stopped, behind ibsim's protocol.
struct Frozen {
    preload: Preload,
    requests: Arc<Mutex<Vec<Mad>>>,
    /// Closing it stops the server.
    _stop: UnixStream,
}

impl Frozen {
    fn at(time: Duration) -> Frozen {
        let mut fabric = Fabric::new(&Scenario::from_toml(SCENARIO).unwrap());
        fabric.advance(time);
        let requests = fabric.record_vendor_requests();
        let preload = Preload::default();
        let server = IbsimServer::bind(fabric, preload.sockname()).unwrap();
        let (_stop, stopped) = UnixStream::pair().unwrap();
        std::thread::spawn(move || server.serve(stopped));
        Frozen {
            preload,
            requests,
            _stop,
        }
    }

    fn theirs(&self, line: &str) -> String {
        succeeds(
            self.preload
                .tool("timeout")
                .arg("60")
                .args(line.split_whitespace()),
        )
    }

    fn ours(&self, line: &str) -> String {
        let fabric = format!("ibsim:{}", self.preload.sockname());
        succeeds(madsweep(line.split_whitespace()).args(["--fabric", &fabric]))
    }

    fn mstlink(&self, lid: u16, port: &str) -> Fields {
        let line =
            format!("mstlink -d lid-{lid} -p {port} -c -m --rx_fec_histogram --show_histogram");
        Fields::of(&self.theirs(&line), ':')
    }

    /// Reads a register of leaf-00-00. The indexes that are not `given` are 0.
    fn mstreg(&self, register: &str, given: &[(&str, u8)]) -> Fields {
        let mstreg = format!("mstreg -d lid-17 -a {REGISTERS}");
        let layout = self.theirs(&format!("{mstreg} --show_reg {register}"));
        let names = layout.lines().filter(|line| line.contains("INDEX"));
        let names = names.filter_map(|line| line.split_whitespace().next());
        let value = |name: &str| {
            given
                .iter()
                .find(|(key, _)| *key == name)
                .map_or(0, |(_, value)| *value)
        };
        let indexes: Vec<String> = names
            // That is an index of another page.
            .filter(|&name| name != "group_opcode")
            .map(|name| format!("{name}={}", value(name)))
            .collect();
        let flag = if indexes.is_empty() { "" } else { "--indexes" };
        let line = format!(
            "{mstreg} --reg_name {register} {flag} {} --get",
            indexes.join(",")
        );
        Fields::of(&self.theirs(&line), '|')
    }

    fn take_requests(&self) -> Vec<Mad> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

/// A program's lines of a label and a value.
struct Fields(BTreeMap<String, String>);

impl Fields {
    fn of(output: &str, separator: char) -> Fields {
        let mut parts = output.split('\x1b');
        let first = parts.next().unwrap_or_default();
        let uncoloured = parts.map(|part| part.split_once('m').map_or(part, |(_, text)| text));
        let text: String = [first].into_iter().chain(uncoloured).collect();
        let pairs = text.lines().filter_map(|line| line.split_once(separator));
        let clean = |text: &str| text.trim().trim_start_matches('.').to_owned();
        Fields(
            pairs
                .map(|(label, value)| (clean(label), clean(value)))
                .collect(),
        )
    }

    #[track_caller]
    fn text(&self, label: &str) -> &str {
        self.0
            .get(label)
            .unwrap_or_else(|| panic!("no {label} in {:#?}", self.0))
    }

    /// The last word of the value.
    #[track_caller]
    fn number(&self, label: &str) -> u64 {
        let word = self.text(label).split_whitespace().last().unwrap();
        word.strip_prefix("0x")
            .map_or(word.parse(), |hex| u64::from_str_radix(hex, 16))
            .unwrap()
    }

    /// Every number in a value such as `-0.1,-11.5 [-10..7]`.
    #[track_caller]
    fn numbers(&self, label: &str) -> Vec<f64> {
        let text = self
            .text(label)
            .replace("..", " ")
            .replace([',', '[', ']'], " ");
        text.split_whitespace()
            .map(|word| word.parse().unwrap())
            .collect()
    }
}

/// What the collector reads from the first hour's end to the second's.
fn second_hour() -> (Bench, PhyRows) {
    let settings = Settings {
        interval: 60 * SECOND,
        ..Settings::default()
    };
    let mut bench = Bench::with(SCENARIO, settings);
    bench.sweeps(60);
    let rows = bench.read_phy(Scope::All, 300 * SECOND);
    bench.sweeps(60);
    (bench, rows.take())
}

#[test]
#[ignore = "needs ibsim's preload, mstflint and infiniband-diags"]
fn mstlink_mstreg_perfquery_and_vendstat_read_what_madsweep_reads() {
    let (bench, rows) = second_hour();
    let frozen = [Frozen::at(HOUR), Frozen::at(2 * HOUR)];
    let guid = |name: &str| bench.net.fabric.guid_of(name).unwrap();
    let of_port = |name: &str, port: u8| -> Vec<&PhyRow> {
        rows.ports
            .iter()
            .filter(|row| (row.guid, row.port) == (guid(name), port))
            .collect()
    };
    let gain =
        |[before, after]: &[Fields; 2], label: &str| after.number(label) - before.number(label);

    for (name, lid, port, label) in LINKS {
        let ours = of_port(name, port);
        let sum = |count: &dyn Fn(&PhyRow) -> Option<u64>| {
            ours.iter().filter_map(|row| count(row)).sum::<u64>()
        };
        let theirs = frozen.each_ref().map(|fabric| fabric.mstlink(lid, label));
        assert!(sum(&|row| row.effective_errors) > 1000);
        assert_eq!(
            sum(&|row| row.effective_errors),
            gain(&theirs, "Effective Physical Errors")
        );
        assert_eq!(
            sum(&|row| row.symbol_errors),
            gain(&theirs, "Symbol Errors")
        );
        let [before, after] = theirs
            .each_ref()
            .map(|fields| fields.numbers("Raw Physical Errors Per Lane"));
        for lane in 0..4 {
            assert_eq!(
                sum(&|row| row.lane_errors.get(lane).copied()) as f64,
                after[lane] - before[lane]
            );
        }
        let last = ours.last().unwrap();
        for bin in 1..last.histogram.len() {
            assert_eq!(
                sum(&|row| row.histogram.get(bin).copied()),
                gain(&theirs, &format!("Bin {bin}"))
            );
        }
        let mode = (
            last.fec.unwrap().name(),
            last.retransmits.unwrap(),
            last.histogram.len(),
        );
        match theirs[1].text("FEC") {
            "Standard_RS-FEC - (544,514)" => assert_eq!(mode, ("rs-544", false, 16)),
            "LL-FEC - (271,257) + PLR" => assert_eq!(mode, ("ll-rs", true, 8)),
            other => panic!("{other}"),
        }

        let module = rows
            .modules
            .iter()
            .rfind(|row| (row.guid, row.port) == (guid(name), port))
            .unwrap();
        let shown = &theirs[1];
        for (ours, label) in [
            (&module.vendor, "Vendor Name"),
            (&module.part, "Vendor Part Number"),
            (&module.serial, "Vendor Serial Number"),
            (&module.revision, "Rev"),
        ] {
            assert_eq!(ours.as_deref(), Some(shown.text(label)));
        }
        assert_eq!(
            module.length_m,
            Some(shown.numbers("Transfer Distance [m]")[0])
        );
        for (values, low, high, label) in [
            (
                module.temperature_c.as_slice(),
                module.temperature_low_c,
                module.temperature_high_c,
                "Temperature [C]",
            ),
            (
                &module.rx_power_dbm,
                module.rx_power_low_dbm,
                module.rx_power_high_dbm,
                "Rx Power Current [dBm]",
            ),
            (
                &module.tx_power_dbm,
                module.tx_power_low_dbm,
                module.tx_power_high_dbm,
                "Tx Power Current [dBm]",
            ),
        ] {
            let ours: Vec<f64> = values.iter().copied().chain(low).chain(high).collect();
            let theirs = if shown.text(label) == "N/A" {
                Vec::new()
            } else {
                shown.numbers(label)
            };
            assert_eq!(ours.len(), theirs.len(), "{label}");
            assert!(
                ours.iter().zip(&theirs).all(|(a, b)| (a - b).abs() < 0.001),
                "{ours:?} {theirs:?}"
            );
        }

        let device = rows
            .devices
            .iter()
            .rfind(|row| row.guid == guid(name))
            .unwrap();
        let general = Fields::of(&frozen[1].theirs(&format!("vendstat -N {lid}")), ':');
        assert_eq!(
            device.firmware.as_deref(),
            Some(shown.text("Firmware Version"))
        );
        assert_eq!(
            device.psid.as_deref(),
            Some(general.text("fw_psid").trim_matches('\''))
        );
        // vendstat takes the long version only from the chips that it knows.
        if name == "leaf-00-00" {
            assert_eq!(device.firmware.as_deref(), Some(general.text("fw_version")));
        }
        if name == "core-00-00" {
            let line = format!("perfquery -T {lid} {port}");
            let theirs = frozen
                .each_ref()
                .map(|fabric| Fields::of(&fabric.theirs(&line), ':'));
            assert_eq!(
                sum(&|row| row.corrected_blocks),
                gain(&theirs, "PortFECCorrectableBlockCtr")
            );
            assert_eq!(
                sum(&|row| row.uncorrectable_blocks),
                gain(&theirs, "PortFECUncorrectableBlockCtr")
            );
        }
    }

    let leaf = of_port("leaf-00-00", 2);
    let group = [("local_port", LOCAL_PORT), ("grp", 0x22)];
    let retransmissions = frozen
        .each_ref()
        .map(|fabric| fabric.mstreg("PPCNT", &group));
    let sent_again: u64 = leaf.iter().filter_map(|row| row.codewords_sent_again).sum();
    assert!(sent_again > 100);
    assert_eq!(
        sent_again,
        gain(&retransmissions, "plr_xmit_retry_codes_low")
    );

    let now = &frozen[1];
    let down = now.mstreg("PDDR", &[("local_port", LOCAL_PORT), ("page_select", 6)]);
    assert_eq!(
        leaf[0].local_down_reason.map(u64::from),
        Some(down.number("local_reason_opcode"))
    );
    assert_eq!(
        leaf[0].remote_down_reason.map(u64::from),
        Some(down.number("remote_reason_opcode"))
    );
    let switch = rows
        .devices
        .iter()
        .rfind(|row| row.guid == guid("leaf-00-00"))
        .unwrap();
    let temperature = now.mstreg("MTMP", &[]);
    assert_eq!(
        switch.temperature_c,
        Some(temperature.number("temperature") as f64 / 8.0)
    );
    assert_eq!(
        switch.temperature_high_c,
        Some(temperature.number("temperature_threshold_hi") as f64 / 8.0)
    );
    assert_eq!(
        switch.slow_fans.map(u64::from),
        Some(now.mstreg("FORE", &[]).number("fan_under_limit"))
    );
    assert_eq!(
        switch.fans.map(u32::from),
        Some(now.mstreg("MFCR", &[]).number("tacho_active").count_ones())
    );
    assert_eq!(
        switch.slowest_fan_rpm.map(u64::from),
        Some(now.mstreg("MFSM", &[("tacho", 3)]).number("rpm"))
    );
    let label = now.mstreg("MSGI", &[]);
    let start = |field: &str| (label.number(field) as u32).to_be_bytes();
    assert!(
        switch
            .serial
            .as_ref()
            .unwrap()
            .as_bytes()
            .starts_with(&start("serial_number[0]"))
    );
    assert!(
        switch
            .part
            .as_ref()
            .unwrap()
            .as_bytes()
            .starts_with(&start("part_number[0]"))
    );
}

/// A request without its transaction id, and without what mstflint leaves behind the register's end.
fn essence(mad: &Mad) -> Vec<u8> {
    let header = Header::decode(mad).unwrap();
    let register_bytes = match header.modifier as u16 {
        _ if header.attribute != attribute::REGISTER => 220,
        id::MFCR | id::MFSM => 8,
        id::FORE => 12,
        id::PLIB => 16,
        id::MTMP => 32,
        id::PMLP => 64,
        id::PCAM | id::PPHCR => 80,
        id::MSGI => 128,
        _ => 220,
    };
    [&mad[..8], &mad[16..36 + register_bytes]].concat()
}

#[test]
#[ignore = "needs ibsim's preload and mstflint"]
fn each_kind_of_request_equals_one_of_mstlinks_or_mstregs() {
    let fabric = Frozen::at(HOUR);
    fabric.ours("run --phy all --phy-interval 100ms --interval 200ms --timeout 5s --count 8");
    let ours: BTreeSet<Vec<u8>> = fabric.take_requests().iter().map(essence).collect();

    for port in ["1", "2", "3", "4"] {
        fabric.mstlink(17, port);
    }
    for register in ["MTMP", "MFCR", "FORE", "MSGI", "PCAM"] {
        fabric.mstreg(register, &[]);
    }
    fabric.mstreg("MFSM", &[("tacho", 3)]);
    fabric.mstreg("PPCNT", &[("local_port", LOCAL_PORT), ("grp", 0x22)]);
    fabric.mstreg("PPCNT", &[("local_port", LOCAL_PORT), ("grp", 0x23)]);
    fabric.mstreg("PPHCR", &[("local_port", LOCAL_PORT)]);
    fabric.mstreg("PDDR", &[("local_port", LOCAL_PORT), ("page_select", 6)]);
    let theirs: BTreeSet<Vec<u8>> = fabric.take_requests().iter().map(essence).collect();

    let mut expected = BTreeSet::new();
    let mut general_info = [0; 256];
    mad_codec::vendor::encode_get(&mut general_info, attribute::GENERAL_INFO, 0, 0);
    assert!(ours.contains(&essence(&general_info)) && theirs.contains(&essence(&general_info)));
    expected.insert(essence(&general_info));
    for register in Register::ALL {
        let with_index = |index: u8| {
            let mut mad = [0; 256];
            register.encode_get(&mut mad, index, 0);
            essence(&mad)
        };
        let index = if register == Register::FanSpeed {
            3
        } else {
            LOCAL_PORT
        };
        assert!(
            ours.contains(&with_index(index)),
            "madsweep did not send {register:?}"
        );
        assert!(
            theirs.contains(&with_index(index)),
            "theirs differs for {register:?}"
        );
        expected.extend((0..=u8::MAX).map(with_index));
    }
    assert!(
        ours.is_subset(&expected),
        "madsweep sent another kind of request"
    );
}

#[test]
#[ignore = "needs ibsim's preload and infiniband-diags"]
fn pma_t_and_smp_pie_print_what_infiniband_diags_print() {
    let fabric = Frozen::at(2 * HOUR);
    // RS(544,514), the low-latency code, and Firecode.
    for port in ["33 2", "17 2", "2 1", "3 1"] {
        assert_eq!(
            fabric.ours(&format!("pma -T {port}")),
            fabric.theirs(&format!("perfquery -T {port}"))
        );
        assert_eq!(
            fabric.ours(&format!("smp pie {port}")),
            fabric.theirs(&format!("smpquery pie {port}"))
        );
    }
    let uncorrectable = |fabric: &Frozen| {
        Fields::of(&fabric.theirs("perfquery -T 33 2"), ':').number("PortFECUncorrectableBlockCtr")
    };
    assert!(uncorrectable(&fabric) > 0);
    fabric.ours("pma -T -R 33 2");
    assert_eq!(uncorrectable(&fabric), 0);
}

#[test]
#[ignore = "needs qemu and vendstat"]
fn vendor_gets_pass_through_the_kernels_ib_umad() {
    let guest = Guest::with_scenario(SCENARIO).icount();
    let output = guest.program(env!("CARGO_BIN_EXE_madsweep")).program("vendstat").run(
        r#"
        for io in uring poll; do
            madsweep run --io $io --phy all --phy-interval 500ms --interval 500ms --count 6 --timeout 2s --store $io >&2
            madsweep inventory cables --store $io --format json
            echo ==
            madsweep phy --store $io --format json
            echo ==
        done
        hca stats
        vendstat -N 17
        "#,
    );
    let parts: Vec<&str> = output.split("==\n").collect();
    let rows = |json: &str| serde_json::from_str::<Vec<Value>>(json).unwrap();
    for answers in parts.chunks_exact(2) {
        assert_eq!(
            rows(answers[0])
                .iter()
                .filter(|row| row["serial"].is_string())
                .count(),
            96
        );
        assert_eq!(
            rows(answers[1])
                .iter()
                .filter(|row| row["estimated"] == false)
                .count(),
            96
        );
    }
    for line in ["harmful 0\n", "sets 0\n", "27.2012.1010"] {
        assert!(parts[4].contains(line), "{}", parts[4]);
    }
}

//! `topology check --plan`.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Cable, Folder, NONE, Plug, Site, cells, faults, of_kind, text};
use crate::common::{fails, succeeds};

impl Site {
    /// The cables that a plan has: not those to aggregation nodes.
    fn planned(&self) -> impl Iterator<Item = &Cable> {
        let is_internal = |(guid, _): &Plug| self.name(*guid).contains("Aggregation");
        self.cables
            .iter()
            .filter(move |cable| !cable.ends.iter().any(is_internal))
    }

    /// A row for each cable. `end` writes a switch's NAME or an adapter's description, and its port.
    fn sheet(&self, header: &str, end: impl Fn(&str, bool, u8) -> String) -> String {
        let mut text = format!("{header}\n");
        for cable in self.planned() {
            let [a, z] = cable.ends.map(|(guid, port)| {
                let name = self.name(guid).trim_start_matches("MF0;");
                end(
                    name.split(':').next().unwrap(),
                    self.devices[&guid].is_switch,
                    port,
                )
            });
            text += &format!("{a},{z}\n");
        }
        text
    }

    fn plain_sheet(&self) -> String {
        self.sheet("A-Node Name,A-Port,Z-Node Name,Z-Port", |name, _, port| {
            format!("{name},{port}")
        })
    }

    pub(super) fn ndt(&self) -> String {
        let header =
            "#Fields:StartDevice,StartPort,StartDeviceLocation,EndDevice,EndPort,EndDeviceLocation";
        self.sheet(header, |name, is_switch, port| match name.split_once(' ') {
            Some((host, _)) if !is_switch => format!("{},{name},R1", host.to_uppercase()),
            _ => format!("{},Port {port},R2", name.to_uppercase()),
        })
    }

    #[track_caller]
    fn against(&self, plan: impl AsRef<[u8]>) -> Vec<Value> {
        let folder = Folder::new();
        folder.write("plan", plan);
        faults(&mut self.command(&folder, "topology check --plan plan"))
    }
}

/// The ports at the planned ends of each row.
fn planned_ends(rows: &[Value]) -> Vec<(String, BTreeSet<String>)> {
    let ends = |row: &Value| {
        ["name port", "peer_name peer_port"].map(|columns| cells([row], columns).remove(0))
    };
    let mut all = Vec::from_iter(rows.iter().map(|row| (text(row, "kind"), ends(row).into())));
    all.sort();
    all
}

#[test]
fn seeded_miswirings_are_each_named_once() {
    let planned = Site::load("rail-tree:2x3x4");
    let folder = Folder::new();
    folder.write("dump", planned.dump());
    folder.write("ndt", planned.ndt());
    folder.write("sheet", planned.plain_sheet());
    // The agent's own link stays, and so do the storage leaf's.
    let is_spared = |(guid, _): &Plug| {
        ["ufm", "storage"]
            .iter()
            .any(|word| planned.name(*guid).contains(word))
    };
    let candidates = Vec::from_iter(
        planned
            .planned()
            .filter(|cable| !cable.ends.iter().any(is_spared)),
    );
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut chosen = candidates.clone();
        random.shuffle(&mut chosen);
        let mut switch_end =
            |cable: &Cable| match cable.ends.map(|(guid, _)| planned.devices[&guid].is_switch) {
                [true, true] => cable.ends[random.usize(..2)],
                [is_first, _] => cable.ends[usize::from(!is_first)],
            };
        let mut site = planned.clone();
        site.exchange_plugs(switch_end(chosen[0]), switch_end(chosen[1]));
        let (switch, port) = switch_end(chosen[2]);
        site.exchange_plugs((switch, port), (switch, 60));
        site.cables.retain(|cable| cable.ends != chosen[3].ends);

        let name = |(guid, port): Plug| {
            let name = planned.name(guid).trim_start_matches("MF0;");
            format!("{} {port}", name.split(':').next().unwrap())
        };
        let kinds = ["miswired", "miswired", "miswired", "missing-link"];
        let expected = kinds
            .iter()
            .zip(&chosen)
            .map(|(kind, cable)| (kind.to_string(), cable.ends.map(name).into()));
        let mut expected: Vec<(String, BTreeSet<String>)> = expected.collect();
        expected.sort();
        for plans in ["dump", "sheet", "dump --plan ndt --plan sheet"] {
            let found =
                faults(&mut site.command(&folder, &format!("topology check --plan {plans}")));
            assert_eq!(planned_ends(&found), expected, "seed {seed}, {plans}");
        }
    }
}

#[test]
fn a_fault_says_what_was_expected_what_was_found_and_what_to_move() {
    let planned = Site::load("rail-tree:2x2x4");
    let mut site = planned.clone();
    site.exchange(("leaf-00-0", 1), ("leaf-00-0", 9));
    site.exchange(("gpu0006 mlx5_0", 1), ("gpu0006 mlx5_1", 1));
    site.unplug("leaf-01-1", 36);
    site.cable("leaf-00-1", 33).rate = "2xNDR".to_owned();
    site.add_host("guest mlx5_0", ("storage-leaf", 9));
    // A replaced adapter has a new GUID and the old name, and a renamed one the reverse.
    site.unplug("oss03 mlx5_0", 1);
    site.devices.remove(&site.guid("oss03 mlx5_0"));
    site.add_host("oss03 mlx5_0", ("storage-leaf", 3));
    site.cable("storage-leaf", 3).rate = "4xNDR".to_owned();
    site.rename("oss04 mlx5_0", "archive mlx5_0");
    let found = site.against(planned.dump());
    assert_eq!(
        cells(&found, "kind severity name peer_name found_name"),
        [
            "miswired warning gpu0001 mlx5_0 leaf-00-0 leaf-00-0",
            "miswired warning leaf-01-0 gpu0006 mlx5_0 gpu0006 mlx5_1",
            "miswired warning leaf-01-1 gpu0006 mlx5_1 gpu0006 mlx5_0",
            "missing-link warning spine-00-03 leaf-01-1 -",
            "wrong-rate warning spine-00-00 leaf-00-1 -",
            "unplanned-link info guest mlx5_0 storage-leaf -",
        ]
    );
    assert_eq!(
        cells(&found[..1], "evidence next_step"),
        [
            "gpu0001 mlx5_0 port 1 should lead to leaf-00-0 port 1 (1/1/1) (plan), and leads to leaf-00-0 port 9 \
          (1/5/1) Move the cable from leaf-00-0 port 9 (1/5/1) to leaf-00-0 port 1 (1/1/1)"
        ]
    );
}

#[test]
fn a_sheet_reads_the_same_however_it_was_saved_or_typed() {
    let planned = Site::load("rail-tree:2x2x4");
    let mut site = planned.clone();
    site.exchange(("leaf-00-0", 2), ("leaf-00-0", 3));
    site.unplug("leaf-01-1", 36);
    let clean = planned.plain_sheet();
    let expected = planned_ends(&site.against(&clean));
    assert_eq!(expected.len(), 3);

    let label = |port: u8| format!("1/{}/{}", port.div_ceil(2), 2 - port % 2);
    let (header, body) = clean.split_once('\n').unwrap();
    let quoted = |line: &str| format!("\"{}\",,\r\n", line.replace(',', "\",\""));
    let texts = [
        planned.ndt(),
        planned.ndt().replace("#Fields:", "#"),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace('\n', "\r"),
        format!("sep=;\n{}", clean.replace(',', ";")),
        clean.replace(',', "\t").to_uppercase(),
        clean.replace(',', " , ").replace(" mlx5", "\u{a0}mlx5"),
        clean.lines().map(quoted).collect(),
        format!(
            "Hall 2, cabling\n,,,\n\n{header}\nRack 1,,,\n{body},,,\n# checked, twice\n{clean}leaf-00-0,50,spare,\n"
        ),
        planned.sheet(
            "From,From Port,To,To Port",
            |name, is_switch, port| match name.split_once(' ') {
                Some((host, device)) if !is_switch => {
                    format!("{host}.site.example,{device}/{port}")
                }
                _ => format!("{},{}", name.replacen("-0", " ", 1), label(port)),
            },
        ),
        planned.sheet(
            "Source Device,Source Port,Destination Device,Destination Port",
            |name, is_switch, port| {
                let port = if is_switch {
                    format!("IB1/{port}")
                } else {
                    format!("{port}.0")
                };
                format!("{},{port}", name.replace(' ', ":"))
            },
        ),
        planned.sheet(
            "side_a_device,side_a_name,side_b_device,side_b_name",
            |name, is_switch, port| match name.split_once(' ') {
                Some((host, device)) if !is_switch => format!("{host},{device}"),
                _ => format!("{name},sw{}p{}", port.div_ceil(2), 2 - port % 2),
            },
        ),
        succeeds(&mut planned.command(&Folder::new(), "discover --format csv")),
        succeeds(&mut planned.command(&Folder::new(), "discover -p")),
    ];
    for text in texts {
        assert_eq!(planned_ends(&site.against(&text)), expected, "{text}");
    }
    let utf16 = format!("\u{feff}{}", clean.replace(',', "\t"));
    let utf16 = Vec::from_iter(utf16.encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(planned_ends(&site.against(utf16)), expected);
}

#[test]
fn an_ambiguous_name_is_reported_and_not_guessed() {
    let mut site = Site::load("rail-tree:2x2x4");
    site.rename("leaf-01-0", "twin");
    site.rename("leaf-01-1", "twin");
    let plan = "Switch,Port,Host,Port\n\
                twin,1,gpu0005 mlx5_0,1\n\
                twin,2,gpu0006 mlx5_1,1\n\
                twin,3,gpu0002 mlx5_0,1\n\
                leaf-00-0,1,gpu0001,1\n\
                storage-leaf,1,oss01,ib0\n\
                storage-leaf,99,oss02,1\n";
    let mut found = site.against(plan);
    found.retain(|row| row["kind"] != "unplanned-link");
    assert_eq!(
        cells(&found, "kind name"),
        [
            "miswired gpu0002 mlx5_0",
            "ambiguous-name gpu0001",
            "ambiguous-name twin",
            "unknown-port storage-leaf"
        ]
    );
}

#[test]
fn an_adapter_without_a_name_is_not_taken_for_another_one() {
    let planned = Site::load("rail-tree:2x2x4");
    let mut site = planned.clone();
    site.rename("gpu0002 mlx5_1", "MT4129 ConnectX7   Mellanox Technologies");
    for plan in [planned.ndt(), planned.plain_sheet()] {
        assert_eq!(
            cells(&site.against(plan), "kind severity name port peer_name"),
            ["ambiguous-name info leaf-00-1 2 gpu0002 mlx5_1"]
        );
    }
    assert_eq!(cells(&site.against(planned.dump()), "kind"), NONE);
}

#[test]
fn a_directors_ports_and_planned_rates_are_read_from_ndt() {
    let mut site = Site::default();
    site.add("cn1 HCA-1", false);
    site.add("MF0;dir1:MCS8500/L16/U1", true);
    site.add("MF0;dir1:MCS8500/L16/U2", true);
    site.connect(("cn1 HCA-1", 1), ("MF0;dir1:MCS8500/L16/U2", 20));
    site.connect(
        ("MF0;dir1:MCS8500/L16/U1", 30),
        ("MF0;dir1:MCS8500/L16/U2", 30),
    );
    let check = |port: &str, speed: &str| {
        let plan = format!(
            "#StartDevice,StartPort,EndDevice,EndPort,Speed\nDIR1,{port},CN1,cn1 HCA-1,{speed}\n"
        );
        let mut found = site.against(plan);
        found.retain(|row| row["kind"] != "unplanned-link");
        cells(&found, "kind severity")
    };
    assert_eq!(check("Blade 16_Port 2/20", "200000"), NONE);
    assert_eq!(check("Blade 16_Port 1/20", "200000"), ["miswired warning"]);
    assert_eq!(check("Blade 16_Port 2/20", "400G"), ["wrong-rate warning"]);
    assert_eq!(check("Blade 16_Port 2/20", "EDR"), ["wrong-rate info"]);
}

#[test]
fn a_plan_that_cannot_be_read_says_why() {
    let header = "A-Node,A-Port,Z-Node,Z-Port,Comment\nleaf,1,cn1,1\n\n";
    let cases = [
        (String::new(), "has no header"),
        ("Rack,Cable,Length\n1,2,3\n".to_owned(), "has no header"),
        ("A-Node,A-Port,Z-Node,Z-Port\n".to_owned(), "no link"),
        (
            "Host,Switch,Port,Port\ncn1,leaf,1,1\n".to_owned(),
            "which end",
        ),
        ("PK\x03\x04".to_owned(), "save each of its sheets as CSV"),
        (
            format!("{header}leaf,3-Jan,cn2,1\n"),
            "line 4: the port \"3-Jan\" is a date",
        ),
        (format!("{header}leaf,1/17/2001,cn2,1\n"), "is a date"),
        (
            format!("{header},2,cn2,1\n"),
            "line 4: a port has no device",
        ),
        (
            format!("{header}leaf,2,cn2,1,\"5 m\nleaf,3,cn3,1\n"),
            "line 4: a quote is not closed",
        ),
    ];
    let folder = Folder::new();
    for (plan, cause) in cases {
        folder.write("plan", &plan);
        let message = fails(
            &mut folder.command("topology check --fabric sim:fat-tree:2 --plan plan"),
            1,
        );
        assert!(message.contains(cause), "{plan}: {message}");
    }
}

#[test]
fn a_real_fabric_agrees_with_its_own_dump() {
    let dumps = [rig::quirks(), rig::xdr_planes(), rig::small_db_csv()];
    for dump in dumps
        .into_iter()
        .chain(rig::ndr_dump())
        .chain(rig::ndr_db_csv())
    {
        let mut check = Folder::new().command("topology check --plan");
        check
            .current_dir("/")
            .arg(&dump)
            .arg(format!("--fabric=sim:{}", dump.display()));
        assert_eq!(cells(&faults(&mut check), "evidence"), NONE, "{dump:?}");
    }
    let Some(dump) = rig::ndr_dump() else { return };
    let site = Site::load(dump.to_str().unwrap());
    let found = site.against(site.ndt());
    assert_eq!(of_kind(&found, "ambiguous-name").count(), 1);
    assert_eq!(found.len(), 1);
}

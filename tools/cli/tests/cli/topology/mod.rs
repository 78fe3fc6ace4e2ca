//! `topology`, and the structure in `discover`, on fabrics that the tests cable and miscable.

mod agent;
mod history;
mod outside;
mod plans;
mod regularity;
mod structure;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use std::process::Command;

use serde_json::Value;
use sim::{Fabric, Scenario};

use crate::common::Folder;

const QUANTUM_2: u16 = 0xd2f2;
const CONNECTX_7: u16 = 0x1021;

#[derive(Clone)]
struct Device {
    name: String,
    is_switch: bool,
    device_id: u16,
}

/// A node's GUID and a port.
type Plug = (u64, u8);

#[derive(Clone)]
struct Cable {
    ends: [Plug; 2],
    rate: String,
}

/// A fabric that can be edited, and written as ibnetdiscover would.
#[derive(Clone, Default)]
struct Site {
    devices: BTreeMap<u64, Device>,
    cables: Vec<Cable>,
}

impl Site {
    fn load(spec: &str) -> Site {
        let mut site = Site::default();
        for port in Fabric::new(&Scenario::load(spec).unwrap()).ports() {
            let ends = [(port.guid.0, port.port), (port.peer_guid.0, port.peer_port)];
            if ends[0] < ends[1] {
                let rate = port.rate.to_string();
                site.cables.push(Cable { ends, rate });
            }
            let device = Device {
                name: port.name,
                is_switch: port.node_type == mad_codec::NodeType::Switch,
                device_id: port.device_id,
            };
            site.devices.insert(port.guid.0, device);
        }
        site
    }

    /// The node of this name. A managed switch goes by its NAME.
    fn guid(&self, name: &str) -> u64 {
        let managed = format!("MF0;{name}:");
        let mut devices = self.devices.iter();
        let found =
            devices.find(|(_, device)| device.name == name || device.name.starts_with(&managed));
        *found.expect(name).0
    }

    fn name(&self, guid: u64) -> &str {
        &self.devices[&guid].name
    }

    fn rename(&mut self, name: &str, new_name: &str) {
        let guid = self.guid(name);
        self.devices.get_mut(&guid).unwrap().name = new_name.to_owned();
    }

    fn add(&mut self, name: &str, is_switch: bool) {
        let device = Device {
            name: name.to_owned(),
            is_switch,
            device_id: if is_switch { QUANTUM_2 } else { CONNECTX_7 },
        };
        let last = self.devices.keys().last().copied().unwrap_or(0);
        self.devices.insert(last + 16, device);
    }

    fn connect(&mut self, a: (&str, u8), b: (&str, u8)) {
        let ends = [a, b].map(|(name, port)| (self.guid(name), port));
        let rate = "4xHDR".to_owned();
        self.cables.push(Cable { ends, rate });
    }

    fn add_host(&mut self, name: &str, switch: (&str, u8)) {
        self.add(name, false);
        self.connect((name, 1), switch);
    }

    fn cable(&mut self, name: &str, port: u8) -> &mut Cable {
        let plug = (self.guid(name), port);
        let mut cables = self.cables.iter_mut();
        cables.find(|cable| cable.ends.contains(&plug)).expect(name)
    }

    fn unplug(&mut self, name: &str, port: u8) {
        let ends = self.cable(name, port).ends;
        self.cables.retain(|cable| cable.ends != ends);
    }

    /// Exchanges the cables in two ports, of which one may be empty.
    fn exchange(&mut self, a: (&str, u8), b: (&str, u8)) {
        let [a, b] = [a, b].map(|(name, port)| (self.guid(name), port));
        self.exchange_plugs(a, b);
    }

    fn exchange_plugs(&mut self, a: Plug, b: Plug) {
        for end in self.cables.iter_mut().flat_map(|cable| &mut cable.ends) {
            if *end == a {
                *end = b;
            } else if *end == b {
                *end = a;
            }
        }
    }

    fn dump(&self) -> String {
        let id = |guid: u64| {
            let letter = if self.devices[&guid].is_switch {
                'S'
            } else {
                'H'
            };
            format!("\"{letter}-{guid:016x}\"")
        };
        let mut lines: BTreeMap<u64, String> = BTreeMap::new();
        for Cable { ends: [a, b], rate } in &self.cables {
            for ((guid, port), (peer, peer_port)) in [(*a, *b), (*b, *a)] {
                let name = self.name(peer);
                let line = format!("[{port}]\t{}[{peer_port}]\t# \"{name}\" {rate}\n", id(peer));
                lines.entry(guid).or_default().push_str(&line);
            }
        }
        let mut text = String::new();
        for (guid, lines) in lines {
            let Device {
                name,
                is_switch,
                device_id,
            } = &self.devices[&guid];
            let kind = if *is_switch { "Switch\t65" } else { "Ca\t1" };
            write!(
                text,
                "\ndevid={device_id:#x}\n{kind} {}\t# \"{name}\"\n{lines}",
                id(guid)
            )
            .unwrap();
        }
        text
    }

    /// A command on this fabric, run in `folder`.
    fn command(&self, folder: &Folder, words: &str) -> Command {
        folder.write("fabric", self.dump());
        folder.command(&format!("{words} --fabric sim:fabric"))
    }

    fn faults(&self) -> Vec<Value> {
        faults(&mut self.command(&Folder::new(), "topology check"))
    }
}

/// The rows of a check, whose status must be 3 if any of them is a warning, and else 0.
#[track_caller]
fn faults(command: &mut Command) -> Vec<Value> {
    let output = command.args(["--format", "json"]).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    let rows: Vec<Value> = serde_json::from_slice(&output.stdout).expect(&stderr);
    let has_warning = rows.iter().any(|row| row["severity"] == "warning");
    assert_eq!(
        output.status.code(),
        Some(if has_warning { 3 } else { 0 }),
        "{stderr}"
    );
    rows
}

/// A cell as text, with `-` for null and a managed switch by its NAME.
fn text(row: &Value, column: &str) -> String {
    match row.get(column).expect(column) {
        Value::Null => "-".to_owned(),
        Value::String(text) => match text.strip_prefix("MF0;") {
            Some(rest) => rest.split(':').next().unwrap().to_owned(),
            None => text.clone(),
        },
        other => other.to_string(),
    }
}

/// Some cells of each row, with spaces between them.
fn cells<'a>(rows: impl IntoIterator<Item = &'a Value>, columns: &str) -> Vec<String> {
    let line = |row| Vec::from_iter(columns.split(' ').map(|column| text(row, column))).join(" ");
    rows.into_iter().map(line).collect()
}

fn distinct(lines: Vec<String>) -> Vec<String> {
    BTreeSet::from_iter(lines).into_iter().collect()
}

fn of_kind<'a>(rows: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    rows.iter().filter(move |row| row["kind"] == kind)
}

const NONE: [&str; 0] = [];

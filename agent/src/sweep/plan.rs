//! Which devices a sweep asks, and in what order.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use mad_codec::link::PortState;
use mad_codec::{Lid, NodeType};
use model::{Reading, Readings, Status, Topology};

use crate::Nanos;
use crate::discovery::{BuiltTopology, Discovery, End};
use crate::engine::{Engine, QueuePair, Target, Token};

/// So many neighbouring rows share a cache line in each column.
const NEIGHBOURS: usize = 8;

/// A PMA: a switch, one port of an adapter, or all planes of one. Its place in [`Plan::devices`] never changes.
pub(super) struct Device {
    pub end: End,
    pub target: Target,
    /// Where it is asked; `None` while it is not.
    pub lid: Option<Lid>,
    /// Rises when `lid` changes. What was learned before may have been another device's answer.
    pub moves: u32,
    pub rows: Range<u32>,
    /// Its part of [`Plan::runs`].
    runs: Range<u32>,
    /// The sweeps in a row in which it was asked and said nothing.
    pub silent_sweeps: u32,
    pub asked_at: Nanos,
}

impl Device {
    /// Its rows that have a reading.
    pub fn rows_read<'a>(&self, readings: &'a Readings) -> impl Iterator<Item = usize> + use<'a> {
        let rows = self.rows.start as usize..self.rows.end as usize;
        rows.filter(|&row| readings.ports[row].status == Status::Ok)
    }
}

/// A row that is to be read, and how many of the following rows and ports are too.
pub(super) struct Run {
    pub row: u32,
    pub port: u8,
    pub more: u8,
}

impl Run {
    fn is_followed_by(&self, row: u32, port: u8) -> bool {
        let length = u32::from(self.more) + 1;
        row == self.row + length && u32::from(port) == u32::from(self.port) + length
    }
}

#[derive(Default)]
pub(super) struct Plan {
    pub topology: Arc<Topology>,
    /// Each row's port in discovery's map.
    pub ends: Vec<End>,
    /// Each row's index into `devices`.
    pub device_of: Vec<u32>,
    /// Each row before it is asked. Those to ask are `NoResponse`.
    pub blank: Vec<Reading>,
    pub devices: Vec<Device>,
    /// The devices to ask.
    pub order: Vec<u32>,
    runs: Vec<Run>,
    index: HashMap<End, u32>,
}

impl Plan {
    pub fn device_at(&self, end: End) -> Option<usize> {
        self.index.get(&end).map(|&device| device as usize)
    }

    pub fn runs(&self, device: &Device) -> &[Run] {
        &self.runs[device.runs.start as usize..device.runs.end as usize]
    }

    /// Makes the plan for a new topology.
    pub fn update<T: Token>(
        &mut self,
        built: BuiltTopology,
        discovery: &Discovery,
        engine: &mut Engine<T>,
        skip_adapters: bool,
    ) {
        // Consumers tell a change by the pointer.
        if *self.topology != built.topology {
            self.topology = Arc::new(built.topology);
        }
        self.ends = built.ends;
        let former: Vec<Option<Lid>> = self
            .devices
            .iter_mut()
            .map(|device| device.lid.take())
            .collect();
        for device in &mut self.devices {
            device.rows = 0..0;
            device.runs = 0..0;
        }
        self.device_of.clear();
        self.blank.clear();
        self.runs.clear();
        let subnet_is_up = discovery.local_state() == Some(PortState::Active);
        let mut switches = Vec::new();
        let mut adapters = Vec::new();
        let mut contested = Vec::new();
        for of_device in self
            .ends
            .chunk_by(|&a, &b| discovery.device(a).0 == discovery.device(b).0)
        {
            let (end, info) = discovery.device(of_device[0]);
            let at = *self.index.entry(end).or_insert_with(|| {
                let target = engine.add_target(QueuePair::General, Lid(0));
                self.devices.push(Device {
                    end,
                    target,
                    lid: None,
                    moves: 0,
                    rows: 0..0,
                    runs: 0..0,
                    // A node that is known only from the store is probably still gone.
                    silent_sweeps: u32::from(discovery.is_sma_silent(end)),
                    asked_at: 0,
                });
                self.devices.len() as u32 - 1
            });
            let is_switch = info.node_type == NodeType::Switch;
            let wanted = subnet_is_up && !(skip_adapters && info.node_type == NodeType::Adapter);
            let rows = self.blank.len()..self.blank.len() + of_device.len();
            let ports = &self.topology.ports()[rows.clone()];
            let lid = discovery.sole_lid(end).filter(|_| wanted);
            if wanted && lid.is_none() && ports.iter().any(|port| port.state == PortState::Active) {
                contested.push(rows.start);
            }
            self.blank.extend(ports.iter().map(|port| {
                let status = match port.state {
                    PortState::Active if lid.is_some() => Status::NoResponse,
                    state if state.is_linked() => Status::Skipped,
                    _ => Status::Down,
                };
                Reading {
                    status,
                    ..Reading::default()
                }
            }));
            self.device_of.resize(rows.end, at);
            let first_run = self.runs.len();
            for row in rows
                .clone()
                .filter(|&row| self.blank[row].status == Status::NoResponse)
            {
                let (row, port) = (row as u32, self.ends[row].port);
                match self.runs[first_run..].last_mut() {
                    Some(run) if run.is_followed_by(row, port) => run.more += 1,
                    _ => self.runs.push(Run { row, port, more: 0 }),
                }
            }
            let device = &mut self.devices[at as usize];
            device.runs = first_run as u32..self.runs.len() as u32;
            device.lid = lid.filter(|_| !device.runs.is_empty());
            device.moves += u32::from(former.get(at as usize) != Some(&device.lid));
            device.rows = rows.start as u32..rows.end as u32;
            if let Some(lid) = device.lid {
                engine.set_lid(device.target, lid);
                if is_switch {
                    switches.push(at);
                } else {
                    adapters.push(at);
                }
            }
        }
        // Switches take longest, so they start first.
        self.order = scatter(&switches, 1)
            .chain(scatter(&adapters, NEIGHBOURS))
            .collect();
        if let Some(&row) = contested.first() {
            let reason = match self.topology.ports()[row].lid {
                Some(lid) => format!("LID {lid} belongs to another port too"),
                None => "it has no LID".to_owned(),
            };
            let count = contested.len();
            let first = self.topology.keys()[row];
            tracing::warn!(
                "skipping {count} device(s) without a LID of their own; the first is {first}: {reason}"
            );
        }
    }
}

/// `devices` in blocks, far-apart blocks in turn: neighbours share links, and tend to fail together.
fn scatter(devices: &[u32], block: usize) -> impl Iterator<Item = u32> {
    let stride = devices.len().div_ceil(block).isqrt().max(1);
    (0..stride)
        .flat_map(move |first| devices.chunks(block).skip(first).step_by(stride))
        .flatten()
        .copied()
}

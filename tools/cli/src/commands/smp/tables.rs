//! A port's P_Key, SL-to-VL and VL arbitration tables.

use std::fmt::Write;

use anyhow::Result;
use arrow::array::RecordBatch;
use mad_codec::smp::{PortInfo, SwitchInfo, attribute};
use model::table::Table;

use super::{Block, Node};

/// P_Key and arbitration tables both come in blocks of so many two-byte entries.
pub(super) const BLOCK_ENTRIES: usize = 32;

fn entries(blocks: &[Block]) -> &[[u8; 2]] {
    blocks.as_flattened().as_chunks().0
}

/// Each P_Key's index and text.
fn pkeys_in(blocks: &[Block]) -> Vec<(usize, String)> {
    entries(blocks)
        .iter()
        .map(|&key| format!("{:#06x}", u16::from_be_bytes(key)))
        .enumerate()
        .collect()
}

pub(super) fn pkey_rows(blocks: &[Block], capacity: usize) -> RecordBatch {
    Table::new(&pkeys_in(blocks)[..capacity])
        .column("index", |(index, _)| *index)
        .column("pkey", |(_, key)| key.as_str())
        .finish()
}

impl Node<'_, '_> {
    fn switch_info(&mut self) -> Result<SwitchInfo> {
        self.read(attribute::SWITCH_INFO, 0, SwitchInfo::decode)
    }

    pub(super) fn pkeys(&mut self, port: u8) -> Result<()> {
        let capacity = usize::from(if self.is_switch() && port != 0 {
            self.switch_info()?.partition_enforcement_capacity
        } else {
            self.info.partition_capacity
        });
        let modifiers =
            (0..capacity.div_ceil(BLOCK_ENTRIES) as u32).map(|block| u32::from(port) << 16 | block);
        let blocks = self.blocks(attribute::PKEY_TABLE, modifiers)?;
        let mut text = String::new();
        for line in pkeys_in(&blocks).chunks(8).take(capacity.div_ceil(8)) {
            let keys = String::from_iter(line.iter().flat_map(|(_, key)| [" ", key]));
            writeln!(text, "{:4}:{keys}", line[0].0)?;
        }
        writeln!(text, "{capacity} pkeys capacity for this port")?;
        self.show(text, &pkey_rows(&blocks, capacity))
    }

    pub(super) fn sl_to_vl(&mut self, port: u8) -> Result<()> {
        let (last_in, out) = if self.is_switch() {
            (self.info.ports, port)
        } else {
            (0, 0)
        };
        let modifiers = (0..=last_in).map(|ingress| u16::from_be_bytes([ingress, out]).into());
        let maps = self.blocks(attribute::SL_TO_VL, modifiers)?;
        let vls = |map: &Block| {
            map[..8]
                .iter()
                .flat_map(|byte| [byte >> 4, byte & 0xf])
                .collect()
        };
        let rows: Vec<(u8, Vec<u8>)> = (0..=last_in).zip(maps.iter().map(vls)).collect();
        let cells =
            |values: &[u8]| String::from_iter(values.iter().map(|value| format!("{value:2}|")));
        let levels = Vec::from_iter(0..16);
        let mut text = format!(
            "# SL2VL table: {}\n#{:>20} |{}\n",
            self.name(),
            "SL:",
            cells(&levels)
        );
        for (ingress, vls) in &rows {
            writeln!(text, "ports: in {ingress:2}, out {out:2}: |{}", cells(vls))?;
        }
        let mut table = Table::new(&rows);
        table
            .column("in_port", |(ingress, _)| *ingress)
            .column("out_port", |_| out);
        for sl in 0..16 {
            table.column(format!("sl{sl}"), |(_, vls)| vls[sl]);
        }
        self.show(text, &table.finish())
    }

    pub(super) fn vl_arbitration(&mut self, port: u8) -> Result<()> {
        let name = self.name();
        if port == 0 && self.is_switch() && !self.switch_info()?.enhanced_port0 {
            let text = format!("# No VLArbitration tables (BSP0): {name} port 0\n");
            return self.show(text, &arbitration_rows(&[]));
        }
        let info = self.read(attribute::PORT_INFO, port.into(), PortInfo::decode)?;
        let low = info.vl_low_capacity;
        let high = info.vl_high_capacity;
        let mut text =
            format!("# VLArbitration tables: {name} port {port} LowCap {low} HighCap {high}\n");
        let mut rows = Vec::new();
        for (priority, first_block, capacity) in [("Low", 1, low), ("High", 3, high)] {
            let capacity = usize::from(capacity).min(2 * BLOCK_ENTRIES);
            let blocks = (first_block..).take(capacity.div_ceil(BLOCK_ENTRIES));
            let modifiers = blocks.map(|block: u32| block << 16 | u32::from(port));
            let blocks = self.blocks(attribute::VL_ARBITRATION, modifiers)?;
            let mut table = Vec::new();
            for (index, &[vl, weight]) in entries(&blocks)[..capacity].iter().enumerate() {
                table.push(ArbitrationEntry {
                    priority,
                    index,
                    vl: vl & 0xf,
                    weight,
                });
            }
            if capacity > 0 {
                write!(text, "# {priority} priority VL Arbitration Table:")?;
            }
            for block in table.chunks(BLOCK_ENTRIES) {
                let cell = |value: u8| format!("0x{value:<2X}|");
                let vls = String::from_iter(block.iter().map(|entry| cell(entry.vl)));
                let weights = String::from_iter(block.iter().map(|entry| cell(entry.weight)));
                writeln!(text, "\nVL    : |{vls}\nWEIGHT: |{weights}")?;
            }
            rows.extend(table);
        }
        self.show(text, &arbitration_rows(&rows))
    }
}

struct ArbitrationEntry {
    /// The table that it is in: `Low` or `High`.
    priority: &'static str,
    index: usize,
    vl: u8,
    weight: u8,
}

fn arbitration_rows(entries: &[ArbitrationEntry]) -> RecordBatch {
    Table::new(entries)
        .column("priority", |entry| entry.priority.to_lowercase())
        .column("index", |entry| entry.index)
        .column("vl", |entry| entry.vl)
        .column("weight", |entry| entry.weight)
        .finish()
}

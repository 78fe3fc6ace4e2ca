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
        .column("index", |row| row.0)
        .column("pkey", |row| row.1.as_str())
        .finish()
}

impl Node<'_, '_> {
    fn switch_info(&mut self) -> Result<SwitchInfo> {
        self.read(attribute::SWITCH_INFO, 0, SwitchInfo::decode)
    }

    pub(super) fn pkeys(&mut self, port: u8) -> Result<()> {
        let capacity = usize::from(match self.is_switch() && port != 0 {
            true => self.switch_info()?.partition_enforcement_capacity,
            false => self.info.partition_capacity,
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
        let lanes = |map: &Block| {
            map[..8]
                .iter()
                .flat_map(|byte| [byte >> 4, byte & 0xf])
                .collect()
        };
        let rows: Vec<(u8, Vec<u8>)> = (0..=last_in).zip(maps.iter().map(lanes)).collect();
        let cells =
            |values: &[u8]| String::from_iter(values.iter().map(|value| format!("{value:2}|")));
        let levels = Vec::from_iter(0..16);
        let mut text = format!(
            "# SL2VL table: {}\n#{:>20} |{}\n",
            self.name(),
            "SL:",
            cells(&levels)
        );
        for (ingress, lanes) in &rows {
            writeln!(
                text,
                "ports: in {ingress:2}, out {out:2}: |{}",
                cells(lanes)
            )?;
        }
        let mut table = Table::new(&rows);
        table
            .column("in_port", |row| row.0)
            .column("out_port", |_| out);
        for sl in 0..16 {
            table.column(format!("sl{sl}"), |row| row.1[sl]);
        }
        self.show(text, &table.finish())
    }

    pub(super) fn vl_arbitration(&mut self, port: u8) -> Result<()> {
        let (name, mut rows) = (self.name(), Vec::new());
        let (mut text, capacities) = if port == 0
            && self.is_switch()
            && !self.switch_info()?.enhanced_port0
        {
            (
                format!("# No VLArbitration tables (BSP0): {name} port 0\n"),
                [0, 0],
            )
        } else {
            let info = self.read(attribute::PORT_INFO, port.into(), PortInfo::decode)?;
            let (low, high) = (info.vl_low_capacity, info.vl_high_capacity);
            (
                format!("# VLArbitration tables: {name} port {port} LowCap {low} HighCap {high}\n"),
                [low, high],
            )
        };
        for ((priority, first_block), capacity) in
            [("Low", 1), ("High", 3)].into_iter().zip(capacities)
        {
            let capacity = usize::from(capacity).min(2 * BLOCK_ENTRIES);
            let blocks = (first_block..).take(capacity.div_ceil(BLOCK_ENTRIES));
            let modifiers = blocks.map(|block: u32| block << 16 | u32::from(port));
            let blocks = self.blocks(attribute::VL_ARBITRATION, modifiers)?;
            let table = Vec::from_iter(
                entries(&blocks)[..capacity]
                    .iter()
                    .map(|&[vl, weight]| [vl & 0xf, weight]),
            );
            if capacity > 0 {
                write!(text, "# {priority} priority VL Arbitration Table:")?;
            }
            for block in table.chunks(BLOCK_ENTRIES) {
                let cells = |at: usize| {
                    String::from_iter(block.iter().map(|entry| format!("0x{:<2X}|", entry[at])))
                };
                writeln!(text, "\nVL    : |{}\nWEIGHT: |{}", cells(0), cells(1))?;
            }
            rows.extend(
                table
                    .into_iter()
                    .enumerate()
                    .map(|(index, entry)| (priority, index, entry)),
            );
        }
        let mut table = Table::new(&rows);
        table
            .column("priority", |row| row.0.to_lowercase())
            .column("index", |row| row.1);
        self.show(
            text,
            &table
                .column("vl", |row| row.2[0])
                .column("weight", |row| row.2[1])
                .finish(),
        )
    }
}

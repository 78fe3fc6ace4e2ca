//! The PMA's sets of counters, with perfquery's flags and labels.

use mad_codec::Counter::{self, *};
use mad_codec::field::Field;
use mad_codec::pma::{self, Block, ClassPortInfo, Data, attribute, capability};
use model::table::Table;

use crate::commands::smp::dump::{Layout, Line, Style, line};

/// perfquery's label for each counter, in the order in which it prints PortCountersExtended.
const LABELS: [(Counter, &str); 22] = [
    (XmitBytes, "PortXmitData"),
    (RcvBytes, "PortRcvData"),
    (XmitPackets, "PortXmitPkts"),
    (RcvPackets, "PortRcvPkts"),
    (UnicastXmitPackets, "PortUnicastXmitPkts"),
    (UnicastRcvPackets, "PortUnicastRcvPkts"),
    (MulticastXmitPackets, "PortMulticastXmitPkts"),
    (MulticastRcvPackets, "PortMulticastRcvPkts"),
    (SymbolErrors, "SymbolErrorCounter"),
    (LinkErrorRecovery, "LinkErrorRecoveryCounter"),
    (LinkDowned, "LinkDownedCounter"),
    (RcvErrors, "PortRcvErrors"),
    (RcvRemotePhysicalErrors, "PortRcvRemotePhysicalErrors"),
    (RcvSwitchRelayErrors, "PortRcvSwitchRelayErrors"),
    (XmitDiscards, "PortXmitDiscards"),
    (XmitConstraintErrors, "PortXmitConstraintErrors"),
    (RcvConstraintErrors, "PortRcvConstraintErrors"),
    (LocalLinkIntegrityErrors, "LocalLinkIntegrityErrors"),
    (ExcessiveBufferOverruns, "ExcessiveBufferOverrunErrors"),
    (Vl15Dropped, "VL15Dropped"),
    (XmitWait, "PortXmitWait"),
    (Qp1Dropped, "QP1Dropped"),
];

/// An attribute that a device need not have, and does not advertise. Its counters start at byte 4.
pub struct Optional {
    pub short: Option<char>,
    pub long: &'static str,
    pub help: &'static str,
    name: &'static str,
    attribute: u16,
    bits: u8,
    /// The counters' labels, separated by spaces. If `numbered` is not 0, the stem of all labels.
    labels: &'static str,
    /// How many counters there are, one for each SL or VL; or 0.
    numbered: usize,
}

macro_rules! optional {
    ($($short:expr, $long:literal, $help:literal: $name:literal, $id:literal, $bits:literal, $labels:literal * $count:literal;)*) => {
        &[$(Optional {
            short: $short, long: $long, help: $help, name: $name, attribute: $id, bits: $bits, labels: $labels,
            numbered: $count,
        }),*]
    };
}

pub const OPTIONAL: &[Optional] = optional! {
    Some('E'), "rcverr", "Receive errors by cause": "PortRcvErrorDetails", 0x15, 16,
        "PortLocalPhysicalErrors PortMalformedPktErrors PortBufferOverrunErrors PortDLIDMappingErrors \
         PortVLMappingErrors PortLoopingErrors" * 0;
    Some('D'), "xmtdisc", "Discards by cause": "PortXmitDiscardDetails", 0x16, 16,
        "PortInactiveDiscards PortNeighborMTUDiscards PortSwLifetimeLimitDiscards \
         PortSwHOQLifetimeLimitDiscards" * 0;
    Some('X'), "xmtsl", "Data sent, by SL": "PortXmitDataSL", 0x36, 32, "XmtDataSL" * 16;
    Some('S'), "rcvsl", "Data received, by SL": "PortRcvDataSL", 0x37, 32, "RcvDataSL" * 16;
    None, "oprcvcounters", "Traffic received with opcode 0": "PortOpRcvCounters", 0x17, 32,
        "PortOpRcvPkts PortOpRcvData" * 0;
    None, "flowctlcounters", "Flow control packets": "PortFlowCtlCounters", 0x18, 32,
        "PortXmitFlowPkts PortRcvFlowPkts" * 0;
    None, "vloppackets", "Packets received with opcode 0, by VL": "PortVLOpPackets", 0x19, 16,
        "PortVLOpPackets" * 16;
    None, "vlopdata", "Data received with opcode 0, by VL": "PortVLOpData", 0x1a, 32, "PortVLOpData" * 16;
    None, "vlxmitflowctlerrors", "Flow control update errors, by VL": "PortVLXmitFlowCtlUpdateErrors", 0x1b, 2,
        "PortVLXmitFlowCtlUpdateErrors" * 16;
    None, "vlxmitcounters", "Ticks spent waiting, by VL": "PortVLXmitWaitCounters", 0x1c, 16,
        "PortVLXmitWait" * 16;
    None, "swportvlcong", "Congestion discards, by VL": "SwPortVLCongestion", 0x30, 16, "SWPortVLCongestion" * 16;
    None, "rcvcc", "Congestion notices received": "PortRcvConCtrl", 0x31, 32, "PortPktRcvFECN PortPktRcvBECN" * 0;
    None, "slrcvfecn", "Forward notices received, by SL": "PortSLRcvFECN", 0x32, 32, "PortSLRcvFECN" * 16;
    None, "slrcvbecn", "Backward notices received, by SL": "PortSLRcvBECN", 0x33, 32, "PortSLRcvBECN" * 16;
    None, "xmitcc", "Time congested": "PortXmitConCtrl", 0x34, 32, "PortXmitTimeCong" * 0;
    None, "vlxmittimecc", "Time congested, by VL": "PortVLXmitTimeCong", 0x35, 32, "PortVLXmitTimeCong" * 15;
};

/// One attribute's counters, as one device has them.
pub struct Set {
    pub name: &'static str,
    pub attribute: u16,
    /// `None` for an optional attribute.
    block: Option<Block>,
    device: ClassPortInfo,
    counters: Vec<(String, Field)>,
}

impl Set {
    pub fn of_block(block: Block, device: ClassPortInfo) -> Set {
        let has_errors = device.capabilities2 & capability::EXTENDED_ERRORS != 0;
        let shown = |counter: Counter| match counter {
            XmitBytes | RcvBytes | XmitPackets | RcvPackets => true,
            _ if counter <= MulticastRcvPackets => device.capabilities & capability::EXTENDED != 0,
            _ => block == Block::Basic || has_errors,
        };
        let placed = |&(counter, label): &(Counter, &str)| {
            Some((label.to_owned(), block.position(counter)?.field))
        };
        let counters = LABELS
            .iter()
            .filter(|(counter, _)| shown(*counter))
            .filter_map(placed)
            .collect();
        let name = if block == Block::Basic {
            "Port"
        } else {
            "Port extended"
        };
        Set {
            name,
            attribute: block.attribute(),
            block: Some(block),
            device,
            counters,
        }
    }

    pub fn optional(optional: &Optional, device: ClassPortInfo) -> Set {
        let &Optional {
            name,
            attribute,
            bits,
            labels,
            numbered,
            ..
        } = optional;
        let labels: Vec<String> = match numbered {
            0 => labels.split(' ').map(str::to_owned).collect(),
            _ => (0..numbered)
                .map(|number| format!("{labels}{number}"))
                .collect(),
        };
        let fields = (0..).map(|index| Field::at(4, index * u16::from(bits), bits));
        Set {
            name,
            attribute,
            block: None,
            device,
            counters: labels.into_iter().zip(fields).collect(),
        }
    }

    pub fn is_optional(&self) -> bool {
        self.attribute != attribute::COUNTERS
    }

    /// Zeroes the counters that perfquery prints although a device need not have them. Where it does not
    /// advertise them, they may hold anything.
    pub fn zero_unadvertised(&self, data: &mut Data) {
        let Some(block) = self.block else {
            return;
        };
        let valid = self.device.valid(block);
        for counter in [XmitWait, Qp1Dropped] {
            if !valid.contains(counter)
                && let Some(position) = block.position(counter)
            {
                position.field.put(data, 0);
            }
        }
    }

    /// The sum over ports, as a device would give it: each counter stops at all ones.
    pub fn sum(&self, ports: &[Data]) -> Data {
        let mut sum = ports.last().copied().unwrap_or([0; pma::DATA_BYTES]);
        pma::PORT_SELECT.put(&mut sum, pma::ALL_PORTS.into());
        for (_, field) in &self.counters {
            let total = ports
                .iter()
                .map(|data| field.get(data))
                .fold(0, u64::saturating_add);
            field.put(&mut sum, total.min(field.max()));
        }
        sum
    }

    /// Writes the select masks of a reset: those given, or all that the device has.
    pub fn select(&self, data: &mut [u8], mask: Option<u32>) {
        let Some(block) = self.block else {
            return pma::COUNTER_SELECT.put(data, mask.unwrap_or(0xffff).into());
        };
        let valid = self
            .device
            .valid(block)
            .iter()
            .filter_map(|counter| block.position(counter));
        block.put_selects(
            data,
            mask.unwrap_or(valid.fold(0xffff, |mask, at| mask | 1 << at.select)),
        );
    }

    fn counter_lines(&self) -> Vec<Line<'_>> {
        let counters = self.counters.iter();
        counters
            .map(|(label, at)| line(label, at.offset / 8, at.offset % 8, at.bits, Style::Decimal))
            .collect()
    }

    pub fn text(&self, address: &str, port: u8, data: &Data) -> String {
        let ClassPortInfo {
            capabilities: mask,
            capabilities2: mask2,
            ..
        } = self.device;
        let mut lines = vec![
            line("PortSelect", 1, 0, 8, Style::Decimal),
            line("CounterSelect", 2, 0, 16, Style::Hex),
        ];
        lines.extend(self.counter_lines());
        let masks = match self.block {
            Some(Block::Basic) => {
                lines.push(line("CounterSelect2", 18, 0, 8, Style::Hex));
                lines.sort_by_key(|line| line.field().offset);
                format!(" (CapMask: {mask:#04X})")
            }
            Some(_) => {
                if let Some(errors) = lines
                    .iter()
                    .position(|line| line.label == "SymbolErrorCounter")
                {
                    lines.insert(errors, line("CounterSelect2", 4, 0, 32, Style::Hex));
                }
                format!(" (CapMask: {mask:#04X} CapMask2: {mask2:#09X})")
            }
            None => String::new(),
        };
        format!(
            "# {} counters: {address} port {port}{masks}\n{}",
            self.name,
            Layout::attribute(&lines).text(data)
        )
    }

    /// Adds a column for each counter. Those that sweeps store are named as in the `readings` table.
    pub fn columns(&self, table: &mut Table<'_, Data>) {
        let Some(block) = self.block else {
            return Layout::attribute(&self.counter_lines()).columns(table);
        };
        let valid = self.device.valid(block);
        for counter in Counter::ALL {
            if let Some(at) = block.position(counter) {
                table.column(counter.raw_name(), |data| {
                    valid.contains(counter).then(|| at.field.get(data))
                });
            }
        }
    }
}

//! Omni-Path performance management, where one MAD carries the counters of many ports and lanes.

use super::{MAD_BYTES, counted, ones, request, vls};
use crate::Counter::{self, *};
use crate::field::{Field, wire_struct};
use crate::header::{Header, Status, class, method};
use crate::{CounterSet, Mad};

pub mod attribute {
    pub const CLASS_PORT_INFO: u16 = 0x01;
    pub const PORT_STATUS: u16 = 0x40;
    pub const CLEAR_PORT_STATUS: u16 = 0x41;
    pub const DATA_PORT_COUNTERS: u16 = 0x42;
    pub const ERROR_PORT_COUNTERS: u16 = 0x43;
}

pub const DATA_OFFSET: usize = Header::BYTES;
/// Data counters count flits of this size.
pub const FLIT_BYTES: u8 = 8;
pub const TOO_LARGE: Status = Status(0x0100);
/// The modifier's count disagrees with the port mask.
pub const MISCOUNTED: Status = Status(0x0200);

/// Every counter, in the order of PortStatus and, from the top bit down, of a clear's mask.
const ORDER: [Counter; 27] = [
    XmitBytes,
    RcvBytes,
    XmitPackets,
    RcvPackets,
    MulticastXmitPackets,
    MulticastRcvPackets,
    XmitWait,
    CongestionDiscards,
    RcvFecn,
    RcvBecn,
    XmitTimeCongestion,
    XmitWastedBandwidth,
    XmitWaitData,
    RcvBubble,
    MarkFecn,
    RcvConstraintErrors,
    RcvSwitchRelayErrors,
    XmitDiscards,
    XmitConstraintErrors,
    RcvRemotePhysicalErrors,
    LocalLinkIntegrityErrors,
    RcvErrors,
    ExcessiveBufferOverruns,
    FmConfigErrors,
    LinkErrorRecovery,
    LinkDowned,
    UncorrectableErrors,
];
const DATA: CounterSet = CounterSet::of(ORDER.split_at(15).0);
const ERRORS: CounterSet = CounterSet::of(ORDER.split_at(15).1);
const LANE_DATA: CounterSet =
    CounterSet(DATA.0 & !CounterSet::of(&[MulticastXmitPackets, MulticastRcvPackets]).0);
const LANE_ERRORS: CounterSet = CounterSet::of(&[XmitDiscards]);

/// The masks that begin a message about many ports take this much.
const MASKS_BYTES: usize = 40;
/// After the port mask: the VL mask, or a clear's counter mask.
const SECOND_MASK: Field = Field::at(32, 0, 32);
const STATUS_VL_MASK: Field = Field::at(4, 0, 32);
const ERROR_SUMMARY: Field = Field::at(128, 0, 64);

const fn bits(counter: Counter) -> u8 {
    match counter {
        LinkErrorRecovery | LinkDowned => 32,
        UncorrectableErrors => 8,
        _ => 64,
    }
}

/// The value at which a counter stops.
pub const fn limit(counter: Counter) -> u64 {
    u64::MAX >> (64 - bits(counter))
}

/// What a switch port could have sent in one tick of its wait, congestion and bubble counters. A
/// switch counts cycles, where an adapter counts flit times.
pub fn switch_tick_bytes(transmit_lanes: u8) -> u32 {
    u32::from(FLIT_BYTES) * 2 * (4 / u32::from(transmit_lanes.clamp(1, 4)))
}

/// Some counters, which lie back to back in the order of [`ORDER`].
struct Layout {
    counters: CounterSet,
    fields: [(Counter, Field); ORDER.len()],
    count: usize,
}

impl Layout {
    const fn packed(counters: CounterSet, mut byte: u16) -> Layout {
        let mut layout = Layout {
            counters,
            fields: [(XmitBytes, Field::at(0, 0, 64)); ORDER.len()],
            count: 0,
        };
        let mut next = 0;
        while next < ORDER.len() {
            let counter = ORDER[next];
            if counters.contains(counter) {
                layout.fields[layout.count] = (counter, Field::at(byte, 0, bits(counter)));
                layout.count += 1;
                byte += bits(counter) as u16 / 8;
            }
            next += 1;
        }
        layout
    }

    fn encode(&self, bytes: &mut [u8], value: impl Fn(Counter) -> u64) {
        for &(counter, field) in &self.fields[..self.count] {
            field.put(bytes, value(counter).min(field.max()));
        }
    }
}

struct Shape {
    port: Layout,
    lane: Layout,
    /// A port's block without its lanes, and each lane's.
    bytes: (usize, usize),
    link_quality: Option<Field>,
}

/// An attribute that holds counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Block {
    /// PortStatus: all of one port's.
    Status,
    /// DataPortCounters: many ports' traffic and congestion, with one sum of each port's errors.
    Data,
    /// ErrorPortCounters: many ports' errors.
    Errors,
}

impl Block {
    pub const ALL: [Block; 3] = [Block::Status, Block::Data, Block::Errors];

    pub const fn attribute(self) -> u16 {
        match self {
            Block::Status => attribute::PORT_STATUS,
            Block::Data => attribute::DATA_PORT_COUNTERS,
            Block::Errors => attribute::ERROR_PORT_COUNTERS,
        }
    }

    fn shape(self) -> &'static Shape {
        static SHAPES: [Shape; 3] = [
            Shape {
                port: Layout::packed(CounterSet(DATA.0 | ERRORS.0), 8),
                lane: Layout::packed(CounterSet(LANE_DATA.0 | LANE_ERRORS.0), 0),
                bytes: (216, 112),
                link_quality: Some(Field::at(209, 5, 3)),
            },
            Shape {
                port: Layout::packed(DATA, 8),
                lane: Layout::packed(LANE_DATA, 0),
                bytes: (136, 104),
                link_quality: Some(Field::at(7, 5, 3)),
            },
            Shape {
                port: Layout::packed(ERRORS, 8),
                lane: Layout::packed(LANE_ERRORS, 0),
                bytes: (96, 8),
                link_quality: None,
            },
        ];
        &SHAPES[self as usize]
    }

    pub fn counters(self) -> CounterSet {
        self.shape().port.counters
    }

    /// Those that it also has for each virtual lane.
    pub fn lane_counters(self) -> CounterSet {
        self.shape().lane.counters
    }

    fn port_bytes(self, vl_mask: u32) -> usize {
        let (port, lane) = self.shape().bytes;
        port + lane * vl_mask.count_ones() as usize
    }

    /// How many ports fit in a reply with these lanes.
    pub fn ports_per_mad(self, vl_mask: u32) -> usize {
        let room = (MAD_BYTES - DATA_OFFSET - self.first_port()) / self.port_bytes(vl_mask);
        if self == Block::Status {
            room.min(1)
        } else {
            room
        }
    }

    fn first_port(self) -> usize {
        if self == Block::Status {
            0
        } else {
            MASKS_BYTES
        }
    }
}

/// A set of port numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ports([u64; 4]);

impl Ports {
    pub fn count(self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// In rising order.
    pub fn iter(self) -> impl Iterator<Item = u8> {
        (0u8..4)
            .flat_map(move |word| ones(self.0[usize::from(word)]).map(move |bit| word * 64 + bit))
    }

    /// On the wire it is one big-endian number.
    fn word(index: usize) -> Field {
        Field::at(24 - 8 * index as u16, 0, 64)
    }

    fn decode(data: &[u8]) -> Ports {
        Ports(std::array::from_fn(|index| Ports::word(index).get(data)))
    }

    fn encode(self, data: &mut [u8]) {
        for index in 0..4 {
            Ports::word(index).put(data, self.0[index]);
        }
    }
}

impl FromIterator<u8> for Ports {
    fn from_iter<I: IntoIterator<Item = u8>>(numbers: I) -> Ports {
        let mut ports = Ports::default();
        for number in numbers {
            ports.0[usize::from(number / 64)] |= 1 << (number % 64);
        }
        ports
    }
}

/// A request for counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Get {
    pub block: Block,
    pub ports: Ports,
    pub vl_mask: u32,
}

impl Get {
    /// Writes it into a zeroed MAD. The resolution stays 0, so that the error summary counts each error.
    pub fn encode(&self, mad: &mut Mad) {
        let modifier = counted(self.ports.count() as u8, 0);
        request(class::PMA, method::GET, self.block.attribute(), modifier).encode(mad);
        let data = &mut mad[DATA_OFFSET..];
        if self.block == Block::Status {
            data[0] = self.ports.iter().next().unwrap_or(0);
            STATUS_VL_MASK.put(data, self.vl_mask.into());
        } else {
            self.ports.encode(data);
            SECOND_MASK.put(data, self.vl_mask.into());
        }
    }

    /// What a request asks for, or what a reply says that it answers.
    pub fn decode(mad: &[u8]) -> Option<Get> {
        let header = Header::decode(mad)?;
        let data = mad.get(DATA_OFFSET..)?;
        let block = Block::ALL
            .into_iter()
            .find(|block| block.attribute() == header.attribute)?;
        let (ports, mask) = match block {
            Block::Status => (Ports::from_iter([*data.first()?]), STATUS_VL_MASK),
            _ => (Ports::decode(data), SECOND_MASK),
        };
        (data.len() >= mask.end()).then(|| Get {
            block,
            ports,
            vl_mask: mask.get(data) as u32,
        })
    }

    pub fn reply_bytes(&self) -> usize {
        DATA_OFFSET
            + self.block.first_port()
            + self.ports.count() * self.block.port_bytes(self.vl_mask)
    }

    /// The ports of a reply, in rising order; `None` if it is cut short, or about other ports or lanes.
    pub fn read<'a>(
        &self,
        reply: &'a [u8],
    ) -> Option<impl Iterator<Item = PortBlock<'a>> + use<'a>> {
        let Get { block, vl_mask, .. } = Get::decode(reply).filter(|echo| echo == self)?;
        let blocks = reply.get(DATA_OFFSET + block.first_port()..self.reply_bytes())?;
        let blocks = blocks.chunks_exact(block.port_bytes(vl_mask));
        let numbered = blocks.clone().map(|bytes| bytes[0]).eq(self.ports.iter());
        numbered.then(|| {
            blocks.map(move |bytes| PortBlock {
                block,
                vl_mask,
                bytes,
            })
        })
    }

    /// Fills in a reply that holds the request and then zeros, as a device does: each counter stops at
    /// all ones. `lane_share` gives a lane's part of one of the port's values.
    pub fn answer(
        &self,
        reply: &mut [u8],
        mut port: impl FnMut(u8) -> ([u64; Counter::COUNT], u8),
        lane_share: impl Fn(u64, u8) -> u64,
    ) {
        let shape = self.block.shape();
        let start = DATA_OFFSET + self.block.first_port();
        let blocks = reply.get_mut(start..).unwrap_or_default();
        let blocks = blocks.chunks_exact_mut(self.block.port_bytes(self.vl_mask));
        for (number, bytes) in self.ports.iter().zip(blocks) {
            let (values, quality) = port(number);
            let value = |counter: Counter| values[counter.index()].min(limit(counter));
            bytes[0] = number;
            shape.port.encode(bytes, value);
            if let Some(field) = shape.link_quality {
                field.put(bytes, quality.into());
            }
            if self.block == Block::Data {
                ERROR_SUMMARY.put(bytes, ERRORS.iter().map(value).fold(0, u64::saturating_add));
            }
            for (vl, lane) in
                vls(self.vl_mask).zip(bytes[shape.bytes.0..].chunks_exact_mut(shape.bytes.1))
            {
                shape
                    .lane
                    .encode(lane, |counter| lane_share(value(counter), vl));
            }
        }
    }
}

/// One port's part of a reply.
#[derive(Clone, Copy)]
pub struct PortBlock<'a> {
    block: Block,
    vl_mask: u32,
    bytes: &'a [u8],
}

impl<'a> PortBlock<'a> {
    pub fn number(&self) -> u8 {
        self.bytes[0]
    }

    /// From 1 for a bad link to 5 for the best, and 0 without one.
    pub fn link_quality(&self) -> Option<u8> {
        self.block
            .shape()
            .link_quality
            .map(|field| field.get(self.bytes) as u8)
    }

    /// The sum of the port's error counters.
    pub fn error_summary(&self) -> Option<u64> {
        (self.block == Block::Data).then(|| ERROR_SUMMARY.get(self.bytes))
    }

    pub fn values(&self) -> Values<'a> {
        Values {
            layout: &self.block.shape().port,
            bytes: self.bytes,
        }
    }

    /// In rising order.
    pub fn lanes(&self) -> impl Iterator<Item = (u8, Values<'a>)> + use<'a> {
        let shape = self.block.shape();
        let lanes = self.bytes[shape.bytes.0..].chunks_exact(shape.bytes.1);
        vls(self.vl_mask).zip(lanes.map(|bytes| Values {
            layout: &shape.lane,
            bytes,
        }))
    }
}

/// A port's or a lane's counters in a reply.
#[derive(Clone, Copy)]
pub struct Values<'a> {
    layout: &'static Layout,
    bytes: &'a [u8],
}

impl Values<'_> {
    /// In the order of the wire.
    pub fn iter(self) -> impl Iterator<Item = (Counter, u64)> {
        let fields = self.layout.fields[..self.layout.count].iter();
        fields.map(move |&(counter, field)| (counter, field.get(self.bytes)))
    }
}

/// A Set that zeroes counters for every reader on the fabric. Their lanes' go with them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Clear {
    pub ports: Ports,
    pub counters: CounterSet,
}

impl Clear {
    /// The length of the request and of its reply.
    pub const MAD_BYTES: usize = DATA_OFFSET + MASKS_BYTES;

    /// The counters that the bits of a mask select.
    pub fn selected(mask: u32) -> CounterSet {
        (0..)
            .zip(ORDER)
            .filter(|(place, _)| mask << place >> 31 == 1)
            .map(|(_, counter)| counter)
            .collect()
    }

    /// Writes it into a zeroed MAD.
    pub fn encode(&self, mad: &mut Mad) {
        // The count is 1 however many ports there are.
        request(
            class::PMA,
            method::SET,
            attribute::CLEAR_PORT_STATUS,
            counted(1, 0),
        )
        .encode(mad);
        let chosen = (0..)
            .zip(ORDER)
            .filter(|&(_, counter)| self.counters.contains(counter));
        self.ports.encode(&mut mad[DATA_OFFSET..]);
        SECOND_MASK.put(
            &mut mad[DATA_OFFSET..],
            chosen.fold(0, |mask, (place, _)| mask | 1 << (31 - place)),
        );
    }

    pub fn decode(mad: &[u8]) -> Option<Clear> {
        let data = mad.get(DATA_OFFSET..)?.get(..SECOND_MASK.end())?;
        Some(Clear {
            ports: Ports::decode(data),
            counters: Clear::selected(SECOND_MASK.get(data) as u32),
        })
    }
}

wire_struct! {
    /// Omni-Path defines no capability for its PMA, and never redirects.
    pub struct ClassPortInfo[80] {
        base_version: u8 = (0, 0, 8),
        class_version: u8 = (1, 0, 8),
        capabilities: u16 = (2, 0, 16),
        capabilities2: u32 = (4, 0, 27),
        response_time: u8 = (7, 3, 5),
    }
}

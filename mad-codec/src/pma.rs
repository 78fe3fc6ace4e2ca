//! InfiniBand performance management: what a device offers, and its port counters.

use crate::counter::{Position, Unit, Visit};
use crate::field::{Field, wire_struct};
use crate::header::{Header, class, method};
use crate::{Counter, CounterSet, Lid, Mad};

pub mod attribute {
    pub const CLASS_PORT_INFO: u16 = 0x01;
    pub const SAMPLES_CONTROL: u16 = 0x10;
    pub const COUNTERS: u16 = 0x12;
    pub const XMIT_DISCARD_DETAILS: u16 = 0x16;
    pub const COUNTERS_EXTENDED: u16 = 0x1d;
    pub const EXTENDED_SPEEDS_COUNTERS: u16 = 0x1f;
}

pub const DATA_OFFSET: usize = 64;
pub const DATA_BYTES: usize = 192;
pub type Data = [u8; DATA_BYTES];

/// Data counters count words of this size, whatever the link's width.
pub const WORD_BYTES: u8 = 4;
/// The port that an attribute is about. Replies echo it.
pub const PORT_SELECT: Field = Field::at(1, 0, 8);
pub const COUNTER_SELECT: Field = Field::at(2, 0, 16);
/// With [`capability::ALL_PORT_SELECT`], this port number asks for the sum over all ports.
pub const ALL_PORTS: u8 = 0xff;
/// In PortSamplesControl: one less than the lane byte-times in a tick of PortXmitWait.
pub const TICK: Field = Field::at(2, 0, 8);

/// The bytes that a port could have sent in one tick of PortXmitWait, given PortSamplesControl's `tick`.
/// The Quantum chips count 8 bytes whatever the link's width, also under another vendor's name.
pub fn tick_bytes(vendor_id: u32, device_id: u16, tick: u8, lanes: u8) -> u32 {
    const BULL: u32 = 0x119f;
    let is_quantum = matches!(
        (vendor_id, device_id),
        (_, 0xd2f0 | 0xd2f2 | 0xd2f4) | (BULL, 0x1bf0)
    );
    if is_quantum && tick == 7 {
        8
    } else {
        (u32::from(tick) + 1) * u32::from(lanes)
    }
}

/// Bits of [`ClassPortInfo::capabilities`].
pub mod capability {
    pub const ALL_PORT_SELECT: u16 = 1 << 8;
    pub const EXTENDED: u16 = 1 << 9;
    pub const EXTENDED_NO_IETF: u16 = 1 << 10;
    pub const XMIT_WAIT: u16 = 1 << 12;
    /// PortExtendedSpeedsCounters has a layout for Reed-Solomon codes.
    pub const RS_FEC_COUNTERS: u16 = 1 << 14;
    pub const QP1_DROPPED: u16 = 1 << 15;
    /// In `capabilities2`: the PMA can be protected by a PM_Key.
    pub const PM_KEY: u32 = 1;
    /// In `capabilities2`: PortCountersExtended also has the error counters.
    pub const EXTENDED_ERRORS: u32 = 1 << 1;
}

wire_struct! {
    /// Also the data of a redirect reply.
    pub struct ClassPortInfo[40] {
        base_version: u8 = (0, 0, 8),
        class_version: u8 = (1, 0, 8),
        capabilities: u16 = (2, 0, 16),
        capabilities2: u32 = (4, 0, 27),
        response_time: u8 = (7, 3, 5),
        redirect_sl: u8 = (25, 0, 4),
        redirect_lid: Lid = (28, 0, 16),
        redirect_pkey: u16 = (30, 0, 16),
        redirect_qp: u32 = (33, 0, 24),
        redirect_qkey: u32 = (36, 0, 32),
    }
}

impl ClassPortInfo {
    /// The counters that mean something in `block` on this device. The other fields may hold anything.
    #[inline]
    pub fn valid(&self, block: Block) -> CounterSet {
        use Counter::*;
        let when = |present: bool, set: CounterSet| if present { set } else { CounterSet::NONE };
        let has = |bit: u16| self.capabilities & bit != 0;
        let traffic = CounterSet::span(XmitBytes, RcvPackets);
        let errors = CounterSet::span(SymbolErrors, Vl15Dropped)
            | when(
                has(capability::XMIT_WAIT),
                const { CounterSet::of(&[XmitWait]) },
            )
            | when(
                has(capability::QP1_DROPPED),
                const { CounterSet::of(&[Qp1Dropped]) },
            );
        let casts = CounterSet::span(UnicastXmitPackets, MulticastRcvPackets);
        match block {
            Block::Basic => traffic | errors,
            Block::Extended => when(
                has(capability::EXTENDED | capability::EXTENDED_NO_IETF),
                traffic
                    | when(has(capability::EXTENDED), casts)
                    | when(
                        self.capabilities2 & capability::EXTENDED_ERRORS != 0,
                        errors,
                    ),
            ),
            Block::DiscardDetails => CounterSet::span(SwitchLifetimeDiscards, HeadOfQueueDiscards),
        }
    }
}

/// An attribute that holds counters of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Block {
    /// PortCounters: 4 to 32 bits each.
    Basic,
    /// PortCountersExtended: 64 bits each.
    Extended,
    /// PortXmitDiscardDetails, which is optional and not advertised.
    DiscardDetails,
}

/// Takes a reply's counters.
pub trait Sink {
    fn put(&mut self, counter: Counter, value: u64, saturated: bool);
}

impl Sink for [u64; Counter::COUNT] {
    fn put(&mut self, counter: Counter, value: u64, _saturated: bool) {
        self[counter.index()] = value;
    }
}

impl Block {
    pub const ALL: [Block; 3] = [Block::Basic, Block::Extended, Block::DiscardDetails];

    pub const fn attribute(self) -> u16 {
        match self {
            Block::Basic => attribute::COUNTERS,
            Block::Extended => attribute::COUNTERS_EXTENDED,
            Block::DiscardDetails => attribute::XMIT_DISCARD_DETAILS,
        }
    }

    #[inline(always)]
    pub const fn position(self, counter: Counter) -> Option<Position> {
        match self {
            Block::Basic => counter.declaration().basic,
            Block::Extended => counter.declaration().extended,
            Block::DiscardDetails => counter.declaration().discard_details,
        }
    }

    /// Where the attribute has CounterSelect2.
    const fn select2(self) -> Option<Field> {
        match self {
            Block::Basic => Some(Field::at(18, 0, 8)),
            Block::Extended => Some(Field::at(4, 0, 32)),
            Block::DiscardDetails => None,
        }
    }

    /// Hands the `wanted` counters to `sink`.
    #[inline(always)]
    pub fn decode(self, data: &Data, wanted: CounterSet, sink: &mut impl Sink) {
        struct Decoder<'a, S>(Block, &'a Data, CounterSet, &'a mut S);
        impl<S: Sink> Visit for Decoder<'_, S> {
            #[inline(always)]
            fn counter(&mut self, counter: Counter) {
                let Decoder(block, data, wanted, sink) = self;
                if let Some(Position { field, .. }) = block.position(counter)
                    && wanted.contains(counter)
                {
                    let value = field.get(*data);
                    sink.put(counter, value, value == field.max());
                }
            }
        }
        // One copy for each block, so that every offset is a constant.
        match self {
            Block::Basic => Counter::unrolled(&mut Decoder(Block::Basic, data, wanted, sink)),
            Block::Extended => Counter::unrolled(&mut Decoder(Block::Extended, data, wanted, sink)),
            Block::DiscardDetails => {
                Counter::unrolled(&mut Decoder(Block::DiscardDetails, data, wanted, sink))
            }
        }
    }

    /// The error counters whose fields are above zero. On most ports there is none.
    #[inline(always)]
    pub fn nonzero_errors(self, data: &Data) -> CounterSet {
        struct Nonzero<'a> {
            block: Block,
            data: &'a Data,
            counters: CounterSet,
        }
        impl Visit for Nonzero<'_> {
            #[inline(always)]
            fn counter(&mut self, counter: Counter) {
                if counter.unit() == Unit::Errors
                    && let Some(at) = self.block.position(counter)
                    && at.field.get(self.data) != 0
                {
                    std::hint::cold_path();
                    self.counters.insert(counter);
                }
            }
        }
        let mut nonzero = Nonzero {
            block: self,
            data,
            counters: CounterSet::NONE,
        };
        Counter::unrolled(&mut nonzero);
        nonzero.counters
    }

    /// Writes counters as a device does: each stops at all ones.
    pub fn encode(self, data: &mut Data, values: &[u64; Counter::COUNT]) {
        struct Encoder<'a>(Block, &'a mut Data, &'a [u64; Counter::COUNT]);
        impl Visit for Encoder<'_> {
            #[inline(always)]
            fn counter(&mut self, counter: Counter) {
                let Encoder(block, data, values) = self;
                if let Some(Position { field, .. }) = block.position(counter) {
                    field.put(*data, values[counter.index()].min(field.max()));
                }
            }
        }
        match self {
            Block::Basic => Counter::unrolled(&mut Encoder(Block::Basic, data, values)),
            Block::Extended => Counter::unrolled(&mut Encoder(Block::Extended, data, values)),
            Block::DiscardDetails => {
                Counter::unrolled(&mut Encoder(Block::DiscardDetails, data, values))
            }
        }
    }

    /// Writes select masks: CounterSelect from the low 16 bits, CounterSelect2 from the rest.
    pub fn put_selects(self, data: &mut [u8], selects: u32) {
        COUNTER_SELECT.put(data, selects.into());
        if let Some(field) = self.select2() {
            field.put(data, (selects >> 16).into());
        }
    }

    /// The counters that a Set with this data clears.
    pub fn selected(self, data: &Data) -> CounterSet {
        let selects =
            COUNTER_SELECT.get(data) | self.select2().map_or(0, |field| field.get(data)) << 16;
        let chosen = |counter: &Counter| {
            self.position(*counter)
                .is_some_and(|at| selects >> at.select & 1 == 1)
        };
        Counter::ALL.into_iter().filter(chosen).collect()
    }

    /// Writes into a zeroed MAD a Set that zeroes `counters` of a port, for every reader on the fabric.
    pub fn encode_clear(self, mad: &mut Mad, port: u8, counters: CounterSet) {
        encode_request(mad, method::SET, self.attribute(), port);
        let selects = counters.iter().filter_map(|counter| self.position(counter));
        self.put_selects(
            &mut mad[DATA_OFFSET..],
            selects.fold(0, |mask, at| mask | 1 << at.select),
        );
    }
}

/// Writes a request about one port into a zeroed MAD.
#[inline]
pub fn encode_request(mad: &mut Mad, method: u8, attribute: u16, port: u8) {
    Header::request(class::PMA, method, attribute, 0).encode(mad);
    PORT_SELECT.put(&mut mad[DATA_OFFSET..], port.into());
}

/// A PMA MAD's attribute; `None` if the MAD is cut short.
#[inline]
pub fn data(mad: &[u8]) -> Option<&Data> {
    mad.get(DATA_OFFSET..)?.first_chunk()
}

#[cfg(test)]
mod tests {
    use super::*;
    use Counter::*;

    #[test]
    fn narrow_counters_on_literal_bytes() {
        let mut data = [0; DATA_BYTES];
        data[4..8].copy_from_slice(&[0x12, 0x34, 5, 6]);
        data[19..28].copy_from_slice(&[0xa3, 0, 7, 0, 9, 0xde, 0xad, 0xbe, 0xef]);
        let mut values = [0; Counter::COUNT];
        Block::Basic.decode(&data, CounterSet::ALL, &mut values);
        let expected = [
            (SymbolErrors, 0x1234),
            (LinkErrorRecovery, 5),
            (LinkDowned, 6),
            (LocalLinkIntegrityErrors, 0xa),
            (ExcessiveBufferOverruns, 3),
            (Qp1Dropped, 7),
            (Vl15Dropped, 9),
            (XmitBytes, 0xdead_beef),
        ];
        for &(counter, value) in &expected {
            assert_eq!(values[counter.index()], value);
        }
        let mut again = [0; DATA_BYTES];
        Block::Basic.encode(&mut again, &values);
        assert_eq!(again, data);
    }

    #[test]
    fn capabilities_decide_which_counters_are_valid() {
        let valid = |bytes: [u8; 6], block| {
            let mut data = [0; 40];
            data[2..8].copy_from_slice(&bytes);
            ClassPortInfo::decode(&data)
                .unwrap()
                .valid(block)
                .iter()
                .count()
        };
        assert_eq!(valid([0x00, 0, 0, 0, 0, 0x52], Block::Extended), 0);
        assert_eq!(valid([0x04, 0, 0, 0, 0, 0x12], Block::Extended), 4);
        assert_eq!(valid([0x13, 0, 0, 0, 0, 0x12], Block::Extended), 8);
        assert_eq!(valid([0x92, 0, 0, 0, 0, 0x52], Block::Extended), 22);
        assert_eq!(valid([0x00, 0, 0, 0, 0, 0x12], Block::Basic), 16);
        assert_eq!(valid([0x90, 0, 0, 0, 0, 0x12], Block::Basic), 18);
    }

    #[test]
    fn the_tick_goes_by_chip() {
        for (vendor, quantum) in [
            (0x2c9, 0xd2f0),
            (0x2c9, 0xd2f2),
            (0x2c9, 0xd2f4),
            (0x119f, 0x1bf0),
        ] {
            assert_eq!(tick_bytes(vendor, quantum, 7, 4), 8);
        }
        assert_eq!(tick_bytes(0x2c9, 0x1021, 7, 4), 32, "ConnectX-7");
        assert_eq!(tick_bytes(0x2c9, 0xcb20, 31, 4), 128, "Switch-IB");
    }

    #[test]
    fn a_clear_selects_only_its_counters() {
        let mut mad = [0; 256];
        let counters = CounterSet::of(&[SymbolErrors, XmitBytes, XmitWait]);
        Block::Basic.encode_clear(&mut mad, 3, counters);
        assert_eq!(
            (mad[3], &mad[64..68], mad[82]),
            (2, &[0, 3, 0x10, 0x01][..], 1)
        );
        assert_eq!(Block::Basic.selected(data(&mad).unwrap()), counters);
    }
}

//! Every port counter, declared once. The decoders, the store's schema, the exported metrics and
//! the manual's table all follow from this one.

use std::ops::{BitAnd, BitOr, BitOrAssign, Not};

use crate::field::Field;

/// What a counter counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Words or flits in the hardware, bytes in a delta.
    Data,
    Packets,
    Ticks,
    Errors,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Transmit,
    Receive,
}

/// The exported metric that carries a counter. Counters that share one are told apart by their direction,
/// or else by their names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    Bytes(Direction),
    Packets(Direction),
    Unicast(Direction),
    Multicast(Direction),
    Errors,
    Stalls,
    CongestionNotices,
}

impl Metric {
    const fn unit(self) -> Unit {
        match self {
            Metric::Bytes(_) => Unit::Data,
            Metric::Packets(_) | Metric::Unicast(_) | Metric::Multicast(_) => Unit::Packets,
            Metric::CongestionNotices => Unit::Packets,
            Metric::Errors => Unit::Errors,
            Metric::Stalls => Unit::Ticks,
        }
    }
}

/// Where an InfiniBand attribute has a counter, and the bit that selects it for clearing. Bits from
/// 16 up are those of CounterSelect2.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    pub field: Field,
    pub select: u8,
}

#[derive(Clone, Copy, Debug)]
pub struct Declaration {
    /// The column that holds its deltas.
    pub name: &'static str,
    pub metric: Metric,
    pub unit: Unit,
    /// Its position in PortCounters.
    pub basic: Option<Position>,
    /// Its position in PortCountersExtended.
    pub extended: Option<Position>,
    /// Its position in PortXmitDiscardDetails.
    pub discard_details: Option<Position>,
}

const fn counter(name: &'static str, metric: Metric) -> Declaration {
    Declaration {
        name,
        metric,
        unit: metric.unit(),
        basic: None,
        extended: None,
        discard_details: None,
    }
}

impl Declaration {
    const fn basic(mut self, byte: u16, bit: u16, bits: u8, select: u8) -> Self {
        self.basic = Some(Position {
            field: Field::at(byte, bit, bits),
            select,
        });
        self
    }

    const fn extended(mut self, byte: u16, select: u8) -> Self {
        self.extended = Some(Position {
            field: Field::at(byte, 0, 64),
            select,
        });
        self
    }

    const fn discard_details(mut self, byte: u16, select: u8) -> Self {
        self.discard_details = Some(Position {
            field: Field::at(byte, 0, 16),
            select,
        });
        self
    }
}

macro_rules! counters {
    ($($variant:ident = $declaration:expr;)*) => {
        /// A port counter. Its position here is its bit in the stored masks, so new ones go last.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Counter {
            $($variant,)*
        }

        impl Counter {
            pub const COUNT: usize = [$(Counter::$variant),*].len();
            pub const ALL: [Counter; Self::COUNT] = [$(Counter::$variant),*];

            #[inline(always)]
            pub const fn declaration(self) -> &'static Declaration {
                use Direction::*;
                use Metric::*;
                const TABLE: [Declaration; Counter::COUNT] = [$($declaration),*];
                &TABLE[self as usize]
            }

            /// Calls `visit` for each counter without a loop, so that the table folds into constants.
            #[inline(always)]
            pub fn unrolled(visit: &mut impl Visit) {
                $(visit.counter(Counter::$variant);)*
            }
        }
    };
}

/// The body of [`Counter::unrolled`]. Unlike a closure's, its inlining can be forced.
pub trait Visit {
    fn counter(&mut self, counter: Counter);
}

counters! {
    XmitBytes = counter("xmit_bytes", Bytes(Transmit)).basic(24, 0, 32, 12).extended(8, 0);
    RcvBytes = counter("rcv_bytes", Bytes(Receive)).basic(28, 0, 32, 13).extended(16, 1);
    XmitPackets = counter("xmit_packets", Packets(Transmit)).basic(32, 0, 32, 14).extended(24, 2);
    RcvPackets = counter("rcv_packets", Packets(Receive)).basic(36, 0, 32, 15).extended(32, 3);
    UnicastXmitPackets = counter("unicast_xmit_packets", Unicast(Transmit)).extended(40, 4);
    UnicastRcvPackets = counter("unicast_rcv_packets", Unicast(Receive)).extended(48, 5);
    MulticastXmitPackets = counter("multicast_xmit_packets", Multicast(Transmit)).extended(56, 6);
    MulticastRcvPackets = counter("multicast_rcv_packets", Multicast(Receive)).extended(64, 7);
    XmitWait = counter("xmit_wait", Stalls).basic(40, 0, 32, 16).extended(168, 28);
    SymbolErrors = counter("symbol_errors", Errors).basic(4, 0, 16, 0).extended(72, 16);
    LinkErrorRecovery = counter("link_error_recovery", Errors).basic(6, 0, 8, 1).extended(80, 17);
    LinkDowned = counter("link_downed", Errors).basic(7, 0, 8, 2).extended(88, 18);
    RcvErrors = counter("rcv_errors", Errors).basic(8, 0, 16, 3).extended(96, 19);
    RcvRemotePhysicalErrors = counter("rcv_remote_physical_errors", Errors).basic(10, 0, 16, 4).extended(104, 20);
    RcvSwitchRelayErrors = counter("rcv_switch_relay_errors", Errors).basic(12, 0, 16, 5).extended(112, 21);
    XmitDiscards = counter("xmit_discards", Errors).basic(14, 0, 16, 6).extended(120, 22);
    XmitConstraintErrors = counter("xmit_constraint_errors", Errors).basic(16, 0, 8, 7).extended(128, 23);
    RcvConstraintErrors = counter("rcv_constraint_errors", Errors).basic(17, 0, 8, 8).extended(136, 24);
    LocalLinkIntegrityErrors = counter("local_link_integrity_errors", Errors).basic(19, 0, 4, 9).extended(144, 25);
    ExcessiveBufferOverruns = counter("excessive_buffer_overruns", Errors).basic(19, 4, 4, 10).extended(152, 26);
    Vl15Dropped = counter("vl15_dropped", Errors).basic(22, 0, 16, 11).extended(160, 27);
    Qp1Dropped = counter("qp1_dropped", Errors).basic(20, 0, 16, 17).extended(176, 29);
    SwitchLifetimeDiscards = counter("switch_lifetime_discards", Errors).discard_details(8, 2);
    HeadOfQueueDiscards = counter("head_of_queue_discards", Errors).discard_details(10, 3);
    CongestionDiscards = counter("congestion_discards", Errors);
    RcvFecn = counter("rcv_fecn", CongestionNotices);
    RcvBecn = counter("rcv_becn", CongestionNotices);
    MarkFecn = counter("mark_fecn", CongestionNotices);
    XmitTimeCongestion = counter("xmit_time_congestion", Stalls);
    XmitWastedBandwidth = counter("xmit_wasted_bandwidth", Stalls);
    XmitWaitData = counter("xmit_wait_data", Stalls);
    RcvBubble = counter("rcv_bubble", Stalls);
    FmConfigErrors = counter("fm_config_errors", Errors);
    UncorrectableErrors = counter("uncorrectable_errors", Errors);
}

impl Counter {
    #[inline(always)]
    pub const fn index(self) -> usize {
        self as usize
    }

    pub const fn name(self) -> &'static str {
        self.declaration().name
    }

    #[inline(always)]
    pub const fn unit(self) -> Unit {
        self.declaration().unit
    }

    /// The column that holds its value in the hardware's units.
    pub const fn raw_name(self) -> &'static str {
        match self {
            Counter::XmitBytes => "xmit_data",
            Counter::RcvBytes => "rcv_data",
            _ => self.name(),
        }
    }

    pub fn from_name(name: &str) -> Option<Counter> {
        Self::ALL
            .into_iter()
            .find(|counter| counter.name().eq_ignore_ascii_case(name))
    }
}

/// A set of counters, a bit for each.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct CounterSet(pub u64);

impl CounterSet {
    pub const NONE: CounterSet = CounterSet(0);
    pub const ALL: CounterSet = CounterSet((1 << Counter::COUNT) - 1);

    pub const fn of(counters: &[Counter]) -> CounterSet {
        match counters {
            [] => Self::NONE,
            [first, rest @ ..] => CounterSet(1 << *first as u64 | Self::of(rest).0),
        }
    }

    /// The counters from `first` to `last` in the table, both included.
    #[inline]
    pub const fn span(first: Counter, last: Counter) -> CounterSet {
        CounterSet((2 << last as u64) - (1 << first as u64))
    }

    #[inline(always)]
    pub const fn contains(self, counter: Counter) -> bool {
        self.0 >> counter as u64 & 1 == 1
    }

    #[inline(always)]
    pub fn insert(&mut self, counter: Counter) {
        self.0 |= 1 << counter as u64;
    }

    #[inline(always)]
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = Counter> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let counter = *Counter::ALL.get(rest.trailing_zeros() as usize)?;
            rest &= rest - 1;
            Some(counter)
        })
    }
}

impl std::fmt::Debug for CounterSet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}

impl FromIterator<Counter> for CounterSet {
    fn from_iter<I: IntoIterator<Item = Counter>>(counters: I) -> Self {
        counters.into_iter().fold(Self::NONE, |set, counter| {
            CounterSet(set.0 | 1 << counter as u64)
        })
    }
}

impl BitOr for CounterSet {
    type Output = Self;
    #[inline(always)]
    fn bitor(self, other: Self) -> Self {
        CounterSet(self.0 | other.0)
    }
}

impl BitOrAssign for CounterSet {
    #[inline(always)]
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl BitAnd for CounterSet {
    type Output = Self;
    #[inline(always)]
    fn bitand(self, other: Self) -> Self {
        CounterSet(self.0 & other.0)
    }
}

impl Not for CounterSet {
    type Output = Self;
    #[inline(always)]
    fn not(self) -> Self {
        CounterSet(!self.0 & Self::ALL.0)
    }
}

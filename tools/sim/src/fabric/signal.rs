//! The bit errors of each link's receivers, and what FEC makes of them.
//!
//! A count is a rate times a time, so it does not depend on when it is read. A port that nothing has
//! happened to has no state.

use mad_codec::fec::{FecMode, counters};
use mad_codec::link::Speed;
use mad_codec::pma::Data;
use mad_codec::vendor::{Histogram, LinkDown, Operation, Retransmissions, Statistics};

use super::Fabric;
use crate::hardware::{Cable, Fec};
use crate::random::fraction;
use crate::topology::PortId;
use crate::{Ber, Optics};

/// How long the links have been up when the fabric starts.
pub(super) const PAST_SECONDS: f64 = 86_400.0;
/// Of the codewords near the limit, each bin has so many times the next one's.
const TAIL_RATIO: f64 = 3.0;
const TAIL_BINS: usize = 4;

/// Places in [`Counts`].
const SECONDS: usize = 0;
const BITS: usize = 1;
const EFFECTIVE: usize = 2;
const SYMBOL: usize = 3;
const CODEWORDS: usize = 4;
const UNCORRECTABLE: usize = 5;
const FIRST_LANE: usize = 6;
const FIRST_BIN: usize = FIRST_LANE + 4;

type Counts = [f64; FIRST_BIN + Histogram::BINS];

/// What has happened to one end of a link.
pub(super) struct Signal {
    /// The counts at `since_ns`.
    counts: Counts,
    since_ns: u64,
    /// The counts at the last clear of the vendor's registers, and of the standard counters.
    registers_cleared: Counts,
    standard_cleared: Counts,
    pub ber: Ber,
    pub optics: Optics,
    pub last_down: LinkDown,
    /// How often the cable has been replaced.
    pub replacements: u32,
}

/// The two sets of a port's error counts, which are cleared apart.
#[derive(Clone, Copy)]
pub(super) enum Cleared {
    Registers,
    Standard,
}

impl Fabric {
    pub(super) fn cable(&self, port: PortId) -> Cable {
        let given = self
            .ends(port)
            .find_map(|end| self.traits_of_port(end)?.cable);
        let joins_switches = self
            .ends(port)
            .all(|end| self.topology.node_of(end).is_switch());
        given.unwrap_or(if joins_switches {
            Cable::Optical
        } else {
            Cable::Copper
        })
    }

    /// `None` where a recording lacks it.
    pub(super) fn operation(&self, port: PortId) -> Option<Operation> {
        let given = self
            .ends(port)
            .find_map(|end| self.traits_of_port(end)?.fec);
        let recorded = self.hardware.recorded_fec.get(&port).copied();
        let usual = || Fec::usual(self.topology.ports[port].rate.speed, self.cable(port)) as u16;
        let fec_code = (given.map(|fec| fec as u16))
            .or(recorded)
            .or_else(|| (!self.hardware.is_recorded).then(usual))?;
        Some(Operation { fec_code })
    }

    pub(super) fn fec_mode(&self, port: PortId) -> Option<FecMode> {
        self.operation(port)?.mode()
    }

    /// What each count gains in a second.
    fn signal_rates(&self, port: PortId) -> Counts {
        let mut rates = [0.0; _];
        rates[SECONDS] = 1.0;
        if !self.ports[port].state.is_linked() || self.topology.ports[port].peer.is_none() {
            return rates;
        }
        let rate = self.topology.ports[port].rate;
        let bits = 8.0 * rate.bytes_per_second() as f64;
        let ber = self.ports[port]
            .signal
            .as_ref()
            .map_or(Ber::default(), |signal| signal.ber);
        let mode = self.fec_mode(port).unwrap_or(FecMode::Rs544);

        // A healthy receiver has from 1e-10 to 1e-8, or none where there is no FEC to hide them.
        let healthy = match mode {
            FecMode::Off => 0.0,
            _ => 10f64.powf(2.0 * fraction(self.seed, port.0.into()) - 10.0),
        };
        let effective = ber.effective.max(ber.symbol);
        let raw = ber.raw.unwrap_or(healthy).max(effective);
        rates[BITS] = bits;
        rates[EFFECTIVE] = effective * bits;
        rates[SYMBOL] = ber.symbol * bits;
        let lanes = rate.lanes.min(4);
        for lane in 0..lanes {
            let even = raw / f64::from(lanes);
            let of_others = even.min(healthy / f64::from(lanes));
            let share = match ber.lane.filter(|&bad| bad < lanes) {
                None => even,
                Some(bad) if bad == lane => raw - of_others * f64::from(lanes - 1),
                Some(_) => of_others,
            };
            rates[FIRST_LANE + usize::from(lane)] = share * bits;
        }

        let codeword_bits = match mode {
            FecMode::Rs544 => 5440.0,
            FecMode::Rs528 => 5280.0,
            FecMode::LowLatency => 2720.0,
            _ => 2112.0,
        };
        let limit = usize::from(mode.correctable_symbols().unwrap_or(1));
        rates[CODEWORDS] = bits / codeword_bits;
        rates[UNCORRECTABLE] = rates[EFFECTIVE] / (limit + 1) as f64;
        // Independent errors fall into the bins by Poisson's law. Uncorrectable codewords come with a
        // tail of others that were nearly so.
        let mean = raw * codeword_bits;
        let mut share = (-mean).exp();
        for bin in 0..=limit {
            let below_limit = limit + 1 - bin;
            let tail = match below_limit {
                ..=TAIL_BINS => rates[UNCORRECTABLE] * TAIL_RATIO.powi(below_limit as i32),
                _ => 0.0,
            };
            rates[FIRST_BIN + bin] = (share * rates[CODEWORDS]).max(tail);
            share *= mean / (bin + 1) as f64;
        }
        rates
    }

    /// The counts since the link's made-up past began.
    fn signal_counts(&self, port: PortId) -> Counts {
        let rates = self.signal_rates(port);
        let (start, seconds) = match &self.ports[port].signal {
            Some(signal) => (signal.counts, (self.now_ns - signal.since_ns) as f64 / 1e9),
            None => {
                // Each count starts part of the way to its next step, so that rare events come at any time.
                let key = self.seed ^ u64::from(port.0) << 20;
                let phases = std::array::from_fn(|at| fraction(key, at as u64));
                (phases, PAST_SECONDS + self.now_ns as f64 / 1e9)
            }
        };
        std::array::from_fn(|at| start[at] + rates[at] * seconds)
    }

    /// Books the counts so far, so that what decides their rates can change.
    pub(super) fn settle_signal(&mut self, port: PortId) -> &mut Signal {
        let counts = self.signal_counts(port);
        let since_ns = self.now_ns;
        let signal = self.ports[port].signal.get_or_insert_with(|| {
            Box::new(Signal {
                counts,
                since_ns,
                registers_cleared: [0.0; _],
                standard_cleared: [0.0; _],
                ber: Ber::default(),
                optics: Optics::default(),
                last_down: LinkDown::default(),
                replacements: 0,
            })
        });
        signal.counts = counts;
        signal.since_ns = since_ns;
        signal
    }

    pub(super) fn clear_signal(&mut self, port: PortId, which: Cleared) {
        let signal = self.settle_signal(port);
        match which {
            Cleared::Registers => signal.registers_cleared = signal.counts,
            Cleared::Standard => signal.standard_cleared = signal.counts,
        }
    }

    /// Whole counts since the last clear. The time is in milliseconds.
    fn since_clear(&self, port: PortId, which: Cleared) -> [u64; FIRST_BIN + Histogram::BINS] {
        let counts = self.signal_counts(port);
        let cleared = self.ports[port]
            .signal
            .as_ref()
            .map_or([0.0; _], |signal| match which {
                Cleared::Registers => signal.registers_cleared,
                Cleared::Standard => signal.standard_cleared,
            });
        let mut whole =
            std::array::from_fn(|at| (counts[at] as u64).saturating_sub(cleared[at] as u64));
        whole[SECONDS] = ((counts[SECONDS] - cleared[SECONDS]) * 1e3) as u64;
        whole
    }

    /// Whether the chip counts errors after FEC apart from those after retransmission, as EDR's do not.
    pub(super) fn tells_symbol_errors(&self, port: PortId) -> bool {
        let node = self.topology.node_of(port);
        node.external_ports()
            .any(|each| self.ports[each].best_rate.speed > Speed::Edr)
    }

    pub(super) fn statistics(&self, port: PortId) -> Statistics {
        let counts = self.since_clear(port, Cleared::Registers);
        let lanes = &counts[FIRST_LANE..FIRST_BIN];
        let (symbol_errors, effective_errors) = if self.tells_symbol_errors(port) {
            (counts[SYMBOL], counts[EFFECTIVE])
        } else {
            (counts[EFFECTIVE], 0)
        };
        Statistics {
            since_clear_ms: counts[SECONDS],
            bits: counts[BITS],
            symbol_errors,
            corrected: lanes.iter().fold(0, |sum, &lane| lane.saturating_add(sum)),
            lane0: lanes[0],
            lane1: lanes[1],
            lane2: lanes[2],
            lane3: lanes[3],
            effective_errors,
        }
    }

    pub(super) fn histogram(&self, port: PortId) -> Histogram {
        let counts = self.since_clear(port, Cleared::Registers);
        Histogram(std::array::from_fn(|bin| counts[FIRST_BIN + bin]))
    }

    /// What one end rejects, the other sends again.
    pub(super) fn retransmissions(&self, port: PortId) -> Retransmissions {
        let retransmits = self
            .operation(port)
            .and_then(|operation| operation.retransmits());
        let Some(peer) = self.topology.ports[port]
            .peer
            .filter(|_| retransmits == Some(true))
        else {
            return Retransmissions::default();
        };
        let own = self.since_clear(port, Cleared::Registers);
        Retransmissions {
            received: own[CODEWORDS],
            rejected: own[UNCORRECTABLE],
            sent: own[CODEWORDS],
            sent_again: self.signal_counts(peer)[UNCORRECTABLE] as u64,
        }
    }

    /// Writes the counts of PortExtendedSpeedsCounters.
    pub(super) fn write_fec_counters(&self, port: PortId, data: &mut Data) {
        let counts = self.since_clear(port, Cleared::Standard);
        let sum = |counts: &[u64]| {
            counts
                .iter()
                .fold(0, |sum, &count| count.saturating_add(sum))
        };
        let lanes = &counts[FIRST_LANE..FIRST_BIN];
        let mut fields = Vec::new();
        match self.fec_mode(port) {
            Some(FecMode::Off) => {}
            Some(FecMode::Firecode) => {
                fields.extend((0..).map(counters::corrected).zip(lanes.iter().copied()));
                fields.push((counters::uncorrectable_blocks(0), counts[UNCORRECTABLE]));
            }
            _ => {
                fields.extend((0..).map(counters::corrected).zip(lanes.iter().copied()));
                fields.push((counters::CORRECTED_BLOCKS, sum(&counts[FIRST_BIN + 1..])));
                fields.push((counters::UNCORRECTABLE_BLOCKS, counts[UNCORRECTABLE]));
                fields.push((counters::CORRECTED_SYMBOLS, sum(lanes)));
            }
        }
        for (field, count) in fields {
            field.put(data, count.min(field.max()));
        }
    }

    /// The bits that have got past both FEC and retransmission at this port, whatever has been cleared.
    ///
    /// # Panics
    /// If the fabric has no such port.
    pub fn symbol_errors(&self, guid: mad_codec::Guid, port: u8) -> u64 {
        self.signal_counts(self.port_id(guid, port))[SYMBOL] as u64
    }

    /// Gives both ends of a link that has just gone down their reasons. `reasons` begins with `port`'s.
    pub(super) fn note_link_down(&mut self, port: PortId, reasons: [u8; 2], is_intended: bool) {
        for (at, end) in self.ends(port).enumerate() {
            self.settle_signal(end).last_down = LinkDown {
                intent: if is_intended { 1 } else { 2 },
                blame: at as u8 + 1,
                local_reason: reasons[at],
                remote_reason: reasons[1 - at],
            };
        }
    }
}

//! A port's counters: its traffic, plus whatever faults and clears have done to them.

use mad_codec::link::PortState;
use mad_codec::pma::Block;
use mad_codec::{Counter, CounterSet};

use super::Fabric;
use crate::scenario::StartingValue;
use crate::topology::PortId;

pub(super) type Values = [u64; Counter::COUNT];

/// What faults and clears have done to one port's counters.
pub(super) struct Adjustments {
    /// Added to the traffic's figures. It is wider than a counter, so that one can stop at all ones.
    offsets: [i128; Counter::COUNT],
    resets: [u32; Counter::COUNT],
    /// Gains a second since `since_ns`.
    rates: Vec<(Counter, f64)>,
    since_ns: u64,
    /// The rates add nothing while the link is down.
    paused: bool,
    /// The replayed counters whose two widths differ, until they are cleared.
    lagging: Vec<StartingValue>,
}

impl Adjustments {
    /// Books what the rates have brought so far, so that they can change.
    fn settle(&mut self, now_ns: u64) {
        self.offsets = self.offsets_at(now_ns);
        self.since_ns = now_ns;
    }

    fn offsets_at(&self, now_ns: u64) -> [i128; Counter::COUNT] {
        let mut offsets = self.offsets;
        let elapsed_ns = if self.paused {
            0
        } else {
            now_ns - self.since_ns
        };
        for &(counter, per_second) in &self.rates {
            offsets[counter.index()] += i128::from((per_second * elapsed_ns as f64 / 1e9) as u64);
        }
        offsets
    }
}

impl Fabric {
    #[inline]
    fn traffic_values(&self, port: PortId) -> Values {
        use Counter::*;
        let mut values = [0; Counter::COUNT];
        if let Some(peer) = self.topology.ports[port].peer {
            let mut put = |sender, [data, packets, unicast, multicast]: [Counter; 4]| {
                let sent = self.traffic.sent(self.now_ns, sender);
                values[data.index()] = sent.words;
                values[packets.index()] = sent.packets;
                values[unicast.index()] = sent.packets - sent.multicast_packets;
                values[multicast.index()] = sent.multicast_packets;
            };
            put(
                port,
                [
                    XmitBytes,
                    XmitPackets,
                    UnicastXmitPackets,
                    MulticastXmitPackets,
                ],
            );
            put(
                peer,
                [RcvBytes, RcvPackets, UnicastRcvPackets, MulticastRcvPackets],
            );
            values[XmitWait.index()] = self.traffic.waited(self.now_ns, port);
        }
        values
    }

    #[inline]
    pub(super) fn values(&self, port: PortId) -> Values {
        let mut values = self.traffic_values(port);
        if let Some(adjustments) = &self.ports[port].adjustments {
            for (value, offset) in values.iter_mut().zip(adjustments.offsets_at(self.now_ns)) {
                *value = (i128::from(*value) + offset).clamp(0, u64::MAX.into()) as u64;
            }
        }
        values
    }

    pub(super) fn start_counters_at(&mut self, values: &[StartingValue]) {
        for start in values {
            let adjustments = self.adjustments(start.port);
            adjustments.offsets[start.counter.index()] = start.value.into();
            if start.narrow_lag > 0 || start.wide_lag > 0 {
                adjustments.lagging.push(*start);
            }
        }
    }

    /// Takes off `values` what `block` shows less than the port has counted.
    #[inline]
    pub(super) fn subtract_lags(&self, port: PortId, block: Block, values: &mut Values) {
        let Some(adjustments) = &self.ports[port].adjustments else {
            return;
        };
        for start in &adjustments.lagging {
            let lag = if block == Block::Extended {
                start.wide_lag
            } else {
                start.narrow_lag
            };
            let value = &mut values[start.counter.index()];
            *value = value.saturating_sub(lag);
        }
    }

    pub(super) fn resets(&self, port: PortId) -> [u32; Counter::COUNT] {
        self.ports[port]
            .adjustments
            .as_ref()
            .map_or([0; Counter::COUNT], |adjustments| adjustments.resets)
    }

    fn adjustments(&mut self, port: PortId) -> &mut Adjustments {
        let paused =
            self.topology.ports[port].peer.is_some() && self.ports[port].state == PortState::Down;
        self.ports[port].adjustments.get_or_insert_with(|| {
            let offsets = [0; Counter::COUNT];
            let resets = [0; Counter::COUNT];
            Box::new(Adjustments {
                offsets,
                resets,
                rates: Vec::new(),
                since_ns: 0,
                paused,
                lagging: Vec::new(),
            })
        })
    }

    pub(super) fn add_to_counter(&mut self, port: PortId, counter: Counter, amount: u64) {
        self.adjustments(port).offsets[counter.index()] += i128::from(amount);
    }

    /// `is_reset` says whether the counters' history breaks here.
    pub(super) fn set_counters(
        &mut self,
        port: PortId,
        counters: CounterSet,
        value: u64,
        is_reset: bool,
    ) {
        let now_ns = self.now_ns;
        let traffic = self.traffic_values(port);
        let adjustments = self.adjustments(port);
        adjustments
            .lagging
            .retain(|start| !counters.contains(start.counter));
        let offsets = adjustments.offsets_at(now_ns);
        for at in counters.iter().map(Counter::index) {
            adjustments.offsets[at] += i128::from(value) - i128::from(traffic[at]) - offsets[at];
            adjustments.resets[at] += u32::from(is_reset);
        }
    }

    pub(super) fn clear_counters(&mut self, port: PortId, counters: CounterSet) {
        self.set_counters(port, counters, 0, true);
    }

    pub(super) fn set_counter_rate(&mut self, port: PortId, counter: Counter, per_second: f64) {
        let now_ns = self.now_ns;
        let adjustments = self.adjustments(port);
        adjustments.settle(now_ns);
        adjustments.rates.retain(|&(other, _)| other != counter);
        adjustments.rates.push((counter, per_second));
    }

    pub(super) fn pause_counter_rates(&mut self, port: PortId, paused: bool) {
        if let Some(adjustments) = self.ports[port]
            .adjustments
            .as_mut()
            .filter(|adjustments| adjustments.paused != paused)
        {
            adjustments.settle(self.now_ns);
            adjustments.paused = paused;
        }
    }
}

//! The formulas and listings again, one port at a time, straight from a test fabric's counts.

use mad_codec::Counter::{self, *};
use model::{Category, Scoring, Status, Weight};

use crate::fabric::{Address, Fabric};

/// Which of a port's counts a formula reads.
#[derive(Clone, Copy, PartialEq)]
pub enum Lanes {
    Whole,
    Vl15,
    /// Those of the virtual fabric with `PKEY` and SLs 0 and 1.
    Vf,
}

pub const PKEY: u16 = 0x10;

pub struct Reference<'a> {
    pub fabric: &'a Fabric,
    pub scoring: Scoring,
}

pub fn larger(a: Option<f64>, b: Option<f64>) -> Option<f64> {
    a.into_iter().chain(b).reduce(f64::max)
}

fn ratio(x: u128, y: u128, scale: u128) -> u128 {
    (scale * x).checked_div(y).unwrap_or(0)
}

impl Reference<'_> {
    pub fn peer(&self, at: Address) -> Option<Address> {
        self.fabric.peers.get(&at).copied()
    }

    pub fn status(&self, at: Address) -> Status {
        self.fabric.ends[&at].status
    }

    pub fn is_host(&self, at: Address) -> bool {
        self.fabric.ends[&at].port.is_host
    }

    pub fn in_vf(&self, at: Address) -> bool {
        let adapter = [Some(at), self.peer(at)]
            .into_iter()
            .flatten()
            .find(|&end| self.is_host(end));
        let is_held = self
            .fabric
            .ends
            .values()
            .any(|end| end.port.is_host && end.pkeys.contains(&PKEY));
        adapter.map_or(is_held && self.peer(at).is_some(), |end| {
            self.fabric.ends[&end].pkeys.contains(&PKEY)
        })
    }

    pub fn capacity(&self, at: Address) -> Option<f64> {
        self.fabric.ends[&at]
            .port
            .capacity()
            .map(|bytes| bytes as f64)
    }

    /// Data is in bytes.
    pub fn delta(&self, at: Address, counter: Counter, lanes: Lanes) -> Option<u128> {
        let end = &self.fabric.ends[&at];
        let vls = match lanes {
            Lanes::Whole => vec![None],
            Lanes::Vl15 => vec![Some(15)],
            Lanes::Vf if self.in_vf(at) => vec![Some(end.first_vl), Some(end.first_vl + 1)],
            Lanes::Vf => return None,
        };
        let collected = vls.iter().flatten().all(|vl| self.fabric.vls.contains(vl));
        let unit = if matches!(counter, XmitBytes | RcvBytes) {
            end.port.word_bytes
        } else {
            1
        };
        let sum: u64 = vls
            .iter()
            .filter_map(|&vl| end.counts.get(&(vl, counter)))
            .sum();
        (collected && end.status == Status::Ok && end.known.contains(counter))
            .then(|| u128::from(sum) * u128::from(unit))
    }

    pub fn rate(&self, at: Address, sent: Counter, received: Counter, lanes: Lanes) -> Option<f64> {
        let rate = |at: Address, counter| {
            Some(self.delta(at, counter, lanes)? as f64 * 1e6 / self.fabric.ends[&at].at_us as f64)
        };
        let vouched_for = self.status(at) != Status::Down;
        larger(
            rate(at, sent),
            self.peer(at)
                .filter(|_| vouched_for)
                .and_then(|peer| rate(peer, received)),
        )
    }

    pub fn discards(&self, at: Address) -> Option<f64> {
        let lost = self.delta(at, XmitDiscards, Lanes::Whole)?;
        let sent = self.delta(at, XmitPackets, Lanes::Whole)?;
        Some(ratio(lost, lost + sent, 1000) as f64)
    }

    pub fn category(&self, at: Address, category: Category, lanes: Lanes) -> Option<f64> {
        if category == Category::SmaCongestion {
            return self.category(at, Category::Congestion, Lanes::Vl15);
        }
        self.whole_score(at, category, lanes)
            .or_else(|| self.neighbours_term(at, category, lanes))
    }

    /// What the neighbour alone has against a port, if anything.
    fn neighbours_term(&self, at: Address, category: Category, lanes: Lanes) -> Option<f64> {
        let peer = self.peer(at).filter(|_| self.status(at) != Status::Down)?;
        let far = |counter| self.delta(peer, counter, lanes).unwrap_or(0);
        let weight = |weight| u128::from(self.scoring.weight(weight));
        let term = match category {
            Category::Security => far(RcvConstraintErrors),
            Category::Integrity => {
                far(ExcessiveBufferOverruns) * weight(Weight::ExcessiveBufferOverruns)
            }
            Category::Congestion => ratio(
                far(RcvFecn),
                far(XmitPackets),
                1000 * weight(Weight::RcvFecn),
            ),
            Category::Bubble => {
                let lost =
                    far(RcvBubble) * u128::from(self.fabric.ends[&peer].port.tick_bytes.unwrap());
                ratio(lost, lost + far(RcvBytes), 10_000)
            }
            Category::Routing | Category::SmaCongestion => 0,
        };
        (term > 0).then_some(term as f64)
    }

    fn whole_score(&self, at: Address, category: Category, lanes: Lanes) -> Option<f64> {
        let end = &self.fabric.ends[&at];
        let peer = self.peer(at);
        let own = |counter| self.delta(at, counter, lanes).unwrap_or(0);
        let far = |counter| {
            peer.and_then(|peer| self.delta(peer, counter, lanes))
                .unwrap_or(0)
        };
        let weight = |weight| u128::from(self.scoring.weight(weight));
        let stalled = |at: Address, ticks: u128, moved: u128, scale: u128| {
            let lost = ticks * u128::from(self.fabric.ends[&at].port.tick_bytes.unwrap());
            ratio(lost, lost + moved, scale)
        };
        let score = match category {
            Category::Routing => self.delta(at, RcvSwitchRelayErrors, lanes)?,
            Category::Security => {
                self.delta(at, XmitConstraintErrors, lanes)? + far(RcvConstraintErrors)
            }
            Category::Integrity => {
                let lanes_down = end
                    .port
                    .best_rate
                    .zip(end.port.rate)
                    .map_or(0, |(best, now)| best.lanes - now.lanes);
                self.delta(at, RcvErrors, lanes)? * weight(Weight::RcvErrors)
                    + own(SymbolErrors) * weight(Weight::SymbolErrors)
                    + own(LinkErrorRecovery) * weight(Weight::LinkErrorRecovery)
                    + own(LinkDowned) * weight(Weight::LinkDowned)
                    + own(LocalLinkIntegrityErrors) * weight(Weight::LocalLinkIntegrityErrors)
                    + own(FmConfigErrors) * weight(Weight::FmConfigErrors)
                    + own(UncorrectableErrors) * weight(Weight::UncorrectableErrors)
                    + far(ExcessiveBufferOverruns) * weight(Weight::ExcessiveBufferOverruns)
                    + u128::from(lanes_down) * weight(Weight::LanesDown)
                    + (2u128.pow(5 - u32::from(end.quality.unwrap_or(5))) - 1)
                        * weight(Weight::LinkQuality)
            }
            Category::Bubble => {
                let idle = self.delta(at, XmitWastedBandwidth, lanes)? + own(XmitWaitData);
                let received = peer.map_or(0, |peer| {
                    stalled(peer, far(RcvBubble), far(RcvBytes), 10_000)
                });
                stalled(at, idle, own(XmitBytes), 10_000).max(received)
            }
            Category::SmaCongestion => return self.category(at, Category::Congestion, Lanes::Vl15),
            Category::Congestion => {
                let mut wait = self.delta(at, XmitWait, lanes)?;
                let by_lane = self
                    .fabric
                    .vls
                    .iter()
                    .map(|&vl| end.counts.get(&(Some(vl), XmitWait)).copied().unwrap_or(0));
                if let (Lanes::Whole, Some(most)) = (lanes, by_lane.max()) {
                    wait = ratio(most.into(), wait, most.into());
                }
                let notices = if end.port.is_host { own(RcvBecn) } else { 0 };
                let discards = own(CongestionDiscards)
                    + own(SwitchLifetimeDiscards)
                    + own(HeadOfQueueDiscards);
                stalled(at, wait, own(XmitBytes), 10_000 * weight(Weight::XmitWait))
                    + stalled(
                        at,
                        own(XmitTimeCongestion),
                        own(XmitBytes),
                        1000 * weight(Weight::XmitTimeCongestion),
                    )
                    + ratio(
                        own(MarkFecn),
                        own(XmitPackets),
                        1000 * weight(Weight::MarkFecn),
                    )
                    + ratio(notices, own(RcvPackets), 1000 * weight(Weight::RcvBecn))
                    + ratio(
                        far(RcvFecn),
                        far(XmitPackets),
                        1000 * weight(Weight::RcvFecn),
                    )
                    + discards * weight(Weight::CongestionDiscards)
            }
        };
        Some(score as f64)
    }

    pub fn value(&self, at: Address, select: &str) -> Option<f64> {
        let (select, lanes) = select
            .strip_prefix("vf_")
            .map_or((select, Lanes::Whole), |rest| (rest, Lanes::Vf));
        match (select, Category::from_name(select)) {
            ("utilization" | "utilization_low", _) => {
                Some(self.rate(at, XmitBytes, RcvBytes, lanes)? * 1e3 / self.capacity(at)?)
            }
            ("packet_rate", _) => Some(self.rate(at, XmitPackets, RcvPackets, lanes)? / 1e3),
            (_, Some(category)) => self.category(at, category, lanes),
            _ => self
                .delta(at, Counter::from_name(select).unwrap(), lanes)
                .map(|delta| delta as f64),
        }
    }

    /// Of `ports`, in order, each whose cable has not been seen yet.
    pub fn once_per_link(&self, ports: impl IntoIterator<Item = Address>) -> Vec<Address> {
        let mut listed = Vec::new();
        for at in ports {
            if self.peer(at).is_none_or(|peer| !listed.contains(&peer)) {
                listed.push(at);
            }
        }
        listed
    }
}

//! What the fabric has been asked, and what it dropped.

use std::collections::BTreeMap;

use mad_codec::Guid;
use mad_codec::header::{Header, class, method};

use super::Fabric;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DropCause {
    /// Too short or too long, an impossible route, or the wrong QP or Q_Key for its class.
    Malformed,
    /// No live path leads there.
    Unreachable,
    /// Nothing at the port takes this class or QP.
    NoListener,
    /// The node, or a switch on a directed route, is silent.
    Silent,
    /// The device lacks the attribute and does not say so.
    Ignored,
    MKey,
    /// The PMA is protected by a PM_Key.
    PmKey,
    /// A request of the vendor class lacks the port's VS_Key.
    VsKey,
    /// On Omni-Path, it was not sent under a management key.
    PKey,
    /// Seeded loss.
    Lost,
    DeviceQueue,
    ReceiveQueue,
}

/// The requests that were routed to one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeStats {
    pub smps: u64,
    pub pma_mads: u64,
    pub peak_outstanding: u32,
    /// Those of NVIDIA's vendor class.
    pub vendor_mads: u64,
    pub peak_outstanding_vendor: u32,
}

impl NodeStats {
    #[inline]
    pub(super) fn count(&mut self, class: u8, outstanding: u32) {
        match class {
            class::PMA => self.pma_mads += 1,
            class::NVIDIA => self.vendor_mads += 1,
            _ => self.smps += 1,
        }
        self.peak_outstanding = self.peak_outstanding.max(outstanding);
    }
}

/// A request is outstanding from its submission until it is dropped or its reply is delivered.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// Submitted MADs by class, attribute and method.
    pub mads: BTreeMap<(u8, u16, u8), u64>,
    /// Only the nodes that were asked something.
    pub nodes: BTreeMap<Guid, NodeStats>,
    /// Only the causes that occurred.
    pub drops: BTreeMap<DropCause, u64>,
    /// Directed and LID-routed together.
    pub peak_outstanding_smps: u32,
    pub peak_outstanding_pma: u32,
}

impl Stats {
    /// The submitted MADs for whose class, attribute and method `wanted` holds.
    pub fn count(&self, wanted: impl Fn(u8, u16, u8) -> bool) -> u64 {
        self.mads
            .iter()
            .filter(|(kind, _)| wanted(kind.0, kind.1, kind.2))
            .map(|(_, count)| count)
            .sum()
    }

    pub fn sets(&self) -> u64 {
        self.count(|_, _, method| method == method::SET)
    }
}

#[derive(Clone, Copy, Default)]
struct Outstanding {
    now: u32,
    peak: u32,
}

#[derive(Default)]
pub(super) struct Tally {
    mads: BTreeMap<(u8, u16, u8), u64>,
    drops: BTreeMap<DropCause, u64>,
    smps: Outstanding,
    pma: Outstanding,
    vendor: Outstanding,
}

impl Tally {
    #[inline]
    pub fn submitted(&mut self, header: &Header) {
        *self
            .mads
            .entry((header.class, header.attribute, header.method))
            .or_default() += 1;
    }

    pub fn dropped(&mut self, cause: DropCause) {
        *self.drops.entry(cause).or_default() += 1;
    }

    #[inline]
    pub fn opened(&mut self, class: u8) {
        let outstanding = self.outstanding(class);
        outstanding.now += 1;
        outstanding.peak = outstanding.peak.max(outstanding.now);
    }

    #[inline]
    pub fn closed(&mut self, class: u8) {
        self.outstanding(class).now -= 1;
    }

    #[inline]
    fn outstanding(&mut self, class: u8) -> &mut Outstanding {
        match class {
            class::PMA => &mut self.pma,
            class::NVIDIA => &mut self.vendor,
            _ => &mut self.smps,
        }
    }
}

impl Fabric {
    /// Since the start, or since [`Fabric::reset_stats`].
    pub fn stats(&self) -> Stats {
        let nodes = self
            .topology
            .nodes
            .iter()
            .zip(&self.devices)
            .map(|(node, device)| (node.guid, device.stats));
        Stats {
            mads: self.tally.mads.clone(),
            nodes: nodes
                .filter(|(_, stats)| *stats != NodeStats::default())
                .collect(),
            drops: self.tally.drops.clone(),
            peak_outstanding_smps: self.tally.smps.peak,
            peak_outstanding_pma: self.tally.pma.peak,
        }
    }

    pub fn reset_stats(&mut self) {
        let restart = |outstanding: Outstanding| Outstanding {
            peak: outstanding.now,
            ..outstanding
        };
        self.tally = Tally {
            smps: restart(self.tally.smps),
            pma: restart(self.tally.pma),
            vendor: restart(self.tally.vendor),
            ..Tally::default()
        };
        for device in &mut self.devices {
            device.stats = NodeStats::default();
        }
    }
}

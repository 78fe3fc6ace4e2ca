//! The collector of link quality, modules and device health.
//!
//! A visit to a device is a list of [steps](step), of which each is one Get. What the device has said so
//! far decides which of the remaining steps are asked. Its rows wait for the next sweep, which notices if
//! the answers may have come from another device.

mod answers;
mod device;
mod firmware;
mod rows;
mod step;
mod support;

use std::collections::{HashMap, HashSet};

use mad_codec::fec::FecMode;
use mad_codec::link::Technology;
use mad_codec::{Counter, Guid, Mad};
use model::tables::phy::{PhyRows, PhyStatus};
use model::{PortKey, Status};

use crate::engine::{Failure, Pace};
use crate::keys::Keys;
use crate::sweep::{self, Answer, Collector, Question, Service, Swept, Visit};
use crate::{Nanos, SECOND};
use device::{Device, Progress};
pub use firmware::read_firmware;
use step::Step;
use support::Support;

/// The FEC modes may take one in this many of the SMPs that the user allows.
const SMP_SHARE: u32 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    #[default]
    Off,
    /// The specification's FEC attributes, and NVIDIA's GeneralInfo.
    Standard,
    /// Also NVIDIA's registers.
    All,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub scope: Scope,
    pub period: Nanos,
    /// The nodes to visit. `None` is all of them.
    pub nodes: Option<HashSet<Guid>>,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            scope: Scope::default(),
            period: 300 * SECOND,
            nodes: None,
        }
    }
}

/// What the visits to all devices share.
struct Shared {
    settings: Settings,
    keys: Keys,
    support: Support,
    smp_pace: Pace,
    /// The ports that have been down since their last visit, with the link-downs that they counted.
    link_downs: HashMap<PortKey, u32>,
    /// The FEC mode that the other end of a port's link has given, which saves the port an SMP.
    peer_modes: HashMap<PortKey, FecMode>,
}

/// The rows of a visit that no sweep has followed yet.
struct Unconfirmed {
    device: u32,
    /// When the readings were taken that its counts start from.
    since: Nanos,
    rows: PhyRows,
}

pub struct PhyCollector {
    shared: Shared,
    /// By the sweep's number for each.
    devices: HashMap<u32, Device>,
    visits: HashMap<u32, Progress>,
    unconfirmed: Vec<Unconfirmed>,
    deliver: Box<dyn FnMut(PhyRows)>,
}

impl PhyCollector {
    /// `deliver` gets the new rows after each sweep, on the sweep's thread.
    pub fn new(
        settings: Settings,
        sweep: &sweep::Settings,
        deliver: impl FnMut(PhyRows) + 'static,
    ) -> PhyCollector {
        PhyCollector {
            shared: Shared {
                settings,
                keys: sweep.keys.clone(),
                support: Support::default(),
                smp_pace: Pace::new(sweep.smp_rate / SMP_SHARE, SECOND),
                link_downs: HashMap::new(),
                peer_modes: HashMap::new(),
            },
            devices: HashMap::new(),
            visits: HashMap::new(),
            unconfirmed: Vec::new(),
            deliver: Box::new(deliver),
        }
    }

    /// The visit's next question. If there is none, this makes its rows.
    fn advance(&mut self, visit: &Visit, now: Nanos) -> Option<Question> {
        let device = self.devices.get_mut(&visit.device)?;
        let progress = self.visits.get_mut(&visit.device)?;
        if let Some(step) = step::next(&mut self.shared, device, progress, visit, now) {
            return Some(step.into());
        }
        let progress = self.visits.remove(&visit.device)?;
        let since = device
            .visited_at
            .replace(progress.began)
            .unwrap_or(progress.began);
        device.note_speed(&progress, visit);
        self.unconfirmed.push(Unconfirmed {
            device: visit.device,
            since,
            rows: rows::finish(&self.shared.settings, device, progress, visit),
        });
        None
    }

    fn note_link_downs(&mut self, swept: &Swept<'_>) {
        let counts = swept.samples.column(Counter::LinkDowned).values();
        for (row, (&count, &status)) in counts.iter().zip(&swept.samples.status).enumerate() {
            if count > 0 || status == Status::Down {
                let key = swept.topology.keys()[row];
                let total = self.shared.link_downs.entry(key).or_default();
                *total = total.saturating_add(count.try_into().unwrap_or(u32::MAX));
                self.shared.peer_modes.remove(&key);
            }
        }
    }
}

impl Collector for PhyCollector {
    fn period(&self) -> Nanos {
        self.shared.settings.period
    }

    fn begin(&mut self, visit: &Visit, now: Nanos) -> Option<Question> {
        let Settings { scope, nodes, .. } = &self.shared.settings;
        let is_chosen = nodes
            .as_ref()
            .is_none_or(|nodes| nodes.contains(&visit.node().guid));
        if *scope == Scope::Off || visit.technology != Technology::InfiniBand || !is_chosen {
            return None;
        }
        let device = self.devices.entry(visit.device).or_default();
        let progress = device.begin(&mut self.shared, visit, now);
        self.visits.insert(visit.device, progress);
        self.advance(visit, now)
    }

    fn service(&self, question: Question) -> Service {
        Step::from(question).item.service()
    }

    fn encode(&self, visit: &Visit, question: Question, mad: &mut Mad) {
        let vs_key = self
            .visits
            .get(&visit.device)
            .map_or(0, |progress| progress.vs_key);
        Step::from(question).encode(visit, vs_key, mad);
    }

    fn ended(
        &mut self,
        visit: &Visit,
        question: Question,
        outcome: Result<Answer<'_>, Failure>,
        now: Nanos,
    ) -> Option<Question> {
        let device = self.devices.get_mut(&visit.device)?;
        let progress = self.visits.get_mut(&visit.device)?;
        answers::take(
            &mut self.shared,
            device,
            progress,
            visit,
            question.into(),
            outcome,
            now,
        );
        self.advance(visit, now)
    }

    fn swept(&mut self, swept: &Swept<'_>) {
        self.note_link_downs(swept);
        let mut confirmed = PhyRows::default();
        for mut visit in self.unconfirmed.drain(..) {
            if swept.has_moved_since(visit.device, visit.since) {
                self.devices.remove(&visit.device);
                continue;
            }
            // The link may have gone down just before it was read, and after the sweep before.
            for row in &mut visit.rows.ports {
                if row.status == PhyStatus::Ok && self.shared.link_downs.contains_key(&row.key()) {
                    row.status = PhyStatus::Retrained;
                }
            }
            confirmed.append(visit.rows);
        }
        if !confirmed.is_empty() {
            (self.deliver)(confirmed);
        }
    }
}

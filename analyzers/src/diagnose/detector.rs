//! Runs the rules on each image, and keeps what must outlive the process.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use jiff::{SignedDuration, Timestamp};
use mad_codec::{Counter, CounterSet};
use model::tables::phy::PhyRows;
use model::{Image, Readings};
use serde::{Deserialize, Serialize};

use super::hosts::FormerHosts;
use super::layout::Layout;
use super::memory::Memory;
use super::phy::Phy;
use super::register::{Register, id_of};
use super::rules::{self, Context, Rule, replacement};
use super::spell::{LASTING_IMAGES, Moment, Spell};
use super::{
    End, Finding, Kind, Outcome, Place, Settings, Silence, Silenced, Snapshot, blind_spots, rows,
    silence_rows,
};
use crate::topology::plan::Plan;

/// What the rules remember is stored this often, by the clock of the sweeps.
const REMEMBER_EVERY: SignedDuration = SignedDuration::from_secs(30);
const WATCH: &str = "watch";
const RETIRED: &str = "retired";

/// Rows of the tables `findings`, `silences` and `detector_state`.
pub struct Records {
    pub findings: RecordBatch,
    pub silences: RecordBatch,
    pub state: RecordBatch,
}

/// What a reader of the store needs to know of the detector itself.
#[derive(Default, Serialize, Deserialize)]
struct Watch {
    since: Option<Timestamp>,
    blind_spots: Vec<String>,
    unreadable_links: usize,
}

pub struct Detector {
    pub settings: Settings,
    /// The links that the fabric should have.
    pub plan: Option<Arc<Plan>>,
    now: Moment,
    /// The images that this process has taken.
    span: Spell,
    layout: Layout,
    phy: Phy,
    rules: Vec<Box<dyn Rule>>,
    register: Register,
    former_hosts: Arc<FormerHosts>,
    silences: Arc<Vec<Silence>>,
    /// The silences whose rows are yet to be stored.
    changed_silences: Vec<Silence>,
    watch: Watch,
    /// The register has every finding that closed from this time on.
    complete_since: Option<Timestamp>,
    stored_memory: Memory,
    /// `None` makes the memory due.
    remembered_at: Option<Timestamp>,
}

impl Detector {
    /// The counters that the rules look at.
    pub fn counters() -> CounterSet {
        use Counter::*;
        rules::ERRORS | CounterSet::of(&[XmitBytes, RcvBytes, XmitWait, LinkDowned, XmitDiscards])
    }

    pub fn new(settings: Settings) -> Detector {
        Detector {
            settings,
            plan: None,
            now: Moment::default(),
            span: Spell::default(),
            layout: Layout::default(),
            phy: Phy::default(),
            rules: rules::all(),
            register: Register::default(),
            former_hosts: Arc::default(),
            silences: Arc::default(),
            changed_silences: Vec::new(),
            watch: Watch::default(),
            complete_since: None,
            stored_memory: Memory::default(),
            remembered_at: None,
        }
    }

    /// Goes on from the last row of each key that an earlier detector stored.
    pub fn resume(settings: Settings, records: &Records) -> Detector {
        let memory = Memory::of(&records.state);
        let mut silences = Silence::all_of(&records.silences);
        silences.retain(|silence| silence.ended.is_none());
        silences.sort_by_key(|silence| silence.created);
        let mut detector = Detector {
            register: Register::resume(rows::findings_of(&records.findings)),
            former_hosts: Arc::new(FormerHosts::recall(&memory)),
            silences: Arc::new(silences),
            watch: memory.get(WATCH).next().unzip().1.unwrap_or_default(),
            ..Detector::new(settings)
        };
        for (place, kinds) in memory.get::<Vec<String>>(RETIRED) {
            let kinds = kinds.iter().filter_map(|kind| kind.parse::<Kind>().ok());
            let subjects = kinds.map(|kind| kind.at(place));
            detector.register.retired.extend(subjects);
        }
        for rule in &mut detector.rules {
            rule.recall(&memory);
        }
        detector.stored_memory = memory;
        detector
    }

    /// Takes new readings of the physical layer, which are judged with the next image.
    pub fn add_phy(&mut self, rows: PhyRows) {
        self.phy.rows.append(rows);
    }

    /// Says that registers are read at this period, so that a link-down waits for its reason even before
    /// the first of them has come.
    pub fn expect_registers(&mut self, period: SignedDuration) {
        self.phy.period = period;
        self.phy.reads_registers = true;
    }

    /// Takes the next image, which may be a rollup. Its raw `readings` matter only for the ports that it
    /// read for the first time.
    pub fn add(&mut self, image: &Image, readings: Option<&Readings>) {
        self.now = Moment {
            index: self.now.index + 1,
            time: image.info.started,
            seconds: image.info.period_us.max(0) as f64 / 1e6,
        };
        self.span.extend(self.now);
        self.watch.since.get_or_insert(self.now.time);
        self.complete_since.get_or_insert(self.now.time);
        self.register.begin_image(self.now);
        let is_redrawn = !Arc::ptr_eq(&image.topology, &self.layout.topology);
        if is_redrawn {
            self.redraw(image);
        }

        for exchange in self.phy.take_rows(&self.layout) {
            for subject in replacement::close_exchanged(&self.layout, &mut self.register, &exchange)
            {
                for rule in &mut self.rules {
                    rule.forget(subject, &self.layout);
                }
            }
        }

        let events_before = self.register.events.len();
        let context = Context {
            image,
            readings,
            layout: &self.layout,
            phy: &self.phy,
            now: self.now,
            settings: &self.settings,
            plan: self.plan.as_ref(),
        };
        for rule in &mut self.rules {
            rule.judge(&context, &mut self.register);
        }
        self.register.end_image();
        self.phy.label(&mut self.register);
        self.phy.rows = PhyRows::default();
        self.watch.unreadable_links = self.phy.unreadable_ports();

        let has_expired = self.end_silences(|silence| silence.expires <= image.info.started);
        if is_redrawn || has_expired || self.register.events.len() > events_before {
            self.apply_silences();
        }
        super::causes::assign(image, &self.layout, &mut self.register);
        self.watch.blind_spots = blind_spots(image, |_| true);
        if !self.span.has_lasted() {
            self.watch.blind_spots.push(format!(
                "most faults take {LASTING_IMAGES} sweeps to be found, and there were fewer"
            ));
        }
    }

    /// Brings the open findings up to date with a new topology.
    fn redraw(&mut self, image: &Image) {
        let earlier = std::mem::replace(&mut self.layout, Layout::of(&image.topology));
        let layout = &self.layout;
        let former_hosts = Arc::make_mut(&mut self.former_hosts);
        for node in earlier.topology.nodes() {
            former_hosts.note_name(node.guid, &node.name, layout);
        }
        for finding in self.register.findings_mut() {
            let report = &mut Arc::make_mut(finding).report;
            for end in report.end.iter_mut().chain(&mut report.peer) {
                former_hosts.note_name(end.key.guid, &end.name, layout);
                if let Some(now) = layout.end_at(end.key) {
                    let module = end.module.take();
                    *end = End { module, ..now };
                }
            }
            // Omni-Path's command has a LID in it, which may now be another switch's.
            if report.command.is_some() {
                let row = report.end.as_ref().and_then(|end| layout.row(end.key));
                let command = row.and_then(|row| layout.disabling_command(row));
                report.command = command.or(report.command.take());
            }
        }
        self.phy.redraw(layout, &self.register);
        for subject in replacement::close_replaced(&earlier, layout, &mut self.register) {
            for rule in &mut self.rules {
                rule.forget(subject, layout);
            }
        }
        self.register.retired.retain(|subject| match subject.place {
            Place::Fabric => true,
            Place::Node(guid) => layout.node_with(guid).is_some(),
            // A planned port has no row until it has had a link.
            Place::Port(key) if Kind::OF_A_PLAN.contains(&subject.kind) => {
                layout.node_with(key.guid).is_some()
            }
            Place::Port(key) => layout.row(key).is_some(),
        });
    }

    /// Closes an open finding on a user's word. `None` if none is open with that id.
    pub fn close(
        &mut self,
        id: &str,
        outcome: Outcome,
        remark: Option<String>,
    ) -> Option<Arc<Finding>> {
        let subject = self.register.findings().find(|of| of.id == id)?.subject;
        self.register.close(subject, outcome, remark);
        for rule in &mut self.rules {
            rule.forget(subject, &self.layout);
        }
        self.remembered_at = None;
        self.register.closed.back().cloned()
    }

    /// Gives the silence its id, and returns it.
    pub fn add_silence(&mut self, mut silence: Silence) -> Silence {
        silence.id = id_of((silence.created, &silence.reason, self.silences.len()));
        Arc::make_mut(&mut self.silences).push(silence.clone());
        self.changed_silences.push(silence.clone());
        self.apply_silences();
        silence
    }

    /// `None` if no silence with that id is in force.
    pub fn remove_silence(&mut self, id: &str) -> Option<Silence> {
        if !self.end_silences(|silence| silence.id == id) {
            return None;
        }
        self.apply_silences();
        self.changed_silences.last().cloned()
    }

    /// Says whether any ended.
    fn end_silences(&mut self, ends: impl Fn(&Silence) -> bool) -> bool {
        if !self.silences.iter().any(&ends) {
            return false;
        }
        for mut silence in Arc::make_mut(&mut self.silences).extract_if(.., |of| ends(of)) {
            silence.ended = Some(self.now.time.clamp(silence.created, silence.expires));
            self.changed_silences.push(silence);
        }
        true
    }

    fn apply_silences(&mut self) {
        for finding in self.register.findings_mut() {
            let mut silences = self.silences.iter();
            let covering = silences.rfind(|of| of.covers(finding, &self.former_hosts));
            let silenced = covering.map(|silence| Silenced {
                id: silence.id.clone(),
                reason: silence.reason.clone(),
            });
            if finding.silenced != silenced {
                Arc::make_mut(finding).silenced = silenced;
            }
        }
    }

    /// The findings that opened or closed since the last call, in that order.
    pub fn take_events(&mut self) -> Vec<Arc<Finding>> {
        let mut events = std::mem::take(&mut self.register.events);
        // A finding is silenced only after it has opened.
        for event in events.iter_mut().filter(|event| event.is_open()) {
            if let Some(now) = self.register.get(event.subject) {
                Arc::make_mut(event).silenced.clone_from(&now.silenced);
            }
        }
        events
    }

    /// The rows that are due. With `is_last` they are all that a successor needs.
    pub fn take_records(&mut self, is_last: bool) -> Records {
        let now = self.now.time;
        let is_due = |at: Timestamp| now.duration_since(at).abs() >= REMEMBER_EVERY;
        let state = if is_last || self.remembered_at.is_none_or(is_due) {
            let memory = self.memory();
            let changes = memory.changes_since(&self.stored_memory, now);
            self.stored_memory = memory;
            // The note on too few sweeps must not stand for longer than it is true.
            self.remembered_at = self.span.has_lasted().then_some(now);
            changes
        } else {
            Memory::default().changes_since(&Memory::default(), now)
        };
        Records {
            findings: rows::stored_rows(&self.register.take_due(is_last)),
            silences: silence_rows(&std::mem::take(&mut self.changed_silences)),
            state,
        }
    }

    fn memory(&self) -> Memory {
        let mut memory = Memory::default();
        memory.put(WATCH, Place::Fabric, &self.watch);
        self.former_hosts.remember(&mut memory);
        let mut retired = Vec::from_iter(&self.register.retired);
        retired.sort_by_key(|subject| subject.place);
        for of_place in retired.chunk_by(|a, b| a.place == b.place) {
            let kinds: Vec<&str> = of_place.iter().map(|of| of.kind.name()).collect();
            memory.put(RETIRED, of_place[0].place, &kinds);
        }
        for rule in &self.rules {
            rule.remember(&mut memory);
        }
        memory
    }

    /// Forgets the oldest closed findings beyond `most`.
    pub fn limit_closed(&mut self, most: usize) {
        let excess = self.register.closed.len().saturating_sub(most);
        for finding in self.register.closed.drain(..excess) {
            let after = finding.closing.as_ref().map(|closing| closing.time);
            let after = after.map(|time| time + SignedDuration::from_micros(1));
            self.complete_since = self.complete_since.max(after);
        }
    }

    /// Open and closed, worst first.
    pub fn findings(&self) -> Vec<Arc<Finding>> {
        let mut findings = self.snapshot().findings;
        findings.sort_by(|a, b| a.worst_first(b));
        findings
    }

    pub fn snapshot(&self) -> Snapshot {
        let findings = self.register.findings().chain(&self.register.closed);
        let retired = self.register.retired.iter().map(|subject| subject.place);
        Snapshot {
            watched_since: self.watch.since,
            judged_at: (self.now.index > 0).then_some(self.now.time),
            findings: findings.cloned().collect(),
            complete_since: self.complete_since,
            silences: Arc::clone(&self.silences),
            blind_spots: self.watch.blind_spots.clone(),
            unreadable_links: self.watch.unreadable_links,
            former_hosts: Arc::clone(&self.former_hosts),
            retired: HashSet::from_iter(retired),
            index: OnceLock::new(),
        }
    }
}

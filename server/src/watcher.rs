//! The detector of a running agent: it takes each sweep, logs and stores what it finds, and hands a
//! snapshot to whoever asks.

use std::sync::{Arc, Mutex};

use analyzers::diagnose::{Detector, Finding, HostIndex, Records, Settings, Severity, Snapshot};
use analyzers::topology::plan::Plan;
use jiff::SignedDuration;
use model::tables::phy::PhyRows;
use model::tables::{DETECTOR_STATE, FINDINGS, SILENCES};
use model::{LiveImage, Topology};
use store::Tables;

use super::{ApiError, lock};

/// The closed findings that stay in memory. The store has the older ones.
const MOST_CLOSED: usize = 10_000;

/// The links that the fabric should have. A reload replaces them.
pub type SharedPlan = Arc<Mutex<Option<Arc<Plan>>>>;

/// Clones share everything.
#[derive(Clone, Default)]
pub struct Watcher {
    register_period: Option<SignedDuration>,
    tables: Tables,
    plan: SharedPlan,
    /// `None` while this agent does not sweep.
    detector: Arc<Mutex<Option<Detector>>>,
    /// Under a lock of its own, so that no answer waits for a sweep to be judged.
    published: Arc<Mutex<Published>>,
    hosts: Arc<Mutex<Option<Arc<HostIndex>>>>,
    /// The readings that wait for the next sweep.
    phy: Arc<Mutex<PhyRows>>,
}

#[derive(Default)]
enum Published {
    #[default]
    Nothing,
    Own(Arc<Snapshot>),
    /// Made from the tables when they had had this many changes. A standby's are its primary's.
    OfTables(u64, Arc<Snapshot>),
}

impl Watcher {
    pub fn new(tables: Tables) -> Watcher {
        Watcher {
            tables,
            ..Watcher::default()
        }
    }

    pub fn with_plan(self, plan: SharedPlan) -> Watcher {
        Watcher { plan, ..self }
    }

    /// For an agent that reads registers at this period.
    pub fn with_registers(self, register_period: Option<SignedDuration>) -> Watcher {
        Watcher {
            register_period,
            ..self
        }
    }

    pub(super) fn tables(&self) -> &Tables {
        &self.tables
    }

    fn resume(&self, settings: Settings) -> Detector {
        let records = Records {
            findings: self.tables.last_rows(&FINDINGS),
            silences: self.tables.live(&SILENCES),
            state: self.tables.live(&DETECTOR_STATE),
        };
        Detector::resume(settings, &records)
    }

    /// Takes new readings of the physical layer, which are judged with the next sweep.
    pub fn add_phy(&self, rows: PhyRows) {
        lock(&self.phy).append(rows);
    }

    /// Judges a sweep. The first goes on from the tables: an earlier run's, or a primary's.
    pub fn observe(&self, image: &LiveImage, settings: Settings) -> Arc<Snapshot> {
        let mut detector = lock(&self.detector);
        let detector = detector.get_or_insert_with(|| {
            let mut detector = self.resume(settings);
            if let Some(period) = self.register_period {
                detector.expect_registers(period);
            }
            let open = detector.snapshot().open().count();
            if open > 0 {
                tracing::info!("going on with {open} open finding(s)");
            }
            detector
        });
        detector.settings = settings;
        detector.plan.clone_from(&lock(&self.plan));
        detector.add_phy(std::mem::take(&mut lock(&self.phy)));
        detector.add(image, Some(&image.readings));
        self.publish(detector, false)
    }

    /// Hands the tables all that a successor needs. Call it when this agent stops sweeping.
    pub fn finish(&self) {
        if let Some(mut detector) = lock(&self.detector).take() {
            self.publish(&mut detector, true);
        }
        *lock(&self.phy) = PhyRows::default();
        *lock(&self.published) = Published::Nothing;
    }

    /// Does what a user has asked of the detector.
    pub(super) fn change<T>(
        &self,
        work: impl FnOnce(&mut Detector) -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        let mut detector = lock(&self.detector);
        let detector = detector.as_mut().ok_or_else(|| {
            let message = "this agent is not sweeping; if it is a standby ask its primary, and \
                           else try again shortly";
            ApiError::new("not_ready", message)
        })?;
        let done = work(detector)?;
        self.publish(detector, false);
        Ok(done)
    }

    fn publish(&self, detector: &mut Detector, is_last: bool) -> Arc<Snapshot> {
        for finding in detector.take_events() {
            log(&finding);
        }
        let records = detector.take_records(is_last);
        for (table, batch) in [
            (&FINDINGS, records.findings),
            (&SILENCES, records.silences),
            (&DETECTOR_STATE, records.state),
        ] {
            let appended = self.tables.append(table, batch);
            appended.expect("the detector's rows have the declared columns");
        }
        detector.limit_closed(MOST_CLOSED);
        let snapshot = Arc::new(detector.snapshot());
        *lock(&self.published) = Published::Own(Arc::clone(&snapshot));
        snapshot
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        let mut published = lock(&self.published);
        let changes = self.tables.state_changes();
        match &*published {
            Published::Own(snapshot) => return Arc::clone(snapshot),
            Published::OfTables(made_at, snapshot) if *made_at == changes => {
                return Arc::clone(snapshot);
            }
            _ => {}
        }
        let snapshot = Arc::new(self.resume(Settings::default()).snapshot());
        *published = Published::OfTables(changes, Arc::clone(&snapshot));
        snapshot
    }

    /// The index of the last topology that was asked for is kept.
    pub(super) fn hosts(&self, topology: &Arc<Topology>) -> Arc<HostIndex> {
        let mut kept = lock(&self.hosts);
        let index = kept.take().filter(|index| index.is_of(topology));
        let index = index.unwrap_or_else(|| Arc::new(HostIndex::of(topology)));
        Arc::clone(kept.insert(index))
    }
}

fn log(finding: &Finding) {
    let report = &finding.report;
    let id = &finding.id;
    let what = format!(
        "{} {}, {}",
        report.severity.name(),
        finding.kind().name(),
        finding.location()
    );
    let line = match (&finding.closing, &finding.silenced) {
        (Some(closing), _) => {
            let remark = closing.remark.as_deref().unwrap_or_default();
            let outcome = closing.outcome.name();
            format!("finding {id} closed as {outcome}: {what}. {remark}")
        }
        (None, Some(silenced)) => {
            let silence = &silenced.id;
            let evidence = &report.evidence;
            format!("finding {id} opened, silenced by {silence}: {what}. {evidence}")
        }
        (None, None) => format!("finding {id} opened: {what}. {}", report.evidence),
    };
    let line = model::text::safe(line.trim_end());
    if finding.is_open() && finding.silenced.is_none() && report.severity != Severity::Info {
        tracing::warn!("{line}");
    } else {
        tracing::info!("{line}");
    }
}

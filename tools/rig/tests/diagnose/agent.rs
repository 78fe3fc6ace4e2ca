//! A sweeper and a detector in virtual time, which can be stopped and started as an agent is.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use agent::SECOND;
use agent::phy::{self, Scope};
use analyzers::diagnose::{Detector, Finding, Records, Settings, findings_of};
use madsweep_rig::virtual_time::Bench;
use model::tables::phy::PhyRows;
use model::tables::{DETECTOR_STATE, FINDINGS, SILENCES};
use model::{Ledger, LiveImage, Status};
use store::Tables;

pub struct Agent {
    pub bench: Bench,
    pub detector: Detector,
    pub image: Option<LiveImage>,
    /// Stands for the store: all that a restarted detector has.
    tables: Tables,
    ledger: Ledger,
    /// What a crash goes back to.
    committed: Ledger,
    /// How much link quality is read, and the rows that wait for the detector.
    phy: Option<(Scope, Rc<RefCell<PhyRows>>)>,
}

impl Agent {
    pub fn new(scenario: &str, settings: Settings) -> Agent {
        Agent::on(Bench::new(scenario), settings)
    }

    /// Link quality is read at its default period, and judged with the default settings.
    pub fn reading_phy(scenario: &str, scope: Scope, seconds_between_sweeps: u64) -> Agent {
        let sweeping = agent::sweep::Settings {
            interval: seconds_between_sweeps * SECOND,
            ..Default::default()
        };
        let mut agent = Agent::on(Bench::with(scenario, sweeping), Settings::default());
        agent.read_phy(scope);
        agent
    }

    fn read_phy(&mut self, scope: Scope) {
        let rows = self.bench.read_phy(scope, phy::Settings::default().period);
        self.phy = Some((scope, rows));
    }

    fn on(bench: Bench, settings: Settings) -> Agent {
        Agent {
            bench,
            phy: None,
            detector: Detector::new(settings),
            image: None,
            tables: Tables::default(),
            ledger: Ledger::default(),
            committed: Ledger::default(),
        }
    }

    pub fn second(&self) -> u64 {
        self.bench.net.elapsed().as_secs()
    }

    pub fn sweep(&mut self) {
        let image = self.bench.sweep();
        self.ledger.follow(&image);
        if let Some((_, rows)) = &self.phy {
            self.detector.add_phy(rows.take());
        }
        self.detector.add(&image, Some(&image.readings));
        self.store(false);
        self.image = Some(image);
    }

    pub fn run_until(&mut self, second: u64) {
        while self.bench.net.elapsed() < Duration::from_secs(second) {
            self.sweep();
        }
    }

    pub fn commit(&mut self) {
        self.committed = self.ledger.clone();
    }

    fn store(&mut self, is_last: bool) {
        let records = self.detector.take_records(is_last);
        self.tables.append(&FINDINGS, records.findings).unwrap();
        self.tables.append(&SILENCES, records.silences).unwrap();
        self.tables.append(&DETECTOR_STATE, records.state).unwrap();
    }

    pub fn restart(&mut self) {
        self.store(true);
        self.commit();
        self.crash();
    }

    /// The next deltas reach back to the last commit.
    pub fn crash(&mut self) {
        let image = self.image.as_ref().unwrap();
        let rows = 0..image.topology.len();
        let down = rows.filter(|&row| image.samples.status[row] == Status::Down);
        let down_since: HashMap<_, _> = down
            .map(|row| (image.topology.keys()[row], image.info.started))
            .collect();
        self.ledger = Ledger::resume(self.committed.baselines());
        self.bench.replace_sweeper(self.ledger.clone());
        let topology = Arc::clone(&image.topology);
        self.bench.sweeper.remember(topology, down_since);
        self.bench.discover();
        if let Some((scope, _)) = self.phy {
            self.read_phy(scope);
        }
        let records = Records {
            findings: self.tables.last_rows(&FINDINGS),
            silences: self.tables.live(&SILENCES),
            state: self.tables.live(&DETECTOR_STATE),
        };
        let plan = self.detector.plan.take();
        self.detector = Detector::resume(self.detector.settings, &records);
        self.detector.plan = plan;
    }

    /// Every finding so far, as read back from its rows, worst first.
    pub fn findings(&mut self) -> Vec<Arc<Finding>> {
        self.store(true);
        let mut findings = findings_of(&self.tables.last_rows(&FINDINGS));
        findings.sort_by(|a, b| a.worst_first(b));
        findings
    }

    /// Each finding as `KIND open` or `KIND OUTCOME`.
    pub fn states(&mut self) -> Vec<String> {
        let state = |finding: &Arc<Finding>| {
            let closing = finding.closing.as_ref();
            let state = closing.map_or("open", |closing| closing.outcome.name());
            format!("{} {state}", finding.kind().name())
        };
        self.findings().iter().map(state).collect()
    }
}

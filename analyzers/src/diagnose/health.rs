//! A verdict for each host.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use mad_codec::link::PortState;
use model::table::Table;
use model::{Image, Status};

use super::hosts::{host_of, is_same_host, without_domain};
use super::rules::{ERRORS, cleared, saturated};
use super::{Finding, HostIndex, Kind, Place, Severity, Snapshot, counted};
use crate::HostList;

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Unhealthy,
    Unknown,
    Healthy,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Verdict::Unhealthy => "unhealthy",
            Verdict::Unknown => "unknown",
            Verdict::Healthy => "healthy",
        }
    }
}

struct Judgement {
    host: String,
    verdict: Verdict,
    reason: String,
    /// The worst that makes it unhealthy.
    finding: Option<Arc<Finding>>,
}

/// What the verdicts rest on.
pub struct Health<'a> {
    pub image: &'a Image,
    /// Of the image's topology.
    pub index: &'a HostIndex,
    pub snapshot: &'a Snapshot,
    /// Why no host can be judged, such as the image's age.
    pub doubt: Option<String>,
}

impl Health<'_> {
    /// A row for each of `hosts`, or for every host, worst first.
    pub fn rows(&self, hosts: Option<&HostList>) -> RecordBatch {
        let hosts = match hosts {
            Some(hosts) => hosts.hosts().map(str::to_owned).collect(),
            None => self.all_hosts(),
        };
        let mut rows: Vec<Judgement> = hosts.into_iter().map(|host| self.judge(host)).collect();
        rows.sort_by(|a, b| (a.verdict, &a.host).cmp(&(b.verdict, &b.host)));
        Table::new(&rows)
            .column("host", |of| of.host.as_str())
            .column("verdict", |of| of.verdict.name())
            .column("finding", |of| Some(of.finding.as_ref()?.id.as_str()))
            .column("silenced", |of| {
                Some(of.finding.as_ref()?.silenced.is_some())
            })
            .column("reason", |of| of.reason.as_str())
            .finish()
    }

    /// Whether the fabric has neither an adapter nor a finding of this host.
    pub fn lacks(&self, host: &str) -> bool {
        let adapters = self.adapters(host);
        adapters.is_empty() && self.findings(host, &adapters).is_empty()
    }

    /// An adapter that names no host stands for itself, by GUID.
    fn all_hosts(&self) -> Vec<String> {
        let topology = &self.image.topology;
        let mut hosts: BTreeMap<String, Vec<String>> = BTreeMap::new();
        let mut add = |host: String| {
            let namesakes = hosts.entry(without_domain(&host)).or_default();
            if !namesakes.iter().any(|other| is_same_host(other, &host)) {
                namesakes.push(host);
            }
        };
        for (row, port) in topology.ports().iter().enumerate() {
            if port.is_host && !self.is_retired(row) {
                let node = topology.node_of(row);
                let owner = self.snapshot.former_hosts.owner(node.guid, &node.name);
                add(owner.map_or_else(|| node.guid.to_string(), str::to_owned));
            }
        }
        for (host, _) in self.snapshot.index().of_host.values().flatten() {
            add(host.clone());
        }
        hosts.into_values().flatten().collect()
    }

    /// The host's adapters in the topology.
    fn adapters(&self, host: &str) -> Vec<usize> {
        let layout = &self.index.layout;
        let former = self.snapshot.former_hosts.adapters_of(host);
        let nameless = former
            .filter_map(|guid| layout.node_with(guid))
            .filter(|&node| host_of(&layout.topology.nodes()[node].name).is_none());
        self.index.named(host).chain(nameless).collect()
    }

    /// The open findings on the host's own links, worst first.
    fn findings(&self, host: &str, adapters: &[usize]) -> Vec<&Arc<Finding>> {
        let index = self.snapshot.index();
        let nodes = self.image.topology.nodes();
        let by_guid = adapters
            .iter()
            .filter_map(|&node| index.of_adapter.get(&nodes[node].guid))
            .flatten();
        let by_name = index.of_host.get(&without_domain(host)).into_iter();
        let by_name = by_name
            .flatten()
            .filter(|(name, _)| is_same_host(name, host))
            .map(|(_, finding)| finding);
        let mut findings: Vec<&Arc<Finding>> = by_guid.chain(by_name).collect();
        // A fault of the whole fabric can name a host, as the last subnet manager's, without being that host's.
        findings.retain(|finding| {
            finding.subject.place != Place::Fabric || finding.kind() == Kind::MissingLink
        });
        findings.sort_by(|a, b| a.worst_first(b));
        findings.dedup_by(|a, b| a.id == b.id);
        findings
    }

    fn judge(&self, host: String) -> Judgement {
        let adapters = self.adapters(&host);
        let findings = self.findings(&host, &adapters);
        let mut faults = findings.iter().filter(|finding| {
            finding.report.severity != Severity::Info && finding.kind() != Kind::Congestion
        });
        let mut finding = None;
        let (verdict, reason) = if let Some(doubt) = &self.doubt {
            (Verdict::Unknown, doubt.clone())
        } else if let Some(&worst) = faults.next() {
            finding = Some(Arc::clone(worst));
            (Verdict::Unhealthy, fault_words(worst, faults.count()))
        } else {
            match self.check_links(&adapters, &findings) {
                Ok(links) => {
                    let links = counted(links, "link");
                    (Verdict::Healthy, format!("{links} read, with no fault"))
                }
                Err(doubt) => (Verdict::Unknown, doubt),
            }
        };
        Judgement {
            host,
            verdict,
            reason,
            finding,
        }
    }

    /// Whether a port is down, and known to be out of service.
    fn is_retired(&self, row: usize) -> bool {
        let layout = &self.index.layout;
        let places = [
            Place::Node(layout.key(row).guid),
            Place::Port(layout.link_key(row)),
        ];
        self.image.samples.status[row] != Status::Ok
            && places.iter().any(|of| self.snapshot.retired.contains(of))
    }

    /// The number of the adapters' links, if the image shows both ends of each working.
    fn check_links(&self, adapters: &[usize], findings: &[&Arc<Finding>]) -> Result<usize, String> {
        let layout = &self.index.layout;
        if adapters.is_empty() {
            return Err("no adapter's name begins with this host".to_owned());
        }
        let of_fabric = &self.snapshot.index().of_fabric;
        let is_cleared_by_a_tool = (findings.iter().copied().chain(of_fabric))
            .any(|finding| finding.kind() == Kind::UnreadableCounter);
        let mut links = 0;
        for row in adapters.iter().flat_map(|&node| layout.rows_of(node)) {
            if self.is_retired(row) {
                continue;
            }
            links += 1;
            for end in layout.ends(row) {
                if let Some(doubt) = self.doubt_about(end, is_cleared_by_a_tool) {
                    return Err(format!("{} {doubt}", layout.end(end)));
                }
            }
        }
        if links == 0 {
            return Err("its adapters are retired".to_owned());
        }
        Ok(links)
    }

    fn doubt_about(&self, row: usize, is_cleared_by_a_tool: bool) -> Option<&'static str> {
        let image = self.image;
        let samples = &image.samples;
        let is_active = image.topology.ports()[row].state == PortState::Active;
        Some(match samples.status[row] {
            Status::Down => "is down, and no finding explains that yet",
            Status::NoResponse => "did not answer in the last sweep",
            _ if !is_active => "is not active",
            Status::Skipped => "was not read in the last sweep",
            _ if samples.interval_us.is_null(row) => "has been read only once",
            _ if !(saturated(image, row) & ERRORS).is_empty() => {
                "has an error counter stuck at its maximum"
            }
            _ if ERRORS.iter().all(|of| samples.delta(row, of).is_none()) => {
                "gave no error counts in the last sweep"
            }
            _ if is_cleared_by_a_tool && !(cleared(image, row) & ERRORS).is_empty() => {
                "has counters that another tool keeps clearing"
            }
            Status::Ok => return None,
        })
    }
}

fn fault_words(worst: &Finding, others: usize) -> String {
    let mut words = format!("{}: {}", worst.title(), worst.location());
    if let Some(silenced) = &worst.silenced {
        words += &format!(" (silenced: {})", silenced.reason);
    }
    if others > 0 {
        words += &format!(", and {}", counted(others, "more finding"));
    }
    words
}

//! What a detector knows at one moment, for other threads to answer from.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use mad_codec::Guid;

use super::hosts::{FormerHosts, host_of, without_domain};
use super::{Finding, Place, Silence, counted};

#[derive(Clone, Default)]
pub struct Snapshot {
    /// The start of the first image that this fabric's detector ever took. `None` if it has taken none.
    pub watched_since: Option<Timestamp>,
    /// The start of the newest image. `None` if the snapshot was made from stored rows.
    pub judged_at: Option<Timestamp>,
    /// Those that are open, and those that closed lately.
    pub findings: Vec<Arc<Finding>>,
    /// `findings` has all that closed from this time on.
    pub complete_since: Option<Timestamp>,
    /// Those that have not ended.
    pub silences: Arc<Vec<Silence>>,
    /// What could not be judged in the newest image.
    pub blind_spots: Vec<String>,
    /// The ports of the whole fabric whose link quality could not be read when it was last tried.
    pub unreadable_links: usize,
    pub(super) former_hosts: Arc<FormerHosts>,
    /// The nodes and links that are known to be out of service.
    pub(super) retired: HashSet<Place>,
    pub(super) index: OnceLock<FindingIndex>,
}

/// The open findings, by whom they concern.
#[derive(Clone, Default)]
pub(super) struct FindingIndex {
    /// By the adapter at either end.
    pub of_adapter: HashMap<Guid, Vec<Arc<Finding>>>,
    /// By the host whose link is at fault, in lower case and without its domain, each with the whole name.
    pub of_host: HashMap<String, Vec<(String, Arc<Finding>)>>,
    pub of_fabric: Vec<Arc<Finding>>,
}

impl Snapshot {
    /// The same with other findings, such as those that were open at an earlier time.
    pub fn with_findings(&self, findings: Vec<Arc<Finding>>) -> Snapshot {
        Snapshot {
            findings,
            index: OnceLock::new(),
            ..self.clone()
        }
    }

    pub fn link_quality_note(&self) -> Option<String> {
        (self.unreadable_links > 0).then(|| {
            format!(
                "the link quality of {} in the fabric cannot be read, which can hide a degrading cable; \
                 `phy` says why",
                counted(self.unreadable_links, "port")
            )
        })
    }

    pub fn open(&self) -> impl Iterator<Item = &Arc<Finding>> {
        self.findings.iter().filter(|finding| finding.is_open())
    }

    pub(super) fn index(&self) -> &FindingIndex {
        self.index.get_or_init(|| {
            let mut index = FindingIndex::default();
            for finding in self.open() {
                let mut hosts = finding.report.faulty_hosts.clone();
                for end in finding.faulty_ends().filter(|end| !end.is_switch()) {
                    let of_adapter = index.of_adapter.entry(end.key.guid).or_default();
                    of_adapter.push(Arc::clone(finding));
                    let owner = self.former_hosts.owner(end.key.guid, &end.name);
                    hosts.extend(owner.and_then(host_of).map(str::to_owned));
                }
                for host in hosts {
                    let of_host = index.of_host.entry(without_domain(&host)).or_default();
                    of_host.push((host, Arc::clone(finding)));
                }
                if finding.subject.place == Place::Fabric {
                    index.of_fabric.push(Arc::clone(finding));
                }
            }
            index
        })
    }
}

//! The jobs at the source of congestion, and those that it held back.
//!
//! Counters show which hosts waited, and not where their packets went. A host that feeds the jam waits just
//! as one that only shares its way does. The two can be told apart only if the root leads to a job's host.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::RecordBatch;
use jiff::Timestamp;
use mad_codec::Guid;
use model::Topology;
use model::table::{Table, with_column};

use super::Placement;
use crate::diagnose::{Finding, Kind, first_few};
use crate::host_name::host_of;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Blame {
    /// The jobs that the traffic may be of.
    sources: Vec<String>,
    /// The jobs that may only have been held back. One that is in both lists could be either.
    victims: Vec<String>,
    words: Option<String>,
}

fn jobs_in_words(ids: &[String]) -> String {
    let noun = if ids.len() == 1 { "job" } else { "jobs" };
    format!("{noun} {}", first_few(ids.iter()))
}

impl Blame {
    /// Whether a finding is of ports that wait.
    pub fn concerns(finding: &Finding) -> bool {
        finding.kind() == Kind::Congestion || finding.report.sources.is_some()
    }

    /// For each finding, from the jobs that ran while it was seen and from `since` on.
    pub fn of(
        findings: &[Arc<Finding>],
        topology: &Topology,
        placement: &Placement,
        since: Timestamp,
    ) -> Vec<Blame> {
        let nodes = topology.nodes().iter();
        let names: HashMap<Guid, &str> = nodes.map(|node| (node.guid, &*node.name)).collect();
        let blame = |finding: &Arc<Finding>| {
            if !Blame::concerns(finding) {
                return Blame::default();
            }
            let report = &finding.report;
            let since = finding.since.max(since.min(finding.until));
            let jobs_on = |hosts: Vec<&str>| {
                let jobs = hosts.into_iter().flat_map(|host| placement.jobs_on(host));
                let jobs = BTreeSet::from_iter(jobs).into_iter();
                let ran = jobs.map(|job| &placement.jobs[job]);
                let ran = ran
                    .filter(|job| job.start < finding.until && job.overlaps(since, finding.until));
                let mut seen = BTreeSet::new();
                Vec::from_iter(
                    ran.filter(|job| seen.insert(&job.id))
                        .map(|job| job.id.clone()),
                )
            };
            let waiting = report.sources.iter().flat_map(|list| &list.keys);
            let waiting = waiting.filter_map(|key| host_of(names.get(&key.guid)?));
            let waiting = jobs_on(waiting.collect());
            // A slow link's ends are in no order, so either may be the host.
            let ends = finding
                .ends()
                .skip(usize::from(finding.kind() == Kind::Congestion));
            let receiver = ends
                .filter(|end| !end.is_switch())
                .find_map(|end| host_of(&end.name));
            let mut blame = match receiver.map(|host| (host, jobs_on(vec![host]))) {
                Some((host, receiving)) if !receiving.is_empty() => {
                    Blame::at_a_host(host, receiving, waiting)
                }
                _ => Blame::between_hosts(waiting),
            };
            if let Some((words, list)) = blame.words.as_mut().zip(report.sources.as_ref())
                && list.count > list.keys.len()
            {
                *words += &format!(
                    " This goes by the {} of {} adapters that waited longest.",
                    list.keys.len(),
                    list.count
                );
            }
            blame
        };
        findings.iter().map(blame).collect()
    }

    fn at_a_host(host: &str, receiving: Vec<String>, mut waiting: Vec<String>) -> Blame {
        let is_receiving: BTreeSet<&String> = receiving.iter().collect();
        let has_senders = waiting.iter().any(|job| is_receiving.contains(job));
        waiting.retain(|job| !is_receiving.contains(job));
        let sources = jobs_in_words(&receiving);
        let victims = jobs_in_words(&waiting);
        let mut words = format!("The traffic went to {host}, which ran {sources}.");
        if receiving.len() > 1 {
            words += " Counters cannot tell whose it was.";
        }
        if !has_senders && !waiting.is_empty() {
            words += &format!(
                " Only hosts of {victims} waited, so the traffic may instead have come from there."
            );
            return Blame {
                sources: [receiving, waiting.clone()].concat(),
                victims: waiting,
                words: Some(words),
            };
        }
        if !waiting.is_empty() {
            words += &format!(
                " Hosts of {victims} were held back behind it, unless they too sent to {host}."
            );
        }
        Blame {
            sources: receiving,
            victims: waiting,
            words: Some(words),
        }
    }

    fn between_hosts(waiting: Vec<String>) -> Blame {
        let jobs = jobs_in_words(&waiting);
        let words = match waiting.len() {
            0 => "No known job ran on the hosts that waited.".to_owned(),
            1 => format!(
                "Hosts of {jobs} waited. Counters cannot tell whether that job caused it or was only \
                 held back."
            ),
            _ => format!(
                "Hosts of {jobs} waited. Counters cannot tell which of these caused it and which were \
                 only held back."
            ),
        };
        Blame {
            sources: waiting.clone(),
            victims: waiting,
            words: Some(words),
        }
    }
}

/// Adds the columns of `blames`, which has an entry for each of the findings' rows.
pub fn with_blame(findings: &RecordBatch, blames: &[Blame]) -> RecordBatch {
    let joined = |ids: &[String]| (!ids.is_empty()).then(|| ids.join(","));
    let added = Table::new(blames)
        .column("source_jobs", |blame| joined(&blame.sources))
        .column("victim_jobs", |blame| joined(&blame.victims))
        .column("job_evidence", |blame| blame.words.as_deref())
        .finish();
    let columns = added.schema_ref().fields().iter().zip(added.columns());
    columns.fold(findings.clone(), |rows, (field, column)| {
        with_column(&rows, field.name(), Arc::clone(column))
    })
}

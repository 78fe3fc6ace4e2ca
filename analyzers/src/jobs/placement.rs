//! Which jobs ran on which hosts, and which of them shared one.

use std::collections::HashMap;

use jiff::Timestamp;

use super::Job;
use crate::HostList;
use crate::host_name::{is_same_host, without_domain};

/// A job's row names so many of those that it shared hosts with.
const MOST_SHARERS: usize = 6;
/// A host's jobs are compared with so many of those that run at once, which bounds the work.
const MOST_AT_ONCE: usize = 32;

pub struct Placement {
    /// In the order of their starts.
    pub jobs: Vec<Job>,
    pub(super) hosts: Vec<String>,
    /// For each job, positions in `hosts`.
    pub(super) hosts_of: Vec<Vec<u32>>,
    /// For each host, positions in `jobs`, in rising order.
    jobs_on: Vec<Vec<u32>>,
    /// Positions in `hosts`, by [`without_domain`].
    by_name: HashMap<String, Vec<u32>>,
}

/// What one job shared with others.
#[derive(Clone, Default)]
pub(super) struct Sharing {
    /// Its hosts that ran another job at the same time.
    pub hosts: usize,
    /// Some of those jobs.
    pub jobs: Vec<u32>,
}

impl Placement {
    pub fn new(mut jobs: Vec<Job>) -> Placement {
        jobs.sort_unstable_by(|a, b| (a.start, &a.id).cmp(&(b.start, &b.id)));
        let mut placement = Placement {
            jobs: Vec::new(),
            hosts: Vec::new(),
            hosts_of: Vec::new(),
            jobs_on: Vec::new(),
            by_name: HashMap::new(),
        };
        let mut positions: HashMap<String, u32> = HashMap::new();
        for (job, number) in jobs.iter().zip(0..) {
            // Every source of jobs has refused a list that does not parse.
            let list: HostList = job.hosts.parse().unwrap_or_default();
            let mut hosts = Vec::new();
            for name in list.hosts() {
                let host = positions.get(name).copied().unwrap_or_else(|| {
                    let host = placement.hosts.len() as u32;
                    positions.insert(name.to_owned(), host);
                    placement.hosts.push(name.to_owned());
                    placement.jobs_on.push(Vec::new());
                    let namesakes = placement.by_name.entry(without_domain(name));
                    namesakes.or_default().push(host);
                    host
                });
                placement.jobs_on[host as usize].push(number);
                hosts.push(host);
            }
            placement.hosts_of.push(hosts);
        }
        Placement { jobs, ..placement }
    }

    /// The positions of the jobs that ran on a host.
    pub fn jobs_on<'a>(&'a self, name: &'a str) -> impl Iterator<Item = usize> + 'a {
        let namesakes = self
            .by_name
            .get(&without_domain(name))
            .into_iter()
            .flatten();
        namesakes
            .filter(move |&&host| is_same_host(&self.hosts[host as usize], name))
            .flat_map(|&host| &self.jobs_on[host as usize])
            .map(|&job| job as usize)
    }

    /// By job.
    pub(super) fn sharing(&self) -> Vec<Sharing> {
        let end = |job: u32| self.jobs[job as usize].end.unwrap_or(Timestamp::MAX);
        let mut all = vec![Sharing::default(); self.jobs.len()];
        let mut counted_on = vec![usize::MAX; self.jobs.len()];
        for (host, jobs) in self.jobs_on.iter().enumerate() {
            let mut running: Vec<u32> = Vec::new();
            for &job in jobs {
                let start = self.jobs[job as usize].start;
                running.retain(|&other| end(other) > start);
                for &other in &running {
                    for (own, with) in [(job as usize, other), (other as usize, job)] {
                        let sharing = &mut all[own];
                        let is_new_host = std::mem::replace(&mut counted_on[own], host) != host;
                        sharing.hosts += usize::from(is_new_host);
                        if sharing.jobs.len() < MOST_SHARERS && !sharing.jobs.contains(&with) {
                            sharing.jobs.push(with);
                        }
                    }
                }
                running.push(job);
                if running.len() > MOST_AT_ONCE {
                    running.sort_unstable_by_key(|&job| std::cmp::Reverse(end(job)));
                    running.pop();
                }
            }
        }
        all
    }
}

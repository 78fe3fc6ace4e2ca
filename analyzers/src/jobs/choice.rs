//! Which runs a job's id stands for.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::Job;
use crate::diagnose::{counted, first_few};

/// Whether `id` is a task of the array `asked`, or a part of that heterogeneous job.
fn is_part_of(id: &str, asked: &str) -> bool {
    (id.strip_prefix(asked)).is_some_and(|rest| rest.starts_with(['_', '+', '[']))
}

/// Whether a user who asks for `asked` may mean a job with this id and raw id.
pub fn is_meant(asked: &str, id: &str, raw_id: Option<&str>) -> bool {
    id == asked || raw_id == Some(asked) || is_part_of(id, asked)
}

/// The newest run of a job, or of each task of an array.
pub struct Chosen {
    /// Oldest first.
    pub runs: Vec<Job>,
    pub notes: Vec<String>,
}

impl Chosen {
    /// `runs` are those that [`is_meant`]. `None` if there are none.
    pub fn new(asked: &str, mut runs: Vec<Job>) -> Option<Chosen> {
        runs.sort_by_key(|run| run.start);
        let newest = runs.last()?.id.clone();
        let mut chosen: BTreeMap<String, Job> = BTreeMap::new();
        let mut others = Vec::new();
        for run in runs {
            if run.id == newest || is_part_of(&newest, asked) && is_part_of(&run.id, asked) {
                others.extend(chosen.insert(run.id.clone(), run));
            } else {
                others.push(run);
            }
        }
        let mut chosen = Chosen {
            runs: chosen.into_values().collect(),
            notes: Vec::new(),
        };
        chosen.runs.sort_by_key(|run| run.start);

        let subject = match &chosen.runs[..] {
            [run] => format!("job {}", run.id),
            runs => format!("job {asked}, in {},", counted(runs.len(), "part")),
        };
        let hosts = first_few(chosen.host_lists().into_iter());
        let start = chosen.start();
        let mut words = match chosen.end() {
            Some(end) => format!("{subject} ran on {hosts} from {start:.0} to {end:.0}"),
            None => format!("{subject} has run on {hosts} since {start:.0}"),
        };
        if chosen.runs.iter().any(|run| run.end_is_estimate) {
            words += ", or less, since the scheduler did not give its end";
        }
        chosen.notes.push(words);
        if !others.is_empty() {
            let starts = first_few(others.iter().map(|run| format!("{:.0}", run.start)));
            chosen.notes.push(format!(
                "that id also ran from {starts}; --since and --until choose another run"
            ));
        }
        Some(chosen)
    }

    fn host_lists(&self) -> BTreeSet<&str> {
        self.runs.iter().map(|run| run.hosts.as_str()).collect()
    }

    /// A host list of all the runs' hosts.
    pub fn hosts(&self) -> String {
        Vec::from_iter(self.host_lists()).join(",")
    }

    pub fn start(&self) -> Timestamp {
        self.runs[0].start
    }

    /// `None` while any of the runs goes on.
    pub fn end(&self) -> Option<Timestamp> {
        let mut ends = self.runs.iter().map(|run| run.end);
        ends.try_fold(Timestamp::MIN, |latest, end| Some(latest.max(end?)))
    }
}

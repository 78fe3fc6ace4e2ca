//! The rows of `jobs`.

use std::str::FromStr;

use arrow::array::RecordBatch;
use jiff::Timestamp;
use model::notes;
use model::table::{Table, Value, sorted_by_key};

use super::{Placement, Usage};
use crate::diagnose::counted;

/// What jobs are ranked by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    Traffic,
    Wait,
    Errors,
    Start,
}

impl FromStr for Order {
    type Err = String;

    fn from_str(text: &str) -> Result<Order, String> {
        Ok(match text.to_ascii_lowercase().as_str() {
            "traffic" => Order::Traffic,
            "wait" => Order::Wait,
            "errors" => Order::Errors,
            "start" => Order::Start,
            _ => {
                return Err(format!(
                    "cannot sort by {text:?}; use traffic, wait, errors or start"
                ));
            }
        })
    }
}

impl Order {
    /// The most first, and unknown last. By start, the oldest is first.
    pub fn sorted(self, rows: &RecordBatch) -> RecordBatch {
        let sum = |names: [&str; 2]| {
            let [a, b] = names.map(|name| &rows[name]);
            sorted_by_key(rows, |row| {
                -(Value::of(a, row).number() + Value::of(b, row).number())
            })
        };
        let by = |name: &str, sign: f64| {
            let column = &rows[name];
            sorted_by_key(rows, |row| sign * Value::of(column, row).number())
        };
        match self {
            Order::Traffic => sum(["xmit_bytes", "rcv_bytes"]),
            Order::Errors => sum(["errors", "discards"]),
            Order::Wait => by("wait_share", -1.0),
            Order::Start => by("start", 1.0),
        }
    }
}

/// Some jobs, and what their hosts did on one fabric.
pub struct Listing<'a> {
    pub placement: &'a Placement,
    /// Positions among the placement's jobs.
    pub jobs: &'a [usize],
    /// For each of the placement's jobs.
    pub usages: &'a [Usage],
    pub since: Timestamp,
    pub until: Timestamp,
}

impl Listing<'_> {
    pub fn rows(&self) -> RecordBatch {
        let placement = self.placement;
        let sharing = placement.sharing();
        let job = |&job: &usize| &placement.jobs[job];
        let usage = |&job: &usize| Some(&self.usages[job]).filter(|usage| usage.seconds > 0.0);
        let sharers = |&job: &usize| {
            let ids = sharing[job]
                .jobs
                .iter()
                .map(|&other| &*placement.jobs[other as usize].id);
            Some(Vec::from_iter(ids).join(",")).filter(|ids| !ids.is_empty())
        };
        let rows = Table::new(self.jobs)
            .column("job", |of| job(of).id.as_str())
            .column("start", |of| job(of).start)
            .column("end", |of| job(of).end)
            .column("hosts", |of| job(of).hosts.as_str())
            .column("xmit_bytes", |of| {
                Some(i64::try_from(usage(of)?.xmit_bytes).unwrap_or(i64::MAX))
            })
            .column("rcv_bytes", |of| Some(usage(of)?.rcv_bytes))
            .column("xmit_bytes_per_second", |of| {
                usage(of).map(|usage| usage.xmit_bytes as f64 / usage.seconds)
            })
            .column("wait_share", |of| {
                usage(of).map(|of| (of.wait_seconds / of.wait_base_seconds).clamp(0.0, 1.0))
            })
            .column("errors", |of| Some(usage(of)?.errors))
            .column("discards", |of| Some(usage(of)?.discards))
            .column("shared_hosts", |&job| sharing[job].hosts)
            .column("shared_with", sharers)
            .column("host_count", |&job| placement.hosts_of[job].len())
            .column("matched_hosts", |&job| self.usages[job].matched_hosts)
            .column("seconds", |of| Some(usage(of)?.seconds))
            .column("end_is_estimate", |of| job(of).end_is_estimate)
            .column("raw_id", |of| job(of).raw_id.as_deref())
            .column("state", |of| job(of).state.as_deref())
            .column("user", |of| job(of).user.as_deref())
            .column("name", |of| job(of).name.as_deref())
            .finish();

        let note = |is_so: &dyn Fn(usize) -> bool, words: &str| {
            let here = self
                .jobs
                .iter()
                .filter(|&&job| self.usages[job].matched_hosts > 0);
            let count = here.filter(|&&job| is_so(job)).count();
            (count > 0).then(|| words.replace("JOBS", &counted(count, "job")))
        };
        let is_beyond = |job: usize| {
            let job = &placement.jobs[job];
            job.start < self.since || job.end.is_some_and(|end| end > self.until)
        };
        let all_notes = [
            note(
                &|job| sharing[job].hosts > 0,
                "JOBS shared hosts, and each is given all that those hosts counted",
            ),
            note(
                &is_beyond,
                "JOBS ran beyond the span, and only the part within it counts",
            ),
            note(
                &|job| self.usages[job].seconds == 0.0 && !self.usages[job].lacks_rollups,
                "no sweep read the hosts of JOBS between start and end",
            ),
            note(
                &|job| self.usages[job].lacks_rollups,
                "only rollups are left of the start or the end of JOBS, and those are left out",
            ),
            note(
                &|job| self.usages[job].has_doubts,
                "counters were cleared or stuck during JOBS, so those counts may be too small",
            ),
            note(
                &|job| placement.jobs[job].end_is_estimate,
                "the scheduler did not give the end of JOBS, which may have been earlier",
            ),
        ];
        notes::add(rows, all_notes.into_iter().flatten())
    }
}

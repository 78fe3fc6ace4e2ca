//! A scheduler's jobs: how they are read and recorded, what their hosts sent, and their part in congestion.
//!
//! A job is only an id, two times and a host list. Its ports are found when a question is asked, so the
//! sweep does no work for it.

mod choice;
mod congestion;
mod listing;
mod placement;
mod register;
mod sheet;
pub mod squeue;
mod usage;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::TimestampMicrosecondType;
use jiff::Timestamp;
use model::table::Table;

pub use choice::{Chosen, is_meant};
pub use congestion::{Blame, with_blame};
pub use listing::{Listing, Order};
pub use placement::Placement;
pub use register::Register;
pub use sheet::{read_sheet, write_sheet};
pub use usage::{DayUsage, Usage};

/// One run of a job.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Job {
    /// As the scheduler shows it, such as `4711` or `4711_3`.
    pub id: String,
    pub start: Timestamp,
    /// `None` while it runs.
    pub end: Option<Timestamp>,
    /// A host list.
    pub hosts: String,
    /// The scheduler stopped listing it without giving its end.
    pub end_is_estimate: bool,
    /// Slurm's own number for a task of an array, or for a part of a heterogeneous job.
    pub raw_id: Option<String>,
    pub state: Option<String>,
    pub user: Option<String>,
    pub name: Option<String>,
}

/// What tells one run from all others.
pub type RunKey = (String, Timestamp);

impl Job {
    pub fn key(&self) -> RunKey {
        (self.id.clone(), self.start)
    }

    /// Whether it ran at any time from `since` to `until`.
    pub fn overlaps(&self, since: Timestamp, until: Timestamp) -> bool {
        self.start <= until && self.end.is_none_or(|end| end >= since)
    }

    /// Takes out what is only planned at `now`: the jobs that start later, and the ends that lie ahead.
    pub fn as_of(jobs: &mut Vec<Job>, now: Timestamp) {
        jobs.retain(|job| job.start <= now);
        for job in jobs {
            job.end.take_if(|end| *end > now);
        }
    }

    /// The rows of the `jobs` table.
    pub fn rows(jobs: &[Job]) -> RecordBatch {
        Table::new(jobs)
            .column("job", |job| job.id.as_str())
            .column("start", |job| job.start)
            .column("end", |job| job.end)
            .column("hosts", |job| job.hosts.as_str())
            .column("end_is_estimate", |job| job.end_is_estimate)
            .column("raw_id", |job| job.raw_id.as_deref())
            .column("state", |job| job.state.as_deref())
            .column("user", |job| job.user.as_deref())
            .column("name", |job| job.name.as_deref())
            .finish()
    }

    /// The jobs in rows of the `jobs` table whose id, raw id and start are `wanted`.
    pub fn of_rows(
        rows: &RecordBatch,
        wanted: impl Fn(&str, Option<&str>, Timestamp) -> bool,
    ) -> Vec<Job> {
        let texts = |name: &str| {
            let column = rows[name].as_string::<i32>();
            move |row: usize| column.is_valid(row).then(|| column.value(row))
        };
        let times = |name: &str| {
            let column = rows[name].as_primitive::<TimestampMicrosecondType>();
            move |row: usize| {
                let time = Timestamp::from_microsecond(column.value(row));
                time.ok().filter(|_| column.is_valid(row))
            }
        };
        let [id, hosts, raw_id, state, user, name] =
            ["job", "hosts", "raw_id", "state", "user", "name"].map(texts);
        let [start, end] = ["start", "end"].map(times);
        let estimates = rows["end_is_estimate"].as_boolean();
        let job = |row: usize| {
            if !wanted(id(row)?, raw_id(row), start(row)?) {
                return None;
            }
            Some(Job {
                id: id(row)?.to_owned(),
                start: start(row)?,
                end: end(row),
                hosts: hosts(row)?.to_owned(),
                end_is_estimate: estimates.value(row),
                raw_id: raw_id(row).map(str::to_owned),
                state: state(row).map(str::to_owned),
                user: user(row).map(str::to_owned),
                name: name(row).map(str::to_owned),
            })
        };
        (0..rows.num_rows()).filter_map(job).collect()
    }
}

/// A user's or a job's name, cut to a length that a table can show.
fn label(text: &str) -> Option<String> {
    const LONGEST: usize = 128;
    (!text.is_empty()).then(|| text.chars().take(LONGEST).collect())
}

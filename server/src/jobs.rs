//! Finds jobs: in a file that came with the question, or else in what the agents have recorded.

use std::collections::HashMap;
use std::sync::Arc;

use analyzers::HostList;
use analyzers::jobs::{Chosen, Job, Register, RunKey, is_meant, read_sheet};
use analyzers::query::{Parameters, QueryError, Span};
use arrow::array::RecordBatch;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use model::At;
use model::tables::JOBS;
use store::Reader;

use super::{ApiError, Archive};

const DAY: SignedDuration = SignedDuration::from_hours(24);
/// An id is looked for in so many days before the newest sweep, then in more, and then in all.
const DAYS_SEARCHED: [i32; 3] = [8, 64, i32::MAX];

/// The parameters `job` and `jobs`.
#[derive(Default)]
pub struct JobParameters {
    pub id: Option<String>,
    /// The jobs of the user's file, which take the place of the recorded ones.
    pub file: Option<Vec<Job>>,
}

/// What `job` stands for.
pub struct JobTarget {
    pub chosen: Chosen,
    pub hosts: HostList,
    pub span: Span,
}

/// Some jobs, and what is to be said of the search for them.
#[derive(Default)]
pub struct FoundJobs {
    pub jobs: Vec<Job>,
    pub notes: Vec<String>,
}

impl JobParameters {
    pub fn parse(given: &mut Parameters<'_>) -> Result<JobParameters, String> {
        let id = given.text("job")?.map(|id| id.trim().to_owned());
        if id.is_some() && given.has("hosts") {
            return Err("a job has hosts of its own; give job or hosts, not both".to_owned());
        }
        let read = |text: &str| {
            let mut jobs = read_sheet(text, &At::local_zone()?)
                .map_err(|problem| format!("jobs is not the text of a jobs file: {problem}"))?;
            Job::as_of(&mut jobs, Timestamp::now());
            Ok::<_, String>(jobs)
        };
        Ok(JobParameters {
            id,
            file: given.text("jobs")?.map(read).transpose()?,
        })
    }

    /// As [`Self::parse`], for a question that needs a file only to look up `job`.
    pub fn parse_for_one(given: &mut Parameters<'_>) -> Result<JobParameters, String> {
        let parameters = JobParameters::parse(given)?;
        if parameters.file.is_some() && parameters.id.is_none() {
            return Err("a jobs file serves to look up a job; say which with job".to_owned());
        }
        Ok(parameters)
    }

    /// The jobs that ran at any time from `since` to `until`. `None` if nothing records jobs.
    pub fn during(
        &self,
        archives: &[&dyn Archive],
        since: Timestamp,
        until: Timestamp,
    ) -> Result<Option<FoundJobs>, ApiError> {
        if let Some(jobs) = &self.file {
            let mut runs = Runs::new(since, until, None);
            runs.extend(jobs.iter().cloned());
            return Ok(Some(runs.into_found()));
        }
        let records = Records::of(archives)?;
        if records.is_empty() {
            return Ok(None);
        }
        records.search(since, until, None).map(Some)
    }

    /// The hosts and times of `job`, if it is given. A `span` that the user gave picks among its runs, and
    /// narrows the times.
    pub fn target(
        &self,
        archives: &[&dyn Archive],
        span: Span,
    ) -> Result<Option<JobTarget>, ApiError> {
        let Some(id) = &self.id else {
            return Ok(None);
        };
        let time = |at: At| archives[0].time_of(at);
        let since = span.since.map(time).transpose()?;
        let until = (span.until != At::NEWEST).then(|| time(span.until));
        let until = until.transpose()?;
        let found = self.runs(archives, id, since, until.unwrap_or(Timestamp::MAX))?;
        let Some(mut chosen) = Chosen::new(id, found.jobs) else {
            let within = since.or(until).map_or("", |_| " in that span");
            let mut message = match self.file {
                Some(_) => format!("the jobs file has no job {id:?} that ran{within}"),
                None => format!(
                    "no job {id:?} is recorded{within}; one that has just started shows after the \
                     agent's next poll, and `jobs` lists the others"
                ),
            };
            for note in found.notes {
                message += &format!("; {note}");
            }
            return Err(ApiError::new("unknown_job", message));
        };
        chosen.notes.extend(found.notes);
        // A sweep that began just as the job did has only what came before it.
        let start = chosen.start().checked_add(SignedDuration::from_micros(1));
        let start = start
            .unwrap_or(Timestamp::MAX)
            .max(since.unwrap_or(Timestamp::MIN));
        let end = chosen.end().into_iter().chain(until).min();
        Ok(Some(JobTarget {
            hosts: (chosen.hosts().parse()).map_err(QueryError::InvalidParameter)?,
            span: Span {
                since: Some(At::Time(start)),
                until: end.map_or(At::NEWEST, |end| At::Time(end.max(start))),
            },
            chosen,
        }))
    }

    fn runs(
        &self,
        archives: &[&dyn Archive],
        id: &str,
        since: Option<Timestamp>,
        until: Timestamp,
    ) -> Result<FoundJobs, ApiError> {
        if let Some(jobs) = &self.file {
            let mut runs = Runs::new(since.unwrap_or(Timestamp::MIN), until, Some(id));
            let meant = |job: &&Job| is_meant(id, &job.id, job.raw_id.as_deref());
            runs.extend(jobs.iter().filter(meant).cloned());
            return Ok(runs.into_found());
        }
        let records = Records::of(archives)?;
        if records.is_empty() {
            return Err(none_recorded());
        }
        if let Some(since) = since {
            return records.search(since, until, Some(id));
        }
        let mut found = FoundJobs::default();
        let newest = archives[0].newest_start()?.min(until);
        for days in DAYS_SEARCHED {
            let since = newest.checked_sub(DAY.saturating_mul(days));
            found = records.search(since.unwrap_or(Timestamp::MIN), until, Some(id))?;
            if !found.jobs.is_empty() {
                break;
            }
        }
        Ok(found)
    }
}

pub(super) fn none_recorded() -> ApiError {
    let message = "no jobs are recorded; run the agent with --jobs slurm or --jobs FILE, or give a command --jobs FILE";
    ApiError::new("unknown_job", message)
}

/// The `jobs` tables that a question can read.
struct Records {
    stores: Vec<Arc<Reader>>,
    /// An agent's running jobs, and those that ended lately.
    in_memory: Option<RecordBatch>,
}

impl Records {
    /// One agent of a site may poll the scheduler for all. So if the fabrics that are asked about have no
    /// jobs, those of the store's other fabrics count.
    fn of(archives: &[&dyn Archive]) -> Result<Records, ApiError> {
        let mut records = Records {
            stores: Vec::new(),
            in_memory: None,
        };
        for archive in archives {
            records.add(archive.store()?)?;
            let rows = archive
                .live()
                .map(|live| live.watcher.tables().last_rows(&JOBS));
            records.in_memory = rows.filter(|rows| rows.num_rows() > 0);
        }
        if let Some(dir) = archives[0].store_dir().filter(|_| records.is_empty()) {
            for fabric in store::fabrics(dir, None).unwrap_or_default() {
                records.add(Some(Arc::new(Reader::open(dir, Some(&fabric))?)))?;
            }
        }
        Ok(records)
    }

    fn add(&mut self, store: Option<Arc<Reader>>) -> Result<(), ApiError> {
        if let Some(store) = store
            && store.has_table(&JOBS)?
        {
            self.stores.push(store);
        }
        Ok(())
    }

    fn is_empty(&self) -> bool {
        self.stores.is_empty() && self.in_memory.is_none()
    }

    fn search(
        &self,
        since: Timestamp,
        until: Timestamp,
        id: Option<&str>,
    ) -> Result<FoundJobs, ApiError> {
        let mut all = Runs::new(since, until, id);
        for store in &self.stores {
            let mut runs = Runs::new(since, until, id);
            runs.read(store)?;
            all.merge(runs);
        }
        if let Some(rows) = &self.in_memory {
            all.add_rows(rows);
        }
        Ok(all.into_found())
    }
}

/// The last row of each run that overlaps a span. Its memory does not grow with the rows beyond the span.
struct Runs<'a> {
    since: Timestamp,
    until: Timestamp,
    id: Option<&'a str>,
    by_key: HashMap<RunKey, Job>,
    notes: Vec<String>,
}

impl<'a> Runs<'a> {
    fn new(since: Timestamp, until: Timestamp, id: Option<&'a str>) -> Runs<'a> {
        Runs {
            since,
            until,
            id,
            by_key: HashMap::new(),
            notes: Vec::new(),
        }
    }

    fn extend(&mut self, jobs: impl IntoIterator<Item = Job>) {
        for job in jobs {
            if job.overlaps(self.since, self.until) {
                self.by_key.insert(job.key(), job);
            } else {
                self.by_key.remove(&job.key());
            }
        }
    }

    fn add_rows(&mut self, rows: &RecordBatch) {
        self.extend(Job::of_rows(rows, |id, raw_id, start| {
            start <= self.until && self.id.is_none_or(|asked| is_meant(asked, id, raw_id))
        }));
    }

    /// Reads from the midnight before the span, which repeats the running jobs, until each has its end.
    fn read(&mut self, store: &Reader) -> Result<(), ApiError> {
        let midnight = Offset::UTC.to_datetime(self.since).date().in_tz("UTC");
        let mut from = midnight.map_or(Timestamp::MIN, |midnight| midnight.timestamp());
        let mut reach = Register::LATEST_ROW + DAY;
        loop {
            let to = self.until.checked_add(reach).ok();
            let to = to.filter(|&to| to < Timestamp::now());
            let last = to.unwrap_or(Timestamp::MAX);
            let coverage = store.visit_rows(&JOBS, from, last, |rows| self.add_rows(&rows))?;
            let damage = coverage.damaged.first();
            self.notes
                .extend(damage.map(|error| format!("jobs may be missing: {error}")));
            match to {
                Some(to) if self.by_key.values().any(|job| job.end.is_none()) => from = to,
                _ => return Ok(()),
            }
            reach = reach.saturating_mul(4);
        }
    }

    /// Of two fabrics' rows of one run, the one that knows more of its end counts.
    fn merge(&mut self, other: Runs<'_>) {
        let knowledge = |job: &Job| (job.end.is_some(), !job.end_is_estimate);
        for (key, job) in other.by_key {
            if (self.by_key.get(&key)).is_none_or(|own| knowledge(&job) > knowledge(own)) {
                self.by_key.insert(key, job);
            }
        }
        self.notes.extend(other.notes);
    }

    fn into_found(self) -> FoundJobs {
        FoundJobs {
            jobs: self.by_key.into_values().collect(),
            notes: self.notes,
        }
    }
}

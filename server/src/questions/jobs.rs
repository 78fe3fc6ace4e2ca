//! `jobs`: what each job's hosts sent, waited and lost. `jobs/runs`: what a job's id stands for.

use std::collections::{BTreeSet, HashSet};

use analyzers::HostList;
use analyzers::diagnose::counted;
use analyzers::jobs::{DayUsage, Job, Listing, Order, Placement, Usage};
use analyzers::query::{Page, Parameters, Span};
use arrow::array::RecordBatch;
use jiff::Timestamp;
use jiff::civil::Date;
use model::span::Block;
use model::table::{Value, picked};
use model::{At, notes};

use crate::jobs::{JobParameters, none_recorded};
use crate::span::SpanScan;
use crate::{ApiError, Archive, Question, fabrics};

struct Jobs {
    span: Span,
    jobs: JobParameters,
    hosts: Option<HostList>,
    order: Order,
    page: Page,
}

pub fn parse(given: &mut Parameters<'_>) -> Result<Box<dyn Question>, String> {
    Ok(Box::new(Jobs {
        span: given.span()?,
        jobs: JobParameters::parse(given)?,
        hosts: given.parsed("hosts")?,
        order: given.parsed("sort")?.unwrap_or_default(),
        page: given.page()?,
    }))
}

impl Question for Jobs {
    fn answer(&self, archive: &dyn Archive) -> Result<RecordBatch, ApiError> {
        self.answer_for_all(&[archive])
    }

    fn covers_every_fabric(&self) -> bool {
        true
    }

    fn answer_for_all(&self, archives: &[&dyn Archive]) -> Result<RecordBatch, ApiError> {
        let target = self.jobs.target(archives, self.span)?;
        let asked = target.as_ref().map_or(self.asked_span(), |of| of.span);
        let (since, until) = fabrics::bounds(archives, asked)?;
        // A running job that started after the newest sweep is listed too.
        let last = if asked.until == At::NEWEST {
            Timestamp::MAX
        } else {
            until
        };
        // A job's span begins just after its start, which may be its end too.
        let first = target.as_ref().map_or(since, |of| of.chosen.start());
        let found = self.jobs.during(archives, first, last)?;
        let found = found.ok_or_else(none_recorded)?;
        let placement = Placement::new(found.jobs);
        let all = 0..placement.jobs.len();
        let listed = match (&target, &self.hosts) {
            (Some(target), _) => {
                let runs: HashSet<_> = target.chosen.runs.iter().map(Job::key).collect();
                Vec::from_iter(all.filter(|&job| runs.contains(&placement.jobs[job].key())))
            }
            (_, Some(hosts)) => {
                let jobs = hosts.hosts().flat_map(|host| placement.jobs_on(host));
                Vec::from_iter(BTreeSet::from_iter(jobs))
            }
            _ => Vec::from_iter(all),
        };
        let span = Span {
            // Each fabric's own last hour could be another.
            since: asked
                .since
                .or((archives.len() > 1).then_some(At::Time(since))),
            until: asked.until,
        };
        let mut rows = fabrics::of_each(archives, |archive| {
            // The start of a job that is asked about is not beyond its span.
            let since = target.as_ref().filter(|_| self.span.since.is_none());
            let since = since.map(|target| target.chosen.start());
            Ok(of_fabric(archive, span, since, &placement, &listed)?.into())
        })?;
        if listed.is_empty() {
            let words = format!("no known job ran from {since:.0} to {until:.0}");
            rows = notes::add(notes::clear(rows), [words]);
        }
        let rows = self.order.sorted(&where_found(&rows, listed.len()));
        let chosen = target
            .into_iter()
            .flat_map(|of| of.chosen.notes.into_iter().skip(1));
        let rows = notes::add(rows, found.notes.into_iter().chain(chosen));
        Ok(self.page.cut(rows))
    }

    fn is_slow(&self) -> bool {
        true
    }
}

impl Jobs {
    /// A file's jobs are all listed unless the user gives a start.
    fn asked_span(&self) -> Span {
        let starts = self.jobs.file.iter().flatten().map(|job| job.start);
        let first = starts.min().filter(|_| self.span.until == At::NEWEST);
        Span {
            since: self.span.since.or(first.map(At::Time)),
            until: self.span.until,
        }
    }
}

/// Of each job's rows, those of the fabrics that have any of its hosts, or else the first. Each fabric has a
/// row for each of the `jobs`, in the same order.
fn where_found(rows: &RecordBatch, jobs: usize) -> RecordBatch {
    let [hosts, matched] = ["host_count", "matched_hosts"].map(|name| &rows[name]);
    let mut kept = Vec::new();
    let mut lacking = 0;
    for job in 0..jobs {
        let matched = |row: usize| Value::of(matched, row).number();
        let own = (job..rows.num_rows()).step_by(jobs);
        let found = Vec::from_iter(own.filter(|&row| matched(row) > 0.0));
        let all_matched: f64 = found.iter().map(|&row| matched(row)).sum();
        lacking += usize::from(all_matched < Value::of(hosts, job).number());
        kept.extend(found.is_empty().then_some(job));
        kept.extend(found);
    }
    let note = format!(
        "the sweeps have no adapter for some or all of the hosts of {}; matched_hosts counts the rest",
        counted(lacking, "job")
    );
    notes::add(picked(rows, kept), (lacking > 0).then_some(note))
}

/// A row for each of the `listed` jobs of `placement`. Those that began before `since`, or else before the
/// span, are said to reach beyond it.
pub fn of_fabric(
    archive: &dyn Archive,
    span: Span,
    since: Option<Timestamp>,
    placement: &Placement,
    listed: &[usize],
) -> Result<RecordBatch, ApiError> {
    let mut scan = SpanScan::open(archive, span)?;
    let mut usages = vec![Usage::default(); placement.jobs.len()];
    let dates = scan.reader.dates(scan.since, scan.until)?;
    for date in dates.into_iter().filter(|_| !listed.is_empty()) {
        let midnight = date
            .in_tz("UTC")
            .map_or(Timestamp::MIN, |of| of.timestamp());
        let next = date.tomorrow().and_then(|next| next.in_tz("UTC"));
        let next = next.map_or(Timestamp::MAX, |of| of.timestamp());
        let begun = listed.partition_point(|&job| placement.jobs[job].start <= next);
        let ran = |&job: &usize| placement.jobs[job].overlaps(midnight, next);
        let jobs = Vec::from_iter(listed[..begun].iter().copied().filter(ran));
        let day = scan.retrying(|scan| read_day(scan, date, placement, &jobs))?;
        day.finish(&mut usages);
    }
    let listing = Listing {
        placement,
        jobs: listed,
        usages: &usages,
        since: since.unwrap_or(scan.since),
        until: if span.until == At::NEWEST {
            Timestamp::MAX
        } else {
            scan.until
        },
    };
    let rows = listing.rows();
    let own = Vec::from_iter(notes::of(&rows).map(str::to_owned));
    Ok(notes::add(
        notes::clear(rows),
        scan.notes().into_iter().chain(own),
    ))
}

/// `None` if a file could not be read.
fn read_day(
    scan: &mut SpanScan,
    date: Date,
    placement: &Placement,
    jobs: &[usize],
) -> Result<Option<DayUsage>, ApiError> {
    let cuts = DayUsage::cuts(placement, jobs);
    let day = scan.reader.plan(date, scan.since..=scan.until, &cuts)?;
    scan.check_limit(scan.coverage.periods(), &day)?;
    let last = day.periods.last().map(|period| period.last_sweep);
    let first = day.periods.first().map(|period| period.first_sweep);
    let mut outlines = Vec::new();
    for sweep in [last, first]
        .into_iter()
        .flatten()
        .filter(|_| !jobs.is_empty())
    {
        let outline = scan.reader.outline(date, sweep);
        outlines.extend(scan.reader.unless_damaged(outline)?);
    }
    let usage = DayUsage::new(placement, jobs, &day.periods, &outlines);
    if let Some(wanted) = usage.wanted() {
        let mut adding = vec![|block: &Block| usage.add(block); scan.threads];
        if !scan.reader.read(&day, &wanted, &mut adding)? {
            return Ok(None);
        }
    }
    scan.coverage.add(&day);
    Ok(Some(usage))
}

struct Runs {
    span: Span,
    jobs: JobParameters,
}

pub fn parse_runs(given: &mut Parameters<'_>) -> Result<Box<dyn Question>, String> {
    let jobs = JobParameters::parse(given)?;
    if jobs.id.is_none() {
        return Err("jobs/runs needs a job".to_owned());
    }
    Ok(Box::new(Runs {
        span: given.span()?,
        jobs,
    }))
}

impl Question for Runs {
    fn answer(&self, archive: &dyn Archive) -> Result<RecordBatch, ApiError> {
        let target = self.jobs.target(&[archive], self.span)?;
        let chosen = target.expect("a job is given").chosen;
        Ok(notes::add(Job::rows(&chosen.runs), chosen.notes))
    }
}

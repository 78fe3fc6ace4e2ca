//! Adds up a span's samples into one image, or into one for each step of it.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use analyzers::query::{QueryError, Span};
use jiff::{SignedDuration, Timestamp};
use mad_codec::Guid;
use model::span::{Block, Outline, Period, Wanted};
use model::{At, Samples, SweepInfo};
use store::{Day, SpanCoverage, SpanReader, Sums};

use super::{ApiError, Archive};

const MOST_STEPS: i128 = 10_000;
/// The sums of so many ports, times steps, are in memory at once.
const MOST_SUMS: usize = 1 << 20;
/// A reading is begun again when a file turns out to be damaged or deleted.
const ATTEMPTS: usize = 5;

/// A span that is being read.
pub(super) struct SpanScan {
    pub reader: SpanReader,
    pub since: Timestamp,
    pub until: Timestamp,
    pub threads: usize,
    asked: Span,
    /// The most sweeps and rollups that may be read.
    limit: usize,
    pub coverage: SpanCoverage,
}

/// The sweeps of one step.
#[derive(Clone, Copy)]
pub(super) struct Step {
    /// The multiple of the step's length at which it begins, or else the same as `since`.
    pub start: Timestamp,
    /// The start of its first sweep.
    pub since: Timestamp,
    /// The start of its last sweep.
    pub until: Timestamp,
    pub first_sweep: u64,
    pub sweeps: usize,
    longest_period_us: i64,
}

impl Step {
    fn add(&mut self, period: &Period) {
        self.since = self.since.min(period.since);
        self.until = self.until.max(period.until);
        self.first_sweep = self.first_sweep.min(period.first_sweep);
        self.sweeps += period.sweeps;
        self.longest_period_us = self.longest_period_us.max(period.longest_period_us);
    }

    /// The image of the step, which goes by its first sweep as a rollup does.
    pub fn image(&self, outline: &Outline, samples: Samples) -> model::Image {
        model::Image {
            info: SweepInfo {
                id: self.first_sweep,
                started: self.since,
                duration_us: self.until.duration_since(self.since).as_micros() as i64,
                period_us: self.longest_period_us,
                ..outline.info.clone()
            },
            topology: outline.topology.clone(),
            groups: outline.groups.clone(),
            scoring: outline.scoring,
            samples,
        }
    }
}

/// The sums of some neighbouring steps.
pub(super) struct Summed {
    pub sums: Sums,
    /// `None` for a step without a sweep.
    pub steps: Vec<Option<Step>>,
}

/// The nodes of one topology whose samples are needed.
pub(super) type NodesOf<'a> = &'a dyn Fn(&Outline) -> BTreeSet<Guid>;

impl SpanScan {
    pub fn open(archive: &dyn Archive, asked: Span) -> Result<SpanScan, ApiError> {
        let (since, until) = archive.bounds(asked)?;
        let holdings = archive.holdings(since, until)?;
        let threads = holdings.store.as_ref().map_or(1, |store| store.threads());
        Ok(SpanScan {
            reader: SpanReader::new(holdings.store, holdings.in_memory),
            since,
            until,
            threads,
            asked,
            limit: archive.read_limit()?,
            coverage: SpanCoverage::default(),
        })
    }

    /// The outline of the span's last sweep. It fails if there is none.
    pub fn last_outline(&mut self, archive: &dyn Archive) -> Result<Outline, ApiError> {
        let (since, until) = (self.since, self.until);
        for date in self.reader.dates(since, until)?.into_iter().rev() {
            let day = self.reader.plan(date, since..=until, &[])?;
            if let Some(last) = day.periods.last() {
                return Ok(self.reader.outline(date, last.last_sweep)?);
            }
        }
        if let Some(damage) = self.reader.damage() {
            return Err(ApiError::failed(damage));
        }
        let mut message = format!("no sweep or rollup began from {since:.0} to {until:.0}");
        let newest = archive.newest_start()?;
        let extent = archive.store()?.map(|store| store.extent()).transpose()?;
        message += &match extent.flatten() {
            _ if newest < since => format!("; the newest is of {newest:.0}"),
            Some(extent) if extent.since > until => {
                format!("; the oldest is of {:.0}", extent.since)
            }
            _ => "; make the span longer".to_owned(),
        };
        Err(QueryError::UnknownImage(message).into())
    }

    /// Fails if an agent would have to read too much. `read` are the periods before this day's.
    pub fn check_limit(&self, read: usize, day: &Day) -> Result<(), ApiError> {
        if read + day.periods.len() <= self.limit {
            return Ok(());
        }
        let message = format!(
            "an agent reads at most {} sweeps or rollups of this fabric at once; shorten the span, \
             have it make rollups with --rollup, or use --store",
            self.limit
        );
        Err(QueryError::InvalidParameter(message).into())
    }

    /// Calls `attempt` until it has read all that it planned to.
    pub fn retrying<T>(
        &mut self,
        mut attempt: impl FnMut(&mut SpanScan) -> Result<Option<T>, ApiError>,
    ) -> Result<T, ApiError> {
        for _ in 0..ATTEMPTS {
            if let Some(done) = attempt(self)? {
                return Ok(done);
            }
        }
        Err(ApiError::failed(
            "the store's files kept changing while they were read; try again",
        ))
    }

    /// The starts of the steps, which are multiples of `every` so that rollups fit into them.
    fn starts(&self, every: Option<SignedDuration>) -> Result<Vec<Timestamp>, ApiError> {
        let Some(every) = every else {
            return Ok(vec![self.since]);
        };
        let length = every.as_nanos();
        let first = self.since.as_nanosecond().div_euclid(length);
        let last = self.until.as_nanosecond().div_euclid(length);
        if last - first >= MOST_STEPS {
            let message = format!(
                "steps of {every:#} make more than {MOST_STEPS} of this span; make them longer"
            );
            return Err(QueryError::InvalidParameter(message).into());
        }
        let start = |step: i128| Timestamp::from_nanosecond(step * length).unwrap_or(self.since);
        Ok((first..=last).map(start).collect())
    }

    /// Hands over the sums of the span's steps, oldest first. With `nodes_of`, only those nodes are read,
    /// and `wanted.nodes` grows by each that it names.
    pub fn sum(
        &mut self,
        every: Option<SignedDuration>,
        ports: usize,
        wanted: &mut Wanted,
        nodes_of: Option<NodesOf<'_>>,
        mut each: impl FnMut(&mut SpanScan, &Wanted, Summed) -> Result<(), ApiError>,
    ) -> Result<(), ApiError> {
        let starts = self.starts(every)?;
        let steps_at_once = (MOST_SUMS / ports.max(1)).max(1);
        let mut rest = &starts[..];
        while !rest.is_empty() {
            let (starts, later) = rest.split_at(steps_at_once.min(rest.len()));
            let end = later
                .first()
                .map(|&next| next - SignedDuration::from_nanos(1));
            let times = starts[0].max(self.since)..=end.unwrap_or(self.until);
            let mut summed =
                self.retrying(|scan| scan.sum_steps(times.clone(), starts, wanted, nodes_of))?;
            for step in summed
                .steps
                .iter_mut()
                .flatten()
                .filter(|_| every.is_none())
            {
                step.start = step.since;
            }
            each(self, wanted, summed)?;
            rest = later;
        }
        Ok(())
    }

    /// `None` if a file could not be read.
    fn sum_steps(
        &mut self,
        times: RangeInclusive<Timestamp>,
        starts: &[Timestamp],
        wanted: &mut Wanted,
        nodes_of: Option<NodesOf<'_>>,
    ) -> Result<Option<Summed>, ApiError> {
        let mut all_sums = Vec::from_iter((0..self.threads).map(|_| Sums::new(starts.len())));
        let mut steps: Vec<Option<Step>> = vec![None; starts.len()];
        let mut coverage = self.coverage.clone();
        let mut is_whole = true;
        let dates = self.reader.dates(*times.start(), *times.end())?;
        for date in dates.into_iter().rev() {
            let day = self.reader.plan(date, times.clone(), starts)?;
            self.check_limit(coverage.periods(), &day)?;
            coverage.add(&day);
            let mut step_of = Vec::new();
            for period in &day.periods {
                let position = starts.partition_point(|&start| start <= period.since) - 1;
                step_of.push(position);
                let step = steps[position].get_or_insert(Step {
                    start: starts[position],
                    since: period.since,
                    until: period.until,
                    first_sweep: period.first_sweep,
                    sweeps: 0,
                    longest_period_us: 0,
                });
                step.add(period);
            }
            // A port stays in the topology for a day after its link has gone, so a look each day finds all.
            if let Some((first, nodes_of)) = day.periods.first().zip(nodes_of) {
                let outline = self.reader.outline(date, first.first_sweep);
                let outline = self.reader.unless_damaged(outline)?;
                let nodes = wanted.nodes.get_or_insert_default();
                nodes.extend(outline.iter().flat_map(nodes_of));
            }
            let (day, step_of) = (&day, &step_of);
            let adding = (all_sums.iter_mut())
                .map(|sums| move |block: &Block| sums.add(block, day, step_of));
            is_whole &= self.reader.read(day, wanted, &mut Vec::from_iter(adding))?;
        }
        if !is_whole {
            return Ok(None);
        }
        self.coverage = coverage;
        let mut sums = all_sums.pop().expect("there is at least one thread");
        for other in all_sums {
            sums.absorb(other);
        }
        Ok(Some(Summed { sums, steps }))
    }

    /// What was read, and what was missing.
    pub fn notes(self) -> Vec<String> {
        let since = self.asked.since.map(|_| self.since);
        let until = (self.asked.until != At::NEWEST).then_some(self.until);
        let mut notes = self.coverage.notes(since, until);
        notes.extend(self.reader.damage());
        notes
    }
}

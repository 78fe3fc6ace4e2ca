//! `pa/QUERY` over a span, or for a job.

use analyzers::diagnose::{counted, parse_duration};
use analyzers::query::{
    Call, HostScope, Mode, Page, Parameters, Pick, Query, QueryError, Request, Span,
};
use arrow::array::{ArrayRef, RecordBatch};
use jiff::SignedDuration;
use mad_codec::CounterSet;
use model::span::{Outline, Wanted};
use model::table::{Cell, Value, sorted_by_key, stacked, with_column};
use model::{At, Image, notes};

use crate::fabrics::{self, Share};
use crate::jobs::JobParameters;
use crate::span::{NodesOf, SpanScan, Step};
use crate::{ApiError, Archive, Question};

/// An answer with more rows than this is refused.
const MOST_ROWS: usize = 5_000_000;

struct PaSpan {
    request: Request,
    span: Span,
    every: Option<SignedDuration>,
    jobs: JobParameters,
}

/// A query about one image, of a job's hosts.
struct PaOfJob {
    request: Request,
    /// Without it, the image is the job's last.
    pick: Option<Pick>,
    jobs: JobParameters,
}

/// The length of a span's steps.
pub(super) fn every(given: &mut Parameters<'_>) -> Result<Option<SignedDuration>, String> {
    given.text("every")?.map(parse_duration).transpose()
}

/// `None` if `call` is about one image, and about no job.
pub(super) fn parse(
    given: &mut Parameters<'_>,
    call: &Call,
) -> Result<Option<Box<dyn Question>>, String> {
    let (request, pick) = match call {
        Call::Ask(request, pick) if request.takes_hosts() => (request.clone(), *pick),
        _ => return Ok(None),
    };
    let has_span = ["since", "until", "every"].iter().any(|key| given.has(key));
    let has_image = ["at", "frozen", "step"].iter().any(|key| given.has(key));
    let jobs = JobParameters::parse_for_one(given)?;
    if request.takes_a_span() {
        let span = given.span()?;
        let every = match request.query {
            Query::Focus(_) | Query::Filter { .. } => None,
            _ => every(given)?,
        };
        if has_span && has_image {
            return Err("at, frozen and step name one image; leave them out of a span".to_owned());
        }
        if has_span || jobs.id.is_some() && !has_image {
            return Ok(Some(Box::new(PaSpan {
                request,
                span,
                every,
                jobs,
            })));
        }
    } else if has_span && request.mode().is_some() {
        return Err("raw values and totals are not of a span; leave out mode".to_owned());
    }
    if jobs.id.is_none() {
        return Ok(None);
    }
    let is_of_now = request.mode() == Some(Mode::Totals);
    Ok(Some(Box::new(PaOfJob {
        request,
        pick: (has_image || is_of_now).then_some(pick),
        jobs,
    })))
}

impl Question for PaOfJob {
    fn answer(&self, archive: &dyn Archive) -> Result<RecordBatch, ApiError> {
        let any_time = Span {
            since: None,
            until: At::NEWEST,
        };
        let job = self.jobs.target(&[archive], any_time)?;
        let job = job.expect("a job is given");
        let mut request = self.request.clone();
        request.hosts = Some(HostScope::new(job.hosts));
        let pick = self.pick.unwrap_or(Pick::at(job.span.until));
        let rows = Call::Ask(request, pick).answer(archive)?;
        Ok(notes::add(rows, job.chosen.notes))
    }
}

impl Question for PaSpan {
    fn answer(&self, archive: &dyn Archive) -> Result<RecordBatch, ApiError> {
        self.answer_for_all(&[archive])
    }

    fn covers_every_fabric(&self) -> bool {
        true
    }

    fn answer_for_all(&self, archives: &[&dyn Archive]) -> Result<RecordBatch, ApiError> {
        let Some(job) = self.jobs.target(archives, self.span)? else {
            return of_span(archives, &self.request, self.span, self.every);
        };
        let mut request = self.request.clone();
        request.hosts = Some(HostScope::new(job.hosts));
        let rows = of_span(archives, &request, job.span, self.every)?;
        Ok(notes::add(rows, job.chosen.notes))
    }

    fn is_slow(&self) -> bool {
        true
    }
}

/// The answer to a request about a span, or with `every` about each step of it.
pub fn of_span(
    archives: &[&dyn Archive],
    request: &Request,
    span: Span,
    every: Option<SignedDuration>,
) -> Result<RecordBatch, ApiError> {
    let page = request.page;
    // Any fabric may have all the rows up to the page's end.
    let mut request = request.clone();
    request.page = Page {
        start: 0,
        limit: page.limit.map(|limit| limit.saturating_add(page.start)),
    };
    let mut rows = fabrics::of_each(archives, |archive| {
        of_fabric(archive, request.clone(), span, every)
    })?;
    if archives.len() > 1 {
        rows = request.ranked(&rows);
        if every.is_some() {
            rows = sorted_by_key(&rows, |row| Value::of(&rows["ts"], row).number());
        }
    }
    Ok(page.cut(rows))
}

fn of_fabric(
    archive: &dyn Archive,
    request: Request,
    span: Span,
    every: Option<SignedDuration>,
) -> Result<Share, ApiError> {
    let mut scan = SpanScan::open(archive, span)?;
    let last = scan.last_outline(archive)?;
    request.check_members(&last.groups)?;
    let nodes_of = |outline: &Outline| request.nodes(&outline.topology);
    let nodes_of: Option<NodesOf<'_>> = request.is_narrow().then_some(&nodes_of);
    let mut wanted = Wanted {
        counters: request.counters(),
        nodes: nodes_of.map(|nodes_of| nodes_of(&last)),
        lanes: request.needs_lanes(),
    };
    let is_read = |key: &&model::PortKey| {
        (wanted.nodes.as_ref()).is_none_or(|nodes| nodes.contains(&key.guid))
    };
    let ports = last.topology.keys().iter().filter(is_read).count();

    let mut answers = Answers::default();
    scan.sum(
        every,
        ports,
        &mut wanted,
        nodes_of,
        |scan, wanted, summed| {
            let outline = scan.reader.span_outline(&last, &summed.sums)?;
            let mut request = request.clone();
            if let Some(HostScope {
                former_adapters, ..
            }) = &mut request.hosts
            {
                *former_adapters = wanted.nodes.clone().unwrap_or_default();
            }
            answers.note_unmatched(&request, &outline);
            let samples_of = summed.sums.by_step(outline.topology.keys());
            for (position, step) in summed.steps.iter().enumerate() {
                if let Some(step) = step {
                    let image = step.image(&outline, samples_of(position));
                    answers.add(&request, step, &image)?;
                }
            }
            Ok(())
        },
    )?;
    answers.finish(scan.notes())
}

/// The answers of a span's steps.
#[derive(Default)]
struct Answers {
    batches: Vec<RecordBatch>,
    rows: usize,
    notes: Vec<String>,
    /// The hosts that no step has had. `None` before the first.
    unmatched: Option<Vec<String>>,
    /// The most ports of one step whose counts may be too small.
    doubtful_ports: usize,
    /// Why a step had no answer.
    refusal: Option<QueryError>,
}

impl Answers {
    fn note_unmatched(&mut self, request: &Request, outline: &Outline) {
        if let Some(hosts) = &request.hosts {
            let unmatched = hosts.matched(&outline.topology).unmatched;
            let so_far = self.unmatched.get_or_insert_with(|| unmatched.clone());
            so_far.retain(|host| unmatched.binary_search(host).is_ok());
        }
    }

    fn add(&mut self, request: &Request, step: &Step, image: &Image) -> Result<(), ApiError> {
        let mut rows = match request.answer(image) {
            Ok(rows) => rows,
            // Another step may have the port.
            Err(error @ (QueryError::UnknownPort(_) | QueryError::UnknownHosts(_))) => {
                self.refusal = Some(error);
                return Ok(());
            }
            Err(error) => return Err(error.into()),
        };
        for note in notes::of(&rows) {
            if !self.notes.iter().any(|known| known == note) {
                self.notes.push(note.to_owned());
            }
        }
        let samples = &image.samples;
        let flags = samples
            .cleared
            .values()
            .iter()
            .zip(samples.saturated.values());
        let flags = flags.map(|(cleared, saturated)| CounterSet((cleared | saturated) as u64));
        let counters = request.counters();
        let doubtful = flags.filter(|&flags| !(flags & counters).is_empty());
        self.doubtful_ports = self.doubtful_ports.max(doubtful.count());

        let count = rows.num_rows();
        let columns = [
            ("ts", repeated(step.start, count)),
            ("since", repeated(step.since, count)),
            ("until", repeated(step.until, count)),
            ("sweeps", repeated(step.sweeps, count)),
        ];
        for (name, column) in columns {
            rows = with_column(&rows, name, column);
        }
        self.rows += count;
        if self.rows > MOST_ROWS {
            let message = format!(
                "the answer has more than {MOST_ROWS} rows; make the steps longer, or ask about fewer ports"
            );
            return Err(QueryError::InvalidParameter(message).into());
        }
        self.batches.push(rows);
        Ok(())
    }

    fn finish(self, mut notes: Vec<String>) -> Result<Share, ApiError> {
        if self.batches.is_empty() {
            let nothing =
                || ApiError::failed(format!("nothing could be read: {}", notes.join("; ")));
            return Err(self.refusal.map_or_else(nothing, ApiError::from));
        }
        notes.extend(self.notes);
        if self.doubtful_ports > 0 {
            notes.push(format!(
                "counters of {} were cleared or stuck at their maximum, so those sums may be too small",
                counted(self.doubtful_ports, "port")
            ));
        }
        Ok(Share {
            rows: notes::add(notes::clear(stacked(&self.batches)), notes),
            unmatched: self.unmatched.unwrap_or_default(),
        })
    }
}

fn repeated<C: Cell + Copy>(value: C, rows: usize) -> ArrayRef {
    C::array(std::iter::repeat_n(value, rows).map(Cell::value))
}

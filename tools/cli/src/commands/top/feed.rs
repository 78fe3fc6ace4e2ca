//! Fetches what the screens show.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use analyzers::query::{Call, Survey};
use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use jiff::{SignedDuration, Timestamp};
use model::table::Table;
use model::{At, Image, PortKey};
use server::ApiError;
use tracing::subscriber::{NoSubscriber, with_default};

use crate::commands::diagnose::row::{Row, rows};
use crate::commands::pa::source::Opened;

/// The links of a focus list.
const FOCUS_ROWS: usize = 200;
/// An answer that takes longer than this is said to be on its way.
const PATIENCE: Duration = Duration::from_millis(400);

/// A thread that answers one question at a time. Those that were overtaken meanwhile are never asked.
pub struct Feed<Q, A> {
    questions: mpsc::Sender<Q>,
    answers: mpsc::Receiver<Result<A, ApiError>>,
    asked: Option<Q>,
    is_busy: bool,
    /// When it last began or ended an answer.
    since: Instant,
}

impl<Q: Clone + PartialEq + Send + 'static, A: Send + 'static> Feed<Q, A> {
    pub fn spawn(
        mut answer: impl FnMut(&Q) -> Result<A, ApiError> + Send + 'static,
    ) -> std::io::Result<Self> {
        let ((questions, asked), (reply, answers)) = (mpsc::channel(), mpsc::channel());
        let serve = move || {
            asked
                .iter()
                .try_for_each(|question| reply.send(answer(&question)))
                .is_ok()
        };
        // A line of log would tear the screen.
        std::thread::Builder::new()
            .name("feed".into())
            .spawn(|| with_default(NoSubscriber::new(), serve))?;
        Ok(Feed {
            questions,
            answers,
            asked: None,
            is_busy: false,
            since: Instant::now(),
        })
    }

    /// Asks if the question is new or its answer older than `refresh`. Gives the answer once it has come.
    pub fn ask(&mut self, question: Q, refresh: Duration) -> Option<Result<A, ApiError>> {
        let is_new = self.asked.as_ref() != Some(&question);
        if let Ok(answer) = self.answers.try_recv() {
            (self.is_busy, self.since) = (false, Instant::now());
            return Some(answer).filter(|_| !is_new);
        }
        if !self.is_busy && (is_new || self.since.elapsed() >= refresh) {
            _ = self.questions.send(question.clone());
            (self.asked, self.is_busy, self.since) = (Some(question), true, Instant::now());
        }
        None
    }

    pub fn is_late(&self) -> bool {
        self.is_busy && self.since.elapsed() > PATIENCE
    }
}

/// A link's ends, with their names.
pub type Link = Vec<(PortKey, String)>;

#[derive(Clone, Debug, PartialEq)]
pub enum View {
    Summary,
    Findings,
    Groups {
        group: String,
    },
    Heat {
        select: &'static str,
        by_value: bool,
        start: usize,
        limit: usize,
    },
    Focus {
        select: &'static str,
        group: String,
    },
    Link(Link),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Want {
    pub at: At,
    pub view: View,
}

#[derive(Clone)]
pub struct Shown {
    pub view: View,
    /// The row of `pa image`.
    pub image: RecordBatch,
    /// The view's answers, in the order in which [`Fetcher::tables`] asks.
    pub tables: Vec<RecordBatch>,
}

impl Shown {
    pub fn image(&self) -> Row<'_> {
        Row(&self.image, 0)
    }

    pub fn started(&self) -> Timestamp {
        self.image().time("ts").unwrap_or_default()
    }

    pub fn period(&self) -> SignedDuration {
        SignedDuration::from_micros(
            self.image()
                .number("period_us")
                .map_or(1, |us| us.clamp(1.0, 1e11) as i64),
        )
    }

    /// A time among the `count` sweeps up to this one, and before their starts.
    pub fn sweeps_ago(&self, count: i32) -> Timestamp {
        earlier(self.started(), self.period() * count - self.period() / 2)
    }
}

pub fn earlier(time: Timestamp, by: SignedDuration) -> Timestamp {
    time.checked_sub(by).unwrap_or(time)
}

/// The span that the findings or a link's trails are of.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// Which of the lengths on offer it has.
    pub choice: usize,
    pub since: Timestamp,
    pub until: Timestamp,
    /// It moves on with the newest sweep.
    pub follows: bool,
}

/// Moving on is no new question, or an answer that takes longer than a sweep would never be shown.
impl PartialEq for Window {
    fn eq(&self, other: &Window) -> bool {
        let key = |of: &Window| (of.choice, (!of.follows).then_some(of.until));
        key(self) == key(other)
    }
}

pub fn findings(source: &Opened, window: &Window) -> Result<RecordBatch, ApiError> {
    source.survey(
        "diagnose",
        &parameters(&[("since", &window.since), ("until", &window.until)]),
    )
}

/// The recent past of a link's ends. On a large fabric it takes seconds, so no screen waits for it.
#[derive(Clone)]
pub struct Trails {
    pub link: Link,
    pub window: Window,
    pub ends: Vec<RecordBatch>,
}

impl Trails {
    /// Asking only for what `known` lacks keeps an agent from going to its store for each sweep.
    pub fn fetch(
        source: &Opened,
        (link, window): &(Link, Window),
        known: Option<&Trails>,
    ) -> Result<Trails, ApiError> {
        let known = known.filter(|known| known.link == *link);
        let end = |(at, (key, _)): (usize, &(PortKey, String))| {
            trail(source, *key, window, known.map(|known| &known.ends[at]))
        };
        let ends = link.iter().enumerate().map(end).collect::<Result<_, _>>()?;
        Ok(Trails {
            link: link.clone(),
            window: *window,
            ends,
        })
    }
}

fn trail(
    source: &Opened,
    PortKey { guid, port }: PortKey,
    &Window { since, until, .. }: &Window,
    known: Option<&RecordBatch>,
) -> Result<RecordBatch, ApiError> {
    let history = |since: Timestamp| {
        let asked = parameters(&[
            ("guid", &guid),
            ("port", &port),
            ("since", &since),
            ("until", &until),
        ]);
        or_empty(source.survey("history", &asked))
    };
    let known = known.and_then(|trail| Some((trail, rows(trail).next_back()?.time("ts")?)));
    let Some((trail, last)) = known.filter(|(_, last)| (since..=until).contains(last)) else {
        return history(since);
    };
    let gone = rows(trail)
        .take_while(|row| row.time("ts") < Some(since))
        .count();
    let parts = [
        trail.slice(gone, trail.num_rows() - 1 - gone),
        history(last)?,
    ];
    match parts[0].schema() == parts[1].schema() {
        true => concat_batches(trail.schema_ref(), &parts).or_else(|_| history(since)),
        false => history(since),
    }
}

/// A port that has left the topology has no rows.
fn or_empty(answer: Result<RecordBatch, ApiError>) -> Result<RecordBatch, ApiError> {
    match answer {
        Err(error) if error.code == "unknown_port" => Ok(Table::<()>::new(&[]).finish()),
        answer => answer,
    }
}

fn parameters(pairs: &[(&str, &dyn ToString)]) -> Vec<(String, String)> {
    pairs
        .iter()
        .map(|(key, value)| ((*key).to_owned(), value.to_string()))
        .collect()
}

pub struct Fetcher {
    source: Arc<Opened>,
    /// A store's image, which is costly to decode, and what it was asked for by.
    decoded: Option<(At, Image)>,
    last: Option<Shown>,
}

impl Fetcher {
    pub fn new(source: Arc<Opened>) -> Fetcher {
        Fetcher {
            source,
            decoded: None,
            last: None,
        }
    }

    pub fn fetch(&mut self, want: &Want) -> Result<Shown, ApiError> {
        if let Opened::Store(stored) = &*self.source {
            let newest = if want.at == At::NEWEST {
                stored.0.extent()?
            } else {
                None
            };
            let at = newest.map_or(want.at, |extent| At::Sweep(extent.last_sweep));
            if self
                .decoded
                .as_ref()
                .is_none_or(|(decoded, _)| *decoded != at)
            {
                self.decoded = Some((at, stored.image(at)?));
            }
        }
        let image = self.ask("image", &[("at", &want.at)])?;
        if let Some(last) = self
            .last
            .as_ref()
            .filter(|last| last.view == want.view && last.image == image)
        {
            return Ok(last.clone());
        }
        let mut shown = Shown {
            view: want.view.clone(),
            image,
            tables: Vec::new(),
        };
        shown.tables = self.tables(&shown)?;
        Ok(self.last.insert(shown).clone())
    }

    fn tables(&self, shown: &Shown) -> Result<Vec<RecordBatch>, ApiError> {
        let sweep = shown.image().raw_text("sweep");
        let at: (&str, &dyn ToString) = ("at", &sweep);
        Ok(match &shown.view {
            View::Summary => vec![self.ask("traffic", &[at])?, self.ask("errors", &[at])?],
            View::Findings => Vec::new(),
            View::Groups { group } => {
                let groups = self.ask("groups", &[at])?;
                // A past image has the groups of its time.
                let group = if rows(&groups).any(|row| row.raw_text("group") == *group) {
                    group.as_str()
                } else {
                    "All"
                };
                let of_group = |query| self.ask(query, &[at, ("group", &group)]);
                vec![of_group("traffic")?, of_group("errors")?, groups]
            }
            View::Heat {
                select,
                by_value,
                start,
                limit,
            } => {
                let order = if *by_value { "value" } else { "name" };
                let asked = parameters(&[
                    at,
                    ("select", select),
                    ("order", &order),
                    ("start", start),
                    ("limit", limit),
                ]);
                match (Survey::parse("heat", &asked)?, &self.decoded) {
                    (Survey::Heat(_, heat), Some((_, image))) => vec![heat.answer(image)],
                    _ => vec![self.source.survey("heat", &asked)?],
                }
            }
            View::Focus { select, group } => {
                vec![self.ask(
                    "focus",
                    &[
                        at,
                        ("select", select),
                        ("group", group),
                        ("limit", &FOCUS_ROWS),
                    ],
                )?]
            }
            View::Link(ends) => {
                let of_end = |query, (key, _): &(PortKey, String)| {
                    or_empty(self.ask(query, &[at, ("guid", &key.guid), ("port", &key.port)]))
                };
                let counters = ends.iter().map(|end| of_end("counters", end));
                [of_end("links", &ends[0])]
                    .into_iter()
                    .chain(counters)
                    .collect::<Result<_, _>>()?
            }
        })
    }

    /// A `pa` query about one image, which for a store is the decoded one.
    fn ask(&self, query: &str, pairs: &[(&str, &dyn ToString)]) -> Result<RecordBatch, ApiError> {
        let parameters = parameters(pairs);
        match (
            &*self.source,
            &self.decoded,
            Call::parse(query, &parameters)?,
        ) {
            (Opened::Agent(client), ..) => client.pa(query, &parameters),
            (_, Some((_, image)), Call::Ask(request, _)) => Ok(request.answer(image)?),
            _ => unreachable!("top only reads, and decodes a store's image first"),
        }
    }
}

//! Fetches what the screens show.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use jiff::{SignedDuration, Timestamp};
use model::table::Table;
use model::{At, PortKey};
use server::{ApiError, Source};
use tracing::subscriber::{NoSubscriber, with_default};

use super::scope::Scope;
use crate::row::{Row, rows};
use crate::source::Ask;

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
        search: String,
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

/// A job's findings are those from its start on.
pub fn findings(source: &Source, window: &Window, scope: &Scope) -> Result<RecordBatch, ApiError> {
    Ask::new("diagnose")
        .with(
            "since",
            scope
                .start
                .map_or(window.since, |start| start.min(window.until)),
        )
        .optional("hosts", &scope.hosts)
        .optional("jobs", &scope.jobs)
        .optional("until", (!window.follows).then_some(window.until))
        .send(source)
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
        source: &Source,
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
    source: &Source,
    PortKey { guid, port }: PortKey,
    &Window { since, until, .. }: &Window,
    known: Option<&RecordBatch>,
) -> Result<RecordBatch, ApiError> {
    let history = |since: Timestamp| {
        let ask = Ask::new("history")
            .with("guid", guid)
            .with("port", port)
            .with("since", since)
            .with("until", until);
        or_empty(ask.send(source))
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
    if parts[0].schema() == parts[1].schema() {
        concat_batches(trail.schema_ref(), &parts).or_else(|_| history(since))
    } else {
        history(since)
    }
}

/// A port that has left the topology has no rows.
fn or_empty(answer: Result<RecordBatch, ApiError>) -> Result<RecordBatch, ApiError> {
    match answer {
        Err(error) if error.code == "unknown_port" => Ok(Table::<()>::new(&[]).finish()),
        answer => answer,
    }
}

pub struct Fetcher {
    source: Arc<Source>,
    /// The statistics and the focus lists are of these alone.
    hosts: Option<String>,
    last: Option<Shown>,
}

impl Fetcher {
    pub fn new(source: Arc<Source>, hosts: Option<String>) -> Fetcher {
        Fetcher {
            source,
            hosts,
            last: None,
        }
    }

    pub fn fetch(&mut self, want: &Want) -> Result<Shown, ApiError> {
        let image = Ask::new("pa/image")
            .with("at", want.at)
            .send(&self.source)?;
        if let Some(last) = &self.last
            && last.view == want.view
            && last.image == image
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
        let source = &*self.source;
        let sweep = shown.image().raw_text("sweep");
        let ask = |path: &str| Ask::new(path).with("at", &sweep);
        let of_hosts = |path: &str| ask(path).optional("hosts", &self.hosts);
        Ok(match &shown.view {
            View::Summary => vec![
                of_hosts("pa/traffic").send(source)?,
                of_hosts("pa/errors").send(source)?,
            ],
            View::Findings => Vec::new(),
            View::Groups { group } => {
                let groups = ask("pa/groups").send(source)?;
                // A past image has the groups of its time.
                let group = if rows(&groups).any(|row| row.raw_text("group") == *group) {
                    group.as_str()
                } else {
                    "All"
                };
                let of_group = |path| of_hosts(path).with("group", group).send(source);
                vec![of_group("pa/traffic")?, of_group("pa/errors")?, groups]
            }
            View::Heat {
                select,
                by_value,
                search,
                start,
                limit,
            } => {
                let heat = ask("heat")
                    .with("select", select)
                    .with("order", if *by_value { "value" } else { "name" })
                    .optional("search", (!search.is_empty()).then_some(search))
                    .with("start", start)
                    .with("limit", limit);
                vec![heat.send(source)?]
            }
            View::Focus { select, group } => {
                let focus = of_hosts("pa/focus")
                    .with("select", select)
                    .with("group", group)
                    .with("limit", FOCUS_ROWS);
                vec![focus.send(source)?]
            }
            View::Link(ends) => {
                let of_port = |path, key: PortKey| {
                    let ask = ask(path).with("guid", key.guid).with("port", key.port);
                    or_empty(ask.send(source))
                };
                let mut tables = vec![of_port("pa/links", ends[0].0)?];
                for (key, _) in ends {
                    tables.push(of_port("pa/counters", *key)?);
                }
                tables.extend(super::link::quality(source, ends, &sweep));
                tables
            }
        })
    }
}

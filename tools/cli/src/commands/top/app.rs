//! What `top` shows, and how keys change it.

use std::mem::discriminant;
use std::time::Duration;

use arrow::array::RecordBatch;
use jiff::SignedDuration;
use model::At;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use server::ApiError;

use super::feed::{Link, Shown, Trails, View, Want, Window, earlier};
use super::heat;
use crate::row::{Row, rows};
use crate::text;

const REFRESH: Duration = Duration::from_secs(1);
/// The seconds whose closed findings are listed after the open ones, and how often each is read again. The first is [`RECENT_SWEEPS`].
const WINDOWS: [(i64, Duration); 3] = [
    (0, Duration::from_secs(2)),
    (300, Duration::from_secs(5)),
    (3600, Duration::from_secs(10)),
];
/// An agent has these in memory.
const RECENT_SWEEPS: i32 = 8;
const TRAIL_SWEEPS: i32 = 60;
const LONG_STEP: i32 = 60;
/// The columns that a search looks in, where a list has them.
const SEARCHED: [&str; 9] = [
    "name",
    "guid",
    "peer_name",
    "peer_guid",
    "id",
    "kind",
    "title",
    "severity",
    "hosts",
];
const HEAT_SELECTS: [&str; 4] = ["utilization", "congestion", "integrity", "xmit_discards"];
const FOCUS_SELECTS: [&str; 13] = [
    "utilization",
    "congestion",
    "integrity",
    "packet-rate",
    "xmit_discards",
    "security",
    "routing",
    "bubble",
    "sma-congestion",
    "utilization-low",
    "no-response",
    "down",
    "unexpected-clear",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Screen {
    Summary,
    Findings,
    Groups,
    Heat,
    Focus,
}

impl Screen {
    pub const ALL: [(Screen, &str); 5] = [
        (Screen::Summary, "Summary"),
        (Screen::Findings, "Findings"),
        (Screen::Groups, "Groups"),
        (Screen::Heat, "Heat map"),
        (Screen::Focus, "Focus"),
    ];
}

pub struct App {
    pub screen: Screen,
    /// Shown over the screen.
    pub link: Option<Link>,
    pub at: At,
    /// The job or the hosts that are shown. Empty for the whole fabric.
    pub subject: String,
    pub window: usize,
    /// The heat map's column.
    pub port: usize,
    /// The rows that fit in a list, as last drawn.
    pub page: usize,
    /// The line that the cursor is on, in each screen and last in the link's.
    cursors: [usize; Screen::ALL.len() + 1],
    /// The one under the cursor in the list of groups.
    pub group: String,
    heat_select: usize,
    focus_select: usize,
    by_value: bool,
    /// The lists show only what has this text.
    pub search: String,
    /// Keys go to the search.
    pub is_typing: bool,
    pub shown: Option<Shown>,
    pub findings: Option<Result<RecordBatch, String>>,
    trails: Option<Trails>,
    /// Why the last answer did not come.
    pub trouble: Option<String>,
    /// Shown until the next key.
    pub notice: Option<String>,
    pub is_waiting: bool,
    pub has_colour: bool,
    pub shows_help: bool,
    pub is_done: bool,
}

impl App {
    pub fn new(at: At) -> App {
        App {
            screen: Screen::Summary,
            link: None,
            at,
            subject: String::new(),
            window: 0,
            port: 1,
            page: 1,
            cursors: Default::default(),
            group: "All".to_owned(),
            heat_select: 0,
            focus_select: 0,
            by_value: false,
            search: String::new(),
            is_typing: false,
            shown: None,
            findings: None,
            trails: None,
            trouble: None,
            notice: None,
            is_waiting: false,
            has_colour: true,
            shows_help: false,
            is_done: false,
        }
    }

    fn slot(&self) -> usize {
        if self.link.is_some() {
            Screen::ALL.len()
        } else {
            self.screen as usize
        }
    }

    pub fn cursor(&self) -> usize {
        self.cursors[self.slot()]
    }

    /// Brings the cursor within a list of `length` lines, and gives it.
    pub fn cursor_within(&mut self, length: usize) -> usize {
        self.cursors[self.slot()] = self.cursor().min(length.saturating_sub(1));
        self.cursor()
    }

    /// The rows of a list that the search leaves.
    pub fn found<'a>(&self, list: &'a RecordBatch) -> Vec<Row<'a>> {
        let wanted = self.search.trim().to_lowercase();
        let has_it = |row: &Row<'_>| {
            let mut texts = SEARCHED.iter().map(|column| row.text(column));
            wanted.is_empty() || texts.any(|text| text.to_lowercase().contains(&wanted))
        };
        rows(list).filter(has_it).collect()
    }

    pub fn want(&self) -> Want {
        let group = self.group.clone();
        let view = match (&self.link, self.screen) {
            (Some(link), _) => View::Link(link.clone()),
            (_, Screen::Summary) => View::Summary,
            (_, Screen::Findings) => View::Findings,
            (_, Screen::Groups) => View::Groups { group },
            (_, Screen::Focus) => View::Focus {
                select: FOCUS_SELECTS[self.focus_select],
                group,
            },
            (_, Screen::Heat) => View::Heat {
                select: HEAT_SELECTS[self.heat_select],
                by_value: self.by_value,
                search: self.search.trim().to_owned(),
                start: self.cursor() / self.page * self.page,
                limit: self.page,
            },
        };
        Want { at: self.at, view }
    }

    /// The past does not change.
    pub fn refresh(&self) -> Duration {
        if self.at == At::NEWEST || self.trouble.is_some() {
            REFRESH
        } else {
            Duration::MAX
        }
    }

    /// The findings to fetch and how often, if the screen has any.
    pub fn window(&self) -> Option<(Window, Duration)> {
        let has_findings =
            self.link.is_none() && matches!(self.screen, Screen::Summary | Screen::Findings);
        // Another screen's sweep may have left an agent's memory, which would send it to its store.
        let shown = self
            .current()
            .filter(|_| has_findings && self.trouble.is_none())?;
        let ((seconds, refresh), until) = (WINDOWS[self.window], shown.started());
        let since = shown
            .sweeps_ago(RECENT_SWEEPS)
            .min(earlier(until, SignedDuration::from_secs(seconds)));
        let window = Window {
            choice: self.window,
            since,
            until,
            follows: self.at == At::NEWEST,
        };
        let is_current = matches!(&self.findings, Some(Ok(findings))
            if findings.schema_ref().metadata().get("until") == Some(&until.to_string()));
        Some((window, if is_current { Duration::MAX } else { refresh }))
    }

    /// The same for the trails of the link that is open.
    pub fn trail(&self) -> Option<((Link, Window), Duration)> {
        let (link, shown) = self
            .link
            .clone()
            .zip(self.current())
            .filter(|_| self.trouble.is_none())?;
        let since = shown.sweeps_ago(TRAIL_SWEEPS);
        let until = shown.started();
        let window = Window {
            choice: 0,
            since,
            until,
            follows: self.at == At::NEWEST,
        };
        let is_current = self
            .trails()
            .is_some_and(|trails| trails.window.until == until);
        Some((
            (link, window),
            if is_current {
                Duration::MAX
            } else {
                REFRESH / 4
            },
        ))
    }

    /// Those of the open link, if they end at the sweep that is shown or are following it.
    pub fn trails(&self) -> Option<&Trails> {
        let is_timely = |window: &Window| match self.at {
            At::NEWEST => window.follows,
            _ => self
                .shown
                .as_ref()
                .is_some_and(|shown| shown.started() == window.until),
        };
        self.trails
            .as_ref()
            .filter(|of| Some(&of.link) == self.link.as_ref() && is_timely(&of.window))
    }

    /// The answers, if they are those of this screen.
    pub fn current(&self) -> Option<&Shown> {
        let wanted = self.want().view;
        self.shown.as_ref().filter(|shown| match wanted {
            View::Link(_) => shown.view == wanted,
            _ => discriminant(&shown.view) == discriminant(&wanted),
        })
    }

    pub fn take(&mut self, answer: Result<Shown, ApiError>) {
        self.trouble = None;
        match (answer, &self.shown) {
            (Ok(shown), _) => {
                let period_us = shown.period().as_micros() as i64;
                if let Some(note) =
                    self.at
                        .staleness(jiff::Timestamp::now(), shown.started(), period_us)
                {
                    self.notice = Some(format!("Note: {note}."));
                }
                // These would move on by themselves.
                if matches!(self.at, At::Age(_) | At::Back(1..)) {
                    self.at = At::Time(shown.started());
                }
                self.shown = Some(shown);
            }
            (Err(error), Some(shown))
                if error.code == "unknown_image"
                    && matches!(self.at, At::Time(time) if time < shown.started()) =>
            {
                self.at = At::Time(shown.started());
                self.notice = Some("There is no sweep that far back.".to_owned());
            }
            (Err(error), _) => self.trouble = Some(text::safe(&error.message).into_owned()),
        }
    }

    pub fn take_findings(&mut self, answer: Result<RecordBatch, ApiError>) {
        self.findings = Some(answer.map_err(|error| text::safe(&error.message).into_owned()));
    }

    pub fn take_trails(&mut self, answer: Result<Trails, ApiError>) {
        match answer {
            Ok(trails) => self.trails = Some(trails),
            Err(error) => {
                (self.trails, self.notice) = (None, Some(text::safe(&error.message).into_owned()))
            }
        }
    }

    pub fn press(&mut self, key: KeyEvent) {
        self.notice = None;
        let screen = self.screen as usize;
        let page = self.page as isize;
        let next = |at: usize, count: usize| match key.code {
            KeyCode::BackTab | KeyCode::Char('S') => (at + count - 1) % count,
            _ => (at + 1) % count,
        };
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => {
                self.is_done = true
            }
            code if self.is_typing => self.type_search(code),
            KeyCode::Char('q') => self.is_done = true,
            _ if self.shows_help => self.shows_help = false,
            KeyCode::Char('?') => self.shows_help = true,
            KeyCode::Char(digit @ '1'..='5') => self.open(digit as usize - '1' as usize),
            KeyCode::Tab | KeyCode::BackTab => self.open(next(screen, Screen::ALL.len())),
            KeyCode::Char('/') if self.link.is_none() => self.is_typing = true,
            KeyCode::Esc if self.link.is_none() => self.type_search(KeyCode::Esc),
            KeyCode::Esc | KeyCode::Backspace => self.link = None,
            KeyCode::Enter => self.enter(),
            KeyCode::Up | KeyCode::Char('k') => self.go(-1),
            KeyCode::Down | KeyCode::Char('j') => self.go(1),
            KeyCode::PageUp => self.go(-page),
            KeyCode::PageDown => self.go(page),
            KeyCode::Home => self.go(isize::MIN),
            KeyCode::End => self.go(i32::MAX as isize),
            KeyCode::Left | KeyCode::Char('h') => self.port = self.port.saturating_sub(1).max(1),
            KeyCode::Right | KeyCode::Char('l') => self.port += 1,
            KeyCode::Char('[') => self.step(-1),
            KeyCode::Char(']') => self.step(1),
            KeyCode::Char('{') => self.step(-LONG_STEP),
            KeyCode::Char('}') => self.step(LONG_STEP),
            KeyCode::Char('n') => self.at = At::NEWEST,
            KeyCode::Char('w') => {
                (self.window, self.findings) = (next(self.window, WINDOWS.len()), None)
            }
            KeyCode::Char('o') if self.screen == Screen::Heat => self.by_value ^= true,
            KeyCode::Char('s' | 'S') if self.screen == Screen::Heat => {
                self.heat_select = next(self.heat_select, HEAT_SELECTS.len());
            }
            KeyCode::Char('s' | 'S') if self.screen == Screen::Focus => {
                (self.focus_select, self.cursors[screen]) =
                    (next(self.focus_select, FOCUS_SELECTS.len()), 0);
            }
            _ => {}
        }
    }

    fn type_search(&mut self, code: KeyCode) {
        let before = self.search.len();
        match code {
            KeyCode::Char(character) => self.search.push(character),
            KeyCode::Backspace => _ = self.search.pop(),
            KeyCode::Esc => self.search.clear(),
            _ => {}
        }
        self.is_typing = matches!(code, KeyCode::Char(_) | KeyCode::Backspace);
        if self.search.len() != before {
            let groups = self.cursors[Screen::Groups as usize];
            self.cursors = Default::default();
            self.cursors[Screen::Groups as usize] = groups;
        }
    }

    fn open(&mut self, screen: usize) {
        (self.screen, self.link) = (Screen::ALL[screen].0, None);
    }

    fn go(&mut self, lines: isize) {
        self.cursors[self.slot()] = self.cursor().saturating_add_signed(lines);
    }

    fn enter(&mut self) {
        let table = || self.current()?.tables.first();
        let row = match self.screen {
            _ if self.link.is_some() => return,
            Screen::Groups => return self.open(Screen::Focus as usize),
            Screen::Summary | Screen::Findings => self
                .findings
                .iter()
                .flatten()
                .flat_map(|findings| self.found(findings))
                .nth(self.cursor()),
            Screen::Focus => {
                table().and_then(|links| self.found(links).get(self.cursor()).copied())
            }
            Screen::Heat => self
                .current()
                .and_then(|shown| heat::cell(shown, self.cursor(), self.port)),
        };
        let ends = |row: Row<'_>| {
            ["", "peer_"]
                .into_iter()
                .filter_map(|of| row.key(of).zip(row.end(of)))
                .collect()
        };
        self.link = row.map(ends).filter(|ends: &Link| !ends.is_empty());
        (self.cursors[Screen::ALL.len()], self.trails) = (0, None);
    }

    /// Aims at the middle of a sweep's period, counting from the last aim so that quick presses add up.
    fn step(&mut self, sweeps: i32) {
        let Some(shown) = &self.shown else { return };
        let period = shown.period();
        let middle = earlier(shown.started(), -shown.period() / 2);
        let aim = match self.at {
            At::NEWEST if sweeps > 0 => return,
            At::Time(aim) if aim != shown.started() => aim,
            _ => middle,
        };
        let time = match sweeps {
            ..0 => earlier(aim.min(middle), period * -sweeps),
            // Across a gap in the history each step is twice the last.
            _ => earlier(aim, -(period * sweeps).max(aim.duration_since(middle))),
        };
        self.at = if time > jiff::Timestamp::now() {
            At::NEWEST
        } else {
            At::Time(time)
        };
    }
}

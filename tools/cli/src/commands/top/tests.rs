//! Every screen, drawn from a store of a simulated fabric.

use std::sync::Arc;

use model::At;
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use ratatui::style::Color;
use rig::virtual_time::Bench;
use server::{ApiError, Source};
use store::Writer;
use tempfile::TempDir;

use super::app::App;
use super::feed::{self, Fetcher, Trails};

const SCENARIO: &str = r#"
topology = "fat-tree:4"
fault = [
    { kind = "rename", node = "cn00003 mlx5_0", name = "\u001b[2J\u202e計算" },
    { kind = "counter-rate", node = "leaf-00-01", port = 1, counter = "symbol_errors", per_second = 500 },
    { kind = "link-down", node = "spine-03-00", port = 3, at = "2s" },
]
"#;

struct Session {
    app: App,
    source: Arc<Source>,
    fetcher: Fetcher,
    trails: Option<Trails>,
    _store: TempDir,
}

impl Session {
    fn new() -> Session {
        let store = tempfile::tempdir().unwrap();
        let mut bench = Bench::new(SCENARIO);
        let mut writer = Writer::open(store.path(), "default").unwrap();
        for _ in 0..12 {
            writer.append(&bench.sweep()).unwrap();
        }
        writer.close().unwrap();
        let source = Arc::new(Source::store(store.path(), None).unwrap());
        Session {
            app: App::new(At::NEWEST),
            fetcher: Fetcher::new(Arc::clone(&source), None),
            source,
            trails: None,
            _store: store,
        }
    }

    fn draw(&mut self, width: u16, height: u16) -> Buffer {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal
            .draw(|frame| super::draw::draw(&mut self.app, frame))
            .unwrap()
            .buffer
            .clone()
    }

    fn text(&mut self) -> String {
        let buffer = self.draw(80, 24);
        let lines = buffer
            .content
            .chunks(80)
            .map(|line| line.iter().map(|cell| cell.symbol()).collect());
        lines.collect::<Vec<String>>().join("\n")
    }

    /// The screen once each key has had its answers.
    fn press(&mut self, keys: &str) -> String {
        for key in keys.chars() {
            self.app.press(
                if key == '\n' {
                    KeyCode::Enter
                } else {
                    KeyCode::Char(key)
                }
                .into(),
            );
            self.text();
            self.app.take(self.fetcher.fetch(&self.app.want()));
            if let Some((window, _)) = self.app.window() {
                self.app
                    .take_findings(feed::findings(&self.source, &window, &Default::default()));
            }
            if let Some((asked, _)) = self.app.trail() {
                let trails = Trails::fetch(&self.source, &asked, self.trails.as_ref()).unwrap();
                self.app.take_trails(Ok(self.trails.insert(trails).clone()));
            }
        }
        self.text()
    }

    #[track_caller]
    fn shows(&mut self, keys: &str, expected: &[&str]) {
        let screen = self.press(keys);
        assert!(!screen.contains(['\x1b', '\u{202e}']), "{screen:?}");
        for words in expected {
            assert!(screen.contains(words), "no {words:?} in:\n{screen}");
        }
    }
}

#[test]
fn each_screen_fits_80_by_24() {
    let mut top = Session::new();
    let cable = r"leaf-00-01 port 1 <- \u{1b}[2J\u{202e}";
    top.shows(
        "1",
        &[
            "Sweep 12",
            "36 nodes, 20 switches, 47 links",
            "2 down",
            "90%+",
            "2 findings in 8 sweeps",
            cable,
        ],
    );
    top.shows("2", &["4000 symbol_errors in 8.0 s", "Reseat and clean"]);
    top.shows("jw", &["in 12 sweeps", "Down link", "both nodes answer"]);
    top.shows(
        "3j",
        &[
            "Error scores of HFIs",
            "send: 16 ports",
            "receive: 16 ports",
        ],
    );
    top.shows("\nss", &["Links of HFIs by integrity", "500 leaf-00-01"]);
    top.shows(
        "\n",
        &[
            "Link at 4xHDR",
            "B leaf-00-01 port 1",
            "The last 12 sweeps",
            "500 /s ?",
            "5500",
        ],
    );
    top.shows(
        "4",
        &[
            "switch 1 of 20, by name",
            "core-00-00 port 1 -> spine-00-00 port 3",
        ],
    );
    top.shows("sso", &["integrity", "◆ 500  leaf-00-01 port 1"]);
    top.shows(&"j".repeat(25), &["switch 20 of 20", "spine-03-01"]);
    top.shows("?", &["One sweep back or forward"]);
}

#[test]
fn a_search_narrows_each_list_and_enter_opens_what_it_left() {
    let mut top = Session::new();
    let screen = top.press("2/SPINE-03\n");
    assert!(
        screen.contains("Down link") && !screen.contains("Bad cable"),
        "{screen}"
    );
    top.shows("\n", &["Link", "spine-03-00 port 3"]);
    top.app.press(KeyCode::Esc.into());
    top.shows("4", &["switch 1 of 2,", "spine-03-01", "Only \"SPINE-03\""]);
    top.app.press(KeyCode::Esc.into());
    top.shows("/cn00016\n", &["switch 1 of 1,", "leaf-03-01"]);
    let screen = top.press("5");
    assert_eq!(screen.matches("4xHDR").count(), 1, "{screen}");
    top.shows("/q\n", &["None"]);
    assert!(!top.app.is_done);
}

#[test]
fn time_steps_by_sweeps_and_stops_at_the_first() {
    let mut top = Session::new();
    top.shows("1[[[", &["Sweep 9 ", "PAST"]);
    top.shows("]", &["Sweep 10 "]);
    top.shows("{", &["Sweep 10 ", "no sweep that far back"]);
    top.shows(&"[".repeat(12), &["Sweep 1 ", "48 links"]);
    top.shows("n", &["Sweep 12 ", "newest"]);
}

#[test]
fn a_link_shows_its_counters_before_its_past_and_never_the_past_of_another_time() {
    let mut top = Session::new();
    top.press("1");
    let without_trails = |top: &mut Session, key: KeyCode| {
        top.app.press(key.into());
        top.app.take(top.fetcher.fetch(&top.app.want()));
        let screen = top.text();
        let errors = screen
            .lines()
            .find(|line| line.starts_with("symbol_errors"))
            .expect(&screen);
        assert!(screen.contains("sweeps: loading"), "{screen}");
        assert_eq!(
            errors.split_whitespace().collect::<Vec<_>>(),
            ["symbol_errors", "500", "-", "0", "-"]
        );
    };
    without_trails(&mut top, KeyCode::Enter);
    top.shows(" ", &["The last 12 sweeps", "5500"]);
    without_trails(&mut top, KeyCode::Char('['));
    top.shows("[", &["The last 10 sweeps", "4500"]);
    top.shows("]", &["The last 11 sweeps", "5000"]);
}

#[test]
fn a_lost_source_leaves_the_last_answer_marked_stale() {
    let mut top = Session::new();
    top.press("1");
    top.app.take(Err(ApiError {
        code: "failed".into(),
        message: "cannot reach an agent".into(),
    }));
    let screen = top.text();
    assert!(
        ["STALE", "cannot reach an agent", "36 nodes"]
            .iter()
            .all(|words| screen.contains(words)),
        "{screen}"
    );
    assert!(!top.press("1").contains("STALE"));
}

#[test]
fn any_size_draws_and_no_colour_is_left_without_it() {
    let mut top = Session::new();
    top.app.has_colour = false;
    for keys in ["1", "2", "3", "4lll", "5", "\n", "?"] {
        top.press(keys);
        for (width, height) in [
            (0, 0),
            (1, 1),
            (39, 50),
            (40, 12),
            (41, 13),
            (200, 12),
            (250, 70),
        ] {
            assert!(
                top.draw(width, height)
                    .content
                    .iter()
                    .all(|cell| cell.fg == Color::Reset)
            );
        }
    }
}

//! `madsweep top`. Threads of their own fetch the answers, so that this one only draws and reads keys.

mod app;
mod draw;
mod feed;
mod heat;
mod link;
mod lists;
mod names;
mod scope;
mod style;
mod summary;
#[cfg(test)]
mod tests;

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use arrow::array::RecordBatch;
use model::At;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};
use ratatui::crossterm::{ExecutableCommand, cursor};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::Usage;
use crate::source::{JobArgs, SourceArgs, failure};
use app::App;
use feed::{Feed, Fetcher, Link, Shown, Trails, Want, Window};
use scope::Scope;

/// An answer that has come is drawn within this time.
const TICK: Duration = Duration::from_millis(30);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,
    /// Where to start: a sweep id, an offset (-3), an age (15m) or a time (03:38, yesterday) [default: the newest]
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    at: Option<At>,
    /// Show only what concerns these hosts, as in 'cn[001-064]'
    #[arg(long, value_name = "LIST", conflicts_with = "job")]
    hosts: Option<String>,
    #[command(flatten)]
    job: JobArgs,
}

struct Feeds {
    screens: Feed<Want, Shown>,
    findings: Feed<Window, RecordBatch>,
    trails: Feed<(Link, Window), Trails>,
}

pub fn run(args: Args) -> Result<()> {
    // The screens give local times.
    At::local_zone().map_err(Usage)?;
    let source = Arc::new(args.source.open()?);
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        let message =
            "top needs a terminal; for a pipe or a file, use `madsweep pa` or `madsweep diagnose`";
        return Err(Usage(message.to_owned()).into());
    }
    let scope = Scope::new(&source, args.hosts, &args.job)?;
    let end = scope.end.map(At::Time);
    let mut app = App::new(args.at.or(end).unwrap_or(At::NEWEST));
    app.subject.clone_from(&scope.subject);
    app.has_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    // A source that fails from the start is a mistake, which is better told than drawn.
    let mut fetcher = Fetcher::new(Arc::clone(&source), scope.hosts.clone());
    app.take(Ok(fetcher.fetch(&app.want()).map_err(failure)?));
    let shared = Arc::clone(&source);
    let mut known = None;
    let feeds = Feeds {
        screens: Feed::spawn(move |want| fetcher.fetch(want))?,
        findings: Feed::spawn(move |window| feed::findings(&shared, window, &scope))?,
        trails: Feed::spawn(move |asked| {
            Trails::fetch(&source, asked, known.as_ref())
                .inspect(|trails| known = Some(trails.clone()))
        })?,
    };

    restore_on_signals()?;
    let shown = ratatui::try_init().and_then(|mut terminal| show(&mut terminal, app, feeds));
    shown
        .and(ratatui::try_restore())
        .map_err(|error| anyhow!("cannot use the terminal: {error}"))
}

/// On a thread of its own, since one that reads a terminal which has gone may never return.
fn restore_on_signals() -> io::Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    let wait = move || {
        for signal in &mut signals {
            // Nothing is drawn while this is held.
            let mut stdout = io::stdout().lock();
            _ = (ratatui::try_restore(), stdout.execute(cursor::Show));
            _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    };
    std::thread::Builder::new()
        .name("signals".into())
        .spawn(wait)
        .map(drop)
}

fn show(terminal: &mut DefaultTerminal, mut app: App, feeds: Feeds) -> io::Result<()> {
    let Feeds {
        mut screens,
        mut findings,
        mut trails,
    } = feeds;
    let mut is_stale = true;
    while !app.is_done {
        if let Some(answer) = screens.ask(app.want(), app.refresh()) {
            app.take(answer);
            is_stale = true;
        }
        if let Some(answer) = app
            .window()
            .and_then(|(window, refresh)| findings.ask(window, refresh))
        {
            app.take_findings(answer);
            is_stale = true;
        }
        if let Some(answer) = app
            .trail()
            .and_then(|(asked, refresh)| trails.ask(asked, refresh))
        {
            app.take_trails(answer);
            is_stale = true;
        }
        let is_waiting = screens.is_late();
        is_stale |= is_waiting != app.is_waiting;
        app.is_waiting = is_waiting;
        if std::mem::take(&mut is_stale) {
            terminal.draw(|frame| draw::draw(&mut app, frame))?;
        }
        if event::poll(TICK)? {
            if let Event::Key(key) = event::read()? {
                app.press(key);
            }
            is_stale = true;
        }
    }
    Ok(())
}

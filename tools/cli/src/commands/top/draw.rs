//! The frame around every screen.

use model::At;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::Layout;
use ratatui::style::{Color, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Wrap};

use super::app::{App, Screen};
use super::style::section;
use super::{heat, link, lists, summary};
use crate::commands::diagnose::prose::{clock, hanging};

const LEAST: (u16, u16) = (40, 12);
const HELP: &str = "\
1-5, Tab     Choose a screen
↑ ↓, j k     Move; also PgUp, PgDn, Home and End
← →, h l     Move along a switch's ports
Enter        Open the link under the cursor, or a group's focus list
/            Search by name, GUID, kind or id; Enter keeps it
Esc          Close the link, or end the search
s, S         The next or the last value to rank or shade by
o            Order the heat map by name or by value
w            Closed findings of the last 8 sweeps, 5 minutes or hour
[ ]          One sweep back or forward
{ }          60 sweeps back or forward
n            Follow the newest sweep
q            Quit";

pub fn draw(app: &mut App, frame: &mut Frame<'_>) {
    let area = frame.area();
    if area.width < LEAST.0 || area.height < LEAST.1 {
        let words = format!("top needs {}x{}; q quits", LEAST.0, LEAST.1);
        return frame.render_widget(Paragraph::new(words).wrap(Wrap { trim: true }), area);
    }
    let warning = app
        .trouble
        .iter()
        .flat_map(|trouble| hanging("Trying again: ", trouble, area.width.into()));
    let warning: Vec<Line<'_>> = warning
        .chain(app.notice.clone())
        .take(3)
        .map(Line::from)
        .collect();
    let [tabs, status, body, warned, keys] = Layout::vertical([
        Length(1),
        Length(1),
        Fill(1),
        Length(warning.len() as u16),
        Length(1),
    ])
    .areas(area);

    let tab = |(number, (screen, name)): (usize, (Screen, &str))| match format!(" {number} {name} ")
    {
        label if screen == app.screen => label.reversed().bold(),
        label => label.into(),
    };
    let name = "madsweep ".bold().cyan();
    frame.render_widget(
        [name]
            .into_iter()
            .chain((1..).zip(Screen::ALL).map(tab))
            .collect::<Line<'_>>(),
        tabs,
    );
    frame.render_widget(status_line(app), status);
    frame.render_widget(Paragraph::new(warning).red().bold(), warned);
    frame.render_widget(Line::from(key_line(app)).cyan(), keys);

    match (app.current().cloned(), app.screen) {
        _ if app.shows_help => {
            let area = section(frame, body, "Keys");
            frame.render_widget(Paragraph::new(HELP), area)
        }
        (Some(shown), _) if app.link.is_some() => link::draw(app, &shown, frame, body),
        (_, Screen::Findings) if app.link.is_none() => lists::findings(app, frame, body),
        (shown, Screen::Heat) if app.link.is_none() => heat::draw(app, shown.as_ref(), frame, body),
        (Some(shown), Screen::Summary) => summary::fabric(app, &shown, frame, body),
        (Some(shown), Screen::Groups) => summary::groups(app, &shown, frame, body),
        (Some(shown), Screen::Focus) => lists::focus(app, &shown, frame, body),
        _ => {}
    }
    if !app.has_colour {
        for cell in &mut frame.buffer_mut().content {
            cell.fg = Color::Reset;
        }
    }
}

fn status_line(app: &App) -> Line<'static> {
    let sweep = app.shown.as_ref().map_or(String::new(), |shown| {
        format!(
            "Sweep {} of {}  ",
            shown.image().text("sweep"),
            clock(shown.started(), None)
        )
    });
    let state = match app.at {
        _ if app.trouble.is_some() => "STALE".red().bold(),
        At::NEWEST => "newest".green(),
        _ => "PAST (n: newest)".yellow().bold(),
    };
    Line::from(vec![
        sweep.into(),
        state,
        match app.subject.as_str() {
            "" => "".into(),
            subject => format!("  Only {subject}").cyan().bold(),
        },
        if app.is_waiting { "  loading…" } else { "" }.into(),
    ])
}

fn key_line(app: &App) -> String {
    let search = crate::text::safe(&app.search);
    if app.is_typing {
        return format!("/{search}▏  Enter keep  Esc clear");
    }
    if !search.is_empty() && app.link.is_none() {
        return format!("Only {search:?}: Esc shows all  / change  q quit  ? help");
    }
    let own = match app.screen {
        _ if app.link.is_some() => "Esc back  ↑↓ scroll",
        Screen::Summary | Screen::Findings => "↑↓ move  Enter link  / search  w span",
        Screen::Groups => "↑↓ group  Enter focus",
        Screen::Heat => "Enter link  / search  s value  o order",
        Screen::Focus => "↑↓ move  Enter link  / search  s value",
    };
    format!("q quit  ? help  1-5 screen  [ ] time  {own}")
}

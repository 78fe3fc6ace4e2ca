//! The rows of `jobs` as a table.

use super::{Table, text};
use maud::html;

/// A host list is cut after so many characters. The job's page has all of it.
const LIST_CHARACTERS: usize = 48;

pub fn table(jobs: Table<'_>) -> maud::Markup {
    jobs.linked("Job", "job", "job", "id")
        .values(&[("Name", "name"), ("User", "user")])
        .column("Hosts", |row| {
            let hosts = row.str("hosts")?;
            let shown = String::from_iter(hosts.chars().take(LIST_CHARACTERS));
            Some(html! { (text(&shown)) @if shown.len() < hosts.len() { "…" } })
        })
        .values(&[
            ("Start", "start"),
            ("End", "end"),
            ("Sent", "xmit_bytes"),
            ("Rate", "xmit_bytes_per_second"),
            ("Waited", "wait_share"),
            ("Errors", "errors"),
            ("Discards", "discards"),
        ])
        .finish("there is no job to show; choose a longer range")
}

//! The hosts or the job that `top` was asked to show.

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::Timestamp;
use server::Source;

use crate::row::rows;
use crate::source::{Ask, JobArgs, failure};
use crate::text;

#[derive(Default)]
pub struct Scope {
    /// What the status line calls it. Empty for the whole fabric.
    pub subject: String,
    pub hosts: Option<String>,
    /// The job's start and end.
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    /// The text of the user's jobs file.
    pub jobs: Option<String>,
}

impl Scope {
    pub fn new(source: &Source, hosts: Option<String>, flags: &JobArgs) -> Result<Scope> {
        let jobs = flags.file()?;
        let Some(job) = &flags.job else {
            return Ok(Scope {
                subject: text::safe(hosts.as_deref().unwrap_or_default()).into_owned(),
                hosts,
                jobs,
                ..Scope::default()
            });
        };
        let ask = Ask::new("jobs/runs")
            .with("job", job)
            .optional("jobs", &jobs);
        let runs = ask.send(source).map_err(failure)?;
        let hosts = BTreeSet::from_iter(rows(&runs).map(|run| run.raw_text("hosts")));
        let ends: Option<Vec<Timestamp>> = rows(&runs).map(|run| run.time("end")).collect();
        Ok(Scope {
            subject: format!("job {}", text::safe(job)),
            hosts: Some(Vec::from_iter(hosts).join(",")),
            start: rows(&runs).filter_map(|run| run.time("start")).min(),
            end: ends.into_iter().flatten().max(),
            jobs,
        })
    }
}

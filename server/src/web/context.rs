//! What every part of a page needs: answers, links and local times.

use arrow::array::RecordBatch;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use mad_codec::Guid;
use maud::{Markup, Render, html};
use model::{At, PortKey};

use crate::{ApiError, Request, Source};

/// The parameters that say which sweeps a question is about.
pub(super) type When = Vec<(&'static str, String)>;

/// The parameters of a page's URL. Those that are blank are left out.
#[derive(Clone, Default)]
pub(super) struct Query(Vec<(String, String)>);

impl Query {
    pub fn parse(text: &[u8]) -> Query {
        let pairs = form_urlencoded::parse(text).into_owned();
        Query(Vec::from_iter(
            pairs.filter(|(_, value)| !value.trim().is_empty()),
        ))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        let found = self.pairs().find(|(name, _)| *name == key);
        found.map(|(_, value)| value.trim())
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        (self.0.iter()).map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub fn keeping(&self, is_kept: impl Fn(&str) -> bool) -> Query {
        let kept = self.0.iter().filter(|(key, _)| is_kept(key));
        Query(kept.cloned().collect())
    }

    /// The URL of a page with these parameters, and `changes` in place of those of the same name. It is
    /// relative, so that a proxy can put the pages below any path.
    pub fn url(&self, path: &str, changes: &[(&str, &str)]) -> String {
        let is_unchanged = |(key, _): &(&str, &str)| changes.iter().all(|(name, _)| name != key);
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(changes)
            .extend_pairs(self.pairs().filter(is_unchanged))
            .finish();
        match query.as_str() {
            "" => format!("./{path}"),
            _ => format!("./{path}?{query}"),
        }
    }
}

pub(super) struct Context<'a> {
    source: &'a Source,
    zone: TimeZone,
    /// The parameters that every link carries on. `None` in a report, which has no links.
    carried: Option<Query>,
}

impl<'a> Context<'a> {
    pub fn new(source: &'a Source, carried: Option<Query>) -> Result<Context<'a>, ApiError> {
        Ok(Context {
            source,
            zone: At::local_zone().map_err(ApiError::failed)?,
            carried,
        })
    }

    /// The answer that the API gives at `/api/v1/PATH`.
    pub fn ask(
        &self,
        path: &str,
        when: &When,
        more: &[(&str, &str)],
    ) -> Result<RecordBatch, ApiError> {
        let when = when.iter().map(|(key, value)| (*key, value.as_str()));
        let all = when.chain(more.iter().copied());
        let parameters = all.map(|(key, value)| (key.to_owned(), value.to_owned()));
        self.source
            .answer(&Request::parse(path, parameters.collect())?)
    }

    pub fn url(&self, path: &str, parameters: &[(&str, &str)]) -> Option<String> {
        Some(self.carried.as_ref()?.url(path, parameters))
    }

    pub fn port_url(&self, key: PortKey) -> Option<String> {
        let guid = key.guid.to_string();
        self.url("link", &[("guid", &guid), ("port", &key.port.to_string())])
    }

    pub fn node_url(&self, guid: Guid) -> Option<String> {
        self.url("node", &[("guid", &guid.to_string())])
    }

    pub fn link(&self, path: &str, parameters: &[(&str, &str)], words: impl Render) -> Markup {
        anchor(self.url(path, parameters), words)
    }

    /// `format` is as for strftime.
    pub fn local(&self, time: Timestamp, format: &str) -> String {
        let local = time.to_zoned(self.zone.clone());
        local.strftime(format).to_string()
    }

    pub fn time(&self, time: Timestamp) -> Markup {
        html! { time datetime=(format!("{time:.0}")) { (self.local(time, "%F %T")) } }
    }

    pub fn span_words(&self, since: Timestamp, until: Timestamp) -> Markup {
        html! { (self.time(since)) " to " (self.time(until)) " " (self.local(until, "%Z")) }
    }
}

/// A link, or only its words if it leads nowhere.
pub(super) fn anchor(url: Option<String>, words: impl Render) -> Markup {
    html! {
        @match url {
            Some(url) => a href=(url) { (words) },
            None => (words),
        }
    }
}

//! One request for a page: its parameters, its range and the last sweep in that.

use std::fmt::Display;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;

use analyzers::query::QueryError;
use jiff::SignedDuration;
use maud::{Markup, html};
use model::{At, Image};

use super::Site;
use super::context::{Context, Query, When};
use super::range::Range;
use super::shape::Shape;
use crate::questions::{staleness, step_for};
use crate::{ApiError, Archive};

/// However large the fabric is, a part of a page may read so many sweeps.
const FEWEST_SWEEPS: usize = 10;
const PAGE_ROWS: usize = 100;

pub(super) struct View<'a> {
    context: Context<'a>,
    site: &'a Site,
    archive: &'a dyn Archive,
    path: &'static str,
    pub query: &'a Query,
    pub range: Range,
    pub image: Arc<Image>,
    /// Why the image says nothing of the range's end, if it does not.
    pub staleness: Option<String>,
}

/// What a question decodes of each sweep or step, which decides how many of them a page can afford.
#[derive(Clone, Copy)]
pub(super) enum Reads {
    OnePort,
    WholeImage,
}

/// The part of a range whose samples are read.
pub(super) struct Sampled {
    pub span: When,
    /// The length of a chart's steps.
    pub every: String,
    /// Whether there are too many sweeps to draw each.
    pub needs_steps: bool,
    /// Says so, if it is not the whole range.
    pub remark: Markup,
}

impl<'a> Deref for View<'a> {
    type Target = Context<'a>;

    fn deref(&self) -> &Context<'a> {
        &self.context
    }
}

impl<'a> View<'a> {
    pub fn open(
        site: &'a Site,
        path: &'static str,
        query: &'a Query,
    ) -> Result<View<'a>, ApiError> {
        let archive = site.source.archive();
        let archive = archive.ok_or_else(|| ApiError::failed("the pages need one fabric"))?;
        let range = Range::parse(archive, query)?;
        let (image, staleness) = if range.has_end {
            let (image, notes) = archive.image_with_notes(At::Time(range.until))?;
            (image, notes.into_iter().next())
        } else {
            let image = archive.image(At::NEWEST)?;
            let staleness = staleness(archive, &image, &*archive.detector()?);
            (image, staleness)
        };
        let carried = query.keeping(|key| Range::KEYS.contains(&key));
        Ok(View {
            context: Context::new(&site.source, Some(carried))?,
            site,
            archive,
            path,
            query,
            range,
            image,
            staleness,
        })
    }

    pub fn fabric(&self) -> &str {
        self.archive.fabric()
    }

    pub fn shape(&self) -> Arc<Shape> {
        self.site.shapes.of(&self.image)
    }

    pub fn period(&self) -> SignedDuration {
        SignedDuration::from_micros(self.image.info.period_us)
    }

    pub fn optional<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>, ApiError> {
        let parsed = self.query.get(key).map(str::parse::<T>).transpose();
        parsed.map_err(|error| invalid(format!("the URL's {key} is wrong: {error}")))
    }

    pub fn required<T: FromStr<Err: Display>>(&self, key: &str) -> Result<T, ApiError> {
        self.optional(key)?.ok_or_else(|| {
            invalid(format!(
                "the URL lacks its {key}; it may have been cut short"
            ))
        })
    }

    /// The value of a parameter that has a [choice](super::parts::choice). The first is the default.
    pub fn chosen<'c>(&self, key: &str, choices: &[(&'c str, &str)]) -> Result<&'c str, ApiError> {
        let values = Vec::from_iter(choices.iter().map(|&(value, _)| value));
        let given = self.query.get(key).unwrap_or(values[0]);
        let found = values
            .iter()
            .find(|value| value.eq_ignore_ascii_case(given));
        found.copied().ok_or_else(|| {
            invalid(format!(
                "the URL's {key} is wrong: use {}",
                values.join(", ")
            ))
        })
    }

    /// This page with other parameters, from its first rows.
    pub fn changed(&self, changes: &[(&str, &str)]) -> String {
        let query = self.query.keeping(|key| key != "page");
        query.url(self.path, changes)
    }

    /// From 0.
    fn page_number(&self) -> usize {
        let number = self.query.get("page").and_then(|text| text.parse().ok());
        usize::from(number.unwrap_or(1u16).max(1)) - 1
    }

    /// The `limit` of a question whose rows go to [`View::page_of`]. One more tells whether others follow.
    pub fn limit(&self) -> String {
        ((self.page_number() + 1) * PAGE_ROWS + 1).to_string()
    }

    /// The rows of this page of a list, and links to its neighbours.
    pub fn page_of<'r, T>(&self, rows: &'r [T]) -> (&'r [T], Markup) {
        self.page_of_size(rows, PAGE_ROWS)
    }

    pub fn page_of_size<'r, T>(&self, rows: &'r [T], size: usize) -> (&'r [T], Markup) {
        let number = self.page_number().min(rows.len().saturating_sub(1) / size);
        let first = number * size;
        let end = rows.len().min(first + size);
        let url = |number: usize| self.changed(&[("page", &(number + 1).to_string())]);
        let pager = html! {
            @if rows.len() > size {
                nav.pager aria-label="Pages" {
                    @if number > 0 { a href=(url(number - 1)) { "Previous" } }
                    span { (first + 1) " to " (end) }
                    @if end < rows.len() { a href=(url(number + 1)) { "Next" } }
                }
            }
        };
        (&rows[first..end], pager)
    }

    fn most_sweeps(&self, reads: Reads) -> usize {
        let port_samples = match reads {
            Reads::OnePort => 16_000_000,
            Reads::WholeImage => 3_000_000,
        };
        (port_samples / self.image.topology.len().max(1)).max(FEWEST_SWEEPS)
    }

    /// The length of the steps in a chart of this length.
    pub fn step(&self, length: SignedDuration, reads: Reads) -> SignedDuration {
        let shortest = length / self.most_sweeps(reads) as i32;
        step_for(length, self.period().max(shortest))
    }

    /// A range that the user chose is read whole. The default one is shortened on a large fabric.
    pub fn sampled(&self, reads: Reads) -> Result<Sampled, ApiError> {
        let range = &self.range;
        let mut starts = self.archive.starts(range.since, range.until)?;
        let mut span = range.end();
        let mut remark = html! {};
        let most = self.most_sweeps(reads);
        if !range.has_start && starts.len() > most {
            starts.drain(..starts.len() - most);
            remark = html! {
                p.quiet {
                    "This covers the last " (most) " sweeps, from " (self.time(starts[0]))
                    ". Choose a range to read more."
                }
            };
        }
        // The steps suit the time that has sweeps, and a longer span could have too many of them.
        let first = starts.first().copied().unwrap_or(range.since);
        span.push(("since", first.to_string()));
        let every = self.step(range.until.duration_since(first), reads);
        Ok(Sampled {
            span,
            every: format!("{every:#}"),
            needs_steps: every >= self.period().saturating_mul(2) && starts.len() > 300,
            remark,
        })
    }
}

fn invalid(message: String) -> ApiError {
    QueryError::InvalidParameter(message).into()
}

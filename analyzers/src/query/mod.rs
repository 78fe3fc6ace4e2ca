//! Performance Administration's queries. Each is a function from an image to an Arrow batch.

mod call;
mod counters;
mod focus;
mod grouping;
mod heat;
mod history;
mod hosts;
mod listing;
mod parameters;
mod place;
mod select;
mod span;
mod stats;
mod summary;
mod timeline;

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::RecordBatch;
use mad_codec::CounterSet;
use mad_codec::link::Technology;

pub use call::{Call, FreezeId, Origin, Pick, counter_list};
pub use counters::{Counts, Flags, Mode, lane_of};
pub use grouping::By;
pub use heat::Heat;
pub use history::{history_rows, port_history, with_rates};
pub use hosts::HostScope;
pub(crate) use listing::linked_ports;
pub use parameters::{Parameters, Span};
pub use place::Place;
pub use select::{Select, Test};
pub use stats::{GroupStats, Scope, group_stats, group_stats_table, stats_of_groups, stats_of_vfs};
pub use summary::sweep_columns;
pub use timeline::{SweepSummary, timeline};

use crate::Totals;
use crate::diagnose::unmatched_words;
use counters::Part;
use grouping::Grouping;
use model::table::{Cell, Table, with_column};
use model::{Category, Group, Groups, Image, PortKey, Status, VirtualFabric, notes};

#[derive(Clone, Debug, PartialEq)]
pub enum Query {
    Image,
    Groups,
    Vfs,
    Traffic,
    Errors,
    Ports,
    Nodes,
    Links,
    Focus(Select),
    Filter { tests: Vec<Test>, any: bool },
    Counters(Mode, CounterSet),
}

impl Query {
    /// What it ranks or picks links by.
    fn selects(&self) -> Vec<Select> {
        match self {
            Query::Focus(select) => vec![*select],
            Query::Filter { tests, .. } => tests.iter().map(|test| test.select).collect(),
            _ => Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub query: Query,
    pub group: String,
    /// Takes the group's place.
    pub vf: Option<String>,
    /// Narrows the listings and the counters.
    place: Place,
    /// Narrows the members to these hosts' ports.
    pub hosts: Option<HostScope>,
    pub by: Option<By>,
    /// The counts that a focus or a filter goes by.
    ranks: Mode,
    pub page: Page,
}

/// The rows wanted of an answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Page {
    /// From 0.
    pub start: usize,
    pub limit: Option<usize>,
}

impl Page {
    /// The page's rows in an answer of `rows` rows.
    fn of(self, rows: usize) -> std::ops::Range<usize> {
        self.start.min(rows)
            ..self
                .start
                .saturating_add(self.limit.unwrap_or(rows))
                .min(rows)
    }

    pub fn take<T>(self, rows: &[T]) -> &[T] {
        &rows[self.of(rows.len())]
    }

    pub fn cut(self, whole: RecordBatch) -> RecordBatch {
        let rows = self.of(whole.num_rows());
        whole.slice(rows.start, rows.len())
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum QueryError {
    #[error("there is no group {name:?}; this image has {known}")]
    UnknownGroup { name: String, known: String },
    #[error("there is no virtual fabric {name:?}; this image has {known}")]
    UnknownVf { name: String, known: String },
    #[error("that port is not in the virtual fabric {0:?}; `pa ports --vf` lists its members")]
    OutsideVf(String),
    #[error("this image has no {0}; `pa ports` lists its ports")]
    UnknownPort(String),
    #[error("{0}; `pa nodes` lists the names")]
    UnknownHosts(String),
    #[error("{0}")]
    UnknownImage(String),
    #[error("{0}")]
    InvalidParameter(String),
}

impl QueryError {
    pub const INVALID_PARAMETER: &str = "invalid_parameter";

    /// What the API calls it.
    pub fn code(&self) -> &'static str {
        match self {
            QueryError::UnknownGroup { .. } => "unknown_group",
            QueryError::UnknownVf { .. } | QueryError::OutsideVf(_) => "unknown_vf",
            QueryError::UnknownPort(_) | QueryError::UnknownHosts(_) => "unknown_port",
            QueryError::UnknownImage(_) => "unknown_image",
            QueryError::InvalidParameter(_) => Self::INVALID_PARAMETER,
        }
    }
}

/// The ports that a query is about: a group's, which may be that of a virtual fabric.
#[derive(Clone, Copy)]
struct Within<'a> {
    group: &'a Group,
    vf: Option<&'a VirtualFabric>,
}

impl<'a> Within<'a> {
    fn vl_masks(self) -> Option<&'a [u32]> {
        self.vf?.vl_masks.as_deref()
    }
}

impl Request {
    /// The whole answer for the group `All`.
    pub fn new(query: Query) -> Request {
        Request {
            query,
            group: "All".to_owned(),
            vf: None,
            place: Place::default(),
            hosts: None,
            by: None,
            ranks: Mode::Delta,
            page: Page::default(),
        }
    }

    /// Which counts the query reads, if it is `counters` or goes by others than the deltas.
    pub fn mode(&self) -> Option<Mode> {
        match self.query {
            Query::Counters(mode, _) => Some(mode),
            _ => Some(self.ranks).filter(|&mode| mode != Mode::Delta),
        }
    }

    /// Whether it is about members, which hosts can narrow.
    pub fn takes_hosts(&self) -> bool {
        !matches!(self.query, Query::Image | Query::Groups | Query::Vfs)
    }

    /// Answers from the image alone, which has neither raw values nor running totals.
    pub fn answer(&self, image: &Image) -> Result<RecordBatch, QueryError> {
        match self.mode() {
            Some(Mode::Raw) => Err(QueryError::UnknownImage(format!(
                "sweep {} has no raw values",
                image.info.id
            ))),
            Some(Mode::Totals) => Err(QueryError::InvalidParameter(
                "only a running agent has totals; ask one with --agent URL".to_owned(),
            )),
            _ => self.answer_from(image, &image.samples),
        }
    }

    /// As [`Request::answer`], with the `counts` of the request's mode.
    pub fn answer_from(
        &self,
        image: &Image,
        counts: &dyn Counts,
    ) -> Result<RecordBatch, QueryError> {
        let mut scoped = match self.ranks {
            Mode::Delta => Cow::Borrowed(image),
            mode => Cow::Owned(counters::lifetime_image(image, mode, counts)),
        };
        let mut notes = Vec::from_iter(self.missing_lanes(image));
        let is_of_a_span = image.topology.is_of_a_span();
        if let Some(hosts) = &self.hosts {
            let matched = hosts.matched(&image.topology);
            let mut rows = matched.rows(&image.topology)?;
            if matches!(self.by, Some(By::Tier | By::Switch)) {
                hosts::add_leaves(&image.topology, &mut rows);
            }
            scoped.to_mut().groups = Arc::new(image.groups.narrowed(|row| rows[row]));
            // A span may cover several fabrics, and another may have those hosts.
            notes.extend(unmatched_words(&matched.unmatched).filter(|_| !is_of_a_span));
        }
        let mut rows = match self.by {
            Some(by) => self.grouped(&scoped, &image.groups, by)?,
            None => self.rows(&scoped, counts)?,
        };
        if self.has_values() && !is_of_a_span {
            let times = std::iter::repeat_n(image.info.started.value(), rows.num_rows());
            rows = with_column(&rows, "ts", jiff::Timestamp::array(times));
        }
        Ok(notes::add(rows, notes))
    }

    fn grouped(&self, image: &Image, all: &Groups, by: By) -> Result<RecordBatch, QueryError> {
        let mut members = self.within(image)?.group.clone();
        let is_here = |&row: &usize| self.place.has(&image.topology, row);
        members.members = members.members.iter().filter(is_here).collect();
        let grouping = Grouping::new(image, all, &members, by);
        let rows = match self.query {
            Query::Errors => grouping.errors(),
            Query::Counters(_, chosen) => grouping.counters(chosen),
            _ => grouping.traffic(),
        };
        let rows = self.page.cut(self.ranked(&rows));
        Ok(notes::add(rows, grouping.emptiness()))
    }

    fn rows(&self, image: &Image, counts: &dyn Counts) -> Result<RecordBatch, QueryError> {
        let topology = &*image.topology;
        let page = self.page;
        let listed =
            |row: usize| image.samples.status[row] != Status::Down && self.place.has(topology, row);
        let members = |within: Within<'_>| {
            within
                .group
                .members
                .iter()
                .filter(|&row| listed(row))
                .collect::<Vec<_>>()
        };
        let within = || self.within(image);
        let rows = match &self.query {
            Query::Image => page.cut(summary::image(image)),
            Query::Groups => page.cut(summary::groups(image)),
            Query::Vfs => page.cut(summary::vfs(image)),
            Query::Traffic => page.cut(stats::traffic(image, within()?)),
            Query::Errors => page.cut(stats::errors(image, within()?)),
            Query::Ports => {
                let within = within()?;
                listing::ports(image, within, page.take(&members(within)))
            }
            Query::Nodes => listing::nodes(
                image,
                page.take(&listing::by_node(topology, &members(within()?))),
            ),
            Query::Links => {
                let rows = focus::matching(image, within()?.group, |row| {
                    topology.peer(row).is_some() && listed(row)
                });
                focus::finish_links(
                    &mut listing::link_table(image, page.take(&rows), |_, _, _| {}),
                    image,
                )
            }
            Query::Focus(select) => focus::focus(image, within()?, *select, page),
            Query::Filter { tests, any } => focus::filter(image, within()?, tests, *any, page),
            Query::Counters(mode, chosen) => {
                let (part, rows) = self.counted(image)?;
                counters::counters(image, part, page.take(&rows), (*mode, *chosen), counts)
            }
        };
        Ok(rows)
    }

    /// Why the counters of virtual lanes are null, if the query needs them and the image has none.
    fn missing_lanes(&self, image: &Image) -> Option<String> {
        let selects = self.query.selects();
        let of_vf = selects.iter().any(|select| matches!(select, Select::Vf(_)))
            || self.vf.is_some() && matches!(self.query, Query::Counters(..));
        let of_vl15 = selects.contains(&Select::Category(Category::SmaCongestion));
        if !of_vf && !of_vl15 {
            return None;
        }
        let what = if of_vf {
            "a virtual fabric's own counters are"
        } else {
            "SMA congestion is"
        };
        if image.topology.ports().first()?.word_bytes == Technology::InfiniBand.word_bytes() {
            return Some(format!(
                "{what} null on InfiniBand; only Omni-Path has the counters for that"
            ));
        }
        if image.samples.vls.is_empty() {
            return Some(format!(
                "{what} null, as sweep {} has no counters of virtual lanes; run the agent with --vl-counters",
                image.info.id
            ));
        }
        let vf = self.within(image).ok()?.vf.filter(|_| of_vf)?;
        let lacks_lanes = vf.vl_masks.is_none() && !vf.group.members.is_empty();
        lacks_lanes.then(|| {
            format!(
                "{what} null, as no lanes of {:?} are known; give it sls in the config",
                vf.group.name
            )
        })
    }

    /// Zeroes the totals that a `counters` request would show. `image` is the last that they were given.
    pub fn clear(&self, image: &Image, totals: &mut Totals) -> Result<RecordBatch, QueryError> {
        let chosen = if let Query::Counters(_, chosen) = self.query {
            chosen
        } else {
            CounterSet::NONE
        };
        let (part, rows) = self.counted(image)?;
        for &row in &rows {
            for vl in part.lanes(row) {
                totals.clear(vl, row, chosen);
            }
        }
        let everywhere = self.vf.is_none() && self.group == "All" && !self.place.names_a_node();
        if everywhere {
            totals.clear_absent(chosen);
        }
        let receipt = Table::new(&[()])
            .column("sweep", |_| image.info.id as i64)
            .column("ports", |_| rows.len())
            .column("counters", |_| chosen.iter().count())
            .finish();
        Ok(notes::add(receipt, self.missing_lanes(image)))
    }

    /// The ports whose counters are meant, or more.
    pub fn counted_ports(&self, image: &Image) -> Result<Vec<PortKey>, QueryError> {
        if self.hosts.is_some() || self.ranks != Mode::Delta {
            return Ok(image.topology.keys().to_vec());
        }
        Ok(self
            .page
            .take(&self.counted(image)?.1)
            .iter()
            .map(|&row| image.topology.keys()[row])
            .collect())
    }

    /// A port that is down counts too, since it still has its totals.
    fn counted<'i>(&self, image: &'i Image) -> Result<(Part<'i>, Vec<usize>), QueryError> {
        let topology = &image.topology;
        let here = |row: &usize| self.place.has(topology, *row);
        if self.vf.as_deref() == Some(VirtualFabric::HIDDEN_VL15) {
            self.place.check(topology)?;
            return Ok((Part::Vl15, (0..topology.len()).filter(here).collect()));
        }
        let within = self.within(image)?;
        let rows: Vec<usize> = within.group.members.iter().filter(here).collect();
        match &self.vf {
            Some(name) if rows.is_empty() && self.place.names_a_node() => {
                Err(QueryError::OutsideVf(name.clone()))
            }
            Some(_) => Ok((Part::Vf(within), rows)),
            None => Ok((Part::WholePort, rows)),
        }
    }

    fn within<'i>(&self, image: &'i Image) -> Result<Within<'i>, QueryError> {
        let within = self.members(&image.groups)?;
        self.place.check(&image.topology).map(|()| within)
    }

    /// Fails if there is no such group or virtual fabric.
    pub fn check_members(&self, groups: &Groups) -> Result<(), QueryError> {
        if self.vf.as_deref() == Some(VirtualFabric::HIDDEN_VL15) {
            return Ok(());
        }
        self.members(groups).map(drop)
    }

    fn members<'i>(&self, groups: &'i Groups) -> Result<Within<'i>, QueryError> {
        let vfs = groups.vfs();
        let groups = groups.list();
        let within = match &self.vf {
            Some(name) => {
                let found = vfs
                    .iter()
                    .find(|vf| vf.group.name == *name)
                    .ok_or_else(|| QueryError::UnknownVf {
                        name: name.clone(),
                        known: some_names(vfs.iter().map(|vf| &vf.group)),
                    })?;
                Within {
                    group: &found.group,
                    vf: Some(found),
                }
            }
            None => {
                let found = groups
                    .iter()
                    .find(|group| group.name == self.group)
                    .ok_or_else(|| QueryError::UnknownGroup {
                        name: self.group.clone(),
                        known: some_names(groups.iter()),
                    })?;
                Within {
                    group: found,
                    vf: None,
                }
            }
        };
        Ok(within)
    }
}

fn some_names<'a>(groups: impl ExactSizeIterator<Item = &'a Group>) -> String {
    const SHOWN: usize = 20;
    let count = groups.len();
    let names = groups
        .take(SHOWN)
        .map(|group| group.name.as_str())
        .collect::<Vec<_>>()
        .join(", ");
    match count {
        0 => "none".to_owned(),
        1..=SHOWN => names,
        _ => format!("{names} and {} more", count - SHOWN),
    }
}

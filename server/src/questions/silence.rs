//! `silence/add`, `silence/list` and `silence/remove`.

use std::collections::BTreeMap;

use analyzers::HostList;
use analyzers::diagnose::{
    Kind, Selection, Silence, Snapshot, Target, parse_duration, silence_rows,
};
use analyzers::query::{Parameters, QueryError};
use analyzers::topology::{panel, spoken};
use arrow::array::RecordBatch;
use jiff::{SignedDuration, Timestamp};
use mad_codec::{Guid, NodeType};
use model::table::Table;
use model::{At, PortKey, Topology, notes};

use crate::findings::SpanFindings;
use crate::{ApiError, Archive, Question, Watcher};

const MOST_SILENCES: usize = 1000;
const LONGEST_REASON: usize = 500;

/// A target as the user named it.
enum Named {
    Fabric,
    Hosts(HostList, String),
    Switch(String),
    Link(String, u8),
    /// A link by a switch's panel label, with the port that this stands for.
    Labelled(String, u8),
}

struct Add {
    target: Named,
    kind: Option<Kind>,
    reason: String,
    length: SignedDuration,
}

struct List;

struct Remove {
    id: String,
}

pub(super) fn reason(given: &mut Parameters<'_>) -> Result<Option<String>, String> {
    match given.text("reason")?.map(str::trim) {
        Some(text) if !(1..=LONGEST_REASON).contains(&text.len()) => {
            Err(format!("write a reason of 1 to {LONGEST_REASON} bytes"))
        }
        text => Ok(text.map(str::to_owned)),
    }
}

pub(super) fn watcher(archive: &dyn Archive) -> Result<&Watcher, ApiError> {
    let message = "only a running agent changes findings and silences; use --agent URL";
    let live = (archive.live()).ok_or_else(|| QueryError::InvalidParameter(message.to_owned()))?;
    Ok(&live.watcher)
}

pub fn parse_add(given: &mut Parameters<'_>) -> Result<Box<dyn Question>, String> {
    let kind = given.parsed("kind")?;
    let targets = (
        given.text("hosts")?,
        given.text("switch")?,
        given.text("link")?,
    );
    let target = match targets {
        (None, None, None) if kind.is_some() => Named::Fabric,
        (Some(hosts), None, None) => Named::Hosts(hosts.parse()?, hosts.trim().to_owned()),
        (None, Some(switch), None) => Named::Switch(switch.trim().to_owned()),
        (None, None, Some(link)) if let Some((node, port)) = panel::split_label(link) => {
            Named::Labelled(node.to_owned(), port)
        }
        (None, None, Some(link)) => {
            let parts = link.rsplit_once(" port ").or(link.rsplit_once('/'));
            let (node, port) = parts
                .and_then(|(node, port)| Some((node.trim(), port.trim().parse().ok()?)))
                .ok_or_else(|| {
                    format!("{link:?} is not a link; write either end as NODE/PORT, as in leaf01/7")
                })?;
            Named::Link(node.to_owned(), port)
        }
        _ => return Err("a silence needs one of hosts, switch and link, or a kind".to_owned()),
    };
    let length = given.text("for")?;
    Ok(Box::new(Add {
        target,
        kind,
        reason: reason(given)?.ok_or("a silence needs a reason")?,
        length: parse_duration(length.ok_or("say for how long, as in for=4h")?)?,
    }))
}

pub fn parse_list(_: &mut Parameters<'_>) -> Result<Box<dyn Question>, String> {
    Ok(Box::new(List))
}

pub fn parse_remove(given: &mut Parameters<'_>) -> Result<Box<dyn Question>, String> {
    let id = given.text("id")?.ok_or("say which silence, by its id")?;
    let id = id.trim().to_ascii_lowercase();
    Ok(Box::new(Remove { id }))
}

/// The silences, each with the number of open findings that it marks.
fn rows(silences: &[Silence], snapshot: &Snapshot) -> RecordBatch {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for silenced in snapshot.open().filter_map(|of| of.silenced.as_ref()) {
        *counts.entry(&silenced.id).or_default() += 1;
    }
    let stored = silence_rows(silences);
    let mut table = Table::new(silences);
    for (field, column) in stored.schema_ref().fields().iter().zip(stored.columns()) {
        if field.name() != "ended" {
            table.array(field.name(), column.clone());
        }
    }
    let count = |silence: &Silence| counts.get(silence.id.as_str()).copied().unwrap_or(0);
    table.column("findings", count).finish()
}

struct Node {
    guid: Guid,
    name: String,
    is_switch: bool,
    /// `None` for one that has left the topology.
    port_count: Option<u8>,
}

/// The one node with this name or GUID, in the topology or else in an open finding.
fn find_node(text: &str, topology: &Topology, snapshot: &Snapshot) -> Result<Node, ApiError> {
    let wanted: Option<Guid> = text.parse().ok();
    let is_it = |guid: Guid, name: &str| {
        Some(guid) == wanted
            || name.trim().eq_ignore_ascii_case(text)
            || spoken(name).eq_ignore_ascii_case(text)
    };
    let mut found = BTreeMap::new();
    let mut add = |guid: Guid, name: &str, kind: NodeType, port_count: Option<u8>| {
        if is_it(guid, name) {
            let node = Node {
                guid,
                name: name.to_owned(),
                is_switch: kind == NodeType::Switch,
                port_count,
            };
            found.insert(guid, node);
        }
    };
    for end in snapshot.open().flat_map(|finding| finding.ends()) {
        add(end.key.guid, &end.name, end.node_type, None);
    }
    for node in topology.nodes() {
        add(node.guid, &node.name, node.kind, Some(node.port_count));
    }
    let count = found.len();
    match found.into_values().next() {
        None => Err(ApiError::new(
            "unknown_port",
            format!("no node has the name or GUID {text:?}; `pa nodes` lists them"),
        )),
        Some(node) if count > 1 => Err(invalid(format!(
            "{count} nodes are named {text:?}; give the GUID of one, such as {}",
            node.guid
        ))),
        Some(node) => Ok(node),
    }
}

fn invalid(message: String) -> ApiError {
    QueryError::InvalidParameter(message).into()
}

impl Question for Add {
    fn answer(&self, archive: &dyn Archive) -> Result<RecordBatch, ApiError> {
        let watcher = watcher(archive)?;
        let topology = &archive.image(At::NEWEST)?.topology;
        let snapshot = watcher.snapshot();
        let mut unmatched = None;
        let target = match &self.target {
            Named::Fabric => Target::Fabric,
            Named::Hosts(hosts, text) => {
                let index = archive.hosts(topology);
                unmatched = Selection::new(hosts, &index, &snapshot).unmatched_words();
                Target::Hosts(hosts.clone(), text.clone())
            }
            Named::Switch(text) => {
                let node = find_node(text, topology, &snapshot)?;
                if !node.is_switch {
                    return Err(invalid(format!("{text:?} is not a switch; use hosts")));
                }
                Target::Switch(node.guid, node.name)
            }
            &Named::Labelled(ref text, port) => {
                let Node { guid, name, .. } = find_node(text, topology, &snapshot)?;
                let node = topology.nodes().iter().find(|node| node.guid == guid);
                if node.and_then(|node| panel::label(node, port)).is_none() {
                    return Err(invalid(format!(
                        "the panel labels of {text:?} are not known; give the port's number"
                    )));
                }
                Target::Link(PortKey { guid, port }, name)
            }
            &Named::Link(ref text, port) => {
                let node = find_node(text, topology, &snapshot)?;
                if let Some(last) = node.port_count.filter(|&last| !(1..=last).contains(&port)) {
                    let message = format!("{text:?} has no port {port}; its ports are 1 to {last}");
                    return Err(invalid(message));
                }
                let guid = node.guid;
                Target::Link(PortKey { guid, port }, node.name)
            }
        };
        if snapshot.silences.len() >= MOST_SILENCES {
            return Err(invalid(format!(
                "{MOST_SILENCES} silences are in force; remove some, and use a host list in place of many"
            )));
        }
        let created = Timestamp::now();
        let silence = Silence {
            id: String::new(),
            target,
            kind: self.kind,
            reason: self.reason.clone(),
            created,
            expires: created + self.length,
            ended: None,
        };
        let silence = watcher.change(|detector| Ok(detector.add_silence(silence)))?;
        let reason = model::text::safe(&silence.reason);
        tracing::info!(
            "silence {} added until {:.0}: {reason}",
            silence.id,
            silence.expires
        );
        Ok(notes::add(rows(&[silence], &watcher.snapshot()), unmatched))
    }

    fn changes_state(&self) -> bool {
        true
    }
}

impl Question for List {
    fn answer(&self, archive: &dyn Archive) -> Result<RecordBatch, ApiError> {
        let snapshot = archive.detector()?;
        let now = Timestamp::now();
        let mut silences = snapshot.silences.to_vec();
        silences.retain(|silence| silence.expires > now);
        if silences.is_empty() || archive.live().is_some() {
            return Ok(rows(&silences, &snapshot));
        }
        let span = analyzers::query::Span {
            since: None,
            until: At::NEWEST,
        };
        Ok(rows(&silences, &SpanFindings::of(archive, span)?.snapshot))
    }
}

impl Question for Remove {
    fn answer(&self, archive: &dyn Archive) -> Result<RecordBatch, ApiError> {
        let watcher = watcher(archive)?;
        let before = watcher.snapshot();
        let id = &self.id;
        let removed = watcher.change(|detector| {
            detector.remove_silence(id).ok_or_else(|| {
                let message = format!("no silence has the id {id:?}; `silence list` shows the ids");
                ApiError::new("unknown_silence", message)
            })
        })?;
        tracing::info!("silence {} removed", removed.id);
        Ok(rows(&[removed], &before))
    }

    fn changes_state(&self) -> bool {
        true
    }
}

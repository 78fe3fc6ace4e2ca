//! The search box. It leads straight to the page if there is only one.

use analyzers::topology::natural_order;
use std::collections::HashSet;

use analyzers::HostList;
use mad_codec::Guid;
use maud::html;
use model::Row;

use super::{Content, Rendered, titled};
use crate::ApiError;
use crate::web::parts::{empty, problem, text};
use crate::web::shape::Shape;
use crate::web::view::View;

/// Shorter text is not looked for among the cables' serial numbers.
const SHORTEST_SERIAL: usize = 4;

struct Hit {
    noun: &'static str,
    words: String,
    url: Option<String>,
}

/// The page of a node of any type.
pub fn node(view: &View<'_>) -> Rendered {
    let shape = view.shape();
    let hit = node_hit(view, &shape, shape.node(view.required("guid")?)?);
    Ok(Content::Redirect(hit.url.unwrap_or_default()))
}

pub fn render(view: &View<'_>) -> Rendered {
    let help = "type a node's name or a part of it, a host list such as `cn[001-064]`, a GUID, a LID, \
                a cable's serial number, or the id of a job or a finding";
    let Some(wanted) = view.query.get("q") else {
        return titled("Search", empty(help));
    };
    let shape = view.shape();
    let mut hits = Vec::new();
    let mut failures = Vec::new();
    let mut add = |hits: &mut Vec<Hit>, found: Result<Vec<Hit>, ApiError>| match found {
        Ok(found) => hits.extend(found),
        Err(error) if matches!(error.status(), 400 | 404) => {}
        Err(error) => failures.push(error),
    };
    hits.extend(exact_nodes(&shape, wanted).map(|node| node_hit(view, &shape, node)));
    hits.extend(host_list(view, &shape, wanted));
    add(&mut hits, job(view, wanted));
    if hits.is_empty() {
        add(&mut hits, finding(view, wanted));
        hits.extend(partly_named(&shape, wanted).map(|node| node_hit(view, &shape, node)));
    }
    if hits.is_empty() && wanted.len() >= SHORTEST_SERIAL {
        add(&mut hits, cables(view, &shape, wanted));
    }
    let mut urls = HashSet::new();
    hits.retain(|hit| urls.insert(hit.url.clone()));
    if let ([Hit { url: Some(url), .. }], []) = (&hits[..], &failures[..]) {
        return Ok(Content::Redirect(url.clone()));
    }
    hits.sort_by_cached_key(|hit| (hit.noun, natural_order(&hit.words)));
    let (shown, pager) = view.page_of(&hits);
    let body = html! {
        @for error in &failures { (problem(error)) }
        @if shown.is_empty() { (empty(&format!("nothing matches; {help}"))) }
        ul.hits {
            @for hit in shown {
                li { span.quiet { (hit.noun) } " " a href=[&hit.url] { (text(&hit.words)) } }
            }
        }
        (pager)
    };
    titled(format!("Search for “{wanted}”"), body)
}

fn node_hit(view: &View<'_>, shape: &Shape, node: usize) -> Hit {
    let placed = &shape.nodes[node];
    let guid = shape.guid(node).to_string();
    let is_host = placed
        .rows
        .iter()
        .any(|&row| shape.topology.ports()[row].is_host);
    // A name that is no host list, or is that of other hosts, would not lead to this adapter.
    let is_plain = |host: &&String| {
        (host.parse::<HostList>())
            .is_ok_and(|list| list.matches(&shape.topology.nodes()[node].name))
    };
    let (noun, words, url) = match (placed.host.as_ref().filter(is_plain), placed.rows.first()) {
        _ if shape.is_switch(node) => (
            "Switch",
            shape.name(node),
            view.url("switch", &[("guid", &guid)]),
        ),
        (Some(host), _) => ("Host", host.clone(), view.url("host", &[("name", host)])),
        (None, Some(&row)) if !is_host => (
            "Node",
            format!("{} ({guid})", shape.name(node)),
            view.port_url(shape.key(row)),
        ),
        _ => (
            "Adapter",
            format!("{} ({guid})", shape.name(node)),
            view.url("host", &[("name", &guid)]),
        ),
    };
    Hit { noun, words, url }
}

/// The nodes that have `wanted` as their whole name, their host, a GUID or a LID.
fn exact_nodes<'a>(shape: &'a Shape, wanted: &'a str) -> impl Iterator<Item = usize> + 'a {
    let lower = wanted.to_ascii_lowercase();
    let number = lower.strip_prefix("lid").unwrap_or(&lower).trim();
    let lid = match number.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).ok(),
        None => number.parse().ok(),
    };
    let guid = wanted
        .parse::<Guid>()
        .ok()
        .filter(|guid| guid.0 != 0 && wanted.len() > 8);
    (0..shape.nodes.len()).filter(move |&node| {
        let placed = &shape.nodes[node];
        let has_address = |&row: &usize| {
            let port = &shape.topology.ports()[row];
            let answers = |(base, lid): (mad_codec::Lid, u32)| {
                lid.wrapping_sub(base.0) >> port.lmc.min(7) == 0
            };
            Some(port.port_guid) == guid || port.lid.zip(lid).is_some_and(answers)
        };
        let names = [
            Some(shape.topology.nodes()[node].name.trim()),
            placed.host.as_deref(),
        ];
        Some(shape.guid(node)) == guid
            || names
                .iter()
                .flatten()
                .any(|name| name.eq_ignore_ascii_case(wanted))
            || placed.rows.iter().any(has_address)
    })
}

fn partly_named<'a>(shape: &'a Shape, wanted: &str) -> impl Iterator<Item = usize> + 'a {
    let wanted = wanted.to_lowercase();
    let nodes = shape.topology.nodes();
    (0..nodes.len()).filter(move |&node| nodes[node].name.to_lowercase().contains(&wanted))
}

/// A list of several hosts, or one with its domain, if it has any host of the fabric.
fn host_list(view: &View<'_>, shape: &Shape, wanted: &str) -> Option<Hit> {
    let list: HostList = wanted
        .parse()
        .ok()
        .filter(|_| wanted.contains(['[', ',', '.']))?;
    let mut nodes = shape.topology.nodes().iter().enumerate();
    nodes.find(|(at, node)| !shape.is_switch(*at) && list.matches(&node.name))?;
    Some(Hit {
        noun: "Hosts",
        words: wanted.to_owned(),
        url: view.url("host", &[("name", wanted)]),
    })
}

fn job(view: &View<'_>, wanted: &str) -> Result<Vec<Hit>, ApiError> {
    let id = wanted.strip_prefix("job ").unwrap_or(wanted).trim();
    view.ask("jobs/runs", &view.range.span(), &[("job", id)])?;
    Ok(vec![Hit {
        noun: "Job",
        words: id.to_owned(),
        url: view.url("job", &[("id", id)]),
    }])
}

fn finding(view: &View<'_>, wanted: &str) -> Result<Vec<Hit>, ApiError> {
    if wanted.len() != 16 || !wanted.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Ok(Vec::new());
    }
    let rows = view.ask("findings", &Vec::new(), &[("id", wanted)])?;
    let hit = |finding: Row<'_>| Hit {
        noun: "Finding",
        words: finding.text("title").unwrap_or_default(),
        url: view.url("finding", &[("id", wanted)]),
    };
    Ok(Row::all(&rows).map(hit).collect())
}

/// A cable has its serial number at both ends, and is one hit.
fn cables(view: &View<'_>, shape: &Shape, wanted: &str) -> Result<Vec<Hit>, ApiError> {
    let rows = view.ask("inventory/cables", &view.range.at(), &[])?;
    let wanted = wanted.to_ascii_uppercase();
    let hit = |cable: Row<'_>| {
        let serial = cable.str("serial")?;
        let port = cable
            .port()
            .filter(|_| serial.to_ascii_uppercase().contains(&wanted))?;
        let row = shape.first_end(shape.row(port)?);
        Some(Hit {
            noun: "Cable",
            words: format!("{serial} at {}", shape.port_name(row)),
            url: view.port_url(shape.key(row)),
        })
    };
    Ok(Row::all(&rows).filter_map(hit).collect())
}

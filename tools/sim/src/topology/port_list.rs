//! The format of `ibnetdiscover -p`: a row for each port.
//!
//! Rows give port GUIDs only, so each adapter port becomes a node with that GUID.

use mad_codec::NodeType;

use super::Topology;
use super::draft::{self, Address, Draft, End};
use crate::error::Mistake;

const FORM: &str =
    "a row reads like: SW 2 7 0x0002c90300b00000 4x HDR - CA 1 1 0x0002c90300a00011 ( 'a' - 'b' )";

pub(super) fn is_row(line: &str) -> bool {
    let mut words = line.split_whitespace();
    words.next().and_then(node_type).is_some()
        && words
            .nth(2)
            .is_some_and(|guid| guid.starts_with("0x") || guid.starts_with("0X"))
}

pub(super) fn parse(text: &str) -> Result<Topology, Mistake> {
    let mut draft = Draft::default();
    let rows = (1..)
        .zip(text.lines().map(str::trim))
        .skip_while(|(_, line)| !is_row(line));
    for (number, line) in rows.filter(|(_, line)| !draft::is_noise(line)) {
        row(&mut draft, number, line).map_err(|problem| Mistake::at(number, problem))?;
    }
    draft.finish(None)
}

fn row(draft: &mut Draft, number: usize, line: &str) -> Result<(), String> {
    let (columns, quoted) = line.split_once('\'').unwrap_or((line, ""));
    let names = quoted.rsplit_once('\'').map(|(names, _)| names);
    let columns: Vec<_> = columns.split_whitespace().collect();
    match columns[..] {
        [
            kind,
            lid,
            port,
            guid,
            width,
            speed,
            "-",
            peer_kind,
            peer_lid,
            peer_port,
            guid2,
            ..,
        ] => {
            let (name, peer_name) = names.and_then(|names| names.split_once("' - '")).unzip();
            let ends = [
                end([kind, lid, port, guid], name)?,
                end([peer_kind, peer_lid, peer_port, guid2], peer_name)?,
            ];
            draft.cable(number, ends, draft::rate(&format!("{width}{speed}"))?)
        }
        [kind, lid, port, guid, _, _] => {
            draft.mention(number, end([kind, lid, port, guid], names)?)
        }
        _ => Err(format!("columns are missing; {FORM}")),
    }
}

fn end<'a>([kind, lid, port, guid]: [&str; 4], name: Option<&'a str>) -> Result<End<'a>, String> {
    let node_type =
        node_type(kind).ok_or_else(|| format!("{kind:?} is not SW, CA or RT; {FORM}"))?;
    let guid = draft::guid(guid)?;
    let address = Address {
        guid: Some(guid),
        lid: Some(draft::lid(lid)?),
        lmc: None,
    };
    Ok(End {
        node: guid,
        node_type,
        number: draft::port_number(port)?,
        name,
        address,
    })
}

fn node_type(word: &str) -> Option<NodeType> {
    let types = [
        ("SW", NodeType::Switch),
        ("CA", NodeType::Adapter),
        ("RT", NodeType::Router),
    ];
    types
        .into_iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(word))
        .map(|(_, node_type)| node_type)
}

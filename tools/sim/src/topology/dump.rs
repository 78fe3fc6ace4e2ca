//! ibnetdiscover's default format: a section for each node, and in it a line for each cable.

use mad_codec::{Guid, NodeType};

use super::draft::{self, Address, Draft, End};
use super::{Node, Topology};
use crate::error::Mistake;

const NODE_FORM: &str =
    r#"a node reads like: Switch 36 "S-0002c90300b00000" # "name" base port 0 lid 2 lmc 0"#;
const LINK_FORM: &str = r#"a link reads like: [1] "S-0002c90300b00000"[7] # "name" lid 2 4xHDR"#;

/// The `key=value` lines above a node.
#[derive(Default)]
struct Preamble {
    vendor_id: Option<u32>,
    device_id: Option<u16>,
    system_guid: Option<Guid>,
    port_guid: Option<Guid>,
}

#[derive(Default)]
struct Parser {
    draft: Draft,
    preamble: Preamble,
    current: Option<(NodeType, Guid)>,
    origin: Option<Guid>,
    /// Until the dump proper begins, any text is a banner.
    begun: bool,
}

pub(super) fn parse(text: &str) -> Result<Topology, Mistake> {
    let mut parser = Parser::default();
    for (number, line) in (1..).zip(text.lines()) {
        parser
            .line(number, line.trim())
            .map_err(|problem| Mistake::at(number, problem))?;
    }
    parser.draft.finish(parser.origin)
}

/// Reads an id such as `S-0002c90300b00000`.
pub(super) fn node_id(text: &str) -> Option<(NodeType, Guid)> {
    let (letter, digits) = text.split_once('-')?;
    let node_type = match letter {
        "S" | "s" => NodeType::Switch,
        "H" | "h" => NodeType::Adapter,
        "R" | "r" => NodeType::Router,
        _ => return None,
    };
    Some((node_type, digits.parse().ok()?))
}

impl Parser {
    fn line(&mut self, number: usize, line: &str) -> Result<(), String> {
        let starts_with_digit =
            |text: &str| text.trim_start().starts_with(|c: char| c.is_ascii_digit());
        // In a terminal's log the tab after the node's type may be lost, as in `Switch41`.
        let rest = line.trim_start_matches(|c: char| c.is_ascii_alphabetic());
        let kind = &line[..line.len() - rest.len()];
        let is_node = ["switch", "ca", "hca", "rt"]
            .iter()
            .any(|known| known.eq_ignore_ascii_case(kind));
        let has_count_and_id = starts_with_digit(rest) && rest.contains('"');
        if is_node && (has_count_and_id || (self.begun && rest.starts_with(char::is_whitespace))) {
            self.begun = true;
            self.node(number, rest)
        } else if line.strip_prefix('[').is_some_and(starts_with_digit)
            && (self.begun || line.contains("\"["))
        {
            self.link(number, line)
        } else if self.setting(line.split_whitespace().next().unwrap_or_default())? {
            self.begun = true;
            Ok(())
        } else if line.to_ascii_lowercase().contains("initiated from node") {
            self.origin = word_after(line, "port").and_then(|guid| guid.parse().ok());
            Ok(())
        } else if !self.begun || draft::is_noise(line) {
            Ok(())
        } else {
            Err("this is neither a node nor a link; remove the line, or put # before it".into())
        }
    }

    /// Whether `word` is one of the preamble's.
    fn setting(&mut self, word: &str) -> Result<bool, String> {
        let Some((key, value)) = word.split_once('=') else {
            return Ok(false);
        };
        let id = || {
            draft::guid(value)
                .map_err(|_| format!("{value:?} is not an id; write it in hex, as in 0x2c9"))
        };
        match key.to_ascii_lowercase().as_str() {
            "vendid" => self.preamble.vendor_id = Some(id()?.0 as u32),
            "devid" => self.preamble.device_id = Some(id()?.0 as u16),
            "sysimgguid" => self.preamble.system_guid = Some(draft::guid(value)?),
            "switchguid" => {
                self.preamble.port_guid = between(value, '(', ')').map(draft::guid).transpose()?
            }
            "caguid" | "hcaguid" | "rtguid" | "routerguid" => {}
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn node(&mut self, number: usize, text: &str) -> Result<(), String> {
        let (count, (node_type, guid), rest) = around_id(text, NODE_FORM)?;
        let (_, name, after) = around_name(rest)?;
        let preamble = std::mem::take(&mut self.preamble);
        let plain = Node::new(
            guid,
            node_type,
            name.unwrap_or_default().into(),
            draft::port_number(count)?,
        );
        let node = Node {
            vendor_id: preamble.vendor_id.unwrap_or(plain.vendor_id),
            device_id: preamble.device_id.unwrap_or(plain.device_id),
            system_guid: preamble.system_guid.unwrap_or(guid),
            enhanced_port0: word_after(after, "enhanced").is_some(),
            ..plain
        };
        self.current = Some((node_type, guid));
        self.draft.declare(
            number,
            node,
            Address {
                guid: preamble.port_guid,
                ..lid_and_lmc(after)?
            },
        )
    }

    fn link(&mut self, number: usize, line: &str) -> Result<(), String> {
        let own = self
            .current
            .ok_or("a link comes before any node; restore the start of the dump")?;
        let (own_port, peer, rest) = around_id(line, LINK_FORM)?;
        let (peer_port, comment) = rest.split_once('#').unwrap_or((rest, ""));
        let (before, peer_name, after) = around_name(comment)?;
        let is_rate = |word: &&str| {
            word.starts_with(|c: char| c.is_ascii_digit()) && word.contains(['x', 'X'])
        };
        let rate = after
            .split_whitespace()
            .find(is_rate)
            .map(draft::rate)
            .transpose()?
            .flatten();
        let ends = [
            end(own, own_port, None, before)?,
            end(peer, peer_port, peer_name, after)?,
        ];
        self.draft.cable(number, ends, rate)
    }
}

/// `port` reads like `[1](2c90300a00011)`, and `remarks` like `lid 1 lmc 0`.
fn end<'a>(
    id: (NodeType, Guid),
    port: &str,
    name: Option<&'a str>,
    remarks: &str,
) -> Result<End<'a>, String> {
    let number =
        between(port, '[', ']').ok_or_else(|| format!("a port number is missing; {LINK_FORM}"))?;
    // ibdiagnet adds the panel label before the GUID, as in `[1](1/1/1)`. A switch's port has no GUID.
    let last_group = port
        .rsplit_once('(')
        .and_then(|(_, rest)| Some(rest.split_once(')')?.0));
    let guid = last_group.filter(|text| id.0 != NodeType::Switch && !text.contains('/'));
    let guid = guid.map(draft::guid).transpose()?;
    let address = Address {
        guid,
        ..lid_and_lmc(remarks)?
    };
    Ok(End {
        node_type: id.0,
        node: id.1,
        number: draft::port_number(number)?,
        name,
        address,
    })
}

fn lid_and_lmc(remarks: &str) -> Result<Address, String> {
    let lmc = |text: &str| {
        let lmc = text.parse().ok().filter(|&lmc| lmc <= 7);
        lmc.ok_or_else(|| format!("{text:?} is not an LMC; write one from 0 to 7"))
    };
    Ok(Address {
        guid: None,
        lid: word_after(remarks, "lid").map(draft::lid).transpose()?,
        lmc: word_after(remarks, "lmc").map(lmc).transpose()?,
    })
}

/// Splits a line at its first quoted text, which is a node's id.
fn around_id<'a>(
    line: &'a str,
    form: &str,
) -> Result<(&'a str, (NodeType, Guid), &'a str), String> {
    let mut parts = line.splitn(3, '"');
    match (parts.next(), parts.next().and_then(node_id), parts.next()) {
        (Some(before), Some(id), Some(after)) => Ok((before.trim(), id, after)),
        _ => Err(format!("the node's id is missing or malformed; {form}")),
    }
}

/// Splits a comment at its outermost quotes, since ibnetdiscover escapes nothing in a name.
fn around_name(comment: &str) -> Result<(&str, Option<&str>, &str), String> {
    let Some((before, rest)) = comment.split_once('"') else {
        return Ok(("", None, comment));
    };
    let (name, after) = rest
        .rsplit_once('"')
        .ok_or("the name lacks its closing quote; restore the rest of the line")?;
    Ok((before, Some(name), after))
}

fn between(text: &str, open: char, close: char) -> Option<&str> {
    Some(text.split_once(open)?.1.split_once(close)?.0)
}

fn word_after<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.split_whitespace()
        .skip_while(|word| !word.eq_ignore_ascii_case(key))
        .nth(1)
}

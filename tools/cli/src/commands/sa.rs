//! `madsweep sa`: saquery's queries, with its arguments and its output.

mod args;
mod records;

use std::collections::{BTreeSet, HashSet};
use std::fmt::Write;

use agent::query::sa::{Client, TABLE_TIMEOUT};
use anyhow::{Result, anyhow, bail, ensure};
use mad_codec::sa::{Component, NodeRecord, Query, Record, Table, attribute, component};
use mad_codec::smp::capability;
use mad_codec::{Lid, NodeType};

use super::smp::flags;
use crate::name_map::Names;
use crate::{Usage, render};
pub use args::Args;
use args::{LACKING_RECORDS, PathArgs};
use records::{KINDS, Kind, LINKS, NODE_LID, NODE_PORT_GUID, NODES, PATHS, PORTS, SM_PORT};

pub fn run(args: Args) -> Result<()> {
    let (kind, words) = kind_and_words(&args)?;
    args.common.require_sa()?;
    let names = args.common.names()?;
    let timeout = args.common.timeout().unwrap_or(TABLE_TIMEOUT);
    args.common.connect(0, |client| {
        let mut session = Session {
            sa: client.sa(timeout, args.smkey.unwrap_or(0))?,
            args: &args,
            names: &names,
            cut_short: false,
        };
        match kind {
            Some(kind) => session.records(kind, words)?,
            None if args.sms => session.sm_ports()?,
            None => session.nodes(words.first())?,
        }
        if session.cut_short {
            tracing::warn!(
                "the table may have been cut short: it fills exactly one MAD and did not come through RMPP, \
                 as under ibsim; ask for less, such as one LID"
            );
        }
        Ok(())
    })
}

/// The record to print, unless a flag asks for a listing of its own, and the words that follow it.
fn kind_and_words(args: &Args) -> Result<(Option<&'static Kind>, &[String]), Usage> {
    let words = &args.words[..];
    let needs_word =
        args.lids || args.first_lid || args.guids || args.name_of_lid || args.name_of_guid;
    if needs_word && words.is_empty() {
        return Err(Usage(
            "-L, -l and -G need a node's name, -O a LID, and -U a GUID".into(),
        ));
    }
    let is_first = |name: &str| {
        words
            .first()
            .is_some_and(|word| word.eq_ignore_ascii_case(name))
    };
    let (kind, words) = match KINDS
        .iter()
        .find(|kind| kind.names.into_iter().any(is_first))
    {
        _ if needs_word || args.nodes || args.list || args.sms => (None, words),
        Some(kind) => (Some(kind), &words[1..]),
        None if LACKING_RECORDS.split(' ').any(is_first) => {
            return Err(Usage(format!(
                "madsweep lacks saquery's {} query; use saquery",
                words[0]
            )));
        }
        None if args.links => (Some(&LINKS), words),
        None if args.paths
            || args.path.src_to_dst.is_some()
            || args.path.sgid_to_dgid.is_some() =>
        {
            (Some(&PATHS), words)
        }
        None => (Some(&NODES), words),
    };
    let most_words = match kind {
        Some(kind) => selectors(kind).len(),
        None if args.list || args.sms => 0,
        None => 1,
    };
    match words.get(most_words) {
        Some(extra) => Err(Usage(format!(
            "this query has no use for {extra:?}; quote a name that has spaces"
        ))),
        None => Ok((kind, words)),
    }
}

/// For each word after a record's name, what its parts between slashes match. The first is a LID.
fn selectors(kind: &Kind) -> &'static [&'static [Component]] {
    use component::*;
    match kind.attribute {
        attribute::PORT_INFO => &[&[LID, PORT, PORT_OPTIONS]],
        attribute::LINEAR_FORWARDING => &[&[LID, FORWARDING_BLOCK]],
        attribute::LINK => &[&[LID, PORT], &[LINK_TO_LID, LINK_TO_PORT]],
        attribute::PATH => &[],
        _ => &[&[LID]],
    }
}

/// A LID or name, and the numbers that follow it. A name keeps each slash that is before a letter, as in
/// `MF0;leaf1:MQM8700/U1`.
fn split_after_node(word: &str) -> (&str, &str) {
    let mut splits = word
        .match_indices('/')
        .map(|(at, _)| (&word[..at], &word[at + 1..]));
    splits
        .find(|(node, rest)| flags::number(node).is_ok() || !rest.starts_with(char::is_alphabetic))
        .unwrap_or((word, ""))
}

fn no_such_name(name: &str) -> anyhow::Error {
    anyhow!("the SA knows no node named {name:?}; `madsweep sa` lists them all")
}

/// One run of the command, which may take several queries.
struct Session<'a> {
    sa: Client<'a>,
    args: &'a Args,
    names: &'a Names,
    /// Whether any table so far may have been cut short.
    cut_short: bool,
}

impl Session<'_> {
    fn table(&mut self, kind: &Kind, query: Query) -> Result<Table> {
        let table = self.sa.table(query)?;
        let readable = table
            .records()
            .next()
            .is_none_or(|record| record.len() >= kind.bytes);
        ensure!(
            readable,
            "the SA's records are too short to be {}s",
            kind.names[0]
        );
        self.cut_short |= table.may_be_cut_short();
        Ok(table)
    }

    /// The LID that a number or a node's name stands for.
    fn lid(&mut self, text: &str) -> Result<Lid> {
        if flags::number(text).is_ok() {
            return Ok(flags::lid(text)?);
        }
        let was_cut_short = std::mem::take(&mut self.cut_short);
        let nodes = self.nodes_named(text)?;
        let may_be_more = std::mem::replace(&mut self.cut_short, was_cut_short);
        let first = NODE_LID
            .field()
            .get(nodes.first().ok_or_else(|| no_such_name(text))?);
        if nodes.len() > 1 || may_be_more {
            tracing::warn!("several ports are named {text:?}; using the one at LID {first}");
        }
        Ok(Lid(first as u32))
    }

    fn node_records(&mut self, query: Query) -> Result<Vec<Vec<u8>>> {
        Ok(self
            .table(&NODES, query)?
            .records()
            .map(<[u8]>::to_vec)
            .collect())
    }

    /// The NodeRecords that have this name themselves or in the map, but for white space at its ends.
    ///
    /// The SA matches only exact bytes. It is asked for the likely spellings first, which is cheap and
    /// works where tables are cut short, and for all nodes only if none of those is found.
    fn nodes_named(&mut self, name: &str) -> Result<Vec<Vec<u8>>> {
        let bare = name.trim();
        let spellings = BTreeSet::from([
            name.to_owned(),
            bare.to_owned(),
            format!("{bare} "),
            format!(" {bare}"),
        ]);
        let mut queries: Vec<Query> = spellings
            .iter()
            .filter_map(|text| Query::nodes_named(text))
            .collect();
        let mapped: BTreeSet<_> = self
            .names
            .iter()
            .filter(|(_, name)| name.trim() == bare)
            .collect();
        for (guid, _) in mapped {
            queries.push(Query::all(attribute::NODE).with(component::NODE_GUID, guid.0));
        }
        let mut nodes = Vec::new();
        for query in queries {
            nodes.extend(self.node_records(query)?);
        }
        if nodes.is_empty() {
            nodes = self.node_records(Query::all(attribute::NODE))?;
            nodes.retain(|node| records::is_described_as(node, bare));
        }
        let mut seen = HashSet::new();
        nodes.retain(|node| seen.insert(NODE_PORT_GUID.field().get(node)));
        Ok(nodes)
    }

    fn records(&mut self, kind: &Kind, words: &[String]) -> Result<()> {
        let mut query = Query::all(kind.attribute);
        for (word, components) in words.iter().zip(selectors(kind)) {
            let (node, numbers) = if components.len() > 1 {
                split_after_node(word)
            } else {
                (word.as_str(), "")
            };
            if !node.is_empty() {
                query = query.with(components[0], self.lid(node)?.0);
            }
            for (number, &component) in numbers
                .splitn(components.len() - 1, '/')
                .zip(&components[1..])
            {
                if !number.is_empty() {
                    query = query.with(
                        component,
                        flags::bounded(number, "a port or block", component.max())?,
                    );
                }
            }
        }
        if kind.attribute == attribute::PATH {
            query = self.path_query(&self.args.path)?;
        }
        let table = self.table(kind, query)?;
        self.print(kind, &Vec::from_iter(table.records()))
    }

    fn print(&self, kind: &Kind, records: &[&[u8]]) -> Result<()> {
        match self.args.common.format {
            Some(format) => {
                render::print(&kind.rows(records, self.args.show_keys, self.names), format)
            }
            None => render::out(kind.text(records, self.args.show_keys, self.names)),
        }
    }

    fn path_query(&mut self, args: &PathArgs) -> Result<Query> {
        use component::*;
        let mut query = Query::all(attribute::PATH);
        if args.src_to_dst.is_some() || args.sgid_to_dgid.is_some() {
            query = query.with(PATH_COUNT, PATH_COUNT.max());
        }
        let (from, to) = match &args.src_to_dst {
            Some(both) => both.split_once(':').ok_or(Usage(
                "write --src-to-dst as two LIDs or names, as in 1:5".into(),
            ))?,
            None => (
                args.slid.as_deref().unwrap_or(""),
                args.dlid.as_deref().unwrap_or(""),
            ),
        };
        for (end, component) in [(from, PATH_FROM_LID), (to, PATH_TO_LID)] {
            if !end.is_empty() {
                query = query.with(component, self.lid(end)?.0);
            }
        }
        let (from, to) = args.sgid_to_dgid.unzip();
        query = from
            .or(args.sgid)
            .map_or(query, |gid| query.path_from_gid(gid.to_bits()));
        query = to
            .or(args.dgid)
            .map_or(query, |gid| query.path_to_gid(gid.to_bits()));
        for (text, what, component) in [
            (
                &args.reversible,
                "a value for --reversible",
                PATH_REVERSIBLE,
            ),
            (&args.numb_path, "a number of paths", PATH_COUNT),
            (&args.pkey, "a P_Key", PATH_PKEY),
            (&args.sl, "a service level", PATH_SL),
        ] {
            if let Some(text) = text {
                query = query.with(component, flags::bounded(text, what, component.max())?);
            }
        }
        Ok(query)
    }

    /// The listings of nodes. The SA does the matching, so that a table which is cut short hides nothing.
    fn nodes(&mut self, word: Option<&String>) -> Result<()> {
        let args = self.args;
        let nodes = match word {
            None => self.node_records(Query::all(attribute::NODE))?,
            Some(lid) if args.name_of_lid => {
                self.node_records(Query::at_lid(attribute::NODE, flags::lid(lid)?))?
            }
            Some(guid) if args.name_of_guid => self.node_records(
                Query::all(attribute::NODE).with(component::NODE_PORT_GUID, flags::guid(guid)?.0),
            )?,
            Some(name) => self.nodes_named(name)?,
        };
        let is_adapter = |record: &[u8]| {
            NodeRecord::from_bytes(record)
                .is_some_and(|node| node.info.node_type == NodeType::Adapter)
        };
        let records = nodes
            .iter()
            .map(Vec::as_slice)
            .filter(|record| !args.list || is_adapter(record));
        let mut records = Vec::from_iter(records);
        if args.first_lid {
            records.truncate(1);
        }
        if let Some(word) = word.filter(|_| records.is_empty()) {
            bail!("the SA knows no node by {word:?}; `madsweep sa` lists them all");
        }
        let print_lines = |line: &dyn Fn(&[u8]) -> String| {
            render::out(String::from_iter(
                records.iter().map(|record| line(record) + "\n"),
            ))
        };
        if args.common.format.is_some() {
            self.print(&NODES, &records)
        } else if args.lids || args.first_lid {
            print_lines(&|record| NODE_LID.text(record).to_string())
        } else if args.guids {
            print_lines(&|record| NODE_PORT_GUID.text(record).to_string())
        } else if args.name_of_lid || args.name_of_guid {
            print_lines(&|record| records::node_name(record, self.names))
        } else if args.list {
            list(&records, self.names)
        } else {
            self.print(&NODES, &records)
        }
    }

    fn sm_ports(&mut self) -> Result<()> {
        let running = self.table(&PORTS, Query::ports_capable_of(capability::IS_SM))?;
        let disabled = self.table(&PORTS, Query::ports_capable_of(capability::SM_DISABLED))?;
        if let Some(format) = self.args.common.format {
            let records = Vec::from_iter(running.records().chain(disabled.records()));
            let is_disabled = (0..records.len()).map(|row| Some(row >= running.records().len()));
            let mut table = model::table::Table::new(&records);
            SM_PORT.columns(&mut table);
            table.array("disabled", <bool as model::table::Cell>::array(is_disabled));
            return render::print(&table.finish(), format);
        }
        let text = |table: &Table| {
            String::from_iter(
                table
                    .records()
                    .map(|record| SM_PORT.text(record).to_string()),
            )
        };
        render::out(format_args!(
            "IsSM ports\n{}\nIsSMdisabled ports\n{}",
            text(&running),
            text(&disabled)
        ))
    }
}

fn list(adapters: &[&[u8]], names: &Names) -> Result<()> {
    let mut text = "   LID \"name\"\n================\n".to_owned();
    for record in adapters {
        writeln!(
            text,
            "{:6}  \"{}\"",
            NODE_LID.field().get(record),
            records::node_name(record, names)
        )?;
    }
    render::out(text)
}

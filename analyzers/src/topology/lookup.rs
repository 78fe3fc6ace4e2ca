//! Finds nodes by their names as people write them.

use std::cell::OnceCell;
use std::collections::HashMap;

use mad_codec::Guid;

use super::names::{host_and_device, is_factory_name, loose, managed_switch, plain};
use super::wiring::Wiring;

type Index = HashMap<String, Vec<usize>>;

pub(super) struct Lookup<'a> {
    wiring: &'a Wiring<'a>,
    /// Under nodes' GUIDs, and under those of their ports.
    by_guid: HashMap<Guid, usize>,
    /// Each of these is built when it is first needed, and tried only if those before it have no match.
    by_description: OnceCell<Index>,
    by_short_name: OnceCell<Index>,
    by_loose_name: OnceCell<Index>,
}

impl<'a> Lookup<'a> {
    pub fn new(wiring: &'a Wiring<'a>) -> Lookup<'a> {
        let topology = wiring.topology;
        let mut by_guid = HashMap::with_capacity(2 * topology.nodes().len());
        for node in wiring.nodes() {
            for &row in wiring.rows(node).iter().filter(|_| !wiring.is_switch(node)) {
                by_guid.insert(topology.ports()[row].port_guid, node);
            }
        }
        by_guid.extend(topology.nodes().iter().map(|node| node.guid).zip(0..));
        Lookup {
            wiring,
            by_guid,
            by_description: OnceCell::new(),
            by_short_name: OnceCell::new(),
            by_loose_name: OnceCell::new(),
        }
    }

    pub fn by_guid(&self, guid: Guid) -> Option<usize> {
        self.by_guid.get(&guid).copied()
    }

    /// The nodes that a text may mean. A host's name means all of its adapters, and a director's all of its chips.
    pub fn find(&self, text: &str) -> &[usize] {
        let name = plain(text);
        let descriptions = || self.index(|node| vec![plain(self.wiring.name(node))]);
        if let Some(nodes) = self.by_description.get_or_init(descriptions).get(&name) {
            return nodes;
        }
        let (host, device) = host_and_device(&name);
        let without_domain = format!("{host} {device}");
        let spellings = [name.as_str(), without_domain.trim()];

        let short = self
            .by_short_name
            .get_or_init(|| self.index_short_names(plain));
        if let Some(nodes) = spellings.iter().find_map(|&name| short.get(name)) {
            return nodes;
        }
        if let Some(node) = written_guid(&name).and_then(|guid| self.by_guid.get(&guid)) {
            return std::slice::from_ref(node);
        }
        let index = self
            .by_loose_name
            .get_or_init(|| self.index_short_names(loose));
        let found = spellings.iter().find_map(|name| index.get(&loose(name)));
        found.map_or(&[], Vec::as_slice)
    }

    fn index_short_names(&self, spell: fn(&str) -> String) -> Index {
        self.index(|node| {
            self.short_names(node)
                .iter()
                .map(|name| spell(name))
                .collect()
        })
    }

    fn short_names(&self, node: usize) -> Vec<String> {
        let whole = self.wiring.name(node);
        let mut names = vec![whole.to_owned()];
        if let Some((name, chip)) = managed_switch(whole) {
            names.extend(whole.split_once(';').map(|(_, rest)| rest.to_owned()));
            names.push(name.to_owned());
            names.push(format!("{name}/{chip}"));
            names.extend(
                chip.split_once('/')
                    .map(|(blade, _)| format!("{name}/{blade}")),
            );
        } else if !is_factory_name(whole) {
            let (host, device) = host_and_device(whole);
            names.push(host.to_owned());
            names.push(format!("{host} {device}"));
        }
        names
    }

    /// A node that has lost its links counts only where no other has the name, since it may have been replaced.
    fn index(&self, names: impl Fn(usize) -> Vec<String>) -> Index {
        let wiring = self.wiring;
        let mut index = Index::with_capacity(wiring.nodes().len());
        for wants_present in [true, false] {
            for node in wiring
                .nodes()
                .filter(|&node| wiring.is_present(node) == wants_present)
            {
                for name in names(node).into_iter().filter(|name| !name.is_empty()) {
                    let nodes = index.entry(name).or_default();
                    let has_present = nodes.first().is_some_and(|&first| wiring.is_present(first));
                    if nodes.last() != Some(&node) && (wants_present || !has_present) {
                        nodes.push(node);
                    }
                }
            }
        }
        index
    }
}

/// A GUID with `0x`, with all 16 digits, or as ibnetdiscover's id. Shorter hex could be a name.
fn written_guid(text: &str) -> Option<Guid> {
    let text = ["s-", "h-", "r-"]
        .iter()
        .find_map(|prefix| text.strip_prefix(prefix))
        .unwrap_or(text);
    let is_guid = text.starts_with("0x") || text.replace(':', "").len() == 16;
    text.parse().ok().filter(|_| is_guid)
}

//! Finds the groups that select a node by its name, without trying every group on every name.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use model::Node;

use super::pattern::{Pattern, PortSet};
use crate::{HostList, host_name};

/// One way in which a group selects by name.
#[derive(Debug)]
pub(super) enum Selector {
    Pattern(Pattern),
    Hosts(HostList),
}

/// A group's position in the config, and the ports that it selects of some node.
#[derive(Clone, Copy)]
pub(super) struct Selection {
    pub group: usize,
    pub ports: PortSet,
}

#[derive(Debug, Default)]
pub(super) struct NameIndex {
    /// Each with its group's position.
    selectors: Vec<(usize, Selector)>,
    /// A pattern is listed under texts of which every name that it matches contains one.
    by_text: HashMap<String, Vec<u32>>,
    text_lengths: BTreeSet<usize>,
    /// A host list is listed under each host's [`short_host`].
    by_host: HashMap<String, Vec<u32>>,
    /// The selectors that matched each name of the last topology. Names seldom change with it.
    matches: Mutex<HashMap<String, Arc<[u32]>>>,
}

impl NameIndex {
    pub fn new(selectors: Vec<(usize, Selector)>) -> NameIndex {
        let mut index = NameIndex::default();
        let mut choices = Vec::new();
        for (at, (_, selector)) in (0..).zip(&selectors) {
            match selector {
                Selector::Pattern(pattern) => choices.push((at, pattern.required_texts())),
                Selector::Hosts(hosts) => {
                    for host in hosts.hosts() {
                        index.by_host.entry(short_host(host)).or_default().push(at);
                    }
                }
            }
        }
        // Of a pattern's lists, the one that the fewest other patterns share tells most about a name.
        let mut uses: HashMap<&str, usize> = HashMap::new();
        for text in choices.iter().flat_map(|(_, lists)| lists).flatten() {
            *uses.entry(text).or_default() += 1;
        }
        for (at, lists) in &choices {
            let best = lists.iter().min_by_key(|texts| {
                let most_uses = texts.iter().map(|text| uses[text.as_str()]).max();
                (most_uses, Reverse(texts[0].len()))
            });
            for text in best.into_iter().flatten() {
                index.text_lengths.insert(text.len());
                index.by_text.entry(text.clone()).or_default().push(*at);
            }
        }
        NameIndex { selectors, ..index }
    }

    /// Calls `visit` with each node's position, once for each selector that matches its name.
    pub fn select(&self, nodes: &[Node], mut visit: impl FnMut(usize, Selection)) {
        if self.selectors.is_empty() {
            return;
        }
        let mut matches = self.matches.lock().unwrap_or_else(PoisonError::into_inner);
        let mut earlier = std::mem::take(&mut *matches);
        for (at, node) in nodes.iter().enumerate() {
            let matched = matches.entry(node.name.clone()).or_insert_with_key(|name| {
                earlier.remove(name).unwrap_or_else(|| self.matching(name))
            });
            for &selector in matched.iter() {
                let (group, selector) = &self.selectors[selector as usize];
                let ports = match selector {
                    Selector::Pattern(pattern) => pattern.ports,
                    Selector::Hosts(_) => PortSet::ALL,
                };
                visit(
                    at,
                    Selection {
                        group: *group,
                        ports,
                    },
                );
            }
        }
    }

    fn matching(&self, name: &str) -> Arc<[u32]> {
        let matches = |&at: &u32| match &self.selectors[at as usize].1 {
            Selector::Pattern(pattern) => pattern.matches(name),
            Selector::Hosts(hosts) => hosts.matches(name),
        };
        self.candidates(name).into_iter().filter(matches).collect()
    }

    /// The selectors that may match `name`. No other does.
    fn candidates(&self, name: &str) -> Vec<u32> {
        let mut candidates = self
            .by_host
            .get(&short_host(name))
            .cloned()
            .unwrap_or_default();
        for &length in self.text_lengths.range(..=name.len()) {
            let texts =
                (0..=name.len() - length).filter_map(|start| name.get(start..start + length));
            candidates.extend(texts.filter_map(|text| self.by_text.get(text)).flatten());
        }
        candidates.sort_unstable();
        candidates.dedup();
        candidates
    }
}

/// The first word of a name, in lower case and without a domain.
fn short_host(name: &str) -> String {
    host_name::without_domain(host_name::split(name).0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn index(selectors: impl IntoIterator<Item = Selector>) -> NameIndex {
        NameIndex::new(selectors.into_iter().enumerate().collect())
    }

    fn pattern(text: &str) -> Selector {
        Selector::Pattern(text.parse().unwrap())
    }

    #[test]
    fn ten_thousand_groups_cost_a_name_one_match() {
        let index = index((0..10_000).map(|group| {
            let range = format!("[{:05}-{:05}]", 4 * group, 4 * group + 3);
            match group % 4 {
                0 => pattern(&format!("node{range} *")),
                1 => pattern(&format!("*{range}*")),
                2 => pattern(&format!("*e{range}* the same long tail")),
                _ => Selector::Hosts(format!("node{range}").parse().unwrap()),
            }
        }));
        for node in (0..40_000).step_by(7) {
            let name = format!("node{node:05} the same long tail");
            assert_eq!(index.candidates(&name), [node / 4], "{name}");
        }
    }

    #[test]
    fn the_index_finds_what_trying_every_selector_finds() {
        let pieces = [
            "*", "?", "a", "é", "b ", "1", "[1-3]", "[01-12]", "[0-999]", ".x",
        ];
        let letters = ["a", "A", "é", "b", " ", "0", "1", "2", ".x"];
        let mut random = fastrand::Rng::with_seed(4);
        let mut text = |parts: &[&str]| -> String {
            (0..random.usize(1..5))
                .map(|_| parts[random.usize(..parts.len())])
                .collect()
        };
        let patterns: Vec<String> = (0..300).map(|_| text(&pieces)).collect();
        let hosts = ["a[0-2]", "a.x", "b,A1"].map(|list| Selector::Hosts(list.parse().unwrap()));
        let index = index(patterns.iter().map(|text| pattern(text)).chain(hosts));
        for _ in 0..500 {
            let name = text(&letters);
            let matches = |&at: &u32| match &index.selectors[at as usize].1 {
                Selector::Pattern(pattern) => pattern.matches(&name),
                Selector::Hosts(hosts) => hosts.matches(&name),
            };
            let expected: Vec<u32> = (0..303).filter(matches).collect();
            assert_eq!(*index.matching(&name), expected, "{name:?}");
        }
    }
}

//! Fits the names of nodes into a column, so that no two nodes look alike.

use std::collections::{HashMap, HashSet};

use ratatui::text::Span;

use crate::row::Row;

/// What is shown for each node, by GUID.
pub struct Names(HashMap<String, String>);

impl Names {
    /// For the nodes at both ends of `rows`.
    pub fn of_ends<'a>(rows: impl Iterator<Item = Row<'a>>, width: usize) -> Names {
        let ends = rows.flat_map(|row| {
            ["", "peer_"].map(|prefix| (row.text(&format!("{prefix}guid")), row.node(prefix)))
        });
        Names::fit(ends, width)
    }

    /// `nodes` has GUIDs with their names. Each way of cutting is tried on the names that those before it
    /// left alike.
    pub fn fit(nodes: impl Iterator<Item = (String, String)>, width: usize) -> Names {
        let whole: HashMap<String, String> = nodes.collect();
        let mut shown: HashMap<String, String> = (whole.iter())
            .map(|(guid, name)| (guid.clone(), without_middle(name, width)))
            .collect();
        for guids in alike(&shown) {
            let names: Vec<&str> = guids.iter().map(|guid| whole[guid].as_str()).collect();
            let shared = shared_start(&names);
            if names.iter().all(|name| name.len() > shared) {
                for (guid, name) in guids.iter().zip(names) {
                    let word = name[..shared].rfind(|c: char| !c.is_alphanumeric());
                    let start = word.filter(|&at| shared - at < width / 2).unwrap_or(shared);
                    let rest = head(&name[start..], width.saturating_sub(1));
                    shown.insert(guid.clone(), format!("…{rest}"));
                }
            }
        }
        let guids = alike(&shown).concat();
        let tail = |guid: &str, digits: usize| guid[guid.len().saturating_sub(digits)..].to_owned();
        let tells_apart = |&digits: &usize| {
            let tails: HashSet<String> = guids.iter().map(|guid| tail(guid, digits)).collect();
            tails.len() == guids.len()
        };
        let digits = (4..=16).find(tells_apart).unwrap_or(16);
        for guid in &guids {
            let name = head(&whole[guid], width.saturating_sub(digits + 1));
            shown.insert(guid.clone(), format!("{name}#{}", tail(guid, digits)));
        }
        Names(shown)
    }

    pub fn of(&self, row: Row<'_>, prefix: &str) -> &str {
        let guid = row.text(&format!("{prefix}guid"));
        self.0.get(&guid).map_or("", String::as_str)
    }
}

pub fn columns(text: &str) -> usize {
    Span::raw(text).width()
}

/// The GUIDs of each set of nodes that look alike.
fn alike(shown: &HashMap<String, String>) -> Vec<Vec<String>> {
    let mut by_text: HashMap<&str, Vec<String>> = HashMap::new();
    for (guid, text) in shown {
        by_text.entry(text.trim()).or_default().push(guid.clone());
    }
    let sets = by_text.into_values();
    sets.filter(|guids| guids.len() > 1).collect()
}

/// The bytes that all of `names` begin with.
fn shared_start(names: &[&str]) -> usize {
    let first = names[0];
    let is_shared = |&end: &usize| names.iter().all(|name| name.starts_with(&first[..end]));
    let ends = (0..=first.len()).filter(|&end| first.is_char_boundary(end));
    ends.take_while(is_shared).last().unwrap_or(0)
}

fn head(text: &str, width: usize) -> &str {
    let ends = (0..=text.len()).filter(|&end| text.is_char_boundary(end));
    let end = ends
        .take_while(|&end| columns(&text[..end]) <= width)
        .last();
    &text[..end.unwrap_or(0)]
}

fn without_middle(name: &str, width: usize) -> String {
    if columns(name) <= width {
        return name.to_owned();
    }
    let start = head(name, width.saturating_sub(1) / 2);
    let room = width.saturating_sub(columns(start) + 1);
    let mut ends = name.char_indices().map(|(at, _)| &name[at..]);
    let end = ends.find(|end| columns(end) <= room).unwrap_or("");
    format!("{start}…{end}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fitted(names: &[&str], width: usize) -> Vec<String> {
        let guid = |at: usize| format!("{:#018x}", 0x2c9_0300_b000_0000 + (at << 16));
        let nodes = names.iter().enumerate();
        let Names(shown) = Names::fit(nodes.map(|(at, name)| (guid(at), name.to_string())), width);
        (0..names.len())
            .map(|at| shown[&guid(at)].clone())
            .collect()
    }

    #[test]
    fn what_differs_stays_in_view() {
        assert_eq!(fitted(&["leaf1", "leaf2"], 12), ["leaf1", "leaf2"]);
        assert_eq!(
            fitted(&["datacenter-east-leaf-01", "datacenter-east-leaf-02"], 12),
            ["datac…eaf-01", "datac…eaf-02"]
        );
        assert_eq!(
            fitted(
                &[
                    "MF0;hall-2-leaf07:MQM9700/U1",
                    "MF0;hall-2-leaf08:MQM9700/U1"
                ],
                16
            ),
            ["…-leaf07:MQM9700", "…-leaf08:MQM9700"]
        );
        assert_eq!(
            fitted(&["Quantum-2 Mellanox Technologies"; 2], 16),
            ["Quantum-2 #00000", "Quantum-2 #10000"]
        );
    }

    #[test]
    fn no_two_are_ever_alike_or_too_wide() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut name = || -> String {
                let length = random.usize(..30);
                let mut letter = || ['a', 'a', 'a', 'a', 'a', '-', '計'][random.usize(..7)];
                (0..length).map(|_| letter()).collect()
            };
            let names: Vec<String> = (0..40).map(|_| name()).collect();
            let names: Vec<&str> = names.iter().map(String::as_str).collect();
            let width = 8 + seed as usize % 12;
            let shown = fitted(&names, width);
            assert_eq!(HashSet::<_>::from_iter(&shown).len(), 40, "{shown:?}");
            assert!(shown.iter().all(|name| columns(name) <= width), "{shown:?}");
        }
    }
}

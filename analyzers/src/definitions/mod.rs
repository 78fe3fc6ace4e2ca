//! What the user's config says about groups, virtual fabrics, weights and thresholds.

mod built_in;
mod groups;
mod members;
mod name_index;
mod pattern;
mod vfs;

use std::collections::{BTreeMap, HashSet};
use std::marker::PhantomData;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

pub use vfs::PortTables;

use groups::GroupDefinitions;
use model::{Category, Group, Groups, Scoring, Topology, Weight};
use vfs::VfDefinitions;

/// Read from the whole config, whose other keys are left to the command line's parser.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Definitions {
    group: GroupDefinitions,
    vf: VfDefinitions,
    weights: Weights,
    thresholds: Thresholds,
    pub findings: crate::diagnose::Settings,
}

impl Definitions {
    /// `base`, with the weights and thresholds that the user set.
    pub fn scoring(&self, mut base: Scoring) -> Scoring {
        for &(weight, value) in &self.weights.0 {
            base.weights[weight as usize] = value;
        }
        for &(category, value) in &self.thresholds.0 {
            base.thresholds[category as usize] = value;
        }
        base
    }

    /// How many groups the user has defined.
    pub fn group_count(&self) -> usize {
        self.group.groups.len()
    }

    /// Whether [`Definitions::resolve`] will ask for any table.
    pub fn has_vfs(&self) -> bool {
        !self.vf.is_empty()
    }

    /// The standard groups of `topology`, the user's, the tiers and rails, and the virtual fabrics.
    pub fn resolve(&self, topology: &Topology, tables: &dyn PortTables) -> Groups {
        let vfs = self.vf.resolve(topology, tables);
        self.groups(topology).with(Vec::new(), vfs)
    }

    /// As [`Definitions::resolve`], without the virtual fabrics.
    pub fn groups(&self, topology: &Topology) -> Groups {
        let standard = Groups::standard(topology);
        let resolve = |inferred: &[Group]| {
            let built_in = standard.list().iter().chain(inferred);
            self.group.resolve(topology, built_in)
        };
        let mut inferred = built_in::tiers_and_rails(topology, &[]);
        let mut own = resolve(&inferred);
        // A tier or a rail that the user defines changes the others, and with them the groups that refer to those.
        if own
            .iter()
            .any(|group| built_in::is_tier_or_rail(&group.name))
        {
            inferred = built_in::tiers_and_rails(topology, &own);
            let again = own.iter_mut().zip(resolve(&inferred));
            for (group, again) in again.filter(|(group, _)| !built_in::is_tier_or_rail(&group.name))
            {
                *group = again;
            }
        }
        own.extend(inferred);
        standard.with(own, Vec::new())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "BTreeMap<String, u32>")]
struct Weights(Vec<(Weight, u32)>);

impl TryFrom<BTreeMap<String, u32>> for Weights {
    type Error = String;

    fn try_from(table: BTreeMap<String, u32>) -> Result<Weights, String> {
        by_name(table, "weight", &Weight::ALL, Weight::name).map(Weights)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "BTreeMap<String, u32>")]
struct Thresholds(Vec<(Category, u32)>);

impl TryFrom<BTreeMap<String, u32>> for Thresholds {
    type Error = String;

    fn try_from(table: BTreeMap<String, u32>) -> Result<Thresholds, String> {
        by_name(table, "threshold", &Category::ALL, Category::name).map(Thresholds)
    }
}

fn by_name<K: Copy>(
    table: BTreeMap<String, u32>,
    what: &str,
    keys: &[K],
    name: fn(K) -> &'static str,
) -> Result<Vec<(K, u32)>, String> {
    let entry = |(given, value): (String, u32)| {
        let key = keys
            .iter()
            .find(|&&key| name(key) == given.replace('-', "_"));
        key.map(|&key| (key, value)).ok_or_else(|| {
            let known: Vec<_> = keys.iter().map(|&key| name(key)).collect();
            format!("there is no {what} {given:?}; use {}", known.join(", "))
        })
    };
    table.into_iter().map(entry).collect()
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected text in quotes, or a whole number")]
enum Item {
    Text(String),
    Number(u64),
}

impl Item {
    fn text(self) -> String {
        match self {
            Item::Text(text) => text,
            Item::Number(number) => number.to_string(),
        }
    }
}

/// A list, whose brackets may be left out around a single item.
#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "expected text in quotes, a whole number, or a list of those"
)]
enum List {
    One(Item),
    Many(Vec<Item>),
}

impl Default for List {
    fn default() -> List {
        List::Many(Vec::new())
    }
}

impl List {
    fn items(self) -> Vec<Item> {
        match self {
            List::One(item) => vec![item],
            List::Many(items) => items,
        }
    }

    fn texts(self) -> Vec<String> {
        self.items().into_iter().map(Item::text).collect()
    }
}

/// As serde's `try_from`, but it fails while the table is still being read, and so gets that table's
/// line in place of the first one's.
fn checked<'de, W, T, D>(table: D) -> Result<T, D::Error>
where
    W: Deserialize<'de>,
    T: TryFrom<W, Error = String>,
    D: Deserializer<'de>,
{
    struct Check<W, T>(PhantomData<(W, T)>);

    impl<'de, W: Deserialize<'de>, T: TryFrom<W, Error = String>> Visitor<'de> for Check<W, T> {
        type Value = T;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a table")
        }

        fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
            T::try_from(W::deserialize(MapAccessDeserializer::new(map))?).map_err(A::Error::custom)
        }
    }
    table.deserialize_map(Check(PhantomData))
}

/// Refuses names that a store, a label or a command line could not tell apart.
fn check_names<'a>(
    what: &str,
    names: impl Iterator<Item = &'a str>,
    taken: &[&str],
) -> Result<(), String> {
    let mut seen = HashSet::new();
    for name in names {
        let odd = name.trim() != name || name.contains(|c: char| c.is_control() || c == ',');
        let why = match name.len() {
            _ if taken.contains(&name) => "is built in; choose another name",
            _ if !seen.insert(name) => "is defined twice; rename or merge them",
            1..=64 if !odd => continue,
            _ => {
                "needs a name of 1 to 64 bytes, without commas, control characters or spaces at its ends"
            }
        };
        return Err(format!("{what} {name:?} {why}"));
    }
    Ok(())
}

//! What the detector remembers across a restart besides its findings: the table `detector_state`.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use jiff::Timestamp;
use model::PortKey;
use model::Row;
use model::table::Table;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Place;

/// JSON by rule and place.
#[derive(Default)]
pub(super) struct Memory(BTreeMap<String, BTreeMap<Place, String>>);

impl Memory {
    pub fn of(batch: &RecordBatch) -> Memory {
        let mut memory = Memory::default();
        for row in Row::all(batch).filter(|row| row.time("ended").is_none()) {
            if let (Some(rule), Some(place), Some(state)) =
                (row.text("rule"), row.parsed("subject"), row.text("state"))
            {
                memory.0.entry(rule).or_default().insert(place, state);
            }
        }
        memory
    }

    pub fn put(&mut self, rule: &str, place: Place, state: &impl Serialize) {
        let json = serde_json::to_string(state).expect("a rule's state is plain data");
        let states = self.0.entry(rule.to_owned()).or_default();
        states.insert(place, json);
    }

    /// A rule's states. One that a release with other rules wrote is left out.
    pub fn get<T: DeserializeOwned>(&self, rule: &str) -> impl Iterator<Item = (Place, T)> {
        let states = self.0.get(rule).into_iter().flatten();
        states.filter_map(|(&place, json)| Some((place, serde_json::from_str(json).ok()?)))
    }

    /// A rule's states of ports.
    pub fn by_port<T: DeserializeOwned, C: FromIterator<(PortKey, T)>>(&self, rule: &str) -> C {
        let of_port = |(place, state)| match place {
            Place::Port(key) => Some((key, state)),
            _ => None,
        };
        self.get(rule).filter_map(of_port).collect()
    }

    fn entries(&self) -> impl Iterator<Item = (&str, Place, &str)> {
        self.0.iter().flat_map(|(rule, states)| {
            let states = states.iter();
            states.map(|(&place, json)| (rule.as_str(), place, json.as_str()))
        })
    }

    fn state(&self, rule: &str, place: Place) -> Option<&str> {
        self.0.get(rule)?.get(&place).map(String::as_str)
    }

    /// The rows that turn `earlier` into this.
    pub fn changes_since(&self, earlier: &Memory, now: Timestamp) -> RecordBatch {
        let mut rows = Vec::new();
        for (rule, place, json) in self.entries() {
            if earlier.state(rule, place) != Some(json) {
                rows.push((rule, place, Some(json)));
            }
        }
        for (rule, place, _) in earlier.entries() {
            if self.state(rule, place).is_none() {
                rows.push((rule, place, None));
            }
        }
        Table::new(&rows)
            .column("rule", |(rule, _, _)| *rule)
            .column("subject", |(_, place, _)| place.to_string())
            .column("state", |(_, _, json)| *json)
            .column("ended", |(_, _, json)| json.is_none().then_some(now))
            .finish()
    }
}

//! What each model and firmware does not answer, so that thousands of alike devices are not all asked.

use std::collections::HashMap;

use mad_codec::Guid;
use mad_codec::vendor::{Firmware, GeneralInfo};
use model::Node;

use super::device::REFUSAL_MEMORY;
use super::step::Item;
use crate::engine::Failure;
use crate::{Nanos, SECOND};

/// One device may be at fault itself, so it takes this many to speak for their model.
const WITNESSES: usize = 3;
/// Silence may be a wrong key that is put right, so it is remembered for less long than a refusal.
const SILENCE_MEMORY: Nanos = 3600 * SECOND;

/// Devices that can be expected to answer alike.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Model {
    vendor_id: u32,
    device_id: u16,
    firmware: Option<Firmware>,
    psid: Option<String>,
}

impl Model {
    pub fn of(node: &Node, info: Option<&GeneralInfo>) -> Model {
        Model {
            vendor_id: node.vendor_id,
            device_id: node.device_id,
            firmware: info.and_then(|info| info.firmware),
            psid: info.and_then(|info| info.psid.clone()),
        }
    }
}

#[derive(Default)]
struct Record {
    has_answered: bool,
    /// The first few nodes that did not.
    failed: Vec<Guid>,
    /// How the last of them failed, and until when no other is asked.
    lacking: Option<(Failure, Nanos)>,
}

#[derive(Default)]
pub(super) struct Support(HashMap<(Model, Item), Record>);

impl Support {
    /// How the model is known to fail when asked for `item`.
    pub fn lack(&self, model: Model, item: Item, now: Nanos) -> Option<Failure> {
        let (failure, until) = self.0.get(&(model, item))?.lacking?;
        (now < until).then_some(failure)
    }

    pub fn answered(&mut self, model: Model, item: Item) {
        let record = self.0.entry((model, item)).or_default();
        record.has_answered = true;
        record.lacking = None;
    }

    pub fn failed(&mut self, model: Model, item: Item, node: Guid, failure: Failure, now: Nanos) {
        let record = self.0.entry((model, item)).or_default();
        if record.has_answered {
            return;
        }
        if record.failed.len() < WITNESSES && !record.failed.contains(&node) {
            record.failed.push(node);
        }
        if record.failed.len() == WITNESSES {
            let memory = match failure {
                Failure::Silence => SILENCE_MEMORY,
                Failure::Refused(_) => REFUSAL_MEMORY,
            };
            record.lacking = Some((failure, now + memory));
        }
    }
}

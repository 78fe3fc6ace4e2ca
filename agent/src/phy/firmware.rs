//! Asks every device once for its firmware, for a command that has no history to look it up in.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use mad_codec::link::{PortState, Technology};
use mad_codec::vendor::{self, GeneralInfo};
use mad_codec::{Guid, Mad};

use super::step::Item;
use super::support::{Model, Support};
use crate::engine::Failure;
use crate::keys::Keys;
use crate::sweep::{Answer, Collector, Halt, Link, Question, Service, Sweeper, Visit};
use crate::{MILLISECOND, Nanos, SECOND};

/// The visits are as close together as the collector's share of the window allows.
const PERIOD: Nanos = MILLISECOND;
/// The devices that have not been asked by then stay unknown.
const PATIENCE: Nanos = 30 * SECOND;

#[derive(Default)]
struct Gathered {
    by_node: HashMap<Guid, GeneralInfo>,
    /// A device's turn has come again, which it does only once all requests have ended.
    is_complete: bool,
}

struct FirmwareCollector {
    keys: Keys,
    support: Support,
    visited: HashSet<u32>,
    gathered: Rc<RefCell<Gathered>>,
}

/// What each node that answers NVIDIA's GeneralInfo says, by its GUID. Call it after a discovery.
pub fn read_firmware(
    sweeper: &mut Sweeper,
    link: &mut Link<'_>,
    keys: Keys,
) -> Result<HashMap<Guid, GeneralInfo>, Halt> {
    if link.transport.port().technology != Technology::InfiniBand
        || sweeper.local_state() != PortState::Active
    {
        return Ok(HashMap::new());
    }
    let gathered = Rc::new(RefCell::new(Gathered::default()));
    sweeper.add_collector(Box::new(FirmwareCollector {
        keys,
        support: Support::default(),
        visited: HashSet::new(),
        gathered: Rc::clone(&gathered),
    }));
    let deadline = link.transport.now() + PATIENCE;
    while !gathered.borrow().is_complete && link.transport.now() < deadline {
        sweeper.idle(link, link.transport.now() + PERIOD)?;
    }
    sweeper.stop_collectors();
    Ok(gathered.take().by_node)
}

impl Collector for FirmwareCollector {
    fn period(&self) -> Nanos {
        PERIOD
    }

    fn begin(&mut self, visit: &Visit, now: Nanos) -> Option<Question> {
        let mut gathered = self.gathered.borrow_mut();
        if !self.visited.insert(visit.device) {
            gathered.is_complete = true;
            return None;
        }
        let node = visit.node();
        let lack = self
            .support
            .lack(Model::of(node, None), Item::GeneralInfo, now);
        let is_wanted = node.vendor_id == vendor::NVIDIA
            && !node.is_aggregation_node()
            && !gathered.by_node.contains_key(&node.guid);
        (is_wanted && lack.is_none()).then_some(0)
    }

    fn service(&self, _: Question) -> Service {
        Service::Vendor
    }

    fn encode(&self, visit: &Visit, _: Question, mad: &mut Mad) {
        let port_guid = visit.ports()[0].port_guid;
        let vs_key = self.keys.vs_key(port_guid, visit.node().guid);
        vendor::encode_get(mad, vendor::attribute::GENERAL_INFO, 0, vs_key);
    }

    fn ended(
        &mut self,
        visit: &Visit,
        _: Question,
        outcome: Result<Answer<'_>, Failure>,
        now: Nanos,
    ) -> Option<Question> {
        let node = visit.node();
        let model = Model::of(node, None);
        match outcome {
            Ok(answer) => {
                self.support.answered(model, Item::GeneralInfo);
                let info = GeneralInfo::decode(answer.mad.get(vendor::DATA)?)?;
                self.gathered.borrow_mut().by_node.insert(node.guid, info);
            }
            Err(failure) => self
                .support
                .failed(model, Item::GeneralInfo, node.guid, failure, now),
        }
        None
    }
}

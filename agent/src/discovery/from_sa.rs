//! The topology from the subnet administrator's records, for sites that block SMPs.
//!
//! The records come whole, from a thread with a descriptor of its own, so that no sweep waits for them.
//! To confirm a few devices, only their own records are read.

use std::collections::HashMap;

use crossbeam_channel::{Receiver, Sender};
use mad_codec::Lid;
use mad_codec::sa::NodeRecord;

use super::Urgency;
use super::map::{End, Map};
use super::wire::{Address, Link, PortCodes};
use crate::keys::Keys;
use crate::query;
use crate::query::sa::{self, Survey};
use crate::transport::{Endpoint, Io, LocalPort, Standing};
use crate::{Nanos, SECOND};

/// The records are read this often when nothing calls for it, and when something is irregular.
const ROUTINE: Nanos = 300 * SECOND;
const WATCHFUL: Nanos = 30 * SECOND;
/// After all records have been read, the SA is left alone for this many times as long as that took.
const REST: Nanos = 10;

/// With more devices to confirm than this, all records are read instead.
const MAX_LOOKUPS: usize = 64;

enum Request {
    Everything,
    NodesAt(Vec<Lid>),
}

enum Answer {
    Everything(Survey, Standing),
    Nodes(Vec<NodeRecord>),
}

type Outcome = Result<Answer, String>;

pub(super) struct SaDiscovery {
    endpoint: Endpoint,
    requests: Sender<(Endpoint, Request)>,
    outcomes: Receiver<Outcome>,
    /// When the request that is under way was sent.
    asked_at: Option<Nanos>,
    /// The devices that wait to be confirmed, and those that the request under way is for.
    to_confirm: Vec<End>,
    confirming: Vec<End>,
    ended_at: Nanos,
    rest_until: Nanos,
    /// The most urgent reason to read all records again.
    pub wanted: Urgency,
    pub failure: Option<String>,
}

impl SaDiscovery {
    pub fn start(endpoint: Endpoint, io: Option<Io>, keys: Keys) -> SaDiscovery {
        let (requests, asked) = crossbeam_channel::bounded(1);
        let (done, outcomes) = crossbeam_channel::bounded(1);
        let take = move |(endpoint, request): (Endpoint, Request)| -> Result<_, Box<dyn std::error::Error>> {
            let (mut transport, _) = endpoint.open(io, &query::limits(None))?;
            let standing = transport.port().standing.ok_or("the simulator has no subnet administrator")?;
            Ok(match request {
                Request::Everything => {
                    Answer::Everything(sa::survey(transport.as_mut(), keys.sa())?, standing)
                }
                Request::NodesAt(lids) => Answer::Nodes(sa::nodes_at(transport.as_mut(), keys.sa(), &lids)?),
            })
        };
        std::thread::spawn(move || {
            for request in asked {
                let outcome = take(request).map_err(|error| error.to_string());
                if done.send(outcome).is_err() {
                    break;
                }
            }
        });
        SaDiscovery {
            endpoint,
            requests,
            outcomes,
            asked_at: None,
            to_confirm: Vec::new(),
            confirming: Vec::new(),
            ended_at: 0,
            rest_until: 0,
            wanted: Urgency::Held,
            failure: None,
        }
    }

    /// Keeps to the port that is swept, since the host's others may be on other subnets.
    pub fn attach(&mut self, port: &LocalPort) {
        if let Some((device, number)) = &port.device {
            self.endpoint = Endpoint::Host {
                device: Some(device.clone()),
                port: Some(*number),
                verbs: false,
            };
        }
    }

    pub fn has_done(&self, urgency: Urgency) -> bool {
        self.asked_at.is_none()
            && self.to_confirm.is_empty()
            && self.wanted > urgency.min(Urgency::Trouble)
    }

    /// Asks the SA whether the device at `end` still has its LID.
    pub fn confirm(&mut self, end: End) {
        if self.to_confirm.len() == MAX_LOOKUPS {
            self.wanted = Urgency::Held;
        } else if !self.to_confirm.contains(&end) {
            self.to_confirm.push(end);
        }
    }

    pub fn cut_rest_short(&mut self) {
        self.rest_until = 0;
    }

    /// Takes the answer to a request that has ended, and sends the next if it is due.
    pub fn attend(&mut self, map: &mut Map, now: Nanos) {
        if let (Some(since), Ok(outcome)) = (self.asked_at, self.outcomes.try_recv()) {
            self.asked_at = None;
            if self.confirming.is_empty() {
                self.take_everything(outcome, map, since, now);
            } else {
                self.take_nodes(outcome, map, since);
            }
        }
        if self.asked_at.is_some() {
            return;
        }
        let due = match self.wanted {
            Urgency::Held | Urgency::Trouble => 0,
            Urgency::Watch => self.ended_at + WATCHFUL,
            Urgency::Rolling => self.ended_at + ROUTINE,
        };
        let request = if now >= due.max(self.rest_until) {
            self.wanted = Urgency::Rolling;
            self.to_confirm.clear();
            Request::Everything
        } else if !self.to_confirm.is_empty() {
            self.confirming = std::mem::take(&mut self.to_confirm);
            Request::NodesAt(
                self.confirming
                    .iter()
                    .filter_map(|&end| map.address(end)?.lid)
                    .collect(),
            )
        } else {
            return;
        };
        if self
            .requests
            .try_send((self.endpoint.clone(), request))
            .is_ok()
        {
            self.asked_at = Some(now);
        }
    }

    fn take_everything(&mut self, outcome: Outcome, map: &mut Map, since: Nanos, now: Nanos) {
        self.ended_at = now;
        self.rest_until = now + ((now - since) * REST).clamp(SECOND, ROUTINE);
        match outcome {
            Ok(Answer::Everything(survey, standing)) => {
                map.adopt(&survey, standing, since, now);
                self.failure = None;
            }
            Err(error) if self.failure.replace(error.clone()).is_none() && map.local.is_some() => {
                tracing::warn!("keeping the last topology, as the SA gave no new one: {error}");
            }
            _ => {}
        }
    }

    /// A device that is not where it was calls for all records.
    fn take_nodes(&mut self, outcome: Outcome, map: &mut Map, since: Nanos) {
        let records = match outcome {
            Ok(Answer::Nodes(records)) => records,
            _ => Vec::new(),
        };
        for end in std::mem::take(&mut self.confirming) {
            let lid = map.address(end).and_then(|address| address.lid);
            let own = map.own_mut(end);
            if records
                .iter()
                .any(|record| Some(record.lid) == lid && record.info.port_guid == own.guid)
            {
                own.confirmed_at = since;
            } else {
                self.wanted = Urgency::Held;
            }
        }
    }
}

impl Map {
    fn adopt(&mut self, survey: &Survey, standing: Standing, since: Nanos, now: Nanos) {
        let mut owners: HashMap<Lid, End> = HashMap::new();
        for record in &survey.nodes {
            if let Some(end) = self.admit(record.info) {
                owners.insert(record.lid, self.owner(end));
                self.node_mut(end).description = Some(record.description.clone());
            }
        }
        let port = |map: &Map, lid: Lid, number: u8| {
            let owner = *owners.get(&lid)?;
            let end = owner.at(number);
            (map.owner(end) == owner && usize::from(number) < map.node(end).ports.len())
                .then_some(end)
        };
        // A switch's port 0 sorts before its other ports, which need its capabilities.
        for record in &survey.ports {
            let Some(end) = port(self, record.lid, record.port) else {
                continue;
            };
            if self.owner(end) == end {
                self.set_address(end, Address::of(&record.info), now);
                self.own_mut(end).confirmed_at = since;
            }
            if let Some(address) = self.address(end).filter(|_| end.port != 0) {
                self[end].codes = Some(PortCodes::of(&record.info, &address));
                self.set_link(end, Link::of(&record.info, &address), now);
            }
        }
        for link in &survey.links {
            let ends = port(self, link.from_lid, link.from_port).zip(port(
                self,
                link.to_lid,
                link.to_port,
            ));
            if let Some((near, far)) =
                ends.filter(|(near, far)| near.port != 0 && far.port != 0 && near != far)
            {
                self.connect(near, far, now);
            }
        }
        let known: Vec<End> = self.ends().filter(|&end| self[end].own.is_some()).collect();
        for end in known {
            self.set_sma_silent(
                end,
                self.own(end).is_some_and(|own| own.confirmed_at != since),
            );
            self.own_mut(end).manager = None;
        }
        for (record, &end) in survey
            .switches
            .iter()
            .filter_map(|record| Some((record, owners.get(&record.lid)?)))
        {
            self.node_mut(end).enhanced_port0 = Some(record.info.enhanced_port0);
        }
        for (record, &end) in survey
            .sms
            .iter()
            .filter_map(|record| Some((record, owners.get(&record.lid)?)))
        {
            self.own_mut(end).manager = Some(record.info);
        }
        self.local = owners.get(&standing.lid).copied().or(self.local);
        self.routes_stale = true;
        self.reroute(now);
    }
}

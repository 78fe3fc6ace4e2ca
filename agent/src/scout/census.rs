//! The topology from the subnet administrator's records, for sites that block SMPs.
//!
//! The records come whole, from a thread with a descriptor of its own, so that no sweep waits for them.

use std::collections::HashMap;

use crossbeam_channel::{Receiver, Sender};
use mad_codec::Lid;

use super::Urgency;
use super::map::{End, Map};
use super::wire::{Address, Link};
use crate::keys::Keys;
use crate::query;
use crate::query::sa::{self, Survey};
use crate::transport::{Endpoint, Io, LocalPort, Standing};
use crate::{Nanos, SECOND};

/// The records are read this often when nothing calls for it, and when something is amiss.
const ROUTINE: Nanos = 300 * SECOND;
const WATCHFUL: Nanos = 30 * SECOND;
/// After a census the SA is left alone for this many times as long as that took.
const REST: Nanos = 10;

type Outcome = Result<(Survey, Standing), String>;

pub(super) struct Census {
    endpoint: Endpoint,
    requests: Sender<Endpoint>,
    outcomes: Receiver<Outcome>,
    /// When the one that is under way was asked for.
    asked_at: Option<Nanos>,
    ended_at: Nanos,
    rest_until: Nanos,
    /// The most urgent reason for another.
    pub wanted: Urgency,
    pub failure: Option<String>,
}

impl Census {
    pub fn start(endpoint: Endpoint, io: Option<Io>, keys: Keys) -> Census {
        let (requests, asked) = crossbeam_channel::bounded(1);
        let (done, outcomes) = crossbeam_channel::bounded(1);
        let take = move |endpoint: Endpoint| -> Result<_, Box<dyn std::error::Error>> {
            let (mut transport, _) = endpoint.open(io, &query::limits(None))?;
            let standing = transport.port().standing.ok_or("the simulator has no subnet administrator")?;
            Ok((sa::survey(transport.as_mut(), keys.sa())?, standing))
        };
        std::thread::spawn(move || {
            asked
                .iter()
                .try_for_each(|endpoint| done.send(take(endpoint).map_err(|error| error.to_string())).ok())
        });
        Census {
            endpoint,
            requests,
            outcomes,
            asked_at: None,
            ended_at: 0,
            rest_until: 0,
            wanted: Urgency::Held,
            failure: None,
        }
    }

    /// Keeps to the port that is swept, since the host's others may be on other subnets.
    pub fn attach(&mut self, port: &LocalPort) {
        if let Some((device, number)) = &port.device {
            self.endpoint = Endpoint::Umad { device: Some(device.clone()), port: Some(*number) };
        }
    }

    pub fn has_done(&self, urgency: Urgency) -> bool {
        self.asked_at.is_none() && self.wanted > urgency.min(Urgency::Trouble)
    }

    pub fn cut_rest_short(&mut self) {
        self.rest_until = 0;
    }

    /// Takes a census that has ended, and starts the next if it is due.
    pub fn attend(&mut self, map: &mut Map, now: Nanos) {
        if let (Some(since), Ok(outcome)) = (self.asked_at, self.outcomes.try_recv()) {
            (self.asked_at, self.ended_at, self.rest_until) =
                (None, now, now + ((now - since) * REST).clamp(SECOND, ROUTINE));
            match outcome {
                Ok((survey, standing)) => {
                    map.adopt(&survey, standing, since, now);
                    self.failure = None;
                }
                Err(error) if self.failure.replace(error.clone()).is_none() && map.local.is_some() => {
                    tracing::warn!("keeping the last topology, as the SA gave no new one: {error}");
                }
                Err(_) => {}
            }
        }
        let due = match self.wanted {
            Urgency::Held | Urgency::Trouble => 0,
            Urgency::Watch => self.ended_at + WATCHFUL,
            Urgency::Rolling => self.ended_at + ROUTINE,
        };
        if self.asked_at.is_none()
            && now >= due.max(self.rest_until)
            && self.requests.try_send(self.endpoint.clone()).is_ok()
        {
            (self.asked_at, self.wanted) = (Some(now), Urgency::Rolling);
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
            (map.owner(end) == owner && usize::from(number) < map.node(end).ports.len()).then_some(end)
        };
        // A switch's port 0 sorts before its other ports, which need its capabilities.
        for record in &survey.ports {
            let Some(end) = port(self, record.lid, record.port) else { continue };
            if self.owner(end) == end {
                self.set_address(end, Address::of(&record.info));
                self.own_mut(end).confirmed_at = since;
            }
            if let Some(address) = self.address(end).filter(|_| end.port != 0) {
                self.set_link(end, Link::of(&record.info, &address), now);
            }
        }
        for link in &survey.links {
            let ends = port(self, link.from_lid, link.from_port).zip(port(self, link.to_lid, link.to_port));
            if let Some((near, far)) =
                ends.filter(|(near, far)| near.port != 0 && far.port != 0 && near != far)
            {
                self.connect(near, far, now);
            }
        }
        let known: Vec<End> = self.ends().filter(|&end| self[end].own.is_some()).collect();
        for end in known {
            self.set_mute(end, self.own(end).is_some_and(|own| own.confirmed_at != since));
            self.own_mut(end).manager = None;
        }
        for (record, &end) in
            survey.switches.iter().filter_map(|record| Some((record, owners.get(&record.lid)?)))
        {
            self.node_mut(end).enhanced_port0 = Some(record.info.enhanced_port0);
        }
        for (record, &end) in survey.sms.iter().filter_map(|record| Some((record, owners.get(&record.lid)?)))
        {
            self.own_mut(end).manager = Some(record.info);
        }
        self.local = owners.get(&standing.lid).copied().or(self.local);
        self.routes_stale = true;
        self.reroute(now);
    }
}

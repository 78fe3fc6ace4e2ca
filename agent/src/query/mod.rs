//! Single queries of an SMA, the SA, a PMA or ibacm. Each call blocks until it has its answer.

pub mod acm;
mod batch;
mod error;
pub mod sa;

use std::collections::{HashMap, HashSet};

use mad_codec::link::Technology;
use mad_codec::smp::{self, NodeInfo, Path, PortInfo, Route, attribute};
use mad_codec::{Guid, Lid, MAD_BYTES, Mad, opa, pma};

pub use error::{Error, Peer};

use crate::engine::{Failure, Limits};
use crate::keys::{Keys, Recipient};
use crate::transport::{Standing, Transport};
use crate::{Nanos, SECOND};
use batch::BatchSender;

/// The limits to open a transport with for single queries. By default each attempt may take a second.
pub fn limits(timeout: Option<Nanos>) -> Limits {
    Limits {
        window: 4,
        smp_window: 2,
        timeout: timeout.unwrap_or(SECOND),
        attempts: 3,
        ..Limits::default()
    }
}

/// The address of a port's QP1: its LID, and the service level to send on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    pub lid: Lid,
    pub sl: u8,
}

/// Asks SMAs and PMAs, and gives a client of the SA.
pub struct Client<'t> {
    transport: &'t mut dyn Transport,
    sender: BatchSender,
    keys: Keys,
    /// The LIDs whose GUIDs a transport that requires a GRH has been told.
    introduced: HashSet<Lid>,
}

impl<'t> Client<'t> {
    pub fn new(transport: &'t mut dyn Transport, limits: Limits, m_key: u64) -> Client<'t> {
        let keys = Keys::new(Some(m_key), HashMap::new());
        Client {
            sender: BatchSender::new(transport, limits),
            transport,
            keys,
            introduced: HashSet::new(),
        }
    }

    /// Sends each port its own M_Key from now on, and the SA its key.
    pub fn use_keys(&mut self, keys: Keys) {
        self.keys = keys;
    }

    fn m_key(&self, route: Route) -> Result<u64, Error> {
        let key = match route {
            Route::Lid(lid) => self.keys.at_lid(lid),
            Route::Directed(path) => self.keys.pick(
                Recipient {
                    local: self.transport.port().guid,
                    path,
                    last: None,
                },
                0,
            ),
        };
        key.ok_or(Error::NoKey(Peer::Sma(route)))
    }

    /// Tells which port has `lid`. Where a GRH is required, that saves asking the SA.
    pub fn introduce(&mut self, lid: Lid, guid: Guid) {
        self.introduced.insert(lid);
        self.transport
            .learn_guids(&mut std::iter::once((lid, guid)));
    }

    pub fn technology(&self) -> Technology {
        self.transport.port().technology
    }

    /// Sends `request` to an Omni-Path PMA, and returns the whole reply.
    pub fn omni_path_pma(&mut self, to: Destination, request: Mad) -> Result<Vec<u8>, Error> {
        Ok(self
            .sender
            .send(self.transport, Peer::Pma(to), &[request])?
            .remove(0))
    }

    /// Gets an attribute once for each modifier, in this fabric's format, and has `decode` read each.
    pub fn smps<T>(
        &mut self,
        route: Route,
        attribute: u16,
        modifiers: impl IntoIterator<Item = u32>,
        decode: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<Vec<T>, Error> {
        let is_omni_path = self.technology() == Technology::OmniPath;
        let encode = if is_omni_path {
            opa::smp::encode_get
        } else {
            smp::encode_get
        };
        let data = if is_omni_path {
            opa::smp::data
        } else {
            smp::data
        };
        let m_key = self.m_key(route)?;
        let request = |modifier: u32| {
            let mut mad = [0; MAD_BYTES];
            encode(&mut mad, &route, attribute, modifier, m_key);
            mad
        };
        let peer = Peer::Sma(route);
        let requests = Vec::from_iter(modifiers.into_iter().map(request));
        let replies = self.sender.send(self.transport, peer, &requests)?;
        replies
            .iter()
            .map(|reply| data(reply).and_then(&decode).ok_or(Error::Malformed(peer)))
            .collect()
    }

    pub fn smp<T>(
        &mut self,
        route: Route,
        attribute: u16,
        modifier: u32,
        decode: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<T, Error> {
        Ok(self.smps(route, attribute, [modifier], decode)?.remove(0))
    }

    /// A node's NodeInfo. If a directed route fails, the error says at which hop.
    pub fn node_info(&mut self, route: Route) -> Result<NodeInfo, Error> {
        let technology = self.technology();
        let decode = |data: &[u8]| match technology {
            Technology::InfiniBand => NodeInfo::decode(data),
            Technology::OmniPath => opa::smp::NodeInfo::decode(data).map(NodeInfo::from),
        };
        let mut ask = |route: Route| self.smp(route, attribute::NODE_INFO, 0, decode);
        let (error, path) = match (ask(route), route) {
            (
                Err(
                    error @ Error::Failed {
                        failure: Failure::Silence,
                        ..
                    },
                ),
                Route::Directed(path),
            ) => (error, path),
            (Err(Error::Unsent(refusal)), Route::Directed(path)) if refusal.may_be_the_route() => {
                (Error::Unsent(refusal), path)
            }
            (result, _) => return result,
        };
        // Walk the route hop by hop, to find the last node that answers.
        let mut dead_end = error;
        for (hops, &port) in path.ports().iter().enumerate() {
            let Some(reached) = Path::from_ports(&path.ports()[..hops]) else {
                break;
            };
            let Ok(node) = ask(Route::Directed(reached)) else {
                break;
            };
            dead_end = Error::DeadEnd {
                reached,
                node,
                port,
            };
        }
        Err(dead_end)
    }

    /// Sends each of `requests` to a PMA, and returns the replies' attributes.
    pub fn pma(&mut self, to: Destination, requests: &[Mad]) -> Result<Vec<pma::Data>, Error> {
        if self.transport.port().requires_grh && !self.introduced.contains(&to.lid) {
            let timeout = self.sender.limits().timeout;
            let guid = self.sa(timeout, 0)?.port_guid(to.lid)?;
            self.introduce(to.lid, guid);
        }
        let replies = self.sender.send(self.transport, Peer::Pma(to), requests)?;
        let data = replies.iter().map(|reply| pma::data(reply).copied());
        data.collect::<Option<_>>()
            .ok_or(Error::Malformed(Peer::Pma(to)))
    }

    /// The local port's place in the subnet. It takes an SMP only where the transport cannot tell.
    pub fn standing(&mut self) -> Result<Standing, Error> {
        if let Some(standing) = self.transport.port().standing {
            return Ok(standing);
        }
        let here = Route::Directed(Path::LOCAL);
        if self.technology() == Technology::OmniPath {
            let opa::smp::PortInfo {
                local_port: number,
                lid,
                subnet_prefix,
                sm_lid,
                sm_sl,
                ..
            } = self.smp(
                here,
                attribute::PORT_INFO,
                opa::smp::modifier::port(0),
                opa::smp::PortInfo::decode,
            )?;
            return Ok(Standing {
                number,
                lid,
                subnet_prefix,
                sm_lid,
                sm_sl,
            });
        }
        Ok(Standing::of(&self.smp(
            here,
            attribute::PORT_INFO,
            0,
            PortInfo::decode,
        )?))
    }

    /// A client of the SA, whose requests may each take `timeout`. An `sm_key` of 0 stands for the
    /// one that [`Client::use_keys`] gave, if any.
    pub fn sa(&mut self, timeout: Nanos, sm_key: u64) -> Result<sa::Client<'_>, Error> {
        if self.technology() == Technology::OmniPath {
            return Err(Error::OmniPathSa);
        }
        let sm_key = if sm_key == 0 { self.keys.sa() } else { sm_key };
        let own = self.transport.open_sa(timeout)?;
        let standing = own
            .as_ref()
            .and_then(|own| own.port().standing)
            .map_or_else(|| self.standing(), Ok)?;
        sa::Client::new(self.transport, own, standing, timeout, sm_key)
    }
}

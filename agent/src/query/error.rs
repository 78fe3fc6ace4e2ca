//! The errors of single queries, each with its cause and remedy.

use std::{fmt, io};

use mad_codec::smp::{NodeInfo, Path, Route};
use mad_codec::{Guid, Lid, NodeType, sa};

use super::Destination;
use crate::engine::Failure;
use crate::transport::{OpenError, Refusal};

/// The agent that a query is sent to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    Sma(Route),
    Pma(Destination),
    Sa(Destination),
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Peer::Sma(Route::Lid(lid)) => write!(f, "the node at LID {lid}"),
            Peer::Sma(Route::Directed(path)) => write!(f, "the node at path {path}"),
            Peer::Pma(to) => write!(f, "the PMA at LID {}", to.lid),
            Peer::Sa(to) => write!(f, "the SA at LID {}", to.lid),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", failed(peer, failure))]
    Failed { peer: Peer, failure: Failure },
    #[error("the path ends at {reached}: {}", dead_end(node, reached, *port))]
    DeadEnd {
        reached: Path,
        node: NodeInfo,
        port: u8,
    },
    #[error("{0} sent a reply that is too short to read")]
    Malformed(Peer),
    #[error("no subnet manager has set up the local port; start one, such as opensm")]
    NoSm,
    #[error(
        "madsweep cannot ask an Omni-Path SA; address nodes by LID and discover with SMPs, or use opasaquery"
    )]
    OmniPathSa,
    #[error(
        "the SA knows no port or node with the GUID {0}; `madsweep discover` lists those that exist"
    )]
    NoSuchGuid(Guid),
    #[error("the SA knows no port with LID {0}; `madsweep discover` lists those that exist")]
    NoSuchLid(Lid),
    #[error("{0} is a node with several ports; give a port's GUID or its LID")]
    SeveralPorts(Guid),
    #[error("the local port is lost: {0}")]
    PortLost(io::Error),
    #[error(transparent)]
    Unsent(Refusal),
    #[error(
        "OpenSM's cache has no M_Key for {0}, so it was not asked; check the address, and that the cache \
         is the master subnet manager's and has guid2mkey, neighbors and guid2lid"
    )]
    NoKey(Peer),
    #[error(transparent)]
    Open(#[from] OpenError),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        error.downcast().map_or_else(Error::PortLost, Error::Unsent)
    }
}

fn failed(peer: &Peer, failure: &Failure) -> String {
    let advice = match (peer, failure) {
        (Peer::Sa(_), Failure::Refused(status)) if let Some(words) = sa::refusal(*status) => {
            return format!("{peer} refused: {words} (MAD status {:#06x})", status.0);
        }
        (_, Failure::Refused(status)) => return format!("{peer} refused: {status}"),
        (Peer::Sma(Route::Lid(_)), _) => {
            "check that a port has this LID, and give its M_Key if it has one"
        }
        (Peer::Sma(_), _) => "check the path, and give the node's M_Key if it has one",
        (Peer::Pma(_), _) => {
            "check that an active port has this LID, and shares a partition with ours"
        }
        (Peer::Sa(_), _) => {
            "check that the subnet manager runs, and give the right --sa-key if it wants one; a large \
             table may need a longer timeout"
        }
    };
    format!("{peer} did not answer before the timeout; {advice}")
}

fn dead_end(node: &NodeInfo, reached: &Path, port: u8) -> String {
    match node.node_type {
        _ if !(1..=node.ports).contains(&port) => {
            format!(
                "that node has ports 1 to {}, and no port {port}",
                node.ports
            )
        }
        NodeType::Switch => {
            format!(
                "nothing answers beyond its port {port}; the link is down, or an M_Key is needed"
            )
        }
        _ if *reached != Path::LOCAL => {
            "that node is not a switch, so it forwards nothing".to_owned()
        }
        _ if port != node.local_port => {
            format!(
                "we send from port {}, so a path must leave by it",
                node.local_port
            )
        }
        _ => format!(
            "nothing answers beyond our port {port}; the link is down, or an M_Key is needed"
        ),
    }
}

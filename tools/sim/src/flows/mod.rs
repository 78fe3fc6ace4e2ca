//! Traffic as flows between hosts, over lossless links. Between two changes every rate is constant.

mod paths;
mod pressure;

use mad_codec::Guid;

pub(crate) use self::paths::Router;
pub(crate) use self::pressure::{Equilibrium, settle};
use crate::topology::PortId;

/// Traffic from one adapter's first cabled port to another's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Flow {
    pub from: Guid,
    pub to: Guid,
    /// What the sender offers, as a share of its best line rate.
    pub level: f64,
}

/// A flow that has started.
pub(crate) struct Stream {
    pub job: u32,
    pub from: PortId,
    pub to: PortId,
    /// In bytes a second.
    pub demand: f64,
    /// The ports that it leaves by, from the sender's on. Empty while it has no way through.
    pub path: Vec<PortId>,
}

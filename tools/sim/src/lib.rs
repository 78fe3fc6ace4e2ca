//! A simulated InfiniBand or Omni-Path fabric that answers real MAD bytes.
//!
//! A [`Scenario`] describes it and a [`Fabric`] runs it. The model reads no clock: every call takes
//! the time since the fabric's start, so a test replays from its seed. The servers put it behind a
//! socket in real time. The crate is internal to madsweep and changes without notice.

mod db_csv;
mod error;
mod fabric;
mod fault;
mod flows;
mod hardware;
mod model;
mod random;
mod scenario;
mod serve;
mod topology;
mod traffic;

pub use error::Error;
pub use fabric::{
    Attachment, Congestion, CounterReply, DropCause, Fabric, LinkedPort, NodeStats, Reply, Stats,
    Table,
};
pub use fault::{Ber, Fault, Loss, Optics, Refusal, Silence};
pub use flows::Flow;
pub use scenario::Scenario;
pub use serve::{IbsimServer, serve_stream};
pub use topology::{Cable, CableEnd, Dump};

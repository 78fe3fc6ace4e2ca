//! What can go wrong in a fabric.

use std::time::Duration;

use mad_codec::link::Rate;
use mad_codec::{Counter, CounterSet, Guid, Lid};
use serde::Deserialize;

use crate::Flow;

/// A change to a running fabric. `node` is always a node's GUID, and a link is named by either end.
#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// With `counted`, LinkDowned rises at both ends.
    LinkDown { node: Guid, port: u8, counted: bool },
    /// With `resets_errors`, both ends zero RcvErrors, LinkErrorRecovery, LocalLinkIntegrityErrors and
    /// ExcessiveBufferOverruns, as some hardware does when a link trains.
    LinkUp {
        node: Guid,
        port: u8,
        resets_errors: bool,
    },
    /// The link goes down for `down` and comes up for `up`, `times` times.
    Flap {
        node: Guid,
        port: u8,
        down: Duration,
        up: Duration,
        times: u32,
    },
    /// The link changes its rate at once. The ports still advertise the best rate they have had.
    Retrain { node: Guid, port: u8, rate: Rate },
    /// The counter gains this much a second, in the hardware's units, while the link is not down.
    CounterRate {
        node: Guid,
        port: u8,
        counter: Counter,
        per_second: f64,
    },
    /// The port sends this share of its line rate on average.
    Traffic { node: Guid, port: u8, level: f64 },
    /// From the first of these on, ports send only what flows are routed through them.
    StartFlows { job: u32, flows: Vec<Flow> },
    /// Ends the flows that were started with this number.
    StopFlows { job: u32 },
    /// The adapter takes in flows at no more than this share of its line rate.
    SlowReceiver { node: Guid, level: f64 },
    AddCounter {
        node: Guid,
        port: u8,
        counter: Counter,
        amount: u64,
    },
    /// It counts as a reset if it lowers the counter.
    SetCounter {
        node: Guid,
        port: u8,
        counter: Counter,
        value: u64,
    },
    /// Another tool clears these counters.
    Clear {
        node: Guid,
        port: u8,
        counters: CounterSet,
    },
    /// Another tool clears these counters now and then after each `every`, `times` times in all.
    ClearEvery {
        node: Guid,
        port: u8,
        counters: CounterSet,
        every: Duration,
        times: u32,
    },
    /// The node's links stay up, and its counters keep counting.
    Silent { node: Guid, scope: Silence },
    /// Ends [`Fault::Silent`].
    Answering { node: Guid },
    /// The node's links are down for `down`, and its counters start again from zero.
    Reboot { node: Guid, down: Duration },
    /// Only the first 64 bytes fit in a NodeDescription.
    Rename { node: Guid, name: String },
    /// Swaps the LIDs of two switches or adapters' first cabled ports.
    SwapLids { node: Guid, other: Guid },
    /// A switch has one LID, whatever `port` is. 0 is no LID. Of two ports with one LID, the one
    /// nearer to the sender answers.
    SetLid { node: Guid, port: u8, lid: Lid },
    /// The node is not there, and its neighbours count no LinkDowned. Apply it at time zero for a
    /// node that joins later.
    Absent { node: Guid },
    /// Ends [`Fault::Absent`].
    Join { node: Guid },
    /// The master SM stops and one on `to` takes over. It also brings up a fabric that had none.
    SmFailover { to: Guid },
    /// All SMs stop. Active links stay so; links that come up stay in Init.
    SmGone,
    /// The node no longer serves an attribute, or with `None` serves it again. Either SMP class
    /// stands for both.
    Attribute {
        node: Guid,
        class: u8,
        attribute: u16,
        refusal: Option<Refusal>,
    },
    /// The node's PMA moves to `qp` at `lid`, or at its own LID. QP 1 with `None` moves it back.
    Redirect {
        node: Guid,
        lid: Option<Lid>,
        qp: u32,
    },
    /// Replaces all the probabilities.
    Loss(Loss),
    /// The port's receiver has these bit error rates.
    Ber { node: Guid, port: u8, ber: Ber },
    /// The port's module shows these readings, unless it is passive copper.
    Optics {
        node: Guid,
        port: u8,
        optics: Optics,
    },
    /// The link goes down for a moment, and comes back on a healthy cable with another serial number.
    ReplaceCable { node: Guid, port: u8 },
    /// The link goes down because the port is told to. [`Fault::LinkUp`] ends that.
    Disable { node: Guid, port: u8 },
    /// Another tool clears the port's FEC counters and those in its registers.
    ClearPhy { node: Guid, port: u8 },
    /// The chip has this temperature, or with `None` its usual one.
    Temperature { node: Guid, celsius: Option<f64> },
    /// The fans whose bits are set stand still, and the others turn.
    Fans { node: Guid, stopped: u16 },
    /// Each reply of the vendor class comes so much later.
    SlowRegisters { node: Guid, delay: Duration },
}

/// The share of received bits that are wrong. Each rate is at least that of the stage after it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Ber {
    /// Before FEC. `None` is the port's healthy rate.
    pub raw: Option<f64>,
    /// After FEC.
    pub effective: f64,
    /// After FEC and retransmission.
    pub symbol: f64,
    /// The lane that has the raw errors. `None` spreads them evenly.
    pub lane: Option<u8>,
}

/// What is `None` is as on a healthy module.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Optics {
    pub rx_power_dbm: Option<f64>,
    /// The lane that has `rx_power_dbm`. `None` is all of them.
    pub lane: Option<u8>,
    pub temperature_c: Option<f64>,
}

/// How much of a node is silent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Silence {
    /// It still answers and forwards SMPs.
    Pma,
    /// It answers nothing and forwards no MAD.
    All,
}

/// What a device does when asked for an attribute that it does not serve.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Refusal {
    /// It answers with the status for an unsupported attribute.
    #[default]
    Unsupported,
    Timeout,
}

/// The probability of each kind of loss, for each request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Loss {
    /// The request or, as often, its reply is lost.
    pub drop: f64,
    /// The reply is late by up to `max_delay`, so that others overtake it.
    pub delay: f64,
    pub max_delay: Duration,
    pub duplicate: f64,
    /// The device discards the request and says that it is busy.
    pub busy: f64,
    /// The reply is cut somewhere after its header.
    pub truncate: f64,
    /// A few bytes anywhere in the reply are wrong.
    pub garble: f64,
}

impl Default for Loss {
    fn default() -> Loss {
        let max_delay = Duration::from_millis(5);
        Loss {
            drop: 0.0,
            delay: 0.0,
            max_delay,
            duplicate: 0.0,
            busy: 0.0,
            truncate: 0.0,
            garble: 0.0,
        }
    }
}

//! Moving frames between the engine and a fabric.
//!
//! A [`channel`] is one file descriptor with its framing: the kernel's umad, ibsim's datagrams, or a
//! stream to our simulator. A back end, [`uring`] or [`poll`], reads and writes a port's channels.
//! [`Endpoint::open`] puts the two together, and may add a [`verbs`] queue pair beside them. A new kind of transport implements [`Transport`], and is a
//! variant of [`Endpoint`].

mod channel;
mod endpoint;
mod grh;
mod ibsim;
mod poll;
mod refusal;
pub mod sysfs;
mod umad;
mod uring;
mod verbs;

use std::io;
use std::sync::LazyLock;
use std::time::Instant;

use jiff::Timestamp;
use mad_codec::header::Header;
use mad_codec::link::Technology;
use mad_codec::smp::PortInfo;
use mad_codec::umad::{Address, Record};
use mad_codec::{Guid, Lid, MAD_BYTES, Mad};
use zerocopy::FromZeros;

pub use endpoint::{Endpoint, Io, OpenError};
pub use refusal::Refusal;
pub use uring::check as check_uring;

use crate::Nanos;

/// The largest window of general (QP1) requests that a port can be opened for.
pub const MAX_WINDOW: usize = 8192;

/// What a port is opened for.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// The largest number of general (QP1) requests that will be outstanding.
    pub window: usize,
    /// How long the kernel is to wait for each reply.
    pub timeout: Nanos,
}

/// A fabric as the engine sees it. Tests put one in virtual time behind this.
pub trait Transport {
    fn port(&self) -> &LocalPort;

    /// How many queues the outbox is to have.
    fn queues(&self) -> usize {
        1
    }

    /// Sends what is in `outbox`, waits until something arrives or `until` passes, and hands over
    /// each frame. An error holds a [`Refusal`], or else means that the port is lost.
    fn exchange(
        &mut self,
        outbox: &mut Outbox,
        until: Nanos,
        receive: &mut dyn FnMut(Frame<'_>),
    ) -> io::Result<()>;

    /// Opens a transport for the SA alone, whose requests may take `timeout`. `None` means that this
    /// transport can carry the SA's queries itself.
    fn open_sa(&self, _timeout: Nanos) -> Result<Option<Box<dyn Transport>>, OpenError> {
        Ok(None)
    }

    /// Takes the GUID of the port at each LID. Only a port that requires a GRH needs them.
    fn learn_guids(&mut self, _ports: &mut dyn Iterator<Item = (Lid, Guid)>) {}

    /// The monotonic clock, which timeouts and intervals go by.
    fn now(&self) -> Nanos {
        monotonic()
    }

    /// The time of day, which dates a sweep.
    fn wall(&self) -> Timestamp {
        Timestamp::now()
    }
}

/// The clock of every transport that is not in virtual time.
pub(crate) fn monotonic() -> Nanos {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as Nanos
}

/// A reply, or a request that came back unanswered.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub at: Nanos,
    pub lid: Lid,
    pub timed_out: bool,
    pub mad: &'a [u8],
}

/// The port that we send from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalPort {
    pub technology: Technology,
    pub pkeys: Vec<u16>,
    /// The index of the default partition's key.
    pub management_pkey: u16,
    /// A reply with fewer bytes has been cut short.
    pub shortest_reply: usize,
    /// The port's LID and its subnet manager's. `None` where only an SMP can tell, as with our simulator.
    pub standing: Option<Standing>,
    /// The adapter and its port, if the kernel drives them.
    pub device: Option<(String, u8)>,
    /// The port's GUID as the host knows it. Its M_Key is looked up by this before any SMP is sent.
    pub guid: Option<Guid>,
    /// Whether each request must name its destination's GUID; see [`Transport::learn_guids`].
    pub requires_grh: bool,
    /// Where the port has a queue pair of ours: the most requests that may be outstanding whose replies
    /// might come to QP1.
    pub qp1_window: Option<usize>,
}

/// The local port's place in the subnet when it was opened. Its LIDs are 0 until an SM has set them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    pub number: u8,
    pub lid: Lid,
    pub subnet_prefix: u64,
    pub sm_lid: Lid,
    pub sm_sl: u8,
}

impl Standing {
    pub(crate) fn of(info: &PortInfo) -> Standing {
        let &PortInfo {
            local_port: number,
            lid,
            subnet_prefix,
            sm_lid,
            sm_sl,
            ..
        } = info;
        Standing {
            number,
            lid,
            subnet_prefix,
            sm_lid,
            sm_sl,
        }
    }
}

impl LocalPort {
    pub fn new(technology: Technology, pkeys: Vec<u16>) -> LocalPort {
        let shortest_reply = if technology == Technology::OmniPath {
            Header::BYTES
        } else {
            MAD_BYTES
        };
        let port = LocalPort {
            technology,
            pkeys,
            management_pkey: 0,
            shortest_reply,
            standing: None,
            device: None,
            guid: None,
            requires_grh: false,
            qp1_window: None,
        };
        LocalPort {
            management_pkey: port.pkey_index(0xffff).unwrap_or(0),
            ..port
        }
    }

    /// A port with the default P_Key table, as on a simulated fabric.
    pub fn usual(technology: Technology) -> LocalPort {
        LocalPort::new(technology, technology.usual_pkeys().into())
    }

    /// The index of `key`'s partition in the P_Key table. Full membership is preferred.
    pub fn pkey_index(&self, key: u16) -> Option<u16> {
        let find = |key: u16| self.pkeys.iter().position(|&each| each == key);
        find(key | 0x8000)
            .or(find(key & 0x7fff))
            .filter(|_| key & 0x7fff != 0)
            .map(|index| index as u16)
    }
}

impl Default for LocalPort {
    fn default() -> LocalPort {
        LocalPort::usual(Technology::InfiniBand)
    }
}

/// One of the outbox's queues. With umad each has a descriptor of its own: the kernel walks all that a
/// descriptor has outstanding for each MAD, so long lists and requests that will time out cost everyone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Queue(usize);

impl Queue {
    pub const SMP: Queue = Queue(0);
    /// For requests that may well go unanswered.
    pub const DOUBTFUL: Queue = Queue(1);
    const SLOTS: usize = 256;

    /// The queue for one slot of the general window.
    #[inline]
    pub fn general(slot: usize) -> Queue {
        Queue(2 + slot / Self::SLOTS)
    }
}

/// Records waiting for the transport.
pub struct Outbox {
    queues: Vec<Vec<Record>>,
    /// For our own queue pair.
    bypassing: Vec<Record>,
}

impl Outbox {
    pub fn new(queues: usize) -> Outbox {
        Outbox {
            queues: vec![Vec::new(); queues.max(1)],
            bypassing: Vec::new(),
        }
    }

    /// Adds a record, and returns its MAD, zeroed.
    #[inline]
    pub fn push(&mut self, queue: Queue, to: Address) -> &mut Mad {
        let last = self.queues.len() - 1;
        let record = self.queues[queue.0.min(last)].push_mut(Record::new_zeroed());
        record.header.set_address(to);
        &mut record.mad
    }

    /// As [`Outbox::push`], for a port with a [queue pair of ours](LocalPort::qp1_window).
    #[inline]
    pub fn push_bypassing(&mut self, to: Address) -> &mut Mad {
        let record = self.bypassing.push_mut(Record::new_zeroed());
        record.header.set_address(to);
        &mut record.mad
    }

    /// Moves the record that [`Outbox::push_bypassing`] added last to `queue`.
    #[cold]
    pub fn divert(&mut self, queue: Queue) {
        let last = self.queues.len() - 1;
        self.queues[queue.0.min(last)].extend(self.bypassing.pop());
    }

    fn records_mut(&mut self) -> impl Iterator<Item = &mut Record> {
        self.queues.iter_mut().flatten().chain(&mut self.bypassing)
    }

    /// Moves all that is waiting to another service level.
    pub(crate) fn set_sl(&mut self, sl: u8) {
        for record in self.records_mut() {
            record.header.sl = sl;
        }
    }

    /// Takes every record for umad, for a transport that has no use for the queues.
    pub fn drain(&mut self) -> impl Iterator<Item = Record> {
        self.queues.iter_mut().flat_map(|queue| queue.drain(..))
    }

    /// Takes every record for our own queue pair.
    pub fn drain_bypassing(&mut self) -> impl Iterator<Item = Record> {
        self.bypassing.drain(..)
    }
}

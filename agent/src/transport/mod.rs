//! Moving frames between the engine and a fabric.
//!
//! A [`channel`] is one file descriptor with its framing: the kernel's umad, ibsim's datagrams, or a
//! stream to our simulator. A back end, [`uring`] or [`poll`], drives a port's channels.

mod channel;
mod grh;
mod ibsim;
mod poll;
mod refusal;
pub mod sysfs;
mod umad;
mod uring;

use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Once};
use std::time::Instant;

use jiff::Timestamp;
use mad_codec::header::Header;
use mad_codec::link::Technology;
use mad_codec::smp::PortInfo;
use mad_codec::umad::{Address, Record};
use mad_codec::{Guid, Lid, MAD_BYTES, Mad};
use zerocopy::FromZeros;

pub use refusal::Refusal;
pub use uring::check as check_uring;

use crate::Nanos;
use channel::{Channel, Framing};

/// The most general requests that a port can be opened for.
pub const MAX_WINDOW: usize = 8192;

/// What a port is opened for.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// The most general requests that will be outstanding.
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
    /// one serves.
    fn open_sa(&self, _timeout: Nanos) -> Result<Option<Box<dyn Transport>>, OpenError> {
        Ok(None)
    }

    /// Takes the GUID of the port at each LID. Only a port that requires a GRH needs them.
    fn learn_guids(&mut self, _ports: &mut dyn Iterator<Item = (Lid, Guid)>) {}

    fn now(&self) -> Nanos {
        monotonic()
    }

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
    /// `None` where only an SMP can tell, as with our simulator's stream.
    pub standing: Option<Standing>,
    /// The adapter and its port, if the kernel drives them.
    pub device: Option<(String, u8)>,
    /// Known without an SMP, which could not be sent without this port's M_Key.
    pub guid: Option<Guid>,
    /// Whether each request must name its destination's GUID; see [`Transport::learn_guids`].
    pub requires_grh: bool,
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
        };
        LocalPort {
            management_pkey: port.pkey_index(0xffff).unwrap_or(0),
            ..port
        }
    }

    /// A simulated fabric's.
    pub fn usual(technology: Technology) -> LocalPort {
        LocalPort::new(technology, technology.usual_pkeys().into())
    }

    /// Where the table has `key`'s partition, as a full member if possible.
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
}

impl Outbox {
    pub fn new(queues: usize) -> Outbox {
        Outbox {
            queues: vec![Vec::new(); queues.max(1)],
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

    /// Moves all that is waiting to another service level.
    pub(crate) fn set_sl(&mut self, sl: u8) {
        self.queues
            .iter_mut()
            .flatten()
            .for_each(|record| record.header.sl = sl);
    }

    /// Takes every record, for a transport that has no use for the queues.
    pub fn drain(&mut self) -> impl Iterator<Item = Record> {
        self.queues.iter_mut().flat_map(|queue| queue.drain(..))
    }
}

/// Where a fabric is.
#[derive(Clone, Debug)]
pub enum Endpoint {
    /// A local adapter's port; the first active one that fits.
    Umad {
        device: Option<String>,
        port: Option<u8>,
    },
    /// ibsim, or anything that speaks its protocol, attached at the node `host`.
    Ibsim { sockname: String, host: String },
    /// Our simulator, behind a stream of umad records.
    Stream {
        socket: Arc<UnixStream>,
        receive_queue: usize,
        technology: Technology,
        guid: Guid,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Io {
    Uring,
    Poll,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("{0}")]
    NoPort(String),
    #[error(
        "{0} lacks Omni-Path's management key 0xffff; it gets that once its link is up to a switch port \
         that allows management, so check its cable or use a management node"
    )]
    NotManagement(String),
    #[error(
        "no permission to open {}; run as root, or give your group the device with the udev rule \
         KERNEL==\"umad*\", SUBSYSTEM==\"infiniband_mad\", GROUP=\"madsweep\", MODE=\"0660\"",
        .0.display()
    )]
    Permission(PathBuf),
    #[error("cannot use {}: {source}; check that the ib_umad module is loaded and that the device node exists", path.display())]
    Device { path: PathBuf, source: io::Error },
    #[error(
        "no simulator answers on the socket name {sockname:?}: {source}; start `ibsim -s FILE` or \
         `madsweep sim serve SPEC` under that name, or name another with --fabric ibsim:NAME"
    )]
    NoSimulator { sockname: String, source: io::Error },
    #[error(
        "the simulator refused the connection; check $SIM_HOST, or free one of ibsim's ten slots with its console's `X SLOT`"
    )]
    Refused,
    #[error("cannot use io_uring: {0}; use --io poll")]
    Uring(io::Error),
    #[error("cannot set up the transport: {0}")]
    Other(#[from] io::Error),
}

impl Endpoint {
    /// The kind of fabric that [`Endpoint::open`] would open now.
    pub fn technology(&self) -> Result<Technology, OpenError> {
        Ok(match self {
            Endpoint::Umad { device, port } => {
                sysfs::Host::system()
                    .choose(device.as_deref(), *port)?
                    .general
                    .technology
            }
            Endpoint::Ibsim { .. } => Technology::InfiniBand,
            Endpoint::Stream { technology, .. } => *technology,
        })
    }

    /// Says which port [`Endpoint::open`] takes, if several are active and the user has named none.
    pub fn choice_note(&self) -> Option<String> {
        let Endpoint::Umad {
            device: None,
            port: None,
        } = self
        else {
            return None;
        };
        let ports = sysfs::Host::system().candidates(None, None);
        sysfs::choice_note(ports.first()?, &ports)
    }

    /// The window to use unless the user chooses one: half of the receive queue, which the subnet
    /// manager and every other program on the port share with us.
    pub fn default_window(&self) -> usize {
        match self {
            Endpoint::Umad { .. } => sysfs::Host::system().receive_queue() / 2,
            Endpoint::Ibsim { .. } => mad_codec::ibsim::MAX_OUTSTANDING,
            Endpoint::Stream { receive_queue, .. } => receive_queue / 2,
        }
        .clamp(1, MAX_WINDOW)
    }

    /// Opens the port, for use on this thread only. Without a choice of `io` it is io_uring, or poll
    /// where [`check_uring`] fails. Also returns words for the log on what was opened.
    pub fn open(
        &self,
        io: Option<Io>,
        capacity: impl Into<Capacity>,
    ) -> Result<(Box<dyn Transport>, String), OpenError> {
        let Capacity { window, timeout } = capacity.into();
        let (channels, port, name) = match self {
            Endpoint::Umad { device, port } => {
                let chosen = sysfs::Host::system().choose(device.as_deref(), *port)?;
                let channels = umad::open(&chosen, Queue::general(window - 1).0 + 1, timeout)?;
                let requires_grh = umad::requires_grh(&chosen.general)?;
                let port = LocalPort {
                    requires_grh,
                    ..chosen.general.local_port()
                };
                (channels, port, chosen.general.to_string())
            }
            Endpoint::Ibsim { sockname, host } => {
                let (channel, port) = ibsim::open(sockname, host)?;
                (vec![channel], port, format!("ibsim socket {sockname:?}"))
            }
            Endpoint::Stream {
                socket,
                technology,
                guid,
                ..
            } => {
                socket.set_nonblocking(true)?;
                let channel = Channel::new(socket.try_clone()?.into(), Framing::Stream);
                let port = LocalPort {
                    guid: Some(*guid),
                    ..LocalPort::usual(*technology)
                };
                (vec![channel], port, "the simulator".to_owned())
            }
        };
        let (transport, back_end) = drive(io, channels, port)?;
        let grh = if transport.port().requires_grh {
            ", with a GRH"
        } else {
            ""
        };
        Ok((transport, format!("{name} over {back_end}{grh}")))
    }
}

fn drive(
    io: Option<Io>,
    channels: Vec<Channel>,
    port: LocalPort,
) -> Result<(Box<dyn Transport>, &'static str), OpenError> {
    static TOLD: Once = Once::new();
    let ring = match io {
        Some(Io::Poll) => None,
        Some(Io::Uring) => Some(uring::Ring::new(&channels).map_err(OpenError::Uring)?),
        None => uring::check_release()
            .and_then(|()| uring::Ring::new(&channels))
            .inspect_err(|error| {
                TOLD.call_once(|| tracing::info!("using poll, not io_uring: {error}"))
            })
            .ok(),
    };
    let (transport, back_end): (Box<dyn Transport>, _) = match ring {
        Some(ring) => (
            Box::new(uring::Uring::new(ring, channels, port)),
            "io_uring",
        ),
        None => (Box::new(poll::Poll::new(channels, port)), "poll"),
    };
    if transport.port().requires_grh {
        return Ok((Box::new(grh::WithGrh::new(transport)), back_end));
    }
    Ok((transport, back_end))
}

/// Both back ends' [`Transport::open_sa`]. It reads sysfs again, as another SM may have taken over.
fn open_sa(
    io: Io,
    port: &LocalPort,
    timeout: Nanos,
) -> Result<Option<Box<dyn Transport>>, OpenError> {
    let Some((device, number)) = &port.device else {
        return Ok(None);
    };
    let current = sysfs::Host::system()
        .choose(Some(device), Some(*number))?
        .general;
    let port = LocalPort {
        requires_grh: port.requires_grh,
        ..current.local_port()
    };
    Ok(Some(
        drive(Some(io), vec![umad::open_sa(&current, timeout)?], port)?.0,
    ))
}

//! Opening a transport: from where the user says that the fabric is, to a back end on its descriptors.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Once};

use mad_codec::Guid;
use mad_codec::link::Technology;

use super::channel::{Channel, Framing};
use super::verbs::Bypass;
use super::{Capacity, LocalPort, MAX_WINDOW, Queue, Transport};
use super::{grh, ibsim, poll, sysfs, umad, uring};
use crate::Nanos;

const VERBS_WINDOW: usize = 4096;

/// Where a fabric is.
#[derive(Clone, Debug)]
pub enum Endpoint {
    /// A local adapter's port; the first active one that fits.
    Host {
        device: Option<String>,
        port: Option<u8>,
        /// Gets of counters leave from a queue pair of our own, and only the rest through umad.
        verbs: bool,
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

/// The back end that reads and writes the descriptors.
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
    #[error("verbs cannot {step}: {cause}; {remedy}")]
    Verbs {
        step: &'static str,
        cause: String,
        remedy: &'static str,
    },
    #[error("cannot use io_uring: {0}; use --io poll")]
    Uring(io::Error),
    #[error("cannot set up the transport: {0}")]
    Other(#[from] io::Error),
}

impl Endpoint {
    /// The kind of fabric that [`Endpoint::open`] would open now.
    pub fn technology(&self) -> Result<Technology, OpenError> {
        Ok(match self {
            Endpoint::Host { device, port, .. } => {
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
        let Endpoint::Host {
            device: None,
            port: None,
            ..
        } = self
        else {
            return None;
        };
        let ports = sysfs::Host::system().candidates(None, None);
        sysfs::choice_note(ports.first()?, &ports)
    }

    /// The endpoint that opens exactly `port`, in the same way.
    pub fn at(&self, port: &sysfs::HostPort) -> Endpoint {
        Endpoint::Host {
            device: Some(port.device.clone()),
            port: Some(port.number),
            verbs: matches!(self, Endpoint::Host { verbs: true, .. }),
        }
    }

    /// The window to use unless the user chooses one. Without a queue pair of our own it is half of the receive queue, which the subnet
    /// manager and every other program on the port share with us.
    pub fn default_window(&self) -> usize {
        match self {
            Endpoint::Host { verbs: true, .. } => VERBS_WINDOW,
            Endpoint::Host { .. } => umad_window(),
            Endpoint::Ibsim { .. } => mad_codec::ibsim::MAX_OUTSTANDING,
            Endpoint::Stream { receive_queue, .. } => receive_queue / 2,
        }
        .clamp(1, MAX_WINDOW)
    }

    /// Opens the port, for use on this thread only. Without a choice of `io` it is io_uring, or poll
    /// where [`check_uring`] fails. Also returns a description of what was opened, for the log.
    pub fn open(
        &self,
        io: Option<Io>,
        capacity: impl Into<Capacity>,
    ) -> Result<(Box<dyn Transport>, String), OpenError> {
        let Capacity { window, timeout } = capacity.into();
        let mut bypass = None;
        let (channels, port, name) = match self {
            Endpoint::Host {
                device,
                port,
                verbs,
            } => {
                let chosen = sysfs::Host::system().choose(device.as_deref(), *port)?;
                let qp1_window = verbs.then(|| umad_window().clamp(1, window));
                let queues = Queue::general(qp1_window.unwrap_or(window) - 1).0 + 1;
                let mut channels = umad::open(&chosen, queues, timeout)?;
                if *verbs {
                    let bypass = bypass.insert(Bypass::open(&chosen.general, window)?);
                    channels.push(bypass.channel()?);
                }
                let port = LocalPort {
                    requires_grh: umad::requires_grh(&chosen.general)?,
                    qp1_window,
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
        let verbs = if bypass.is_some() { "verbs and " } else { "" };
        let (transport, back_end) = start_back_end(io, channels, bypass, port)?;
        let grh = if transport.port().requires_grh {
            ", with a GRH"
        } else {
            ""
        };
        Ok((transport, format!("{name} over {verbs}{back_end}{grh}")))
    }
}

fn umad_window() -> usize {
    sysfs::Host::system().receive_queue() / 2
}

/// Returns the transport and the name of its back end.
fn start_back_end(
    io: Option<Io>,
    channels: Vec<Channel>,
    bypass: Option<Bypass>,
    port: LocalPort,
) -> Result<(Box<dyn Transport>, &'static str), OpenError> {
    static LOGGED_FALLBACK: Once = Once::new();
    let ring = match io {
        Some(Io::Poll) => None,
        Some(Io::Uring) => Some(uring::Ring::new().map_err(OpenError::Uring)?),
        None => uring::check_release()
            .and_then(|()| uring::Ring::new())
            .inspect_err(|error| {
                LOGGED_FALLBACK.call_once(|| tracing::info!("using poll, not io_uring: {error}"))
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
    let transport = match bypass {
        Some(bypass) => bypass.beside(transport),
        None => transport,
    };
    if transport.port().requires_grh {
        return Ok((Box::new(grh::WithGrh::new(transport)), back_end));
    }
    Ok((transport, back_end))
}

/// Implements [`Transport::open_sa`] for both back ends. It reads sysfs again, as another SM may have
/// taken over.
pub(super) fn open_sa(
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
    let channel = umad::open_sa(&current, timeout)?;
    let (transport, _) = start_back_end(Some(io), vec![channel], None, port)?;
    Ok(Some(transport))
}

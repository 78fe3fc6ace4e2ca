//! Opening the kernel's umad device.

use std::fs::OpenOptions;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;

use mad_codec::header::{class, method};
use mad_codec::link::Technology;
use mad_codec::pma;
use mad_codec::umad::{Address, RECORD_BYTES, Record, Registration};
use rustix::io::Errno;
use rustix::ioctl::{Opcode, Updater, ioctl, opcode};
use zerocopy::{FromZeros, IntoBytes};

use super::channel::{Channel, Framing};
use super::sysfs::{Chosen, HostPort};
use super::{OpenError, Queue};
use crate::{MILLISECOND, Nanos};

const REGISTER_AGENT2: Opcode = opcode::read_write::<Registration>(0x1b, 4);

/// Opens a descriptor for each of the outbox's queues.
pub(super) fn open(
    port: &Chosen,
    queues: usize,
    timeout: Nanos,
) -> Result<Vec<Channel>, OpenError> {
    if port.general.lacks_management_key() {
        return Err(OpenError::NotManagement(port.general.to_string()));
    }
    let open = |queue: usize| match Queue(queue) {
        Queue::SMP => channel(
            &port.smp,
            0,
            &[class::SMP_DIRECTED, class::SMP_LID_ROUTED],
            timeout,
        ),
        _ => channel(&port.general, 1, &[class::PMA, class::NVIDIA], timeout),
    };
    (0..queues).map(open).collect()
}

/// Opens a descriptor on which the kernel speaks RMPP, and hands over each of the SA's tables whole.
pub(super) fn open_sa(port: &HostPort, timeout: Nanos) -> Result<Channel, OpenError> {
    channel(port, 1, &[class::SA], timeout)
}

/// Whether the port refuses a MAD without a GRH and takes it with one. Sysfs does not tell, so this
/// sends a Get to the port's own PMA. It has no timeout, so the kernel drops the reply.
pub(super) fn requires_grh(port: &HostPort) -> Result<bool, OpenError> {
    if port.technology == Technology::OmniPath {
        return Ok(false);
    }
    let fd = open_device(port)?;
    let mut record = Record::new_zeroed();
    record
        .header
        .agent
        .set(register(&fd, 1, class::PMA).map_err(|error| explain(port, error))?);
    record.header.length.set(RECORD_BYTES as u32);
    record.header.set_address(Address::gsi(
        port.lid.unwrap_or_default(),
        port.local_port().management_pkey,
    ));
    pma::encode_request(
        &mut record.mad,
        method::GET,
        pma::attribute::CLASS_PORT_INFO,
        0,
    );
    if rustix::io::write(&fd, record.as_bytes()) != Err(Errno::INVAL) {
        return Ok(false);
    }
    record.header.set_gid(port.subnet_prefix, port.guid);
    Ok(rustix::io::write(&fd, record.as_bytes()).is_ok())
}

fn explain(port: &HostPort, source: io::Error) -> OpenError {
    match source.kind() {
        io::ErrorKind::PermissionDenied => OpenError::Permission(port.node.clone()),
        _ => OpenError::Device {
            path: port.node.clone(),
            source,
        },
    }
}

fn open_device(port: &HostPort) -> Result<OwnedFd, OpenError> {
    // With a blocking descriptor io_uring starts worker threads, and a partly filled read hangs.
    let file = OpenOptions::new()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(&port.node);
    Ok(file.map_err(|error| explain(port, error))?.into())
}

fn channel(port: &HostPort, qp: u32, classes: &[u8], timeout: Nanos) -> Result<Channel, OpenError> {
    let fd = open_device(port)?;
    let mut agents = Vec::new();
    for &class in classes {
        match register(&fd, qp, class) {
            Ok(agent) => agents.push((class, agent)),
            // The port has no QP0. That is an error only once somebody sends an SMP.
            Err(error) if qp == 0 && error.raw_os_error() == Some(libc::EPROTONOSUPPORT) => {}
            Err(error) => return Err(explain(port, error)),
        }
    }
    // The kernel drops the reply to a request that has no timeout. Retries are the engine's.
    let timeout_ms = timeout.div_ceil(MILLISECOND) as u32;
    let any_length = classes.contains(&class::SA) || port.technology == Technology::OmniPath;
    Ok(Channel::new(
        fd,
        Framing::Umad {
            agents,
            timeout_ms,
            any_length,
        },
    ))
}

#[allow(unsafe_code)]
fn register(fd: &OwnedFd, qp: u32, class: u8) -> io::Result<u32> {
    // The class version only routes requests to an agent, and ours get only replies.
    let (class_version, rmpp_version) = if class == class::SA { (2, 1) } else { (1, 0) };
    let mut registration = Registration {
        qp,
        class,
        class_version,
        rmpp_version,
        ..Registration::default()
    };
    // SAFETY: this request reads and writes one `struct ib_user_mad_reg_req2`, which `Registration` mirrors.
    unsafe {
        ioctl(
            fd,
            Updater::<REGISTER_AGENT2, Registration>::new(&mut registration),
        )?
    };
    Ok(registration.agent)
}

//! Opening the kernel's umad device.

use std::fs::OpenOptions;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;

use mad_codec::header::class;
use mad_codec::link::Technology;
use mad_codec::umad::Registration;
use rustix::ioctl::{Opcode, Updater, ioctl, opcode};

use super::channel::{Channel, Framing};
use super::sysfs::{Chosen, HostPort};
use super::{OpenError, Queue};
use crate::{MILLISECOND, Nanos};

const REGISTER_AGENT2: Opcode = opcode::read_write::<Registration>(0x1b, 4);

/// Opens a descriptor for each of the outbox's queues.
pub(super) fn open(port: &Chosen, queues: usize, timeout: Nanos) -> Result<Vec<Channel>, OpenError> {
    if port.general.lacks_management_key() {
        return Err(OpenError::NotManagement(port.general.to_string()));
    }
    let open = |queue: usize| match Queue(queue) {
        Queue::SMP => channel(&port.smp, 0, &[class::SMP_DIRECTED, class::SMP_LID_ROUTED], timeout),
        _ => channel(&port.general, 1, &[class::PMA], timeout),
    };
    (0..queues).map(open).collect()
}

/// Opens a descriptor on which the kernel speaks RMPP, and hands over each of the SA's tables whole.
pub(super) fn open_sa(port: &HostPort, timeout: Nanos) -> Result<Channel, OpenError> {
    channel(port, 1, &[class::SA], timeout)
}

fn channel(port: &HostPort, qp: u32, classes: &[u8], timeout: Nanos) -> Result<Channel, OpenError> {
    let path = &port.node;
    let explain = |source: io::Error| match source.kind() {
        io::ErrorKind::PermissionDenied => OpenError::Permission(path.to_owned()),
        _ => OpenError::Device { path: path.to_owned(), source },
    };
    // With a blocking descriptor io_uring starts worker threads, and a partly filled read hangs.
    let file = OpenOptions::new().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path);
    let fd = OwnedFd::from(file.map_err(explain)?);
    let agents = classes.iter().map(|&class| Ok((class, register(&fd, qp, class).map_err(explain)?)));
    let agents = agents.collect::<Result<_, OpenError>>()?;
    // The kernel drops the reply to a request that has no timeout. Retries are the engine's.
    let timeout_ms = timeout.div_ceil(MILLISECOND) as u32;
    let any_length = classes.contains(&class::SA) || port.technology == Technology::OmniPath;
    Ok(Channel::new(fd, Framing::Umad { agents, timeout_ms, any_length }))
}

#[allow(unsafe_code)]
fn register(fd: &OwnedFd, qp: u32, class: u8) -> io::Result<u32> {
    // The class version only routes requests to an agent, and ours get only replies.
    let (class_version, rmpp_version) = if class == class::SA { (2, 1) } else { (1, 0) };
    let mut registration = Registration { qp, class, class_version, rmpp_version, ..Registration::default() };
    // SAFETY: this request reads and writes one `struct ib_user_mad_reg_req2`, which `Registration` mirrors.
    unsafe { ioctl(fd, Updater::<REGISTER_AGENT2, Registration>::new(&mut registration))? };
    Ok(registration.agent)
}

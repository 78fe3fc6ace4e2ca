//! Joining ibsim as a client. Its preload library cannot see io_uring, so we speak its protocol.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use mad_codec::ibsim::{Connect, Control, OWN_SIMULATOR, control, socket_name};
use mad_codec::smp::{NodeInfo, PortInfo};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::channel::{Channel, Framing};
use super::{LocalPort, OpenError, Standing};

/// Holds one of ibsim's ten client slots, and gives it back when dropped.
pub(super) struct Session {
    control: UnixDatagram,
    slot: u32,
}

impl Drop for Session {
    fn drop(&mut self) {
        // ibsim may be gone already. If not, it logs an error unless our socket is still open for its answer.
        let _ = ask(
            &self.control,
            Control::new(control::DISCONNECT, self.slot, &[]),
        );
    }
}

fn ask(socket: &UnixDatagram, request: Control) -> io::Result<Control> {
    let mut reply = Control::new_zeroed();
    socket.send(request.as_bytes())?;
    socket.recv(reply.as_mut_bytes())?;
    Ok(reply)
}

pub(super) fn open(sockname: &str, host: &str) -> Result<(Channel, LocalPort), OpenError> {
    let unreachable = |source: io::Error| OpenError::NoSimulator {
        sockname: sockname.to_owned(),
        source,
    };
    let address = |role: std::fmt::Arguments<'_>| {
        SocketAddr::from_abstract_name(socket_name(sockname, role)).map_err(unreachable)
    };
    // C clients name their sockets by process id. A thread id is never another process's id.
    let key = rustix::thread::gettid().as_raw_nonzero().get() as u32;
    let control = UnixDatagram::bind_addr(&address(format_args!("ctl{key}"))?)?;
    let data = UnixDatagram::bind_addr(&address(format_args!("in{key}"))?)?;
    control.set_read_timeout(Some(Duration::from_secs(5)))?;
    control
        .connect_addr(&address(format_args!("ctl"))?)
        .map_err(unreachable)?;

    let mut connect = Connect {
        id: key.into(),
        ..Connect::default()
    };
    for (slot, byte) in connect.node.iter_mut().zip(host.bytes().take(31)) {
        *slot = byte;
    }
    let reply = ask(
        &control,
        Control::new(control::CONNECT, 0, connect.as_bytes()),
    )
    .map_err(unreachable)?;
    let accepted = Connect::ref_from_prefix(&reply.payload)
        .ok()
        .filter(|_| reply.kind.get() == control::CONNECT);
    let session = Session {
        slot: accepted.ok_or(OpenError::Refused)?.0.id.get(),
        control,
    };
    data.connect_addr(&address(format_args!("out{}", session.slot))?)
        .map_err(unreachable)?;
    data.set_nonblocking(true)?;
    // Port 0 stands for the one that we are attached to.
    let reply = ask(
        &session.control,
        Control::new(control::PORT_INFO, session.slot, &[0]),
    )
    .map_err(unreachable)?;
    let info = PortInfo::decode(&reply.payload).filter(|_| reply.kind.get() == control::PORT_INFO);
    let reply = ask(
        &session.control,
        Control::new(control::NODE_INFO, session.slot, &[]),
    )
    .map_err(unreachable)?;
    let node = NodeInfo::decode(&reply.payload).filter(|_| reply.kind.get() == control::NODE_INFO);
    let vendor = Control::new(control::VENDOR, session.slot, &[]);
    let vendor = ask(&session.control, vendor).map_err(unreachable)?;
    let framing = Framing::Ibsim {
        has_vendor_class: vendor.payload.ends_with(OWN_SIMULATOR),
        _session: session,
    };
    let port = LocalPort {
        standing: info.as_ref().map(Standing::of),
        guid: node.map(|node| node.port_guid),
        ..LocalPort::default()
    };
    Ok((Channel::new(data.into(), framing), port))
}

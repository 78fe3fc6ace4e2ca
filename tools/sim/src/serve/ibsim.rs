//! ibsim's protocol, so that programs under its preload library can use this fabric.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use mad_codec::field::Field;
use mad_codec::header::Header;
use mad_codec::ibsim::{
    self, Connect, Control, DataHeader, HEADER_BYTES, MESSAGE_BYTES, Vendor, control,
};
use mad_codec::link::Technology;
use mad_codec::umad::{Address, TIMED_OUT};
use mad_codec::{Lid, MAD_BYTES};
use rustix::event::{PollFd, PollFlags};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::{Clock, MAX_UNDER_WAY, ready};
use crate::{Attachment, Fabric, Reply};

const MAX_CLIENTS: usize = 256;
/// The top of a transaction id, where a request carries its sender's slot.
const SLOT: Field = Field::at(8, 0, 16);
/// Small enough that a client decodes one batch while the next is served.
const BATCH_MESSAGES: usize = 16;
/// A client that leaves more unread loses the rest, and stalls no one.
const MAX_BACKLOG: usize = 1 << 14;

type Message = [u8; MESSAGE_BYTES];

/// A fabric behind ibsim's sockets.
pub struct IbsimServer {
    fabric: Fabric,
    sockname: String,
    control: UnixDatagram,
    clients: BTreeMap<u16, Client>,
    /// Slots are given out in turn, so that a late reply cannot reach a successor.
    last_slot: u16,
}

struct Client {
    key: u32,
    socket: UnixDatagram,
    attachment: Attachment,
    is_sm: bool,
    backlog: VecDeque<Message>,
}

impl IbsimServer {
    /// Clients can connect once this returns.
    pub fn bind(mut fabric: Fabric, sockname: &str) -> io::Result<IbsimServer> {
        if fabric.technology() == Technology::OmniPath {
            let problem =
                "ibsim's protocol has no room for Omni-Path's MADs; use --fabric sim:SPEC instead";
            return Err(io::Error::new(ErrorKind::Unsupported, problem));
        }
        // The preload has no timer for a request, and learns of a drop only from us.
        fabric.return_drops();
        // The longest name that a client may need.
        address(sockname, format_args!("ctl{}", u32::MAX))?;
        let control = UnixDatagram::bind_addr(&address(sockname, format_args!("ctl"))?)?;
        control.set_nonblocking(true)?;
        let sockname = sockname.to_owned();
        let clients = BTreeMap::new();
        Ok(IbsimServer {
            fabric,
            sockname,
            control,
            clients,
            last_slot: u16::MAX,
        })
    }

    /// Serves until `stop` can be read.
    pub fn serve(mut self, stop: impl AsFd) -> io::Result<()> {
        let clock = Clock::start();
        let mut readable = Vec::new();
        loop {
            let has_room = self.fabric.under_way() < MAX_UNDER_WAY;
            let mut fds = vec![
                PollFd::new(&stop, PollFlags::IN),
                PollFd::new(&self.control, PollFlags::IN),
            ];
            fds.extend(self.clients.values().map(|client| {
                let mut events = PollFlags::empty();
                events.set(PollFlags::IN, has_room);
                events.set(PollFlags::OUT, !client.backlog.is_empty());
                PollFd::new(&client.socket, events)
            }));
            clock.wait(&mut fds, self.fabric.next_due())?;
            let has_input = |fd: &PollFd| fd.revents().intersects(!PollFlags::OUT);
            if has_input(&fds[0]) {
                return Ok(());
            }
            let has_control = has_input(&fds[1]);
            let slots = self.clients.keys().zip(&fds[2..]);
            readable.extend(slots.filter(|(_, fd)| has_input(fd)).map(|(&slot, _)| slot));

            for slot in readable.drain(..) {
                if self.receive(slot, clock.now()).is_err() {
                    self.disconnect(slot);
                }
            }
            self.fabric
                .deliver(clock.now(), |reply| post(&mut self.clients, reply));
            self.disconnect_where(|client| client.flush().is_err());
            if has_control {
                self.answer_control()?;
            }
        }
    }

    fn receive(&mut self, slot: u16, now: Duration) -> io::Result<()> {
        let Some(client) = self.clients.get(&slot) else {
            return Ok(());
        };
        // One more byte shows a message that is too long.
        let mut buffer = [0; MESSAGE_BYTES + 1];
        for _ in 0..BATCH_MESSAGES {
            let Some(length) = ready(client.socket.recv(&mut buffer))? else {
                break;
            };
            if let Ok((header, mad)) = DataHeader::mut_from_prefix(&mut buffer[..length])
                && mad.len() == MAD_BYTES
            {
                if is_request(mad) {
                    SLOT.put(mad, slot.into());
                }
                let lid = Lid(header.destination.get().into());
                let qp = header.destination_qp.get();
                let to = Address {
                    qp,
                    ..Address::gsi(lid, 0)
                };
                // The preload leaves whatever was on its stack after a short MAD.
                let length = header.length.get().min(MAD_BYTES as u64) as usize;
                self.fabric
                    .submit(now, client.attachment, to, &mad[..length]);
            }
        }
        Ok(())
    }

    fn answer_control(&mut self) -> io::Result<()> {
        let mut message = Control::new_zeroed();
        let Some((length, sender)) = ready(self.control.recv_from(message.as_mut_bytes()))? else {
            return Ok(());
        };
        if length == size_of::<Control>() && message.magic.get() == ibsim::MAGIC {
            if self.obey(&mut message).is_none() {
                message.kind.set(control::REFUSED);
            }
            // The sender may be gone already.
            let _ = self.control.send_to_addr(message.as_bytes(), &sender);
        }
        Ok(())
    }

    /// Turns a control message into its answer; `None` refuses it.
    fn obey(&mut self, message: &mut Control) -> Option<()> {
        let payload = &mut message.payload;
        if message.kind.get() == control::CONNECT {
            return self.connect(Connect::mut_from_prefix(payload).ok()?.0);
        }
        let slot = u16::try_from(message.slot.get()).ok()?;
        let client = self.clients.get_mut(&slot)?;
        let at = client.attachment;
        let flag = payload[..4] != [0; 4];
        payload.fill(0);
        match message.kind.get() {
            control::DISCONNECT => self.disconnect(slot),
            control::NODE_INFO => self.fabric.node_info(at).encode(payload),
            control::PORT_INFO => self.fabric.port_info(at).encode(payload),
            control::PKEYS => payload[..2].fill(0xff),
            control::VENDOR => {
                let node = self.fabric.node_info(at);
                let id = node.vendor_id;
                let device_id = node.device_id.into();
                let revision = node.revision;
                Vendor {
                    id,
                    device_id,
                    revision,
                }
                .write_to_prefix(payload)
                .ok()?;
                ibsim::OWN_SIMULATOR.write_to_suffix(payload).ok()?;
            }
            control::SET_IS_SM => {
                client.is_sm = flag;
                self.update_sm(at);
            }
            _ => return None,
        }
        Some(())
    }

    fn connect(&mut self, request: &mut Connect) -> Option<()> {
        let key = request.id.get();
        let sockname = self.sockname.clone();
        let input_of = |key| address(&sockname, format_args!("in{key}"));
        // A client that was killed never said goodbye. Its socket has gone, or has a new owner.
        self.disconnect_where(|client| {
            client.key == key
                || input_of(client.key)
                    .and_then(|to| client.socket.connect_addr(&to))
                    .is_err()
        });
        let attachment = match mad_codec::smp::description(&request.node).as_str() {
            "" => self.fabric.local(),
            name => self.fabric.attachment_of(name)?,
        };
        if self.clients.len() == MAX_CLIENTS {
            return None;
        }
        let mut turns = (1..=u16::MAX).map(|turn| self.last_slot.wrapping_add(turn));
        let slot = turns.find(|slot| !self.clients.contains_key(slot))?;
        self.last_slot = slot;
        let socket =
            UnixDatagram::bind_addr(&address(&sockname, format_args!("out{slot}")).ok()?).ok()?;
        socket.connect_addr(&input_of(key).ok()?).ok()?;
        socket.set_nonblocking(true).ok()?;
        self.clients.insert(
            slot,
            Client {
                key,
                socket,
                attachment,
                is_sm: false,
                backlog: VecDeque::new(),
            },
        );
        request.id.set(slot.into());
        Some(())
    }

    fn disconnect_where(&mut self, mut is_gone: impl FnMut(&mut Client) -> bool) {
        let gone = self
            .clients
            .iter_mut()
            .filter_map(|(&slot, client)| is_gone(client).then_some(slot));
        for slot in gone.collect::<Vec<_>>() {
            self.disconnect(slot);
        }
    }

    fn disconnect(&mut self, slot: u16) {
        if let Some(client) = self.clients.remove(&slot) {
            self.update_sm(client.attachment);
        }
    }

    fn update_sm(&mut self, at: Attachment) {
        self.fabric
            .host_sm(at, self.clients.values().any(|client| client.is_sm_at(at)));
    }
}

impl Client {
    fn is_sm_at(&self, at: Attachment) -> bool {
        self.is_sm && self.attachment == at
    }

    fn flush(&mut self) -> io::Result<()> {
        while let Some(message) = self.backlog.front()
            && ready(self.socket.send(message))?.is_some()
        {
            self.backlog.pop_front();
        }
        Ok(())
    }
}

/// Queues a MAD for the client that it is meant for, if that is still there.
fn post(clients: &mut BTreeMap<u16, Client>, reply: Reply) {
    let client = match (is_request(reply.mad), reply.returned) {
        (true, false) => clients
            .values_mut()
            .find(|client| client.is_sm_at(reply.attachment)),
        // No one waits to hear of a response that was dropped.
        (false, true) => None,
        _ => clients.get_mut(&(SLOT.get(reply.mad) as u16)),
    };
    if let Some(client) = client.filter(|client| client.backlog.len() < MAX_BACKLOG) {
        let header = DataHeader {
            source: (reply.source.0 as u16).into(),
            source_qp: reply.qp.into(),
            destination_qp: u32::from(reply.qp != 0).into(),
            status: if reply.returned { TIMED_OUT } else { 0 }.into(),
            length: (reply.mad.len() as u64).into(),
            ..DataHeader::default()
        };
        let mut message = [0; MESSAGE_BYTES];
        message[..HEADER_BYTES].copy_from_slice(header.as_bytes());
        message[HEADER_BYTES..][..reply.mad.len()].copy_from_slice(reply.mad);
        client.backlog.push_back(message);
    }
}

fn is_request(mad: &[u8]) -> bool {
    Header::decode(mad).is_some_and(|header| !header.is_response())
}

fn address(sockname: &str, role: std::fmt::Arguments<'_>) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(ibsim::socket_name(sockname, role))
        .map_err(|_| io::Error::new(ErrorKind::InvalidInput, "the name is too long for a socket"))
}

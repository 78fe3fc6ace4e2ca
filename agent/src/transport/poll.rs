//! The back end for hosts without io_uring: `poll`, and vectored reads and writes.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use mad_codec::umad::{RECORD_BYTES, Record};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::SendFlags;

use super::channel::{BATCH, Channel, Framing};
use super::{Frame, Io, LocalPort, OpenError, Outbox, Transport, monotonic};
use crate::Nanos;

pub(super) struct Poll {
    channels: Vec<Channel>,
    port: LocalPort,
}

impl Poll {
    pub fn new(channels: Vec<Channel>, port: LocalPort) -> Poll {
        Poll { channels, port }
    }
}

impl Transport for Poll {
    fn port(&self) -> &LocalPort {
        &self.port
    }

    fn queues(&self) -> usize {
        self.channels.iter().filter(|of| of.carries_mads()).count()
    }

    fn open_sa(&self, timeout: Nanos) -> Result<Option<Box<dyn Transport>>, OpenError> {
        super::endpoint::open_sa(Io::Poll, &self.port, timeout)
    }

    fn exchange(
        &mut self,
        outbox: &mut Outbox,
        until: Nanos,
        receive: &mut dyn FnMut(Frame<'_>),
    ) -> io::Result<()> {
        for (channel, queue) in self.channels.iter_mut().zip(&mut outbox.queues) {
            write_all(channel, queue)?;
        }
        let interest = |channel: &Channel| {
            if channel.has_output() {
                PollFlags::IN | PollFlags::OUT
            } else {
                PollFlags::IN
            }
        };
        let mut fds: Vec<PollFd<'_>> = self
            .channels
            .iter()
            .map(|channel| PollFd::new(channel, interest(channel)))
            .collect();
        let wait = Timespec::try_from(Duration::from_nanos(until.saturating_sub(monotonic()))).ok();
        match poll(&mut fds, wait.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let readable = |fd: &PollFd<'_>| !(fd.revents() - PollFlags::OUT).is_empty();
        // A bit for each readable channel, since `fds` borrows the channels.
        let mut ready = 0u64;
        for (index, fd) in fds.iter().enumerate() {
            ready |= u64::from(readable(fd)) << index;
        }
        for (index, channel) in self.channels.iter_mut().enumerate() {
            if ready >> index & 1 == 1 && channel.carries_mads() {
                read(channel, receive)?;
            }
        }
        Ok(())
    }
}

/// Writes as much of `queue` as the descriptor takes without waiting.
pub(super) fn write_all(channel: &mut Channel, queue: &mut Vec<Record>) -> io::Result<()> {
    channel.load(queue);
    while channel.has_output() {
        let result = write(channel);
        channel.wrote(result)?;
        channel.load(queue);
        if result == Err(Errno::AGAIN) {
            break;
        }
    }
    Ok(())
}

fn write(channel: &Channel) -> Result<usize, Errno> {
    if matches!(channel.framing, Framing::Stream) {
        return rustix::net::send(channel, channel.unwritten(), SendFlags::NOSIGNAL);
    }
    let mut slices: Vec<IoSlice<'_>> = channel.messages().map(IoSlice::new).collect();
    match channel.framing {
        Framing::Ibsim { .. } => {
            let iovecs = slices
                .iter_mut()
                .map(|slice| std::ptr::from_mut(slice).cast());
            datagrams(channel.as_fd().as_raw_fd(), iovecs, true)
                .map(|sent| sent.len() * RECORD_BYTES)
        }
        _ => rustix::io::writev(channel, &slices),
    }
}

pub(super) fn read(channel: &mut Channel, receive: &mut dyn FnMut(Frame<'_>)) -> io::Result<()> {
    let datagram = matches!(channel.framing, Framing::Ibsim { .. });
    let in_pieces = channel.reads_in_pieces();
    let (fd, space) = channel.fd_and_space();
    let piece = if in_pieces { RECORD_BYTES } else { space.len() };
    let mut slices: Vec<IoSliceMut<'_>> = space
        .chunks_exact_mut(piece)
        .take(BATCH)
        .map(IoSliceMut::new)
        .collect();
    if !datagram {
        let result = rustix::io::readv(fd, &mut slices);
        return channel.read(result, monotonic(), receive);
    }
    match datagrams(
        fd.as_raw_fd(),
        slices
            .iter_mut()
            .map(|slice| std::ptr::from_mut(slice).cast()),
        false,
    ) {
        Ok(messages) => {
            let at = monotonic();
            for (index, message) in (0..).zip(messages) {
                channel.read_datagram(index, message.msg_len as usize, at, receive)
            }
            Ok(())
        }
        Err(error) => channel.read(Err(error), 0, receive),
    }
}

/// Sends or receives a datagram for each iovec, in one call, and returns those that were transferred.
#[allow(unsafe_code)]
fn datagrams(
    fd: i32,
    iovecs: impl Iterator<Item = *mut libc::iovec>,
    send: bool,
) -> Result<Vec<libc::mmsghdr>, Errno> {
    let header = |iovec: *mut libc::iovec| {
        // SAFETY: the struct is integers and pointers, for all of which zero is a value.
        let mut message: libc::mmsghdr = unsafe { std::mem::zeroed() };
        message.msg_hdr.msg_iov = iovec;
        message.msg_hdr.msg_iovlen = 1;
        message
    };
    let mut messages: Vec<libc::mmsghdr> = iovecs.map(header).collect();
    let list = messages.as_mut_ptr();
    let count = messages.len() as u32;
    // SAFETY: both callers pass `IoSlice`s, which are iovecs, that outlive this call; the one that
    // receives passes writable ones.
    let moved = unsafe {
        if send {
            libc::sendmmsg(fd, list, count, libc::MSG_NOSIGNAL as _)
        } else {
            libc::recvmmsg(fd, list, count, 0, std::ptr::null_mut())
        }
    };
    let moved = usize::try_from(moved)
        .map_err(|_| Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO))?;
    messages.truncate(moved);
    Ok(messages)
}

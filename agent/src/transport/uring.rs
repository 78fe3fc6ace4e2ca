//! The io_uring back end: one `io_uring_enter` sends every channel's batch and collects the replies.
//!
//! Each channel always has one read submitted. The kernel owns a channel's buffers while an operation on them
//! is under way, so they are touched only between a completion and the next submission.
//!
//! ibsim wants a datagram for each MAD, and io_uring has nothing like `sendmmsg` and `recvmmsg` for a batch of
//! those. So there the ring only waits, and those calls move the MADs.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use io_uring::types::{Fd, SubmitArgs, Timespec};
use io_uring::{IoUring, cqueue, opcode, squeue};
use mad_codec::umad::RECORD_BYTES;
use rustix::io::Errno;

use super::channel::{BATCH, Channel, Framing};
use super::{Frame, Io, LocalPort, OpenError, Outbox, Transport, monotonic, poll};
use crate::{Nanos, SECOND};

/// Room for a read and a write on each of a port's descriptors, and for cancelling them.
const ENTRIES: u32 = 2 * BATCH as u32;

/// An operation's kind, in the low bits of its user data; its channel is above them.
const READ: u64 = 0;
const WRITE: u64 = 1;
const READABLE: u64 = 2;
const WRITABLE: u64 = 3;
const CANCEL: u64 = u64::MAX;

/// The first release in which io_uring reads and writes a non-blocking umad descriptor itself. Earlier
/// ones hand each call to a worker thread, and 5.11 to 5.14 answer EAGAIN for ever.
const INLINE_SINCE: (u32, u32) = (5, 16);

/// Whether this kernel gives us a ring that is worth using.
pub fn check() -> io::Result<()> {
    check_release()?;
    Ring::new().map(drop)
}

pub(super) fn check_release() -> io::Result<()> {
    // SAFETY: the struct is arrays of characters, which `uname` fills in and leaves ending in NUL.
    let release = unsafe {
        let mut system: libc::utsname = std::mem::zeroed();
        libc::uname(&raw mut system);
        CStr::from_ptr(system.release.as_ptr())
            .to_string_lossy()
            .into_owned()
    };
    if works_inline(&release) {
        return Ok(());
    }
    let (major, minor) = INLINE_SINCE;
    Err(io::Error::other(format!(
        "it drives umad well only from Linux {major}.{minor}, and this is {release}"
    )))
}

fn works_inline(release: &str) -> bool {
    let mut numbers = release
        .split(|c: char| !c.is_ascii_digit())
        .map(|number| number.parse::<u32>().ok());
    let major = numbers.next().flatten();
    let minor = numbers.next().flatten();
    major
        .zip(minor)
        .is_some_and(|version| version >= INLINE_SINCE)
}

pub(super) struct Ring {
    ring: IoUring,
}

impl Ring {
    pub fn new() -> io::Result<Ring> {
        // Since Linux 6.1 completions can wait for our next call, which batches them.
        let deferred = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .build(ENTRIES);
        let ring = deferred.or_else(|_| IoUring::new(ENTRIES))?;
        if !ring.params().is_feature_ext_arg() {
            return Err(io::Error::other("it needs Linux 5.11 or later"));
        }
        Ok(Ring { ring })
    }

    /// # Safety
    /// What `entry` points to must stay in place, untouched, until it completes.
    unsafe fn push(&mut self, entry: squeue::Entry, channel: usize, kind: u64) -> io::Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.ring
                .submission()
                .push(&entry.user_data((channel as u64) << 2 | kind))
        }
        .map_err(io::Error::other)
    }

    /// Submits, and waits for `completions` or until `until`.
    fn enter(&mut self, completions: usize, until: Nanos) -> io::Result<()> {
        let wait = Timespec::from(Duration::from_nanos(until.saturating_sub(monotonic())));
        match self
            .ring
            .submitter()
            .submit_with_args(completions, &SubmitArgs::new().timespec(&wait))
        {
            Err(error)
                if !matches!(
                    error.raw_os_error(),
                    Some(libc::ETIME | libc::EINTR | libc::EBUSY)
                ) =>
            {
                Err(error)
            }
            _ => Ok(()),
        }
    }
}

/// A channel, and the operations that the kernel has under way on it.
struct ChannelIo {
    channel: Channel,
    /// Operations under way, in each direction.
    reads: usize,
    writes: usize,
    /// The last attempt gave EAGAIN, so the next waits for the descriptor first.
    read_blocked: bool,
    write_blocked: bool,
    read_iovecs: Vec<libc::iovec>,
    write_iovecs: Vec<libc::iovec>,
}

pub(super) struct Uring {
    ring: Ring,
    channels: Vec<ChannelIo>,
    port: LocalPort,
    completions: Vec<cqueue::Entry>,
}

fn iovec(bytes: *const [u8]) -> libc::iovec {
    libc::iovec {
        iov_base: bytes.cast_mut().cast(),
        iov_len: bytes.len(),
    }
}

impl Uring {
    pub fn new(ring: Ring, channels: Vec<Channel>, port: LocalPort) -> Uring {
        let prepare = |mut channel: Channel| {
            let (_, space) = channel.fd_and_space();
            let read_iovecs = space
                .chunks_exact_mut(RECORD_BYTES)
                .map(|piece| iovec(std::ptr::from_mut(piece)))
                .collect();
            ChannelIo {
                channel,
                reads: 0,
                writes: 0,
                read_blocked: false,
                write_blocked: false,
                read_iovecs,
                write_iovecs: Vec::new(),
            }
        };
        let channels = channels.into_iter().map(prepare).collect();
        Uring {
            ring,
            channels,
            port,
            completions: Vec::new(),
        }
    }

    /// Queues a channel's next write, and returns how many completions will come of it at once.
    fn start_write(&mut self, index: usize) -> io::Result<usize> {
        const FLAGS: i32 = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        let ChannelIo {
            channel,
            writes,
            write_blocked,
            write_iovecs,
            ..
        } = &mut self.channels[index];
        let fd = Fd(channel.as_fd().as_raw_fd());
        let send = |bytes: &[u8]| {
            opcode::Send::new(fd, bytes.as_ptr(), bytes.len() as u32)
                .flags(FLAGS)
                .build()
        };
        let mut push = |entry: squeue::Entry, kind: u64| {
            *writes += 1;
            // SAFETY: the output and its iovecs change only while `writes` is 0.
            unsafe { self.ring.push(entry, index, kind) }
        };
        if std::mem::take(write_blocked) {
            return push(
                opcode::PollAdd::new(fd, libc::POLLOUT as u32).build(),
                WRITABLE,
            )
            .map(|()| 0);
        }
        match channel.framing {
            Framing::WakeUp | Framing::Ibsim { .. } => {}
            Framing::Stream => push(send(channel.unwritten()), WRITE)?,
            Framing::Umad { .. } => {
                write_iovecs.clear();
                write_iovecs.extend(channel.messages().map(|message| iovec(message)));
                push(
                    opcode::Writev::new(fd, write_iovecs.as_ptr(), write_iovecs.len() as u32)
                        .build(),
                    WRITE,
                )?;
            }
        }
        Ok(*writes)
    }

    fn start_read(&mut self, index: usize) -> io::Result<()> {
        let ChannelIo {
            channel,
            reads,
            read_blocked,
            read_iovecs,
            ..
        } = &mut self.channels[index];
        let fd = Fd(channel.as_fd().as_raw_fd());
        let wait = || opcode::PollAdd::new(fd, libc::POLLIN as u32).build();
        let (entry, kind) = match channel.framing {
            Framing::WakeUp | Framing::Ibsim { .. } => (wait(), READABLE),
            _ if std::mem::take(read_blocked) => (wait(), READABLE),
            Framing::Umad {
                any_length: true, ..
            } => {
                let (_, space) = channel.fd_and_space();
                (
                    opcode::Read::new(fd, space.as_mut_ptr(), space.len() as u32).build(),
                    READ,
                )
            }
            Framing::Umad { .. } => (
                opcode::Readv::new(fd, read_iovecs.as_ptr(), read_iovecs.len() as u32).build(),
                READ,
            ),
            Framing::Stream => {
                let (_, space) = channel.fd_and_space();
                (
                    opcode::Recv::new(fd, space.as_mut_ptr(), space.len() as u32).build(),
                    READ,
                )
            }
        };
        *reads = 1;
        // SAFETY: the input is boxed, and is read or replaced only once the kernel has handed it back.
        unsafe { self.ring.push(entry, index, kind) }
    }

    fn complete(
        &mut self,
        entry: &cqueue::Entry,
        at: Nanos,
        receive: &mut dyn FnMut(Frame<'_>),
    ) -> io::Result<()> {
        let Some(state) = self.channels.get_mut((entry.user_data() >> 2) as usize) else {
            return Ok(());
        };
        let result =
            usize::try_from(entry.result()).map_err(|_| Errno::from_raw_os_error(-entry.result()));
        let kind = entry.user_data() & 3;
        let datagrams = matches!(state.channel.framing, Framing::Ibsim { .. });
        match kind {
            WRITE | WRITABLE => state.writes -= 1,
            _ => state.reads = 0,
        }
        match (kind, result) {
            (WRITE, _) => {
                state.write_blocked = result == Err(Errno::AGAIN);
                state.channel.wrote(result)
            }
            (READABLE, Ok(_)) if datagrams => poll::read(&mut state.channel, receive),
            (READ, _) => {
                state.read_blocked = result == Err(Errno::AGAIN);
                state.channel.read(result, at, receive)
            }
            _ => Ok(()),
        }
    }

    /// Handles every completion, even after one that failed, so that the counts of operations stay right.
    fn reap(&mut self, receive: &mut dyn FnMut(Frame<'_>)) -> io::Result<()> {
        let mut completions = std::mem::take(&mut self.completions);
        let at = monotonic();
        completions.extend(self.ring.ring.completion());
        let result = completions
            .drain(..)
            .map(|entry| self.complete(&entry, at, receive))
            .reduce(Result::and);
        self.completions = completions;
        result.unwrap_or(Ok(()))
    }
}

impl Transport for Uring {
    fn port(&self) -> &LocalPort {
        &self.port
    }

    fn queues(&self) -> usize {
        let channels = self.channels.iter();
        channels.filter(|of| of.channel.carries_mads()).count()
    }

    fn open_sa(&self, timeout: Nanos) -> Result<Option<Box<dyn Transport>>, OpenError> {
        super::endpoint::open_sa(Io::Uring, &self.port, timeout)
    }

    fn exchange(
        &mut self,
        outbox: &mut Outbox,
        until: Nanos,
        receive: &mut dyn FnMut(Frame<'_>),
    ) -> io::Result<()> {
        let mut completions = 0;
        let mut more_to_write = false;
        for (index, queue) in outbox.queues.iter_mut().enumerate() {
            let state = &mut self.channels[index];
            if state.writes == 0 {
                state.channel.load(queue);
                if matches!(state.channel.framing, Framing::Ibsim { .. }) {
                    poll::write_all(&mut state.channel, queue)?;
                    state.write_blocked = state.channel.has_output();
                }
                if state.channel.has_output() {
                    let stream = matches!(state.channel.framing, Framing::Stream);
                    let long = !stream && state.channel.unwritten().len() > BATCH * RECORD_BYTES;
                    more_to_write |= !state.write_blocked && (long || !queue.is_empty());
                    completions += self.start_write(index)?;
                }
            }
        }
        for index in 0..self.channels.len() {
            if self.channels[index].reads == 0 {
                self.start_read(index)?;
            }
        }
        self.ring
            .enter(completions + usize::from(!more_to_write), until)?;
        self.reap(receive)
    }
}

impl Drop for Uring {
    /// Closing a ring does not wait for its operations, so they must end before their buffers do.
    fn drop(&mut self) {
        let busy =
            |channels: &[ChannelIo]| channels.iter().any(|state| state.reads + state.writes > 0);
        for operation in 0..self.channels.len() as u64 * 4 {
            // SAFETY: a cancellation points to nothing.
            let _ = unsafe {
                self.ring.ring.submission().push(
                    &opcode::AsyncCancel::new(operation)
                        .build()
                        .user_data(CANCEL),
                )
            };
        }
        let until = monotonic() + SECOND;
        while busy(&self.channels) && monotonic() < until && self.ring.enter(1, until).is_ok() {
            let _cancelled = self.reap(&mut |_| {});
        }
        if busy(&self.channels) {
            std::mem::forget(std::mem::take(&mut self.channels));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::works_inline;

    #[test]
    fn io_uring_is_the_default_from_linux_5_16() {
        for release in [
            "4.18.0-553.el8_10.x86_64",
            "5.14.0-427.el9.x86_64",
            "5.15.0-105-generic",
            "5.9",
            "",
        ] {
            assert!(!works_inline(release), "{release}");
        }
        for release in ["5.16.0", "5.19-rc1", "6.1.0-28-amd64", "10.0.1"] {
            assert!(works_inline(release), "{release}");
        }
    }
}

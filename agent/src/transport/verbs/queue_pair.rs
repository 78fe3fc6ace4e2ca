//! Sending and receiving MADs on a UD queue pair, with no system call.

use std::ffi::{CStr, c_int};
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;

use mad_codec::umad::Record;
use mad_codec::{Lid, MAD_BYTES};

use super::abi::{self, AhAttr, AsyncEvent, Handle, RecvWr, SendWr, Sge, Wc};
use super::resources::{Resources, Sizes};
use crate::transport::{Frame, OpenError, monotonic};

/// A reply follows room for a GRH.
const GRH_BYTES: usize = 40;
/// Keeps each receive buffer on cache lines of its own.
const RECEIVE_BYTES: usize = (GRH_BYTES + MAD_BYTES).next_multiple_of(64);
/// The most requests in one list, and completions in one poll.
const BATCH: usize = 256;

#[derive(Clone, Copy)]
struct Destination {
    handle: Handle,
    sl: u8,
    gid: Option<[u8; 16]>,
}

pub(super) struct QueuePair {
    resources: Resources,
    port: u8,
    /// The send buffers are a ring at the start of the memory, and the receive buffers follow.
    sends: usize,
    receives: usize,
    posted: u64,
    /// The sends whose buffers are free again.
    completed: u64,
    /// By LID.
    destinations: Vec<Option<Destination>>,
    is_armed: bool,
    pieces: Vec<Sge>,
    send_list: Vec<SendWr>,
    receive_list: Vec<RecvWr>,
    completions: Vec<Wc>,
}

/// For a call that gives an `errno`.
fn checked(errno: c_int) -> io::Result<()> {
    match errno {
        0 => Ok(()),
        _ => Err(io::Error::from_raw_os_error(errno.abs())),
    }
}

/// For a call that gives -1 and sets `errno`. Says whether there was an event.
fn took_event(result: c_int) -> io::Result<bool> {
    let error = io::Error::last_os_error();
    match result {
        0 => Ok(true),
        _ if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
        _ => Err(error),
    }
}

impl QueuePair {
    pub fn open(
        device: &str,
        port: u8,
        pkey_index: u16,
        window: usize,
    ) -> Result<QueuePair, OpenError> {
        // A reply that comes after its timeout takes a buffer too.
        let receives = 2 * window;
        let sizes = Sizes {
            sends: window,
            receives,
            bytes: window * MAD_BYTES + receives * RECEIVE_BYTES,
        };
        let mut own = QueuePair {
            resources: Resources::open(device, port, pkey_index, &sizes)?,
            port,
            sends: window,
            receives,
            posted: 0,
            completed: 0,
            destinations: vec![None; 1 << 16],
            is_armed: false,
            pieces: vec![Sge::default(); BATCH],
            send_list: vec![SendWr::default(); BATCH],
            receive_list: vec![RecvWr::default(); BATCH],
            completions: vec![Wc::default(); BATCH],
        };
        for first in (0..receives).step_by(BATCH) {
            let count = BATCH.min(receives - first);
            for (slot, completion) in (first..).zip(&mut own.completions[..count]) {
                completion.wr_id = slot as u64;
            }
            own.post_receives(count)?;
        }
        Ok(own)
    }

    pub fn channel_fd(&self) -> BorrowedFd<'_> {
        self.resources.channel_fd()
    }

    fn receive_buffer(&self, slot: u64) -> *mut u8 {
        assert!(slot < self.receives as u64, "it is an id that we posted");
        let offset = self.sends * MAD_BYTES + slot as usize * RECEIVE_BYTES;
        self.resources.memory().0.wrapping_add(offset)
    }

    /// Hands back the buffers of the first `count` completions.
    fn post_receives(&mut self, count: usize) -> io::Result<()> {
        let lkey = self.resources.memory().1;
        let pieces = self.pieces.as_mut_ptr();
        let list = self.receive_list.as_mut_ptr();
        for (at, completion) in self.completions[..count].iter().enumerate() {
            let piece = Sge {
                addr: self.receive_buffer(completion.wr_id) as u64,
                length: (GRH_BYTES + MAD_BYTES) as u32,
                lkey,
            };
            // SAFETY: the three arrays have one length.
            unsafe {
                pieces.add(at).write(piece);
                list.add(at).write(RecvWr {
                    wr_id: completion.wr_id,
                    next: if at + 1 < count {
                        list.add(at + 1)
                    } else {
                        null_mut()
                    },
                    sg_list: pieces.add(at),
                    num_sge: 1,
                });
            }
        }
        let Resources { context, qp, .. } = self.resources;
        // SAFETY: the list is whole, and its buffers are not read again before they complete.
        checked(unsafe { ((*context).post_recv)(qp, list, &mut null_mut()) })
    }

    #[inline]
    fn handle(&mut self, record: &Record) -> io::Result<Handle> {
        let dlid = record.header.lid.get();
        let sl = record.header.sl;
        let gid = record.header.gid();
        let known = &mut self.destinations[usize::from(dlid)];
        if let Some(known) = known.filter(|known| known.sl == sl && known.gid == gid) {
            return Ok(known.handle);
        }
        let handle = self.resources.address_handle(AhAttr {
            dgid: gid.unwrap_or_default(),
            hop_limit: 1,
            is_global: gid.is_some().into(),
            dlid,
            sl,
            port_num: self.port,
            ..AhAttr::default()
        })?;
        *known = Some(Destination { handle, sl, gid });
        Ok(handle)
    }

    /// Sends as many of `records` as there is room for, and removes those.
    pub fn send(&mut self, records: &mut Vec<Record>) -> io::Result<()> {
        let mut sent = 0;
        while sent < records.len() {
            if let count @ 1.. = self.poll(self.resources.send_cq)? {
                self.completed = self.completions[count - 1].wr_id;
            }
            let room = self.sends - (self.posted - self.completed) as usize;
            let count = (records.len() - sent).min(room).min(BATCH);
            if count == 0 {
                break;
            }
            self.post_sends(&records[sent..sent + count])?;
            sent += count;
        }
        records.drain(..sent);
        Ok(())
    }

    /// Only the last of a list gives a completion, which stands for all.
    fn post_sends(&mut self, records: &[Record]) -> io::Result<()> {
        assert!((1..=BATCH).contains(&records.len()));
        let (memory, lkey) = self.resources.memory();
        let pieces = self.pieces.as_mut_ptr();
        let list = self.send_list.as_mut_ptr();
        let mut slot = (self.posted % self.sends as u64) as usize;
        for (at, record) in records.iter().enumerate() {
            let ah = self.handle(record)?;
            let is_last = at + 1 == records.len();
            // SAFETY: `at` is within both arrays. The slot is within the ring, and its last send has completed.
            unsafe {
                let buffer = memory.add(slot * MAD_BYTES);
                buffer.copy_from_nonoverlapping(record.mad.as_ptr(), MAD_BYTES);
                pieces.add(at).write(Sge {
                    addr: buffer as u64,
                    length: MAD_BYTES as u32,
                    lkey,
                });
                let request = &mut *list.add(at);
                request.wr_id = self.posted + at as u64 + 1;
                request.next = if is_last {
                    null_mut()
                } else {
                    list.add(at + 1)
                };
                request.sg_list = pieces.add(at);
                request.num_sge = 1;
                request.opcode = abi::WR_SEND;
                request.send_flags = if is_last { abi::SEND_SIGNALED } else { 0 };
                request.ah = ah;
                request.remote_qpn = record.header.qp.get();
                request.remote_qkey = record.header.qkey.get();
            }
            slot = if slot + 1 == self.sends { 0 } else { slot + 1 };
        }
        self.posted += records.len() as u64;
        let Resources { context, qp, .. } = self.resources;
        // SAFETY: the list is whole, and its buffers are not written again before they complete.
        checked(unsafe { ((*context).post_send)(qp, list, &mut null_mut()) })
    }

    /// Fills `completions`, and gives their number. A failed one has stopped the queue pair.
    fn poll(&mut self, cq: Handle) -> io::Result<usize> {
        let Resources { context, calls, .. } = self.resources;
        let space = self.completions.as_mut_ptr();
        // SAFETY: the queue is one of ours, and there is room for that many.
        let count = unsafe { ((*context).poll_cq)(cq, BATCH as c_int, space) };
        let count = usize::try_from(count)
            .map_err(|_| io::Error::other("its completion queue cannot be read"))?;
        match self.completions[..count].iter().find(|of| of.status != 0) {
            None => Ok(count),
            Some(failed) => {
                // SAFETY: the library gives a static string for any status.
                let status = unsafe { CStr::from_ptr((calls.ibv_wc_status_str)(failed.status)) };
                let status = status.to_string_lossy();
                Err(io::Error::other(format!("its queue pair failed: {status}")))
            }
        }
    }

    /// Hands over the replies that have come, and says whether there were any.
    pub fn receive(&mut self, receive: &mut dyn FnMut(Frame<'_>)) -> io::Result<bool> {
        let mut total = 0;
        // Anyone can send to the queue pair, and a flood must not keep the engine waiting.
        while total < self.receives {
            let count = self.poll(self.resources.recv_cq)?;
            if count == 0 {
                break;
            }
            let at = monotonic();
            for completion in &self.completions[..count] {
                let length = (completion.byte_len as usize).saturating_sub(GRH_BYTES);
                let start = self
                    .receive_buffer(completion.wr_id)
                    .wrapping_add(GRH_BYTES);
                // SAFETY: the buffer is ours from its completion until it is posted again.
                let mad = unsafe { std::slice::from_raw_parts(start, length.min(MAD_BYTES)) };
                receive(Frame {
                    at,
                    lid: Lid(completion.slid.into()),
                    timed_out: false,
                    mad,
                });
            }
            self.post_receives(count)?;
            total += count;
        }
        Ok(total > 0)
    }

    /// Has the next reply make [`Self::channel_fd`] readable. One that has come already does not.
    pub fn arm(&mut self) -> io::Result<()> {
        let Resources {
            context, recv_cq, ..
        } = self.resources;
        if !std::mem::replace(&mut self.is_armed, true) {
            // SAFETY: the queue is ours.
            checked(unsafe { ((*context).req_notify_cq)(recv_cq, 0) })?;
        }
        Ok(())
    }

    /// Takes the event that an armed queue may have given. This fails once the adapter is gone.
    pub fn take_notice(&mut self) -> io::Result<()> {
        let Resources { calls, channel, .. } = self.resources;
        let mut cq = null_mut();
        // SAFETY: the channel is ours, and an event names a queue that is.
        unsafe {
            if self.is_armed
                && took_event((calls.ibv_get_cq_event)(
                    channel,
                    &raw mut cq,
                    &mut null_mut(),
                ))?
            {
                (calls.ibv_ack_cq_events)(cq, 1);
                self.is_armed = false;
            }
        }
        Ok(())
    }

    /// Takes the adapter's events, which would otherwise pile up in the kernel, and fails on a fatal one.
    pub fn take_events(&mut self) -> io::Result<()> {
        const FATAL: [u32; 3] = [
            abi::EVENT_CQ_ERR,
            abi::EVENT_QP_FATAL,
            abi::EVENT_DEVICE_FATAL,
        ];
        let Resources { calls, context, .. } = self.resources;
        let mut event = AsyncEvent::default();
        // SAFETY: the context is ours, and each event is acknowledged once.
        unsafe {
            while took_event((calls.ibv_get_async_event)(context, &raw mut event))? {
                (calls.ibv_ack_async_event)(&raw mut event);
                if FATAL.contains(&event.event_type) {
                    return Err(io::Error::other("the adapter reported a fatal error"));
                }
            }
        }
        Ok(())
    }
}

//! umad records back to back on a stream socket.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use mad_codec::opa;
use mad_codec::umad::{HEADER_BYTES, RECORD_BYTES, RecordHeader};
use rustix::event::{PollFd, PollFlags};
use zerocopy::{FromBytes, IntoBytes};

use super::{Clock, MAX_UNDER_WAY, ready};
use crate::{Fabric, Reply};

/// Small enough that the peer decodes one batch while the next is served.
const BATCH_RECORDS: usize = 128;
const LONGEST_RECORD: usize = HEADER_BYTES + opa::MAD_BYTES;

/// Serves the fabric's local port until the peer closes. Each record's `length` is that of the whole
/// record, and a reply's header has its source LID and QP. A request that is dropped gets no record.
/// One that could [harm](Fabric::harm) a device is an error.
pub fn serve_stream(fabric: Fabric, socket: UnixStream) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    let input = vec![0; BATCH_RECORDS * RECORD_BYTES];
    match (Server {
        fabric,
        socket,
        input,
        filled: 0,
        output: Vec::new(),
        written: 0,
    })
    .run()
    {
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::BrokenPipe | ErrorKind::ConnectionReset
            ) =>
        {
            Ok(())
        }
        result => result,
    }
}

struct Server {
    fabric: Fabric,
    socket: UnixStream,
    input: Vec<u8>,
    filled: usize,
    output: Vec<u8>,
    written: usize,
}

impl Server {
    fn run(&mut self) -> io::Result<()> {
        let clock = Clock::start();
        loop {
            let has_room = self.fabric.under_way() < MAX_UNDER_WAY;
            let read = if has_room {
                ready(self.socket.read(&mut self.input[self.filled..]))?
            } else {
                None
            };
            match read {
                Some(0) => return Ok(()),
                Some(count) => self.submit(clock.now(), count)?,
                None => {}
            }
            // While the peer is behind, replies wait in the fabric, where its receive queue can fill.
            if self.output.is_empty() {
                self.fabric
                    .deliver(clock.now(), |reply| append(&mut self.output, reply));
            }
            self.flush()?;
            if read.is_none() {
                let mut events = PollFlags::empty();
                events.set(PollFlags::IN, has_room);
                events.set(PollFlags::OUT, !self.output.is_empty());
                let due = self.fabric.next_due().filter(|_| self.output.is_empty());
                clock.wait(&mut [PollFd::new(&self.socket, events)], due)?;
            }
        }
    }

    /// Submits the records that `count` more bytes complete.
    fn submit(&mut self, now: Duration, count: usize) -> io::Result<()> {
        let end = self.filled + count;
        let mut rest = &self.input[..end];
        while let Ok((header, _)) = RecordHeader::ref_from_prefix(rest) {
            let length = header.length.get() as usize;
            if !(HEADER_BYTES..=LONGEST_RECORD).contains(&length) {
                let problem = format!(
                    "a umad record claims {length} bytes, not {HEADER_BYTES} to {LONGEST_RECORD}"
                );
                return Err(io::Error::new(ErrorKind::InvalidData, problem));
            }
            let Some((record, after)) = rest.split_at_checked(length) else {
                break;
            };
            self.fabric.submit(
                now,
                self.fabric.local(),
                header.address(),
                &record[HEADER_BYTES..],
            );
            rest = after;
        }
        if let Some(harm) = self.fabric.harm().first() {
            return Err(io::Error::other(format!(
                "a request could harm a real device: {harm}"
            )));
        }
        self.filled = rest.len();
        self.input.copy_within(end - self.filled..end, 0);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.output.is_empty() {
            self.written += ready(self.socket.write(&self.output[self.written..]))?.unwrap_or(0);
        }
        if self.written == self.output.len() {
            self.output.clear();
            self.written = 0;
        }
        Ok(())
    }
}

fn append(output: &mut Vec<u8>, reply: Reply) {
    let header = RecordHeader {
        length: ((HEADER_BYTES + reply.mad.len()) as u32).into(),
        lid: (reply.source.0 as u16).into(),
        qp: reply.qp.into(),
        ..RecordHeader::default()
    };
    output.extend_from_slice(header.as_bytes());
    output.extend_from_slice(reply.mad);
}

//! One descriptor's buffers and framing, apart from how its reads and writes are issued.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use mad_codec::header::class;
use mad_codec::ibsim::{self, DataHeader};
use mad_codec::umad::{HEADER_BYTES, RECORD_BYTES, Record, RecordHeader};
use mad_codec::{Lid, opa};
use rustix::io::Errno;
use zerocopy::{FromBytes, IntoBytes};

use super::{Frame, Refusal};
use crate::Nanos;

/// The most records in one vectored call.
pub(super) const BATCH: usize = 256;
/// Where ibsim's message starts in a record whose header has been overwritten with ibsim's.
const IBSIM_START: usize = HEADER_BYTES - ibsim::HEADER_BYTES;

/// The kernel refuses a write with this agent id.
const NO_AGENT: u32 = u32::MAX;

pub(super) enum Framing {
    /// One record for each iovec. `agents` pairs a class with its agent's id. The kernel ends a
    /// vectored read at the first record that does not fill its iovec, so replies of `any_length` are
    /// read one at a time. A port without QP0 has no agents for SMPs.
    Umad {
        agents: Vec<(u8, u32)>,
        timeout_ms: u32,
        any_length: bool,
    },
    /// One message for each datagram. The session ends when the channel does.
    Ibsim {
        _session: super::ibsim::Session,
        has_vendor_class: bool,
    },
    /// Records back to back, split anywhere.
    Stream,
    /// Nothing is read or written. The descriptor only ends a wait, by being readable.
    WakeUp,
}

pub(super) struct Channel {
    fd: OwnedFd,
    pub framing: Framing,
    output: Vec<Record>,
    /// How many bytes of `output` have been written.
    written: usize,
    input: Box<[u8]>,
    /// The length of the incomplete record that a stream's last read left at the front of `input`.
    carried: usize,
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Channel {
    pub fn new(fd: OwnedFd, framing: Framing) -> Channel {
        // Space for replies of any length grows when a table needs it. The kernel says how much is
        // needed only to a read with room for one whole MAD, which on Omni-Path can be a long one.
        let bytes = match framing {
            Framing::Umad {
                any_length: true, ..
            } => HEADER_BYTES + opa::MAD_BYTES,
            _ => BATCH * RECORD_BYTES,
        };
        Channel {
            fd,
            framing,
            output: Vec::new(),
            written: 0,
            input: vec![0; bytes].into(),
            carried: 0,
        }
    }

    /// Moves `queue`'s records to the output, if the earlier ones have all been written. No write may be
    /// under way.
    pub fn load(&mut self, queue: &mut Vec<Record>) {
        if self.has_output() || queue.is_empty() {
            return;
        }
        self.output.clear();
        self.written = 0;
        std::mem::swap(&mut self.output, queue);
        for record in &mut self.output {
            record.header.length.set(RECORD_BYTES as u32);
            match &self.framing {
                Framing::Umad {
                    agents, timeout_ms, ..
                } => {
                    let agent = agents.iter().find(|(class, _)| *class == record.mad[1]);
                    record
                        .header
                        .agent
                        .set(agent.map_or(NO_AGENT, |&(_, id)| id));
                    record.header.timeout_ms.set(*timeout_ms);
                }
                Framing::Ibsim {
                    has_vendor_class, ..
                } => {
                    // ibsim hands a class that it lacks to an OpenSM on that port, whose preload library
                    // then crashes. A request to LID 0 comes back unanswered, as it does from other ports.
                    if record.mad[1] == class::NVIDIA && !has_vendor_class {
                        record.header.lid.set(0);
                    }
                    let header = DataHeader {
                        destination: record.header.lid,
                        source: if record.mad[1] == class::SMP_DIRECTED {
                            0xffff
                        } else {
                            0
                        }
                        .into(),
                        destination_qp: record.header.qp,
                        source_qp: record.header.qp.get().min(1).into(),
                        length: (record.mad.len() as u64).into(),
                        ..DataHeader::default()
                    };
                    record.header.as_mut_bytes()[IBSIM_START..].copy_from_slice(header.as_bytes());
                }
                Framing::Stream | Framing::WakeUp => {}
            }
        }
    }

    pub fn carries_mads(&self) -> bool {
        !matches!(self.framing, Framing::WakeUp)
    }

    pub fn has_output(&self) -> bool {
        self.written < self.output.len() * RECORD_BYTES
    }

    /// What is left to write, for a stream.
    pub fn unwritten(&self) -> &[u8] {
        &self.output.as_bytes()[self.written..]
    }

    /// The next batch to write: an iovec's or a datagram's bytes for each record.
    pub fn messages(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let start = if matches!(self.framing, Framing::Ibsim { .. }) {
            IBSIM_START
        } else {
            0
        };
        self.unwritten()
            .chunks_exact(RECORD_BYTES)
            .take(BATCH)
            .map(move |record| &record[start..])
    }

    /// Handles a write's result. Each whole datagram counts as `RECORD_BYTES` in it.
    pub fn wrote(&mut self, result: Result<usize, Errno>) -> io::Result<()> {
        match (result, &self.framing) {
            (Ok(bytes), _) => self.written += bytes,
            (Err(Errno::AGAIN | Errno::INTR), _) => {}
            // Any error but those of a removed device is about the first record that is left.
            (Err(errno), Framing::Umad { .. }) if ![Errno::IO, Errno::NODEV].contains(&errno) => {
                let record = &self.output[self.written / RECORD_BYTES];
                let errno = if record.header.agent.get() == NO_AGENT {
                    Errno::PROTONOSUPPORT
                } else {
                    errno
                };
                self.written += RECORD_BYTES;
                return Err(Refusal::of(record, errno).into());
            }
            (Err(error), _) => return Err(error.into()),
        }
        Ok(())
    }

    /// Whether a read is vectored, with a buffer of one InfiniBand record in each iovec.
    pub fn reads_in_pieces(&self) -> bool {
        !matches!(
            self.framing,
            Framing::Stream
                | Framing::Umad {
                    any_length: true,
                    ..
                }
        )
    }

    /// The descriptor, and where its next read goes.
    pub fn fd_and_space(&mut self) -> (BorrowedFd<'_>, &mut [u8]) {
        (self.fd.as_fd(), &mut self.input[self.carried..])
    }

    /// Handles the result of a read of a umad descriptor or a stream.
    pub fn read(
        &mut self,
        result: Result<usize, Errno>,
        at: Nanos,
        receive: &mut dyn FnMut(Frame<'_>),
    ) -> io::Result<()> {
        let filled = match result {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(bytes) => self.carried + bytes,
            Err(Errno::AGAIN | Errno::INTR) => return Ok(()),
            // The reply stays queued, and the header that we did get says how long it is.
            Err(Errno::NOSPC) if !self.reads_in_pieces() => {
                let needed = RecordHeader::ref_from_prefix(&self.input)
                    .map(|(header, _)| header.length.get() as usize);
                let needed = needed
                    .ok()
                    .filter(|&needed| needed > self.input.len())
                    .ok_or(Errno::NOSPC)?;
                self.input = vec![0; needed].into();
                return Ok(());
            }
            Err(error) => return Err(error.into()),
        };
        let mut rest = &self.input[..filled];
        let stream = matches!(self.framing, Framing::Stream);
        while let Ok((header, _)) = RecordHeader::ref_from_prefix(rest) {
            let stated = header.length.get() as usize;
            if !(HEADER_BYTES..=self.input.len()).contains(&stated) {
                return Err(io::Error::other(format!(
                    "a record claims to be {stated} bytes long"
                )));
            }
            if stream && stated > rest.len() {
                break;
            }
            // A timeout still states the request's length, but is shorter, and so ends its read.
            let (record, after) = rest.split_at(stated.min(rest.len()));
            let lid = Lid(header.lid.get().into());
            let timed_out = header.status.get() != 0;
            receive(Frame {
                at,
                lid,
                timed_out,
                mad: &record[HEADER_BYTES..],
            });
            rest = after;
        }
        self.carried = if stream { rest.len() } else { 0 };
        self.input.copy_within(filled - self.carried..filled, 0);
        Ok(())
    }

    /// Handles a datagram that was read into the record-sized buffer at `index`.
    pub fn read_datagram(
        &self,
        index: usize,
        bytes: usize,
        at: Nanos,
        receive: &mut dyn FnMut(Frame<'_>),
    ) {
        let message = &self.input[index * RECORD_BYTES..][..bytes.min(RECORD_BYTES)];
        if let Ok((header, mad)) = DataHeader::ref_from_prefix(message) {
            receive(Frame {
                at,
                lid: Lid(header.source.get().into()),
                timed_out: header.status.get() != 0,
                // A datagram is always of full size, even with a short SA table in it.
                mad: mad.get(..header.length.get() as usize).unwrap_or(mad),
            });
        }
    }
}

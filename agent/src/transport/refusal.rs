//! A write that the kernel refuses. The MAD was never sent, so this must not be taken for a timeout.

use std::{fmt, io};

use mad_codec::Lid;
use mad_codec::header::class;
use mad_codec::umad::Record;
use rustix::io::Errno;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    errno: Errno,
    class: u8,
    lid: Lid,
}

impl Refusal {
    pub(super) fn of(record: &Record, errno: Errno) -> Refusal {
        Refusal {
            errno,
            class: record.mad[1],
            lid: record.header.address().lid,
        }
    }

    /// Whether a bad directed route would explain it, such as one that does not leave by the local port.
    pub fn may_be_the_route(&self) -> bool {
        self.class == class::SMP_DIRECTED && self.errno == Errno::INVAL
    }

    fn advice(&self) -> &'static str {
        let is_smp = matches!(self.class, class::SMP_DIRECTED | class::SMP_LID_ROUTED);
        match self.errno {
            Errno::PROTONOSUPPORT => {
                "this port has no QP0, like a virtual function or a multi-plane adapter without its SMI \
                 device, so use --discover sa or another port"
            }
            Errno::NOMEM => "the host or the adapter is out of memory",
            Errno::ACCESS | Errno::PERM => "check the security policy for this port and its P_Key",
            Errno::INVAL if is_smp => {
                "a route must leave by the local port, and a virtual function may send no SMPs at all, \
                 so check the route or use --discover sa"
            }
            _ => "check the port's P_Key table with `madsweep doctor`, and the kernel's log",
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the kernel refused to send ")?;
        match self.class {
            class::SMP_DIRECTED => f.write_str("a directed SMP")?,
            class::SMP_LID_ROUTED => write!(f, "an SMP to LID {}", self.lid)?,
            class::SA => write!(f, "a query to the SA at LID {}", self.lid)?,
            _ => write!(f, "a request to LID {}", self.lid)?,
        }
        write!(f, ": {}; {}", self.errno, self.advice())
    }
}

impl std::error::Error for Refusal {}

impl From<Refusal> for io::Error {
    fn from(refusal: Refusal) -> io::Error {
        io::Error::other(refusal)
    }
}

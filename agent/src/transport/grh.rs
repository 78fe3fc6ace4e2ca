//! Global route headers, for a port that sends nothing without one, as a virtual function may.

use std::collections::HashMap;
use std::io;

use mad_codec::header::class;
use mad_codec::umad::SA_WELL_KNOWN_GUID;
use mad_codec::{Guid, Lid};

use super::{Frame, LocalPort, OpenError, Outbox, Transport};
use crate::Nanos;

/// Adds a GRH to each request that is not an SMP.
pub(super) struct WithGrh {
    inner: Box<dyn Transport>,
    subnet_prefix: u64,
    /// A port drops a packet whose GRH does not name one of its GIDs.
    guids: HashMap<Lid, Guid>,
}

impl WithGrh {
    pub fn new(inner: Box<dyn Transport>) -> WithGrh {
        let subnet_prefix = inner.port().standing.unwrap_or_default().subnet_prefix;
        WithGrh {
            inner,
            subnet_prefix,
            guids: HashMap::new(),
        }
    }
}

impl Transport for WithGrh {
    fn port(&self) -> &LocalPort {
        self.inner.port()
    }

    fn queues(&self) -> usize {
        self.inner.queues()
    }

    fn open_sa(&self, timeout: Nanos) -> Result<Option<Box<dyn Transport>>, OpenError> {
        self.inner.open_sa(timeout)
    }

    fn learn_guids(&mut self, ports: &mut dyn Iterator<Item = (Lid, Guid)>) {
        self.guids.extend(ports);
    }

    fn exchange(
        &mut self,
        outbox: &mut Outbox,
        until: Nanos,
        receive: &mut dyn FnMut(Frame<'_>),
    ) -> io::Result<()> {
        for record in outbox.records_mut() {
            let guid = match record.mad[1] {
                class::SMP_DIRECTED | class::SMP_LID_ROUTED => continue,
                class::SA => SA_WELL_KNOWN_GUID,
                // Only a redirect leads to a LID that is not known. That request is lost like any
                // other to a wrong address, and does not end the sweep with a refusal.
                _ => self
                    .guids
                    .get(&record.header.address().lid)
                    .copied()
                    .unwrap_or_default(),
            };
            record.header.set_gid(self.subnet_prefix, guid);
        }
        self.inner.exchange(outbox, until, receive)
    }
}

//! Counts the bytes of an answer against its connection, until they have gone to the kernel.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::body::Bytes;
use tokio::task::AbortHandle;

use super::connections::{ConnectionId, Connections};
use super::lock;

/// A connection's task.
pub(super) struct CloseOnDrop(pub AbortHandle);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// One request's answer. It is dropped when the last of its pieces has been sent.
pub(super) struct Outgoing {
    id: ConnectionId,
    connections: Arc<Mutex<Connections<CloseOnDrop>>>,
    unsent_bytes: AtomicUsize,
}

impl Outgoing {
    pub fn begin(
        id: ConnectionId,
        has_token: bool,
        connections: &Arc<Mutex<Connections<CloseOnDrop>>>,
    ) -> Arc<Outgoing> {
        lock(connections).requested(id, has_token, Instant::now());
        Arc::new(Outgoing {
            id,
            connections: Arc::clone(connections),
            unsent_bytes: AtomicUsize::new(0),
        })
    }

    /// The same bytes, which count as unsent for as long as they live.
    pub fn piece(self: &Arc<Outgoing>, bytes: Bytes) -> Bytes {
        lock(&self.connections).answered(self.id, bytes.len());
        self.unsent_bytes.fetch_add(bytes.len(), Ordering::Relaxed);
        Bytes::from_owner(Unsent {
            bytes,
            answer: Arc::clone(self),
        })
    }

    pub fn unsent_bytes(&self) -> usize {
        self.unsent_bytes.load(Ordering::Relaxed)
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        lock(&self.connections).finished(self.id, Instant::now());
    }
}

struct Unsent {
    bytes: Bytes,
    answer: Arc<Outgoing>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        let answer = &self.answer;
        (answer.unsent_bytes).fetch_sub(self.bytes.len(), Ordering::Relaxed);
        lock(&answer.connections).sent(answer.id, self.bytes.len());
    }
}

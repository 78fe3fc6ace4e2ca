//! Sending a batch of requests to one peer, and blocking until each has ended.

use mad_codec::{Lid, Mad};

use super::{Error, Peer};
use crate::engine::{Engine, Limits, QueuePair, SilenceRule, Target};
use crate::transport::{Outbox, Transport};

/// An engine of its own, in which a request's token is its index in the batch.
pub(super) struct BatchSender {
    engine: Engine<usize>,
    outbox: Outbox,
    /// Kept from batch to batch, as a target remembers where it was redirected to.
    targets: Vec<KnownTarget>,
}

struct KnownTarget {
    queue_pair: QueuePair,
    lid: Lid,
    target: Target,
}

impl BatchSender {
    pub fn new(transport: &dyn Transport, limits: Limits) -> BatchSender {
        let engine = Engine::new(limits, transport.port().clone());
        BatchSender {
            engine,
            outbox: Outbox::new(transport.queues()),
            targets: Vec::new(),
        }
    }

    pub fn limits(&self) -> &Limits {
        self.engine.limits()
    }

    fn target(&mut self, queue_pair: QueuePair, lid: Lid) -> Target {
        let is_it = |known: &&KnownTarget| known.queue_pair == queue_pair && known.lid == lid;
        if let Some(known) = self.targets.iter().find(is_it) {
            return known.target;
        }
        let target = self.engine.add_target(queue_pair, lid);
        self.targets.push(KnownTarget {
            queue_pair,
            lid,
            target,
        });
        target
    }

    /// The reply to each request, in order, or the first failure.
    pub fn send(
        &mut self,
        transport: &mut dyn Transport,
        peer: Peer,
        requests: &[Mad],
    ) -> Result<Vec<Vec<u8>>, Error> {
        let (queue_pair, lid, sl) = match peer {
            Peer::Sma(route) => (QueuePair::Smp, route.lid(), 0),
            Peer::Pma(to) | Peer::Sa(to) => (QueuePair::General, to.lid, to.sl),
        };
        let target = self.target(queue_pair, lid);
        let BatchSender { engine, outbox, .. } = self;
        for index in 0..requests.len() {
            engine.submit(target, index, SilenceRule::Normal);
        }
        let mut replies = vec![Vec::new(); requests.len()];
        let mut first_failure = None;
        while engine.unfinished(queue_pair) > 0 {
            engine.transmit(transport.now(), outbox, |&index, mad| {
                *mad = requests[index]
            });
            if sl != 0 {
                outbox.set_sl(sl);
            }
            let exchanged = transport.exchange(outbox, engine.wake_at(), &mut |frame| {
                if let Some(index) = engine.receive(&frame) {
                    replies[index] = frame.mad.to_vec();
                }
            });
            if let Err(error) = exchanged {
                // What is unfinished must not go out with the next batch.
                *self = BatchSender::new(transport, *engine.limits());
                return Err(error.into());
            }
            engine.expire(transport.now());
            while let Some((_, failure)) = engine.failure() {
                first_failure.get_or_insert(failure);
                engine.abandon(queue_pair);
            }
        }
        first_failure.map_or(Ok(replies), |failure| Err(Error::Failed { peer, failure }))
    }
}

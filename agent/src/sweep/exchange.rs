//! The loop that moves MADs between the transport and the engine, and hands each outcome to whoever asked.

use super::collector::{Answer, Fabric};
use super::context::SweepContext;
use super::reader::Reader;
use super::{Halt, Link, Sweeper, Token};
use crate::discovery::Discovery;
use crate::engine::QueuePair;
use crate::{MILLISECOND, Nanos};

/// A request to stop is noticed within this time.
const MAX_WAIT: Nanos = 100 * MILLISECOND;

impl Sweeper {
    /// Lends the reader what it works on.
    pub(super) fn with_context(
        &mut self,
        now: Nanos,
        work: impl FnOnce(&mut Reader, &Discovery, &mut SweepContext<'_>),
    ) {
        let Sweeper {
            plan,
            engine,
            readings,
            notes,
            reader,
            discovery,
            ledger,
            ..
        } = self;
        work(
            reader,
            discovery,
            &mut SweepContext {
                plan,
                engine,
                readings,
                last: ledger.last(),
                notes,
                now,
            },
        );
    }

    /// The sweep's requests that have not ended. Those of collectors do not count.
    pub(super) fn unfinished_requests(&self) -> usize {
        self.engine
            .unfinished(QueuePair::General)
            .saturating_sub(self.collectors.unfinished())
    }

    /// Exchanges MADs until every request of the sweep has ended.
    pub(super) fn finish_requests(&mut self, link: &mut Link<'_>) -> Result<(), Halt> {
        self.work(link, Nanos::MAX, |sweeper| {
            sweeper.unfinished_requests() == 0
        })
    }

    /// Exchanges MADs until `done` holds or `until` has come.
    pub(super) fn work(
        &mut self,
        link: &mut Link<'_>,
        until: Nanos,
        done: impl Fn(&Sweeper) -> bool,
    ) -> Result<(), Halt> {
        self.discovery.feed(&mut self.engine, link.transport.now());
        while !done(self) && link.transport.now() < until {
            self.exchange(link, until)?;
        }
        Ok(())
    }

    /// Sends what may leave, waits for something to happen, and takes it.
    pub(super) fn exchange(&mut self, link: &mut Link<'_>, until: Nanos) -> Result<(), Halt> {
        let now = link.transport.now();
        if !(link.go_on)(now) {
            return Err(Halt::Stopped);
        }
        let Sweeper {
            plan,
            engine,
            readings,
            notes,
            reader,
            discovery,
            ledger,
            outbox,
            collectors,
            ..
        } = self;
        engine.transmit(now, outbox, |token, mad| match token {
            Token::Discovery(ticket) => discovery.encode(*ticket, mad),
            Token::Collector(ask) => collectors.encode(*ask, mad),
            _ => reader.encode(token, mad),
        });
        let wake = until
            .min(now + MAX_WAIT)
            .min(engine.wake_at())
            .min(discovery.wake_at(now))
            .min(collectors.wake_at(plan, engine.window()));

        let sweeping = !readings.ports.is_empty();
        let mut context = SweepContext {
            plan,
            engine,
            readings,
            last: ledger.last(),
            notes,
            now,
        };
        let mut replied = false;
        link.transport.exchange(
            outbox,
            wake,
            &mut |frame| match context.engine.receive(&frame) {
                Some(Token::Discovery(ticket)) => discovery.ended(ticket, Ok(frame.mad), frame.at),
                Some(Token::Collector(ask)) => {
                    let answer = Answer {
                        mad: frame.mad,
                        round_trip: context.engine.latest_round_trip(),
                    };
                    collectors.ended(ask, Ok(answer), context.plan, context.engine, frame.at)
                }
                Some(token) if sweeping => {
                    context.now = frame.at;
                    replied = true;
                    reader.answered(token, frame.mad, &mut context);
                }
                _ => {}
            },
        )?;

        let now = link.transport.now();
        self.engine.expire(now);
        self.take_failures(now);
        self.discovery
            .charge(self.collectors.take_unpaid_smps(), now);
        self.discovery.feed(&mut self.engine, now);
        let fabric = Fabric {
            plan: &self.plan,
            discovery: &self.discovery,
            wall: &|| link.transport.wall(),
        };
        self.collectors.feed(&fabric, &mut self.engine, now);
        if replied {
            self.timeouts_at_last_reply = self.engine.tally(QueuePair::General).timed_out;
        }
        Ok(())
    }

    /// Tells whoever asked about each request that has ended without an answer.
    pub(super) fn take_failures(&mut self, now: Nanos) {
        while let Some((token, failure)) = self.engine.failure() {
            match token {
                Token::Discovery(ticket) => self.discovery.ended(ticket, Err(failure), now),
                Token::Collector(ask) => {
                    self.collectors
                        .ended(ask, Err(failure), &self.plan, &mut self.engine, now)
                }
                _ if self.readings.ports.is_empty() => {}
                _ => self.with_context(now, |reader, _, context| {
                    reader.failed(token, failure, context)
                }),
            }
        }
    }
}

//! The loop that moves MADs between the transport and the engine, and hands each outcome to whoever asked.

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

    /// Exchanges MADs until every PMA request has ended.
    pub(super) fn finish_requests(&mut self, link: &mut Link<'_>) -> Result<(), Halt> {
        self.work(link, Nanos::MAX, |sweeper| {
            sweeper.engine.unfinished(QueuePair::General) == 0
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
            ..
        } = self;
        engine.transmit(now, outbox, |token, mad| match token {
            Token::Discovery(ticket) => discovery.encode(*ticket, mad),
            _ => reader.encode(token, mad),
        });
        let wake = until
            .min(now + MAX_WAIT)
            .min(engine.wake_at())
            .min(discovery.wake_at(now));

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
                Some(token) if sweeping => {
                    context.now = frame.at;
                    replied = true;
                    reader.answered(token, frame.mad, &mut context);
                }
                _ => {}
            },
        )?;

        context.now = link.transport.now();
        context.engine.expire(context.now);
        while let Some((token, failure)) = context.engine.failure() {
            match token {
                Token::Discovery(ticket) => discovery.ended(ticket, Err(failure), context.now),
                _ if sweeping => reader.failed(token, failure, &mut context),
                _ => {}
            }
        }
        discovery.feed(context.engine, context.now);
        if replied {
            self.timeouts_at_last_reply = self.engine.tally(QueuePair::General).timed_out;
        }
        Ok(())
    }
}

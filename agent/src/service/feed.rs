//! Hands sweeps to a thread that the sweep never waits for.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender};
use model::{LiveImage, PortKey, Restart};

use super::Error;
use super::worker::Worker;
use crate::sweep::FinishedSweep;

/// The port-samples that may wait for one consumer.
const BACKLOG: usize = 1 << 20;
/// However large or small the fabric, the number of images that may wait is between these.
const FEWEST_IMAGES: usize = 2;
const MOST_IMAGES: usize = 1024;

pub(super) trait Consumer: Send + 'static {
    fn take(&mut self, image: Arc<LiveImage>);

    /// Called each second in which no image came.
    fn tick(&mut self) {}

    fn finish(self) -> Result<(), Error>;
}

/// One sweep on its way to a consumer.
struct Delivery {
    sweep: Arc<FinishedSweep>,
    /// The clears in the sweeps before it that were dropped.
    missed_restarts: Vec<Restart>,
}

impl Delivery {
    fn into_image(self) -> Arc<LiveImage> {
        let mut image = self.sweep.image();
        if !self.missed_restarts.is_empty() {
            Arc::make_mut(&mut image)
                .restarts
                .extend(self.missed_restarts);
        }
        image
    }
}

pub(super) struct Feed {
    pub worker: Worker,
    pub dropped: u64,
    sender: Sender<Delivery>,
    /// In port-samples.
    backlog: usize,
    sent: u64,
    /// The images that the consumer has finished with.
    taken: Arc<AtomicU64>,
    /// The newest image, if it was dropped.
    missed: Option<Arc<FinishedSweep>>,
    /// The clears in those that were. Without them a counter that has passed its old value again would
    /// look as if it had gained the difference.
    restarts: HashMap<PortKey, Restart>,
}

impl Feed {
    pub fn spawn(name: &'static str, mut consumer: impl Consumer) -> io::Result<Feed> {
        // One place more is for the last image.
        let (sender, deliveries) = crossbeam_channel::bounded::<Delivery>(MOST_IMAGES + 1);
        let taken = Arc::new(AtomicU64::new(0));
        let counted = Arc::clone(&taken);
        let worker = Worker::spawn(name, move || {
            loop {
                match deliveries.recv_timeout(Duration::from_secs(1)) {
                    Ok(delivery) => {
                        consumer.take(delivery.into_image());
                        counted.fetch_add(1, Ordering::Release);
                    }
                    Err(RecvTimeoutError::Timeout) => consumer.tick(),
                    Err(RecvTimeoutError::Disconnected) => return consumer.finish(),
                }
            }
        })?;
        Ok(Feed {
            worker,
            dropped: 0,
            sender,
            backlog: BACKLOG,
            sent: 0,
            taken,
            missed: None,
            restarts: HashMap::new(),
        })
    }

    /// Says whether the consumer had room.
    pub fn offer(&mut self, sweep: &Arc<FinishedSweep>) -> bool {
        let room =
            (self.backlog / sweep.raw.topology.len().max(1)).clamp(FEWEST_IMAGES, MOST_IMAGES);
        // Only we send, so room that is there stays.
        if self.sender.len() < room {
            self.send(Arc::clone(sweep));
            return true;
        }
        self.dropped += 1;
        if self.dropped.is_power_of_two() {
            tracing::warn!(
                "the {} is behind and has missed {} sweep(s); its next interval covers them",
                self.worker.name,
                self.dropped
            );
        }
        for restart in &sweep.raw.restarts {
            self.restarts
                .entry(restart.key)
                .or_insert(*restart)
                .absorb(restart);
        }
        self.missed = Some(Arc::clone(sweep));
        false
    }

    fn send(&mut self, sweep: Arc<FinishedSweep>) {
        let missed_restarts = self.restarts.drain().map(|(_, restart)| restart).collect();
        self.missed = None;
        self.sent += 1;
        // A consumer that has panicked is noticed through its worker.
        let _ = self.sender.send(Delivery {
            sweep,
            missed_restarts,
        });
    }

    /// Delivers the newest image even if it was dropped.
    pub fn flush(&mut self) {
        if let Some(sweep) = self.missed.take() {
            self.send(sweep);
        }
    }

    /// Whether the consumer has finished with every image that it was sent.
    pub fn is_drained(&self) -> bool {
        self.taken.load(Ordering::Acquire) == self.sent
    }

    /// Flushes, and has the consumer finish.
    pub fn close(mut self) -> Worker {
        self.flush();
        self.worker
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use crossbeam_channel::{Receiver, bounded, unbounded};
    use mad_codec::Counter;
    use model::Ledger;

    use super::*;
    use crate::sweep::LazyGroups;

    fn sweeps(errors: &[u64]) -> Vec<Arc<FinishedSweep>> {
        let finished = |image: LiveImage| {
            let groups = LazyGroups::new(
                Default::default(),
                image.topology.clone(),
                Default::default(),
            );
            Arc::new(FinishedSweep::new(
                image.raw(),
                image.samples.clone(),
                groups,
            ))
        };
        let images = crate::standby::replica::tests::sweeps(errors);
        images.into_iter().map(finished).collect()
    }

    /// Hands each image on, when the test takes it.
    struct Relay(Sender<Arc<LiveImage>>, Sender<()>);

    impl Consumer for Relay {
        fn take(&mut self, image: Arc<LiveImage>) {
            self.1.send(()).unwrap();
            self.0.send(image).expect("this consumer is meant to panic");
        }

        fn finish(self) -> Result<(), Error> {
            Ok(())
        }
    }

    /// A feed with room for two, whose consumer is stuck on the first of `images`, offered all of them.
    fn stalled(images: &[Arc<FinishedSweep>]) -> (Feed, Receiver<Arc<LiveImage>>, Receiver<()>) {
        let ((relay, taken), (begin, begun)) = (bounded(0), unbounded());
        let mut feed = Feed::spawn("relay", Relay(relay, begin)).unwrap();
        feed.backlog = 2 * images[0].raw.topology.len();
        feed.offer(&images[0]);
        begun.recv().unwrap();
        for image in &images[1..] {
            _ = feed.offer(image);
        }
        (feed, taken, begun)
    }

    fn gains(images: impl Iterator<Item = Arc<LiveImage>>) -> Vec<(u64, Option<i64>)> {
        let mut ledger = Ledger::default();
        images
            .map(|image| {
                (
                    image.info.id,
                    ledger.follow(&image).samples.delta(0, Counter::RcvErrors),
                )
            })
            .collect()
    }

    fn in_a_minute() -> Instant {
        Instant::now() + Duration::from_secs(60)
    }

    #[test]
    fn a_clear_in_a_dropped_image_reaches_the_consumer() {
        // By the sixth, the counter has passed its value from before the clear.
        let images = sweeps(&[10, 20, 30, 5, 25, 45, 50]);
        let (mut feed, taken, _begun) = stalled(&images[..5]);
        let mut seen: Vec<_> = taken.iter().take(3).collect();
        assert!(feed.offer(&images[5]) && feed.offer(&images[6]));
        assert_eq!(feed.dropped, 2);
        let worker = feed.close();
        seen.extend(&taken);
        assert_eq!(
            gains(seen.into_iter())[2..],
            [(3, Some(10)), (6, Some(45)), (7, Some(5))]
        );
        worker.wait(in_a_minute()).unwrap();
    }

    #[test]
    fn a_stalled_consumer_holds_up_nobody_and_still_gets_the_last_image() {
        let (feed, taken, _begun) = stalled(&sweeps(&[10, 20, 30, 5, 45]));
        let worker = feed.close();
        assert!(matches!(
            worker.wait(Instant::now()),
            Err(Error::Stalled("relay"))
        ));
        assert_eq!(gains(taken.iter())[2..], [(3, Some(10)), (5, Some(45))]);
        worker.wait(in_a_minute()).unwrap();
    }

    #[test]
    fn the_room_follows_the_fabrics_size_both_ways() {
        let large = sweeps(&[1]).remove(0);
        let small = {
            let raw = model::RawSweep {
                topology: Arc::default(),
                ..large.raw.clone()
            };
            Arc::new(FinishedSweep::new(
                raw,
                large.samples.clone(),
                LazyGroups::default(),
            ))
        };
        let (mut feed, taken, _begun) =
            stalled(&[Arc::clone(&large), Arc::clone(&small), Arc::clone(&small)]);
        assert!(!feed.offer(&large));
        assert!(feed.offer(&small));
        assert!(!feed.is_drained());
        assert_eq!(taken.iter().take(4).count(), 4);
        let deadline = in_a_minute();
        while !feed.is_drained() {
            assert!(Instant::now() < deadline);
            std::thread::yield_now();
        }
        assert_eq!([(); 4].map(|()| feed.offer(&small)), [true; 4]);
        assert!(!feed.offer(&large));
    }

    #[test]
    fn a_panic_is_noticed_while_the_agent_runs() {
        let (feed, taken, _begun) = stalled(&sweeps(&[1]));
        assert!(!feed.worker.has_ended());
        drop(taken);
        let deadline = in_a_minute();
        while !feed.worker.has_ended() {
            assert!(Instant::now() < deadline);
            std::thread::yield_now();
        }
        assert!(matches!(
            feed.close().wait(deadline),
            Err(Error::Crashed("relay"))
        ));
    }
}

//! OTLP over HTTP.
//!
//! Nothing is queued. Sums are cumulative, so the first export after an outage makes up for all that
//! were lost, and only one request is ever in memory.

mod client;
mod encode;
mod settings;
mod tls;

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{io, thread};

use client::{Client, Failure, Remedy};
pub use encode::{encode, gzip};
pub use settings::{Settings, SettingsError};
pub use tls::system_roots;

use crate::Metrics;

/// The pauses between the tries of one request, each of which is shortened by up to half at random.
const BACK_OFF: [Duration; 4] = [
    Duration::from_millis(250),
    Duration::from_millis(500),
    Duration::from_secs(1),
    Duration::from_secs(2),
];
/// The last export holds up the agent's exit, so it has fewer.
const LAST_RETRIES: usize = 2;
/// What [`Exporter::finish`] allows the last export, beyond the timeout of a request under way.
const LAST_EXPORT: Duration = Duration::from_secs(5);
/// A `Retry-After` beyond this is logged and counted.
const LONG_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_FINISH: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error("cannot start the OTLP exporter's thread: {0}")]
    Spawn(io::Error),
    #[error("the last export to {collector} failed: {reason}")]
    Last { collector: String, reason: String },
}

/// Sends the collector an export without any point. The error says why it was not taken.
pub fn probe(settings: &Settings) -> Result<(), String> {
    let empty = if settings.gzip { gzip(&[]) } else { Vec::new() };
    let answer = Client::new(settings).post(&empty);
    answer.map(drop).map_err(|failure| failure.reason)
}

/// A thread that exports at the set interval.
pub struct Exporter {
    /// Dropped to ask for the last export.
    running: mpsc::Sender<()>,
    outcome: Receiver<Result<(), String>>,
    collector: String,
    patience: Duration,
}

impl Exporter {
    pub fn spawn(settings: Settings, metrics: Arc<Metrics>) -> Result<Exporter, ExportError> {
        let ((running, stop), (report, outcome)) = (mpsc::channel(), mpsc::channel());
        let collector = settings.to_string();
        let patience = (settings.timeout + LAST_EXPORT).min(LONGEST_FINISH);
        let worker = Worker {
            client: Client::new(&settings),
            resource: settings.resource(metrics.fabric()),
            settings,
            metrics,
            stop,
            last: false,
            not_before: Instant::now(),
            long_pauses: 0,
            rejecting: false,
        };
        let thread = thread::Builder::new().name("otlp".to_owned());
        thread
            .spawn(move || report.send(worker.run()))
            .map_err(ExportError::Spawn)?;
        Ok(Exporter {
            running,
            outcome,
            collector,
            patience,
        })
    }

    /// Makes the last export. Returns within 5 s more than a request's timeout, and within 30 s.
    pub fn finish(self) -> Result<(), ExportError> {
        drop(self.running);
        let late = |_| {
            Err(format!(
                "it was not done after {} s",
                self.patience.as_secs()
            ))
        };
        let outcome = self
            .outcome
            .recv_timeout(self.patience)
            .unwrap_or_else(late);
        outcome.map_err(|reason| ExportError::Last {
            collector: self.collector,
            reason,
        })
    }
}

struct Worker {
    settings: Settings,
    client: Client,
    resource: Vec<(String, String)>,
    metrics: Arc<Metrics>,
    stop: Receiver<()>,
    /// Whether the export under way is the last.
    last: bool,
    /// From the collector's latest `Retry-After`, which also binds later exports.
    not_before: Instant,
    long_pauses: u64,
    /// Whether the collector rejected points of the export before.
    rejecting: bool,
}

/// Why an export ended early.
enum Halt {
    Failed(String),
    /// The last export is due, and has newer values.
    Superseded,
}

impl Worker {
    fn run(mut self) -> Result<(), String> {
        let mut began = Instant::now();
        let mut failures = 0u64;
        while self
            .sleep(self.settings.interval.saturating_sub(began.elapsed()))
            .is_ok()
        {
            began = Instant::now();
            match self.export() {
                Ok(()) if failures > 0 => {
                    tracing::info!(
                        "exports to {} arrive again, after {failures} failed",
                        self.settings
                    );
                    failures = 0;
                }
                Err(Halt::Failed(reason)) => {
                    if failures == 0 {
                        tracing::warn!(
                            "cannot export to {}, and will keep trying: {reason}",
                            self.settings
                        );
                    }
                    failures += 1;
                    self.metrics.export_failed();
                }
                Ok(()) | Err(Halt::Superseded) => {}
            }
        }
        self.last = true;
        match self.export() {
            Err(Halt::Failed(reason)) => Err(reason),
            Ok(()) | Err(Halt::Superseded) => Ok(()),
        }
    }

    fn export(&mut self) -> Result<(), Halt> {
        let metrics = Arc::clone(&self.metrics);
        let resource = self.resource.clone();
        let mut skipped = None;
        let mut rejection = None;
        encode(&metrics, &resource, |request| {
            let compressed = self.settings.gzip.then(|| gzip(request));
            match self.deliver(compressed.as_deref().unwrap_or(request))? {
                Delivery::Whole => {}
                Delivery::Partial(why) => rejection = Some(why),
                Delivery::Refused(why) => skipped = Some(why),
            }
            Ok(())
        })?;
        if let (Some(why), false) = (&rejection, self.rejecting) {
            tracing::warn!("{} rejects some points: {why:?}", self.settings);
        }
        self.rejecting = rejection.is_some();
        skipped.map_or(Ok(()), |why| Err(Halt::Failed(why)))
    }

    fn deliver(&mut self, body: &[u8]) -> Result<Delivery, Halt> {
        let mut back_off = BACK_OFF.into_iter().take(if self.last {
            LAST_RETRIES
        } else {
            BACK_OFF.len()
        });
        self.pause(Duration::ZERO)?;
        loop {
            let Failure { reason, remedy } = match self.client.post(body) {
                Ok(partial) if partial.rejected_data_points > 0 => {
                    self.metrics
                        .points_rejected(partial.rejected_data_points as u64);
                    return Ok(Delivery::Partial(
                        partial.error_message.chars().take(200).collect(),
                    ));
                }
                Ok(_) => return Ok(Delivery::Whole),
                Err(failure) => failure,
            };
            match remedy {
                Remedy::Skip => return Ok(Delivery::Refused(reason)),
                Remedy::GiveUp => return Err(Halt::Failed(reason)),
                Remedy::Retry(after) => self.note_retry_after(after),
            }
            let pause = back_off.next().ok_or(Halt::Failed(reason))?;
            self.pause(pause.mul_f64(1.0 - fastrand::f64() / 2.0))?;
        }
    }

    fn note_retry_after(&mut self, pause: Duration) {
        self.not_before = Instant::now() + pause;
        if pause <= LONG_PAUSE {
            return;
        }
        self.metrics.export_paused();
        self.long_pauses += 1;
        if self.long_pauses.is_power_of_two() {
            tracing::warn!(
                "{} asked for a pause, so nothing is exported for {} s; it has asked {} time(s)",
                self.settings,
                pause.as_secs(),
                self.long_pauses
            );
        }
    }

    /// Waits for `time`, or for as long as the collector asked if that is longer. An export fails instead if
    /// the next one would be due first, so that each one that a long pause costs is counted.
    fn pause(&self, time: Duration) -> Result<(), Halt> {
        let asked = self.not_before.saturating_duration_since(Instant::now());
        let longest = if self.last {
            LAST_EXPORT
        } else {
            self.settings.interval.max(LONG_PAUSE)
        };
        if asked > longest {
            return Err(Halt::Failed(format!(
                "it asked for a pause, of which {} s remain",
                asked.as_secs()
            )));
        }
        self.sleep(time.max(asked))
    }

    /// Ends early when the last export becomes due.
    fn sleep(&self, time: Duration) -> Result<(), Halt> {
        if self.last {
            thread::sleep(time);
            return Ok(());
        }
        match self.stop.recv_timeout(time) {
            Err(RecvTimeoutError::Timeout) => Ok(()),
            _ => Err(Halt::Superseded),
        }
    }
}

/// What became of a request that is not to be sent again.
enum Delivery {
    Whole,
    Partial(String),
    Refused(String),
}

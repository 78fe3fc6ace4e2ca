//! What a run did.

use std::sync::Arc;

use hdrhistogram::Histogram;

use crate::sweep::FinishedSweep;

pub struct Report {
    pub sweeps: u64,
    pub durations_us: Histogram<u64>,
    pub mads_sent: u64,
    pub mads_timed_out: u64,
    pub smps_sent: u64,
    pub peak_outstanding: u64,
    pub images_dropped: u64,
    pub last: Option<Arc<FinishedSweep>>,
}

impl Report {
    pub(super) fn new() -> Report {
        Report {
            sweeps: 0,
            durations_us: Histogram::new(3).expect("the precision is valid"),
            mads_sent: 0,
            mads_timed_out: 0,
            smps_sent: 0,
            peak_outstanding: 0,
            images_dropped: 0,
            last: None,
        }
    }

    pub(super) fn add(&mut self, sweep: Arc<FinishedSweep>) {
        let info = &sweep.raw.info;
        self.sweeps += 1;
        let _ = self.durations_us.record(info.duration_us as u64);
        self.mads_sent += info.mads_sent;
        self.mads_timed_out += info.mads_timed_out;
        self.smps_sent += info.smps_sent;
        self.peak_outstanding = self.peak_outstanding.max(info.peak_outstanding);
        self.last = Some(sweep);
    }
}

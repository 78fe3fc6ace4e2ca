//! The whole fabric's traffic and missing ports over time, from a few numbers for each sweep.

use arrow::array::RecordBatch;
use jiff::{SignedDuration, Timestamp};
use model::table::Table;
use model::{At, LiveImage, Status};

use super::{Scope, stats_of_groups};

/// What the tables `sweeps` and `group_stats` say of one sweep.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SweepSummary {
    pub started: Timestamp,
    pub period_us: i64,
    pub ports: u32,
    pub down_ports: u32,
    /// Those that did not answer, and those that were skipped.
    pub unread_ports: u32,
    /// What all hosts sent. NaN if it is unknown.
    pub bytes_per_second: f64,
}

impl SweepSummary {
    /// The hosts' traffic is that of this group,
    pub const GROUP: &str = "HFIs";
    /// in these scopes.
    pub const SCOPES: [Scope; 2] = [Scope::Internal, Scope::Send];

    pub fn of(image: &LiveImage) -> SweepSummary {
        let count = |status: Status| image.samples.count(status) as u32;
        let mut summary = SweepSummary {
            started: image.info.started,
            period_us: image.info.period_us,
            ports: image.topology.len() as u32,
            down_ports: count(Status::Down),
            unread_ports: count(Status::NoResponse) + count(Status::Skipped),
            bytes_per_second: f64::NAN,
        };
        let groups = image.groups.list();
        let hosts = groups.iter().find(|group| group.name == Self::GROUP);
        for stats in stats_of_groups(image, hosts.map_or(&[], std::slice::from_ref)) {
            if let Some(traffic) = &stats.traffic
                && traffic.bytes.count > 0
                && Self::SCOPES.contains(&stats.scope)
            {
                summary.add_traffic(traffic.bytes.total);
            }
        }
        summary
    }

    pub fn add_traffic(&mut self, bytes_per_second: f64) {
        self.bytes_per_second = self.bytes_per_second.max(0.0) + bytes_per_second;
    }
}

/// A row for each step that has one of `sweeps`, which are oldest first. Steps begin at multiples of `every`.
pub fn timeline(sweeps: &[SweepSummary], every: SignedDuration) -> RecordBatch {
    let length = every.as_nanos().max(1);
    let step = |sweep: &SweepSummary| sweep.started.as_nanosecond().div_euclid(length);
    let mut covered = Vec::with_capacity(sweeps.len());
    for (position, sweep) in sweeps.iter().enumerate() {
        let seconds = match sweeps.get(position + 1) {
            Some(next) if At::is_long_after(next.started, sweep.started, sweep.period_us) => {
                sweep.period_us as f64 / 1e6
            }
            Some(next) => next.started.duration_since(sweep.started).as_secs_f64(),
            None => 0.0,
        };
        covered.push((sweep, seconds));
    }
    let steps = Vec::from_iter(covered.chunk_by(|a, b| step(a.0) == step(b.0)));
    let mean = |step: &[(&SweepSummary, f64)], value: fn(&SweepSummary) -> f64| {
        let values = step.iter().map(|(sweep, _)| value(sweep));
        let known = Vec::from_iter(values.filter(|value| !value.is_nan()));
        known.iter().sum::<f64>() / known.len() as f64
    };
    Table::new(&steps)
        .column("ts", |of| {
            Timestamp::from_nanosecond(step(of[0].0) * length).ok()
        })
        .column("sweeps", |of| of.len())
        .column("seconds", |of| {
            of.iter().map(|(_, seconds)| seconds).sum::<f64>()
        })
        .column("ports", |of| mean(of, |sweep| sweep.ports.into()))
        .column("down_ports", |of| mean(of, |sweep| sweep.down_ports.into()))
        .column("unread_ports", |of| {
            mean(of, |sweep| sweep.unread_ports.into())
        })
        .column("bytes_per_second", |of| {
            mean(of, |sweep| sweep.bytes_per_second)
        })
        .finish()
}

#[cfg(test)]
mod tests {
    use model::Row;

    use super::*;

    #[test]
    fn a_gap_is_not_covered_and_unknown_traffic_is_not_zero() {
        let sweep = |second: i64, bytes_per_second: f64| SweepSummary {
            started: Timestamp::from_second(second).unwrap(),
            period_us: 10_000_000,
            ports: 8,
            down_ports: (second == 10).into(),
            unread_ports: 0,
            bytes_per_second,
        };
        let sweeps = [
            sweep(0, f64::NAN),
            sweep(10, 6.0),
            sweep(600, f64::NAN),
            sweep(611, f64::NAN),
        ];
        let rows = timeline(&sweeps, SignedDuration::from_mins(1));
        let column = |name| Vec::from_iter(Row::all(&rows).map(|row| row.float(name)));
        assert_eq!(column("seconds"), [Some(20.0), Some(11.0)]);
        assert_eq!(column("down_ports"), [Some(0.5), Some(0.0)]);
        assert_eq!(column("bytes_per_second"), [Some(6.0), None]);
    }
}

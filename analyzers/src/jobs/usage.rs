//! Adds up the samples of each job's hosts, a day at a time.
//!
//! A host's day is cut wherever one of its jobs begins or ends, and each sample goes to one of those
//! segments. So a sample costs the same however many jobs share its host.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::atomic::{AtomicI64, Ordering};

use jiff::{SignedDuration, Timestamp};
use mad_codec::{Counter, CounterSet, Guid};
use model::PortKey;
use model::span::{Block, Outline, Period, Wanted};

use super::Placement;
use crate::diagnose::{ERRORS, HostIndex};

/// What is added up. The far end is the switch port that faces one of the host's.
#[derive(Clone, Copy)]
enum Sum {
    Sent,
    Received,
    /// The microseconds that those two cover, over all of the host's ports.
    Time,
    FarReceived,
    FarSent,
    FarTime,
    WaitNanoseconds,
    WaitTime,
    Errors,
    Discards,
    /// Above 0 if a counter was cleared or stuck.
    Doubts,
}

const SUMS: usize = Sum::Doubts as usize + 1;
const TRAFFIC: CounterSet =
    CounterSet::of(&[Counter::XmitBytes, Counter::RcvBytes, Counter::XmitWait]);
const LINK_ERRORS: CounterSet = CounterSet(ERRORS.0 | CounterSet::of(&[Counter::LinkDowned]).0);
const COUNTERS: CounterSet =
    CounterSet(TRAFFIC.0 | LINK_ERRORS.0 | CounterSet::of(&[Counter::XmitDiscards]).0);

/// What one job's hosts did. The counts mean nothing while `seconds` is 0.
#[derive(Clone, Default)]
pub struct Usage {
    /// The time that the counts cover, on average over the job's ports.
    pub(super) seconds: f64,
    /// Wide enough for any job, since its rate follows from it.
    pub(super) xmit_bytes: i128,
    pub(super) rcv_bytes: i64,
    pub(super) errors: i64,
    pub(super) discards: i64,
    pub(super) wait_seconds: f64,
    /// The time in which waiting was counted, over all of the job's ports.
    pub(super) wait_base_seconds: f64,
    /// The most of its hosts that the fabric had on any day.
    pub(super) matched_hosts: usize,
    pub(super) has_doubts: bool,
    /// A rollup that reaches beyond its start or its end was left out.
    pub(super) lacks_rollups: bool,
}

#[derive(Clone, Copy)]
struct Role {
    timeline: usize,
    is_far_end: bool,
    tick_seconds: Option<f64>,
}

/// One host's day.
#[derive(Default)]
struct Timeline {
    ports: usize,
    /// The ranks at which segments begin, and that at which the last ends.
    cuts: Vec<u32>,
    /// The position of its first segment among all.
    first_segment: usize,
}

/// One job's day.
struct Share {
    job: usize,
    ranks: Range<u32>,
    timelines: Vec<usize>,
    lacks_rollups: bool,
}

pub struct DayUsage {
    /// For each of the day's periods, its place in time.
    ranks: Vec<u32>,
    roles: HashMap<PortKey, Role>,
    timelines: Vec<Timeline>,
    shares: Vec<Share>,
    /// The threads that read a day all add to these.
    segments: Vec<[AtomicI64; SUMS]>,
}

impl DayUsage {
    /// The times at which rollups should not stand in for single sweeps. A job has the sweeps that began
    /// after its start, and no later than its end.
    pub fn cuts(placement: &Placement, jobs: &[usize]) -> Vec<Timestamp> {
        let jobs = jobs.iter().map(|&job| &placement.jobs[job]);
        let times = jobs.flat_map(|job| [Some(job.start), job.end]).flatten();
        let after = |time: Timestamp| time.checked_add(SignedDuration::from_nanos(1)).ok();
        let mut cuts = Vec::from_iter(times.filter_map(after));
        cuts.sort_unstable();
        cuts
    }

    /// `outlines` are of some of the day's sweeps, the newest first. They say which ports each host had.
    pub fn new(
        placement: &Placement,
        jobs: &[usize],
        periods: &[Period],
        outlines: &[Outline],
    ) -> DayUsage {
        let mut in_time = Vec::from_iter(0..periods.len());
        in_time.sort_by_key(|&period| periods[period].since);
        let mut day = DayUsage {
            ranks: vec![0; periods.len()],
            roles: HashMap::new(),
            timelines: Vec::new(),
            shares: Vec::new(),
            segments: Vec::new(),
        };
        for (&period, rank) in in_time.iter().zip(0..) {
            day.ranks[period] = rank;
        }
        let by_time = Vec::from_iter(in_time.into_iter().map(|period| periods[period]));

        let indexes = outlines.iter().map(|of| HostIndex::of(&of.topology));
        let indexes = Vec::from_iter(indexes);
        let mut timeline_of: HashMap<u32, Option<usize>> = HashMap::new();
        for &job in jobs {
            let start = placement.jobs[job].start;
            let end = placement.jobs[job].end.unwrap_or(Timestamp::MAX);
            let first = by_time.partition_point(|period| period.since <= start);
            let begun = by_time.partition_point(|period| period.since <= end);
            let is_cut = |rank: usize, time: Timestamp| rank > 0 && by_time[rank - 1].until > time;
            let last = begun - usize::from(is_cut(begun, end));
            let mut share = Share {
                job,
                ranks: first as u32..last.max(first) as u32,
                timelines: Vec::new(),
                lacks_rollups: is_cut(first, start) || is_cut(begun, end),
            };
            for &host in &placement.hosts_of[job] {
                let find = || day.timeline(&placement.hosts[host as usize], &indexes);
                share
                    .timelines
                    .extend(*timeline_of.entry(host).or_insert_with(find));
            }
            share.timelines.sort_unstable();
            share.timelines.dedup();
            for &timeline in &share.timelines {
                let cuts = &mut day.timelines[timeline].cuts;
                cuts.extend([share.ranks.start, share.ranks.end]);
            }
            day.shares.push(share);
        }
        for timeline in &mut day.timelines {
            timeline.cuts.sort_unstable();
            timeline.cuts.dedup();
            timeline.first_segment = day.segments.len();
            let segments = timeline.first_segment + timeline.cuts.len();
            day.segments.resize_with(segments, Default::default);
        }
        day
    }

    /// Gives a host's ports their roles. `None` if the fabric lacks the host.
    fn timeline(&mut self, host: &str, indexes: &[HostIndex]) -> Option<usize> {
        let new = self.timelines.len();
        let mut found = None;
        let mut most_ports = (0, 0);
        for index in indexes {
            let topology = index.topology();
            let mut ports = 0;
            let mut linked_ports = 0;
            for row in index.rows_of_host(host) {
                let own = Role {
                    timeline: found.unwrap_or(new),
                    is_far_end: false,
                    tick_seconds: topology.ports()[row].tick_seconds(),
                };
                // Another spelling of the host's name may have come first.
                let role = self.roles.entry(topology.keys()[row]).or_insert(own);
                role.tick_seconds = role.tick_seconds.or(own.tick_seconds);
                let timeline = *found.get_or_insert(role.timeline);
                ports += 1;
                linked_ports += usize::from(topology.ports()[row].state.is_linked());
                let is_mutual = |&peer: &usize| topology.peer(peer) == Some(row);
                if let Some(peer) = topology.peer(row).filter(is_mutual) {
                    self.roles.entry(topology.keys()[peer]).or_insert(Role {
                        timeline,
                        is_far_end: true,
                        tick_seconds: None,
                    });
                }
            }
            most_ports = most_ports.max((linked_ports, ports));
        }
        if found == Some(new) {
            self.timelines.push(Timeline {
                // A host that is powered only for its jobs may be down in every outline.
                ports: match most_ports {
                    (0, ports) | (ports, _) => ports,
                },
                ..Timeline::default()
            });
        }
        found
    }

    /// The samples to read. `None` if no job has a host here.
    pub fn wanted(&self) -> Option<Wanted> {
        let nodes: BTreeSet<Guid> = self.roles.keys().map(|key| key.guid).collect();
        (!nodes.is_empty()).then_some(Wanted {
            counters: COUNTERS,
            nodes: Some(nodes),
            lanes: false,
        })
    }

    pub fn add(&self, block: &Block) {
        let [intervals, cleared, saturated] =
            ["interval_us", "cleared", "saturated"].map(|name| block.column(name));
        let [sent, received, waits, discards] = [
            Counter::XmitBytes,
            Counter::RcvBytes,
            Counter::XmitWait,
            Counter::XmitDiscards,
        ]
        .map(|counter| block.counter(counter));
        let errors = Vec::from_iter(LINK_ERRORS.iter().map(|counter| block.counter(counter)));
        for run in &block.runs {
            let Some(role) = self.roles.get(&run.key) else {
                continue;
            };
            let timeline = &self.timelines[role.timeline];
            // A segment goes by the cut that ends it, so that the first has what came before any job.
            let segment_of =
                |period: usize| (timeline.cuts).partition_point(|&cut| cut <= self.ranks[period]);
            block.split(run, segment_of, |segment, rows| {
                if segment == 0 || segment == timeline.cuts.len() {
                    return;
                }
                let sums = &self.segments[timeline.first_segment + segment];
                let add = |sum: Sum, value: Option<i64>| {
                    if let Some(value) = value.filter(|&value| value != 0) {
                        sums[sum as usize].fetch_add(value, Ordering::Relaxed);
                    }
                };
                let time = intervals.sum(rows.clone());
                let bytes = sent.sum(rows.clone());
                let [own_sent, own_received, own_time] = if role.is_far_end {
                    [Sum::FarSent, Sum::FarReceived, Sum::FarTime]
                } else {
                    [Sum::Sent, Sum::Received, Sum::Time]
                };
                add(own_sent, bytes);
                add(own_received, received.sum(rows.clone()));
                add(own_time, bytes.and(time));
                if let Some((ticks, tick)) = waits.sum(rows.clone()).zip(role.tick_seconds) {
                    add(
                        Sum::WaitNanoseconds,
                        Some((ticks as f64 * tick * 1e9) as i64),
                    );
                    add(Sum::WaitTime, time);
                }
                for errors in &errors {
                    add(Sum::Errors, errors.sum(rows.clone()));
                }
                add(Sum::Discards, discards.sum(rows.clone()));
                for flags in [cleared, saturated] {
                    let flags = flags.reduce(rows.clone(), |a, b| a | b);
                    add(
                        Sum::Doubts,
                        flags.map(|of| i64::from(of as u64 & COUNTERS.0 != 0)),
                    );
                }
            });
        }
    }

    /// Adds the day to each job's usage.
    pub fn finish(self, usages: &mut [Usage]) {
        // A running total makes any stretch of segments one subtraction. Wrapping keeps that exact.
        let mut total = [0i64; SUMS];
        let running = |sums: [AtomicI64; SUMS]| {
            for (total, sum) in total.iter_mut().zip(sums) {
                *total = total.wrapping_add(sum.into_inner());
            }
            total
        };
        let totals = Vec::from_iter(self.segments.into_iter().map(running));
        for share in self.shares {
            let usage = &mut usages[share.job];
            usage.matched_hosts = usage.matched_hosts.max(share.timelines.len());
            usage.lacks_rollups |= share.lacks_rollups;
            let mut port_seconds = 0.0;
            let mut ports = 0;
            for timeline in share.timelines.iter().map(|&at| &self.timelines[at]) {
                let until = |rank: u32| {
                    let cut = timeline.cuts.partition_point(|&cut| cut < rank);
                    &totals[timeline.first_segment + cut]
                };
                let before = until(share.ranks.start);
                let after = until(share.ranks.end);
                port_seconds +=
                    usage.add(|sum| after[sum as usize].wrapping_sub(before[sum as usize]));
                ports += timeline.ports;
            }
            usage.seconds += port_seconds / ports.max(1) as f64;
        }
    }
}

impl Usage {
    /// Adds one host's sums, and returns the seconds that its bytes cover over all of its ports.
    fn add(&mut self, sum: impl Fn(Sum) -> i64) -> f64 {
        // The switch's counts stand in if the host's own ports went unread for much of the time.
        let [sent, received, time] = if sum(Sum::Time) < sum(Sum::FarTime) / 10 * 9 {
            [Sum::FarReceived, Sum::FarSent, Sum::FarTime]
        } else {
            [Sum::Sent, Sum::Received, Sum::Time]
        };
        self.xmit_bytes += i128::from(sum(sent));
        self.rcv_bytes = self.rcv_bytes.saturating_add(sum(received));
        self.errors = self.errors.saturating_add(sum(Sum::Errors));
        self.discards = self.discards.saturating_add(sum(Sum::Discards));
        self.wait_seconds += sum(Sum::WaitNanoseconds) as f64 / 1e9;
        self.wait_base_seconds += sum(Sum::WaitTime) as f64 / 1e6;
        self.has_doubts |= sum(Sum::Doubts) > 0;
        sum(time) as f64 / 1e6
    }
}

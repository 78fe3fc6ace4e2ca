//! Performance Administration's per-port values, a whole column at a time.
//!
//! A column is `f64`, with NaN for unknown: wide enough never to wrap, and `max` skips NaN.
//! `docs/analysis.md` has the formulas.

use arrow::array::Array;
use mad_codec::{Counter, CounterSet, Gauge, NodeType};

use crate::{Category, Image, Samples, Status, Weight, lanes};

/// Bytes a second that each port sent.
pub fn byte_rates(image: &Image) -> Vec<f64> {
    send_rates(image, Counter::XmitBytes, Counter::RcvBytes)
}

/// Packets a second that each port sent.
pub fn packet_rates(image: &Image) -> Vec<f64> {
    send_rates(image, Counter::XmitPackets, Counter::RcvPackets)
}

/// Each port's byte rate in tenths of a percent of its line rate.
pub fn utilization(image: &Image) -> Vec<f64> {
    utilization_at(image, byte_rates(image))
}

/// As [`utilization`], given the [`byte_rates`].
pub fn utilization_at(image: &Image, mut rates: Vec<f64>) -> Vec<f64> {
    for (rate, capacity) in rates.iter_mut().zip(image.topology.capacities()) {
        *rate = *rate * 1e3 / capacity;
    }
    rates
}

/// Each port's discards, in tenths of a percent of the packets that it had to send.
pub fn discards(image: &Image) -> Vec<f64> {
    let mut score = Score::over(image, &[Counter::XmitDiscards]);
    score.add_each(Counter::XmitDiscards, |row, lost| {
        share(lost, image.samples.delta(row, Counter::XmitPackets), 1000)
    });
    score.finish()
}

/// One counter's deltas.
pub fn counter(image: &Image, counter: Counter) -> Vec<f64> {
    let column = image.samples.column(counter);
    let mut values: Vec<f64> = column.values().iter().map(|&delta| delta as f64).collect();
    blank_nulls(&mut values, column);
    values
}

/// What a counter gained, and in how long.
#[derive(Clone, Copy, Debug)]
pub struct Count {
    pub gain: i64,
    /// NaN where unknown.
    pub seconds: f64,
}

impl Count {
    pub fn of(image: &Image, row: usize, counter: Counter) -> Option<Count> {
        let samples = &image.samples;
        let gain = samples.delta(row, counter)?;
        let mut interval_us = samples.interval_us.value(row);
        // A port that always answered had no link for the rest of a span, and so carried nothing then.
        // A reading can be as much as a period later than its sweep's start.
        if image.topology.is_of_a_span()
            && samples.status[row] == Status::Ok
            && interval_us < image.info.duration_us - image.info.period_us
        {
            interval_us = image.info.duration_us;
        }
        let seconds = match interval_us {
            ..=0 => f64::NAN,
            _ => interval_us as f64 / 1e6,
        };
        Some(Count { gain, seconds })
    }

    /// The port's count of `own`. If it has none, one that is stuck, or one of only a part of a span, its
    /// neighbour's of `theirs` stands in.
    pub fn either_end(image: &Image, row: usize, own: Counter, theirs: Counter) -> Option<Count> {
        let samples = &image.samples;
        let count = Count::of(image, row, own);
        let is_stuck = CounterSet(samples.saturated.value(row) as u64).contains(own);
        let peer = image.topology.peer(row);
        let is_partial = samples.status[row] != Status::Ok
            && peer.is_some_and(|peer| {
                let unread_us = samples.interval_us.value(peer) - samples.interval_us.value(row);
                unread_us > image.info.period_us.saturating_mul(2)
            });
        if count.is_some() && !is_stuck && !is_partial || samples.status[row] == Status::Down {
            return count;
        }
        let of_peer = peer.and_then(|peer| Count::of(image, peer, theirs));
        count.into_iter().chain(of_peer).max_by_key(|of| of.gain)
    }

    pub fn per_second(self) -> f64 {
        self.gain as f64 / self.seconds
    }
}

/// The larger of what a port says it sent and its neighbour says it received, each over its own interval.
fn send_rates(image: &Image, sent: Counter, received: Counter) -> Vec<f64> {
    if image.topology.is_of_a_span() {
        let rate = |row| {
            let count = Count::either_end(image, row, sent, received);
            count.map_or(f64::NAN, Count::per_second)
        };
        return (0..image.topology.len()).map(rate).collect();
    }
    let per_second = |counter: Counter| {
        let column = image.samples.column(counter);
        let intervals = &image.samples.interval_us;
        let rate = |(&delta, &us): (&i64, &i64)| delta as f64 * 1e6 / us as f64;
        let mut rates: Vec<f64> = column
            .values()
            .iter()
            .zip(intervals.values())
            .map(rate)
            .collect();
        blank_nulls(&mut rates, column);
        blank_nulls(&mut rates, intervals);
        rates
    };
    let mut rates = per_second(sent);
    let received = per_second(received);
    for ((rate, &peer), status) in rates
        .iter_mut()
        .zip(image.topology.peers())
        .zip(&image.samples.status)
    {
        // A port that is down remembers a neighbour that may since have found another.
        if let Some(&other) = received.get(peer as usize)
            && *status != Status::Down
        {
            *rate = rate.max(other);
        }
    }
    rates
}

fn blank_nulls(values: &mut [f64], column: &dyn Array) {
    match column.nulls() {
        Some(nulls) if nulls.null_count() == values.len() => values.fill(f64::NAN),
        Some(nulls) if nulls.null_count() > 0 => (!nulls.inner())
            .set_indices()
            .for_each(|row| values[row] = f64::NAN),
        _ => {}
    }
}

/// Whether any port can have a score in a category. InfiniBand lacks two.
pub fn has(image: &Image, category: Category) -> bool {
    match category {
        Category::SmaCongestion => !image.samples.vls.is_empty(),
        Category::Bubble => {
            image
                .samples
                .column(Counter::XmitWastedBandwidth)
                .null_count()
                < image.topology.len()
        }
        _ => true,
    }
}

/// Each port's score in one error category.
pub fn category(image: &Image, category: Category) -> Vec<f64> {
    use Counter::*;
    match category {
        Category::Integrity => integrity(image),
        Category::Congestion => congestion(image),
        Category::SmaCongestion => match lanes::narrowed(image, |_| lanes::VL15) {
            Some(vl15) => congestion(&vl15),
            None => vec![f64::NAN; image.topology.len()],
        },
        Category::Bubble => bubble(image),
        Category::Security => {
            let mut score = Score::over(image, &[XmitConstraintErrors]);
            score.add(XmitConstraintErrors, 1);
            score.add_to_peer(RcvConstraintErrors, |_, errors| errors as f64);
            score.finish()
        }
        Category::Routing => counter(image, RcvSwitchRelayErrors),
    }
}

fn integrity(image: &Image) -> Vec<f64> {
    use Counter::*;
    let weight = |weight: Weight| image.scoring.weight(weight);
    let terms = [
        (SymbolErrors, Weight::SymbolErrors),
        (LinkErrorRecovery, Weight::LinkErrorRecovery),
        (LinkDowned, Weight::LinkDowned),
        (RcvErrors, Weight::RcvErrors),
        (LocalLinkIntegrityErrors, Weight::LocalLinkIntegrityErrors),
        (FmConfigErrors, Weight::FmConfigErrors),
        (UncorrectableErrors, Weight::UncorrectableErrors),
    ];
    let mut score = Score::over(image, &terms.map(|(counter, _)| counter));
    for (counter, term) in terms {
        score.add(counter, weight(term));
    }
    let lane = f64::from(weight(Weight::LanesDown));
    for (sum, &down) in score.values.iter_mut().zip(image.topology.lanes_down()) {
        *sum += lane * f64::from(down);
    }
    let quality = &image.samples.gauges[Gauge::LinkQuality as usize];
    if quality.null_count() < quality.len() {
        for (sum, quality) in score.values.iter_mut().zip(quality) {
            let shortfall = 5u8.saturating_sub(quality.unwrap_or(5));
            *sum += f64::from(weight(Weight::LinkQuality)) * f64::from((1 << shortfall) - 1);
        }
    }
    let overrun = f64::from(weight(Weight::ExcessiveBufferOverruns));
    score.add_to_peer(ExcessiveBufferOverruns, |_, overruns| {
        overruns as f64 * overrun
    });
    score.finish()
}

fn congestion(image: &Image) -> Vec<f64> {
    use Counter::*;
    let weight = |weight: Weight| u64::from(image.scoring.weight(weight));
    let per_packet = |row: usize, count: i64, packets: Counter, term: Weight| match image
        .samples
        .delta(row, packets)
    {
        Some(packets) if packets > 0 => {
            (count as u128 * u128::from(1000 * weight(term)) / packets as u128) as f64
        }
        _ => 0.0,
    };
    let mut score = Score::over(image, &[XmitWait]);
    score.add_each(XmitWait, |row, ticks| {
        let wait = concentrated_wait(&image.samples, row, ticks);
        stalled(
            image,
            row,
            wait,
            XmitBytes,
            10_000 * weight(Weight::XmitWait),
        )
    });
    score.add_each(XmitTimeCongestion, |row, ticks| {
        stalled(
            image,
            row,
            ticks,
            XmitBytes,
            1000 * weight(Weight::XmitTimeCongestion),
        )
    });
    score.add_each(MarkFecn, |row, marks| {
        per_packet(row, marks, XmitPackets, Weight::MarkFecn)
    });
    score.add_each(RcvBecn, |row, notices| {
        match image.topology.node_of(row).kind {
            NodeType::Switch => 0.0,
            _ => per_packet(row, notices, RcvPackets, Weight::RcvBecn),
        }
    });
    for discards in [
        CongestionDiscards,
        SwitchLifetimeDiscards,
        HeadOfQueueDiscards,
    ] {
        score.add(discards, image.scoring.weight(Weight::CongestionDiscards));
    }
    score.add_to_peer(RcvFecn, |row, notices| {
        per_packet(row, notices, XmitPackets, Weight::RcvFecn)
    });
    score.finish()
}

/// Lanes that merely take turns wait about equally, which is no congestion. So where the lanes' waits are
/// known, the port's counts as the square of the largest over its own.
fn concentrated_wait(samples: &Samples, row: usize, ticks: i64) -> i64 {
    let largest = samples
        .vls
        .iter()
        .filter_map(|(_, lane)| lane.delta(row, Counter::XmitWait))
        .max();
    largest.map_or(ticks, |most| {
        i64::try_from(i128::from(most).pow(2) / i128::from(ticks)).unwrap_or(i64::MAX)
    })
}

fn bubble(image: &Image) -> Vec<f64> {
    use Counter::*;
    let mut values = counter(image, XmitWastedBandwidth);
    for (row, value) in values
        .iter_mut()
        .enumerate()
        .filter(|(_, value)| !value.is_nan())
    {
        let ticks = |counter: Counter| image.samples.delta(row, counter).unwrap_or(0);
        let idle = ticks(XmitWastedBandwidth).saturating_add(ticks(XmitWaitData));
        *value = stalled(image, row, idle, XmitBytes, 10_000);
    }
    let received = |row: usize, ticks: i64| stalled(image, row, ticks, RcvBytes, 10_000);
    merge_into_peers(image, &mut values, RcvBubble, received, f64::max);
    values
}

/// Merges a term of what each port counted into its neighbour's value.
///
/// Where that value is unknown, as on a port that was not read, a term above 0 stands alone as a lower
/// bound. A term of 0 leaves it unknown, since it does not show that the port is healthy.
fn merge_into_peers(
    image: &Image,
    values: &mut [f64],
    counter: Counter,
    term: impl Fn(usize, i64) -> f64,
    merge: fn(f64, f64) -> f64,
) {
    for_each_gain(image.samples.column(counter), |row, delta| {
        let Some(peer) = image.topology.peer(row) else {
            return;
        };
        let term = term(row, delta);
        if !values[peer].is_nan() {
            values[peer] = merge(values[peer], term);
        } else if term > 0.0 && image.samples.status[peer] != Status::Down {
            values[peer] = term;
        }
    });
}

/// The bytes that `ticks` cost, as a share of those and the bytes that did move.
fn stalled(image: &Image, row: usize, ticks: i64, moved: Counter, scale: u64) -> f64 {
    match image.topology.ports()[row].tick_bytes {
        _ if ticks == 0 || scale == 0 => 0.0,
        Some(bytes) => share(
            ticks.saturating_mul(bytes.into()),
            image.samples.delta(row, moved),
            scale,
        ),
        None => f64::NAN,
    }
}

/// ⌊scale · part / (part + rest)⌋, for a part above 0.
fn share(part: i64, rest: Option<i64>, scale: u64) -> f64 {
    let Some(rest) = rest else { return f64::NAN };
    match (part as u64).checked_mul(scale) {
        Some(scaled) => (scaled / (part as u64 + rest as u64)) as f64,
        None => (part as u128 * u128::from(scale) / (part as u128 + rest as u128)) as f64,
    }
}

/// A sum of terms for each port. Error counters seldom move, so a term visits only the rows where it did.
struct Score<'a> {
    image: &'a Image,
    values: Vec<f64>,
    own: CounterSet,
}

impl<'a> Score<'a> {
    /// Zero for each port that has any of `own`, unknown for the rest.
    fn over(image: &'a Image, own: &[Counter]) -> Score<'a> {
        let mut values = vec![0.0; image.topology.len()];
        let nulls = own.iter().map(|&counter| {
            image
                .samples
                .column(counter)
                .nulls()
                .map(|nulls| !nulls.inner())
        });
        if let Some(unknown) = nulls.reduce(|a, b| Some(&a? & &b?)).flatten() {
            for row in unknown.set_indices() {
                values[row] = f64::NAN;
            }
        }
        Score {
            image,
            values,
            own: CounterSet::of(own),
        }
    }

    fn add(&mut self, counter: Counter, weight: u32) {
        self.add_each(counter, |_, delta| delta as f64 * f64::from(weight));
    }

    fn add_each(&mut self, counter: Counter, term: impl Fn(usize, i64) -> f64) {
        for_each_gain(self.image.samples.column(counter), |row, delta| {
            self.values[row] += term(row, delta)
        });
    }

    /// Adds what a port counted to its neighbour's score. It must come after the port's own terms.
    fn add_to_peer(&mut self, counter: Counter, term: impl Fn(usize, i64) -> f64) {
        merge_into_peers(self.image, &mut self.values, counter, term, |sum, term| {
            sum + term
        });
    }

    /// A counter that is stuck at all ones may hide anything, so a score of 0 beside it is unknown.
    fn finish(mut self) -> Vec<f64> {
        for_each_gain(&self.image.samples.saturated, |row, saturated| {
            if self.values[row] == 0.0 && !(CounterSet(saturated as u64) & self.own).is_empty() {
                self.values[row] = f64::NAN;
            }
        });
        self.values
    }
}

/// Visits the rows that are neither 0 nor null.
pub fn for_each_gain(column: &arrow::array::Int64Array, mut visit: impl FnMut(usize, i64)) {
    const STRIDE: usize = 32;
    if column.null_count() == column.len() {
        return;
    }
    for (chunk, deltas) in column.values().chunks(STRIDE).enumerate() {
        if deltas.iter().fold(0, |any, delta| any | delta) != 0 {
            let gains = (chunk * STRIDE..)
                .zip(deltas)
                .filter(|(_, delta)| **delta != 0);
            for (row, &delta) in gains {
                visit(row, delta);
            }
        }
    }
}

//! The worst and the busiest links.
//!
//! Sweeps are more frequent than exports and scrapes, and errors come in bursts. So a link keeps its
//! peak for a while, long enough to be seen.

use model::{Category, LiveImage, PortKey};

use super::groups::CATEGORY;
use super::sink::port_attributes;
use super::{Sink, series, unix_nanos};

const LINKS: usize = 10;
const HOLD_NANOS: u64 = 60_000_000_000;

#[derive(Clone, Default)]
pub(super) struct Worst {
    scores: [Ranking; Category::ALL.len()],
    utilization: Ranking,
}

/// Highest first.
#[derive(Clone, Default)]
struct Ranking(Vec<Peak>);

#[derive(Clone)]
struct Peak {
    value: f64,
    time: u64,
    /// The lower key of the two ends, which is the same whichever end is worse.
    link: PortKey,
    /// Those of the worse end.
    attributes: Vec<(&'static str, String)>,
}

impl Worst {
    pub fn add(&mut self, image: &LiveImage) {
        for category in Category::ALL {
            self.scores[category as usize].add(image, image.scores().category(category));
        }
        self.utilization.add(image, image.scores().utilization());
    }

    pub fn write<S: Sink>(&self, image: &LiveImage, sink: &mut S) {
        sink.begin(series::LINK_SCORE);
        for category in Category::ALL {
            let own = S::attributes(&[(CATEGORY, category.name())]);
            self.scores[category as usize].write(image, &own, 1.0, sink);
        }
        sink.begin(series::LINK_UTILIZATION);
        self.utilization.write(image, &[], 1e3, sink);
    }
}

impl Ranking {
    fn add(&mut self, image: &LiveImage, values: &[f64]) {
        let topology = &image.topology;
        let time = unix_nanos(image);
        self.0.retain(|peak| peak.time.abs_diff(time) <= HOLD_NANOS);
        // So many ports are on enough links, even if both ends of each are among them.
        for row in highest(values, 2 * LINKS) {
            let key = topology.keys()[row];
            let link = topology
                .peer(row)
                .map_or(key, |peer| key.min(topology.keys()[peer]));
            let higher = |peak: &Peak| peak.value > values[row] || peak.time == time;
            if self.0.iter().any(|peak| peak.link == link && higher(peak)) {
                continue;
            }
            self.0.retain(|peak| peak.link != link);
            let attributes = port_attributes(topology, row)
                .into_iter()
                .map(|(key, text)| (key, text.into()));
            self.0.push(Peak {
                value: values[row],
                time,
                link,
                attributes: attributes.collect(),
            });
        }
        self.0
            .sort_by(|a, b| b.value.total_cmp(&a.value).then(a.link.cmp(&b.link)));
        self.0.truncate(LINKS);
    }

    fn write<S: Sink>(&self, image: &LiveImage, own: &[u8], divisor: f64, sink: &mut S) {
        for peak in &self.0 {
            let mut port = Vec::new();
            for (key, value) in &peak.attributes {
                S::attribute(&mut port, key, value);
            }
            sink.gauge([&port, own], unix_nanos(image), peak.value / divisor);
        }
    }
}

/// The rows of the `count` highest values above 0, highest first.
fn highest(values: &[f64], count: usize) -> Vec<usize> {
    let mut rows = Vec::<usize>::new();
    let mut floor = 0.0;
    for (row, &value) in values.iter().enumerate() {
        if value > floor {
            rows.insert(rows.partition_point(|&other| values[other] >= value), row);
            rows.truncate(count);
            floor = rows.get(count - 1).map_or(0.0, |&last| values[last]);
        }
    }
    rows
}

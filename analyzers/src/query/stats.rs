//! A group's traffic and errors, summed up.

use arrow::array::RecordBatch;
use mad_codec::Counter;

use super::Within;
use model::table::{Table, whole};
use model::values::Count;
use model::{Category, Image, LiveImage, ScoreCache, Scores, Status, VirtualFabric, values};

const UTILIZATION_BUCKETS: usize = 10;
const ERROR_BUCKETS: usize = 5;

/// Which of a group's ports a row is about. A member is external if its neighbour is no member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Internal,
    /// What the external members sent.
    Send,
    /// What their neighbours sent to them.
    Receive,
    /// The errors of the external members' links, by the worse end.
    External,
}

impl Scope {
    pub fn name(self) -> &'static str {
        match self {
            Scope::Internal => "internal",
            Scope::Send => "send",
            Scope::Receive => "receive",
            Scope::External => "external",
        }
    }
}

/// One scope of one group. Ports without a value count in `ports` and in nothing else.
#[derive(Clone, Debug)]
pub struct GroupStats<'a> {
    pub group: &'a str,
    pub scope: Scope,
    pub ports: usize,
    /// Those without a reading, for any reason.
    pub no_response_ports: usize,
    /// Those of them that were asked and did not answer.
    pub silent_ports: usize,
    /// Ports other than 0 whose neighbour is not known, and those that a virtual fabric may lack.
    pub incomplete_ports: usize,
    pub capacity: Spread,
    pub traffic: Option<Traffic>,
    pub errors: Option<Errors>,
}

#[derive(Clone, Debug)]
pub struct Traffic {
    pub bytes: Spread,
    pub packets: Spread,
    pub buckets: [usize; UTILIZATION_BUCKETS],
}

#[derive(Clone, Debug)]
pub struct Errors {
    /// By category: the highest score, and the ports in each quarter of the threshold and at or above it.
    pub categories: [(f64, [usize; ERROR_BUCKETS]); Category::ALL.len()],
    pub utilization_max: f64,
    pub discards_max: f64,
}

/// Of the known values among some; NaN where there are none.
#[derive(Clone, Copy, Debug)]
pub struct Spread {
    pub count: usize,
    pub total: f64,
    pub min: f64,
    pub max: f64,
}

impl Spread {
    fn of(values: &[f64], rows: &[u32]) -> Spread {
        let mut count = 0;
        let mut total = 0.0;
        let mut min = f64::INFINITY;
        let mut max = f64::NEG_INFINITY;
        for value in rows
            .iter()
            .map(|&row| values[row as usize])
            .filter(|value| !value.is_nan())
        {
            count += 1;
            total += value;
            min = if value < min { value } else { min };
            max = if value > max { value } else { max };
        }
        match count {
            // No ports carry nothing; what unread ports carry is unknown.
            0 => Spread {
                count,
                total: if rows.is_empty() { 0.0 } else { f64::NAN },
                min: f64::NAN,
                max: f64::NAN,
            },
            _ => Spread {
                count,
                total,
                min,
                max,
            },
        }
    }
}

/// The rows of a group's internal members, its external members and their neighbours.
struct Members {
    internal: Vec<u32>,
    external: Vec<u32>,
    neighbours: Vec<u32>,
}

impl Members {
    fn of(image: &Image, Within { group, vf }: Within<'_>) -> Members {
        let peers = image.topology.peers();
        let count = group.members.len();
        let mut internal = Vec::with_capacity(count);
        let mut external = Vec::new();
        let mut neighbours = Vec::new();
        let all_internal = vf.is_some() || count == peers.len();
        for row in group
            .members
            .iter()
            .filter(|&row| image.samples.status[row] != Status::Down)
        {
            if all_internal
                || image
                    .topology
                    .peer(row)
                    .is_none_or(|peer| group.members.contains(peer))
            {
                internal.push(row as u32);
            } else {
                external.push(row as u32);
                neighbours.push(peers[row]);
            }
        }
        Members {
            internal,
            external,
            neighbours,
        }
    }

    fn rows(&self, scope: Scope) -> &[u32] {
        match scope {
            Scope::Internal => &self.internal,
            Scope::Send | Scope::External => &self.external,
            Scope::Receive => &self.neighbours,
        }
    }
}

const TRAFFIC_SCOPES: [Scope; 3] = [Scope::Internal, Scope::Send, Scope::Receive];
const ERROR_SCOPES: [Scope; 2] = [Scope::Internal, Scope::External];
const ALL_SCOPES: [Scope; 4] = [
    Scope::Internal,
    Scope::Send,
    Scope::Receive,
    Scope::External,
];

/// Statistics being gathered for some scopes of some groups, so that each value is computed once.
struct Gathering<'a> {
    scores: Scores<'a>,
    members: Vec<Members>,
    /// With the position of its group's members.
    stats: Vec<(usize, GroupStats<'a>)>,
}

impl<'a> Gathering<'a> {
    fn new(scores: Scores<'a>, groups: &[Within<'a>], scopes: &[Scope]) -> Gathering<'a> {
        let image = scores.image();
        let members: Vec<Members> = groups
            .iter()
            .map(|&group| Members::of(image, group))
            .collect();
        let topology = &image.topology;
        let counts = |at: usize, scope: Scope| {
            let rows = members[at].rows(scope);
            let count = |test: &dyn Fn(usize) -> bool| {
                rows.iter().filter(|&&row| test(row as usize)).count()
            };
            let unresolved = groups[at].vf.map_or(0, |_| image.unresolved_ports());
            GroupStats {
                group: &groups[at].group.name,
                scope,
                ports: rows.len(),
                no_response_ports: count(&|row| image.samples.status[row] != Status::Ok),
                silent_ports: count(&|row| image.samples.status[row] == Status::NoResponse),
                incomplete_ports: unresolved
                    + count(&|row| topology.peer(row).is_none() && topology.keys()[row].port != 0),
                capacity: Spread::of(topology.capacities(), rows),
                traffic: None,
                errors: None,
            }
        };
        let pairs = (0..groups.len()).flat_map(|at| scopes.iter().map(move |&scope| (at, scope)));
        let stats = pairs.map(|(at, scope)| (at, counts(at, scope))).collect();
        Gathering {
            scores,
            members,
            stats,
        }
    }

    fn with_traffic(mut self) -> Self {
        let bytes = self.scores.byte_rates();
        let packets = self.scores.packet_rates();
        let capacities = self.scores.image().topology.capacities();
        for (at, stats) in self
            .stats
            .iter_mut()
            .filter(|(_, stats)| TRAFFIC_SCOPES.contains(&stats.scope))
        {
            let rows = self.members[*at].rows(stats.scope);
            let mut buckets = [0; UTILIZATION_BUCKETS];
            for row in rows
                .iter()
                .map(|&row| row as usize)
                .filter(|&row| !bytes[row].is_nan())
            {
                // Without a capacity, as on port 0, the quotient is NaN and falls in bucket 0.
                buckets[usize::from((10.0 * bytes[row] / capacities[row]) as u8)
                    .min(UTILIZATION_BUCKETS - 1)] += 1;
            }
            stats.traffic = Some(Traffic {
                bytes: Spread::of(bytes, rows),
                packets: Spread::of(packets, rows),
                buckets,
            });
        }
        self
    }

    fn with_errors(mut self) -> Self {
        let scores = self.scores;
        let image = scores.image();
        for category in Category::ALL
            .into_iter()
            .filter(|&category| values::has(image, category))
        {
            let threshold = image.scoring.threshold(category);
            self.tally(scores.category(category), threshold, |errors, tally| {
                errors.categories[category as usize] = tally
            });
        }
        self.tally(scores.utilization(), 0, |errors, (max, _)| {
            errors.utilization_max = max
        });
        self.tally(scores.discards(), 0, |errors, (max, _)| {
            errors.discards_max = max
        });
        self
    }

    /// Hands each error scope the maximum and the buckets of one value.
    fn tally(
        &mut self,
        values: &[f64],
        threshold: u32,
        keep: impl Fn(&mut Errors, (f64, [usize; ERROR_BUCKETS])),
    ) {
        for (at, stats) in self
            .stats
            .iter_mut()
            .filter(|(_, stats)| ERROR_SCOPES.contains(&stats.scope))
        {
            let members = &self.members[*at];
            let value = |row: &u32| values[*row as usize];
            let tally = match stats.scope {
                Scope::Internal => tally(members.internal.iter().map(value), threshold),
                _ => tally(
                    members
                        .external
                        .iter()
                        .zip(&members.neighbours)
                        .map(|(a, b)| value(a).max(value(b))),
                    threshold,
                ),
            };
            let unknown = Errors {
                categories: [(f64::NAN, [0; ERROR_BUCKETS]); _],
                utilization_max: f64::NAN,
                discards_max: f64::NAN,
            };
            keep(stats.errors.get_or_insert(unknown), tally);
        }
    }

    fn finish(self) -> Vec<GroupStats<'a>> {
        self.stats.into_iter().map(|(_, stats)| stats).collect()
    }
}

fn tally(values: impl Iterator<Item = f64>, threshold: u32) -> (f64, [usize; ERROR_BUCKETS]) {
    let mut max = 0.0;
    let mut known = 0;
    let mut buckets = [0; ERROR_BUCKETS];
    let quarter = if threshold == 0 {
        f64::INFINITY
    } else {
        f64::from(threshold) / 4.0
    };
    for value in values {
        known += usize::from(!value.is_nan());
        max = if value > max { value } else { max };
        if value >= quarter {
            buckets[((value / quarter) as usize).min(ERROR_BUCKETS - 1)] += 1;
        }
    }
    buckets[0] = known - buckets.iter().sum::<usize>();
    (if known == 0 { f64::NAN } else { max }, buckets)
}

/// Every scope of every group.
pub fn group_stats(image: &LiveImage) -> Vec<GroupStats<'_>> {
    stats_of_groups(image, image.groups.list())
}

/// Every scope of some of the image's groups.
pub fn stats_of_groups<'a>(
    image: &'a LiveImage,
    groups: &'a [model::Group],
) -> Vec<GroupStats<'a>> {
    let groups: Vec<_> = groups
        .iter()
        .map(|group| Within { group, vf: None })
        .collect();
    Gathering::new(image.scores(), &groups, &ALL_SCOPES)
        .with_traffic()
        .with_errors()
        .finish()
}

/// The one scope of each of some of the image's virtual fabrics.
pub fn stats_of_vfs<'a>(image: &'a LiveImage, vfs: &'a [VirtualFabric]) -> Vec<GroupStats<'a>> {
    let within = |vf: &'a VirtualFabric| Within {
        group: &vf.group,
        vf: Some(vf),
    };
    let vfs = Vec::from_iter(vfs.iter().map(within));
    Gathering::new(image.scores(), &vfs, &[Scope::Internal])
        .with_traffic()
        .with_errors()
        .finish()
}

/// The rows of the store's `group_stats`.
pub fn group_stats_table(image: &LiveImage) -> RecordBatch {
    let stats = group_stats(image);
    let mut table = Table::new(&stats);
    table.column("ts", |_| image.info.started);
    common_columns(&mut table, image);
    traffic_columns(&mut table);
    error_columns(&mut table);
    finish(table)
}

pub(super) fn traffic(image: &Image, within: Within<'_>) -> RecordBatch {
    let cache = ScoreCache::default();
    let stats = Gathering::new(
        cache.of(image),
        &[within],
        scopes_of(within, &TRAFFIC_SCOPES),
    )
    .with_traffic()
    .finish();
    let mut table = Table::new(&stats);
    common_columns(&mut table, image);
    if image.topology.is_of_a_span() {
        let members = Members::of(image, within);
        let sent = |&row: &u32| {
            Count::either_end(image, row as usize, Counter::XmitBytes, Counter::RcvBytes)
        };
        table.column("bytes_total", |stats| {
            let rows = members.rows(stats.scope);
            let gains = rows.iter().filter_map(sent).map(|count| count.gain);
            (gains.reduce(i64::saturating_add)).or(rows.is_empty().then_some(0))
        });
    }
    traffic_columns(&mut table);
    finish(table)
}

pub(super) fn errors(image: &Image, within: Within<'_>) -> RecordBatch {
    let cache = ScoreCache::default();
    let stats = Gathering::new(cache.of(image), &[within], scopes_of(within, &ERROR_SCOPES))
        .with_errors()
        .finish();
    let mut table = Table::new(&stats);
    common_columns(&mut table, image);
    error_columns(&mut table);
    finish(table)
}

/// All of a virtual fabric's ports are internal.
fn scopes_of(within: Within<'_>, scopes: &'static [Scope]) -> &'static [Scope] {
    if within.vf.is_some() {
        &[Scope::Internal]
    } else {
        scopes
    }
}

/// `silent_ports` comes last, so that scripts which read CSV by position find the others in place.
fn finish(mut table: Table<'_, GroupStats<'_>>) -> RecordBatch {
    table
        .column("silent_ports", |stats| stats.silent_ports)
        .finish()
}

fn common_columns(table: &mut Table<'_, GroupStats<'_>>, image: &Image) {
    table
        .column("sweep", |_| image.info.id as i64)
        .column("group", |stats| stats.group)
        .column("scope", |stats| stats.scope.name())
        .column("ports", |stats| stats.ports)
        .column("no_response_ports", |stats| stats.no_response_ports)
        .column("incomplete_ports", |stats| stats.incomplete_ports)
        .column("capacity_bytes_per_second_min", |stats| {
            whole(stats.capacity.min)
        })
        .column("capacity_bytes_per_second_max", |stats| {
            whole(stats.capacity.max)
        });
}

fn traffic_columns(table: &mut Table<'_, GroupStats<'_>>) {
    type Pick = fn(&Traffic) -> Spread;
    let spreads: [(&str, Pick); 2] = [("bytes", |all| all.bytes), ("packets", |all| all.packets)];
    for (what, pick) in spreads {
        let spread = |stats: &GroupStats<'_>| stats.traffic.as_ref().map(pick);
        table
            .column(format!("{what}_per_second_total"), |stats| {
                Some(spread(stats)?.total)
            })
            .column(format!("{what}_per_second_avg"), |stats| {
                spread(stats).map(|of| of.total / of.count as f64)
            })
            .column(format!("{what}_per_second_min"), |stats| {
                Some(spread(stats)?.min)
            })
            .column(format!("{what}_per_second_max"), |stats| {
                Some(spread(stats)?.max)
            });
    }
    for bucket in 0..UTILIZATION_BUCKETS {
        table.column(format!("utilization_bucket_{bucket}"), |stats| {
            Some(stats.traffic.as_ref()?.buckets[bucket])
        });
    }
}

fn error_columns(table: &mut Table<'_, GroupStats<'_>>) {
    table
        .column("utilization_max", |stats| {
            Some(stats.errors.as_ref()?.utilization_max)
        })
        .column("discards_max", |stats| {
            whole(stats.errors.as_ref()?.discards_max)
        });
    for category in Category::ALL {
        let tally =
            |stats: &GroupStats<'_>| Some(stats.errors.as_ref()?.categories[category as usize]);
        table.column(format!("{}_max", category.name()), |stats| {
            whole(tally(stats)?.0)
        });
        for bucket in 0..ERROR_BUCKETS {
            table.column(format!("{}_bucket_{bucket}", category.name()), |stats| {
                Some(tally(stats)?.1[bucket])
            });
        }
    }
}

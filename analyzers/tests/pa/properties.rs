//! Every query against the reference, on random fabrics.

use fastrand::Rng;
use mad_codec::Counter::{self, *};
use mad_codec::NodeType;
use model::{Category, LiveImage, Status, Weight};
use serde_json::{Value, json};

use crate::fabric::{Address, Fabric, ask};
use crate::reference::{Lanes, PKEY, Reference, larger};

const FABRICS: u64 = 60;
const SELECTS: [&str; 15] = [
    "utilization",
    "utilization_low",
    "packet_rate",
    "integrity",
    "congestion",
    "sma_congestion",
    "bubble",
    "security",
    "routing",
    "symbol_errors",
    "vf_utilization",
    "vf_utilization_low",
    "vf_packet_rate",
    "vf_congestion",
    "vf_bubble",
];

/// Has self-cabled switches, ports without neighbours, silent ports and many ties. Also returns the
/// members of the group `some`.
fn random_fabric(rng: &mut Rng) -> (Fabric, Vec<Address>) {
    let mut fabric = Fabric {
        omni_path: rng.bool(),
        ..Fabric::default()
    };
    let mut lids: Vec<u32> = (1..=rng.u32(2..16)).collect();
    rng.shuffle(&mut lids);
    let mut free = Vec::new();
    for lid in lids {
        let is_switch = rng.u8(..3) == 0;
        fabric.node(
            lid,
            if is_switch {
                NodeType::Switch
            } else {
                NodeType::Adapter
            },
            &format!("n{lid}"),
        );
        free.extend((1..=if is_switch { rng.u8(2..14) } else { 1 }).map(|port| (lid, port)));
        if is_switch && rng.bool() {
            fabric.end((lid, 0));
        }
    }
    rng.shuffle(&mut free);
    for cable in free.chunks(2) {
        match *cable {
            [a, b] if fabric.end(a).port.is_host && fabric.end(b).port.is_host => {}
            [a, b] if rng.u8(..10) > 0 => _ = fabric.link(a, b),
            _ => _ = fabric.end(cable[0]),
        }
    }
    if fabric.omni_path && rng.u8(..4) > 0 {
        fabric.vls = vec![0, 1, 2, 15];
    }
    for end in fabric.ends.values_mut() {
        end.status = [Status::NoResponse, Status::Skipped, Status::Down]
            .get(rng.usize(..16))
            .copied()
            .unwrap_or(Status::Ok);
        end.at_us = rng.i64(5_000_000..20_000_000);
        end.quality = end.quality.map(|best| rng.u8(..20).min(best));
        end.first_vl = rng.u8(..3);
        end.pkeys.extend(rng.bool().then_some(PKEY));
        if let Some(rate) = &mut end.port.rate {
            rate.lanes = rng.u8(1..20).min(4);
        }
        for vl in fabric.vls.iter().copied().map(Some).chain([None]) {
            for counter in Counter::ALL {
                let (one_in, bits) = if counter <= XmitWait {
                    (2, rng.u32(28..36))
                } else {
                    (12, rng.u32(1..24))
                };
                let bits = if counter == XmitWait && vl.is_some() {
                    20
                } else {
                    bits
                };
                end.counts
                    .extend((rng.u8(..one_in) == 0).then(|| ((vl, counter), rng.u64(..1 << bits))));
            }
        }
    }
    let chosen: Vec<u32> = (1..16).filter(|_| rng.bool()).chain([99]).collect();
    let weights = Weight::ALL.map(|weight| {
        format!(
            "weights.{} = {}\n",
            weight.name(),
            rng.u32(..4) * rng.u32(..50)
        )
    });
    let thresholds = Category::ALL.map(|category| {
        format!(
            "thresholds.{} = {}\n",
            category.name(),
            rng.u32(..4) * rng.u32(..500)
        )
    });
    fabric.config = format!(
        "{}{}group = [{{ name = 'some', hosts = 'n{chosen:?}', ports = '0-6' }}]\nvf = [{{ name = 'v', pkey = {PKEY}, sls = [0, 1] }}]",
        weights.concat(),
        thresholds.concat()
    );
    let some = fabric
        .ends
        .keys()
        .copied()
        .filter(|(lid, port)| chosen.contains(lid) && *port <= 6)
        .collect();
    (fabric, some)
}

/// One group or virtual fabric of one random fabric.
struct Case<'a> {
    seed: u64,
    image: &'a LiveImage,
    reference: Reference<'a>,
    scope: &'a str,
    members: Vec<Address>,
}

fn for_each_case(check: impl Fn(&Case<'_>, &mut Rng)) {
    for seed in 0..FABRICS {
        let mut rng = Rng::with_seed(seed);
        let (fabric, some) = random_fabric(&mut rng);
        let image = fabric.image();
        for scope in ["group=All", "group=HFIs", "group=SWs", "group=some", "vf=v"] {
            let reference = Reference {
                fabric: &fabric,
                scoring: image.scoring,
            };
            let member = |at: &Address| match scope {
                "group=HFIs" => reference.is_host(*at),
                "group=SWs" => !reference.is_host(*at),
                "group=some" => some.contains(at),
                "vf=v" => reference.in_vf(*at),
                _ => true,
            };
            let members = fabric.ends.keys().copied().filter(member).collect();
            check(
                &Case {
                    seed,
                    image: &image,
                    reference,
                    scope,
                    members,
                },
                &mut rng,
            );
        }
    }
}

impl Case<'_> {
    fn is_vf(&self) -> bool {
        self.scope.starts_with("vf")
    }

    fn selects(&self) -> &[&str] {
        &SELECTS[..if self.is_vf() { 15 } else { 10 }]
    }

    fn live(&self) -> Vec<Address> {
        self.members
            .iter()
            .copied()
            .filter(|&at| self.reference.status(at) != Status::Down)
            .collect()
    }

    /// The internal members, and the external ones.
    fn sides(&self) -> (Vec<Address>, Vec<Address>) {
        let internal = |at: &Address| {
            self.is_vf()
                || self
                    .reference
                    .peer(*at)
                    .is_none_or(|peer| self.members.contains(&peer))
        };
        self.live().into_iter().partition(internal)
    }

    fn link(&self, at: Address) -> Value {
        let peer = self.reference.peer(at);
        let status = |at| self.reference.status(at).name();
        json!({
            "lid": at.0, "port": at.1, "name": format!("n{}", at.0), "status": status(at),
            "peer_lid": peer.map(|peer| peer.0), "peer_port": peer.map(|peer| peer.1), "peer_status": peer.map(status),
        })
    }

    fn with_values(&self, mut row: Value, at: Address, select: &str, column: &str) -> Value {
        row[column] = json!(self.reference.value(at, select));
        row[format!("peer_{column}")] = json!(
            self.reference
                .peer(at)
                .and_then(|peer| self.reference.value(peer, select))
        );
        row
    }

    /// The answer, whole and a random page of it, has these rows with at least these columns.
    fn expect(&self, call: &str, rng: &mut Rng, expected: impl IntoIterator<Item = Value>) {
        let expected: Vec<Value> = expected.into_iter().collect();
        let start = rng.usize(..expected.len() + 2);
        let limit = rng.usize(1..6);
        for (paging, start, limit) in [
            (String::new(), 0, usize::MAX),
            (format!(" start={start} limit={limit}"), start, limit),
        ] {
            let call = format!("{call} {}{paging}", self.scope);
            let (answer, expected): (_, Vec<_>) = (
                ask(self.image, &call).unwrap(),
                expected.iter().skip(start).take(limit).collect(),
            );
            assert_eq!(answer.len(), expected.len(), "seed {}: {call}", self.seed);
            for (got, (column, want)) in answer.iter().zip(expected).flat_map(|(got, want)| {
                want.as_object()
                    .unwrap()
                    .iter()
                    .map(move |cell| (got, cell))
            }) {
                let close = got[column]
                    .as_f64()
                    .zip(want.as_f64())
                    .is_some_and(|(a, b)| (a - b).abs() <= b * 1e-12);
                assert!(
                    close || got.get(column) == Some(want),
                    "seed {}: {call}: {column} should be {want} in {got}",
                    self.seed
                );
            }
        }
    }

    fn block(&self, scope: &str, ports: &[Address]) -> Value {
        let capacities = || ports.iter().filter_map(|&at| self.reference.capacity(at));
        json!({
            "scope": scope,
            "ports": ports.len(),
            "no_response_ports": ports.iter().filter(|&&at| self.reference.status(at) != Status::Ok).count(),
            "silent_ports": ports.iter().filter(|&&at| self.reference.status(at) == Status::NoResponse).count(),
            "incomplete_ports": ports.iter().filter(|&&at| at.1 != 0 && self.reference.peer(at).is_none()).count(),
            "capacity_bytes_per_second_min": capacities().reduce(f64::min),
            "capacity_bytes_per_second_max": capacities().reduce(f64::max),
        })
    }
}

#[test]
fn traffic() {
    for_each_case(|case, rng| {
        let (reference, (internal, external)) = (&case.reference, case.sides());
        let neighbours = external
            .iter()
            .filter_map(|&at| reference.peer(at))
            .collect();
        let block = |(scope, ports): (&str, Vec<Address>)| {
            let mut row = case.block(scope, &ports);
            for (what, sent, received) in [
                ("bytes", XmitBytes, RcvBytes),
                ("packets", XmitPackets, RcvPackets),
            ] {
                let rates = || {
                    ports
                        .iter()
                        .filter_map(|&at| reference.rate(at, sent, received, Lanes::Whole))
                };
                let total = rates().reduce(|a, b| a + b);
                row[format!("{what}_per_second_total")] =
                    json!(total.or(ports.is_empty().then_some(0.0)));
                row[format!("{what}_per_second_avg")] =
                    json!(total.map(|total| total / rates().count() as f64));
                row[format!("{what}_per_second_min")] = json!(rates().reduce(f64::min));
                row[format!("{what}_per_second_max")] = json!(rates().reduce(f64::max));
            }
            let bucket = |&at: &Address| {
                let rate = reference.rate(at, XmitBytes, RcvBytes, Lanes::Whole)?;
                Some(
                    reference
                        .capacity(at)
                        .map_or(0, |capacity| (10.0 * rate / capacity) as usize)
                        .min(9),
                )
            };
            for index in 0..10 {
                row[format!("utilization_bucket_{index}")] =
                    json!(ports.iter().filter(|at| bucket(at) == Some(index)).count());
            }
            row
        };
        let scopes = [
            ("internal", internal),
            ("send", external),
            ("receive", neighbours),
        ];
        case.expect(
            "traffic",
            rng,
            scopes
                .map(block)
                .into_iter()
                .take(if case.is_vf() { 1 } else { 3 }),
        );
    });
}

#[test]
fn errors() {
    for_each_case(|case, rng| {
        let (reference, (internal, external)) = (&case.reference, case.sides());
        let block = |(scope, ports): (&str, Vec<Address>)| {
            let samples = |value: &dyn Fn(Address) -> Option<f64>| -> Vec<f64> {
                let far = |at| {
                    reference
                        .peer(at)
                        .filter(|_| scope == "external")
                        .and_then(value)
                };
                ports
                    .iter()
                    .filter_map(|&at| larger(value(at), far(at)))
                    .collect()
            };
            let max = |samples: Vec<f64>| json!(samples.into_iter().reduce(f64::max));
            let mut row = case.block(scope, &ports);
            row["utilization_max"] = max(samples(&|at| reference.value(at, "utilization")));
            row["discards_max"] = max(samples(&|at| reference.discards(at)));
            for category in Category::ALL {
                let name = category.name();
                let threshold = u64::from(reference.scoring.threshold(category));
                let scores = samples(&|at| reference.value(at, name));
                let bucket = |score: f64| {
                    (4 * score as u64)
                        .checked_div(threshold)
                        .unwrap_or(0)
                        .min(4)
                };
                for index in 0..5 {
                    row[format!("{name}_bucket_{index}")] = json!(
                        scores
                            .iter()
                            .filter(|&&score| bucket(score) == index)
                            .count()
                    );
                }
                row[format!("{name}_max")] = max(scores);
            }
            row
        };
        let scopes = [("internal", internal), ("external", external)];
        case.expect(
            "errors",
            rng,
            scopes
                .map(block)
                .into_iter()
                .take(if case.is_vf() { 1 } else { 2 }),
        );
    });
}

#[test]
fn focus() {
    for_each_case(|case, rng| {
        let reference = &case.reference;
        for &select in case.selects() {
            let key = |at: Address| {
                let own = reference.value(at, select);
                let far = reference.peer(at).map(|peer| reference.value(peer, select));
                let key = match far {
                    _ if !select.ends_with("low") => larger(own, far.flatten()).map(|value| -value),
                    Some(far) => own.into_iter().chain(far).reduce(f64::min),
                    None => (reference.status(at) == Status::Ok).then_some(0.0),
                };
                key.unwrap_or(f64::INFINITY)
            };
            let mut links: Vec<_> = reference
                .once_per_link(case.live())
                .into_iter()
                .map(|at| (key(at), at))
                .collect();
            links.sort_by(|a, b| a.partial_cmp(b).unwrap());
            let rows = links
                .into_iter()
                .map(|(_, at)| case.with_values(case.link(at), at, select, "value"));
            case.expect(&format!("focus select={select}"), rng, rows);
        }
        for status in [Status::NoResponse, Status::Skipped, Status::Down] {
            let ports = reference.once_per_link(
                case.members
                    .iter()
                    .copied()
                    .filter(|&at| reference.status(at) == status),
            );
            case.expect(
                &format!("focus select={}", status.name()),
                rng,
                ports.into_iter().map(|at| case.link(at)),
            );
        }
    });
}

#[test]
fn filter() {
    for_each_case(|case, rng| {
        let reference = &case.reference;
        let any = rng.bool();
        let random_test = |rng: &mut Rng| {
            let select = *rng.choice(case.selects()).unwrap();
            let argument = rng
                .choice(&case.members)
                .and_then(|&at| reference.value(at, select));
            (
                select,
                rng.choice([">", ">=", "<", "<="]).unwrap(),
                argument.unwrap_or(1.0),
            )
        };
        let count = rng.usize(1..=8).min(rng.usize(1..=8));
        let tests: Vec<_> = (0..count).map(|_| random_test(rng)).collect();
        let passes = |at: Address| {
            let mut results = tests.iter().map(|&(select, comparator, argument)| {
                reference
                    .value(at, select)
                    .is_some_and(|value| match comparator {
                        ">" => value > argument,
                        ">=" => value >= argument,
                        "<" => value < argument,
                        _ => value <= argument,
                    })
            });
            case.members.contains(&at)
                && if any {
                    results.any(|holds| holds)
                } else {
                    results.all(|holds| holds)
                }
        };
        let links = reference
            .once_per_link(case.live())
            .into_iter()
            .filter(|&at| passes(at) || reference.peer(at).is_some_and(passes));
        let row = |at| {
            tests.iter().fold(case.link(at), |row, (select, ..)| {
                case.with_values(row, at, select, select)
            })
        };
        let words: String = tests
            .iter()
            .map(|(select, comparator, argument)| format!(" test={select}{comparator}{argument}"))
            .collect();
        case.expect(&format!("filter any={any}{words}"), rng, links.map(row));
    });
}

#[test]
fn listings_and_counters() {
    for_each_case(|case, rng| {
        let reference = &case.reference;
        let some_lid = rng.choice(reference.fabric.ends.keys()).unwrap().0;
        for (place, lid) in [
            (String::new(), None),
            (format!(" node=n{some_lid}"), Some(some_lid)),
        ] {
            let ports: Vec<Address> = case
                .live()
                .into_iter()
                .filter(|at| lid.is_none_or(|lid| at.0 == lid))
                .collect();
            case.expect(
                &format!("ports{place}"),
                rng,
                ports.iter().map(|at| json!({ "lid": at.0, "port": at.1 })),
            );
            let nodes = ports
                .chunk_by(|a, b| a.0 == b.0)
                .map(|ports| json!({ "lid": ports[0].0, "ports": ports.len() }));
            case.expect(&format!("nodes{place}"), rng, nodes);
            let links = reference
                .once_per_link(ports.into_iter().filter(|&at| reference.peer(at).is_some()));
            case.expect(
                &format!("links{place}"),
                rng,
                links.into_iter().map(|at| case.link(at)),
            );
        }
        let lanes = if case.is_vf() {
            Lanes::Vf
        } else {
            Lanes::Whole
        };
        let delta = |at, counter| {
            reference
                .delta(at, counter, lanes)
                .map(|delta| delta as u64)
        };
        let deltas = |&at: &Address| {
            Counter::ALL
                .into_iter()
                .map(|counter| (counter.name(), delta(at, counter)))
                .collect()
        };
        case.expect("counters", rng, case.members.iter().map(deltas));
        let words = |&at: &Address| json!({ "rcv_data": delta(at, RcvBytes).map(|bytes| bytes / u64::from(reference.fabric.ends[&at].port.word_bytes)) });
        case.expect(
            "counters mode=raw counter=rcv_data",
            rng,
            case.members.iter().map(words),
        );
    });
}

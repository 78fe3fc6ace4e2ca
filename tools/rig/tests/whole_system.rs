//! Every fault at random, from the fabric to the store and back: stored deltas add up to what the
//! hardware gained. `MADSWEEP_SEEDS=FIRST..END` chooses other seeds.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::Duration;

use agent::SECOND;
use agent::sweep::Settings;
use jiff::{SignedDuration, Timestamp};
use mad_codec::counter::Unit;
use mad_codec::header::{class, method};
use mad_codec::link::Technology;
use mad_codec::pma::{Block, attribute};
use mad_codec::{Counter, CounterSet, Guid, Lid, opa};
use madsweep_rig::virtual_time::Bench;
use model::{Image, PortKey, Restart, Status};
use sim::{Fault, LinkedPort, Loss, Refusal, Silence};
use store::{Reader, Resume, Writer};

const STORMY_SWEEPS: usize = 30;
const CALM_SWEEPS: usize = 16;
const DETAILS: CounterSet = CounterSet::span(
    Counter::SwitchLifetimeDiscards,
    Counter::HeadOfQueueDiscards,
);

/// What the hardware held when a reading was taken, and how often it had been reset by then.
type Truth = HashMap<(u64, PortKey), [Option<(u64, u32)>; Counter::COUNT]>;

struct World {
    bench: Bench,
    random: fastrand::Rng,
    ports: Vec<LinkedPort>,
    spare_lid: u32,
    truth: Truth,
}

impl World {
    fn new(technology: Technology, seed: u64) -> World {
        let mut random = fastrand::Rng::with_seed(seed);
        let omni_path = technology == Technology::OmniPath;
        let topology = if omni_path {
            "opa-fat-tree:4".to_owned()
        } else if random.u8(..4) == 0 {
            madsweep_rig::quirks().display().to_string()
        } else {
            "fat-tree:4".to_owned()
        };
        let level = random.choice([0.0, 0.001, 0.3, 0.3]).unwrap();
        let scenario = format!(
            "topology = {topology:?}\nseed = {seed}\n[timing]\n[traffic]\nlevel = {level:?}\n\
             [[devices]]\ngeneration = 'extended'\nshare = 0.25\n\
             [[devices]]\ngeneration = 'no-ietf'\nlacking = 'timeout'\nshare = 0.15\n\
             [[devices]]\nunmirrored = ['symbol_errors', 'link_downed']\nshare = 0.2"
        );
        let settings = Settings {
            interval: SECOND,
            clear_saturating: random.u8(..4) == 0,
            vl_counters: omni_path && random.u8(..4) == 0,
            ..Settings::default()
        };
        let mut bench = Bench::with(&scenario, settings);
        // After a boot or a clear, all counters are close together.
        if random.bool() {
            for port in bench.net.fabric.ports() {
                bench.apply(Fault::Clear {
                    node: port.guid,
                    port: port.port,
                    counters: CounterSet::ALL,
                });
            }
        }
        bench.net.fabric.start_log();
        World {
            ports: bench.net.fabric.ports(),
            bench,
            random,
            spare_lid: if omni_path { 0x2_0000 } else { 1000 },
            truth: Truth::new(),
        }
    }

    /// Starts a fault within the next second, and plans its end.
    fn misfortune(&mut self) {
        let random = &mut self.random;
        let local = self
            .bench
            .net
            .fabric
            .node_info(self.bench.net.fabric.local())
            .guid;
        let [victim, second] = [(); 2].map(|()| random.choice(&self.ports).unwrap());
        let (node, port, other) = (victim.guid, victim.port, second.guid);
        let (start, lasts) = (
            Duration::from_millis(random.u64(..1000)),
            Duration::from_millis(random.u64(50..5000)),
        );
        let (last, optional, rates) = match self.bench.net.fabric.technology() {
            Technology::InfiniBand => (
                Counter::Vl15Dropped,
                attribute::XMIT_DISCARD_DETAILS,
                ["1xSDR", "2xHDR", "4xEDR"],
            ),
            Technology::OmniPath => (
                Counter::UncorrectableErrors,
                opa::pma::attribute::ERROR_PORT_COUNTERS,
                ["1x25G", "3x25G", "4x12.5G"],
            ),
        };
        let counter = random
            .choice(
                CounterSet::span(Counter::XmitWait, last)
                    .iter()
                    .collect::<Vec<_>>(),
            )
            .unwrap();
        let lacking = |refusal| Fault::Attribute {
            node,
            class: class::PMA,
            attribute: optional,
            refusal,
        };
        let link_up = Fault::LinkUp {
            node,
            port,
            resets_errors: random.bool(),
        };
        let (fault, cure) = match random.u8(..18) {
            0 => (
                Fault::LinkDown {
                    node,
                    port,
                    counted: random.bool(),
                },
                Some(link_up),
            ),
            1 => (
                Fault::Flap {
                    node,
                    port,
                    down: lasts / 20,
                    up: lasts / 5,
                    times: 4,
                },
                None,
            ),
            2 if node != local => {
                let scope = if random.bool() {
                    Silence::All
                } else {
                    Silence::Pma
                };
                (
                    Fault::Silent { node, scope },
                    Some(Fault::Answering { node }),
                )
            }
            3 if node != local => (Fault::Reboot { node, down: lasts }, None),
            4 => (
                Fault::Clear {
                    node,
                    port,
                    counters: CounterSet(random.u64(..)) & CounterSet::ALL,
                },
                None,
            ),
            5 => (
                Fault::CounterRate {
                    node,
                    port,
                    counter,
                    per_second: f64::from(1 << random.u8(..18)),
                },
                None,
            ),
            6 => (
                Fault::AddCounter {
                    node,
                    port,
                    counter,
                    amount: 1 << random.u8(..34),
                },
                None,
            ),
            7 => (Fault::SwapLids { node, other }, None),
            8 => {
                self.spare_lid += 1;
                (
                    Fault::SetLid {
                        node,
                        port,
                        lid: Lid(self.spare_lid),
                    },
                    None,
                )
            }
            9 => (
                Fault::Retrain {
                    node,
                    port,
                    rate: random.choice(rates).unwrap().parse().unwrap(),
                },
                None,
            ),
            10 => (
                Fault::Rename {
                    node,
                    name: format!("renamed {}", random.u32(..)),
                },
                None,
            ),
            11 => (Fault::SmFailover { to: node }, None),
            12 => (lacking(Some(Refusal::Timeout)), Some(lacking(None))),
            13 => (
                Fault::Redirect {
                    node,
                    lid: None,
                    qp: 9,
                },
                Some(Fault::Redirect {
                    node,
                    lid: None,
                    qp: 1,
                }),
            ),
            14 => {
                let counters = if random.bool() {
                    CounterSet::ALL
                } else {
                    CounterSet::of(&[counter])
                };
                let every = Duration::from_millis(random.u64(300..2500));
                (
                    Fault::ClearEvery {
                        node,
                        port,
                        counters,
                        every,
                        times: 5,
                    },
                    None,
                )
            }
            15 => (
                Fault::Traffic {
                    node,
                    port,
                    level: random.f64(),
                },
                None,
            ),
            16 if random.bool() => return self.mass_misfortune(start, lasts),
            _ => {
                let [drop, delay, duplicate, busy, truncate] = [(); 5].map(|()| random.f64() * 0.1);
                (
                    Fault::Loss(Loss {
                        drop,
                        delay,
                        duplicate,
                        busy,
                        truncate,
                        ..Loss::default()
                    }),
                    Some(Fault::Loss(Loss::default())),
                )
            }
        };
        let at = self.bench.net.elapsed() + start;
        self.bench.net.fabric.schedule(at, fault);
        cure.into_iter()
            .for_each(|cure| self.bench.net.fabric.schedule(at + lasts, cure));
    }

    /// Gives a third of the nodes each other's LIDs, or has them reboot or fall silent.
    fn mass_misfortune(&mut self, start: Duration, lasts: Duration) {
        let fabric = &mut self.bench.net.fabric;
        let local = fabric.node_info(fabric.local()).guid;
        let mut nodes: Vec<Guid> = self
            .ports
            .iter()
            .map(|port| port.guid)
            .filter(|&node| node != local)
            .collect();
        nodes.dedup();
        self.random.shuffle(&mut nodes);
        nodes.truncate(nodes.len().div_ceil(3));
        let at = self.bench.net.elapsed() + start;
        let fabric = &mut self.bench.net.fabric;
        let kind = self.random.u8(..4);
        for &node in &nodes {
            match kind {
                0 => fabric.schedule(at, Fault::Reboot { node, down: lasts }),
                1 => {
                    fabric.schedule(
                        at,
                        Fault::Silent {
                            node,
                            scope: Silence::All,
                        },
                    );
                    fabric.schedule(at + lasts, Fault::Answering { node });
                }
                _ => fabric.schedule(
                    at,
                    Fault::SwapLids {
                        node,
                        other: nodes[0],
                    },
                ),
            }
        }
    }

    /// Kills the agent and starts it again on its store, which must not make it forget any port.
    fn restart(&mut self, resume: Resume) {
        self.bench.next_sweep = resume.next_sweep;
        self.bench.replace_sweeper(resume.ledger);
        if let Some(stored) = &resume.topology {
            self.bench
                .sweeper
                .remember(stored.clone(), resume.down_since);
        }
        let found = self.bench.discover();
        if let Some(stored) = resume
            .topology
            .filter(|_| self.bench.sweeper.local_state().is_linked())
        {
            let rows = (0..stored.len()).filter(|&row| stored.peer(row).is_some());
            let lost: Vec<PortKey> = rows
                .map(|row| stored.keys()[row])
                .filter(|key| !found.keys().contains(key))
                .collect();
            assert_eq!(lost, [], "the restart forgot these");
        }
    }

    /// Sweeps, and checks that each reading came from the port that it is filed under.
    fn sweep(&mut self) -> Image {
        let image = self.bench.sweep();
        let mut replies: HashMap<PortKey, Vec<_>> = HashMap::new();
        for reply in self
            .bench
            .net
            .fabric
            .take_log()
            .into_iter()
            .filter(|reply| reply.method == method::GET)
        {
            replies
                .entry(PortKey {
                    guid: reply.guid,
                    port: reply.port,
                })
                .or_default()
                .push(reply);
        }
        for (row, &key) in image.topology.keys().iter().enumerate() {
            let truth = Counter::ALL.map(|counter| {
                let value = image
                    .readings
                    .get(row, counter)
                    .filter(|_| !DETAILS.contains(counter))?;
                let block = if image.readings.ports[row].narrow.contains(counter) {
                    Block::Basic
                } else {
                    Block::Extended
                };
                // An Omni-Path error that was carried forward must be what the port held at some reply.
                let (limit, attribute) = match self.bench.net.fabric.technology() {
                    Technology::InfiniBand => (
                        block.position(counter).unwrap().field.max(),
                        Some(block.attribute()),
                    ),
                    Technology::OmniPath => (opa::pma::limit(counter), None),
                };
                let mut sources = replies.get(&key).into_iter().flatten().filter(|reply| {
                    attribute.is_none_or(|attribute| attribute == reply.attribute)
                        && reply.values[counter.index()].min(limit) == value
                });
                let source = sources.next_back();
                let source = source.unwrap_or_else(|| {
                    panic!(
                        "sweep {}: {key} never said {counter:?} = {value}",
                        image.info.id
                    )
                });
                let resets = source.resets[counter.index()];
                // With a reset between two equal replies, there is no telling which one was taken.
                sources
                    .all(|reply| reply.resets[counter.index()] == resets)
                    .then_some((source.values[counter.index()], resets))
            });
            // The simulator's lanes add up to their port, unless the port is switch port 0.
            for counter in opa::pma::Block::Status
                .lane_counters()
                .iter()
                .filter(|_| key.port != 0)
            {
                let lanes = image
                    .readings
                    .vls
                    .iter()
                    .filter_map(|(_, lane)| lane.get(row, counter));
                let sum = lanes.reduce(|sum, value| sum + value);
                assert!(
                    sum.is_none() || sum == image.readings.get(row, counter),
                    "{key}'s lanes' {counter:?}"
                );
            }
            self.truth.insert((image.info.id, key), truth);
        }
        image
    }
}

/// Returns how many deltas it could hold against the hardware.
fn check_store(dir: &Path, truth: &Truth, word_bytes: i64) -> usize {
    let reader = Reader::open(dir, None).unwrap();
    let mut images: Vec<Image> = reader
        .span(Timestamp::MIN, Timestamp::MAX)
        .map(Result::unwrap)
        .collect();
    images.sort_by_key(|image| image.info.id);
    let (mut previous, mut exact) = (HashMap::new(), 0);
    // The ports that have shown another tool's clear, and have been cleared in each interval since.
    let mut being_cleared = HashSet::new();
    for image in images {
        let (id, samples) = (image.info.id, &image.samples);
        for (row, &key) in image.topology.keys().iter().enumerate() {
            if samples.status[row] != Status::Ok {
                assert!(
                    Counter::ALL
                        .iter()
                        .all(|&counter| samples.delta(row, counter).is_none())
                );
                continue;
            }
            let now = truth[&(id, key)];
            let before = previous.insert(key, now).unwrap_or([None; Counter::COUNT]);
            let flagged =
                CounterSet((samples.cleared.value(row) | samples.saturated.value(row)) as u64);
            let clears_go_on = being_cleared.remove(&key);
            for counter in Counter::ALL {
                let (delta, scale) = (
                    samples.delta(row, counter),
                    if counter.unit() == Unit::Data {
                        word_bytes
                    } else {
                        1
                    },
                );
                let context = || {
                    format!(
                        "sweep {id}, {key}, {counter:?}, from {:?} to {:?}",
                        before[counter.index()],
                        now[counter.index()]
                    )
                };
                let Some(((old, old_resets), (new, resets))) =
                    before[counter.index()].zip(now[counter.index()])
                else {
                    continue;
                };
                if resets != old_resets {
                    assert!(
                        delta.is_none_or(|delta| (0..=new as i64 * scale).contains(&delta)),
                        "a false spike: {}",
                        context()
                    );
                    let is_marked = delta.is_none() || flagged.contains(counter);
                    assert!(
                        is_marked || !clears_go_on || new == 0,
                        "a short delta without a flag: {}",
                        context()
                    );
                    if clears_go_on || samples.unexpected_clear.value(row) {
                        being_cleared.insert(key);
                    }
                } else if !flagged.contains(counter) {
                    assert_eq!(delta, Some((new - old) as i64 * scale), "{}", context());
                    exact += 1;
                } else {
                    assert!(
                        delta.is_none_or(|delta| delta <= (new - old) as i64 * scale),
                        "{}",
                        context()
                    );
                }
            }
        }
    }
    exact
}

fn simulate(technology: Technology, seed: u64) {
    let mut world = World::new(technology, seed);
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let mut writer = Writer::open(dir.path(), "default").unwrap();
    let mut missed: Vec<Restart> = Vec::new();
    for sweep in 0..STORMY_SWEEPS + CALM_SWEEPS {
        let stormy = sweep < STORMY_SWEEPS;
        if stormy {
            (0..world.random.u8(..3)).for_each(|_| world.misfortune());
        }
        let mut image = world.sweep();
        image.restarts.append(&mut missed);
        match if stormy {
            world.random.u8(..40)
        } else {
            u8::MAX
        } {
            // The store's thread is behind.
            0..3 => missed = image.restarts,
            3 => world.bench.net.epoch += SignedDuration::from_secs(world.random.i64(-600..600)),
            4..7 => writer
                .append(&image)
                .and_then(|()| writer.commit())
                .unwrap(),
            // The agent is killed.
            7 => {
                drop(writer);
                writer = Writer::open(dir.path(), "default").unwrap();
                world.restart(writer.resume());
            }
            _ => writer.append(&image).unwrap(),
        }
    }
    writer.close().unwrap();
    assert!(
        check_store(dir.path(), &world.truth, technology.word_bytes().into())
            > 200 * world.ports.len()
    );

    let calm = world.sweep();
    assert_eq!(
        world.bench.differences(&calm.topology),
        Vec::<String>::new()
    );
    assert_eq!(
        calm.samples.count(Status::Ok),
        calm.topology.len(),
        "all is read again in the end"
    );
}

#[test]
fn stored_deltas_add_up_to_what_the_hardware_gained() {
    simulate_seeds(Technology::InfiniBand, "0..200");
}

/// Beyond the usual ones, these reach rare cases.
#[test]
fn they_do_on_rare_seeds() {
    [1749, 4423, 6642, 7005, 8468, 8604]
        .into_iter()
        .for_each(|seed| simulate(Technology::InfiniBand, seed));
}

#[test]
fn they_do_on_omni_path_too() {
    simulate_seeds(Technology::OmniPath, "0..30");
}

fn simulate_seeds(technology: Technology, usual: &str) {
    let seeds = std::env::var("MADSWEEP_SEEDS").unwrap_or(usual.to_owned());
    let (first, end) = seeds.split_once("..").unwrap();
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    let fails = |&seed: &u64| {
        let thread = std::thread::Builder::new().name(format!("seed {seed}"));
        thread
            .spawn(move || simulate(technology, seed))
            .unwrap()
            .join()
            .is_err()
    };
    let failed: Vec<u64> = seeds.filter(fails).collect();
    assert_eq!(failed, [0u64; 0], "these seeds failed");
}

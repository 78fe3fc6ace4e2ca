//! Every fault at random, from the fabric to the store and back: stored deltas add up to what the
//! hardware gained. `MADSWEEP_SEEDS=FIRST..END` chooses other seeds.

mod faults;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use agent::SECOND;
use agent::sweep::Settings;
use jiff::{SignedDuration, Timestamp};
use mad_codec::counter::Unit;
use mad_codec::header::method;
use mad_codec::link::Technology;
use mad_codec::pma::Block;
use mad_codec::{Counter, CounterSet, opa};
use madsweep_rig::virtual_time::Bench;
use model::{LiveImage, PortKey, Restart, Status, Widths};
use sim::{CounterReply, Fault, LinkedPort};
use store::{Reader, Resume, Writer};

const STORMY_SWEEPS: usize = 30;
const CALM_SWEEPS: usize = 16;
/// A switch's two widths are compared once in so many sweeps.
const COMPARE_SWEEPS: usize = 30;
const DETAILS: CounterSet = CounterSet::span(
    Counter::SwitchLifetimeDiscards,
    Counter::HeadOfQueueDiscards,
);

/// What a hardware counter held when it was read, and how often it had been reset by then.
type Held = (u64, u32);
/// By sweep and port.
type Truth = HashMap<(u64, PortKey), [Option<Held>; Counter::COUNT]>;

struct World {
    bench: Bench,
    random: fastrand::Rng,
    ports: Vec<LinkedPort>,
    spare_lid: u32,
    truth: Truth,
    /// What each unmirrored counter held when its narrow field was last read.
    last_compared: HashMap<(PortKey, Counter), Option<Held>>,
    /// The unmirrored counters of switches that have errors which no sweep has read yet.
    late: HashSet<(PortKey, Counter)>,
    /// Each counter's last reading, and what the hardware held then.
    last_read: HashMap<(PortKey, Counter), (u64, Option<Held>)>,
}

impl World {
    fn new(technology: Technology, seed: u64) -> World {
        let mut random = fastrand::Rng::with_seed(seed);
        let omni_path = technology == Technology::OmniPath;
        let (topology, adapters) = match random.u8(..8) {
            _ if omni_path => ("opa-fat-tree:4".into(), ""),
            0 | 1 => (madsweep_rig::quirks(), ""),
            2 => (
                madsweep_rig::xdr_planes(),
                "[[devices]]\nmodel = 'connectx-7'\nplanes = 'each'",
            ),
            3 => (
                "fat-tree:4".into(),
                "[[devices]]\nmodel = 'connectx-7'\nport_select = 'zero'\nshare = 0.5",
            ),
            _ => ("fat-tree:4".into(), ""),
        };
        let level = random.choice([0.0, 0.001, 0.3, 0.3]).unwrap();
        let scenario = format!(
            "topology = {topology:?}\nseed = {seed}\n[timing]\n[traffic]\nlevel = {level:?}\n\
             [[devices]]\ngeneration = 'extended'\nshare = 0.25\n\
             [[devices]]\ngeneration = 'no-ietf'\nlacking = 'timeout'\nshare = 0.15\n\
             [[devices]]\nunmirrored = ['symbol_errors', 'link_downed']\nshare = 0.2\n{adapters}"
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
            last_compared: HashMap::new(),
            late: HashSet::new(),
            last_read: HashMap::new(),
        }
    }

    /// Kills the agent and starts it again on its store, which must not make it forget any port.
    fn restart(&mut self, resume: Resume) {
        self.bench.next_sweep = resume.next_sweep;
        let start = |_| {
            self.bench.replace_sweeper(resume.ledger.clone());
            if let Some(stored) = &resume.topology {
                self.bench
                    .sweeper
                    .remember(stored.clone(), resume.down_since.clone());
            }
            self.bench.try_discover().ok()
        };
        // Under heavy loss even the local node may not answer. The agent then exits, and is started again.
        let found = (0..5).find_map(start).expect("the local node answers");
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
    fn sweep(&mut self) -> LiveImage {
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
            let replies = replies.get(&key).map_or(&[][..], Vec::as_slice);
            let truth = Counter::ALL.map(|counter| self.held(&image, row, counter, replies));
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

    /// What the hardware held when it gave a reading, from the `replies` of the reading's port.
    fn held(
        &mut self,
        image: &LiveImage,
        row: usize,
        counter: Counter,
        replies: &[CounterReply],
    ) -> Option<Held> {
        let key = image.topology.keys()[row];
        let reading = &image.readings.ports[row];
        let value = image
            .readings
            .get(row, counter)
            .filter(|_| !DETAILS.contains(counter))?;
        let fabric = &self.bench.net.fabric;
        // The wide field of an unmirrored counter stays at 0, which is true only if the narrow one says so.
        let is_unmirrored = fabric.unmirrored(key.guid).contains(counter);
        if is_unmirrored && reading.widths == Widths::Agreed {
            assert_eq!(value, 0);
            if replies
                .iter()
                .any(|reply| reply.values[counter.index()] > 0)
            {
                self.late.insert((key, counter));
            }
            return self.last_compared.get(&(key, counter)).copied().flatten();
        }
        let block = if reading.narrow.contains(counter) || is_unmirrored {
            Block::Basic
        } else {
            Block::Extended
        };
        // An Omni-Path error that was carried forward must be what the port held at some reply.
        let (limit, attribute) = match fabric.technology() {
            Technology::InfiniBand => (
                block.position(counter).unwrap().field.max(),
                Some(block.attribute()),
            ),
            Technology::OmniPath => (opa::pma::limit(counter), None),
        };
        let mut sources = replies.iter().filter(|reply| {
            attribute.is_none_or(|attribute| attribute == reply.attribute)
                && reply.values[counter.index()].min(limit) == value
        });
        let Some(source) = sources.next_back() else {
            // No reply can reveal that an unchanged value came from another device. It adds nothing, and
            // the next delta covers the gap.
            if let Some(&(_, held)) = self
                .last_read
                .get(&(key, counter))
                .filter(|last| last.0 == value)
            {
                return held;
            }
            panic!(
                "sweep {}: {key} never said {counter:?} = {value}",
                image.info.id
            )
        };
        let resets = source.resets[counter.index()];
        // With a reset between two equal replies, there is no telling which one was taken.
        let held = sources
            .all(|reply| reply.resets[counter.index()] == resets)
            .then_some((source.values[counter.index()], resets));
        self.last_read.insert((key, counter), (value, held));
        if is_unmirrored {
            self.late.remove(&(key, counter));
            self.last_compared.insert((key, counter), held);
        }
        held
    }
}

/// Returns how many deltas it could hold against the hardware.
fn check_store(dir: &Path, truth: &Truth, word_bytes: i64) -> usize {
    let reader = Reader::open(dir, None).unwrap();
    let mut images: Vec<model::Image> = reader
        .span(Timestamp::MIN, Timestamp::MAX)
        .map(Result::unwrap)
        .collect();
    images.sort_by_key(|image| image.info.id);
    let mut previous = HashMap::new();
    let mut exact = 0;
    // The ports that have shown another tool's clear, and have been cleared in each interval since.
    let mut being_cleared = HashSet::new();
    for image in images {
        let id = image.info.id;
        let samples = &image.samples;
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
                let delta = samples.delta(row, counter);
                let scale = if counter.unit() == Unit::Data {
                    word_bytes
                } else {
                    1
                };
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
            for _ in 0..world.random.u8(..3) {
                world.start_fault();
            }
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
    for _ in 0..COMPARE_SWEEPS {
        if world.late.is_empty() {
            break;
        }
        writer.append(&world.sweep()).unwrap();
    }
    assert_eq!(world.late, HashSet::new(), "these errors were never read");
    writer.close().unwrap();
    let exact = check_store(dir.path(), &world.truth, technology.word_bytes().into());
    let ports = world.ports.len();
    // Kills and flagged clears can leave few deltas to compare, but a run must not compare next to none.
    assert!(exact > 100 * ports, "{exact} exact deltas of {ports} ports");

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
    for seed in [
        99, 425, 784, 828, 891, 929, 996, 1262, 1749, 1804, 2374, 3280, 4423, 6007, 6642, 6769,
        7005, 8138, 8468, 8604, 8778, 8913,
    ] {
        simulate(Technology::InfiniBand, seed);
    }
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

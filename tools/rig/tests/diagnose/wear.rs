//! Seeded fabrics in which some cables wear out, scored against each cable's first symbol error.
//! `MADSWEEP_SEEDS=FIRST..END` chooses other seeds.

use std::collections::{HashMap, HashSet};

use agent::phy::Scope;
use analyzers::diagnose::Kind;
use fastrand::Rng;
use model::PortKey;
use sim::{Ber, Fault};

use crate::agent::Agent;

const WORN_CABLES: usize = 20;
const SECONDS_BETWEEN_SWEEPS: u64 = 150;
/// Of 4x HDR.
const BITS_PER_SECOND: f64 = 2e11;
const HOURS: u64 = 16;
/// A worn cable starts where FEC still corrects everything.
const FIRST_RAW_BER: f64 = 4e-5;
const HIGHEST_RAW_BER: f64 = 1e-3;

struct Wear {
    receiver: PortKey,
    lane: u8,
    /// The time in which its raw BER doubles.
    doubling_hours: f64,
    /// On a link that retransmits, the share of lost bits that gets through all the same.
    escape: Option<f64>,
    /// Symbol errors come a whole codeword at a time, at random. The first comes when the expected number
    /// of such codewords has used this up.
    luck: f64,
}

impl Wear {
    /// Errors are independent, so Poisson's law says how many codewords have one more than FEC corrects.
    /// Gives the rates until the next sweep.
    fn advance(&mut self, hours: f64) -> Ber {
        let raw = (FIRST_RAW_BER * (hours / self.doubling_hours).exp2()).min(HIGHEST_RAW_BER);
        let (codeword_bits, fatal) = match self.escape {
            Some(_) => (2720.0, 8),
            None => (5440.0, 16),
        };
        let mean = raw * codeword_bits;
        let lost = (1..=fatal).fold((-mean).exp(), |share, n| share * mean / f64::from(n));
        let effective = lost * f64::from(fatal) / codeword_bits;
        let symbol = effective * self.escape.unwrap_or(1.0);
        self.luck -= symbol * BITS_PER_SECOND * SECONDS_BETWEEN_SWEEPS as f64 / f64::from(fatal);
        Ber {
            raw: Some(raw),
            effective,
            symbol: if self.luck > 0.0 { 0.0 } else { symbol },
            lane: Some(self.lane),
        }
    }
}

fn plant(agent: &mut Agent, key: PortKey, ber: Ber) {
    let PortKey { guid: node, port } = key;
    agent.bench.apply(Fault::Ber { node, port, ber });
}

/// Gives every port a healthy raw BER, of which a quarter are 1e-6, and chooses the cables that wear.
fn choose(agent: &mut Agent, random: &mut Rng) -> Vec<Wear> {
    agent.sweep();
    let topology = agent.image.as_ref().unwrap().topology.clone();
    let mut rows: Vec<usize> = (0..topology.len()).collect();
    random.shuffle(&mut rows);
    let mut taken = HashSet::new();
    let mut worn = Vec::new();
    for row in rows {
        let Some(peer) = topology.peer(row) else {
            continue;
        };
        let receiver = topology.keys()[row];
        let raw = Some(10f64.powf(4.0 * random.f64() - 9.0).min(1e-6));
        let healthy = Ber {
            raw,
            ..Ber::default()
        };
        plant(agent, receiver, healthy);
        if worn.len() < WORN_CABLES && taken.insert(row.min(peer)) {
            let is_copper = [row, peer].iter().any(|&end| topology.ports()[end].is_host);
            worn.push(Wear {
                receiver,
                lane: random.u8(0..4),
                doubling_hours: 2.0 + 3.0 * random.f64(),
                escape: is_copper.then(|| 10f64.powf(3.0 * random.f64() - 8.0)),
                luck: -(1.0 - random.f64()).ln(),
            });
        }
    }
    worn
}

/// How many of the worn cables were named at their receiver, and before their first symbol error.
fn named_in_time(seed: u64, scope: Scope) -> usize {
    let random = &mut Rng::with_seed(seed);
    let scenario = format!("topology = 'fat-tree:4'\nseed = {seed}\nloss.drop = 0.01\n");
    let mut agent = Agent::reading_phy(&scenario, scope, SECONDS_BETWEEN_SWEEPS);
    let mut worn = choose(&mut agent, random);
    let mut restart = Some(random.u64(1..3600 * HOURS));
    let mut is_in_time: HashMap<PortKey, bool> = HashMap::new();
    while agent.second() < 3600 * HOURS {
        let second = agent.second();
        for wear in &mut worn {
            plant(
                &mut agent,
                wear.receiver,
                wear.advance(second as f64 / 3600.0),
            );
        }
        agent.sweep();
        if restart.take_if(|at| *at <= second).is_some() {
            agent.restart();
        }
        for finding in agent.detector.snapshot().open() {
            let key = finding.keys().next().unwrap();
            let wear = worn.iter().find(|wear| wear.receiver == key);
            let wear = wear.unwrap_or_else(|| panic!("seed {seed}, a healthy link: {finding:?}"));
            // The standard counts by lane are stuck at such rates.
            let lane = (scope == Scope::All).then_some(wear.lane);
            is_in_time.entry(key).or_insert_with(|| {
                finding.kind() == Kind::DegradingCable
                    && finding.report.lane == lane
                    && wear.luck > 0.0
            });
        }
    }
    is_in_time.values().filter(|&&is| is).count()
}

/// The cables that were named in time, and all that were worn.
fn score(usual_seeds: &str, scope: Scope) -> (usize, usize) {
    let seeds = std::env::var("MADSWEEP_SEEDS").unwrap_or(usual_seeds.to_owned());
    let (first, end) = seeds.split_once("..").expect("it is FIRST..END");
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    let worn = seeds.clone().count() * WORN_CABLES;
    let named = seeds.map(|seed| named_in_time(seed, scope)).sum();
    println!("{scope:?}: {named} of {worn} worn cables were named in time");
    (named, worn)
}

#[test]
fn registers_name_worn_cables_before_their_first_symbol_error_and_healthy_links_never() {
    let (named, worn) = score("0..5", Scope::All);
    assert!(100 * named >= 98 * worn);
}

#[test]
fn the_standard_counters_name_some_in_time_and_healthy_links_never() {
    assert!(score("0..1", Scope::Standard).0 > 0);
}

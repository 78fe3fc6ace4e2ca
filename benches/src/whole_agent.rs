//! The CPU and memory of an agent that does everything on a full subnet, for half an hour.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rig::Preload;

use crate::load;
use crate::measure::{Runs, madsweep, start, status_kib, threads};
use crate::running::Agent;

const PORTS: f64 = 263_424.0;
/// The store's upkeep comes round once in each.
const STRETCH: Duration = Duration::from_mins(5);
const STRETCHES: usize = 6;
const SCRAPE_INTERVAL: Duration = Duration::from_secs(15);
/// The simulator's, which is in the agent's process.
const SIMULATOR_THREAD: &str = "simulator";

fn simulator_kib() -> f64 {
    let sockname = Preload::default().sockname().to_owned();
    let words = format!("sim serve {} --sockname {sockname}", load::spec(56));
    let (server, _) = start(&mut madsweep(&words), "ready");
    status_kib(&server, "VmRSS:").unwrap()
}

fn scrape(agent: &Agent) -> String {
    let mut response = ureq::get(format!("{}/metrics", agent.url)).call().unwrap();
    response.body_mut().read_to_string().unwrap()
}

/// By the threads' names. `ended` is the time of those that have gone.
fn cpu_ms(agent: &Agent) -> BTreeMap<String, f64> {
    let pid = agent.process.0.id();
    let mut by_name = BTreeMap::new();
    for (name, ms) in threads(pid) {
        *by_name.entry(name).or_default() += ms;
    }
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let ticks = stat
        .rsplit(") ")
        .next()
        .unwrap()
        .split(' ')
        .skip(11)
        .take(2);
    let total: f64 = ticks
        .map(|ticks| 10.0 * ticks.parse::<f64>().unwrap())
        .sum();
    let ended = total - by_name.values().sum::<f64>();
    by_name.insert("ended".to_owned(), ended);
    by_name
}

pub fn run() {
    let simulator_kib = simulator_kib();
    let flags = "--interval 1s --keep 7d,20GB --rollup 5m=90d,20GB --rollup 1h=730d,20GB";
    let agent = Agent::start(&load::spec(56), flags);
    let per_port =
        |label: &str| (status_kib(&agent.process, label).unwrap() - simulator_kib) / PORTS;
    let mut sweep = agent.reach(2);
    for _ in 0..STRETCHES {
        let began = Instant::now();
        let before = cpu_ms(&agent);
        let mut resident = Runs::default();
        while began.elapsed() < STRETCH {
            std::thread::sleep(SCRAPE_INTERVAL);
            scrape(&agent);
            resident.push(per_port("VmRSS:"));
        }
        let mut shares = cpu_ms(&agent);
        let wall_ms = began.elapsed().as_secs_f64() * 1e3;
        for (name, ms) in &mut shares {
            *ms = (*ms - before.get(name).unwrap_or(&0.0)) / wall_ms;
        }
        shares
            .remove(SIMULATOR_THREAD)
            .expect("the simulator has a thread");
        let newest = agent.reach(sweep);
        let sweeps = newest - std::mem::replace(&mut sweep, newest);
        let cores: f64 = shares.values().sum();
        shares.retain(|_, share| *share >= 0.002);
        println!("{sweeps} sweeps: {cores:.2} cores, {resident} KiB a port; {shares:.3?}");
    }
    println!("at the peak: {:.2} KiB a port", per_port("VmHWM:"));
    let text = scrape(&agent);
    for line in text
        .lines()
        .filter(|line| line.starts_with("madsweep_images_dropped"))
    {
        println!("{line}");
    }
}

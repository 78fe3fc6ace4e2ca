//! A full subnet's time and memory, and what the API's clients cost the sweep.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use rig::{Preload, Process};

use crate::measure::{Runs, Sweeps, first_row, madsweep, scratch, start, threads};
use crate::running::Agent;

const FULL_PORTS: f64 = 263_424.0;

pub fn time() {
    for io in ["uring", "poll"] {
        let per_port = [(26, "100ms", 40), (56, "1s", 8)].map(|(radix, interval, count)| {
            let mut sweeps = Sweeps::default();
            for _ in 0..3 {
                sweeps.add(
                    &format!("--fabric sim:fat-tree:{radix} --io {io} --interval {interval}"),
                    count,
                )
            }
            println!(
                "fat-tree:{radix}, {io}: {} ms, and {} ms of CPU with the simulator's",
                sweeps.wall_ms, sweeps.cpu_ms
            );
            let ports = 1.5 * f64::from(radix).powi(3);
            sweeps.wall_ms.median() / ports
        });
        println!(
            "  {:.0} and {:.0} ns a port: {:.2}×",
            per_port[0] * 1e6,
            per_port[1] * 1e6,
            per_port[1] / per_port[0]
        );
    }
}

/// A line of `/proc/PID/status`, in KiB.
fn status_kib(process: &Process, label: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", process.0.id())).unwrap();
    status
        .lines()
        .find_map(|line| line.strip_prefix(label)?.trim().strip_suffix(" kB"))
        .unwrap()
        .parse()
        .unwrap()
}

pub fn memory() {
    let server = start(
        &mut madsweep(&format!(
            "sim serve fat-tree:56 --sockname {}",
            Preload::default().sockname()
        )),
        "ready",
    )
    .0;
    let simulator = status_kib(&server, "VmRSS:");
    drop(server);
    let agent = Agent::start("fat-tree:56", "600ms");
    let per_port = |label: &str| (status_kib(&agent.process, label) - simulator) / FULL_PORTS;
    for hundred in 0..5 {
        let mut sweep = 100 * hundred + 20;
        let resident = Runs::of(9, || {
            agent.reach(sweep);
            sweep += 10;
            per_port("VmRSS:")
        });
        println!("to sweep {}: {resident} KiB a port", sweep - 10);
    }
    println!(
        "at the peak: {:.2} KiB a port, besides the simulator's {:.2}",
        per_port("VmHWM:"),
        simulator / FULL_PORTS
    );
}

pub fn clients() {
    const ROUTES: [&str; 4] = [
        "traffic",
        "errors",
        "focus?select=integrity&limit=20",
        "focus?select=utilization&limit=20",
    ];
    let agent = Agent::start("fat-tree:24", "250ms");
    let sweep_thread_ms = || {
        let used = || threads(agent.process.0.id())[0].1;
        let first = agent.reach(agent.reach(5) + 1);
        let before = used();
        let last = agent.reach(first + 16);
        (used() - before) / (last - first) as f64
    };
    let mut alone = Runs::default();
    let mut busy = Runs::default();
    let mut answers = 0;
    for _ in 0..5 {
        alone.push(sweep_thread_ms());
        let done = AtomicBool::new(false);
        let client = || {
            ROUTES
                .iter()
                .cycle()
                .take_while(|_| !done.load(Ordering::Relaxed))
                .filter_map(|route| agent.get(route))
                .count()
        };
        std::thread::scope(|scope| {
            let clients: Vec<_> = (0..16).map(|_| scope.spawn(client)).collect();
            busy.push(sweep_thread_ms());
            done.store(true, Ordering::Relaxed);
            answers += clients
                .into_iter()
                .map(|client| client.join().unwrap())
                .sum::<usize>();
        });
    }
    println!(
        "the sweep's thread: {alone} ms of CPU a sweep alone, {busy} beside 16 clients ({answers} answers): {:.2}×",
        busy.over(&alone)
    );
}

/// A full subnet whose topology changes every few sweeps, with no groups and with 10,000.
pub fn groups() {
    const FLAPPING: &str = "topology = 'fat-tree:56'\n[[fault]]\nkind = 'flap'\nnode = 'cn00009 mlx5_0'\ndown = '3s'\nup = '3s'\n";
    for count in [0, 10_000] {
        let dir = scratch();
        let group = |index: u32| {
            let first = 4 * index + 1;
            format!(
                "[[group]]\nname = 'g{index}'\nhosts = 'cn[{first:05}-{:05}]'\n",
                first + 15
            )
        };
        let config: String = (0..count).map(group).collect();
        fs::write(dir.path().join("config.toml"), config).unwrap();
        fs::write(dir.path().join("fabric.toml"), FLAPPING).unwrap();
        let flags = "run --fabric sim:fabric.toml --config config.toml --interval 1s --count 40 --store store --format json";
        let report = first_row(&rig::output_of(madsweep(flags).current_dir(&dir)));
        println!("{count} groups: {report}");
    }
}

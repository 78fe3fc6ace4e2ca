//! A full subnet's time, and what the API's clients cost the sweep.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::load;
use crate::measure::{Runs, Sweeps, first_row, madsweep, scratch, threads};
use crate::running::Agent;

pub fn time() {
    for io in ["uring", "poll"] {
        let per_port = [(26, "100ms", 40), (56, "1s", 8)].map(|(radix, interval, count)| {
            let mut sweeps = Sweeps::default();
            for _ in 0..3 {
                sweeps.add(
                    &format!(
                        "--fabric sim:{} --io {io} --interval {interval}",
                        load::spec(radix)
                    ),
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

pub fn clients() {
    const ROUTES: [&str; 4] = [
        "traffic",
        "errors",
        "focus?select=integrity&limit=20",
        "focus?select=utilization&limit=20",
    ];
    let agent = Agent::start(&load::spec(24), "--interval 250ms");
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
    const FLAPPING: &str =
        "[[fault]]\nkind = 'flap'\nnode = 'cn00009 mlx5_0'\ndown = '3s'\nup = '3s'\n";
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
        fs::write(
            dir.path().join("fabric.toml"),
            load::scenario(56) + FLAPPING,
        )
        .unwrap();
        let flags = "run --fabric sim:fabric.toml --config config.toml --interval 1s --count 40 --store store --format json";
        let report = first_row(&rig::output_of(madsweep(flags).current_dir(&dir)));
        println!("{count} groups: {report}");
    }
}

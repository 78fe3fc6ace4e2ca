//! Beside OpenSM's performance manager and infiniband-diags, in turn on one fabric.

use std::fs;
use std::time::{Duration, Instant};

use agent::transport::{Endpoint, Io};
use mad_codec::pma::Block;
use rig::{Ibsim, IbsimOptions, OpenSm, Preload, output_of};

use crate::floor::Floor;
use crate::measure::{Runs, Sweeps, madsweep, scratch, start, threads, wall_ms};

const RADIX: u8 = 24;
const ROUNDS: usize = 5;

fn perfmgr_conf(window: usize, period_s: u32) -> String {
    format!(
        "sweep_interval 0\nperfmgr TRUE\nperfmgr_sweep_time_s {period_s}\nperfmgr_max_outstanding_queries {window}\nperfmgr_log_errors FALSE"
    )
}

/// The wall and CPU times of PerfMgr's sweeps. It reports neither, so a sweep is taken to be a stretch
/// in which OpenSM uses the CPU. The first two, in which it learns the devices, are left out.
fn perfmgr(opensm: &OpenSm) -> (Runs, Runs) {
    const QUIET: Duration = Duration::from_millis(400);
    let used = || threads(opensm.pid()).iter().map(|(_, ms)| ms).sum::<f64>();
    let mut last = used();
    let mut burst = || loop {
        let before = last;
        let mut began = None;
        let mut active_at = Instant::now();
        while began.is_none() || active_at.elapsed() < QUIET {
            std::thread::sleep(Duration::from_millis(5));
            let now = used();
            if now - std::mem::replace(&mut last, now) > 0.2 {
                active_at = Instant::now();
                began.get_or_insert(active_at);
            }
        }
        if last - before > 20.0 {
            return (
                (active_at - began.unwrap()).as_secs_f64() * 1e3,
                last - before,
            );
        }
    };
    let sweeps: Vec<(f64, f64)> = std::iter::repeat_with(&mut burst)
        .take(2 + ROUNDS)
        .collect();
    (
        sweeps[2..].iter().map(|sweep| sweep.0).collect(),
        sweeps[2..].iter().map(|sweep| sweep.1).collect(),
    )
}

pub fn on_ibsim() {
    let dir = scratch();
    let ibsim = Ibsim::start_with(
        &rig::fat_tree_dump(RADIX, dir.path()),
        IbsimOptions {
            without_sm: true,
            ..IbsimOptions::default()
        },
    );
    // With more than 128 outstanding it deadlocks ibsim. The fabric stays up when OpenSM ends.
    let (their_wall, their_cpu) = perfmgr(&ibsim.preload().opensm(&perfmgr_conf(128, 3)));
    println!("PerfMgr: {their_wall} ms, {their_cpu} ms of CPU");

    let endpoint = Endpoint::Ibsim {
        sockname: ibsim.sockname().to_owned(),
        host: String::new(),
    };
    let mut back_ends = [(Io::Uring, "uring"), (Io::Poll, "poll")]
        .map(|(io, name)| (io, name, Sweeps::default(), Runs::default()));
    // They take turns, since the machine's speed drifts.
    for _ in 0..ROUNDS {
        for (io, name, ours, floor) in &mut back_ends {
            let sockname = ibsim.sockname();
            ours.add(
                &format!("--fabric ibsim:{sockname} --io {name} --interval 500ms"),
                8,
            );
            let blocks = [Block::Extended, Block::Basic];
            let mut bare = Floor::new(&endpoint, *io, endpoint.default_window(), &blocks);
            floor.push(Runs::of(7, || bare.sweep_ms()).median());
        }
    }
    for (_, name, ours, floor) in back_ends {
        println!(
            "madsweep, {name}: {} ms, {} ms of CPU, {} MADs; the floor: {floor} ms",
            ours.wall_ms, ours.cpu_ms, ours.mads
        );
        println!(
            "  {:.2}× as fast as PerfMgr with {:.2} of its CPU; {:.2}× the floor's time",
            their_wall.over(&ours.wall_ms),
            ours.cpu_ms.over(&their_cpu),
            ours.wall_ms.over(&floor)
        );
    }
}

pub fn discovery() {
    let dir = scratch();
    let ibsim = Ibsim::start(&rig::fat_tree_dump(RADIX, dir.path()));
    for window in ["8", "64"] {
        let mut ours = madsweep(&format!(
            "discover --fabric ibsim:{} --smp-window {window}",
            ibsim.sockname()
        ));
        let mut theirs = ibsim.tool("ibnetdiscover");
        theirs.args(["-m", "-o", window]);
        let mut our_ms = Runs::default();
        let mut their_ms = Runs::default();
        for _ in 0..ROUNDS {
            their_ms.push(wall_ms(|| output_of(&mut theirs)));
            our_ms.push(wall_ms(|| output_of(&mut ours)));
        }
        let word_after = |text: &str, words: &str| {
            text.split(words)
                .nth(1)
                .unwrap()
                .split_whitespace()
                .next()
                .unwrap()
                .to_owned()
        };
        let their_mads = word_after(&output_of(&mut theirs), "Total MADs used:");
        let our_mads = word_after(
            &String::from_utf8_lossy(&ours.output().unwrap().stderr),
            "nodes with",
        );
        println!(
            "window {window}: ibnetdiscover {their_ms} ms and {their_mads} MADs; madsweep {our_ms} ms and {our_mads}: {:.2}× as fast",
            their_ms.over(&our_ms)
        );
    }
}

pub fn on_the_model() {
    for (service, period_s) in [("10us", 2), ("70us", 2), ("500us", 6)] {
        let dir = scratch();
        let preload = Preload::default();
        let scenario = dir.path().join("fabric.toml");
        let cache = dir.path().join("cache");
        fs::write(
            &scenario,
            format!(
                "{}[timing]\nservice_time = '{service}'\n",
                crate::load::scenario(RADIX)
            ),
        )
        .unwrap();
        let _server = start(
            madsweep(&format!("sim serve --sockname {}", preload.sockname())).arg(scenario),
            "ready",
        );

        let mut ours = Sweeps::default();
        for _ in 0..ROUNDS {
            ours.add(
                &format!("--fabric ibsim:{} --interval 300ms", preload.sockname()),
                6,
            )
        }
        println!(
            "{service} a MAD: madsweep {} ms, {} ms of CPU, {} MADs, {} lost",
            ours.wall_ms, ours.cpu_ms, ours.mads, ours.timed_out
        );

        output_of(
            preload
                .tool("ibnetdiscover")
                .args(["-o", "64", "--cache"])
                .arg(&cache),
        );
        let mut query = preload.tool("ibqueryerrors");
        query
            .args(["--data", "--counters", "--skip-sl", "--load-cache"])
            .arg(&cache);
        let theirs = Runs::of(if service == "70us" { 3 } else { 1 }, || {
            wall_ms(|| output_of(&mut query))
        });
        println!(
            "  ibqueryerrors: {theirs} ms, {:.1}× ours",
            theirs.over(&ours.wall_ms)
        );

        for window in [128, 500] {
            let opensm = preload.opensm(&perfmgr_conf(window, period_s));
            let (wall, cpu) = perfmgr(&opensm);
            let errors = opensm.log().matches("ERR 54").count();
            println!(
                "  PerfMgr, window {window}: {wall} ms, {cpu} ms of CPU, {errors} errors, {:.1}× ours",
                wall.over(&ours.wall_ms)
            );
        }
    }
}

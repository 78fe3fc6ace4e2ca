//! Verbs beside umad, in a guest whose clock counts instructions. The simulated fabric's process is left out.

use std::fs;
use std::process::Command;

use rig::{Guest, output_of};

use crate::guest::{COUNTS, idle_ms};
use crate::measure::{built, first_row, threads, wall_ms};

/// The argument with which the guest runs this program.
pub const INSIDE: &str = "verbs-in-guest";
const FEATURES: &str = "/sys/kernel/debug/sched/features";

pub fn run() {
    let this = std::env::current_exe().unwrap();
    let guest = Guest::with_scenario(&crate::load::scenario(16))
        .icount()
        .libibverbs();
    let guest = guest.program(built("madsweep")).program(&this);
    let name = this.file_name().unwrap().display();
    let script = format!("mount -t debugfs debug /sys/kernel/debug; {name} {INSIDE}");
    print!("{}", guest.run(&script));
}

/// What a run cost the guest, and what it sent.
struct Cost {
    instructions: f64,
    pma_mads: f64,
    smps: f64,
}

fn cost(flags: &str, sweeps: u32, fabric_pid: u32) -> Cost {
    let excluded_ms = || idle_ms() + threads(fabric_pid)[0].1;
    let stats = || output_of(Command::new("hca").arg("stats"));
    let mut run = Command::new("madsweep");
    let line = format!("run --interval 0 --timeout 1s --format json --count {sweeps} {flags}");
    run.args(line.split(' '));

    stats();
    let mut report = String::new();
    let before = excluded_ms();
    let ms = wall_ms(|| report = output_of(&mut run));
    let instructions = 1e6 * (ms - (excluded_ms() - before));
    assert!(first_row(&report)["mads_timed_out"] == 0, "{report}");
    let stats = stats();
    let stat = |name: &str| -> f64 {
        let value = stats.lines().find_map(|line| line.strip_prefix(name));
        value.unwrap().trim().parse().unwrap()
    };
    Cost {
        instructions,
        pma_mads: stat("pma_mads"),
        smps: stat("smps"),
    }
}

pub fn inside() {
    // The first program to ask for random bytes waits while the kernel gathers some.
    rustix::rand::getrandom(&mut [0; 8], rustix::rand::GetRandomFlags::empty()).unwrap();
    let fabric_pid = output_of(Command::new("pidof").arg("hca"));
    let fabric_pid = fabric_pid.trim().parse().unwrap();
    for feature in ["WAKEUP_PREEMPTION", "NO_WAKEUP_PREEMPTION"] {
        fs::write(FEATURES, feature).unwrap();
        let [umad, verbs] = ["umad", "verbs"].map(|fabric| {
            // SMPs take umad either way, so they are kept to a few.
            let flags = format!("--fabric {fabric} --smp-rate 2 --smp-window 64");
            let [short, long] = COUNTS.map(|count| cost(&flags, count, fabric_pid));
            let pma_mads = long.pma_mads - short.pma_mads;
            let each = (long.instructions - short.instructions) / pma_mads;
            let smps = long.smps - short.smps;
            println!(
                "{feature}, {fabric}: {each:.0} instructions for each of {pma_mads} PMA MADs, \
                 beside {smps} SMPs"
            );
            each
        });
        println!("  {:.2}×", umad / verbs);
    }
}

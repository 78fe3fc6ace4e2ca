//! Through the kernel's ib_umad, in a guest whose clock counts instructions. The simulated fabric runs
//! in the guest too, so its share is in every figure.

use std::process::Command;

use agent::transport::{Endpoint, Io};
use mad_codec::pma::Block;
use rig::{Guest, output_of};

use crate::floor::Floor;
use crate::measure::{Runs, built, first_row, mads_sent, wall_ms};

/// The argument with which the guest runs this program.
pub const INSIDE: &str = "in-guest";
const PORTS: f64 = 6144.0;
/// A run of the first count of sweeps is taken off one of the second, to leave out the start and the end.
pub const COUNTS: [u32; 2] = [3, 9];

pub fn run() {
    let this = std::env::current_exe().unwrap();
    let guest = Guest::with_scenario(&crate::load::scenario(16))
        .receive_queue(8192)
        .icount();
    let guest = guest
        .program(built("madsweep"))
        .program(&this)
        .program("strace");
    print!(
        "{}",
        guest.run(&format!("{} {INSIDE}", this.file_name().unwrap().display()))
    );
}

/// What `measure` gives for each MAD of a steady sweep. It gets the words of the command to run,
/// and also gives what that printed.
fn per_mad(flags: &str, measure: impl Fn(&[&str]) -> (f64, String)) -> f64 {
    let [(few, short_report), (more, long_report)] = COUNTS.map(|count| {
        let store = tempfile::tempdir().unwrap();
        let line = format!(
            "madsweep run --interval 0 --timeout 20s --smp-window 64 --format json {flags} --count {count} --store {}",
            store.path().display()
        );
        measure(&line.split_whitespace().collect::<Vec<_>>())
    });
    (more - few) / (mads_sent(&long_report) - mads_sent(&short_report))
}

/// How long the guest's CPU has been idle. Its clock runs on meanwhile. A wait in io_uring counts as iowait.
pub fn idle_ms() -> f64 {
    let stat = std::fs::read_to_string("/proc/stat").unwrap();
    let idle_and_iowait = stat.split_whitespace().skip(4).take(2);
    let ticks = idle_and_iowait.map(|ticks| ticks.parse::<f64>().unwrap());
    10.0 * ticks.sum::<f64>()
}

/// Of the whole guest, and so of every thread.
fn instructions(words: &[&str]) -> (f64, String) {
    let mut output = String::new();
    let idle_before = idle_ms();
    let ms = wall_ms(|| output = output_of(Command::new(words[0]).args(&words[1..])));
    let busy_ms = ms - (idle_ms() - idle_before);
    let report = first_row(&output);
    assert!(
        report["mads_timed_out"] == 0 && report["images_dropped"] == 0,
        "{report}"
    );
    (1e6 * busy_ms, output)
}

fn syscalls(words: &[&str]) -> (f64, String) {
    let output = output_of(
        Command::new("strace")
            .args(["-f", "-c", "-o", "calls"])
            .args(words),
    );
    let table = std::fs::read_to_string("calls").unwrap();
    let calls = table
        .lines()
        .last()
        .and_then(|total| total.split_whitespace().nth(3)?.parse().ok());
    (calls.unwrap(), output)
}

pub fn inside() {
    // The first program to ask for random bytes waits while the kernel gathers some.
    rustix::rand::getrandom(&mut [0; 8], rustix::rand::GetRandomFlags::empty()).unwrap();
    let [narrow, wide] = [64, 4096].map(|window| {
        let mut floor = Floor::new(&Endpoint::Host { device: None, port: None, verbs: false }, Io::Uring, window, &[Block::Extended]);
        let least = Runs::of(3, || floor.sweep_ms()).median() * 1e6 / PORTS;
        drop(floor);
        let [uring, poll] = ["uring", "poll"].map(|io| per_mad(&format!("--window {window} --io {io}"), instructions));
        println!(
            "window {window}, instructions a MAD: the floor {least:.0}; io_uring {uring:.0}, {:.2}× that; poll {poll:.0}",
            uring / least
        );
        uring
    });
    println!(
        "window 4096 costs {:.2}× window 64; {:.4} syscalls a MAD",
        wide / narrow,
        per_mad("", syscalls)
    );
}

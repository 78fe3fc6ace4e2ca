//! Through the kernel's ib_umad, in a guest whose clock counts instructions. The simulated fabric runs
//! in the guest too, so its share is in every figure.

use agent::transport::{Endpoint, Io};
use mad_codec::pma::Block;
use rig::Guest;

use crate::floor::Floor;
use crate::measure::{Runs, built, first_row};

/// The argument with which the guest runs this program.
pub const FLOOR: &str = "floor-in-guest";
const PORTS: f64 = 6144.0;

/// Prints the microseconds of a sweep.
pub fn floor(window: usize) {
    let mut floor =
        Floor::new(&Endpoint::Umad { device: None, port: None }, Io::Uring, window, &[Block::Extended]);
    println!("{}", Runs::of(3, || floor.sweep_ms()).median() * 1e3);
}

pub fn run() {
    let this = std::env::current_exe().unwrap();
    let script = format!(
        r#"
        sweep="madsweep run --interval 0 --timeout 20s --smp-window 64 --smp-rate 2 --format json"
        for window in 64 4096; do
            {} {FLOOR} $window
            for io in uring poll; do
                $sweep --count 5 --window $window --io $io --store $io$window | tr -d '\n'; echo
            done
        done
        for count in 2 6; do
            strace -f -c -o calls $sweep --count $count --store calls$count >/dev/null
            awk '/total/ {{ print $4 }}' calls
        done
        "#,
        this.file_name().unwrap().display()
    );
    let guest = Guest::new("fat-tree:16").receive_queue(8192).icount();
    let output = guest.program(built("madsweep")).program(&this).program("strace").run(&script);
    let lines: Vec<&str> = output.lines().collect();
    let per_mad = |microseconds: f64| microseconds * 1e3 / PORTS;
    let mut with_uring = Vec::new();
    for (window, lines) in [64, 4096].into_iter().zip(lines.chunks(3)) {
        let floor = per_mad(lines[0].parse().unwrap());
        let [uring, poll] = [lines[1], lines[2]].map(first_row).map(|report| {
            assert_eq!(report["mads_timed_out"], 0);
            per_mad(report["duration_us_median"].as_f64().unwrap())
        });
        println!(
            "window {window}, instructions a MAD: the floor {floor:.0}; io_uring {uring:.0}, {:.2}× that; poll {poll:.0}",
            uring / floor
        );
        with_uring.push(uring);
    }
    let [few, more] = [lines[6], lines[7]].map(|calls| calls.parse::<f64>().unwrap());
    println!(
        "window 4096 costs {:.2}× window 64; {:.4} syscalls a MAD",
        with_uring[1] / with_uring[0],
        (more - few) / 4.0 / PORTS
    );
}

//! What reading link quality costs the counter sweep of a full subnet.

use crate::measure::{first_row, madsweep, scratch};

/// A pass each 30 s is ten times the default load, and lets a run of 90 s hold three whole passes.
pub fn run() {
    let mut without = None;
    for scope in ["off", "standard", "all"] {
        let dir = scratch();
        let command = |line: &str| rig::output_of(madsweep(line).current_dir(&dir));
        let report = first_row(&command(&format!(
            "run --fabric sim:fat-tree:56 --interval 1s --count 90 --phy {scope} --phy-interval 30s \
             --store store --format json"
        )));
        let median_ms = report["duration_us_median"].as_f64().unwrap() / 1e3;
        let ratio = median_ms / *without.get_or_insert(median_ms);
        let links = command("phy --store store --format csv");
        let read = links.lines().filter(|line| line.contains(",ok,")).count();
        println!(
            "--phy {scope}: a sweep takes {median_ms:.0} ms, {ratio:.2}×; {read} ports have a BER"
        );
    }
}

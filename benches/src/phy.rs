//! What reading link quality costs the counter sweep of a full subnet.

use tempfile::TempDir;

use crate::measure::{first_row, madsweep, scratch};

/// The median sweep of a run, in milliseconds, and the directory with its store.
fn sweep_ms(flags: &str) -> (f64, TempDir) {
    let dir = scratch();
    let spec = crate::load::spec(56);
    let run = format!("run --fabric sim:{spec} --interval 1s --store store --format json {flags}");
    let report = first_row(&rig::output_of(madsweep(&run).current_dir(&dir)));
    (report["duration_us_median"].as_f64().unwrap() / 1e3, dir)
}

pub fn run() {
    println!("the start of the first pass, which reads every module too");
    for scope in ["off", "all", "off", "all"] {
        let (ms, _) = sweep_ms(&format!("--count 30 --phy {scope}"));
        println!("  --phy {scope}: a sweep takes {ms:.0} ms");
    }
    println!("three whole passes, at ten times the default pace");
    for scope in ["off", "standard", "all"] {
        let (ms, dir) = sweep_ms(&format!("--count 90 --phy {scope} --phy-interval 30s"));
        let links = rig::output_of(madsweep("phy --store store --format csv").current_dir(&dir));
        let read = links.lines().filter(|line| line.contains(",ok,")).count();
        println!("  --phy {scope}: a sweep takes {ms:.0} ms, and {read} ports have a BER");
    }
}

//! The simulated fabric that the benchmarks sweep, and stores of it.

use std::path::Path;

use agent::SECOND;
use agent::sweep::Settings;
use analyzers::jobs::Job;
use jiff::Timestamp;
use model::tables::JOBS;
use rig::output_of;
use rig::virtual_time::Bench;
use store::Writer;

use crate::measure::madsweep;

/// The scenario of a fat tree on which 30% of the links are idle, and the others far from even.
pub fn scenario(radix: u8) -> String {
    format!(
        "topology = 'fat-tree:{radix}'\ntraffic = {{ level = 0.1, idle = 0.3, uneven = true }}\n"
    )
}

/// What `sim:` takes for that scenario.
pub fn spec(radix: u8) -> String {
    let path = format!("{}/fat-tree-{radix}.toml", env!("CARGO_TARGET_TMPDIR"));
    std::fs::write(&path, scenario(radix)).unwrap();
    path
}

/// A sweeper in virtual time. One link goes down, as some always has on a real fabric.
pub fn sweeper(radix: u8, seconds: u64) -> Bench {
    let settings = Settings {
        interval: seconds * SECOND,
        smp_rate: 2,
        ..Settings::default()
    };
    let fault = "fault = [{ kind = 'link-down', node = 'cn00009 mlx5_0', at = '2s' }]";
    Bench::with(&format!("{}{fault}", scenario(radix)), settings)
}

/// Stores `sweeps` sweeps in `dir/store`. `jobs` gives the rows up to each sweep.
pub fn record(
    dir: &Path,
    radix: u8,
    seconds: u64,
    sweeps: u64,
    mut jobs: impl FnMut(Timestamp) -> Vec<Job>,
) {
    let mut bench = sweeper(radix, seconds);
    let mut writer = Writer::open(&dir.join("store"), "default").unwrap();
    for sweep in 1..=sweeps {
        let image = bench.sweep();
        let rows = Job::rows(&jobs(image.info.started));
        writer.tables().append(&JOBS, rows).unwrap();
        writer.append(&image).unwrap();
        if (sweep * seconds).is_multiple_of(60) {
            writer.commit().unwrap();
        }
    }
    writer.close().unwrap();
}

pub fn compact(dir: &Path, flags: &str) {
    output_of(madsweep(&format!("store compact --store store {flags}")).current_dir(dir));
}

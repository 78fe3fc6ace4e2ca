//! Every parser of what users write.

use std::hint::black_box;
use std::sync::LazyLock;
use std::time::Duration;

use agent::guid_file;
use agent::keys::cache;
use analyzers::jobs::{Placement, read_sheet, squeue};
use analyzers::topology::plan::Plan;
use analyzers::{Definitions, HostList, PortTables};
use jiff::tz::TimeZone;
use model::{At, PortKey, Topology};
use rig::virtual_time::Bench;
use sim::{Fabric, Scenario};

static TOPOLOGY: LazyLock<Topology> =
    LazyLock::new(|| Topology::clone(&Bench::new("topology = 'fat-tree:2'").discover()));

/// Gives `input` to each parser, uses the results, and names the parsers that accepted it.
pub fn files(input: &[u8]) -> Vec<&'static str> {
    let text = &*String::from_utf8_lossy(input);
    // With the topology given, the input cannot name a file to read.
    let scenario = Scenario::from_toml(&format!("topology = 'fat-tree:2'\n{text}")).ok();
    black_box((cache::neighbors(text).is_ok(), cache::lids(text).is_ok()));
    let verdicts = [
        ("dump", dump(input).map(simulate)),
        ("scenario", scenario.map(simulate)),
        ("definitions", toml::from_str(text).ok().map(define)),
        (
            "hosts",
            text.parse::<HostList>()
                .ok()
                .map(|hosts| _ = black_box(hosts.matches(text))),
        ),
        (
            "at",
            text.parse::<At>()
                .ok()
                .map(|at| assert_eq!(at.to_string().parse(), Ok(at))),
        ),
        (
            "names",
            guid_file::names(text).problems.is_empty().then_some(()),
        ),
        ("plan", plan(text)),
        ("jobs", jobs(text)),
        ("keys", cache::m_keys(text).ok().map(drop)),
    ];
    verdicts
        .into_iter()
        .filter_map(|(parser, accepted)| accepted.map(|()| parser))
        .collect()
}

fn dump(input: &[u8]) -> Option<Scenario> {
    let file = tempfile::NamedTempFile::new().expect("there is a directory for temporary files");
    std::fs::write(&file, input).expect("it has room");
    Scenario::load(&file.path().to_string_lossy()).ok()
}

fn plan(text: &str) -> Option<()> {
    let mut plan = Plan::default();
    plan.add_sheet("plan", text).ok()?;
    black_box(plan.check(&TOPOLOGY).table());
    Some(())
}

fn jobs(text: &str) -> Option<()> {
    black_box(squeue::parse(text, "#").is_ok());
    let jobs = read_sheet(text, &TimeZone::UTC).ok()?;
    black_box(Placement::new(jobs));
    Some(())
}

fn simulate(scenario: Scenario) {
    let mut fabric = Fabric::new(&scenario);
    fabric.advance(Duration::from_secs(10));
    black_box(fabric.ports());
}

fn define(definitions: Definitions) {
    struct Tables;
    impl PortTables for Tables {
        fn pkeys(&self, _: PortKey) -> Option<&[u16]> {
            Some(&[0xffff, 0x0010])
        }

        fn vl_mask(&self, _: PortKey, _: &[u8]) -> Option<u32> {
            Some(0b110)
        }
    }
    black_box(definitions.resolve(&TOPOLOGY, &Tables));
}

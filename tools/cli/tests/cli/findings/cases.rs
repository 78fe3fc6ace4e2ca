//! Small fabrics with faults that are easy to miss or to blame on the wrong thing. They are swept in
//! virtual time, and each is diagnosed both from its recorded findings and from its samples alone.

use std::ops::Range;
use std::process::Command;

use agent::MILLISECOND;
use agent::sweep::Settings;
use rig::virtual_time::Bench;
use serde_json::Value;
use server::Watcher;
use store::{Policy, Writer, maintain};
use tempfile::TempDir;

use super::{case, summary};
use crate::common::{fails, madsweep, rows, succeeds};

struct Stores(TempDir);

impl Stores {
    fn of(name: &str) -> Stores {
        Stores::swept(&case(name), 22, 0..22)
    }

    /// The store `recorded` has a detector for the sweeps in `watched`, and `samples` has none.
    fn swept(scenario: &str, sweeps: usize, watched: Range<usize>) -> Stores {
        let settings = Settings {
            interval: 500 * MILLISECOND,
            ..Settings::default()
        };
        let mut bench = Bench::with(scenario, settings);
        let dir = TempDir::new().unwrap();
        let open = |name: &str| Writer::open(&dir.path().join(name), "default").unwrap();
        let mut writers = [open("recorded"), open("samples")];
        let watcher = Watcher::new(writers[0].tables());
        for sweep in 0..sweeps {
            let image = bench.sweep();
            if watched.contains(&sweep) {
                watcher.observe(&image, Default::default());
            }
            for writer in &mut writers {
                writer.append(&image).unwrap();
            }
        }
        watcher.finish();
        for writer in writers {
            writer.close().unwrap();
        }
        Stores(dir)
    }

    fn command(&self, store: &str, words: &str) -> Command {
        let mut command = madsweep(words.split_whitespace());
        command.args(["--store", store]).current_dir(&self.0);
        command.env("TZ", "UTC");
        command
    }

    /// The findings, on which the two stores must agree.
    #[track_caller]
    fn diagnose(&self, flags: &str) -> Vec<Value> {
        let words = format!("diagnose {flags}");
        let recorded = rows(&mut self.command("recorded", &words));
        assert_eq!(recorded, rows(&mut self.command("samples", &words)));
        recorded
    }

    fn prose(&self, flags: &str) -> String {
        let prose = succeeds(&mut self.command("recorded", &format!("diagnose {flags}")));
        prose.split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

#[test]
fn links_in_init_are_named_and_follow_from_the_missing_manager() {
    let findings = Stores::of("stuck-in-init").diagnose("");
    assert_eq!(
        summary(&findings),
        [
            "no-subnet-manager open admin mlx5_0",
            "inactive-link open leaf1"
        ]
    );
    assert_eq!(findings[0]["severity"], "critical");
    assert_eq!(findings[1]["cause"], findings[0]["id"]);

    let stores = Stores::of("no-manager");
    assert_eq!(
        summary(&stores.diagnose("")),
        [
            "no-subnet-manager open cn00001 mlx5_0",
            "inactive-link open leaf-01-01",
            "inactive-link open leaf-03-00"
        ]
    );
    let mut health = stores.command("recorded", "health --at 22 --hosts cn00001,cn00050");
    let output = health.args(["--format", "json"]).output().unwrap();
    let hosts: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(3));
    assert_eq!(hosts[0]["host"], "cn00050");
    assert_eq!(hosts[1]["verdict"], "healthy");
}

#[test]
fn discards_a_burst_and_errors_from_before_the_start_are_named() {
    let stores = Stores::of("loss-and-bursts");
    let findings = stores.diagnose("");
    assert_eq!(
        summary(&findings),
        [
            "bad-cable open leaf-01-01",
            "packet-loss open leaf-02-01",
            "past-errors open leaf-03-01"
        ]
    );
    let cable = &findings[0];
    assert_eq!(cable["count"], 40_000);
    assert_eq!(cable["threshold"], 1e-14);
    assert_eq!(findings[2]["count"], 50_000);
    let guid = cable["guid"].as_str().unwrap();
    let ticket = format!(
        "At leaf-01-01: GUID {guid}, port 6, LID {} Peer spine-01-01: GUID {}, port 2, LID {} \
         Disable ibportstate -G {guid} 6 disable",
        cable["lid"],
        cable["peer_guid"].as_str().unwrap(),
        cable["peer_lid"],
    );
    assert!(stores.prose("").contains(&ticket), "{}", stores.prose(""));
}

#[test]
fn findings_stay_open_after_their_counters_stick() {
    let stores = Stores::swept(&case("stuck-counters"), 360, 0..360);
    let findings = stores.diagnose("");
    let open = summary(&findings);
    for expected in ["bad-cable open leaf-01-00", "congestion open leaf-02-00"] {
        assert!(open.iter().any(|line| line == expected), "{open:?}");
    }
    let prose = stores.prose("");
    assert!(prose.contains("not yet known to be repaired"), "{prose}");
    assert!(
        prose.contains("a transmit wait that is missing, stuck"),
        "{prose}"
    );
    let jam = findings
        .iter()
        .find(|of| of["name"] == "leaf-02-00")
        .unwrap();
    assert!(jam["source_names"].as_str().unwrap().starts_with("cn000"));
    assert!(!jam["victim_names"].as_str().unwrap().contains("cn000"));
}

#[test]
fn an_outage_that_ended_is_listed_with_its_start_and_end() {
    let stores = Stores::of("past-outage");
    let findings = stores.diagnose("");
    assert_eq!(summary(&findings), ["down-link closed leaf-00-02"]);
    let second = |column: &str| {
        let time: jiff::Timestamp = findings[0][column].as_str().unwrap().parse().unwrap();
        time.as_second() % 60
    };
    assert!((1..=2).contains(&second("since")), "{findings:?}");
    assert!((6..=7).contains(&second("until")), "{findings:?}");
    assert!((7..=9).contains(&second("closed")), "{findings:?}");
    assert_eq!(
        summary(&stores.diagnose("--until 10")),
        ["down-link open leaf-00-02"]
    );
    assert_eq!(stores.diagnose("--since 21"), [Value::Null; 0]);
}

#[test]
fn reboots_are_not_blamed_on_the_cable() {
    let findings = Stores::of("reboots-as-flaps").diagnose("");
    let is_excused =
        |finding: &Value| finding["kind"] == "silent-node" && finding["state"] == "closed";
    assert!(findings.iter().all(is_excused), "{findings:#?}");
}

#[test]
fn hosts_select_findings_and_change_no_cause() {
    let stores = Stores::of("slow-core");
    let all = stores.diagnose("");
    assert_eq!(summary(&all), ["slow-link open spine-01-01"]);
    assert_eq!(stores.diagnose("--hosts cn[00001-00016]"), all);
}

#[test]
fn hosts_that_match_nothing_are_named() {
    let stores = Stores::of("hosts-unmatched");
    let prose = stores.prose("--hosts cn[01-03]");
    assert!(
        prose.contains("Note: no adapter's name begins with cn02, cn03."),
        "{prose}"
    );
    assert!(
        !stores
            .prose("--hosts cn01.example.org")
            .contains("no adapter")
    );
    let told = fails(&mut stores.command("recorded", "diagnose --hosts cn02"), 1);
    assert!(told.contains("begins with cn02"), "{told}");
}

#[test]
fn a_name_that_several_nodes_share_comes_with_its_guid() {
    let prose = Stores::of("same-names").prose("");
    for (number, guid) in [(1, "0x0002c90300b00000"), (2, "0x0002c90300b00100")] {
        let heading =
            format!("{number}. Slow link: Quantum-2 Mellanox Technologies ({guid}) port 8");
        assert!(prose.contains(&heading), "{prose}");
    }
    assert_eq!(
        prose.matches("Technologies").count(),
        prose.matches("Technologies (0x").count()
    );
}

#[test]
fn a_calm_fabric_is_under_the_congestion_threshold() {
    let stores = Stores::of("calm");
    let scopes = rows(&mut stores.command("recorded", "pa errors"));
    assert_eq!(scopes[0]["ports"], 768);
    assert_eq!(scopes[0]["congestion_bucket_4"], 0);
    assert_eq!(stores.diagnose(""), [Value::Null; 0]);
}

#[test]
fn a_store_that_was_begun_without_findings_gives_each_fault_once() {
    let scenario = case("past-outage")
        + "[[fault]]\nkind = 'link-down'\nnode = 'leaf-05-02'\nport = 6\nat = '3s'\n";
    let stores = Stores::swept(&scenario, 40, 25..40);
    let whole = rows(&mut stores.command("recorded", "diagnose --since 1"));
    let from_samples = rows(&mut stores.command("samples", "diagnose"));
    assert_eq!(
        summary(&whole),
        ["down-link open leaf-05-02", "down-link closed leaf-00-02"]
    );
    assert_eq!(whole[0]["since"], from_samples[0]["since"]);
    assert!(stores.prose("").contains("with an earlier --since"));
}

#[test]
fn findings_outlive_the_sweeps_and_an_answer_from_rollups_says_so() {
    let stores = Stores::swept(&case("past-outage"), 300, 0..300);
    let before = stores.diagnose("");
    let mut policy = Policy::new("1h".parse().unwrap(), vec!["1m".parse().unwrap()]).unwrap();
    policy.eager = true;
    for store in ["recorded", "samples"] {
        let now = "2026-03-03T00:00Z".parse().unwrap();
        let dir = stores.0.path().join(store);
        maintain(&dir, "default", &policy, now, &false.into()).unwrap();
    }
    assert_eq!(rows(&mut stores.command("recorded", "diagnose")), before);
    let prose = succeeds(&mut stores.command("samples", "diagnose"));
    assert!(prose.contains("has only rollups of 60 s left"), "{prose}");
}

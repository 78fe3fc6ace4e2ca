//! Two agents, `a` and `b`, on one simulated fabric.

use crate::common;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;
use std::time::Duration;

use common::{Running, fails, madsweep, rows, succeeds};
use jiff::Timestamp;
use mad_codec::Counter;
use model::Image;
use rig::wait_until;
use rustix::process::Signal;
use store::Reader;
use tempfile::TempDir;

/// Slow enough that no stall of a loaded machine looks like silence.
const PACE: &str = "--interval 1s";

struct Site {
    dir: TempDir,
    sockname: String,
    /// Agents must come back at the same address, so each site has one of its own.
    host: Ipv4Addr,
    _simulator: Running,
}

impl Site {
    fn new() -> Site {
        let dir = TempDir::new().unwrap();
        let sockname = format!("standby{}", dir.path().file_name().unwrap().display());
        let mut simulator = Running::start(&mut madsweep([
            "sim",
            "serve",
            "fat-tree:4",
            "--sockname",
            &sockname,
        ]));
        simulator.wait_for("ready");
        let host = Ipv4Addr::new(
            127,
            fastrand::u8(1..),
            fastrand::u8(..),
            fastrand::u8(1..255),
        );
        Site {
            dir,
            sockname,
            host,
            _simulator: simulator,
        }
    }

    fn address(&self, agent: &str) -> String {
        format!("{}:{}", self.host, if agent == "a" { 9315 } else { 9316 })
    }

    fn command(&self, words: &str) -> Command {
        let mut command = madsweep(words.split_whitespace());
        command
            .current_dir(&self.dir)
            .env("STATE_DIRECTORY", self.dir.path())
            .env_remove("MADSWEEP_TOKEN");
        command
    }

    fn run(&self, agent: &str, flags: &str) -> Command {
        let fabric = if flags.contains("--fabric") {
            String::new()
        } else {
            format!("--fabric ibsim:{}", self.sockname)
        };
        self.command(&format!(
            "run {fabric} --listen {} --read-token-file {agent}-token {flags}",
            self.address(agent)
        ))
    }

    fn primary(&self, flags: &str) -> Running {
        let mut agent = Running::start(&mut self.run("a", flags));
        agent.wait_for("listening on");
        agent
    }

    fn standby(&self, agent: &str, flags: &str) -> Running {
        let other = if agent == "a" { "b" } else { "a" };
        Running::start(&mut self.run(
            agent,
            &format!(
                "--store {agent} --standby-of {} {flags}",
                self.address(other)
            ),
        ))
    }

    /// A few quick sweeps into an agent's store.
    fn record(&self, agent: &str, count: u32) {
        succeeds(&mut self.run(
            agent,
            &format!("--store {agent} --interval 20ms --count {count}"),
        ));
    }

    fn ask(&self, agent: &str, query: &str) -> Command {
        self.command(&format!("pa {query} --agent {}", self.address(agent)))
    }

    /// The id and the epoch of an agent's newest sweep, once that is `sweep` or later.
    fn reaches(&self, agent: &str, sweep: u64) -> (u64, u64) {
        let mut newest = None;
        wait_until("the agent has the sweep", || {
            let output = self
                .ask(agent, "image --format json")
                .output()
                .unwrap()
                .stdout;
            let row = &serde_json::from_slice::<serde_json::Value>(&output).unwrap_or_default()[0];
            newest = row["sweep"].as_u64().zip(row["epoch"].as_u64());
            newest.is_some_and(|(id, _)| id >= sweep)
        });
        newest.unwrap()
    }

    fn scrape(&self, agent: &str) -> String {
        let http: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
        let url = format!("http://{}/metrics", self.address(agent));
        http.get(url)
            .call()
            .unwrap()
            .body_mut()
            .read_to_string()
            .unwrap()
    }

    /// The value of a metric that has one series.
    fn metric(&self, agent: &str, name: &str) -> Option<u64> {
        let text = self.scrape(agent);
        let line = text
            .lines()
            .find(|line| line.starts_with(&format!("{name}{{")))?;
        line.rsplit(' ').next()?.parse().ok()
    }

    fn is_healthy(&self, agent: &str) -> bool {
        let http: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
        http.get(format!("http://{}/healthz", self.address(agent)))
            .call()
            .is_ok()
    }

    fn images(&self, agent: &str) -> (Reader, Vec<Image>) {
        let reader = Reader::open(&self.dir.path().join(agent), None).unwrap();
        let images = reader
            .span(Timestamp::MIN, Timestamp::MAX)
            .map(Result::unwrap)
            .collect();
        (reader, images)
    }

    /// Each stored sweep's id and epoch.
    fn sweeps(&self, agent: &str) -> Vec<(u64, u64)> {
        self.images(agent)
            .1
            .iter()
            .map(|image| (image.info.id, image.info.epoch))
            .collect()
    }

    /// A run stores the raw counters of its first sweep as the fabric gave them. So after one more run, the
    /// deltas must add up to the difference between the store's two ends.
    fn assert_sums_intact(&self, agent: &str) {
        self.record(agent, 1);
        succeeds(&mut self.command(&format!("store verify --store {agent}")));
        let (reader, images) = self.images(agent);
        assert!(images.is_sorted_by(|a, b| a.info.id < b.info.id && a.info.epoch <= b.info.epoch));
        let [first, last] = [0, images.len() - 1].map(|at| reader.readings(&images[at]).unwrap());
        assert_eq!(first.ports.len(), 96);
        for row in 0..96 {
            let words = last.get(row, Counter::XmitBytes).unwrap()
                - first.get(row, Counter::XmitBytes).unwrap();
            let stored: i64 = images
                .iter()
                .filter_map(|image| image.samples.delta(row, Counter::XmitBytes))
                .sum();
            assert!(
                words > 0 && stored as u64 == 4 * words,
                "row {row} of {agent}: {stored} for {words} words"
            );
        }
    }
}

#[track_caller]
fn stop(agent: &mut Running) {
    assert!(agent.terminate().success(), "{}", agent.output());
}

#[track_caller]
fn stop_following(standby: &mut Running) {
    stop(standby);
    assert!(
        !standby.output().contains("taking over"),
        "{}",
        standby.output()
    );
}

#[test]
fn the_sums_survive_a_failover_and_the_manuals_handback() {
    let site = Site::new();
    site.record("a", 5);
    let a = site.primary(&format!("--store a {PACE}"));
    site.reaches("a", 7);
    let mut b = site.standby("b", &format!("--primary-token-file a-token {PACE}"));
    b.wait_for("following");
    // The first live interval starts in a copied file, so the wall clock times it, a microsecond apart.
    let (live, _) = site.reaches("b", site.reaches("b", 8).0 + 1);
    for sweep in [3, live] {
        let [ours, theirs] =
            ["a", "b"].map(|agent| rows(&mut site.ask(agent, &format!("traffic --at {sweep}"))));
        assert_eq!(ours, theirs);
    }
    assert!(
        site.scrape("a").contains("hw_network_io") && !site.scrape("b").contains("hw_network_io")
    );

    drop(a);
    b.wait_for("taking over");
    let (own, epoch) = site.reaches("b", site.reaches("b", 0).0 + 2);
    assert!(epoch == 1 && site.scrape("b").contains("hw_network_io"));
    stop(&mut b);
    let (ids, epochs): (Vec<u64>, Vec<u64>) = site.sweeps("b").into_iter().unzip();
    // The primary may have died with a sweep that it had not handed on.
    assert!(
        ids.starts_with(&Vec::from_iter(1..=live)) && ids.len() as u64 + 1 >= own,
        "{ids:?}"
    );
    assert_eq!((epochs[0], epochs[ids.len() - 1]), (0, 1));

    let mut b = site.standby("b", &format!("--primary-token-file a-token {PACE}"));
    b.wait_for("going on under epoch 1");
    assert_eq!(site.reaches("b", own + 1).1, 1);

    let mut a = site.standby("a", &format!("--primary-token-file b-token {PACE}"));
    a.wait_for("following");
    stop(&mut b);
    a.wait_for("under epoch 2");
    let mut b = site.standby("b", &format!("--primary-token-file a-token {PACE}"));
    b.wait_for("following");
    assert_eq!(site.reaches("b", 0).1, 2);
    stop_following(&mut b);
    stop(&mut a);
    assert!(
        ids.iter()
            .all(|id| site.sweeps("a").iter().any(|(has, _)| has == id))
    );
    for agent in ["a", "b"] {
        site.assert_sums_intact(agent);
    }
}

#[test]
fn a_standby_that_was_away_gets_each_sweep_once_though_the_primary_lost_some() {
    let site = Site::new();
    site.record("a", 3);
    let a = site.primary(&format!("--store a {PACE}"));
    let mut b = site.standby("b", "");
    b.wait_for("following");
    site.reaches("b", site.reaches("b", 0).0 + 2);
    stop_following(&mut b);
    drop(a);
    assert!(
        site.sweeps("a").last() < site.sweeps("b").last(),
        "the standby has more than was committed"
    );

    for _both_with_and_without_a_shared_sweep in 0..2 {
        site.record("a", 4);
        let mut a = site.primary(&format!("--store a {PACE}"));
        let mut b = site.standby("b", "");
        b.wait_for("following");
        // Its own stall is not the primary's silence.
        b.signal(Signal::STOP);
        let (newest, _) = site.reaches("a", site.reaches("a", 0).0 + 3);
        b.signal(Signal::CONT);
        site.reaches("b", newest);
        stop_following(&mut b);
        stop(&mut a);
        let copied = site.sweeps("b");
        assert!(
            site.sweeps("a")
                .iter()
                .all(|sweep| sweep.0 > newest || copied.contains(sweep)),
            "{copied:?}"
        );
    }
    site.assert_sums_intact("b");
}

#[test]
fn a_standby_waits_for_its_first_primary_and_follows_ids_that_start_again() {
    let site = Site::new();
    let mut b = site.standby("b", "--interval 0");
    b.wait_for("nothing to continue");
    std::thread::sleep(Duration::from_millis(1500));
    for sweep in 1..=3 {
        let _a = site.primary("--interval 1m");
        assert_eq!(site.reaches("b", sweep), (sweep, 0));
    }
    stop_following(&mut b);
    site.assert_sums_intact("b");

    // With history, it does not wait.
    succeeds(&mut site.run(
        "b",
        &format!(
            "--store b --standby-of {} --interval 0 --count 1",
            site.address("a")
        ),
    ));
    assert_eq!(site.sweeps("b").last(), Some(&(5, 1)));
}

/// Leaves two sweepers' stores.
fn hang_and_return(site: &Site) {
    let mut a = site.primary(&format!("--store a {PACE}"));
    let mut b = site.standby("b", PACE);
    b.wait_for("following");
    a.signal(Signal::STOP);
    b.wait_for("taking over");
    a.signal(Signal::CONT);
    let sweep = site.reaches("b", 0).0 + 2;
    assert_eq!(["a", "b"].map(|agent| site.reaches(agent, sweep).1), [0, 1]);
    a.wait_for("this one under epoch 0 and another under epoch 1");
    b.wait_for("this one under epoch 1 and another under epoch 0");
    assert_eq!(
        ["a", "b"].map(|agent| site.metric(agent, "madsweep_epoch")),
        [Some(0), Some(1)]
    );
    assert_eq!(
        ["a", "b"].map(|agent| site.metric(agent, "madsweep_rival_sweepers")),
        [Some(1); 2]
    );
    assert_eq!(
        ["a", "b"].map(|agent| site.is_healthy(agent)),
        [false, true]
    );
    stop(&mut b);
    let mut b = site.standby("b", PACE);
    b.wait_for("epoch 0, which is over");
    assert_eq!(site.reaches("b", 0).1, 1);
    [&mut a, &mut b].into_iter().for_each(stop);
}

#[test]
fn a_primary_that_hangs_and_returns_is_told_apart() {
    let site = Site::new();
    hang_and_return(&site);
    for agent in ["a", "b"] {
        site.assert_sums_intact(agent);
    }
}

/// Leaves `a` sweeping under epoch 1, and `b` following it. Each names the other.
fn pair(site: &Site) -> [Running; 2] {
    site.record("a", 2);
    let mut a = site.standby("a", PACE);
    a.wait_for("under epoch 1");
    let mut b = site.standby("b", PACE);
    b.wait_for("following");
    [a, b]
}

#[test]
fn a_sweeper_that_meets_a_higher_epoch_stands_down_follows_and_can_take_over_again() {
    let site = Site::new();
    let [mut a, mut b] = pair(&site);
    a.signal(Signal::STOP);
    b.wait_for("under epoch 2");
    site.reaches("b", site.reaches("b", 0).0 + 1);
    a.signal(Signal::CONT);
    a.wait_for("standing down");
    let joined = a.wait_for("following");
    assert!(!joined.contains("here"), "the ids differ: {joined}");
    assert_eq!(site.reaches("a", site.reaches("b", 0).0 + 1).1, 2);
    assert!(!site.scrape("a").contains("hw_network_io"));
    assert_eq!(
        ["a", "b"].map(|agent| site.metric(agent, "madsweep_epoch")),
        [None, Some(2)]
    );
    wait_until("the conflict is over", || {
        site.metric("b", "madsweep_rival_sweepers") == Some(0)
    });
    assert!(site.is_healthy("a") && site.is_healthy("b"));

    stop(&mut b);
    a.wait_for("under epoch 3");
    wait_until("it exports again", || {
        site.metric("a", "madsweep_epoch") == Some(3)
    });
    stop(&mut a);
    assert!(!b.output().contains("standing down"), "{}", b.output());
    for agent in ["a", "b"] {
        site.assert_sums_intact(agent);
    }
}

#[test]
fn a_missed_probe_at_a_restart_does_not_decide_who_sweeps() {
    let site = Site::new();
    let [mut a, mut b] = pair(&site);
    stop(&mut a);
    b.wait_for("under epoch 2");
    b.signal(Signal::STOP);
    let mut a = site.standby("a", PACE);
    a.wait_for("going on under epoch 1");
    // Its ids get far ahead of the other's.
    site.reaches("a", site.reaches("a", 0).0 + 9);
    b.signal(Signal::CONT);
    a.wait_for("standing down");
    a.wait_for("following");
    assert_eq!(site.reaches("a", site.reaches("a", 0).0 + 2).1, 2);
    stop_following(&mut a);
    stop(&mut b);
    for agent in ["a", "b"] {
        site.assert_sums_intact(agent);
    }
}

#[test]
#[ignore = "needs duckdb"]
fn the_manuals_query_shows_two_sweepers() {
    let site = Site::new();
    hang_and_return(&site);
    let query = include_str!("../../../../docs/standby.md")
        .split("```sql")
        .nth(1)
        .unwrap()
        .split(';')
        .next()
        .unwrap();
    let script = "import duckdb, sys; print(duckdb.sql(sys.argv[1]).fetchall())";
    let overlaps = format!(
        "WITH t AS ({query}) SELECT x.epoch, y.epoch FROM t x, t y WHERE x.since < y.since AND y.since < x.until"
    );
    let shown = succeeds(
        Command::new("python3")
            .args(["-c", script, &overlaps])
            .current_dir(&site.dir),
    );
    assert_eq!(shown.trim(), "[(0, 1)]");
}

#[test]
#[ignore = "needs strace"]
fn the_first_pma_request_comes_after_the_takeover() {
    let site = Site::new();
    let a = site.primary(PACE);
    let inner = site.run(
        "b",
        &format!(
            "--store b --standby-of {} --io poll --count 1",
            site.address("a")
        ),
    );
    let mut traced = Command::new("strace");
    traced.args("-o trace -x -s 200 -e trace=write,writev,%network".split(' '));
    traced
        .arg(inner.get_program())
        .args(inner.get_args())
        .args(["--token-file", "token"]);
    let mut b = Running::start(traced.current_dir(&site.dir));
    b.wait_for("following");
    site.reaches("b", site.reaches("b", 0).0 + 1);
    drop(a);
    assert!(b.wait().success());
    let trace = fs::read_to_string(site.dir.path().join("trace")).unwrap();
    let (before, after) = trace.split_once("taking over").unwrap();
    // The first four bytes of a Get: base version, class, class version and method.
    let smp = r"\x01\x81\x01\x01";
    let pma = r"\x01\x04\x01\x01";
    assert!(before.contains(smp) && !before.contains(pma) && after.contains(pma));
}

#[test]
fn a_slow_discovery_is_not_silence_and_a_lost_link_is() {
    let site = Site::new();
    let scenario = |name: &str, text: &str| {
        fs::write(
            site.dir.path().join(name),
            format!("topology = 'fat-tree:4'\n{text}"),
        )
        .unwrap()
    };
    scenario("slow.toml", "[timing]\nservice_time = '2s'");
    scenario(
        "cut.toml",
        "[[fault]]\nkind = 'link-down'\nnode = 'cn00001 mlx5_0'\nat = '1s'",
    );
    site.record("b", 1);
    let a = site.primary(&format!("--fabric sim:slow.toml --timeout 10s {PACE}"));
    let mut b = site.standby("b", "--interval 0");
    b.wait_for("standing by");
    std::thread::sleep(Duration::from_secs(3));
    stop_following(&mut b);
    drop(a);

    let mut a = site.primary("--fabric sim:cut.toml --interval 100ms");
    site.standby("b", "").wait_for("taking over");
    a.wait_for("the local port is down");
    stop(&mut a);
}

#[test]
fn the_wrong_primary_is_an_error_and_never_a_takeover() {
    let site = Site::new();
    site.record("b", 1);
    let _a = site.primary("--interval 1m");
    let later = TcpListener::bind("127.0.0.1:0").unwrap();
    let a = site.address("a");
    let later_address = later.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in later.incoming().map(Result::unwrap) {
            BufReader::new(&stream)
                .lines()
                .find(|line| line.as_ref().unwrap().is_empty());
            write!(
                stream,
                "HTTP/1.1 200 OK\r\nContent-Length: 12\r\n\r\n{{\"format\":9}}"
            )
            .unwrap();
        }
    });
    // Under this spelling of its address, the primary asks for a token even on loopback.
    let spelled = format!("{}:9315", site.host.to_bits());
    let cases = [
        (
            format!("--store b --standby-of {a} --name west"),
            1,
            "give both the same --name",
        ),
        (
            format!("--store b --standby-of {spelled} --primary-token-file b-token"),
            1,
            "--primary-token-file",
        ),
        (
            format!("--store b --standby-of {later_address}"),
            1,
            "format 9",
        ),
        (
            format!("--store b --standby-of {a}/elsewhere"),
            1,
            "check the URL",
        ),
        (
            format!(
                "--store b --standby-of {a} --fabric sim:{}",
                rig::quirks().display()
            ),
            1,
            "none of this one's nodes",
        ),
        (format!("--standby-of {a}"), 2, "add --store"),
        (
            "--store b --standby-of ftp://a".to_owned(),
            2,
            "not an agent's URL",
        ),
    ];
    for (flags, status, expected) in cases {
        let said = fails(&mut site.run("b", &flags), status);
        assert!(said.contains(expected), "{flags}: {said}");
    }
    assert_eq!(site.sweeps("b"), [(1, 0)]);
    let flags = format!("--store b --standby-of {spelled} --primary-token-file a-token");
    Running::start(&mut site.run("b", &flags)).wait_for("following");
}

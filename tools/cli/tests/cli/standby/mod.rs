//! Two agents, `a` and `b`, on one simulated fabric.

mod site;

use crate::common;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::time::Duration;

use common::{Running, fails, rows, succeeds};
use rig::wait_until;
use rustix::process::Signal;

use site::{PACE, Site};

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
    let query = include_str!("../../../../../docs/standby.md")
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

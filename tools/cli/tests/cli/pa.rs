//! `madsweep pa`, against a running agent and against its store.

use crate::common;
use crate::pa_agent;

use std::process::Command;

use common::{fails, madsweep, rows, succeeds};
use pa_agent::{Agent, CONFIG, number};
use rig::wait_until;
use rustix::process::Signal;
use serde_json::Value;

#[test]
fn the_store_and_the_agent_give_equal_answers() {
    let queries = [
        "image",
        "groups",
        "vfs",
        "traffic",
        "traffic --group rack",
        "traffic --vf default",
        "errors",
        "errors --group HFIs",
        "ports --group rack",
        "ports --vf default",
        "nodes --start 3 --limit 9",
        "links",
        "links --node leaf-01-01 --port 2",
        "focus utilization",
        "focus utilization-low --group SWs",
        "focus packet-rate --vf default",
        "focus integrity --limit 3",
        "focus congestion",
        "focus xmit_bytes",
        "focus no-response",
        "focus vf-utilization --vf default",
        "filter integrity>0 utilization>=500 --any",
        "counters",
        "counters --mode raw",
        "counters --mode raw --node leaf-01-01 --port 1",
        "counters --vf default --limit 2",
    ];
    let mut agent = Agent::start();
    wait_until("the P_Key tables are read", || {
        number(&agent.row("vfs"), "ports") == 96
    });
    assert_eq!(number(&agent.row("vfs"), "unresolved_ports"), 0);
    let freeze = agent.row("freeze");
    let id = freeze["frozen"].as_str().unwrap();
    let sweep = number(&freeze, "sweep");
    let answers = queries.map(|query| rows(&mut agent.live(&format!("{query} --frozen {id}"))));
    let worst = agent.row(&format!("focus integrity --group HFIs --frozen {id}"));
    let errors = number(
        &agent.row(&format!("focus rcv_errors --group HFIs --frozen {id}")),
        "value",
    );
    assert_eq!(
        (&worst["name"], number(&worst, "value")),
        (&"cn00003 mlx5_0".into(), 7 * errors)
    );

    agent.await_sweeps(2);
    agent.stop();
    for (query, answer) in queries.iter().zip(answers) {
        assert!(!answer.is_empty(), "{query}");
        assert_eq!(
            rows(&mut agent.stored(&format!("{query} --at {sweep}"))),
            answer,
            "{query}"
        );
    }
}

#[test]
fn a_virtual_fabric_says_how_many_ports_it_may_lack() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(
        dir.path().join("config"),
        "vf = [{ name = 'default', pkey = 0x7fff }]",
    )
    .unwrap();
    let run = |words: &str| rows(madsweep(words.split(' ')).current_dir(&dir)).remove(0);
    run("run --fabric sim:fat-tree:4 --config config --store store --count 1 --smp-rate 2");
    let (vf, traffic) = (
        run("pa vfs --store store"),
        run("pa traffic --vf default --store store"),
    );
    let unresolved = number(&vf, "unresolved_ports");
    // Each adapter brings the switch port that faces it.
    assert!(
        unresolved > 0 && number(&vf, "ports") + 2 * unresolved == 96,
        "{vf}"
    );
    assert_eq!(number(&traffic, "incomplete_ports"), unresolved);
}

#[test]
fn an_image_is_found_in_the_store_once_it_has_left_memory() {
    let agent = Agent::start();
    let image = agent.row("image");
    let sweep = number(&image, "sweep");
    let started = image["ts"].as_str().unwrap();
    let counters = rows(&mut agent.live(&format!("counters --mode raw --at {sweep}")));
    agent.await_sweeps(12);
    assert_eq!(agent.row(&format!("image --at {started}")), image);
    assert_eq!(
        rows(&mut agent.live(&format!("counters --mode raw --at {sweep}"))),
        counters
    );

    let before = number(&agent.row("image"), "sweep");
    let back = number(&agent.row("image --at -12"), "sweep");
    let after = number(&agent.row("image"), "sweep");
    assert!(
        (before..=after).contains(&(back + 12)),
        "{back} is not 12 before one of {before} to {after}"
    );
}

#[test]
fn a_past_image_keeps_the_groups_of_its_time() {
    let mut agent = Agent::start();
    let sweep = number(&agent.row("image"), "sweep");
    std::fs::write(agent.path("madsweep.toml"), CONFIG.replace("rack", "row")).unwrap();
    agent.running.signal(Signal::HUP);
    wait_until("the group is renamed", || {
        agent.row("groups --start 3")["group"] == "row"
    });
    assert_eq!(
        agent.row(&format!("groups --start 3 --at {sweep}"))["group"],
        "rack"
    );
    agent.stop();
    assert_eq!(
        rows(&mut agent.stored(&format!("groups --start 3 --at {sweep}")))[0]["group"],
        "rack"
    );
    assert!(
        fails(&mut agent.stored("traffic --group rack"), 1)
            .contains("this image has All, HFIs, SWs, row")
    );
}

#[test]
fn totals_are_the_sum_of_the_deltas_since_a_clear_even_across_a_restart() {
    const PORT: &str = "--node leaf-01-01 --port 1";
    let agent = Agent::start();
    let raw = |agent: &Agent, sweep: i64| {
        number(
            &agent.row(&format!("counters --mode raw {PORT} --at {sweep}")),
            "xmit_data",
        )
    };
    let cleared_at = number(
        &agent.row(&format!("clear {PORT} --counter xmit_bytes")),
        "sweep",
    );
    agent.await_sweeps(2);
    let totals = agent.row(&format!("counters --mode totals {PORT}"));
    let gained = raw(&agent, number(&totals, "sweep")) - raw(&agent, cleared_at);
    assert!(
        gained > 0,
        "the hardware's counter was not cleared, and goes on"
    );
    assert_eq!(number(&totals, "xmit_bytes"), 4 * gained);

    // The simulator starts again with the agent, so what the totals gain then is whatever the store has.
    let mut agent = agent.restart();
    let totals = agent.row(&format!("counters --mode totals {PORT}"));
    agent.stop();
    let delta =
        |back: i64| rows(&mut agent.stored(&format!("counters {PORT} --at -{back}"))).remove(0);
    let since_clear = (0..)
        .map(delta)
        .take_while(|row| number(row, "sweep") > cleared_at);
    let counted = since_clear.filter(|row| number(row, "sweep") <= number(&totals, "sweep"));
    assert_eq!(
        number(&totals, "xmit_bytes"),
        counted
            .filter_map(|row| row["xmit_bytes"].as_i64())
            .sum::<i64>()
    );
}

#[test]
fn a_frozen_image_outlives_memory_and_the_stores_files() {
    let agent = Agent::start();
    let first = number(&agent.row("image"), "sweep");
    agent.await_sweeps(12);
    let freeze = agent.row(&format!("freeze --at {first} --lease 5m"));
    let frozen = format!("--frozen {}", freeze["frozen"].as_str().unwrap());
    let counters = rows(&mut agent.live(&format!("counters --mode raw {frozen}")));
    assert!(counters[0]["xmit_data"].is_u64());
    std::fs::rename(agent.path("store/samples"), agent.path("removed")).unwrap();
    assert_eq!(
        rows(&mut agent.live(&format!("counters --mode raw --at {first}"))),
        counters
    );

    assert!(
        fails(&mut agent.live(&format!("move {frozen} --at 999999999")), 1).contains("no image at")
    );
    assert_eq!(agent.row(&format!("renew {frozen}")), freeze);
    assert!(number(&agent.row(&format!("move {frozen}")), "sweep") > first);
    assert_eq!(
        number(&agent.row(&format!("release {frozen}")), "lease_us"),
        0
    );
    assert!(fails(&mut agent.live(&format!("image {frozen}")), 1).contains("no image is frozen"));

    let brief = agent.row("freeze --lease 1ms");
    agent.await_sweeps(1);
    fails(
        &mut agent.live(&format!(
            "renew --frozen {}",
            brief["frozen"].as_str().unwrap()
        )),
        1,
    );
}

#[test]
fn a_step_goes_forward_and_back_from_a_frozen_image_or_any_other() {
    let mut agent = Agent::start();
    let freeze = agent.row("freeze --lease 5m");
    let frozen = format!("--frozen {}", freeze["frozen"].as_str().unwrap());
    let first = number(&freeze, "sweep");
    let sweep = |words: &str| number(&agent.row(words), "sweep") - first;
    agent.await_sweeps(1);
    assert_eq!(sweep(&format!("image {frozen} --step 1")), 1);
    // By now its neighbours are only in the store.
    agent.await_sweeps(14);
    assert_eq!(sweep(&format!("image {frozen} --step +2")), 2);
    assert_eq!(sweep(&format!("image {frozen} --step 13")), 13);
    assert_eq!(sweep(&format!("move {frozen} --step -1")), -1);
    assert_eq!(sweep(&format!("move {frozen} --step -1")), -2);
    assert!(
        fails(&mut agent.live(&format!("move {frozen} --step -9999")), 1)
            .contains("no image 9999 before")
    );
    assert_eq!(sweep(&format!("image {frozen}")), -2);
    assert!(fails(&mut agent.live("image --at +1"), 2).contains("use --step"));

    agent.stop();
    let stepped = rows(&mut agent.stored(&format!("image --at {first} --step 3")));
    assert_eq!(number(&stepped[0], "sweep"), first + 3);
    assert!(fails(&mut agent.stored("image --step 1"), 1).contains("no image 1 after"));
}

#[test]
fn a_time_of_day_is_in_the_zone_of_whoever_typed_it() {
    let agent = Agent::start();
    let image = agent.row("image");
    let started: jiff::Timestamp = image["ts"].as_str().unwrap().parse().unwrap();
    let far_east = "FAR-13:45";
    let local = started.to_zoned(jiff::tz::TimeZone::posix(far_east).unwrap());
    for at in [
        local.time().to_string(),
        started.strftime("@%s%.f").to_string(),
    ] {
        assert_eq!(
            rows(agent.live(&format!("image --at {at}")).env("TZ", far_east))[0],
            image,
            "{at}"
        );
    }
    let diagnose = madsweep(["diagnose", "--agent", &agent.address]);
    for mut command in [agent.live("image --at 03:38"), diagnose] {
        assert!(fails(command.env("TZ", "Europe/Nowhere"), 2).contains("is not a time zone"));
    }
}

#[test]
fn a_sweep_far_from_the_time_asked_for_is_noted_in_every_format() {
    const NOTE: &str = "Note: the last sweep before 2099-01-01T00:00:00Z is ";
    let check = |ask: &dyn Fn(&str) -> Command| {
        let table = succeeds(&mut ask("groups --at 2099-01-01T00:00Z"));
        assert!(table.lines().last().unwrap().starts_with(NOTE), "{table}");
        for format in ["json", "csv"] {
            let mut command = ask(&format!("groups --at 2099-01-01T00:00Z --format {format}"));
            assert!(
                fails(&mut command, 0).starts_with(NOTE)
                    && !succeeds(&mut command).contains("Note")
            );
        }
        let started = rows(&mut ask("image"))[0]["ts"]
            .as_str()
            .unwrap()
            .to_owned();
        assert!(!succeeds(&mut ask(&format!("groups --at {started}"))).contains("Note"));
    };
    let mut agent = Agent::start();
    check(&|words| agent.live(words));
    agent.stop();
    check(&|words| agent.stored(words));
    let mut diagnose = madsweep("diagnose --since 1h --until 2099-01-01T00:00Z --store".split(' '));
    assert!(succeeds(diagnose.arg(agent.path("store"))).contains(NOTE));
}

const UNREAD_NEIGHBOUR: &str = r#"
topology = "fat-tree:4"
traffic.level = 0.1
fault = [
    { kind = "counter-rate", node = "leaf-00-00", port = 2, counter = "rcv_constraint_errors", per_second = 1000 },
    { kind = "counter-rate", node = "leaf-00-00", port = 2, counter = "excessive_buffer_overruns", per_second = 10 },
    { kind = "traffic", node = "cn00002 mlx5_0", port = 1, level = 0.95 },
]
"#;

#[test]
fn a_skipped_adapter_is_scored_by_what_its_switch_counted() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("fabric.toml"), UNREAD_NEIGHBOUR).unwrap();
    std::fs::write(
        dir.path().join("config"),
        "vf = [{ name = 'unused', pkey = 0x33 }]",
    )
    .unwrap();
    let run = |words: &str| {
        rows(
            madsweep(words.split(' '))
                .args(["--store", "store"])
                .current_dir(&dir),
        )
        .remove(0)
    };
    run("run --fabric sim:fabric.toml --config config --skip-adapters --interval 1s --count 3");
    let leaf = run("pa counters --node leaf-00-00 --port 2");
    let errors = run("pa errors");
    assert!(
        number(&errors, "security_max") > 0 && number(&errors, "integrity_max") > 0,
        "{errors}"
    );
    assert_eq!(errors["security_max"], leaf["rcv_constraint_errors"]);
    assert_eq!(
        number(&errors, "integrity_max"),
        100 * number(&leaf, "excessive_buffer_overruns")
    );
    assert_eq!(
        [&errors["no_response_ports"], &errors["silent_ports"]],
        [16, 0]
    );
    for select in ["security", "integrity", "utilization"] {
        assert_eq!(
            run(&format!("pa focus {select} --group HFIs"))["name"],
            "cn00002 mlx5_0",
            "{select}"
        );
    }
    assert_eq!(run("pa vfs")["ports"], 0);

    let mut stored = Vec::new();
    for day in std::fs::read_dir(dir.path().join("store/group_stats/fabric=default")).unwrap() {
        for file in std::fs::read_dir(day.unwrap().path()).unwrap() {
            let file = std::fs::File::open(file.unwrap().path()).unwrap();
            for batch in
                parquet::arrow::arrow_reader::ParquetRecordBatchReader::try_new(file, 1024).unwrap()
            {
                let json = model::table::json(&batch.unwrap());
                stored.extend(serde_json::from_str::<Vec<Value>>(&json).unwrap());
            }
        }
    }
    let is_same_row = |row: &&Value| {
        ["sweep", "group", "scope"]
            .iter()
            .all(|key| row[key] == errors[key])
    };
    let stored = stored.iter().find(is_same_row).unwrap();
    for (column, value) in errors.as_object().unwrap() {
        assert_eq!(&stored[column], value, "{column}");
    }
}

#[test]
fn each_mistake_has_its_own_message() {
    let mistakes = [
        ("traffic --group nope", 1, "there is no group \"nope\""),
        (
            "traffic --vf nope",
            1,
            "there is no virtual fabric \"nope\"",
        ),
        ("counters --lid 40000", 1, "no port with LID 40000"),
        ("image --at 999999999", 1, "no image at 999999999"),
        ("image --at 3d", 1, "no image at 72h"),
        ("links --node leaf-01-01 --port 99", 2, "has no port 99"),
        ("focus speed", 2, "is not a select"),
        ("focus integrity routing", 2, "only one select"),
        ("traffic rack", 2, "unexpected \"rack\""),
        ("traffic --lid 1", 2, "takes no \"lid\""),
    ];
    let mut agent = Agent::start();
    let check = |mut command: Command, status: i32, why: &str| {
        let message = fails(&mut command, status);
        assert!(message.contains(why), "{command:?}: {message}");
    };
    for &(words, status, why) in &mistakes {
        check(agent.live(words), status, why);
    }
    check(
        agent.pa(&format!("freeze --agent {}", agent.address)),
        1,
        "needs a token",
    );
    check(
        agent.pa(&format!("image --agent {}/elsewhere", agent.address)),
        1,
        "the routes are",
    );
    check(
        agent.pa("image --agent ftp://127.0.0.1"),
        2,
        "not an agent's URL",
    );
    check(agent.pa("image"), 2, "--store DIR or --agent URL");
    agent.stop();
    for &(words, status, why) in &mistakes {
        check(agent.stored(words), status, why);
    }
    check(agent.stored("clear --all"), 2, "give --agent URL");
    check(agent.stored("counters --mode totals"), 2, "--agent URL");
    check(agent.stored("image --name other"), 1, "no fabric \"other\"");
    check(agent.pa("image --store nowhere"), 1, "no store in nowhere");
}

const LINK_RATES: &str = r#"
import json, sys
import duckdb

rates = """
    with ports as (
        select * from read_parquet('store/topology/*/*/*.parquet') where sweep <= $sweep
        qualify row_number() over (partition by guid, port order by sweep desc) = 1
    ), samples as (select * from read_parquet('store/samples/*/*/*.parquet') where sweep = $sweep
    ), rates as (
        select ports.*, case when own.status != 'down' then
            greatest(own.xmit_bytes * 1e6 / own.interval_us, far.rcv_bytes * 1e6 / far.interval_us) end as rate
        from ports join samples own using (guid, port)
        left join samples far on far.guid = ports.peer_guid and far.port = ports.peer_port
    )
"""
ranking = """
    select a.guid_hex, a.port from rates a join rates b on b.guid = a.peer_guid and b.port = a.peer_port
    where (a.lid, a.port) < (b.lid, b.port)
    order by greatest(a.rate * 1e3 / a.capacity_bytes_per_second, b.rate * 1e3 / b.capacity_bytes_per_second) desc,
        a.lid, a.port
    limit 20
"""
def ask(sql: str) -> list[tuple[object, ...]]:
    return duckdb.execute(rates + sql, {"sweep": int(sys.argv[1])}).fetchall()

print(json.dumps({"total": ask("select sum(rate) from rates")[0][0], "ranking": ask(ranking)}))
"#;

#[test]
#[ignore = "needs python3 with duckdb"]
fn duckdb_finds_the_same_traffic_and_ranking_in_the_store() {
    let mut agent = Agent::start();
    agent.stop();
    let traffic = rows(&mut agent.stored("traffic")).remove(0);
    let mut python = Command::new("python3");
    python
        .args(["-c", LINK_RATES, &traffic["sweep"].to_string()])
        .current_dir(agent.path(""));
    let theirs: Value = serde_json::from_str(&succeeds(&mut python)).unwrap();

    let ours = traffic["bytes_per_second_total"].as_f64().unwrap();
    let total = theirs["total"].as_f64().unwrap();
    assert!(
        ours > 0.0 && (ours - total).abs() < ours * 1e-12,
        "{ours} against {total}"
    );
    let ranking = rows(&mut agent.stored("focus utilization --limit 20"));
    let ranking: Value = ranking
        .iter()
        .map(|row| vec![row["guid"].clone(), row["port"].clone()])
        .collect();
    assert_eq!(ranking, theirs["ranking"]);
}

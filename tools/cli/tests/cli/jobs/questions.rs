//! Questions about a store, with the jobs in a file of the user's.

use super::*;
use crate::common::{fails, succeeds};

fn record(folder: &Folder, name: &str, scenario: &str) {
    folder.write("fabric.toml", scenario);
    let run = "run --fabric sim:fabric.toml --interval 100ms --count 12 --store store --name";
    succeeds(folder.command(run).arg(name));
}

/// Each job is an id and its hosts, and has run since long before the first sweep.
fn list_jobs(folder: &Folder, jobs: &[(&str, &str)]) {
    let start = jiff::Timestamp::now().as_second() - 600;
    let rows = jobs
        .iter()
        .map(|(id, hosts)| format!("{id},{start},,\"{hosts}\"\n"));
    folder.write(
        "jobs.csv",
        format!("job,start,end,hosts\n{}", String::from_iter(rows)),
    );
}

#[test]
fn congestion_names_its_jobs_as_far_as_counters_can_tell() {
    let folder = Folder::new();
    record(&folder, "default", &congested());
    let blame = |jobs: &[(&str, &str)]| {
        list_jobs(&folder, jobs);
        let findings = of_store(&folder, "diagnose --job 2 --jobs jobs.csv");
        ["source_jobs", "victim_jobs", "job_evidence"].map(|of| column(&findings, of))
    };
    let [sources, victims, _] = blame(&[("1", CULPRITS), ("2", VICTIMS), ("3", BYSTANDERS)]);
    assert_eq!([sources, victims], ["1", "2"]);
    let ranked = |order: &str| of_store(&folder, &format!("jobs --jobs jobs.csv --sort {order}"));
    assert_eq!(column(&ranked("wait"), "job"), "1 2 3");
    assert_eq!(column(&ranked("traffic"), "job"), "1 3 2");
    let hosts = of_store(&folder, "health --job 2 --jobs jobs.csv");
    assert_eq!(column(&hosts, "host"), "cn00020 cn00043");
    for question in ["health", "diagnose"] {
        let line = format!("{question} --store store --job 2 --jobs jobs.csv");
        let told = succeeds(&mut folder.command(&line));
        assert!(
            told.contains("nothing is known of the job from its start"),
            "{told}"
        );
    }
    let ports = of_store(&folder, "pa ports --job 3 --jobs jobs.csv");
    assert_eq!(column(&ports, "name"), "cn00101 mlx5_0 cn00102 mlx5_0");
    let error = fails(
        &mut folder.command("pa traffic --store store --job 4 --jobs jobs.csv"),
        1,
    );
    assert!(error.contains("the jobs file has no job \"4\""), "{error}");

    folder.write("short.csv", "5,1772366400,1772366400,cn00001\n");
    let short = of_store(&folder, "jobs --job 5 --jobs short.csv");
    assert_eq!(
        [column(&short, "job"), column(&short, "xmit_bytes")],
        ["5", "-"]
    );

    // The receiver is in no job, as a storage server is not.
    let [sources, victims, words] = blame(&[("1", "cn[00001-00012]"), ("2", VICTIMS)]);
    assert_eq!([sources, victims], ["1,2", "1,2"]);
    assert!(
        words.contains("cannot tell which of these caused it"),
        "{words}"
    );

    let [sources, _, words] = blame(&[("1", CULPRITS), ("2", VICTIMS), ("4", "cn00042")]);
    assert_eq!(sources, "1,4");
    assert!(words.contains("cannot tell whose it was"), "{words}");
    assert_eq!(column(&ranked("start"), "shared_with"), "4 - 1");
}

#[test]
fn top_talkers_tier_load_and_uneven_uplinks_are_one_command_each() {
    let folder = Folder::new();
    let flow = "[[flow]]\nfrom = 'gpu0001 mlx5_1'\nto = 'gpu0005 mlx5_1'\nlevel = 0.5\n";
    record(
        &folder,
        "default",
        &format!("topology = 'rail-tree:4x2x4'\n{flow}"),
    );
    let by = |what: &str| of_store(&folder, &format!("pa traffic --since 1h --by {what}"));
    let is_half = |row: &Value, of: &str| (490.0..510.0).contains(&row[of].as_f64().unwrap());
    let is_busy = |row: &&Value| is_half(row, "utilization_max");
    let busy = |what: &str| Vec::from_iter(by(what).iter().filter(is_busy).cloned());

    let mut talkers = by("host")[..2].to_vec();
    talkers.sort_by_key(|host| host["rcv_bytes"].as_i64());
    assert_eq!(column(&talkers, "host"), "gpu0001 gpu0005");
    assert_eq!(column(&talkers, "ports"), "4 4");
    assert_eq!(column(&busy("rail"), "rail"), "1");
    let tiers = busy("tier");
    assert_eq!(column(&tiers, "tier"), "0 1 1 2");
    assert_eq!(column(&tiers, "direction"), "up up down down");
    let switches = by("switch");
    assert_eq!(switches[0]["name"], "MF0;leaf-00-1:MQM9700/U1");
    assert!(is_half(&switches[0], "imbalance"));

    let table = succeeds(&mut folder.command("pa filter utilization>45% --store store --since 1h"));
    assert!(
        table.contains("50.0%") && table.contains("this covers 12 sweeps"),
        "{table}"
    );
    let history = ["history", "--store", "store", "--node", "gpu0001 mlx5_1"];
    let table = succeeds(folder.command("").args(history));
    assert_eq!(table.matches(" GB/s").count(), 11, "{table}");
    for (words, problem) in [
        ("pa filter congestion>5%", "is not a percentage"),
        ("pa traffic --since 1h --at 3", "leave them out of a span"),
        ("pa counters --since 1h --mode raw", "not of a span"),
        ("pa traffic --since 30d --every 1s", "make them longer"),
        ("pa traffic --job 1 --hosts cn1", "not both"),
        (
            "history --node MF0;leaf-00-1:MQM9700/U1",
            "say which with port",
        ),
    ] {
        let error = fails(folder.command(words).args(["--store", "store"]), 2);
        assert!(error.contains(problem), "{error}");
    }
}

#[test]
fn focus_ranks_by_lifetime_counts() {
    let folder = Folder::new();
    let old = "{ kind = 'set-counter', node = 'leaf-01-01', port = 3, counter = 'symbol_errors', value = 5000 }";
    record(
        &folder,
        "default",
        &format!("topology = 'fat-tree:4'\nfault = [{old}]"),
    );
    let worst = |flags: &str| {
        let link = of_store(&folder, &format!("pa focus {flags} --limit 1")).remove(0);
        link["value"].as_i64().max(link["peer_value"].as_i64())
    };
    assert_eq!(worst("symbol_errors"), Some(0));
    assert_eq!(worst("symbol_errors --mode raw"), Some(5000));
    assert_eq!(worst("integrity --mode raw"), Some(5000));
    let error = fails(
        &mut folder.command("pa focus utilization --mode raw --store store"),
        2,
    );
    assert!(error.contains("has no lifetime value"), "{error}");
}

#[test]
fn a_store_of_several_fabrics_is_asked_as_one_unless_one_is_named() {
    let folder = Folder::new();
    let slow = "fault = [{ kind = 'retrain', node = 'cn00001 mlx5_0', port = 1, rate = '1xEDR' }]";
    record(&folder, "compute", "topology = 'fat-tree:4'");
    record(
        &folder,
        "storage",
        &format!("topology = 'fat-tree:2'\n{slow}"),
    );

    assert_eq!(column(&of_store(&folder, "diagnose"), "fabric"), "storage");
    assert!(of_store(&folder, "diagnose --name compute").is_empty());
    let prose =
        succeeds(&mut folder.command("diagnose --store store --hosts cn[00001,00009,00099]"));
    assert!(
        prose.contains("of 2 fabrics") && prose.contains("Fabric    storage"),
        "{prose}"
    );
    assert!(
        prose.contains("no adapter's name begins with cn00099."),
        "{prose}"
    );

    let mut health = folder.command("health --store store --hosts cn[00001,00009,00099]");
    let hosts = rows_if_any(&mut health);
    assert_eq!(column(&hosts, "host"), "cn00001 cn00099 cn00001 cn00009");
    assert_eq!(
        column(&hosts, "verdict"),
        "unhealthy unknown healthy healthy"
    );
    assert_eq!(hosts[0]["fabric"], "storage");
    fails(&mut health, 3);
    succeeds(&mut folder.command("health --store store --hosts cn00009"));

    list_jobs(&folder, &[("1", "cn00001"), ("2", "cn00009")]);
    let jobs = of_store(&folder, "jobs --jobs jobs.csv --sort start");
    assert_eq!(column(&jobs, "job"), "1 1 2");
    assert_eq!(column(&jobs, "fabric"), "compute storage compute");
    let hosts = of_store(&folder, "pa traffic --by host --job 1 --jobs jobs.csv");
    assert_eq!(column(&hosts, "fabric"), "compute storage");
}

#[test]
fn offenders_are_ranked_by_their_findings_and_a_job_answers_for_a_fault_that_has_closed() {
    let folder = Folder::new();
    let slow = |host: u8| {
        format!("{{ kind = 'retrain', node = 'cn0000{host} mlx5_0', port = 1, rate = '1xEDR' }}")
    };
    // The first link is slow in two runs, and the second in one. Both work in between and at the end.
    for faults in [
        slow(1),
        String::new(),
        format!("{}, {}", slow(1), slow(2)),
        String::new(),
    ] {
        record(
            &folder,
            "default",
            &format!("topology = 'fat-tree:4'\nfault = [{faults}]"),
        );
    }
    let hosts = of_store(&folder, "offenders --by host");
    assert_eq!(column(&hosts, "location"), "cn00001 cn00002");
    assert_eq!(column(&hosts, "kinds"), "2 slow-link 1 slow-link");
    assert_eq!(column(&hosts, "open"), "0 0");
    let all = of_store(&folder, "offenders");
    assert_eq!(column(&all, "offender"), "link host link host");
    assert_eq!(all[0]["peer_name"], "cn00001 mlx5_0");
    assert!(of_store(&folder, "offenders --kind congestion").is_empty());

    list_jobs(&folder, &[("1", "cn[00002-00003]")]);
    succeeds(&mut folder.command("health --store store --hosts cn00002"));
    let verdicts = rows_if_any(&mut folder.command("health --store store --job 1 --jobs jobs.csv"));
    assert_eq!(column(&verdicts, "verdict"), "unhealthy healthy");
}

#[test]
fn threads_that_share_a_files_row_groups_have_the_sum_of_its_sweeps() {
    let folder = Folder::new();
    // On a fabric of this size, each sweep has a row group of its own.
    let run = "run --fabric sim:fat-tree:24 --interval 0 --count 8 --store store";
    succeeds(&mut folder.command(run));
    let sent = |flags: &str| {
        let groups = of_store(&folder, &format!("pa counters --by group {flags}"));
        groups[0]["xmit_bytes"].as_i64().unwrap()
    };
    let sum: i64 = (2..=8).map(|sweep| sent(&format!("--at {sweep}"))).sum();
    for _ in 0..3 {
        assert_eq!(sent("--since 1"), sum);
    }
}

//! The questions that a store and an agent answer.

use rig::wait_until;

use super::{Folder, NONE, Site, cells, distinct, faults, text};
use crate::common::{Running, fails, rows, succeeds};

/// Stores two sweeps of a fabric.
fn record(site: &Site, folder: &Folder) {
    succeeds(&mut site.command(folder, "run --count 2 --interval 0 --store store"));
}

#[test]
fn changes_lists_what_came_went_moved_was_renamed_or_changed_rate() {
    let folder = Folder::new();
    let mut site = Site::load("fat-tree:4");
    record(&site, &folder);
    let before = site.clone();
    site.exchange(("leaf-00-01", 1), ("leaf-00-01", 2));
    site.unplug("cn00016 mlx5_0", 1);
    site.unplug("leaf-01-00", 3);
    site.unplug("leaf-01-01", 4);
    site.add_host("cn00017 mlx5_0", ("leaf-03-01", 9));
    site.rename("cn00005 mlx5_0", "login1 mlx5_0");
    site.cable("cn00009 mlx5_0", 1).rate = "1xHDR".to_owned();
    record(&site, &folder);
    let changes = |flags: &str| {
        let found = rows(&mut folder.command(&format!("topology changes --store store {flags}")));
        distinct(cells(&found, "kind name before after"))
    };
    assert_eq!(
        changes(""),
        [
            "link-went leaf-01-00 - -",
            "link-went leaf-01-01 - -",
            "moved cn00003 mlx5_0 leaf-00-01 port 1 leaf-00-01 port 2",
            "moved cn00004 mlx5_0 leaf-00-01 port 2 leaf-00-01 port 1",
            "node-came cn00017 mlx5_0 - -",
            "node-went cn00016 mlx5_0 - -",
            "rate-changed cn00009 mlx5_0 4xHDR 1xHDR",
            "renamed login1 mlx5_0 cn00005 mlx5_0 login1 mlx5_0",
        ]
    );
    assert_eq!(changes("--since -1"), NONE);

    // The past is checked as it was, and so is a link that the store remembers as down.
    folder.write("accepted", before.dump());
    for words in ["topology check", "topology check --plan accepted"] {
        let stored =
            |at: &str| faults(&mut folder.command(&format!("{words} --store store --at {at}")));
        assert_eq!(cells(&stored("-2"), "evidence"), NONE);
        let live = faults(&mut site.command(&folder, words));
        assert!(!live.is_empty());
        assert_eq!(
            cells(&stored("0"), "kind guid port"),
            cells(&live, "kind guid port"),
            "{words}"
        );
    }
    let lines = |text: String| {
        distinct(
            text.lines()
                .filter(|line| !line.starts_with('#'))
                .map(String::from)
                .collect(),
        )
    };
    for (fabric, at) in [(&before, "-2"), (&site, "0")] {
        let stored = succeeds(&mut folder.command(&format!("discover --store store --at {at}")));
        assert_eq!(
            lines(stored),
            lines(succeeds(&mut fabric.command(&folder, "discover")))
        );
    }

    // A cable that was out for a while comes back where it was, and another elsewhere.
    site.connect(("leaf-01-00", 3), ("spine-01-00", 1));
    site.connect(("leaf-01-01", 4), ("spine-01-01", 9));
    record(&site, &folder);
    let mut last = changes("");
    last.retain(|line| line.contains("leaf-01-0") && !line.starts_with("link-went"));
    assert_eq!(
        last,
        [
            "link-came leaf-01-00 - -",
            "moved leaf-01-01 spine-01-01 port 2 spine-01-01 port 9"
        ]
    );
    assert!(fails(&mut folder.command("discover --at -1"), 2).contains("--store"));
    fails(
        &mut folder.command("discover --store store --fabric sim:fabric"),
        2,
    );
}

#[test]
fn a_path_from_history_is_every_shortest_one_with_its_counters() {
    let folder = Folder::new();
    let rising = |node: &str, port: u8, counter: &str, rate: u32| {
        format!(
            "[[fault]]\nkind = 'counter-rate'\nnode = '{node}'\nport = {port}\ncounter = '{counter}'\nper_second = {rate}\n"
        )
    };
    let scenario = format!(
        "topology = 'fat-tree:4'\n{}{}",
        rising("leaf-03-01", 3, "rcv_errors", 100),
        rising("leaf-00-00", 4, "xmit_wait", 1_000_000)
    );
    folder.write("fabric.toml", scenario);
    succeeds(
        &mut folder
            .command("run --fabric sim:fabric.toml --count 3 --interval 200ms --store store"),
    );
    let path = |words: &str| folder.command(&format!("topology path {words}"));
    let hops = rows(&mut path("CN00001 16 --store store"));
    assert_eq!(cells(&hops, "hop").concat(), "12233334444556");
    assert_eq!(distinct(cells(&hops, "route")), ["shortest-paths"]);
    let above_zero = |column: &str| {
        cells(
            hops.iter()
                .filter(|hop| hop[column].as_f64().unwrap() > 0.0),
            "name peer_name",
        )
    };
    assert_eq!(above_zero("errors"), ["spine-03-00 leaf-03-01"]);
    assert!(above_zero("wait_percent").contains(&"leaf-00-00 spine-00-01".to_owned()));
    assert_eq!(above_zero("utilization_percent").len(), hops.len());
    assert!(succeeds(&mut path("cn00001 cn00002 --store store")).contains("all shortest paths"));
    assert!(fails(&mut path("cn00001 cn99 --store store"), 1).contains("\"cn99\""));
    assert!(fails(&mut path("cn00001 leaf-00-00 --store store"), 2).contains("is a switch"));

    // The simulator's switches have no tables to read.
    let live = succeeds(&mut path("gpu0001 gpu0003 --fabric sim:rail-tree:2x2x2"));
    assert!(
        live.contains("has no forwarding tables")
            && live.contains("gpu0001 mlx5_0 port 1 to gpu0003 mlx5_0"),
        "{live}"
    );
}

#[test]
fn an_agent_answers_as_the_fabric_does_and_labels_its_groups() {
    let folder = Folder::new();
    let planned = Site::load("rail-tree:4x4x8");
    folder.write("accepted", planned.dump());
    let mut site = planned.clone();
    site.exchange(("gpu0002 mlx5_0", 1), ("gpu0002 mlx5_1", 1));
    let mut agent = Running::start(&mut site.command(
        &folder,
        "run --interval 200ms --listen 127.0.0.1:0 --token-file token",
    ));
    let line = agent.wait_for("127.0.0.1:");
    let port = line
        .split("127.0.0.1:")
        .nth(1)
        .unwrap()
        .chars()
        .take_while(char::is_ascii_digit);
    let address = format!("127.0.0.1:{}", String::from_iter(port));
    let get = |path: &str| {
        ureq::get(format!("http://{address}{path}"))
            .call()?
            .body_mut()
            .read_to_string()
    };
    wait_until("the groups have series", || {
        get("/metrics").is_ok_and(|text| text.contains("madsweep_group_ports{"))
    });

    let remote = |words: &str| folder.command(&format!("{words} --agent {address}"));
    for words in ["topology check", "topology check --plan accepted"] {
        let found = faults(&mut remote(words));
        assert_eq!(found.len(), 2);
        assert_eq!(found, faults(&mut site.command(&folder, words)));
    }
    for words in ["discover", "topology slurm --rails 0-1"] {
        assert_eq!(
            rows(&mut remote(words)),
            rows(&mut site.command(&folder, words)),
            "{words}"
        );
    }
    assert!(succeeds(&mut remote("discover -S")).contains("storage-leaf"));
    assert_eq!(cells(&rows(&mut remote("topology changes")), "kind"), NONE);
    let hops: Vec<serde_json::Value> =
        serde_json::from_str(&get("/api/v1/topology/path?from=gpu0001&to=gpu0003").unwrap())
            .unwrap();
    assert_eq!(text(&hops[1], "name"), "leaf-00-0");

    let metrics = get("/metrics").unwrap();
    for (group, label) in [
        ("tier:2", "madsweep_tier=\"2\""),
        ("rail:3", "madsweep_rail=\"3\""),
    ] {
        let series = Vec::from_iter(
            metrics
                .lines()
                .filter(|line| line.contains(&format!("madsweep_group=\"{group}\""))),
        );
        assert!(
            !series.is_empty() && series.iter().all(|line| line.contains(label)),
            "{group}"
        );
    }
}

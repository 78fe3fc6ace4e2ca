//! `run`, `discover`, `demo` and `doctor` on the built-in simulator, and what they say of bad input.

use crate::common;

use std::fs;

use common::{Running, fails, madsweep, rows, succeeds};
use rustix::process::Signal;

const RUN: [&str; 5] = ["run", "--fabric", "sim:fat-tree:4", "--interval", "0"];

#[test]
fn the_demo_finds_its_faults_and_leaves_a_store() {
    let dir = tempfile::tempdir().unwrap();
    let shown = succeeds(madsweep(["demo"]).current_dir(&dir));
    for expected in [
        "ports a second",
        "HFIs",
        "leaf-03-02",
        "leaf-09-05",
        "silent-node",
        "cn00777",
    ] {
        assert!(shown.contains(expected), "no {expected} in:\n{shown}");
    }
    let worst = rows(
        madsweep([
            "pa",
            "focus",
            "integrity",
            "--limit",
            "1",
            "--store",
            "madsweep-demo",
        ])
        .current_dir(&dir),
    );
    assert_eq!(
        (&worst[0]["name"], &worst[0]["port"]),
        (&"leaf-03-02".into(), &11.into())
    );
}

#[test]
fn both_back_ends_read_every_port_and_sweep_ids_go_on() {
    let dir = tempfile::tempdir().unwrap();
    for (io, last) in [("uring", 3), ("poll", 6)] {
        let report = &rows(
            madsweep(RUN)
                .args(["--count", "3", "--io", io, "--store"])
                .arg(dir.path()),
        )[0];
        assert_eq!(
            [&report["ok_ports"], &report["last_sweep"]],
            [96, last],
            "{io}"
        );
    }
}

#[test]
fn the_text_of_discover_loads_as_the_same_fabric() {
    let dir = tempfile::tempdir().unwrap();
    let discover = |dump: &std::path::Path| {
        madsweep(["discover", "--fabric", &format!("sim:{}", dump.display())])
    };
    let copy = dir.path().join("copy");
    fs::write(&copy, succeeds(&mut discover(&rig::quirks()))).unwrap();
    let links = rows(&mut discover(&rig::quirks()));
    assert_eq!((links.len(), &links), (22, &rows(&mut discover(&copy))));
}

#[test]
fn sighup_reloads_names_and_groups_and_keeps_them_if_the_new_are_bad() {
    let dir = tempfile::tempdir().unwrap();
    let config = dir.path().join("madsweep.toml");
    let names = dir.path().join("names");
    let settings = "fabric = 'sim:fat-tree:4'\ninterval = '50ms'\nlisten = '127.0.0.1:0'\ntoken-file = 'token'\nnode-name-map = 'names'\n";
    fs::write(&config, settings).unwrap();
    fs::write(&names, "").unwrap();
    let mut agent = Running::start(madsweep(["run", "--config"]).arg(&config));
    let url = agent
        .wait_for("listening on")
        .rsplit(' ')
        .next()
        .unwrap()
        .to_owned();
    agent.wait_for("sweeping");
    let members = || madsweep(["pa", "nodes", "--group", "login", "--agent", &url]);

    fs::write(&names, "0x0002c90300000010 \"login01\"\n").unwrap();
    fs::write(
        &config,
        format!("{settings}[[group]]\nname = 'login'\nnames = ['login*']\n"),
    )
    .unwrap();
    agent.signal(Signal::HUP);
    rig::wait_until("the group exists", || {
        members().output().unwrap().status.success()
    });
    fs::write(&config, format!("{settings}windw = 3\n")).unwrap();
    agent.signal(Signal::HUP);
    assert!(agent.wait_for("keeping the old config").contains("line 6"));
    assert_eq!(rows(&mut members())[0]["name"], "login01");
    assert!(agent.terminate().success());
}

#[test]
fn bad_input_names_the_cause_and_the_remedy() {
    let dir = tempfile::tempdir().unwrap();
    let dump = fs::read_to_string(rig::quirks())
        .unwrap()
        .replace("[70]\t\"S-", "[seventy]\t\"S-");
    fs::write(dir.path().join("dump"), dump).unwrap();
    fs::write(
        dir.path().join("locked.toml"),
        "topology = 'fat-tree:4'\n[subnet]\nm_key = '0x12'",
    )
    .unwrap();
    let cases = [
        ("run --fabric umad:nosuch0", 1, "madsweep: this host has no"),
        (
            "run --fabric ibsim:madsweep-nobody-listens",
            1,
            "start `ibsim",
        ),
        ("run --fabric sim:dump", 1, "dump, line 22"),
        (
            "run --fabric sim:fat-tree:4 --store dump/history",
            1,
            "dump/history",
        ),
        (
            "run --fabric sim:fat-tree:4 --cpu 4000",
            1,
            "this process may use",
        ),
        (
            "run --fabric sim:fat-tree:4 --config none.toml",
            1,
            "cannot read the config none.toml",
        ),
        (
            "discover --fabric sim:locked.toml --timeout 5ms",
            1,
            "needs --m-key",
        ),
        (
            "discover --fabric sim:fat-tree:4 --discover sa",
            1,
            "has no subnet administrator",
        ),
        (
            "run --fabric sim:fat-tree:4 -C mlx5_0",
            2,
            "only with --fabric umad",
        ),
        ("run --window 9000", 2, "1..=8192"),
        ("run --interval soon", 2, "as in 500ms"),
    ];
    for (args, status, expected) in cases {
        // An agent that wrongly starts must still end.
        let once = args.starts_with("run").then_some("--count=1");
        let said = fails(
            madsweep(args.split(' ')).args(once).current_dir(&dir),
            status,
        );
        assert!(said.contains(expected), "{args}: {said}");
    }
}

#[test]
fn doctor_passes_a_working_fabric_and_says_how_to_mend_a_locked_one() {
    let dir = tempfile::tempdir().unwrap();
    let checks =
        rows(madsweep(["doctor", "--fabric", "sim:fat-tree:4", "--store"]).arg(dir.path()));
    assert_eq!(
        checks
            .iter()
            .map(|check| &check["check"])
            .collect::<Vec<_>>(),
        ["access", "discovery", "pma", "growth", "io_uring", "store"]
    );
    fs::write(
        dir.path().join("locked.toml"),
        "topology = 'fat-tree:4'\n[subnet]\nm_key = '0x12'",
    )
    .unwrap();
    let doctor = || madsweep(["doctor", "--fabric", "sim:locked.toml"]);
    let output = doctor().current_dir(&dir).output().unwrap();
    assert!(
        output.status.code() == Some(1)
            && String::from_utf8_lossy(&output.stdout).contains("--m-key")
    );
    succeeds(doctor().args(["--m-key", "0x12"]).current_dir(&dir));
}

#[test]
fn doctor_checks_the_collector_the_address_and_the_groups() {
    use crate::otlp_collector::{Collector, Reply};

    let folder = common::Folder::new();
    let groups =
        "[[group]]\nname = 'a'\nnames = 'mapped*'\n[[group]]\nname = 'typo'\nhosts = 'cm00001'\n";
    folder.write("site.toml", format!("node-name-map = 'names'\n{groups}"));
    let nodes = rows(&mut folder.command("discover --fabric sim:fat-tree:4"));
    folder.write(
        "names",
        format!("{} \"mapped\"\n", nodes[0]["guid"].as_str().unwrap()),
    );
    let check = |flags: &str, name: &str| {
        let words = format!("doctor --fabric sim:fat-tree:4 --format json {flags}");
        let output = folder.command(&words).output().unwrap();
        let checks: Vec<serde_json::Value> = serde_json::from_slice(&output.stdout).unwrap();
        let row = checks.iter().find(|row| row["check"] == name).unwrap();
        let text = |column: &str| row[column].as_str().unwrap_or("-").to_owned();
        assert_eq!(output.status.success(), row["status"] != "failed");
        [text("status"), text("found"), text("remedy")].join(": ")
    };
    let said = check("--config site.toml", "groups");
    assert!(
        said.starts_with("warning: 1 of 2 group(s) match no port: \"typo\": "),
        "{said}"
    );

    let collector = Collector::start(|at| Reply::Status(if at == 0 { 200 } else { 401 }));
    let otlp = format!("--otlp http://me:hunter2@{}", collector.address);
    assert!(check(&otlp, "collector").starts_with("ok: "));
    let said = check(&otlp, "collector");
    assert!(
        said.starts_with("failed: ") && said.ends_with("check OTEL_EXPORTER_OTLP_HEADERS"),
        "{said}"
    );
    assert!(!said.contains("hunter2"));

    assert!(check("--listen 127.0.0.1:0", "listen").starts_with("ok: "));
    let said = check(&format!("--listen {}", collector.address), "listen");
    assert!(
        said.starts_with("warning: ") && said.contains("is in use"),
        "{said}"
    );
    folder.write(
        "tls.toml",
        "listen = '127.0.0.1:0'\ntls-cert = 'names'\ntls-key = 'names'\n",
    );
    assert!(check("--config tls.toml", "listen").starts_with("failed: cannot read a certificate"));
}

#[test]
fn the_other_threads_keep_off_the_sweeps_cpu() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpu = (0..).find(|&cpu| allowed.is_set(cpu)).unwrap();
    let folder = common::Folder::new();
    let words = format!(
        "run --fabric sim:fat-tree:4 --cpu {cpu} --store store --listen 127.0.0.1:0 --token-file token"
    );
    let mut agent = common::Running::start(&mut folder.command(&words));
    agent.wait_for("pinned to CPU");
    let mut on_the_sweeps = Vec::new();
    let mut names = Vec::new();
    for task in fs::read_dir(format!("/proc/{}/task", agent.pid()))
        .unwrap()
        .flatten()
    {
        let id = task.file_name().to_str().unwrap().parse().unwrap();
        let name = fs::read_to_string(task.path().join("comm")).unwrap_or_default();
        let cpus = rustix::thread::sched_getaffinity(rustix::process::Pid::from_raw(id));
        if cpus.is_ok_and(|cpus| cpus.is_set(cpu)) {
            on_the_sweeps.push(name.trim().to_owned());
        }
        names.push(name.trim().to_owned());
    }
    for name in ["store", "api", "detector", "upkeep"].map(str::to_owned) {
        assert!(names.contains(&name), "{names:?}");
        assert_eq!(
            on_the_sweeps.contains(&name),
            allowed.count() == 1,
            "{name}"
        );
    }
}

#[test]
fn doctor_checks_what_the_config_names_and_flags_win() {
    let dir = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(dir.path().join(name), text).unwrap();
    let silent = "fault = [{ kind = 'silent', node = 'cn00009 mlx5_0' }]";
    write(
        "locked.toml",
        &format!("topology = 'fat-tree:4'\nsubnet.m_key = '0x12'\n{silent}"),
    );
    write("keys", "0x0002c90300000011 0x12\n");
    write("wrong-keys", "0x0002c90300000011 0x13\n");
    write(
        "site.toml",
        "fabric = 'sim:locked.toml'\nguid2mkey = 'keys'\nstore = 'history'\ninterval = 5\n",
    );
    write(
        "typo.toml",
        "fabric = 'sim:locked.toml'\nstor = 'history'\n",
    );
    let statuses = |flags: &str| {
        let words = format!("doctor --format json --config site.toml {flags}");
        let output = madsweep(words.split_whitespace())
            .current_dir(&dir)
            .output()
            .unwrap();
        let checks: Vec<serde_json::Value> = serde_json::from_slice(&output.stdout).unwrap();
        ["discovery", "pma", "store"].map(|name| {
            let check = checks.iter().find(|check| check["check"] == name);
            check.map_or("none".to_owned(), |check| {
                check["status"].as_str().unwrap().to_owned()
            })
        })
    };
    let [discovery, pma, store] = statuses("");
    // Less than a gigabyte of room is a warning.
    assert!(discovery == "warning" && pma == "ok" && ["ok", "warning"].contains(&store.as_str()));
    assert_eq!(
        statuses("--guid2mkey wrong-keys --store keys/history"),
        ["failed", "none", "failed"]
    );
    assert!(!dir.path().join("history").exists());
    let said = fails(
        madsweep(["doctor", "--config", "typo.toml"]).current_dir(&dir),
        1,
    );
    assert!(said.contains("line 2"), "{said}");
}

#[test]
#[ignore = "needs strace"]
fn poll_is_chosen_where_the_kernel_refuses_a_ring() {
    let refusing = |flags: &[&str]| {
        let mut command = std::process::Command::new("strace");
        command.args([
            "-o",
            "/dev/null",
            "-e",
            "inject=io_uring_setup:error=EPERM",
            env!("CARGO_BIN_EXE_madsweep"),
        ]);
        command.args(RUN).args(["--count", "1"]).args(flags);
        command
    };
    let log = fails(&mut refusing(&[]), 0);
    assert!(
        log.contains("not io_uring: Operation not permitted") && log.contains("over poll"),
        "{log}"
    );
    assert!(fails(&mut refusing(&["--io", "uring"]), 1).contains("use --io poll"));
}

#[test]
#[ignore = "needs duckdb"]
fn the_readmes_query_reads_the_demos_store() {
    let dir = tempfile::tempdir().unwrap();
    succeeds(madsweep(["demo"]).current_dir(&dir));
    let sql = include_str!("../../../../README.md")
        .split("```sql")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let program = "import sys, duckdb; print(duckdb.sql(sys.argv[1]).fetchall()[0])";
    let worst = succeeds(
        std::process::Command::new("python3")
            .args(["-c", program, sql])
            .current_dir(&dir),
    );
    assert!(worst.starts_with("('leaf-03-02', 11, "), "{worst}");
}

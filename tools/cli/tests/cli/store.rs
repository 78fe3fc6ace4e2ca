//! The store through the real binary's life: kills, signals, neighbours and a full disk.

use crate::common;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use common::{Running, fails, madsweep, rows, succeeds};
use model::table::Value;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use rig::wait_until;
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, prlimit};
use tempfile::TempDir;

/// A store, and a fabric whose counters go on rising while no agent runs.
struct Site {
    dir: TempDir,
    fabric: String,
    _simulator: Running,
}

impl Site {
    fn new() -> Site {
        let dir = TempDir::new().unwrap();
        let name = format!("store{}", dir.path().file_name().unwrap().display());
        let mut simulator = Running::start(&mut madsweep([
            "sim",
            "serve",
            "fat-tree:4",
            "--sockname",
            &name,
        ]));
        simulator.wait_for("ready");
        Site {
            dir,
            fabric: format!("ibsim:{name}"),
            _simulator: simulator,
        }
    }

    fn command(&self, args: &str) -> Command {
        let mut command = madsweep(args.split_whitespace());
        command.arg("--store").arg(self.dir.path());
        command
    }

    fn agent(&self, args: &str) -> Command {
        self.command(&format!("run --fabric {} --interval 0 {args}", self.fabric))
    }

    fn staged(&self, name: &str) -> bool {
        self.dir
            .path()
            .join("_state/fabric=default/staging")
            .join(name)
            .exists()
    }

    /// Some columns of every file of a table, as a program would read them that knows nothing of commits.
    fn table<const N: usize>(&self, table: &str, columns: [&str; N]) -> Vec<[i128; N]> {
        let mut rows = Vec::new();
        for path in files(&self.dir.path().join(table).join("fabric=default")) {
            let builder =
                ParquetRecordBatchReaderBuilder::try_new(File::open(path).unwrap()).unwrap();
            let mask = ProjectionMask::columns(builder.parquet_schema(), columns);
            for batch in builder
                .with_projection(mask)
                .build()
                .unwrap()
                .map(Result::unwrap)
            {
                let cell = |name: &str, row: usize| match Value::of(&batch[name], row) {
                    Value::Whole(number) => number,
                    _ => 0,
                };
                rows.extend((0..batch.num_rows()).map(|row| columns.map(|name| cell(name, row))));
            }
        }
        rows
    }

    /// Each run stores the raw counters of its first sweep. One more run closes the books: between the first
    /// of those and the last, the deltas must add up to the difference.
    fn assert_sums_intact(&self) {
        succeeds(&mut self.agent("--count 1"));
        succeeds(&mut self.command("store compact"));
        let mut readings = self.table("readings", ["guid", "port", "sweep", "xmit_data"]);
        readings.sort();
        let gain = |rows: &[[i128; 4]]| {
            (
                (rows[0][0], rows[0][1]),
                4 * (rows[rows.len() - 1][3] - rows[0][3]),
            )
        };
        let gains: BTreeMap<_, _> = readings
            .chunk_by(|a, b| a[..2] == b[..2])
            .map(gain)
            .collect();
        assert!(gains.values().filter(|&&bytes| bytes > 0).count() >= 96);

        let mut sums = BTreeMap::new();
        let mut seen = BTreeSet::new();
        for [guid, port, sweep, bytes] in
            self.table("samples", ["guid", "port", "sweep", "xmit_bytes"])
        {
            assert!(
                seen.insert((sweep, guid, port)),
                "sweep {sweep} is there twice"
            );
            *sums.entry((guid, port)).or_insert(0) += bytes;
        }
        assert_eq!(sums, gains);
        assert_eq!(
            seen.len(),
            gains.len() * self.table("sweeps", ["sweep"]).len()
        );
        succeeds(&mut self.command("store verify"));
    }
}

fn files(dir: &Path) -> Vec<PathBuf> {
    let inside = fs::read_dir(dir)
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path());
    inside
        .flat_map(|path| {
            if path.is_dir() {
                files(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

/// Kills a child a random moment after `begun` holds, which may be too briefly to see.
fn kill_after(mut child: Running, random: &mut fastrand::Rng, begun: impl Fn() -> bool) {
    let start = Instant::now();
    while !begun() && start.elapsed() < Duration::from_millis(300) {
        std::thread::sleep(Duration::from_micros(100));
    }
    std::thread::sleep(Duration::from_micros(1 << random.u8(6..15)));
    child.signal(Signal::KILL);
    child.wait();
}

#[test]
fn the_sums_survive_random_kills_of_the_agent_and_of_compaction() {
    let site = Site::new();
    let mut random = fastrand::Rng::with_seed(1);
    succeeds(&mut site.agent("--count 3"));
    let mut committed = site.table("sweeps", ["sweep"]);
    for round in 0..15 {
        let mut agent = Running::start(&mut site.agent(""));
        agent.wait_for("sweeping");
        wait_until("a sweep is staged", || site.staged("sweeps"));
        // Most kills are aimed at the commit that SIGTERM begins.
        if round % 3 != 0 {
            agent.signal(Signal::TERM);
        }
        kill_after(agent, &mut random, || {
            round % 3 == 0 || site.staged("checkpoint")
        });
        if round % 2 == 1 {
            let merged = site.dir.path().join("_state/fabric=default/scratch/merged");
            kill_after(
                Running::start(&mut site.command("store compact")),
                &mut random,
                || merged.exists(),
            );
        }
        let before = std::mem::replace(&mut committed, site.table("sweeps", ["sweep"]));
        assert!(before.iter().all(|sweep| committed.contains(sweep)));
    }
    site.assert_sums_intact();
}

#[test]
fn storing_resumes_after_a_full_disk_with_the_sums_intact() {
    let site = Site::new();
    succeeds(&mut site.agent("--count 3"));
    // With the signal ignored, a write past the limit fails as one to a full disk does.
    let mut shell = Command::new("sh");
    let agent = site.agent("");
    shell
        .args(["-c", "trap '' XFSZ; exec \"$@\"", "sh"])
        .arg(agent.get_program())
        .args(agent.get_args());
    let mut agent = Running::start(&mut shell);
    agent.wait_for("sweeping");
    let pid = Pid::from_raw(agent.pid() as i32);
    let free = getrlimit(Resource::Fsize);
    for bytes in [100, 9000] {
        prlimit(
            pid,
            Resource::Fsize,
            Rlimit {
                current: Some(bytes),
                ..free
            },
        )
        .unwrap();
        agent.wait_for("cannot write to the store");
        prlimit(pid, Resource::Fsize, free).unwrap();
        agent.wait_for("storing has resumed");
    }
    assert!(agent.terminate().success(), "{}", agent.output());
    site.assert_sums_intact();
}

#[test]
fn agents_share_a_store_but_not_a_fabric_and_sigterm_commits() {
    let site = Site::new();
    let mut first = Running::start(&mut site.agent(""));
    wait_until("a sweep is staged", || site.staged("sweeps"));
    assert!(fails(&mut site.agent("--count 1"), 1).contains("another agent is writing"));
    succeeds(&mut site.agent("--count 2 --name other"));
    assert!(first.terminate().success());

    let info = rows(&mut site.command("store info"));
    let sweeps: Vec<_> = info.iter().filter(|row| row["table"] == "sweeps").collect();
    assert_eq!(
        [&sweeps[0]["fabric"], &sweeps[1]["fabric"]],
        ["default", "other"]
    );
    assert_eq!([&sweeps[0]["first_sweep"], &sweeps[1]["rows"]], [1, 2]);
    site.assert_sums_intact();
}

#[test]
fn the_store_commands_roll_up_name_damage_and_refuse_bad_input() {
    let site = Site::new();
    assert!(fails(&mut site.command("store info"), 1).contains("there is no store"));
    succeeds(&mut site.agent("--count 5"));
    assert!(fails(&mut site.command("store info --name x"), 1).contains("one of: default"));
    assert!(fails(&mut site.command("store compact --keep 500G"), 2).contains("500GB"));
    assert!(
        fails(
            &mut site.command("store compact --rollup 2m --rollup 5m"),
            2
        )
        .contains("multiple")
    );

    let done = rows(&mut site.command("store compact --keep 1ms --rollup 1d"));
    assert_ne!(done[0]["removed_files"], 0);
    assert_eq!(site.table("samples", ["sweep"]).len(), 0);
    assert_eq!(rows(&mut site.command("pa image --at 1"))[0]["sweep"], 1);
    assert_eq!(rows(&mut site.command("store verify")).len(), 0);

    let rollup = files(&site.dir.path().join("rollups")).remove(0);
    File::options()
        .write(true)
        .open(&rollup)
        .unwrap()
        .set_len(100)
        .unwrap();
    let verified = site.command("store verify").output().unwrap();
    assert_eq!(verified.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&verified.stdout).contains(rollup.to_str().unwrap()));
}

/// What a command that succeeds writes to standard error.
fn log_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{log}");
    log
}

#[test]
fn deletions_are_logged_and_a_rollup_goes_only_when_it_is_dropped() {
    let site = Site::new();
    succeeds(&mut site.agent("--count 5 --phy off"));
    let log = log_of(&mut site.command("store compact --keep 1ms --rollup 1d"));
    assert!(
        log.contains("deleted 1 file(s) of samples") && log.contains("sweeps 1 to 5"),
        "{log}"
    );
    let log = log_of(&mut site.command("store compact --keep 1ms --rollup 1h"));
    assert!(log.contains("madsweep store drop-rollup 1d"), "{log}");
    assert_ne!(site.table("rollups", ["sweep"]).len(), 0);

    assert!(fails(&mut site.command("store drop-rollup 7m"), 2).contains("divide a day"));
    assert!(fails(&mut site.command("store drop-rollup 5m"), 1).contains("it has 1d"));
    assert_eq!(
        rows(&mut site.command("store drop-rollup 1d"))[0]["removed_files"],
        1
    );
    assert_eq!(site.table("rollups", ["sweep"]).len(), 0);
}

#[test]
fn damaged_totals_are_named_and_do_not_stop_the_agent() {
    let site = Site::new();
    let token = site.dir.path().join("token");
    let serving = format!(
        "--count 2 --listen 127.0.0.1:0 --token-file {}",
        token.display()
    );
    succeeds(&mut site.agent(&serving));
    succeeds(&mut site.command("store verify"));
    let totals = site.dir.path().join("_state/fabric=default/totals");
    File::options()
        .write(true)
        .open(&totals)
        .unwrap()
        .set_len(100)
        .unwrap();
    let verified = site.command("store verify").output().unwrap();
    assert_eq!(verified.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&verified.stdout).contains(totals.to_str().unwrap()));

    assert!(log_of(&mut site.agent(&serving)).contains("the running totals start from zero"));
    fs::remove_file(totals.with_extension("damaged")).unwrap();
    site.assert_sums_intact();
}

#[test]
fn a_copy_of_a_live_store_can_be_added_to_and_gone_on_from() {
    let mut site = Site::new();
    let archive = TempDir::new().unwrap();
    let copy = format!("store copy --to {}", archive.path().display());
    for round in 0..3 {
        succeeds(&mut site.agent("--count 3"));
        succeeds(&mut site.command("store compact"));
        let mut agent = Running::start(&mut site.agent(""));
        wait_until("a sweep is staged", || site.staged("sweeps"));
        assert_ne!(
            rows(&mut site.command(&copy))[0]["copied_files"],
            0,
            "round {round}"
        );
        assert!(agent.terminate().success());
    }
    site.dir = archive;
    assert!(!log_of(&mut site.agent("--count 1")).contains("inconsistent"));
    site.assert_sums_intact();
}

#[test]
fn an_agent_on_an_inconsistent_copy_says_so_and_stores_null() {
    let site = Site::new();
    succeeds(&mut site.agent("--count 2"));
    succeeds(&mut site.agent("--count 2"));
    // A copy that reached `samples` before the last commit, and `sweeps` after it.
    fs::remove_file(
        files(&site.dir.path().join("samples"))
            .iter()
            .max()
            .unwrap(),
    )
    .unwrap();
    let log = log_of(&mut site.agent("--count 1"));
    assert!(
        log.contains("is inconsistent") && log.contains("stored as null"),
        "{log}"
    );
    let samples = site.table("samples", ["sweep", "interval_us"]);
    let intervals: BTreeSet<i128> = samples
        .iter()
        .filter(|row| row[0] == 5)
        .map(|row| row[1])
        .collect();
    assert_eq!(intervals, BTreeSet::from([0]));
}

#[test]
fn a_restart_remembers_a_link_that_is_down() {
    let dir = TempDir::new().unwrap();
    let run = |scenario: &str| {
        fs::write(dir.path().join("fabric.toml"), scenario).unwrap();
        let flags = "run --fabric sim:fabric.toml --interval 0 --count 3 --store store";
        succeeds(madsweep(flags.split(' ')).current_dir(&dir));
        let reader = store::Reader::open(&dir.path().join("store"), None).unwrap();
        let images = reader
            .span(jiff::Timestamp::MIN, jiff::Timestamp::MAX)
            .map(Result::unwrap);
        let newest = images.max_by_key(|image| image.info.id).unwrap();
        newest.samples.count(model::Status::Down)
    };
    assert_eq!(run("topology = 'fat-tree:4'"), 0);
    let cut = "topology = 'fat-tree:4'\n[[fault]]\nkind = 'link-down'\nnode = 'cn00009 mlx5_0'";
    assert_eq!(run(cut), 2);
}

#[test]
fn compaction_never_makes_the_samples_larger() {
    for (fabric, count, must_shrink) in [
        ("fat-tree:16", 2, false),
        ("fat-tree:8", 3, false),
        ("fat-tree:8", 60, true),
    ] {
        let folder = crate::common::Folder::new();
        let scenario = format!("topology = '{fabric}'\ntraffic = {{ idle = 0.3, uneven = true }}");
        folder.write("fabric.toml", scenario);
        let run = format!(
            "run --fabric sim:fabric.toml --interval 50ms --timeout 5s --count {count} --store store"
        );
        succeeds(&mut folder.command(&run));
        let bytes = || {
            let tables = crate::common::rows(&mut folder.command("store info --store store"));
            let samples = tables.iter().find(|row| row["table"] == "samples");
            samples.unwrap()["bytes"].as_u64().unwrap()
        };
        let before = bytes();
        succeeds(&mut folder.command("store compact --store store"));
        let after = bytes();
        assert!(
            after < before || after == before && !must_shrink,
            "{fabric}, {count}: {before} to {after}"
        );
        succeeds(&mut folder.command("store verify --store store"));
    }
}

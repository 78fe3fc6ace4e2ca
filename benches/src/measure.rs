//! Clocks, medians, and running the binary.

use std::fmt;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rig::{Process, output_of};
use rustix::time::{ClockId, clock_gettime};
use serde_json::Value;
use tempfile::TempDir;

/// Repeated measurements of one thing. They print as the median, the least and the most.
#[derive(Clone, Default)]
pub struct Runs(Vec<f64>);

impl Runs {
    pub fn of(count: usize, measure: impl FnMut() -> f64) -> Runs {
        std::iter::repeat_with(measure).take(count).collect()
    }

    pub fn push(&mut self, value: f64) {
        self.0
            .insert(self.0.partition_point(|&other| other < value), value);
    }

    pub fn median(&self) -> f64 {
        (self.0[self.0.len() / 2] + self.0[(self.0.len() - 1) / 2]) / 2.0
    }

    pub fn over(&self, other: &Runs) -> f64 {
        self.median() / other.median()
    }
}

impl FromIterator<f64> for Runs {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Runs {
        let mut runs = Runs::default();
        for value in values {
            runs.push(value);
        }
        runs
    }
}

impl fmt::Display for Runs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = usize::from(self.median() < 100.0) + usize::from(self.median() < 10.0);
        write!(
            f,
            "{:.digits$} ({:.digits$}–{:.digits$})",
            self.median(),
            self.0[0],
            self.0[self.0.len() - 1]
        )
    }
}

pub fn wall_ms<T>(work: impl FnOnce() -> T) -> f64 {
    let started = Instant::now();
    std::hint::black_box(work());
    started.elapsed().as_secs_f64() * 1e3
}

/// The CPU time of all of our threads.
pub fn cpu_ms<T>(work: impl FnOnce() -> T) -> f64 {
    let now = || clock_gettime(ClockId::ProcessCPUTime);
    let start = now();
    let _result = std::hint::black_box(work());
    let end = now();
    (end.tv_sec - start.tv_sec) as f64 * 1e3 + (end.tv_nsec - start.tv_nsec) as f64 / 1e6
}

/// Each thread's name and its CPU time so far, in milliseconds.
pub fn threads(pid: u32) -> Vec<(String, f64)> {
    let thread = |task: fs::DirEntry| {
        let read = |file: &str| fs::read_to_string(task.path().join(file)).ok();
        let nanoseconds: f64 = read("schedstat")?.split(' ').next()?.parse().ok()?;
        Some((read("comm")?.trim().to_owned(), nanoseconds / 1e6))
    };
    fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(thread)
        .collect()
}

/// The CPU time of the children that have ended.
fn children_ms() -> f64 {
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    let ticks = stat
        .rsplit(") ")
        .next()
        .unwrap()
        .split(' ')
        .skip(13)
        .take(2);
    ticks
        .map(|ticks| ticks.parse::<f64>().unwrap() * 10.0)
        .sum()
}

/// A line of `/proc/PID/status`, in KiB. `None` once the process has ended.
pub fn status_kib(process: &Process, label: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.0.id())).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(label))?;
    line.split_whitespace().next()?.parse().ok()
}

/// The highest resident memory of a command, as last seen before it ended.
pub fn peak_mib(command: &mut Command) -> f64 {
    let mut process = Process::spawn(command.stdout(Stdio::null()).stderr(Stdio::null()));
    let mut peak = 0.0;
    while !process.has_ended() {
        peak = status_kib(&process, "VmHWM:").map_or(peak, |kib| kib / 1024.0);
        std::thread::sleep(Duration::from_millis(1));
    }
    assert!(process.0.wait().unwrap().success(), "{command:?}");
    peak
}

pub fn built(name: &str) -> PathBuf {
    std::env::current_exe()
        .unwrap()
        .ancestors()
        .nth(2)
        .unwrap()
        .join(name)
}

/// On the disk that the build is on, as /tmp may be memory.
pub fn scratch() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

pub fn madsweep(args: &str) -> Command {
    let mut command = Command::new(built("madsweep"));
    command.args(args.split_whitespace());
    command
}

pub fn first_row(json: &str) -> Value {
    serde_json::from_str::<Value>(json).unwrap()[0].take()
}

/// Starts `command`, and returns the first line of its output or log that has `text`.
pub fn start(command: &mut Command, text: &str) -> (Process, String) {
    let (reader, writer) = std::io::pipe().unwrap();
    let process = Process::spawn(command.stdout(writer.try_clone().unwrap()).stderr(writer));
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let mut lines = BufReader::new(reader).lines().map_while(Result::ok);
    let line = lines
        .find(|line| line.contains(text))
        .unwrap_or_else(|| panic!("{command:?} never said {text:?}"));
    std::thread::spawn(move || lines.count());
    (process, line)
}

/// Steady sweeps with the store on.
#[derive(Default)]
pub struct Sweeps {
    pub wall_ms: Runs,
    /// Of all threads.
    pub cpu_ms: Runs,
    pub mads: u64,
    pub timed_out: u64,
}

impl Sweeps {
    /// Adds a run of `count` sweeps. A shorter one is taken off its CPU time, to leave out the start.
    pub fn add(&mut self, flags: &str, count: u64) {
        let run = |count: u64| {
            let store = scratch();
            let before = children_ms();
            let mut command = madsweep(&format!(
                "run --format json --count {count} {flags} --store"
            ));
            let report = first_row(&output_of(command.arg(store.path())));
            assert!(
                report["ok_ports"] == report["ports"] && report["images_dropped"] == 0,
                "{report}"
            );
            (report, children_ms() - before)
        };
        let ((start, start_ms), (report, ms)) = (run(2), run(2 + count));
        let more = |column: &str| {
            report[column]
                .as_u64()
                .unwrap()
                .saturating_sub(start[column].as_u64().unwrap())
        };
        self.wall_ms
            .push(report["duration_us_median"].as_f64().unwrap() / 1e3);
        self.cpu_ms.push((ms - start_ms) / count as f64);
        (self.mads, self.timed_out) = (
            more("mads_sent") / count,
            self.timed_out + more("mads_timed_out"),
        );
    }
}

/// The MADs that a run sent, from what it prints with `--format json`.
pub fn mads_sent(report: &str) -> f64 {
    first_row(report)["mads_sent"]
        .as_f64()
        .expect("the report has a count")
}

//! Running the real binary.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use rig::{Process, output_of, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub fn madsweep(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_madsweep"));
    command
        .args(args)
        .env_remove("IBSIM_SOCKNAME")
        .env_remove("SIM_HOST");
    command
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn succeeds(command: &mut Command) -> String {
    output_of(command)
}

/// The standard error of a command that must end with `status`.
#[track_caller]
pub fn fails(command: &mut Command, status: i32) -> String {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(status), "{command:?}:\n{stderr}");
    stderr
}

/// The rows that a command prints once `--format json` is added.
#[track_caller]
pub fn rows(command: &mut Command) -> Vec<Value> {
    let text = output_of(command.args(["--format", "json"]));
    serde_json::from_str(&text).unwrap_or_else(|error| panic!("{error}:\n{text}"))
}

/// The number on the last of perfquery's lines that begins with `label`.
#[track_caller]
pub fn dumped(output: &str, label: &str) -> u64 {
    let line = output.lines().rfind(|line| line.starts_with(label));
    line.and_then(|line| line.rsplit('.').next()?.parse().ok())
        .unwrap_or_else(|| panic!("no {label} in {output}"))
}

/// A directory in which commands run.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Folder {
        Folder(TempDir::new().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        std::fs::write(&path, content).unwrap();
        path
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = madsweep(words.split_whitespace());
        command.current_dir(self.path());
        command
    }
}

/// A child that is killed when dropped, with the lines of its standard output and error.
pub struct Running {
    process: Process,
    lines: Arc<Mutex<Vec<String>>>,
    /// How many lines [`Running::wait_for`] has passed.
    seen: usize,
    readers: Vec<JoinHandle<()>>,
}

impl Running {
    pub fn start(command: &mut Command) -> Running {
        let mut process = Process::spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()));
        let lines = Arc::new(Mutex::new(Vec::new()));
        let collect = |pipe: Box<dyn Read + Send>| {
            let lines = Arc::clone(&lines);
            let read = BufReader::new(pipe).lines().map_while(Result::ok);
            std::thread::spawn(move || read.for_each(|line| lines.lock().unwrap().push(line)))
        };
        let stdout = process.0.stdout.take().unwrap();
        let stderr = process.0.stderr.take().unwrap();
        let readers = vec![collect(Box::new(stdout)), collect(Box::new(stderr))];
        Running {
            process,
            lines,
            seen: 0,
            readers,
        }
    }

    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }

    /// Waits for a line that contains `text` and follows the last one waited for.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> String {
        let mut found = None;
        wait_until(&format!("a line says {text:?}"), || {
            let ended = self.is_drained();
            found = self.lines.lock().unwrap()[self.seen..]
                .iter()
                .position(|line| line.contains(text));
            assert!(
                found.is_some() || !ended,
                "it ended without saying {text:?}:\n{}",
                self.output()
            );
            found.is_some()
        });
        self.seen += found.unwrap() + 1;
        self.lines.lock().unwrap()[self.seen - 1].clone()
    }

    /// All lines so far.
    pub fn output(&self) -> String {
        self.lines.lock().unwrap().join("\n")
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process.0), signal).unwrap();
    }

    /// Waits until it has ended and all of its output is in.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_until("the child ends", || {
            self.process.has_ended() && self.is_drained()
        });
        self.process.0.wait().unwrap()
    }

    /// Sends SIGTERM, and waits.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait()
    }

    fn is_drained(&self) -> bool {
        self.readers.iter().all(JoinHandle::is_finished)
    }
}

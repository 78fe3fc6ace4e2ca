//! Asks a scheduler for its jobs, on a thread that nothing waits for.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use analyzers::jobs::{Job, Register, read_sheet, squeue};
use jiff::Timestamp;
use model::At;
use model::tables::JOBS;
use rustix::process::{Pid, Signal, kill_process_group};
use store::Tables;

use super::periodic::PeriodicTask;

/// A list of jobs that is longer than this is refused.
const MOST_BYTES: u64 = 64 << 20;
/// How often a command is checked for having ended.
const TICK: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobSource {
    Slurm,
    File(PathBuf),
    /// A shell command that prints what the file would hold.
    Command(String),
}

#[derive(Clone, Debug)]
pub struct JobSettings {
    pub source: JobSource,
    /// From the end of one poll to the start of the next.
    pub interval: Duration,
    pub timeout: Duration,
    /// Whether users' and jobs' names are recorded.
    pub with_names: bool,
}

struct Poller {
    settings: JobSettings,
    tables: Tables,
    register: Register,
    /// A command that was killed and has yet to end, as on a file system that hangs.
    killed: Option<Child>,
    /// Of the text that was last recorded, unless time alone will change what that means.
    fingerprint: Option<u64>,
    is_failing: bool,
}

fn resumed(tables: &Tables) -> Register {
    Register::resume(Job::of_rows(&tables.last_rows(&JOBS), |_, _, _| true))
}

fn append(tables: &Tables, jobs: &[Job]) {
    let appended = tables.append(&JOBS, Job::rows(jobs));
    appended.expect("a job's row has the declared columns");
}

/// Without `settings` nothing is polled, and the jobs that an earlier run left running are ended, since
/// nothing else would end them.
pub(super) fn start(
    settings: Option<&JobSettings>,
    tables: &Tables,
) -> io::Result<Option<PeriodicTask>> {
    let mut register = resumed(tables);
    let Some(settings) = settings else {
        append(tables, &register.update(Vec::new(), Timestamp::now()));
        return Ok(None);
    };
    let mut poller = Poller {
        settings: settings.clone(),
        tables: tables.clone(),
        register,
        killed: None,
        fingerprint: None,
        is_failing: false,
    };
    PeriodicTask::spawn("jobs", settings.interval, move |stop| poller.poll(stop)).map(Some)
}

impl Poller {
    /// A poll that fails changes nothing that is recorded.
    fn poll(&mut self, stop: &AtomicBool) -> Result<(), String> {
        let listed = self.list(stop);
        if stop.load(Ordering::Relaxed) {
            return Ok(());
        }
        if std::mem::replace(&mut self.is_failing, listed.is_err()) && listed.is_ok() {
            tracing::info!("the jobs can be read again");
        }
        let listed = listed.map_err(|problem| {
            let source = match &self.settings.source {
                JobSource::Slurm => "squeue".to_owned(),
                JobSource::File(path) => path.display().to_string(),
                JobSource::Command(_) => "--jobs-command".to_owned(),
            };
            let words =
                format!("cannot read the jobs from {source}, and will try again: {problem}");
            model::text::safe(&words).into_owned()
        })?;
        let Some(mut jobs) = listed else {
            return Ok(());
        };
        for job in jobs.iter_mut().filter(|_| !self.settings.with_names) {
            job.user = None;
            job.name = None;
        }
        append(&self.tables, &self.register.update(jobs, Timestamp::now()));
        Ok(())
    }

    /// `None` if nothing has changed.
    fn list(&mut self, stop: &AtomicBool) -> Result<Option<Vec<Job>>, String> {
        let text = match self.settings.source.clone() {
            JobSource::Slurm => return self.ask_squeue(stop).map(Some),
            JobSource::File(path) => File::open(path)
                .and_then(read_text)
                .map_err(|error| error.to_string())?,
            JobSource::Command(line) => self.run(Command::new("sh").args(["-c", &line]), stop)?,
        };
        let mut hasher = DefaultHasher::new();
        text.hash(&mut hasher);
        if self.fingerprint == Some(hasher.finish()) {
            return Ok(None);
        }
        let mut jobs = read_sheet(&text, &At::local_zone()?)?;
        let now = Timestamp::now();
        let has_future = jobs.iter().any(|job| job.end.unwrap_or(job.start) > now);
        self.fingerprint = (!has_future).then(|| hasher.finish());
        Job::as_of(&mut jobs, now);
        Ok(Some(jobs))
    }

    fn ask_squeue(&mut self, stop: &AtomicBool) -> Result<Vec<Job>, String> {
        let mut random = [0; 8];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())
            .map_err(|error| error.to_string())?;
        let mark = format!("{:016x}:", u64::from_ne_bytes(random));
        let mut command = Command::new("squeue");
        command
            .args(squeue::arguments(&mark, self.settings.with_names))
            .env("SLURM_TIME_FORMAT", "%s");
        // These would filter the jobs.
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"SQUEUE_") {
                command.env_remove(name);
            }
        }
        squeue::parse(&self.run(&mut command, stop)?, &mark)
    }

    /// The command's output. That goes to a file, so that nothing which the command leaves running can
    /// hold a pipe open.
    fn run(&mut self, command: &mut Command, stop: &AtomicBool) -> Result<String, String> {
        if let Some(mut killed) = self.killed.take()
            && matches!(killed.try_wait(), Ok(None))
        {
            self.killed = Some(killed);
            return Err("the last poll was killed, and has not ended".to_owned());
        }
        self.output(command, stop)
            .map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => {
                    "it is not installed, or not on the agent's PATH".to_owned()
                }
                _ => error.to_string(),
            })
    }

    fn output(&mut self, command: &mut Command, stop: &AtomicBool) -> io::Result<String> {
        let in_memory = |name: &str| {
            let file = rustix::fs::memfd_create(name, rustix::fs::MemfdFlags::CLOEXEC)?;
            io::Result::Ok(File::from(file))
        };
        let mut output = in_memory("jobs")?;
        let mut errors = in_memory("errors")?;
        let mut child = command
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(errors.try_clone()?)
            .env_remove("NOTIFY_SOCKET")
            .process_group(0)
            .spawn()?;
        let timeout = self.settings.timeout;
        let began = Instant::now();
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            }
            let is_too_long = output.metadata()?.len() + errors.metadata()?.len() > MOST_BYTES;
            if is_too_long || began.elapsed() > timeout || stop.load(Ordering::Relaxed) {
                _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
                self.killed = Some(child);
                return Err(if is_too_long {
                    too_long()
                } else {
                    io::Error::other(format!("it gave no answer within {timeout:?}"))
                });
            }
            std::thread::sleep(TICK);
        };
        if !status.success() {
            errors.rewind()?;
            let said = read_text(errors.take(300))?;
            return Err(io::Error::other(format!(
                "it ended with {status}. {}",
                said.trim()
            )));
        }
        output.rewind()?;
        read_text(output)
    }
}

fn too_long() -> io::Error {
    io::Error::other(format!(
        "it is over {} MiB; list fewer jobs",
        MOST_BYTES >> 20
    ))
}

fn read_text(source: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    source.take(MOST_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MOST_BYTES {
        return Err(too_long());
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

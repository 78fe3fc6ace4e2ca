//! The flags of `run` that record a scheduler's jobs.

use std::path::PathBuf;
use std::time::Duration;

use agent::service::{JobSettings, JobSource};
use anyhow::Result;
use clap::ArgAction;

use crate::Usage;
use crate::sweeping::duration;

/// The value of `--jobs` that names no file.
pub const SLURM: &str = "slurm";

#[derive(Clone, clap::Args)]
pub struct JobArgs {
    /// Record jobs: `slurm` to ask squeue, or a CSV file with the columns job, start, end and hosts
    #[arg(long, value_name = "slurm|FILE", help_heading = "Jobs")]
    jobs: Option<PathBuf>,
    /// Record the jobs that this shell command prints, in the form of that file
    #[arg(long, value_name = "COMMAND", help_heading = "Jobs")]
    jobs_command: Option<String>,
    /// Between polls of the jobs
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration, help_heading = "Jobs")]
    jobs_interval: Duration,
    /// How long squeue or the command may take
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = duration, help_heading = "Jobs")]
    jobs_timeout: Duration,
    /// Also record each job's user and name. Anyone who can read the store sees them
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true", hide_possible_values = true, hide_default_value = true, help_heading = "Jobs")]
    job_names: bool,
}

impl JobArgs {
    pub fn settings(&self) -> Result<Option<JobSettings>> {
        let wrong = |message: &str| Err(Usage(message.to_owned()).into());
        let source = match (&self.jobs, &self.jobs_command) {
            (None, None) => return Ok(None),
            (Some(_), Some(_)) => return wrong("give --jobs or --jobs-command, not both"),
            (Some(path), _) if path.as_os_str().eq_ignore_ascii_case(SLURM) => JobSource::Slurm,
            (Some(path), _) => JobSource::File(path.clone()),
            (_, Some(line)) => JobSource::Command(line.clone()),
        };
        if self.jobs_interval < Duration::from_secs(1) {
            return wrong("--jobs-interval must be at least 1s, to spare the scheduler");
        }
        Ok(Some(JobSettings {
            source,
            interval: self.jobs_interval,
            timeout: self.jobs_timeout,
            with_names: self.job_names,
        }))
    }
}

//! `madsweep store`.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use anyhow::{Result, bail};
use jiff::Timestamp;
use model::table::Table;
use store::{Keep, Policy, Rollup, StoreError};

use crate::render::{self, Format};
use crate::{Usage, text};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show each table's size and span
    Info(Target),
    /// Read every file, and name those that are damaged or missing
    Verify(Target),
    /// Rewrite the samples in port order; with flags, also make rollups and delete old history
    Compact {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        policy: PolicyArgs,
    },
    /// Make a consistent copy of a live store; run again, add what is new, so that the copy is an archive
    Copy {
        #[command(flatten)]
        target: Target,
        /// The copy's directory, which is made if need be. No history is ever deleted from it
        #[arg(long, value_name = "DIR")]
        to: PathBuf,
    },
    /// Delete one rollup whole
    DropRollup {
        /// The rollup's length, as in 5m
        #[arg(value_name = "LENGTH", value_parser = store::rollup_seconds)]
        seconds: u32,
        #[command(flatten)]
        target: Target,
    },
}

#[derive(clap::Args)]
struct Target {
    /// The store's directory
    #[arg(long, value_name = "DIR")]
    store: PathBuf,
    /// Only this fabric [default: all]
    #[arg(long, value_name = "FABRIC")]
    name: Option<String>,
    /// How to print the result
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct PolicyArgs {
    /// Delete single sweeps beyond an age, a size or either, as in 7d,500GB [default: keep all]
    #[arg(long, value_name = "LIMITS")]
    keep: Option<Keep>,
    /// Merge sweeps into composites of this length, with limits of their own, as in 5m=90d; may be repeated
    #[arg(long, value_name = "LENGTH[=LIMITS]")]
    rollup: Vec<Rollup>,
}

impl PolicyArgs {
    pub fn policy(&self) -> Result<Policy> {
        Ok(Policy::new(self.keep.unwrap_or_default(), self.rollup.clone()).map_err(Usage)?)
    }
}

impl Target {
    fn fabrics(&self) -> Result<Vec<String>> {
        Ok(store::fabrics(&self.store, self.name.as_deref())?)
    }
}

pub fn run(args: Args) -> Result<()> {
    match args.command {
        Command::Info(target) => render::print(
            &store::info(&target.store, &target.fabrics()?)?,
            target.format,
        ),
        Command::Verify(target) => verify(&target),
        Command::Compact { target, policy } => compact(&target, policy.policy()?),
        Command::Copy { target, to } => copy(&target, &to),
        Command::DropRollup { seconds, target } => drop_rollup(&target, seconds),
    }
}

fn verify(target: &Target) -> Result<()> {
    let found = store::verify(&target.store, &target.fabrics()?)?;
    let problems: Vec<_> = found.problems.iter().collect();
    if !problems.is_empty() || target.format != Format::Table {
        let mut table = Table::new(&problems);
        table
            .column("path", |row| row.0.display().to_string())
            .column("problem", |row| row.1.as_str());
        render::print(&table.finish(), target.format)?;
    }
    if !problems.is_empty() {
        bail!(
            "the store is not sound; restore the files above from a backup. The others can still be read"
        );
    }
    tracing::info!("all {} files are sound", found.files);
    Ok(())
}

fn compact(target: &Target, mut policy: Policy) -> Result<()> {
    // Without any flag the command only compacts, and says nothing of which rollups there should be.
    let has_flags = policy != Policy::default();
    policy.eager = true;
    let mut rows = Vec::new();
    for fabric in target.fabrics()? {
        let done = store::maintain(
            &target.store,
            &fabric,
            &policy,
            Timestamp::now(),
            &AtomicBool::new(false),
        )?;
        for error in &done.damaged {
            tracing::warn!("{}", text::safe(&error.to_string()));
        }
        for warning in done.unconfigured.iter().filter(|_| has_flags) {
            tracing::warn!("{}", text::safe(warning));
        }
        rows.push((fabric, done));
    }
    let table = Table::new(&rows)
        .column("fabric", |row| row.0.as_str())
        .column("compacted_files", |row| row.1.compacted_files)
        .column("composites", |row| row.1.composites)
        .column("removed_files", |row| row.1.removed_files)
        .column("removed_bytes", |row| row.1.removed_bytes as i64)
        .column("damaged_files", |row| row.1.damaged.len())
        .finish();
    render::print(&table, target.format)
}

fn copy(target: &Target, to: &Path) -> Result<()> {
    let mut rows = Vec::new();
    for fabric in target.fabrics()? {
        let done = store::copy(&target.store, &fabric, to)?;
        for error in &done.damaged {
            tracing::warn!("{}", text::safe(&error.to_string()));
        }
        rows.push((fabric, done));
    }
    let table = Table::new(&rows)
        .column("fabric", |row| row.0.as_str())
        .column("copied_files", |row| row.1.files)
        .column("copied_bytes", |row| row.1.bytes as i64)
        .column("last_sweep", |row| {
            row.1.last_sweep.map(|sweep| sweep as i64)
        })
        .column("damaged_files", |row| row.1.damaged.len())
        .finish();
    render::print(&table, target.format)?;
    if rows.iter().any(|row| !row.1.damaged.is_empty()) {
        bail!("the copy lacks the damaged files above, and has all the others");
    }
    Ok(())
}

/// A fabric without the rollup is passed over, unless no fabric has it.
fn drop_rollup(target: &Target, seconds: u32) -> Result<()> {
    let mut rows = Vec::new();
    let mut absent = None;
    for fabric in target.fabrics()? {
        match store::drop_rollup(&target.store, &fabric, seconds) {
            Err(error @ StoreError::NoRollup { .. }) => absent = Some(error),
            done => rows.push((fabric, done?)),
        }
    }
    if let Some(error) = absent.filter(|_| rows.is_empty()) {
        return Err(error.into());
    }
    let table = Table::new(&rows)
        .column("fabric", |row| row.0.as_str())
        .column("removed_files", |row| row.1.removed_files)
        .column("removed_bytes", |row| row.1.removed_bytes as i64)
        .finish();
    render::print(&table, target.format)
}

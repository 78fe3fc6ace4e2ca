//! `madsweep store`.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;

use analyzers::table::Table;
use anyhow::{Result, bail};
use exporters::store::{self, Keep, Policy, Rollup};
use jiff::Timestamp;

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
        Command::Info(target) => {
            render::print(&store::info(&target.store, &target.fabrics()?)?, target.format)
        }
        Command::Verify(target) => verify(&target),
        Command::Compact { target, policy } => compact(&target, policy.policy()?),
    }
}

fn verify(target: &Target) -> Result<()> {
    let found = store::verify(&target.store, &target.fabrics()?)?;
    let problems: Vec<_> = found.problems.iter().collect();
    if !problems.is_empty() || target.format != Format::Table {
        let mut table = Table::new(&problems);
        table.column("path", |row| row.0.display().to_string()).column("problem", |row| row.1.as_str());
        render::print(&table.finish(), target.format)?;
    }
    if !problems.is_empty() {
        bail!("the store is not sound; restore the files above from a backup. The others can still be read");
    }
    tracing::info!("all {} files are sound", found.files);
    Ok(())
}

fn compact(target: &Target, mut policy: Policy) -> Result<()> {
    policy.eager = true;
    let mut rows = Vec::new();
    for fabric in target.fabrics()? {
        let done =
            store::maintain(&target.store, &fabric, &policy, Timestamp::now(), &AtomicBool::new(false))?;
        done.damaged.iter().for_each(|error| tracing::warn!("{}", text::safe(&error.to_string())));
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

//! `madsweep topology check`.

use std::collections::HashMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use agent::phy::read_firmware;
use agent::sweep::Link;
use analyzers::diagnose::Severity;
use analyzers::topology::plan::Plan;
use analyzers::topology::{Firmware, Structure, check_regularity};
use anyhow::Result;
use arrow::array::RecordBatch;
use mad_codec::Guid;
use model::notes;
use sim::Dump;

use crate::fabric::FabricSpec;
use crate::live::{Live, OriginArgs};
use crate::plans;
use crate::render::{self, Format};
use crate::row::{Row, rows};
use crate::source::{self, Ask};

/// Prose shows so many rows of each kind that is only information.
const MOST_INFO: usize = 10;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  madsweep topology check
  madsweep topology check --fabric sim:ibdiagnet2.db_csv
  madsweep topology check --plan hosts.csv --plan switches.csv --agent URL")]
pub struct Args {
    /// The links that there should be: a dump, a UFM NDT file or a spreadsheet saved as CSV. May be repeated
    #[arg(long, value_name = "FILE")]
    plan: Vec<PathBuf>,
    /// Print a row for each fault, and not prose
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    origin: OriginArgs,
}

pub fn run(args: Args) -> Result<()> {
    let plan = plans::read(&args.plan)?;
    let faults = match args.origin.history()? {
        Some(source) => {
            let ask = Ask::new("topology/check").at(&args.origin.at);
            let request = ask
                .optional("plan", plan.as_ref().map(Plan::to_sheet))
                .request()?;
            let plan_notes = plan.into_iter().flat_map(|plan| plan.notes);
            notes::add(source::answer(&source, &request)?, plan_notes)
        }
        None => check_live(&args.origin, plan.as_ref())?,
    };
    match args.format {
        Some(format) => render::print(&faults, format)?,
        None => render::out(prose(&faults, !args.plan.is_empty())? + &render::note_lines(&faults))?,
    }
    if rows(&faults).any(is_fault) {
        return Err(crate::Checked::Fault.into());
    }
    Ok(())
}

fn is_fault(row: Row<'_>) -> bool {
    row.raw_text("severity") != Severity::Info.name()
}

fn check_live(origin: &OriginArgs, plan: Option<&Plan>) -> Result<RecordBatch> {
    let labels = origin.labels()?;
    let definitions = labels.definitions.clone();
    let mut live = origin.discover(labels, |_| {})?;
    if let Some(plan) = plan {
        return Ok(plan.check(&live.topology).table());
    }
    let firmware = if has_made_up_firmware(origin)? {
        HashMap::new()
    } else {
        ask_for_firmware(&mut live)?
    };
    let groups = definitions.groups(&live.topology);
    let structure = Structure::new(&live.topology, groups.list());
    Ok(check_regularity(&structure, &firmware).table())
}

/// The simulator gives the devices of a dump a version, though only ibdiagnet's snapshot records theirs.
fn has_made_up_firmware(origin: &OriginArgs) -> Result<bool> {
    match &origin.fabric.fabric {
        Some(FabricSpec::Sim(spec)) if Path::new(spec).is_file() => {
            let dump = Dump::read(Path::new(spec))?;
            Ok(dump.is_recognised() && !dump.is_snapshot())
        }
        _ => Ok(false),
    }
}

fn ask_for_firmware(live: &mut Live) -> Result<HashMap<Guid, Firmware>> {
    let mut link = Link {
        transport: live.transport.as_mut(),
        go_on: &mut |_| true,
    };
    let answers = read_firmware(&mut live.sweeper, &mut link, live.keys.clone())?;
    let known = answers.into_iter().filter_map(|(guid, info)| {
        let firmware = Firmware {
            version: info.firmware?.to_string(),
            psid: info.psid,
        };
        Some((guid, firmware))
    });
    Ok(known.collect())
}

/// The faults under their kinds. The rows come sorted by severity and kind.
fn prose(faults: &RecordBatch, has_plan: bool) -> Result<String> {
    let all = Vec::from_iter(rows(faults));
    let against = if has_plan {
        "the plan"
    } else {
        "the fabric's own regularity"
    };
    let mut text = match all.iter().filter(|&&row| is_fault(row)).count() {
        0 => format!("No faults against {against}.\n"),
        1 => format!("1 fault against {against}.\n"),
        count => format!("{count} faults against {against}.\n"),
    };
    let heading = |row: &Row<'_>| format!("{} ({})", row.text("kind"), row.text("severity"));
    for same in all.chunk_by(|a, b| heading(a) == heading(b)) {
        writeln!(text, "\n{}: {}", heading(&same[0]), same.len())?;
        let shown = if is_fault(same[0]) {
            same.len()
        } else {
            same.len().min(MOST_INFO)
        };
        for (at, row) in same[..shown].iter().enumerate() {
            writeln!(text, "  {}.", row.text("evidence"))?;
            // Advice that holds for several rows follows the last of them.
            let next_step = row.text("next_step");
            if same[..shown]
                .get(at + 1)
                .is_none_or(|next| next.text("next_step") != next_step)
            {
                writeln!(text, "    -> {next_step}.")?;
            }
        }
        if shown < same.len() {
            writeln!(
                text,
                "  {} more are listed with --format.",
                same.len() - shown
            )?;
        }
    }
    if !all.is_empty() && notes::of(faults).next().is_some() {
        text.push('\n');
    }
    Ok(text)
}

//! Reads cabling plans: dumps and sheets.

use std::path::{Path, PathBuf};

use analyzers::topology::plan::{Plan, PlannedEnd, PlannedLink, PlannedRate};
use anyhow::{Result, anyhow, bail, ensure};
use sim::{Cable, Dump};

/// All of the files as one plan. `None` if there are none.
pub fn read(paths: &[PathBuf]) -> Result<Option<Plan>> {
    let mut plan = Plan::default();
    for path in paths {
        add(&mut plan, path)?;
    }
    Ok((!paths.is_empty()).then_some(plan))
}

fn add(plan: &mut Plan, path: &Path) -> Result<()> {
    let shown = path.display();
    let dump = Dump::read(path).map_err(|error| match error {
        sim::Error::Read { cause, .. } => anyhow!("cannot read the plan {shown}: {cause}"),
        error => error.into(),
    })?;
    let text = &dump.text;
    // A workbook is a zip file, or before 2007 a file with zero bytes.
    if text.starts_with("PK\x03\x04") || text.contains('\0') {
        bail!("{shown} is not text; if it is a workbook, save each of its sheets as CSV");
    }
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    if !dump.is_recognised() {
        return plan
            .add_sheet(&file, text)
            .map_err(|problem| anyhow!(problem));
    }
    let cables = dump.cables()?;
    ensure!(!cables.is_empty(), "{shown} has no link; check the path");
    let link = |Cable { ends, rate }| PlannedLink {
        ends: ends.map(|end| PlannedEnd {
            name: end.name.trim().to_owned(),
            guid: Some(end.guid),
            port: end.port.to_string(),
        }),
        rate: rate.map(PlannedRate::Exact),
        origin: file.to_string(),
    };
    plan.links.extend(cables.into_iter().map(link));
    Ok(())
}

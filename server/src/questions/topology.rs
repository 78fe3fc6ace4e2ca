//! `discover` and `topology/...`: the fabric's shape in one sweep, and its changes in a span.

use analyzers::query::{Parameters, QueryError, Span};
use analyzers::topology::path::Endpoints;
use analyzers::topology::plan::Plan;
use analyzers::topology::slurm::{self, Selection};
use analyzers::topology::{Changes, Structure, check_regularity};
use arrow::array::RecordBatch;
use mad_codec::CounterSet;
use model::forms::topology::{TopologyRows, compact};
use model::{At, Image, notes};

use crate::{ApiError, Archive, Question};

type Parsed = Result<Box<dyn Question>, String>;

/// A question that one image answers.
struct OfImage<F> {
    at: At,
    answer: F,
}

impl<F: Fn(&Image) -> Result<RecordBatch, QueryError> + Send + Sync> Question for OfImage<F> {
    fn answer(&self, archive: &dyn Archive) -> Result<RecordBatch, ApiError> {
        let (image, notes) = archive.image_with_notes(self.at)?;
        Ok(notes::add((self.answer)(&image)?, notes))
    }
}

fn of_image(
    given: &mut Parameters<'_>,
    answer: impl Fn(&Image) -> Result<RecordBatch, QueryError> + Send + Sync + 'static,
) -> Parsed {
    let at = given.at()?;
    Ok(Box::new(OfImage { at, answer }))
}

fn structure(image: &Image) -> Structure<'_> {
    Structure::new(&image.topology, image.groups.list())
}

pub fn discover(given: &mut Parameters<'_>) -> Parsed {
    if given.switch("all_columns")? {
        return of_image(given, |image| Ok(stored_rows(image)));
    }
    of_image(given, |image| Ok(structure(image).linked_ports()))
}

/// The linked ports as rows of the `topology` table, from which a client can build the topology again.
fn stored_rows(image: &Image) -> RecordBatch {
    let topology = &image.topology;
    let ports = topology.ports();
    let is_linked = |row: usize| ports[row].number != 0 && ports[row].state.is_linked();
    let mut has_link = vec![false; topology.nodes().len()];
    for row in (0..ports.len()).filter(|&row| is_linked(row)) {
        has_link[ports[row].node as usize] = true;
    }
    let is_listed = |&row: &usize| {
        is_linked(row) || ports[row].number == 0 && has_link[ports[row].node as usize]
    };
    let rows = Vec::from_iter((0..ports.len()).filter(is_listed));
    compact(&TopologyRows::new(topology, &image.groups).batch(&image.info, &rows, false))
}

struct Check {
    at: At,
    plan: Option<Plan>,
}

pub fn check(given: &mut Parameters<'_>) -> Parsed {
    let mut plan = None;
    for (number, text) in (1..).zip(given.all("plan")) {
        let plan: &mut Plan = plan.get_or_insert_default();
        plan.add_sheet(&format!("plan {number}"), text)?;
    }
    let at = given.at()?;
    Ok(Box::new(Check { at, plan }))
}

impl Question for Check {
    fn answer(&self, archive: &dyn Archive) -> Result<RecordBatch, ApiError> {
        let (image, mut notes) = archive.image_with_notes(self.at)?;
        let report = match &self.plan {
            Some(plan) => plan.check(&image.topology),
            None => {
                let firmware = super::phy::firmware(archive, self.at, &image, &mut notes)?;
                check_regularity(&structure(&image), &firmware)
            }
        };
        Ok(notes::add(report.table(), notes))
    }
}

pub fn path(given: &mut Parameters<'_>) -> Parsed {
    let ends = given.text("from")?.zip(given.text("to")?);
    let (from, to) = ends.ok_or("a path needs from and to: two hosts, adapters, GUIDs or LIDs")?;
    let from = from.to_owned();
    let to = to.to_owned();
    of_image(given, move |image| {
        Ok(Endpoints::find(image, &from, &to)?
            .shortest("a sweep does not keep the forwarding tables"))
    })
}

pub fn slurm(given: &mut Parameters<'_>) -> Parsed {
    let selection = Selection {
        hosts: given.parsed("hosts")?,
        adapters: given.parsed("adapters")?,
        rails: given.parsed("rails")?,
    };
    of_image(given, move |image| {
        slurm::switches(&structure(image), &selection)
    })
}

struct ChangesIn(Span);

pub fn changes(given: &mut Parameters<'_>) -> Parsed {
    Ok(Box::new(ChangesIn(given.span()?)))
}

impl Question for ChangesIn {
    fn answer(&self, archive: &dyn Archive) -> Result<RecordBatch, ApiError> {
        let mut window = archive.window(self.0)?;
        let mut changes = Changes::default();
        window.for_each_image(CounterSet::NONE, |image| changes.add(image))?;
        Ok(notes::add(changes.table(), window.notes))
    }

    fn is_slow(&self) -> bool {
        true
    }
}

//! `history`: one port's row in each image of a span, or in each step of it.

use std::collections::BTreeSet;

use analyzers::query::{Parameters, Place, Span, history_rows, port_history, with_rates};
use arrow::array::RecordBatch;
use jiff::SignedDuration;
use mad_codec::CounterSet;
use model::span::Wanted;
use model::table::stacked;
use model::{PortKey, SweepInfo, notes};

use super::pa_span::every;
use crate::span::SpanScan;
use crate::{ApiError, Archive, Question};

struct History {
    span: Span,
    place: Place,
    every: Option<SignedDuration>,
}

pub fn parse(given: &mut Parameters<'_>) -> Result<Box<dyn Question>, String> {
    let place = given.place()?;
    if !place.names_a_node() {
        return Err(
            "history needs a port; give its node by node, guid or lid, and port".to_owned(),
        );
    }
    Ok(Box::new(History {
        span: given.span()?,
        place,
        every: every(given)?,
    }))
}

impl Question for History {
    fn answer(&self, archive: &dyn Archive) -> Result<RecordBatch, ApiError> {
        let port = self.port(archive)?;
        let rows = match self.every {
            Some(every) => in_steps(archive, port, self.span, every),
            None => in_images(archive, port, self.span),
        };
        Ok(with_rates(&rows?))
    }

    fn is_slow(&self) -> bool {
        self.every.is_some()
    }
}

impl History {
    /// A node's GUID and a number also name a port that has left the topology, and need no image.
    fn port(&self, archive: &dyn Archive) -> Result<PortKey, ApiError> {
        if let Some(key) = self.place.key() {
            return Ok(key);
        }
        let image = archive.image(self.span.until)?;
        Ok(self.place.only_port(&image.topology)?)
    }
}

fn unknown_port(port: PortKey) -> ApiError {
    let message = format!("no sweep of the span has the port {port}");
    ApiError::new("unknown_port", message)
}

/// A row for each sweep, or for each rollup where the single sweeps are gone.
pub fn in_images(
    archive: &dyn Archive,
    port: PortKey,
    span: Span,
) -> Result<RecordBatch, ApiError> {
    let mut window = archive.window(span)?;
    let mut rows = port_history(window.in_memory.iter().map(|image| &**image), port);
    if let Some(part) = &window.stored {
        let stored = part.reader.port_history(port, part.since, part.until)?;
        let columns = Vec::from_iter(0..rows.num_columns());
        rows = stacked(&[rows.slice(0, 0), stored, rows])
            .project(&columns)
            .expect("the first batch's columns come first");
        if let Some(seconds) = part.reader.coarsest_seconds(part.since, part.until)? {
            window.notes.push(format!(
                "some rows are rollups of up to {seconds} s, since their single sweeps are gone"
            ));
        }
    }
    if rows.num_rows() == 0 {
        return Err(unknown_port(port));
    }
    Ok(notes::add(rows, window.notes))
}

/// A row for each step that has a sweep.
pub fn in_steps(
    archive: &dyn Archive,
    port: PortKey,
    span: Span,
    every: SignedDuration,
) -> Result<RecordBatch, ApiError> {
    let mut scan = SpanScan::open(archive, span)?;
    scan.last_outline(archive)?;
    let mut wanted = Wanted {
        counters: CounterSet::ALL,
        nodes: Some(BTreeSet::from([port.guid])),
        lanes: false,
    };
    let mut steps = Vec::new();
    let mut is_known = false;
    let node_ports = usize::from(u8::MAX);
    scan.sum(
        Some(every),
        node_ports,
        &mut wanted,
        None,
        |_, _, summed| {
            is_known |= summed.sums.has(port);
            let keys = [port];
            let samples_of = summed.sums.by_step(&keys);
            for (position, step) in summed.steps.iter().enumerate() {
                if let Some(step) = step {
                    let info = SweepInfo {
                        id: step.first_sweep,
                        started: step.start,
                        ..SweepInfo::default()
                    };
                    steps.push((info, samples_of(position)));
                }
            }
            Ok(())
        },
    )?;
    if !is_known {
        return Err(unknown_port(port));
    }
    let rows = Vec::from_iter(steps.iter().map(|(info, samples)| (info, samples, 0)));
    Ok(notes::add(history_rows(&rows), scan.notes()))
}

//! `history`: one port's row in each image of a span.

use analyzers::query::{Parameters, Span, port_history};
use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::error::ArrowError;
use model::{PortKey, notes};

use crate::{ApiError, Archive, Question};

struct History {
    span: Span,
    port: PortKey,
}

pub fn parse(given: &mut Parameters<'_>) -> Result<Box<dyn Question>, String> {
    let guid = given.parsed("guid")?;
    let port = given.number("port", 0, "from 0 to 255")?;
    let (guid, port) = guid
        .zip(port)
        .ok_or("history needs a node's guid and a port")?;
    Ok(Box::new(History {
        span: given.span()?,
        port: PortKey { guid, port },
    }))
}

impl Question for History {
    fn answer(&self, archive: &dyn Archive) -> Result<RecordBatch, ApiError> {
        let window = archive.window(self.span)?;
        let mut rows = port_history(window.in_memory.iter().map(|image| &**image), self.port);
        if let Some(part) = &window.stored {
            let stored = part
                .reader
                .port_history(self.port, part.since, part.until)?;
            rows = prepend(&stored, &rows).map_err(|error| ApiError::failed(error.to_string()))?;
        }
        if rows.num_rows() == 0 {
            let message = format!("no sweep of the span has the port {}", self.port);
            return Err(ApiError::new("unknown_port", message));
        }
        Ok(notes::add(rows, window.notes))
    }
}

/// The rows of `stored` and then of `recent`, with the columns of `recent`.
fn prepend(stored: &RecordBatch, recent: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let fields = recent.schema_ref().fields().iter();
    let columns = fields
        .map(|field| stored.schema_ref().index_of(field.name()))
        .collect::<Result<Vec<_>, _>>()?;
    concat_batches(recent.schema_ref(), [&stored.project(&columns)?, recent])
}

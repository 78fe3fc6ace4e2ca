//! `diagnose`: the findings of a span.

use analyzers::HostList;
use analyzers::diagnose::Diagnosis;
use analyzers::query::{Parameters, Span};
use arrow::array::RecordBatch;

use crate::{ApiError, Archive, Question};

struct Diagnose {
    span: Span,
    hosts: Option<HostList>,
}

pub fn parse(given: &mut Parameters<'_>) -> Result<Box<dyn Question>, String> {
    Ok(Box::new(Diagnose {
        span: given.span()?,
        hosts: given.parsed("hosts")?,
    }))
}

impl Question for Diagnose {
    fn answer(&self, archive: &dyn Archive) -> Result<RecordBatch, ApiError> {
        let mut window = archive.window(self.span)?;
        let mut diagnosis = Diagnosis::new(self.hosts.clone());
        window.for_each_image(Diagnosis::counters(), |image| diagnosis.add(image))?;
        if diagnosis.missed_the_hosts() {
            let message =
                "no adapter's name begins with one of those hosts; `pa nodes` lists the names";
            return Err(ApiError::new("unknown_port", message));
        }
        Ok(diagnosis.table(window.notes))
    }

    fn is_slow(&self) -> bool {
        true
    }
}

//! `heat`: one value for each port of some switches.

use analyzers::query::{Heat, Parameters};
use arrow::array::RecordBatch;
use model::{At, notes};

use crate::{ApiError, Archive, Question};

struct HeatAt {
    at: At,
    heat: Heat,
}

pub fn parse(given: &mut Parameters<'_>) -> Result<Box<dyn Question>, String> {
    Ok(Box::new(HeatAt {
        at: given.at()?,
        heat: Heat::parse(given)?,
    }))
}

impl Question for HeatAt {
    fn answer(&self, archive: &dyn Archive) -> Result<RecordBatch, ApiError> {
        let (image, notes) = archive.image_with_notes(self.at)?;
        Ok(notes::add(self.heat.answer(&image), notes))
    }
}

//! `pa/QUERY`: Performance Administration's queries.

use analyzers::query::{Call, Mode, Origin, Parameters, Pick, QueryError, Request};
use arrow::array::RecordBatch;
use mad_codec::CounterSet;
use model::{Image, notes};
use store::Reader;

use super::pa_span;
use crate::archive::staleness;
use crate::step::step;
use crate::{ApiError, Archive, Question};

pub fn parse(given: &mut Parameters<'_>) -> Result<Box<dyn Question>, String> {
    let call = given.call()?;
    Ok(pa_span::parse(given, &call)?.unwrap_or_else(|| Box::new(call)))
}

impl Question for Call {
    fn answer(&self, archive: &dyn Archive) -> Result<RecordBatch, ApiError> {
        if let Some(live) = archive.live() {
            return live.call(self);
        }
        let needs_agent = || {
            let message = "only a running agent clears totals and freezes images; give --agent URL";
            ApiError::from(QueryError::InvalidParameter(message.to_owned()))
        };
        let Call::Ask(request, pick) = self else {
            return Err(needs_agent());
        };
        let Pick {
            from: Origin::At(at),
            step: steps,
        } = *pick
        else {
            return Err(needs_agent());
        };
        let counters = if request.takes_a_span() {
            request.counters()
        } else {
            CounterSet::ALL
        };
        let mut image = archive.image_with(at, counters)?;
        let mut notes = Vec::from_iter(staleness(at, &image.info));
        if steps != 0 {
            let landing = step(archive, &image.info, steps)?;
            image = archive.image(landing.at)?;
            notes.extend(landing.note);
        }
        let reader = archive.store()?.ok_or_else(needs_agent)?;
        Ok(notes::add(answer_stored(&reader, request, &image)?, notes))
    }

    fn changes_state(&self) -> bool {
        !matches!(self, Call::Ask(..))
    }
}

/// Answers about one of `reader`'s images. Its raw values are rebuilt only if the query shows them.
pub fn answer_stored(
    reader: &Reader,
    request: &Request,
    image: &Image,
) -> Result<RecordBatch, ApiError> {
    if request.mode() != Some(Mode::Raw) {
        return Ok(request.answer(image)?);
    }
    let readings = match request.counted_ports(image)?[..] {
        [port] => reader.port_readings(image, port)?,
        _ => reader.readings(image)?,
    };
    Ok(request.answer_from(image, &readings)?)
}

//! Answers from a store, with or without an agent.

use std::path::Path;
use std::sync::Arc;

use analyzers::query::{Mode, QueryError, Request, Survey};
use arrow::array::RecordBatch;
use jiff::Timestamp;
use model::{At, Image, notes};
use store::{Reader, StoreError};

use super::ApiError;
use super::span::{self, Archive};

pub struct Stored(pub Reader);

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> ApiError {
        match error {
            StoreError::NoImage { .. } | StoreError::NoReadings(_) => {
                QueryError::UnknownImage(error.to_string()).into()
            }
            _ => ApiError::failed(error.to_string()),
        }
    }
}

impl Stored {
    pub fn open(dir: &Path, fabric: Option<&str>) -> Result<Stored, ApiError> {
        Ok(Stored(Reader::open(dir, fabric)?))
    }

    pub fn image(&self, at: At) -> Result<Image, ApiError> {
        Ok(self.0.image(at, Timestamp::now())?)
    }

    pub fn survey(&self, survey: &Survey) -> Result<RecordBatch, ApiError> {
        span::answer(self, survey)
    }

    /// Answers about the image that is `step` after the one at `at`.
    pub fn ask(&self, request: &Request, at: At, step: i64) -> Result<RecordBatch, ApiError> {
        let mut image = self.image(at)?;
        let mut notes = Vec::from_iter(span::staleness(at, &image.info));
        if step != 0 {
            let landing = super::step::step(self, &image.info, step)?;
            image = self.image(landing.at)?;
            notes.extend(landing.note);
        }
        Ok(notes::add(self.answer(request, &image)?, notes))
    }

    /// `image` is one of this store's.
    pub fn answer(&self, request: &Request, image: &Image) -> Result<RecordBatch, ApiError> {
        if request.mode() != Some(Mode::Raw) {
            return Ok(request.answer(image)?);
        }
        let readings = match request.counted_ports(image)?[..] {
            [port] => self.0.port_readings(image, port)?,
            _ => self.0.readings(image)?,
        };
        Ok(request.answer_from(image, &readings)?)
    }
}

impl Archive for Stored {
    fn reach(&self) -> Result<(Timestamp, usize), ApiError> {
        let latest = match self.0.extent()? {
            Some(extent) => extent.until,
            None => self.image(At::NEWEST)?.info.started,
        };
        Ok((latest, usize::MAX))
    }

    fn image(&self, at: At) -> Result<Arc<Image>, ApiError> {
        self.image(at).map(Arc::new)
    }

    fn span<T>(
        &self,
        _: Timestamp,
        _: Timestamp,
        read: impl FnOnce(Option<&Reader>, Vec<Arc<Image>>) -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        read(Some(&self.0), Vec::new())
    }
}

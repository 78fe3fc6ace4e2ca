//! Answers from a store, with or without an agent.

use std::path::Path;

use analyzers::query::{Mode, QueryError, Request};
use analyzers::{At, Image};
use arrow::array::RecordBatch;
use exporters::store::{Reader, StoreError};
use jiff::Timestamp;

use super::ApiError;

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

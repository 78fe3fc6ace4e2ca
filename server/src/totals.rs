//! The running totals on disk.

use std::path::Path;

use analyzers::Totals;

use super::ApiError;

/// A file that is missing or damaged gives totals that start from zero.
pub(super) fn load(path: &Path) -> Result<Totals, ApiError> {
    Ok(store::load_totals(path))
}

pub(super) fn save(path: &Path, totals: &Totals) -> Result<(), ApiError> {
    store::save_totals(path, totals)
        .map_err(|error| ApiError::failed(format!("cannot save the running totals: {error}")))
}

//! Performance Administration from a running agent: the images that it keeps, the HTTP API over them,
//! and that API's client. `docs/api.md` describes the routes.

mod client;
mod connections;
mod error;
mod history;
mod kept_image;
mod leases;
mod live;
mod routes;
mod server;
mod span;
mod step;
mod store_source;
mod token;
mod totals;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use client::Client;
pub use error::ApiError;
pub use live::{Live, LiveSettings};
pub use routes::Hooks;
pub use server::{Server, Settings};
pub use store_source::Stored;

const ARROW_STREAM: &str = "application/vnd.apache.arrow.stream";

/// A query that panicked must not take the others with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

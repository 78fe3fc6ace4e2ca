//! The sources of history, the questions that they answer, and the HTTP API and web pages over them.
//!
//! A [`Request`] is a checked [`Question`]. A [`Source`] answers it from this process's memory, from a
//! store or from a remote agent. `docs/api.md` describes the routes.

mod access;
mod archive;
mod client;
mod connections;
mod error;
mod fabrics;
mod findings;
mod history;
mod jobs;
mod kept_image;
mod leases;
mod live;
mod outgoing;
mod questions;
mod request;
mod routes;
mod scrape;
mod server;
mod source;
mod span;
mod step;
mod store_source;
mod tls;
mod token;
mod totals;
mod watcher;
mod web;
mod window;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use archive::{Archive, Holdings};
pub use client::Client;
pub use error::ApiError;
pub use live::{Live, LiveSettings};
pub use request::{Question, Request};
pub use routes::Hooks;
pub use scrape::WriteMetrics;
pub use server::{Server, Settings};
pub use source::Source;
pub use tls::Tls;
pub use watcher::{SharedPlan, Watcher};
pub use web::report;
pub use window::{StoredPart, Window};

const ARROW_STREAM: &str = "application/vnd.apache.arrow.stream";
/// The HTTP method of a read whose parameters are too long for a URL, and so are in its body.
const QUERY_METHOD: &str = "QUERY";
/// The most that such a body may hold.
const BODY_BYTES: usize = 32 << 20;

/// A query that panicked must not take the others with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

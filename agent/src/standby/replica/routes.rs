//! The routes under `/api/v1/replica`.

use std::sync::Arc;

use analyzers::query::QueryError;
use axum::Router;
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::{Mark, Next, Replica};
use server::ApiError;

/// The answers that are being made. They have no part in the queries' limits.
const ANSWERS_AT_ONCE: usize = 2;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameters {
    after: Option<Timestamp>,
    sweep: u64,
    topology: Option<Timestamp>,
    skip: bool,
    path: String,
    offset: u64,
    /// The epoch under which the asker sweeps too, and the run of this agent that it has seen.
    rival_epoch: Option<u64>,
    run: Option<i64>,
}

type Shared = (Arc<Replica>, Arc<Semaphore>);

pub(super) fn routes(replica: Arc<Replica>) -> Router {
    let shared = (replica, Arc::new(Semaphore::new(ANSWERS_AT_ONCE)));
    Router::new()
        .route("/api/v1/replica/{what}", get(serve))
        .with_state(shared)
}

async fn serve(
    State((replica, places)): State<Shared>,
    Path(what): Path<String>,
    uri: Uri,
) -> Result<Response, ApiError> {
    let Query::<Parameters>(parameters) = Query::try_from_uri(&uri)
        .map_err(|error| QueryError::InvalidParameter(error.body_text()))?;
    // A standby that waits for this takes over, so it queues behind nothing.
    if what == "state" {
        if let (Some(run), Some(epoch)) = (parameters.run, parameters.rival_epoch) {
            replica.note_rival(run, epoch);
        }
        return Ok(json(&replica.state()).into_response());
    }
    let place = places.acquire_owned().await.ok();
    let made =
        tokio::task::spawn_blocking(move || (answer(&replica, &what, parameters), place).0).await;
    let made = made.map_err(|error| ApiError::failed(format!("the answer failed: {error}")))?;
    let (status, bytes) = made?;
    Ok((status, bytes).into_response())
}

fn answer(
    replica: &Replica,
    what: &str,
    asked: Parameters,
) -> Result<(StatusCode, Vec<u8>), ApiError> {
    let mark = asked.after.map(|started| Mark {
        sweep: asked.sweep,
        started,
    });
    let found = match what {
        "next" => match replica.next(asked.after, asked.skip) {
            Next::Frame(frame) => Some(frame.encode(asked.topology)),
            Next::Nothing => return Ok((StatusCode::NO_CONTENT, Vec::new())),
            Next::Gap => None,
        },
        "files" => replica.files_after(mark)?.as_ref().map(json),
        "bridge" => mark
            .map_or(Ok(None), |mark| replica.bridge(mark))?
            .map(|frame| frame.encode(None)),
        "file" => replica.piece(&asked.path, asked.offset)?,
        _ => {
            return Err(ApiError::new(
                "unknown_route",
                "a standby asks for state, next, files, bridge or file",
            ));
        }
    };
    Ok(found.map_or((StatusCode::GONE, Vec::new()), |bytes| {
        (StatusCode::OK, bytes)
    }))
}

fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("its keys and paths are text")
}

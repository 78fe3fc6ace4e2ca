//! The API's routes: from an HTTP request to a question, and from its rows to a response.

use std::sync::Arc;
use std::time::Duration;

use analyzers::query::QueryError;
use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use arrow::ipc::writer::StreamWriter;
use axum::Router;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{Extension, Query, Request, State};
use axum::http::header::{ACCEPT, ALLOW, CONNECTION, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::access::{Access, header};
use super::outgoing::Outgoing;
use super::request::{paths, unknown_route};
use super::scrape::{Scrapes, WriteMetrics};
use super::{ARROW_STREAM, ApiError, BODY_BYTES, QUERY_METHOD, Source, web};

const PREFIX: &str = "/api/v1/";
const JSON: &str = "application/json";
/// An answer has one such header for each of its notes.
const NOTE: HeaderName = HeaderName::from_static("madsweep-note");
/// How long a client may take to send a body.
pub(super) const BODY_TIME: Duration = Duration::from_secs(10);
const QUERIES_AT_ONCE: usize = 2;
/// Of answers that are made and not yet read. One that is larger still may go alone.
const UNREAD_MEBIBYTES: usize = 256;

/// What the agent adds to the server.
pub struct Hooks {
    pub metrics: WriteMetrics,
    /// Fails `/healthz` for a reason of the agent's own.
    pub health: Arc<dyn Fn() -> Result<(), ApiError> + Send + Sync>,
    /// Further routes, which need the same tokens as the server's own.
    pub routes: Router,
}

struct Shared {
    source: Arc<Source>,
    /// `None` without an agent.
    hooks: Option<Hooks>,
    access: Arc<Access>,
    queries: Arc<Semaphore>,
    /// Apart from the queries, so that those never hold up a scrape.
    scrapes: Arc<Scrapes>,
    /// For the questions that can take many seconds.
    slow_queries: Arc<Semaphore>,
    /// Only one request with a body is in memory at a time.
    bodies: Semaphore,
    /// A permit for each mebibyte of the answers that wait to be read.
    unread: Arc<Semaphore>,
}

pub(super) fn router(source: Source, hooks: Option<Hooks>, access: Arc<Access>) -> Router {
    let source = Arc::new(source);
    let pages = web::routes::router(Arc::clone(&source), Arc::clone(&access));
    let shared = Arc::new(Shared {
        source,
        hooks,
        access,
        queries: Arc::new(Semaphore::new(QUERIES_AT_ONCE)),
        scrapes: Arc::default(),
        slow_queries: Arc::new(Semaphore::new(1)),
        bodies: Semaphore::new(1),
        unread: Arc::new(Semaphore::new(UNREAD_MEBIBYTES)),
    });
    let mut router = Router::new().route("/metrics", get(scrape));
    for path in paths() {
        router = router.route(&format!("{PREFIX}{path}"), any(question));
    }
    if let Some(hooks) = &shared.hooks {
        router = router.merge(hooks.routes.clone().with_state(()));
    }
    router
        .fallback(async || unknown_route())
        // Guards all that is above it: a GET or a QUERY as a read, and anything else as a change.
        .layer(from_fn_with_state(Arc::clone(&shared), guard))
        .route("/healthz", get(health))
        .with_state(shared)
        // The pages have a guard of their own, which asks for a token with a form.
        .merge(pages)
}

async fn guard(
    State(shared): State<Arc<Shared>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    shared.access.check(request.method(), request.headers())?;
    if !request.body().is_end_stream() && request.method() != QUERY_METHOD {
        return Err(ApiError::new(
            "too_large",
            "a request has no body; put its parameters in the URL",
        ));
    }
    Ok(next.run(request).await)
}

async fn health(State(shared): State<Arc<Shared>>) -> Result<&'static str, ApiError> {
    if let (Some(hooks), Source::Memory(live)) = (&shared.hooks, &*shared.source) {
        (hooks.health)()?;
        live.health()?;
    }
    Ok("ok\n")
}

async fn scrape(
    State(shared): State<Arc<Shared>>,
    Extension(answer): Extension<Arc<Outgoing>>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let hooks = shared.hooks.as_ref().ok_or_else(|| {
        ApiError::new(
            "unknown_route",
            "a store has no metrics; scrape the agent that writes it",
        )
    })?;
    let metrics = Arc::clone(&hooks.metrics);
    // Unlike a query, a scrape is never refused because of what others leave unread.
    Ok(shared.scrapes.answer(metrics, &headers, answer).await)
}

/// A request's parameters, and the form that its answer is to take.
struct Asked {
    parameters: Vec<(String, String)>,
    arrow: bool,
}

impl Asked {
    fn of(uri: &Uri, headers: &HeaderMap) -> Result<Asked, ApiError> {
        let invalid = |message: String| ApiError::from(QueryError::InvalidParameter(message));
        let Query::<Vec<(String, String)>>(mut parameters) =
            Query::try_from_uri(uri).map_err(|error| invalid(error.body_text()))?;
        let format = parameters.extract_if(.., |(key, _)| key == "format").last();
        let arrow = match format.as_ref().map(|(_, format)| format.as_str()) {
            None => header(headers, ACCEPT).is_some_and(|accepted| accepted.contains(ARROW_STREAM)),
            Some("json") => false,
            Some("arrow") => true,
            Some(other) => {
                return Err(invalid(format!(
                    "{other:?} is not a format of the API; use json or arrow"
                )));
            }
        };
        Ok(Asked { parameters, arrow })
    }
}

/// A header has only printable ASCII, so any other byte is percent-encoded, and so is `%` itself.
fn note_headers(batch: &RecordBatch) -> HeaderMap {
    let encode = |byte: u8| match byte {
        b' '..=b'~' if byte != b'%' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    let mut headers = HeaderMap::new();
    for note in model::notes::of(batch) {
        let text: String = note.bytes().map(encode).collect();
        headers.append(NOTE, text.parse().expect("it is printable ASCII"));
    }
    headers
}

/// The parameters in the body of a QUERY: a JSON array of pairs of a name and a value.
async fn body_parameters(body: Body) -> Result<Vec<(String, String)>, ApiError> {
    let invalid = |message: String| ApiError::from(QueryError::InvalidParameter(message));
    if body.size_hint().lower() > BODY_BYTES as u64 {
        return Err(ApiError::too_large());
    }
    let bytes = tokio::time::timeout(BODY_TIME, axum::body::to_bytes(body, BODY_BYTES))
        .await
        .map_err(|_| invalid(format!("the body took more than {BODY_TIME:?} to arrive")))?
        .map_err(|_| ApiError::too_large())?;
    serde_json::from_slice(&bytes).map_err(|error| {
        invalid(format!(
            r#"the body is not a list of parameters ({error}); write it as in [["hosts","cn1,cn2"]]"#
        ))
    })
}

async fn question(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ApiError> {
    let path = uri.path().trim_start_matches(PREFIX).to_owned();
    let Asked {
        mut parameters,
        arrow,
    } = Asked::of(&uri, &headers)?;
    let mut _body_permit = None;
    let request = match method.as_str() {
        "GET" | "HEAD" | "POST" => super::Request::parse(&path, parameters)?,
        QUERY_METHOD => {
            _body_permit = Some(shared.bodies.acquire().await);
            parameters.extend(body_parameters(body).await?);
            // Parsing megabytes would hold up the thread that serves every connection.
            tokio::task::spawn_blocking(move || super::Request::parse(&path, parameters))
                .await
                .map_err(|error| ApiError::failed(format!("the query failed: {error}")))??
        }
        _ => {
            return Err(ApiError::new(
                "wrong_method",
                "use GET, or POST for a change",
            ));
        }
    };
    let has_agent = shared.hooks.is_some();
    if request.question.changes_state() && !has_agent {
        let message = format!(
            "this server only reads a store; send {} to the agent",
            request.path
        );
        return Err(ApiError::new("forbidden", message));
    }
    if request.question.changes_state() && method != Method::POST {
        let message = format!("{} changes the agent's state; use POST", request.path);
        return Err(ApiError::new("wrong_method", message));
    }
    let places = if request.question.is_slow() {
        &shared.slow_queries
    } else {
        &shared.queries
    };
    let is_instant = has_agent && request.question.is_instant();
    let theirs = Arc::clone(&shared);
    let answer = move || {
        let batch = theirs.source.answer(&request)?;
        let body = if arrow {
            stream(&batch).map_err(|error| ApiError::failed(error.to_string()))?
        } else {
            model::table::json(&batch).into_bytes()
        };
        Ok((body, note_headers(&batch)))
    };
    let content_type = if arrow { ARROW_STREAM } else { JSON };
    if is_instant {
        let (body, notes) = answer()?;
        // A client that kept its connection would keep the next of a thousand waiting.
        let headers = [(CONTENT_TYPE, content_type), (CONNECTION, "close")];
        return Ok((headers, notes, body).into_response());
    }
    shared.work(places, content_type, answer).await
}

fn stream(batch: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(batch)?;
    writer.into_inner()
}

/// An answer, which gives its share of the memory back once it has been sent.
struct Unread {
    bytes: Vec<u8>,
    _share: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Unread {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Shared {
    /// Makes an answer on another thread, when one of `places` is free.
    async fn work(
        &self,
        places: &Arc<Semaphore>,
        content_type: &'static str,
        make: impl FnOnce() -> Result<(Vec<u8>, HeaderMap), ApiError> + Send + 'static,
    ) -> Result<Response, ApiError> {
        // The place goes with the work, which does not stop when its client hangs up.
        let place = Arc::clone(places).acquire_owned().await;
        let made = tokio::task::spawn_blocking(move || (make(), place).0).await;
        let (bytes, headers) =
            made.map_err(|error| ApiError::failed(format!("the query failed: {error}")))??;
        let share = Arc::clone(&self.unread)
            .try_acquire_many_owned((bytes.len() >> 20).min(UNREAD_MEBIBYTES) as u32);
        let share = share.map_err(|_| {
            ApiError::new(
                "busy",
                "other large answers are still being read; try again, or ask for less with limit",
            )
        })?;
        Ok((
            [(CONTENT_TYPE, content_type)],
            headers,
            Bytes::from_owner(Unread {
                bytes,
                _share: share,
            }),
        )
            .into_response())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status =
            StatusCode::from_u16(self.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (
            status,
            [(CONTENT_TYPE, JSON)],
            format!("{}\n", serde_json::json!(self)),
        )
            .into_response();
        match status {
            StatusCode::UNAUTHORIZED => response
                .headers_mut()
                .insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")),
            StatusCode::METHOD_NOT_ALLOWED => response
                .headers_mut()
                .insert(ALLOW, HeaderValue::from_static("POST")),
            _ => None,
        };
        response
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_note_is_one_header_whatever_it_holds() {
        let rows = model::table::Table::new(&[()]).finish();
        let headers = note_headers(&model::notes::add(
            rows,
            ["né\r\t5%".to_owned(), "two".to_owned()],
        ));
        assert_eq!(
            Vec::from_iter(headers.get_all(NOTE)),
            ["n%C3%A9%0D%095%25", "two"]
        );
    }
}

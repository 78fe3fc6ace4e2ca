//! The API's routes, and who may use them.

use std::net::IpAddr;
use std::sync::Arc;

use analyzers::query::{Call, QueryError, Survey};
use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use arrow::ipc::writer::StreamWriter;
use axum::Router;
use axum::body::{Bytes, HttpBody};
use axum::extract::{Query, Request, State};
use axum::http::header::{ACCEPT, ALLOW, CONTENT_TYPE, HOST, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, uri::Authority};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::token::{self, Token};
use super::{ARROW_STREAM, ApiError, Live, span};

const JSON: &str = "application/json";
/// An answer has one such header for each of its notes.
const NOTE: HeaderName = HeaderName::from_static("madsweep-note");
const QUERIES_AT_ONCE: usize = 2;
/// Of answers that are made and not yet read. One that is larger still may go alone.
const UNREAD_MEBIBYTES: usize = 256;

pub(super) struct Access {
    pub full: Token,
    pub read_only: Option<Token>,
    pub loopback: bool,
}

/// What the agent adds to the server.
pub struct Hooks {
    /// Gives the text of `/metrics`.
    pub metrics: Arc<dyn Fn() -> String + Send + Sync>,
    /// Fails `/healthz` for a reason of the agent's own.
    pub health: Arc<dyn Fn() -> Result<(), ApiError> + Send + Sync>,
    /// Further routes, which need the same tokens as the server's own.
    pub routes: Router,
}

struct Shared {
    live: Arc<Live>,
    hooks: Hooks,
    access: Access,
    queries: Arc<Semaphore>,
    /// Apart from the queries, so that those never hold up a scrape.
    scrapes: Arc<Semaphore>,
    /// Apart too, as they can take long.
    diagnoses: Arc<Semaphore>,
    unread: Arc<Semaphore>,
}

pub(super) fn router(live: Arc<Live>, hooks: Hooks, access: Access) -> Router {
    let [queries, scrapes, diagnoses, unread] =
        [QUERIES_AT_ONCE, 1, 1, UNREAD_MEBIBYTES].map(|count| Arc::new(Semaphore::new(count)));
    let shared = Arc::new(Shared {
        live,
        hooks,
        access,
        queries,
        scrapes,
        diagnoses,
        unread,
    });
    Router::new()
        .route("/metrics", get(scrape))
        .route("/api/v1/pa/{query}", get(pa).post(pa))
        .route("/api/v1/diagnose", get(survey))
        .route("/api/v1/heat", get(survey))
        .route("/api/v1/history", get(survey))
        .merge(shared.hooks.routes.clone().with_state(()))
        .fallback(async || {
            ApiError::new(
                "unknown_route",
                "the routes are /healthz, /metrics and, under /api/v1, pa/QUERY, diagnose, heat and history",
            )
        })
        // Guards all that is above it: a GET as a read, and anything else as a change.
        .layer(from_fn_with_state(Arc::clone(&shared), guard))
        .route("/healthz", get(health))
        .with_state(shared)
}

fn header(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or(""))
}

/// A web page can have its own name resolve to loopback, but cannot choose the Host that it sends.
pub(super) fn is_local(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost")
            || host
                .parse::<IpAddr>()
                .is_ok_and(|ip| ip.to_canonical().is_loopback())
    })
}

impl Access {
    fn check(&self, method: &Method, headers: &HeaderMap) -> Result<(), ApiError> {
        let offered = token::offered(headers);
        let holds = |token: &Token| offered.is_some_and(|offered| token.is(offered));
        let reads = matches!(*method, Method::GET | Method::HEAD);
        match (
            holds(&self.full),
            self.read_only.as_ref().is_some_and(holds),
        ) {
            (true, _) => Ok(()),
            (_, true) if reads => Ok(()),
            (_, true) => Err(ApiError::new(
                "forbidden",
                "that token only reads; a change needs the agent's full token",
            )),
            _ if reads && self.loopback && header(headers, HOST).is_none_or(is_local) => Ok(()),
            _ if reads && self.loopback => Err(ApiError::new(
                "forbidden",
                "without a token, this agent answers only to localhost and loopback addresses; check the Host header",
            )),
            _ => Err(ApiError::new(
                "unauthorized",
                format!(
                    "{}; the agent logs its token's file at start: pass it with --token-file, $MADSWEEP_TOKEN or \
                     `Authorization: Bearer`",
                    if offered.is_some() {
                        "that is not this agent's token"
                    } else {
                        "this needs a token"
                    }
                ),
            )),
        }
    }
}

async fn guard(
    State(shared): State<Arc<Shared>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    shared.access.check(request.method(), request.headers())?;
    if !request.body().is_end_stream() {
        return Err(ApiError::new(
            "too_large",
            "a request has no body; put its parameters in the URL",
        ));
    }
    Ok(next.run(request).await)
}

async fn health(State(shared): State<Arc<Shared>>) -> Result<&'static str, ApiError> {
    (shared.hooks.health)()?;
    shared.live.health().map(|()| "ok\n")
}

async fn scrape(State(shared): State<Arc<Shared>>) -> Result<Response, ApiError> {
    let metrics = Arc::clone(&shared.hooks.metrics);
    let place = Arc::clone(&shared.scrapes).acquire_owned().await;
    let made = tokio::task::spawn_blocking(move || (metrics(), place).0).await;
    // Unlike a query, a scrape is never refused because of what others leave unread.
    let text = made.map_err(|error| ApiError::failed(format!("the scrape failed: {error}")))?;
    Ok((
        [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        text,
    )
        .into_response())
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

    async fn answer(
        self,
        shared: &Shared,
        places: &Arc<Semaphore>,
        rows: impl FnOnce(&Live) -> Result<RecordBatch, ApiError> + Send + 'static,
    ) -> Result<Response, ApiError> {
        let (live, arrow) = (Arc::clone(&shared.live), self.arrow);
        let answer = move || {
            let batch = rows(&live)?;
            let body = if arrow {
                stream(&batch).map_err(|error| ApiError::failed(error.to_string()))?
            } else {
                model::table::json(&batch).into_bytes()
            };
            Ok((body, note_headers(&batch)))
        };
        shared
            .work(places, if arrow { ARROW_STREAM } else { JSON }, answer)
            .await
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

fn query_name(uri: &Uri) -> &str {
    uri.path().rsplit('/').next().unwrap_or("")
}

async fn pa(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let name = query_name(&uri);
    if !Call::NAMES.contains(&name) {
        return Err(ApiError::new(
            "unknown_route",
            format!("the queries are {}", Call::NAMES.join(", ")),
        ));
    }
    let asked = Asked::of(&uri, &headers)?;
    let call = Call::parse(name, &asked.parameters)?;
    if call.changes_state() && method != Method::POST {
        return Err(ApiError::new(
            "wrong_method",
            format!("{name} changes the agent's state; use POST"),
        ));
    }
    asked
        .answer(&shared, &shared.queries, move |live| live.call(&call))
        .await
}

async fn survey(
    State(shared): State<Arc<Shared>>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let asked = Asked::of(&uri, &headers)?;
    let survey = Survey::parse(query_name(&uri), &asked.parameters)?;
    let places = if matches!(survey, Survey::Diagnose(..)) {
        &shared.diagnoses
    } else {
        &shared.queries
    };
    asked
        .answer(&shared, places, move |live| span::answer(live, &survey))
        .await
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
    use axum::http::header::AUTHORIZATION;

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

    #[test]
    fn beyond_loopback_even_a_read_needs_a_token() {
        let (full, read_only) = ("f".repeat(16), "r".repeat(16));
        let token = |text: &str| Token::parse(text, "it").unwrap();
        let access = Access {
            full: token(&full),
            read_only: Some(token(&read_only)),
            loopback: false,
        };
        let status = |method: Method, offered: &str| {
            let headers = [
                (HOST, "localhost".to_owned()),
                (AUTHORIZATION, format!("bearer {offered}")),
            ];
            let headers = headers
                .into_iter()
                .map(|(name, value)| (name, value.parse().unwrap()))
                .collect();
            access
                .check(&method, &headers)
                .map_or_else(|error| error.status(), |()| 200)
        };
        assert_eq!(
            ["", &read_only, &full].map(|offered| status(Method::GET, offered)),
            [401, 200, 200]
        );
        assert_eq!(
            ["", &read_only, &full].map(|offered| status(Method::POST, offered)),
            [401, 403, 200]
        );
    }
}

//! From an HTTP request to a page.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::header::{
    ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, LOCATION, REFERRER_POLICY,
    SET_COOKIE, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderName, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use tokio::sync::Semaphore;

use super::context::Query;
use super::pages::{PAGES, Page};
use super::range::Range;
use super::{Reply, STYLE, Site, frame};
use crate::access::Access;
use crate::routes::BODY_TIME;
use crate::{ApiError, Source};

const HTML: &str = "text/html; charset=utf-8";
const HEADERS: [(HeaderName, &str); 4] = [
    (
        CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (REFERRER_POLICY, "no-referrer"),
    (CACHE_CONTROL, "no-store"),
];
/// These say nothing of the fabric, and the form that asks for a token needs them.
const ASSETS: [(&str, &str, &str); 3] = [
    ("/style.css", "text/css; charset=utf-8", STYLE),
    (
        "/page.js",
        "text/javascript; charset=utf-8",
        include_str!("page.js"),
    ),
    ("/icon.svg", "image/svg+xml", include_str!("icon.svg")),
];
/// How long a page waits for its turn.
const PATIENCE: Duration = Duration::from_secs(30);
/// The longest token, percent-encoded, fits.
const FORM_BYTES: usize = 4096;

struct Shared {
    site: Site,
    access: Arc<Access>,
    /// Apart from the API's queries, so that open browsers never hold those up.
    pages: Arc<Semaphore>,
    /// For pages with a range of the user's choice, which can take long.
    slow_pages: Arc<Semaphore>,
}

pub fn router(source: Arc<Source>, access: Arc<Access>) -> Router {
    let shared = Arc::new(Shared {
        site: Site::new(source),
        access,
        pages: Arc::new(Semaphore::new(2)),
        slow_pages: Arc::new(Semaphore::new(1)),
    });
    let mut router = Router::new();
    for (path, content_type, text) in ASSETS {
        let asset = move || async move { (HEADERS, [(CONTENT_TYPE, content_type)], text) };
        router = router.route(path, get(asset));
    }
    for page in PAGES {
        let shared = Arc::clone(&shared);
        let handler = move |request: Request| async move {
            (HEADERS, answer(shared, page, request).await).into_response()
        };
        router = router.route(&format!("/{}", page.path), any(handler));
    }
    router
}

async fn answer(shared: Arc<Shared>, page: &'static Page, request: Request) -> Response {
    let query = Query::parse(request.uri().query().unwrap_or("").as_bytes());
    match *request.method() {
        Method::GET | Method::HEAD if shared.access.may_see_pages(request.headers()) => {
            render(shared, page, query).await
        }
        Method::GET | Method::HEAD => ask_for_token(false),
        Method::POST => sign_in(&shared.access, request, query.url(page.path, &[])).await,
        _ => (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "GET, HEAD, POST")]).into_response(),
    }
}

async fn render(shared: Arc<Shared>, page: &'static Page, query: Query) -> Response {
    let places = if Range::is_started_by(&query) || page.path == "job" {
        &shared.slow_pages
    } else {
        &shared.pages
    };
    let reply = match tokio::time::timeout(PATIENCE, Arc::clone(places).acquire_owned()).await {
        // The place goes with the work, which does not stop when its client hangs up.
        Ok(place) => {
            tokio::task::spawn_blocking(move || (shared.site.render(page, &query), place).0).await
        }
        Err(_) => {
            let busy = "the server is still making other pages; the default range is the quickest";
            Ok(super::failure(
                page,
                &query,
                None,
                &ApiError::new("busy", busy),
            ))
        }
    };
    match reply {
        Ok(Reply::Html { status, text }) => {
            let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
            (status, [(CONTENT_TYPE, HTML)], text).into_response()
        }
        Ok(Reply::Redirect(target)) => {
            (StatusCode::SEE_OTHER, [(LOCATION, target)]).into_response()
        }
        Err(error) => ApiError::failed(format!("the page failed: {error}")).into_response(),
    }
}

fn ask_for_token(was_wrong: bool) -> Response {
    let headers = [(CONTENT_TYPE, HTML), (WWW_AUTHENTICATE, "Bearer")];
    (StatusCode::UNAUTHORIZED, headers, frame::sign_in(was_wrong)).into_response()
}

/// Takes the token from a form, and sends the browser on to `target` with a cookie.
async fn sign_in(access: &Access, request: Request, target: String) -> Response {
    let body = axum::body::to_bytes(request.into_body(), FORM_BYTES);
    let form = match tokio::time::timeout(BODY_TIME, body).await {
        Ok(Ok(bytes)) => Query::parse(&bytes),
        _ => Query::default(),
    };
    match form.get("token").and_then(|token| access.cookie_for(token)) {
        Some(cookie) => {
            let headers = [(LOCATION, target), (SET_COOKIE, cookie)];
            (StatusCode::SEE_OTHER, headers).into_response()
        }
        None => ask_for_token(true),
    }
}

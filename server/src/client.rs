//! Asks a running agent.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use analyzers::query::QueryError;
use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use ureq::http::{Response, Uri};
use ureq::tls::TlsConfig;

use super::access::is_local;
use super::token::{self, Token};
use super::{ARROW_STREAM, ApiError, BODY_BYTES, QUERY_METHOD, Request};

/// Even if each byte is percent-encoded, so many fit into the request line that an agent accepts.
const URL_PARAMETER_BYTES: usize = 4096;

pub struct Client {
    http: ureq::Agent,
    url: String,
    token: Option<Token>,
}

impl Client {
    /// `url` may be a bare `HOST:PORT`. The token is `token_file`'s, or else `$MADSWEEP_TOKEN`, or else,
    /// for an agent on this host only, the one that this user's agents keep by default.
    pub fn new(url: &str, token_file: Option<&Path>) -> Result<Client, ApiError> {
        let scheme = if url.contains("://") { "" } else { "http://" };
        let url = format!("{scheme}{}", url.trim().trim_end_matches('/'));
        let plain =
            |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.query().is_none();
        let uri = url.parse().ok().filter(plain).ok_or_else(|| {
            QueryError::InvalidParameter(format!(
                "{url:?} is not an agent's URL; write it as in http://127.0.0.1:9315"
            ))
        })?;
        let token = match (token_file, std::env::var("MADSWEEP_TOKEN")) {
            (Some(path), _) => Some(Token::read(path)?),
            (_, Ok(text)) if !text.is_empty() => Some(Token::parse(&text, "$MADSWEEP_TOKEN")?),
            _ if uri.host().is_some_and(is_local) => {
                token::default_path().and_then(|path| Token::read(&path).ok())
            }
            _ => None,
        };
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but is far lighter to build"
        )]
        let crypto = Arc::new(rustls::crypto::ring::default_provider());
        let roots = metrics::otlp::system_roots(&uri).map_err(ApiError::failed)?;
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(crypto)
            .root_certs(roots);
        // Neither a site's web proxy nor a redirect is to see the token.
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .allow_non_standard_methods(true)
            .http_status_as_error(false)
            .timeout_connect(Some(Duration::from_secs(10)))
            .timeout_global(Some(Duration::from_secs(120)))
            .tls_config(tls.build());
        Ok(Client {
            http: config.build().into(),
            url,
            token,
        })
    }

    pub(super) fn answer(&self, request: &Request) -> Result<RecordBatch, ApiError> {
        let url = format!("{}/api/v1/{}", self.url, request.path);
        let parameters = &request.parameters;
        let bytes: usize = parameters
            .iter()
            .map(|(key, value)| key.len() + value.len() + 1)
            .sum();
        let sent = if request.question.changes_state() {
            self.prepare(self.http.post(url), parameters).send_empty()
        } else if bytes <= URL_PARAMETER_BYTES {
            self.prepare(self.http.get(url), parameters).call()
        } else {
            let body = serde_json::json!(parameters).to_string();
            if body.len() > BODY_BYTES {
                return Err(ApiError::too_large());
            }
            self.query(&url, body)
        };
        self.rows(sent)
    }

    /// Sends a read whose parameters are in `body`.
    fn query(&self, url: &str, body: String) -> Result<Response<ureq::Body>, ureq::Error> {
        let mut request = ureq::http::Request::builder()
            .method(QUERY_METHOD)
            .uri(url)
            .header("Accept", ARROW_STREAM)
            .header("Content-Type", "application/json");
        if let Some(token) = &self.token {
            request = request.header("Authorization", token.header());
        }
        self.http.run(request.body(body)?)
    }

    fn rows(
        &self,
        sent: Result<Response<ureq::Body>, ureq::Error>,
    ) -> Result<RecordBatch, ApiError> {
        let mut response = sent.map_err(|error| {
            ApiError::failed(format!(
                "cannot reach an agent at {}: {error}; is `madsweep run --listen` running there?",
                self.url
            ))
        })?;
        let status = response.status();
        let foreign = || {
            ApiError::failed(format!(
                "{} answered {status}, and not as a madsweep agent does; check the URL",
                self.url
            ))
        };
        if !status.is_success() {
            let body = response.body_mut().read_to_vec().unwrap_or_default();
            return Err(serde_json::from_slice(&body).unwrap_or_else(|_| foreign()));
        }
        if response.body().mime_type() != Some(ARROW_STREAM) {
            return Err(foreign());
        }
        // Reading to the end lets the connection be used again.
        let body = response
            .body_mut()
            .with_config()
            .limit(u32::MAX.into())
            .read_to_vec();
        let body = body.map_err(|error| {
            ApiError::failed(format!("the answer from {} broke off: {error}", self.url))
        })?;
        StreamReader::try_new(&body[..], None)
            .ok()
            .and_then(|mut batches| batches.next()?.ok())
            .ok_or_else(foreign)
    }

    /// Whatever the agent answers at a route under `/api/v1`.
    pub fn get(
        &self,
        route: &str,
        parameters: &[(String, String)],
        timeout: Duration,
    ) -> Result<Response<ureq::Body>, ureq::Error> {
        let request = self.http.get(format!("{}/api/v1/{route}", self.url));
        self.prepare(
            request.config().timeout_global(Some(timeout)).build(),
            parameters,
        )
        .call()
    }

    fn prepare<B>(
        &self,
        request: ureq::RequestBuilder<B>,
        parameters: &[(String, String)],
    ) -> ureq::RequestBuilder<B> {
        let request = request
            .header("Accept", ARROW_STREAM)
            .query_pairs(parameters.iter().map(|(key, value)| (key, value)));
        self.token.iter().fold(request, |request, token| {
            request.header("Authorization", token.header())
        })
    }
}

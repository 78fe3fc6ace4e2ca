//! One request to the collector, and what its answer means.

use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsPartialSuccess, ExportMetricsServiceResponse,
};
use prost::Message;
use ureq::http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use ureq::http::{HeaderMap, HeaderValue, StatusCode, Uri};
use ureq::{Agent, Proxy};

use super::Settings;

const PROTOBUF_TYPES: [&str; 2] = ["application/x-protobuf", "application/protobuf"];
const RESPONSE_BYTES: u64 = 64 << 10;
/// The most of a `Retry-After` that is honoured, so that one wrong answer cannot end exporting.
const LONGEST_PAUSE: Duration = Duration::from_mins(5);

pub(super) struct Client {
    agent: Agent,
    url: Uri,
    headers: HeaderMap,
}

pub(super) struct Failure {
    pub reason: String,
    pub remedy: Remedy,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Remedy {
    /// Send it again, and no sooner than this.
    Retry(Duration),
    /// The collector will never take this request, but may take the export's others.
    Skip,
    /// The others would fare no better.
    GiveUp,
}

impl Client {
    pub fn new(settings: &Settings) -> Client {
        let config = Agent::config_builder()
            .http_status_as_error(false)
            // A redirect would carry the user's headers to another host.
            .max_redirects(0)
            .proxy(Proxy::try_from_env().filter(|_| !is_loopback(&settings.url)))
            .timeout_global(Some(settings.timeout))
            .tls_config(settings.tls.clone())
            .user_agent(concat!("madsweep/", env!("CARGO_PKG_VERSION")));
        let mut headers = settings.headers.clone();
        headers.insert(
            CONTENT_TYPE,
            HeaderValue::from_static("application/x-protobuf"),
        );
        if settings.gzip {
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        Client {
            agent: config.build().into(),
            url: settings.url.clone(),
            headers,
        }
    }

    /// Returns what the collector rejected of a request that it took.
    pub fn post(&self, body: &[u8]) -> Result<ExportMetricsPartialSuccess, Failure> {
        let request = self.agent.post(&self.url);
        let request = self.headers.iter().fold(request, |request, (name, value)| {
            request.header(name, value)
        });
        let mut response = request.send(body).map_err(|error| self.unanswered(error))?;
        let answer = response
            .body_mut()
            .with_config()
            .limit(RESPONSE_BYTES)
            .read_to_vec();
        let status = response.status();
        if status.is_success() {
            let answer = match answer {
                Ok(bytes) => otlp_response(response.body().mime_type(), &bytes),
                Err(ureq::Error::BodyExceedsLimit(_)) => None,
                Err(error) => return Err(self.unanswered(error)),
            };
            return answer.map(|answer| answer.partial_success.unwrap_or_default()).ok_or_else(|| Failure {
                reason: format!(
                    "it answered {status}, but not with an OTLP response; check the URL, its path and any proxy"
                ),
                remedy: Remedy::Skip,
            });
        }
        let remedy = match status.as_u16() {
            429 | 502 | 503 | 504 => {
                Remedy::Retry(retry_after(response.headers()).unwrap_or_default())
            }
            400 | 413 => Remedy::Skip,
            _ => Remedy::GiveUp,
        };
        Err(Failure {
            reason: format!("it answered {status}{}", advice(status)),
            remedy,
        })
    }

    fn unanswered(&self, error: ureq::Error) -> Failure {
        let mut reason = match error {
            ureq::Error::Io(error) => error.to_string(),
            ureq::Error::Timeout(_) => "it did not answer in time".to_owned(),
            // Its own text repeats the URL.
            ureq::Error::BadUri(_) => "the URL is not valid".to_owned(),
            other => other.to_string(),
        };
        if reason.contains("UnknownIssuer") {
            reason += "; add its authority to the system's trust store, or name its file in OTEL_EXPORTER_OTLP_CERTIFICATE";
        } else if self.url.port_u16() == Some(4317) {
            reason += "; port 4317 is usually gRPC, and OTLP over HTTP is on 4318";
        }
        Failure {
            reason,
            remedy: Remedy::Retry(Duration::ZERO),
        }
    }
}

/// Full success is the empty message, which some collectors send without a content type.
fn otlp_response(content_type: Option<&str>, body: &[u8]) -> Option<ExportMetricsServiceResponse> {
    let answer = ExportMetricsServiceResponse::decode(body).ok()?;
    let is_otlp = match content_type {
        Some(given) => PROTOBUF_TYPES
            .iter()
            .any(|known| given.eq_ignore_ascii_case(known)),
        None => body.is_empty() || answer.partial_success.is_some(),
    };
    is_otlp.then_some(answer)
}

fn advice(status: StatusCode) -> &'static str {
    match status.as_u16() {
        401 | 403 => "; check OTEL_EXPORTER_OTLP_HEADERS",
        300..=399 | 404 | 405 => "; check the URL and its path",
        415 => "; try OTEL_EXPORTER_OTLP_COMPRESSION=none",
        _ => "",
    }
}

/// The header holds seconds or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let pause = text.parse().map(Duration::from_secs).ok().or_else(|| {
        DateTimeParser::new()
            .parse_timestamp(text)
            .ok()?
            .duration_since(Timestamp::now())
            .try_into()
            .ok()
    });
    Some(pause?.min(LONGEST_PAUSE))
}

/// To a proxy, such an address means the proxy's own host.
fn is_loopback(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost")
        || host
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback())
}

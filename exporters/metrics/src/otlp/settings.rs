//! Where to export and how, from the flags and OpenTelemetry's standard variables.
//!
//! URLs and headers hold secrets, so no message here repeats what was given in one.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use ureq::http::header::AUTHORIZATION;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri};
use ureq::tls::TlsConfig;

use super::tls;
use crate::{FABRIC, host_name};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(30);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// Stands in for a timeout of 0, which means none.
const LONGEST_TIMEOUT: Duration = Duration::from_hours(1);
const METRICS_PATH: &str = "/v1/metrics";

/// Prints as the collector's URL without its user, password and query.
#[derive(Clone)]
pub struct Settings {
    /// Without user and password, which are among the headers.
    pub(super) url: Uri,
    pub(super) headers: HeaderMap,
    pub(super) interval: Duration,
    pub(super) timeout: Duration,
    pub(super) gzip: bool,
    pub(super) tls: TlsConfig,
    resource: BTreeMap<String, String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{name}: {problem}")]
pub struct SettingsError {
    pub(super) name: String,
    pub(super) problem: String,
}

/// A flag or variable that was given.
pub(super) struct Given {
    name: String,
    pub value: String,
}

impl Given {
    pub fn refuse(&self, problem: impl Into<String>) -> SettingsError {
        SettingsError {
            name: self.name.clone(),
            problem: problem.into(),
        }
    }

    fn millis(&self) -> Result<Duration, SettingsError> {
        let problem = |_| {
            self.refuse(format!(
                "{:?} is not a whole number of milliseconds",
                self.value
            ))
        };
        self.value
            .parse()
            .map(Duration::from_millis)
            .map_err(problem)
    }

    /// Reads `key=value,...`, in which both may be percent-encoded.
    fn pairs(&self) -> Result<Vec<(String, String)>, SettingsError> {
        let decode = |text: &str| {
            percent_decode_str(text.trim())
                .decode_utf8_lossy()
                .into_owned()
        };
        let entries = self
            .value
            .split(',')
            .zip(1..)
            .filter(|(entry, _)| !entry.trim().is_empty());
        let pair = |(entry, at): (&str, u32)| match entry.split_once('=') {
            Some((key, value)) if !key.trim().is_empty() => Ok((decode(key), decode(value))),
            _ => Err(self.refuse(format!(
                "entry {at} is not key=value; write a comma in a value as %2C"
            ))),
        };
        entries.map(pair).collect()
    }
}

impl Settings {
    /// `url` and `interval` are the flags, which win over `env`. `None` if nothing names a collector.
    pub fn from_env(
        url: Option<&str>,
        interval: Option<Duration>,
        env: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Settings>, SettingsError> {
        let variable = |name: &str| {
            let value = env(name)?.trim().to_owned();
            (!value.is_empty()).then(|| Given {
                name: name.to_owned(),
                value,
            })
        };
        let for_metrics = |name: &str| variable(&format!("OTEL_EXPORTER_OTLP_METRICS_{name}"));
        let for_all = |name: &str| variable(&format!("OTEL_EXPORTER_OTLP_{name}"));
        let option = |name: &str| for_metrics(name).or_else(|| for_all(name));

        let flag = url.map(|url| Given {
            name: "--otlp".to_owned(),
            value: url.trim().to_owned(),
        });
        let (url, login) = match (flag, for_metrics("ENDPOINT"), for_all("ENDPOINT")) {
            (Some(url), ..) => endpoint(&url, |path| {
                if path == "/" { METRICS_PATH } else { path }.into()
            })?,
            (_, Some(url), _) => endpoint(&url, str::to_owned)?,
            (.., Some(url)) => endpoint(&url, |path| {
                path.trim_end_matches('/').to_owned() + METRICS_PATH
            })?,
            _ => return Ok(None),
        };
        if let Some(other) =
            option("PROTOCOL").filter(|it| !it.value.eq_ignore_ascii_case("http/protobuf"))
        {
            return Err(other.refuse(unspoken(&other.value)));
        }
        let mut headers = option("HEADERS")
            .map(|given| headers(&given))
            .transpose()?
            .unwrap_or_default();
        if let Some(login) = login {
            headers.entry(AUTHORIZATION).or_insert(login);
        }
        let gzip = match option("COMPRESSION") {
            Some(given) if given.value.eq_ignore_ascii_case("none") => false,
            Some(given) if !given.value.eq_ignore_ascii_case("gzip") => {
                return Err(given.refuse(format!(
                    "{:?} is not supported; use gzip or none",
                    given.value
                )));
            }
            _ => true,
        };
        let timeout = match option("TIMEOUT").map(|given| given.millis()).transpose()? {
            Some(Duration::ZERO) => LONGEST_TIMEOUT,
            timeout => timeout.unwrap_or(DEFAULT_TIMEOUT).min(LONGEST_TIMEOUT),
        };
        let (name, interval) = match (interval, variable("OTEL_METRIC_EXPORT_INTERVAL")) {
            (None, Some(given)) => (given.name.clone(), given.millis()?),
            _ => (
                "--otlp-interval".to_owned(),
                interval.unwrap_or(DEFAULT_INTERVAL),
            ),
        };
        if interval.is_zero() {
            return Err(SettingsError {
                name,
                problem: "the time between exports must be above 0".into(),
            });
        }
        let attributes = variable("OTEL_RESOURCE_ATTRIBUTES")
            .map(|given| given.pairs())
            .transpose()?;
        let service =
            variable("OTEL_SERVICE_NAME").map(|given| ("service.name".to_owned(), given.value));
        let resource = attributes.into_iter().flatten().chain(service).collect();
        let tls = tls::config(
            &url,
            option("CERTIFICATE"),
            option("CLIENT_CERTIFICATE"),
            option("CLIENT_KEY"),
        )?;
        Ok(Some(Settings {
            url,
            headers,
            interval,
            timeout,
            gzip,
            tls,
            resource,
        }))
    }

    /// The user's attributes over ours. The instance outlives a restart, so that its series do too.
    pub(super) fn resource(&self, fabric: &str) -> Vec<(String, String)> {
        let host = host_name();
        let ours = [
            ("service.name", "madsweep".to_owned()),
            ("service.instance.id", format!("{host}/{fabric}")),
            ("host.name", host),
            (FABRIC, fabric.to_owned()),
        ];
        let mut all = BTreeMap::from(ours.map(|(key, value)| (key.to_owned(), value)));
        all.extend(self.resource.clone());
        all.into_iter().collect()
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.url.to_string().split('?').next().unwrap_or_default())
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn unspoken(protocol: &str) -> String {
    format!(
        "madsweep does not speak {protocol}; use http/protobuf, which collectors serve on port 4318"
    )
}

/// The URL to post to, and the `Authorization` header for a user and password in it.
fn endpoint(
    given: &Given,
    path: impl Fn(&str) -> String,
) -> Result<(Uri, Option<HeaderValue>), SettingsError> {
    let malformed =
        || given.refuse("this is not a collector's URL; write one like http://collector:4318");
    let url: Uri = given.value.parse().map_err(|_| malformed())?;
    let scheme = url.scheme_str().unwrap_or_default().to_ascii_lowercase();
    if scheme.starts_with("grpc") {
        return Err(given.refuse(unspoken("grpc")));
    }
    let authority = url.authority().ok_or_else(malformed)?.as_str();
    if given.value.matches('@').count() != authority.matches('@').count() {
        return Err(
            given.refuse("percent-encode any /, ? or # in a password, and any @ after the host")
        );
    }
    let (login, address) = authority
        .rsplit_once('@')
        .map_or((None, authority), |(a, b)| (Some(a), b));
    let host = url.host().unwrap_or_default();
    if !matches!(scheme.as_str(), "http" | "https")
        || host.is_empty()
        || address != host && url.port().is_none()
    {
        return Err(malformed());
    }
    let query = url
        .query()
        .map(|query| format!("?{query}"))
        .unwrap_or_default();
    let url = format!("{scheme}://{address}{}{query}", path(url.path()))
        .parse()
        .map_err(|_| malformed())?;
    let basic = |login: &str| {
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let login: Vec<u8> = percent_decode_str(&format!("{user}:{password}")).collect();
        secret(&format!("Basic {}", STANDARD.encode(login)))
    };
    Ok((url, login.and_then(basic)))
}

fn headers(given: &Given) -> Result<HeaderMap, SettingsError> {
    let header = |((key, value), at): ((String, String), u32)| {
        let header = HeaderName::try_from(key).ok().zip(secret(&value));
        header.ok_or_else(|| {
            given.refuse(format!(
                "entry {at} has a character that no HTTP header may have"
            ))
        })
    };
    given.pairs()?.into_iter().zip(1..).map(header).collect()
}

fn secret(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text)
        .ok()
        .filter(|_| text.is_ascii())?;
    value.set_sensitive(true);
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_is_the_flags_or_the_variables_or_30_s() {
        let millis = |flag: Option<u64>, variable: &str| {
            let env =
                |name: &str| (name == "OTEL_METRIC_EXPORT_INTERVAL").then(|| variable.to_owned());
            let settings =
                Settings::from_env(Some("http://c.test"), flag.map(Duration::from_millis), env);
            settings.unwrap().unwrap().interval.as_millis()
        };
        assert_eq!(
            [millis(Some(7), "20"), millis(None, "20"), millis(None, "")],
            [7, 20, 30_000]
        );
    }
}

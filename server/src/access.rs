//! Who may read from the API, and who may change the agent's state.

use std::net::IpAddr;

use axum::http::header::{COOKIE, HOST};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, Method};

use super::token::{self, Token};
use super::{ApiError, QUERY_METHOD};

pub(super) struct Access {
    pub full: Token,
    pub read_only: Option<Token>,
    pub loopback: bool,
    /// Browsers send a host's cookies to all of its ports, so the port is in the cookie's name.
    pub port: u16,
    pub has_tls: bool,
}

/// A cookie holds the secret that a token gives for this purpose. It opens the pages, and nothing else.
const PAGES: &str = "madsweep pages";

pub(super) fn header(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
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
    fn tokens(&self) -> impl Iterator<Item = &Token> {
        [&self.full].into_iter().chain(&self.read_only)
    }

    fn cookie_name(&self) -> String {
        format!("madsweep-{}", self.port)
    }

    /// The `Set-Cookie` for a browser that has offered a token, if that is right.
    pub fn cookie_for(&self, offered: &str) -> Option<String> {
        let secret = self
            .tokens()
            .find(|token| token.is(offered))?
            .derived(PAGES);
        let secure = if self.has_tls { "; Secure" } else { "" };
        // Lax lets a link in a ticket open a page.
        Some(format!(
            "{}={}; HttpOnly; SameSite=Lax{secure}",
            self.cookie_name(),
            secret.as_str()
        ))
    }

    fn has_cookie(&self, headers: &HeaderMap) -> bool {
        let lines = headers.get_all(COOKIE).into_iter();
        let cookies = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
        let mut pairs =
            cookies.filter_map(|cookie| str::from_utf8(cookie).ok()?.trim().split_once('='));
        let own_name = self.cookie_name();
        let found = pairs.find(|(name, _)| *name == own_name);
        found.is_some_and(|(_, value)| self.tokens().any(|token| token.derived(PAGES).is(value)))
    }

    /// Whether a request has either token, or the cookie of one.
    pub fn knows(&self, headers: &HeaderMap) -> bool {
        let offered = token::offered(headers);
        offered.is_some_and(|offered| self.tokens().any(|token| token.is(offered)))
            || self.has_cookie(headers)
    }

    pub fn may_see_pages(&self, headers: &HeaderMap) -> bool {
        self.check(&Method::GET, headers).is_ok() || self.has_cookie(headers)
    }

    pub fn check(&self, method: &Method, headers: &HeaderMap) -> Result<(), ApiError> {
        let offered = token::offered(headers);
        let holds = |token: &Token| offered.is_some_and(|offered| token.is(offered));
        let reads = matches!(method.as_str(), "GET" | "HEAD" | QUERY_METHOD);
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

#[cfg(test)]
mod tests {
    use axum::http::header::AUTHORIZATION;

    use super::*;

    #[test]
    fn beyond_loopback_even_a_read_needs_a_token() {
        let full = "f".repeat(16);
        let read_only = "r".repeat(16);
        let token = |text: &str| Token::parse(text, "it").unwrap();
        let access = Access {
            full: token(&full),
            read_only: Some(token(&read_only)),
            loopback: false,
            port: 9315,
            has_tls: false,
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

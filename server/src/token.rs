//! Bearer tokens, and the files that hold them.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use ring::hmac;
use rustix::rand::{GetRandomFlags, getrandom};

use super::ApiError;

const LENGTHS: std::ops::RangeInclusive<usize> = 16..=1024;

#[derive(Clone)]
pub(super) struct Token(String);

/// The bearer token in a request's headers.
pub(super) fn offered(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// Where an agent keeps its token unless told otherwise, and so where its user's client looks.
pub(super) fn default_path() -> Option<PathBuf> {
    let variable = |name: &str| {
        std::env::var_os(name)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    };
    let user_state =
        || variable("XDG_STATE_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    Some(
        variable("STATE_DIRECTORY")
            .or_else(|| Some(user_state()?.join("madsweep")))?
            .join("token"),
    )
}

pub(super) fn random() -> io::Result<u64> {
    let mut bytes = [0; 8];
    getrandom(&mut bytes, GetRandomFlags::empty())?;
    Ok(u64::from_ne_bytes(bytes))
}

impl Token {
    /// `origin` names the text in an error.
    pub fn parse(text: &str, origin: &str) -> Result<Token, ApiError> {
        let token = text.trim_start_matches('\u{feff}').trim();
        if !LENGTHS.contains(&token.len()) || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(ApiError::failed(format!(
                "{origin} holds no token; it must be one word of 16 to 1024 ASCII characters and nothing else"
            )));
        }
        Ok(Token(token.to_owned()))
    }

    pub fn read(path: &Path) -> Result<Token, ApiError> {
        let origin = format!("the token file {}", path.display());
        let bytes = fs::read(path)
            .map_err(|error| ApiError::failed(format!("cannot read {origin}: {error}")))?;
        Token::parse(&String::from_utf8_lossy(&bytes), &origin)
    }

    /// The agent's side: makes the file if it is missing, and refuses one that others could read.
    pub fn provide(path: &Path) -> Result<Token, ApiError> {
        let shown = path.display();
        let metadata =
            fs::metadata(path).or_else(|_| create(path).and_then(|()| fs::metadata(path)));
        let metadata = metadata.map_err(|error| {
            ApiError::failed(format!(
                "cannot create the token file {shown}: {error}; choose another with --token-file"
            ))
        })?;
        if metadata.is_file() && metadata.permissions().mode() & 0o077 != 0 {
            return Err(ApiError::failed(format!(
                "other users have access to the token file {shown}; run `chmod 600` on it, or delete it to get a new token"
            )));
        }
        Token::read(path)
    }

    pub fn header(&self) -> String {
        format!("Bearer {}", self.0)
    }

    /// A second secret that follows from this one, and from which this one cannot be worked out.
    pub fn derived(&self, purpose: &str) -> Token {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.0.as_bytes());
        let tag = hmac::sign(&key, purpose.as_bytes());
        Token(
            tag.as_ref()
                .iter()
                .map(|byte| format!("{byte:02x}"))
                .collect(),
        )
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Takes the same time wherever the first difference is.
    pub fn is(&self, offered: &str) -> bool {
        let difference = self
            .0
            .bytes()
            .zip(offered.bytes())
            .fold(0, |any, (a, b)| std::hint::black_box(any | (a ^ b)));
        difference == 0 && offered.len() == self.0.len()
    }
}

fn create(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().unwrap_or(&path);
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(directory)?;
    // Made with mode 0600, and whole before it has its name: another agent may be starting too.
    let mut draft = tempfile::NamedTempFile::new_in(directory)?;
    writeln!(
        draft,
        "{:016x}{:016x}{:016x}",
        random()?,
        random()?,
        random()?
    )?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(&path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_token_is_private_and_lasts() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("state/token");
        let token = Token::provide(&path).unwrap();
        assert_eq!(
            fs::metadata(&path).unwrap().permissions().mode() & 0o777,
            0o600
        );
        assert!(Token::provide(&path).unwrap().is(&token.0));
        assert!(
            !Token::provide(&directory.path().join("other"))
                .unwrap()
                .is(&token.0)
        );
        assert!(!token.is("") && !token.is(&token.0[..20]) && !token.is(&format!("{}0", token.0)));

        fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
        assert!(
            Token::provide(&path)
                .err()
                .unwrap()
                .message
                .contains("chmod 600")
        );
    }

    #[test]
    fn a_token_is_one_word_however_it_was_saved() {
        assert!(
            Token::parse("\u{feff}0123456789abcdef\r\n\r\n", "it")
                .unwrap()
                .is("0123456789abcdef")
        );
        for bad in ["", "short", "0123456789abcdef\n0123456789abcdef"] {
            assert!(Token::parse(bad, "it").is_err(), "{bad}");
        }
    }
}

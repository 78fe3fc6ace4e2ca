//! Why a request failed, in the form that crosses the wire.

use analyzers::query::QueryError;
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// One of the codes in `docs/api.md`.
    #[serde(rename = "error")]
    pub code: String,
    pub message: String,
}

impl ApiError {
    pub fn new(code: &str, message: impl Into<String>) -> ApiError {
        ApiError {
            code: code.to_owned(),
            message: message.into(),
        }
    }

    /// A fault that is not the request's.
    pub fn failed(message: impl Into<String>) -> ApiError {
        ApiError::new("failed", message)
    }

    pub(super) fn not_ready() -> ApiError {
        ApiError::new(
            "not_ready",
            "the agent has not finished its first sweep; try again shortly",
        )
    }

    pub(super) fn too_large() -> ApiError {
        let message = format!(
            "an agent takes at most {} MiB of parameters; use --store",
            super::BODY_BYTES >> 20
        );
        ApiError::new("too_large", message)
    }

    pub fn is_invalid_parameter(&self) -> bool {
        self.code == QueryError::INVALID_PARAMETER
    }

    pub(super) fn status(&self) -> u16 {
        match self.code.as_str() {
            QueryError::INVALID_PARAMETER => 400,
            "unauthorized" => 401,
            "forbidden" => 403,
            code if code.starts_with("unknown_") => 404,
            "wrong_method" => 405,
            "freeze_limit" => 409,
            "too_large" => 413,
            "not_ready" | "stalled" | "superseded" | "busy" => 503,
            _ => 500,
        }
    }
}

impl From<QueryError> for ApiError {
    fn from(error: QueryError) -> ApiError {
        ApiError::new(error.code(), error.to_string())
    }
}

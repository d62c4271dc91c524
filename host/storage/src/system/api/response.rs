//! What comes of one request.

use serde_json::Value;

use crate::model::error::{Error, Kind};

pub(super) const MAX_BYTES: usize = 1 << 20;

/// It may repeat a credential, so it has no `Debug`.
pub struct Response {
    /// HTTP's status. For JSON-RPC 0, or the error's code.
    pub status: i32,
    pub is_success: bool,
    /// A text, if it is not JSON.
    pub body: Value,
}

#[derive(Clone, Debug)]
pub struct Unanswered {
    pub error: Error,
    /// Whether the request may have taken effect, or may yet.
    pub is_in_doubt: bool,
}

impl Unanswered {
    pub fn unsent(cause: impl Into<String>) -> Self {
        Kind::Retry.error(cause).into()
    }

    pub fn lost(cause: impl Into<String>) -> Self {
        Self { error: Kind::Retry.error(cause), is_in_doubt: true }
    }
}

impl From<Error> for Unanswered {
    fn from(error: Error) -> Self {
        Self { error, is_in_doubt: false }
    }
}

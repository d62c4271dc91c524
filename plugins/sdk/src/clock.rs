//! The time. In a plugin, `SystemTime::now`, `Instant::now` and `elapsed` panic.

use std::time::{Duration, SystemTime};

use crate::host;

/// By the node's clock. To measure a span, call it twice and use `duration_since`.
pub fn now() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_nanos(host::clock::now())
}

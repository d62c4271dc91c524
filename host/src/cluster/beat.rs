//! Lets the tasks that poll wake together. Waking costs an idle host more than what they then do.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Sleeps until the nearest whole second of the host's life. So `time` must be a second or more.
pub async fn sleep_about(time: Duration) {
    let end = START.elapsed() + time + Duration::from_millis(500);
    sleep_until(*START + Duration::from_secs(end.as_secs())).await;
}

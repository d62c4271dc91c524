//! Notices the death of a task that the host cannot do without. The host then ends, and resumes from its marks.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use tokio::sync::watch;

/// Holds the name of the first task that died.
#[derive(Clone, Default)]
pub struct Vitals(watch::Sender<Option<&'static str>>);

impl Vitals {
    /// Runs `task`, and notes its death if it panics.
    pub fn guard<F: Future<Output = ()>>(&self, name: &'static str, task: F) -> impl Future<Output = ()> + use<F> {
        let (vitals, task) = (self.clone(), Box::pin(task));
        async move {
            let task = async {
                #[cfg(debug_assertions)]
                panic_if_a_test_asks(name);
                task.await;
            };
            if AssertUnwindSafe(task).catch_unwind().await.is_err() {
                vitals.note_death(name);
            }
        }
    }

    pub fn note_death(&self, name: &'static str) {
        self.0.send_modify(|dead| *dead = dead.or(Some(name)));
    }

    pub fn check(&self) -> Result<(), String> {
        match *self.0.borrow() {
            Some(name) => {
                Err(format!("the host's {name} died, which is a bug: report it with the log, and start the host again"))
            }
            None => Ok(()),
        }
    }

    pub async fn death(&self) {
        let _ = self.0.subscribe().wait_for(Option::is_some).await;
    }
}

#[cfg(debug_assertions)]
fn panic_if_a_test_asks(name: &str) {
    let faults = std::env::var("WHARFINGER_FAULTS").unwrap_or_default();
    assert!(faults != format!("{name}:panic"), "as the test asked");
}

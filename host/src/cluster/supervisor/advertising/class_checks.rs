//! Has a backend's plugin check each of its classes once, and again after a reload.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use tracing::warn;
use wharfinger_storage::model::error::{Cause, Kind};

use crate::backend::Backend;
use crate::cluster::backend_state::BackendState;
use crate::cluster::beat::sleep_about;
use crate::cluster::context::Context;
use crate::cluster::objects::Verdicts;

const POLL: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(10);

/// The verdicts, and the version of the backend that gave them.
#[derive(Default)]
pub struct ClassChecks(Mutex<(Weak<Backend>, Verdicts)>);

fn can_check(backend: &Backend) -> bool {
    backend.plugin.as_ref().is_ok_and(|plugin| plugin.code.can_check())
}

impl ClassChecks {
    /// `None` if its plugin checks no values.
    pub fn verdicts(&self, backend: &Arc<Backend>) -> Option<Verdicts> {
        can_check(backend).then(|| self.with(backend, |verdicts| verdicts.clone()))
    }

    pub async fn keep_current(&self, context: &Context, state: &BackendState) {
        loop {
            let backend = state.status().map(|status| status.backend.clone()).filter(|backend| can_check(backend));
            let pause = match backend {
                Some(backend) => self.check_next(context, &backend).await,
                None => POLL,
            };
            if pause.is_zero() { tokio::task::yield_now().await } else { sleep_about(pause).await }
        }
    }

    /// Returns how long to wait before the next.
    async fn check_next(&self, context: &Context, backend: &Arc<Backend>) -> Duration {
        let classes = context.cache.classes.all().into_iter().filter(|class| class.is_for(&backend.config));
        let classes: BTreeMap<_, _> = classes.map(|class| (Verdicts::key(&class.parameters), class)).collect();
        let next = self.with(backend, |verdicts| {
            verdicts.retain(|key| classes.contains_key(key));
            classes.iter().find(|(key, _)| !verdicts.is_full() && verdicts.get(key).is_none())
        });
        let Some((key, class)) = next else { return POLL };
        let problems = match backend.refused_in_class(&class.parameters).await {
            Ok(problems) => problems,
            Err(error) if error.kind == Kind::Retry || error.cause == Some(Cause::NoMemory) => {
                warn!(class = class.name, "cannot check the class yet: {error}");
                return RETRY_AFTER;
            }
            Err(error) => vec![error.message],
        };
        for problem in &problems {
            warn!(class = class.name, "the class is not valid: {problem}");
        }
        self.with(backend, |verdicts| verdicts.insert(key.clone(), problems));
        Duration::ZERO
    }

    /// What another version of the backend found is forgotten.
    fn with<T>(&self, backend: &Arc<Backend>, work: impl FnOnce(&mut Verdicts) -> T) -> T {
        let mut found = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if found.0.as_ptr() != Arc::as_ptr(backend) {
            *found = (Arc::downgrade(backend), Verdicts::default());
        }
        work(&mut found.1)
    }
}

//! Marks each effect on a volume, so that the crash sweep can find them all and strike at any. In a release
//! build these functions only run the effect.
//!
//! `WHARFINGER_FAULTS` lists `volume=effect#count:how`, with commas. To strike `before` or `after` stops that
//! volume's work for ever, and the test then kills the host. So one kill serves for many points.

#[cfg(not(debug_assertions))]
use crate::model::error::Result;

#[cfg(not(debug_assertions))]
pub fn around<T>(_volume: &str, _name: &str, effect: impl FnOnce() -> Result<T>) -> Result<T> {
    effect()
}

#[cfg(not(debug_assertions))]
pub async fn around_async<T>(_volume: Option<&str>, _name: &str, effect: impl Future<Output = Result<T>>) -> Result<T> {
    effect.await
}

#[cfg(not(debug_assertions))]
pub fn working_on<F: Future>(_volume: &str, work: F) -> F {
    work
}

#[cfg(debug_assertions)]
pub use hooks::{around, around_async, working_on};

#[cfg(debug_assertions)]
mod hooks {
    use std::collections::HashMap;
    use std::sync::{LazyLock, Mutex, PoisonError};

    use tracing::info;

    use crate::model::error::{Kind, Result};

    static PLAN: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("WHARFINGER_FAULTS").ok());
    static COUNTS: LazyLock<Mutex<HashMap<String, usize>>> = LazyLock::new(Mutex::default);

    tokio::task_local!(static VOLUME: String);

    pub fn working_on<F: Future>(volume: &str, work: F) -> impl Future<Output = F::Output> + use<F> {
        VOLUME.scope(volume.into(), work)
    }

    /// How to strike this effect, if at all.
    fn plan(volume: &str, name: &str) -> Option<&'static str> {
        let (plan, effect) = (PLAN.as_ref()?, format!("{volume}={}", name.replace(' ', "-")));
        let mut counts = COUNTS.lock().unwrap_or_else(PoisonError::into_inner);
        let point = format!("{effect}#{}:", counts.entry(effect.clone()).and_modify(|count| *count += 1).or_insert(1));
        info!("effect {point}");
        plan.split(',').find_map(|fault| fault.strip_prefix(&point))
    }

    fn strike<T>(volume: &str) -> Result<T> {
        info!("struck {volume}");
        Err(Kind::Retry.error("the reply was lost, as the test asked"))
    }

    pub fn around<T>(volume: &str, name: &str, effect: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some(how) = plan(volume, name) else { return effect() };
        let _ = (how != "before").then(effect);
        let lost = strike(volume);
        if how != "lost" {
            loop {
                std::thread::park();
            }
        }
        lost
    }

    /// With no `volume`, it is the one that this task works on.
    pub async fn around_async<T>(
        volume: Option<&str>,
        name: &str,
        effect: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let volume = volume.map(String::from).or_else(|| VOLUME.try_with(String::clone).ok());
        let Some((how, volume)) = volume.and_then(|volume| Some((plan(&volume, name)?, volume))) else {
            return effect.await;
        };
        if how != "before" {
            let _ = effect.await;
        }
        let lost = strike(&volume);
        if how != "lost" {
            std::future::pending::<()>().await;
        }
        lost
    }
}

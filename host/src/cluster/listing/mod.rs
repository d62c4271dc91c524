//! Lists one kind of object, and watches it for as long as the watch is sure to have missed nothing.
//!
//! kube's watcher resumes a broken watch from its last resourceVersion. If etcd was restored meanwhile, that number
//! belongs to another history, and the API server does not say so. So a watch is resumed here only if it ended when
//! it was asked to, and the next began at once. No restore fits into that gap.
//!
//! A host that is frozen while a watch is cut, and wakes just when that watch was due to end, takes the cut for the
//! end. It then relies on finding its Lease older than it wrote it.

#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::fmt::{Debug, Display};
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::runtime::watcher::{DefaultBackoff, Event};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use wharfinger_storage::model::error::{Error, Kind, Result};

use super::api::{DEADLINE, ask};
use super::watch_length::{self, Length, WatchLength};

/// How late a watch may end, or the next begin.
const SLACK: Duration = Duration::from_secs(5);
/// No table that is in sync lags by more than this.
pub const MAX_LAG: Duration = watch_length::LONGEST.saturating_add(SLACK).saturating_add(SLACK);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// The pages are small because each is held whole, with other provisioners' objects in it.
const LARGEST_PAGE: u32 = 100;
/// A page that fails after longer than this may have been too large to send in time.
const SLOW_PAGE: Duration = Duration::from_secs(5);

pub trait Listable: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static {}

impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static> Listable for K {}

/// Which objects to list and watch. Its clones learn from each other's watches, and allow for each other's lists.
#[derive(Clone)]
pub struct Query {
    labels: Option<String>,
    watch_labels: Option<Arc<dyn Fn() -> String + Send + Sync>>,
    fields: Option<String>,
    length: Arc<WatchLength>,
    lists: Arc<Mutex<Lists>>,
}

#[derive(Default)]
struct Lists {
    running: usize,
    last_ended: Option<Instant>,
}

/// Counts a list as running until it is dropped.
struct RunningList<'a>(&'a Query);

impl Drop for RunningList<'_> {
    fn drop(&mut self) {
        let mut lists = self.0.lists();
        lists.running -= 1;
        lists.last_ended = Some(Instant::now());
    }
}

impl Query {
    pub fn all(resync: Duration) -> Self {
        Self {
            labels: None,
            watch_labels: None,
            fields: None,
            length: Arc::new(WatchLength::new(resync)),
            lists: Arc::default(),
        }
    }

    pub fn labels(self, selector: &str) -> Self {
        Self { labels: Some(selector.into()), ..self }
    }

    /// `selector` is asked as each watch begins, in place of the list's labels. An object that a change takes out of
    /// the selection comes as deleted.
    pub fn watch_labels(self, selector: impl Fn() -> String + Send + Sync + 'static) -> Self {
        Self { watch_labels: Some(Arc::new(selector)), ..self }
    }

    pub fn fields(self, selector: &str) -> Self {
        Self { fields: Some(selector.into()), ..self }
    }

    /// For a table that is used whether or not the others have been listed.
    pub fn apart(self) -> Self {
        Self { lists: Arc::default(), ..self }
    }

    fn lists(&self) -> MutexGuard<'_, Lists> {
        self.lists.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn begin_list(&self) -> RunningList<'_> {
        self.lists().running += 1;
        RunningList(self)
    }

    /// Whether to give up on a watch that was asked for at that time. While a list runs, the server is busy and
    /// nothing is acted on, and giving up would waste that list. So a watch then has as long as a page has.
    fn is_late(&self, asked: Instant) -> bool {
        let lists = self.lists();
        let is_listing = lists.running > 0 || lists.last_ended.is_some_and(|ended| ended.elapsed() < SLACK);
        asked.elapsed() > if is_listing { DEADLINE } else { SLACK }
    }
}

/// Spreads the hosts' lists out, since all their watches break at once.
#[derive(Default)]
pub struct Pauses(DefaultBackoff);

impl Pauses {
    pub async fn wait(&mut self) {
        sleep(self.0.next().unwrap_or(LONGEST_PAUSE).min(LONGEST_PAUSE)).await;
    }
}

/// Tries until it has a list and a watch. Returns when that watch breaks, with the cause.
pub async fn list_and_watch<K: Listable>(api: &Api<K>, query: &Query, mut take: impl FnMut(Event<K>)) -> String {
    let (running, mut pauses) = (query.begin_list(), Pauses::default());
    let watch = loop {
        match async { Watch::open(api, query, list(api, query, &mut take).await?).await }.await {
            Ok(watch) => break watch,
            Err(error) => tracing::warn!("cannot watch {}, and will try again: {error}", K::plural(&())),
        }
        pauses.wait().await;
    };
    drop(running);
    take(Event::InitDone);
    let Err(error) = keep_watching(api, query, watch, take).await;
    format!("the watch of {} broke: {error}", K::plural(&()))
}

/// Returns the list's resourceVersion.
async fn list<K: Listable>(api: &Api<K>, query: &Query, take: &mut impl FnMut(Event<K>)) -> Result<String> {
    let mut params =
        ListParams { label_selector: query.labels.clone(), field_selector: query.fields.clone(), ..Default::default() };
    let mut limit = LARGEST_PAGE;
    take(Event::Init);
    loop {
        params.limit = Some(limit);
        let asked = Instant::now();
        let answer = ask("list them", api.list(&params)).await;
        let is_slow = asked.elapsed() > SLOW_PAGE;
        let page = match answer {
            Err(error) if is_slow && limit > 1 => {
                limit /= 2;
                tracing::warn!("will ask for {limit} {} at a time: {error}", K::plural(&()));
                continue;
            }
            answer => answer?,
        };
        if !is_slow {
            limit = (limit * 2).min(LARGEST_PAGE);
        }
        page.items.into_iter().map(Event::InitApply).for_each(&mut *take);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return page.metadata.resource_version.ok_or_else(|| broken("the list has no resourceVersion"));
        }
    }
}

async fn keep_watching<K: Listable>(
    api: &Api<K>,
    query: &Query,
    mut watch: Watch<K>,
    mut take: impl FnMut(Event<K>),
) -> Result<Infallible> {
    loop {
        let version = watch.read_to_end(&query.length, &mut take).await?;
        watch = Watch::open(api, query, version).await?;
    }
}

fn broken(cause: impl ToString) -> Error {
    Kind::Retry.error(cause.to_string())
}

/// One request.
struct Watch<K> {
    events: BoxStream<'static, kube::Result<WatchEvent<K>>>,
    version: String,
    length: Length,
    opened: Instant,
    /// The API server's time-out starts between the request and its answer.
    earliest_end: Instant,
    latest_end: Instant,
}

impl<K: Listable> Watch<K> {
    async fn open(api: &Api<K>, query: &Query, version: String) -> Result<Self> {
        let length = query.length.get();
        let params = WatchParams {
            label_selector: query.watch_labels.as_ref().map(|labels| labels()).or_else(|| query.labels.clone()),
            field_selector: query.fields.clone(),
            timeout: Some(length.time.as_secs() as u32),
            ..Default::default()
        };
        let asked = Instant::now();
        loop {
            let sent = Instant::now();
            let mut request = pin!(api.watch(&params, &version));
            let answer = loop {
                match timeout(SLACK / 10, &mut request).await {
                    // Even with an answer: the system may have been suspended.
                    _ if query.is_late(asked) => return Err(broken("the API server does not answer")),
                    Ok(answer) => break answer,
                    Err(_) => {}
                }
            };
            match answer {
                Ok(events) => {
                    let (opened, version) = (Instant::now(), version.clone());
                    // The two machines' clocks need not tick quite alike.
                    let earliest_end = sent + length.time.mul_f32(0.95);
                    let latest_end = opened + length.time + SLACK;
                    return Ok(Self { events: events.boxed(), version, length, opened, earliest_end, latest_end });
                }
                // A server that is only busy is not helped by a list.
                Err(kube::Error::Api(status)) if [429, 500].contains(&status.code) => {
                    sleep(SLACK / 10).await;
                    if query.is_late(asked) {
                        return Err(broken(status.message));
                    }
                }
                Err(error) => return Err(broken(anyhow::Error::from(error).root_cause())),
            }
        }
    }

    /// Returns the resourceVersion to go on from.
    async fn read_to_end(mut self, lengths: &WatchLength, take: &mut impl FnMut(Event<K>)) -> Result<String> {
        let cut = |cause: &dyn Display| {
            lengths.note_cut(self.length, self.opened.elapsed());
            broken(cause)
        };
        let mut is_quiet = true;
        loop {
            let next = timeout_at(self.latest_end, self.events.next()).await;
            let next = next.ok().filter(|_| Instant::now() <= self.latest_end);
            let (version, event) = match next.ok_or_else(|| cut(&"it has gone silent"))? {
                None if Instant::now() < self.earliest_end => return Err(cut(&"it was cut off")),
                None => break,
                Some(Err(error)) => return Err(cut(&anyhow::Error::from(error).root_cause())),
                Some(Ok(WatchEvent::Error(status))) => return Err(broken(status.message)),
                Some(Ok(WatchEvent::Bookmark(mark))) => (Some(mark.metadata.resource_version), None),
                Some(Ok(WatchEvent::Added(object) | WatchEvent::Modified(object))) => {
                    (object.resource_version(), Some(Event::Apply(object)))
                }
                Some(Ok(WatchEvent::Deleted(object))) => (object.resource_version(), Some(Event::Delete(object))),
            };
            self.version = version.ok_or_else(|| broken("an event has no resourceVersion"))?;
            is_quiet &= event.is_none();
            event.into_iter().for_each(&mut *take);
        }
        if is_quiet {
            lengths.note_quiet_end();
        }
        Ok(self.version)
    }
}

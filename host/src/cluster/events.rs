//! Kubernetes events, few enough to read.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use kube::api::Patch;
use kube::{Api, Client};
use serde_json::json;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use wharfinger_storage::model::error::Kind;
use wharfinger_storage::model::text::{clip, sha256};

use super::api::{ask, create_unread};
use super::fair_queue::FairQueue;

/// The API server forgets an event after an hour, so a lasting Warning is sent again before that.
const REFRESH: Duration = Duration::from_mins(30);
/// After this many different Warnings, an object gets one per `PAUSE`.
const BURST: usize = 5;
const PAUSE: Duration = Duration::from_mins(1);
/// A deferred event waits until none has been added for `LULL`, or until the first is `MAX_DELAY` old.
const LULL: Duration = Duration::from_millis(500);
const MAX_DELAY: Duration = Duration::from_secs(15);
const MAX_DEFERRED: usize = 10_000;
/// Past this many objects, only the Warnings of the last `PAUSE` are remembered.
const MAX_WARNED: usize = 10_000;

pub struct Recorder {
    client: Client,
    node: String,
    /// By object UID: the names of the Warnings sent in the last `REFRESH`, oldest first.
    sent: Mutex<HashMap<String, Vec<(String, Instant)>>>,
    deferred: Mutex<FairQueue<Deferred>>,
    has_deferred: Notify,
}

struct Deferred {
    about: ObjectReference,
    /// From, reason and message.
    words: [Box<str>; 3],
}

pub struct Note<'a> {
    pub about: ObjectReference,
    pub from: &'a str,
    pub reason: &'a str,
    pub message: &'a str,
}

impl Note<'_> {
    /// The same on every host, so that hosts that see the same thing make one event.
    fn name(&self) -> String {
        let digest = sha256(format!("{:?} {} {}", self.about.uid, self.reason, self.message));
        format!("wharfinger.{}", &digest[..32])
    }
}

impl Recorder {
    pub fn new(client: Client, node: &str) -> Self {
        Self {
            client,
            node: node.into(),
            sent: Mutex::default(),
            deferred: Mutex::new(FairQueue::new(MAX_DEFERRED)),
            has_deferred: Notify::new(),
        }
    }

    pub async fn normal(&self, note: Note<'_>) {
        self.send("Normal", &note).await;
    }

    /// A Normal event that nobody waits for. In a burst, the API server's time is better spent on PVs.
    pub fn defer(&self, Note { about, from, reason, message }: Note<'_>) {
        let namespace = about.namespace.clone().unwrap_or_default();
        self.deferred().push(namespace, Deferred { about, words: [from, reason, message].map(Into::into) });
        self.has_deferred.notify_one();
    }

    /// Ends once `stop` has fired and none is left.
    pub async fn send_deferred(&self, stop: &CancellationToken) {
        loop {
            let due = self.deferred().span().map(|(first, last)| (first + MAX_DELAY).min(last + LULL));
            match due.map(|due| due.saturating_duration_since(Instant::now())) {
                None if stop.is_cancelled() => return,
                None => stop.run_until_cancelled(self.has_deferred.notified()).await.unwrap_or(()),
                Some(wait) if !wait.is_zero() && !stop.is_cancelled() => {
                    stop.run_until_cancelled(tokio::time::sleep(wait)).await.unwrap_or(())
                }
                Some(_) => {
                    let Some(Deferred { about, words: [from, reason, message], .. }) = self.deferred().pop() else {
                        continue;
                    };
                    self.normal(Note { about, from: &from, reason: &reason, message: &message }).await;
                }
            }
        }
    }

    fn deferred(&self) -> std::sync::MutexGuard<'_, FairQueue<Deferred>> {
        self.deferred.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A Normal event that may come up again and again.
    pub async fn progress(&self, note: Note<'_>) {
        self.send_sparingly("Normal", note).await;
    }

    pub async fn warning(&self, note: Note<'_>) {
        self.send_sparingly("Warning", note).await;
    }

    async fn send_sparingly(&self, kind: &str, note: Note<'_>) {
        let (uid, name) = (note.about.uid.clone().unwrap_or_default(), note.name());
        let is_due = self.sent().get(&uid).is_none_or(|sent| {
            let is_repeat = sent.iter().any(|(earlier, _)| *earlier == name);
            !is_repeat && (sent.len() < BURST || sent.last().is_none_or(|(_, time)| time.elapsed() > PAUSE))
        });
        if is_due && self.send(kind, &note).await {
            self.sent().entry(uid).or_default().push((name, Instant::now()));
        }
    }

    /// Lets old Warnings be sent again.
    pub fn expire(&self) {
        let mut all = self.sent();
        let age = if all.len() > MAX_WARNED { PAUSE } else { REFRESH };
        all.retain(|_, sent| {
            sent.retain(|(_, time)| time.elapsed() < age);
            !sent.is_empty()
        });
    }

    fn sent(&self) -> std::sync::MutexGuard<'_, HashMap<String, Vec<(String, Instant)>>> {
        self.sent.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// An event that cannot be sent fails nothing else.
    async fn send(&self, kind: &str, note: &Note<'_>) -> bool {
        let api = Api::<Event>::namespaced(self.client.clone(), note.about.namespace.as_deref().unwrap_or("default"));
        let (name, now) = (note.name(), Time(Timestamp::now()));
        let event = Event {
            metadata: ObjectMeta { name: Some(name.clone()), ..Default::default() },
            involved_object: note.about.clone(),
            type_: Some(kind.into()),
            reason: Some(note.reason.into()),
            message: Some(clip(note.message, 1024)),
            source: Some(EventSource { component: Some(note.from.into()), host: Some(self.node.clone()) }),
            count: Some(1),
            first_timestamp: Some(now.clone()),
            last_timestamp: Some(now.clone()),
            ..Default::default()
        };
        let mut sent = ask("send an event", create_unread(&self.client, api.resource_url(), &event)).await;
        if sent.as_ref().is_err_and(|error| error.kind == Kind::Busy) {
            let patch = Patch::Merge(json!({ "lastTimestamp": now }));
            sent = ask("renew an event", api.patch(&name, &Default::default(), &patch)).await.map(drop);
        }
        sent.inspect_err(|error| tracing::warn!("{error}")).is_ok()
    }
}

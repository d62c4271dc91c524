//! Publishes a driver's room, where its CSIDriver makes the scheduler wait for that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ObjectReference;
use tracing::warn;
use wharfinger_csi::{Capacity, GetCapacity, Topology};
use wharfinger_storage::model::csi::Segment;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::parameters::PREFIX;
use wharfinger_storage::model::request::Parameters;
use wharfinger_storage::model::size;
use wharfinger_storage::model::text::clip;
use wharfinger_storage::system::csi::{self, Driver};

use crate::cluster::backend_state::{BackendState, BackendStatus};
use crate::cluster::capacities::{Capacities, Figures};
use crate::cluster::context::Context;
use crate::cluster::csi::CsiState;
use crate::cluster::events::Note;
use crate::cluster::objects::Class;

const TICK: Duration = Duration::from_secs(1);
/// Gathers the changes of a burst into one.
const LEAST_PAUSE: Duration = Duration::from_secs(5);

/// Each class with its parameters, and each segment. There is an object for every pair.
type Subjects = (BTreeMap<String, Parameters>, BTreeSet<Segment>);

pub async fn report_for_ever(context: &Context, state: &BackendState, csi_state: &CsiState) {
    let mut last: Option<(Subjects, Instant)> = None;
    loop {
        tokio::time::sleep(TICK).await;
        let Some(status) =
            state.status_with(csi_state).filter(|_| csi_state.registration.is_synced() && context.cache.is_synced())
        else {
            last = None;
            continue;
        };
        let Ok(subjects) = subjects(context, &status, csi_state).await else { continue };
        let is_due = last.as_ref().is_none_or(|(old, time)| {
            let has_changed = csi_state.has_room_changed.load(Ordering::Relaxed) && time.elapsed() > LEAST_PAUSE;
            *old != subjects
                || (!subjects.0.is_empty() && (has_changed || time.elapsed() > status.backend.settings.resync))
        });
        if is_due {
            csi_state.has_room_changed.store(false, Ordering::Relaxed);
            if let Err(error) = report(context, &status, csi_state, &subjects).await {
                let message =
                    &format!("cannot publish the driver's capacity, without which no pod is scheduled: {error}");
                warn!("{message}");
                let about = ObjectReference {
                    api_version: Some("storage.k8s.io/v1".into()),
                    kind: Some("CSIDriver".into()),
                    name: Some(csi_state.driver.clone()),
                    ..Default::default()
                };
                let from = &status.backend.config.provisioner;
                context.events.warning(Note { about, from, reason: "CapacityUnknown", message }).await;
                csi_state.has_room_changed.store(true, Ordering::Relaxed);
            }
            last = Some((subjects, Instant::now()));
        }
    }
}

async fn subjects(context: &Context, status: &BackendStatus, csi_state: &CsiState) -> Result<Subjects> {
    if !csi_state.registration.get(&csi_state.driver).is_some_and(|driver| driver.wants_capacity) {
        return Ok(Subjects::default());
    }
    let classes = context.cache.classes.all();
    // The scheduler asks only about these.
    let classes = classes
        .iter()
        .filter(|class| class.provisioner == status.backend.config.provisioner && class.waits_for_consumer);
    let segments = match csi_state.has_topology {
        true => csi_state.sites().await?.into_values().flatten().collect(),
        false => [Segment::new()].into(),
    };
    let parameters = |class: &Class| {
        let all = status.backend.config.defaults().into_iter().chain(class.parameters.clone());
        all.filter(|(name, _)| !name.starts_with(PREFIX)).collect()
    };
    Ok((classes.map(|class| (class.name.clone(), parameters(class))).collect(), segments))
}

async fn report(
    context: &Context,
    status: &BackendStatus,
    csi_state: &CsiState,
    (classes, segments): &Subjects,
) -> Result<()> {
    let store = status.store.as_ref().map_err(Clone::clone)?;
    let driver = store.handle.driver(&store.ids).await?;
    let (provisioner, node) = (&status.backend.config.provisioner, csi_state.node.as_deref());
    let capacities = Capacities::read(&context.kube, provisioner, node, &csi_state.driver, &status.fence).await?;
    let publisher = Publisher { status, csi_state, driver: &driver, capacities: &capacities };
    let (mut updates, mut wanted) = (Vec::new(), Vec::new());
    for (class, parameters) in classes {
        for segment in segments {
            wanted.push((class, segment));
            updates.push(publisher.update(class, parameters, segment));
        }
    }
    // Where one fails, its last figure stands, and the others go on.
    let concurrency = status.backend.config.limits.concurrency;
    let results: Vec<Result<()>> = stream::iter(updates).buffer_unordered(concurrency).collect().await;
    capacities.keep_only(wanted).await?;
    // The same one each time, so that the Warning is not new each time.
    results.into_iter().filter_map(Result::err).min_by(|a, b| a.message.cmp(&b.message)).map_or(Ok(()), Err)
}

struct Publisher<'a> {
    status: &'a BackendStatus,
    csi_state: &'a CsiState,
    driver: &'a Driver,
    capacities: &'a Capacities<'a>,
}

impl Publisher<'_> {
    async fn update(&self, class: &str, parameters: &Parameters, segment: &Segment) -> Result<()> {
        let Self { status, csi_state, driver, capacities } = self;
        let accessible_topology = csi_state.has_topology.then(|| Topology { segments: segment.clone() });
        let request = GetCapacity { parameters: parameters.clone(), accessible_topology };
        let answer = driver.client.call(request, status.backend.config.limits.timeout).await;
        let Capacity { available_capacity, maximum_volume_size } = answer.map_err(|failure| {
            Kind::Retry.error(format!("class {class}: {}", clip(&csi::describe::<GetCapacity>(&failure), 500)))
        })?;
        let bytes = |bytes: i64| bytes.max(0).cast_unsigned().min(size::MAX);
        let figures = Figures { free: bytes(available_capacity), largest_volume: maximum_volume_size.map(bytes) };
        capacities.publish(class, segment, figures).await
    }
}

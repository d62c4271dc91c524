//! One host, its fakes, and one claim.

use std::path::Path;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tokio::sync::Semaphore;
use wharfinger_storage::config::Config;
use wharfinger_storage::model::description::{Description, Scope};
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::fence::Fence;
use wharfinger_storage::model::mark::State;
use wharfinger_storage::model::request::{AccessMode, Policy, VolumeMode};
use wharfinger_storage::model::source::Source;
use wharfinger_storage::stores::fake::{self, Blob, FakeStore, Steps};
use wharfinger_storage::{MarkHome, StoreHandle};

use super::api_server::ApiServer;
use crate::backend::Backend;
use crate::capabilities::{Call, Operation};
use crate::cluster::backend_state::{BackendState, BackendStatus};
use crate::cluster::context::Context;
use crate::cluster::objects::{Claim, Class, Leadership, Pv};
use crate::cluster::reconcile::{Next, attempt};
use crate::cluster::verified_store::VerifiedStore;
use crate::runtime::{Code, Outcome, Plugin};

const CLAIM_UID: &str = "7f1c0d52-3b1e-4c55-9a53-0c2f6e1d8a44";
pub const VOLUME: &str = "pvc-7f1c0d52-3b1e-4c55-9a53-0c2f6e1d8a44";
const PROVISIONER: &str = "fake.wharfinger.dev";
const CLUSTER: &str = "this-cluster";
pub const DATA: &str = "the only copy";

/// How the plugin behaves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Conduct {
    Good,
    /// With this kind of error, once it has made the storage.
    FailsLate(Kind),
    MakesNothing,
    NeverGivesUp,
}

impl Code for Conduct {
    fn can_expand(&self) -> bool {
        true
    }

    fn call(&self, mut call: Call) -> Result<Outcome> {
        let bytes = call.size.least;
        match (call.operation, self) {
            (Operation::Provision, Self::MakesNothing) | (Operation::Delete, Self::NeverGivesUp) => {}
            (Operation::Provision, Self::FailsLate(kind)) => {
                fake::create(call.volume(), bytes)?;
                return Err(kind.error("the plugin failed"));
            }
            (Operation::Provision, _) => fake::create(call.volume(), bytes)?,
            (Operation::Expand, _) => fake::grow(call.volume(), bytes)?,
            (Operation::Delete, _) => fake::give_up(call.volume())?,
        }
        Ok(Outcome { bytes, source: Some(Source::Local { path: format!("/fake/{VOLUME}") }), needs_node_step: false })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub marks: MarkHome,
    pub policy: Policy,
    pub keep_data: bool,
    pub plugin: Conduct,
}

pub const USUAL: Setup =
    Setup { marks: MarkHome::BesideStorage, policy: Policy::Delete, keep_data: false, plugin: Conduct::Good };

pub struct World {
    pub setup: Setup,
    pub steps: Steps,
    pub api: ApiServer,
    pub store: FakeStore,
    pub fence: Fence,
    pub is_plugin_compiling: bool,
    /// Whether a pod has written [`DATA`].
    pub has_data: bool,
    /// `None` while it is down.
    host: Option<(Context, BackendState)>,
}

impl World {
    /// With a claim for 1Mi that waits.
    pub fn new(setup: Setup, steps: Steps) -> Self {
        let api = ApiServer::default();
        api.objects().claim = Some(json!({
            "metadata": {
                "namespace": "team",
                "name": "db",
                "uid": CLAIM_UID,
                "creationTimestamp": Timestamp::now().to_string(),
                "annotations": { "volume.kubernetes.io/storage-provisioner": PROVISIONER },
            },
            "spec": { "storageClassName": "fake", "accessModes": ["ReadWriteOnce"] },
        }));
        let store = FakeStore::new(setup.marks, steps.clone());
        let world = Self {
            setup,
            steps,
            api,
            store,
            fence: Fence::always_open(),
            is_plugin_compiling: false,
            has_data: false,
            host: None,
        };
        world.ask_for("1Mi");
        world
    }

    /// With a claim that is bound, and holds [`DATA`].
    pub async fn bound(setup: Setup) -> Self {
        let mut world = Self::new(setup, Steps::default());
        world.settle().await;
        assert!(world.has_data);
        world
    }

    pub fn ask_for(&self, size: &str) {
        self.api.objects().edit_claim(json!({ "spec": { "resources": { "requests": { "storage": size } } } }));
    }

    pub fn delete_claim(&self) {
        self.api.objects().claim = None;
        self.api.objects().run_pv_controller();
    }

    pub fn blob(&self) -> Option<Blob> {
        self.store.contents().blobs.get(VOLUME).cloned()
    }

    pub fn data(&self) -> Option<String> {
        self.blob().map(|blob| blob.data)
    }

    pub fn marked_state(&self) -> Option<State> {
        self.store.contents().marks.get(VOLUME).map(|mark| mark.state)
    }

    pub fn has_warned(&self, words: &str) -> bool {
        self.api.objects().warnings.iter().any(|warning| warning.contains(words))
    }

    pub fn stop_host(&mut self) {
        self.host = None;
    }

    fn backend(&self) -> Backend {
        let entry = json!({ "backends": { "fake": { "keepData": self.setup.keep_data } } });
        let mut config = Config::parse(entry.to_string().as_bytes(), Path::new("config")).unwrap();
        let description = Description {
            scope: Scope::Cluster,
            access_modes: vec![AccessMode::ReadWriteOnce],
            volume_modes: vec![VolumeMode::Filesystem],
            ..Default::default()
        };
        let plugin = Plugin { description, digest: String::new(), code: Box::new(self.setup.plugin) };
        Backend {
            config: config.backends.remove(0).into(),
            settings: config.settings,
            plugin: if self.is_plugin_compiling { Err(Kind::Pending.error("compiling")) } else { Ok(plugin.into()) },
            store: Some(StoreHandle::new(Arc::new(self.store.clone()))),
        }
    }

    /// As its supervisor would: with a sweep, and nothing remembered.
    async fn start_host(&self) -> Result<(Context, BackendState)> {
        let backend = Arc::new(self.backend());
        let store = VerifiedStore {
            handle: backend.store()?.clone(),
            ids: vec![fake::ID.into()],
            cluster: CLUSTER.into(),
            location: "here".into(),
            is_node_bound: false,
        };
        let status = BackendStatus {
            backend: backend.clone(),
            store: Ok(store.clone()),
            health: Ok(()),
            csi_state: None,
            awaited: Default::default(),
            room: 0,
            pools: Vec::new(),
            leadership: Leadership::Leading,
            fence: self.fence.clone(),
            slots: Arc::new(Semaphore::new(1)),
        };
        let state = BackendState::new(backend);
        state.index.absorb(&store.handle.sweep(status.access(&store), CLUSTER.into(), Default::default()).await?);
        state.set_status(status.into());
        let context = Context::new(self.api.client(self.steps.clone()), "node-1");
        let class = Class { provisioner: PROVISIONER.into(), policy: self.setup.policy, ..Class::named("fake") };
        context.cache.classes.set("fake", Some(class));
        Ok((context, state))
    }

    /// Starts the host if it is down, and brings its cache up to date.
    pub async fn refresh_host(&mut self) {
        if self.host.is_none() {
            self.host = self.start_host().await.ok();
        }
        let Some((context, _)) = &self.host else { return };
        let objects = self.api.objects().clone();
        let claim = objects.claim.map(|claim| serde_json::from_value::<PersistentVolumeClaim>(claim).unwrap());
        let pv = objects.pv.map(|pv| serde_json::from_value::<PersistentVolume>(pv).unwrap());
        context.cache.claims.set(VOLUME, claim.map(Claim::from));
        context.cache.pvs.set(VOLUME, pv.map(Pv::from));
    }

    /// With the cache as it is, however stale.
    pub async fn look(&self) -> Next {
        let Some((context, state)) = &self.host else { return Next::BackOff };
        attempt(context, state, VOLUME, 0).await
    }

    /// The host looks once, and then Kubernetes and a pod act. Returns whether all are at rest.
    pub async fn take_turn(&mut self) -> bool {
        let before = self.api.objects().clone();
        self.refresh_host().await;
        let next = self.look().await;
        self.api.objects().run_pv_controller();
        if self.api.objects().is_bound() && !self.has_data {
            self.store.contents().blobs.get_mut(VOLUME).expect("a PV has no storage").data = DATA.into();
            self.has_data = true;
        }
        assert!(
            self.blob().is_none() || self.marked_state().is_some(),
            "storage has no mark: {:?}",
            self.steps.names()
        );
        next == Next::Rest && before == *self.api.objects()
    }

    pub async fn settle(&mut self) {
        for _ in 0..10 {
            if self.take_turn().await {
                return;
            }
        }
        panic!("the host does not come to rest: {:?} {:?}", self.steps.names(), self.api.objects().warnings);
    }
}

//! One host, and its fakes. Most of this is about one claim.

use std::path::Path;
use std::sync::Arc;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use serde_json::{Value, json};
use wharfinger_storage::config::Config;
use wharfinger_storage::model::description::{Description, Scope};
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::fence::Fence;
use wharfinger_storage::model::mark::State;
use wharfinger_storage::model::request::{AccessMode, Policy, VolumeMode};
use wharfinger_storage::stores::fake::{self, Blob, FakeStore, Steps};
use wharfinger_storage::{MarkHome, StoreHandle};

use super::api_server::{ApiServer, read_pv};
use super::plugin::Conduct;
use crate::backend::Backend;
use crate::cluster::backend_state::{BackendState, BackendStatus};
use crate::cluster::context::Context;
use crate::cluster::objects::{Claim, Class, Leadership, volume_name};
use crate::cluster::old_data;
use crate::cluster::reconcile::{Next, attempt};
use crate::cluster::slots::Slots;
use crate::cluster::verified_store::VerifiedStore;
use crate::runtime::{CallMemory, Plugin};

const CLAIM: &str = "db";
const CLAIM_UID: &str = "7f1c0d52-3b1e-4c55-9a53-0c2f6e1d8a44";
pub const VOLUME: &str = "pvc-7f1c0d52-3b1e-4c55-9a53-0c2f6e1d8a44";
const PROVISIONER: &str = "fake.wharfinger.dev";
const CLUSTER: &str = "this-cluster";
pub const DATA: &str = "the only copy";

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
    host: Option<(Arc<Context>, Arc<BackendState>)>,
}

impl World {
    pub fn empty(setup: Setup, steps: Steps) -> Self {
        Self {
            setup,
            api: ApiServer::default(),
            store: FakeStore::new(setup.marks, steps.clone()),
            steps,
            fence: Fence::always_open(),
            is_plugin_compiling: false,
            has_data: false,
            host: None,
        }
    }

    /// With a claim for 1Mi that waits.
    pub fn new(setup: Setup, steps: Steps) -> Self {
        let world = Self::empty(setup, steps);
        world.add_claim(CLAIM, CLAIM_UID);
        world
    }

    pub fn add_claim(&self, name: &str, uid: &str) {
        let metadata = json!({
            "namespace": "team",
            "name": name,
            "uid": uid,
            "annotations": { "volume.kubernetes.io/storage-provisioner": PROVISIONER },
        });
        let resources = json!({ "requests": { "storage": "1Mi" } });
        let spec = json!({ "storageClassName": "fake", "accessModes": ["ReadWriteOnce"], "resources": resources });
        self.api.objects().claims.insert(name.into(), json!({ "metadata": metadata }));
        self.api.objects().edit_claim(name, json!({ "spec": spec }));
    }

    /// With a claim that is bound, and holds [`DATA`].
    pub async fn bound(setup: Setup) -> Self {
        let mut world = Self::new(setup, Steps::default());
        world.settle().await;
        assert!(world.has_data);
        world
    }

    pub fn claim(&self) -> Option<Value> {
        self.api.objects().claims.get(CLAIM).cloned()
    }

    pub fn pv(&self) -> Option<Value> {
        self.api.objects().pvs.get(VOLUME).cloned()
    }

    pub fn ask_for(&self, size: &str) {
        self.api.objects().edit_claim(CLAIM, json!({ "spec": { "resources": { "requests": { "storage": size } } } }));
    }

    pub fn delete_claim(&self) {
        self.api.objects().claims.remove(CLAIM);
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
        self.api.warnings().iter().any(|(_, warning)| warning.contains(words))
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
        let plugin = Plugin {
            setback: Default::default(),
            description,
            digest: String::new(),
            code: Box::new(self.setup.plugin),
            memory: CallMemory::ample(),
        };
        Backend {
            config: config.backends.remove(0).into(),
            settings: config.settings,
            plugin: if self.is_plugin_compiling { Err(Kind::Pending.error("compiling")) } else { Ok(plugin.into()) },
            store: Some(StoreHandle::new(Arc::new(self.store.clone()))),
        }
    }

    /// With nothing remembered.
    fn start_host(&self) -> (Arc<Context>, Arc<BackendState>) {
        let client = self.api.client(self.steps.clone());
        let (backend, context) = (self.backend(), Arc::new(Context::new(client.clone(), client, "node-1")));
        let key = backend.config.key();
        let state = Arc::new(BackendState::new(backend.into()));
        context.backends.send_replace([(key, state.clone())].into());
        let class = Class { provisioner: PROVISIONER.into(), policy: self.setup.policy, ..Class::named("fake") };
        context.cache.classes.set("fake", Some(class));
        self.api.start_watch(&context);
        (context, state)
    }

    /// As its supervisor would.
    async fn survey_and_sweep(&self, context: &Context, state: &BackendState) -> Result<()> {
        let backend = state.backend.borrow().clone();
        let store = VerifiedStore {
            handle: backend.store()?.clone(),
            ids: vec![fake::ID.into()],
            cluster: CLUSTER.into(),
            location: "here".into(),
            is_node_bound: false,
        };
        let awaited = old_data::survey(context, state, &store, &backend, true).await?;
        let status = BackendStatus {
            backend,
            store: Ok(store.clone()),
            health: Ok(()),
            csi_state: None,
            awaited,
            round: 0,
            room: 0,
            told_room: 0,
            pools: Vec::new(),
            leadership: Leadership::Leading,
            fence: self.fence.clone(),
            slots: Arc::new(Slots::new(1)),
        };
        let listed = store.handle.sweep(status.access(&store), CLUSTER.into(), "node-1".into(), Default::default());
        state.index.absorb(&listed.await?);
        state.set_status(status.into());
        Ok(())
    }

    /// As a running host does when it finds that its watches have gone deaf.
    pub async fn list_again(&mut self) {
        self.host.iter().for_each(|(context, _)| self.api.start_watch(context));
        self.refresh_host().await;
    }

    /// Starts the host if it is down, and brings its cache up to date.
    pub async fn refresh_host(&mut self) {
        let (context, state) = self.host.take().unwrap_or_else(|| self.start_host());
        self.api.deliver_pv_events();
        let (cache, objects) = (&context.cache, self.api.objects().clone());
        let is_gone = |claim: &&Arc<Claim>| {
            objects.claims.get(&claim.id.name).is_none_or(|object| object["metadata"]["uid"] != claim.id.uid)
        };
        for claim in cache.claims.all().iter().filter(is_gone) {
            cache.note_arrival(Some(claim), None);
            cache.claims.set(&volume_name(&claim.id.uid), None);
        }
        for claim in objects.claims.into_values() {
            let claim = Claim::from(serde_json::from_value::<PersistentVolumeClaim>(claim).unwrap());
            let volume = volume_name(&claim.id.uid);
            cache.note_arrival(cache.claims.get(&volume).as_deref(), Some(&claim));
            cache.claims.set(&volume, Some(claim));
        }
        cache.pvs.all().iter().for_each(|pv| cache.pvs.set(&pv.name, None));
        objects.pvs.iter().for_each(|(name, pv)| cache.pvs.set(name, Some(read_pv(pv))));
        let is_due =
            old_data::is_survey_due(&context, &state) || state.status().is_none_or(|old| !old.awaited.is_empty());
        if !is_due || self.survey_and_sweep(&context, &state).await.is_ok() {
            self.host = Some((context, state));
        }
    }

    /// With the cache as it is, however stale.
    pub async fn look_at(&self, volume: &str) -> Next {
        let Some((context, state)) = &self.host else { return Next::BackOff };
        // As the workers do. Inline, it would be copied through each caller's stack.
        Box::pin(attempt(context, state, volume, 0)).await
    }

    pub async fn look(&self) -> Next {
        self.look_at(VOLUME).await
    }

    /// The host looks once, and then Kubernetes and a pod act. Returns whether all are at rest.
    pub async fn take_turn(&mut self) -> bool {
        self.refresh_host().await;
        let before = self.api.objects().version;
        let next = self.look().await;
        self.api.objects().run_pv_controller();
        if self.api.objects().is_bound(VOLUME) && !self.has_data {
            self.store.contents().blobs.get_mut(VOLUME).expect("a PV has no storage").data = DATA.into();
            self.has_data = true;
        }
        assert!(
            self.blob().is_none() || self.marked_state().is_some(),
            "storage has no mark: {:?}",
            self.steps.names()
        );
        next == Next::Rest && before == self.api.objects().version
    }

    pub async fn settle(&mut self) {
        for _ in 0..10 {
            if self.take_turn().await {
                return;
            }
        }
        panic!("the host does not come to rest: {:?} {:?}", self.steps.names(), self.api.warnings());
    }
}

//! Requests to the API server, each with a deadline.

pub mod tls;

use std::fmt::{Debug, Display};
use std::time::Duration;

use k8s_openapi::api::core::v1::{self, Namespace, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::jiff::Timestamp;
use k8s_openapi::jiff::fmt::rfc2822::DateTimeParser;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions};
use kube::client::Body;
use kube::core::Request;
use kube::{Api, Client};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use wharfinger_storage::fault;
use wharfinger_storage::model::error::{Cause, Kind, Result};
use wharfinger_storage::model::request::ClaimRef;

use super::objects::{
    ADVERT_LABEL, Advert, CLONE_FINALIZER, Claim, Class, FINALIZER, Lease, Node, Pv, SELECTED_NODE, advert_label,
};
use super::trim::Unread;

/// kube sets no read time-out of its own.
pub const DEADLINE: Duration = Duration::from_secs(30);

/// A conflict is `busy`, "not found" is `missing`, and any other failure is an unknown outcome.
pub async fn ask<T>(what: impl Display, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let what = what.to_string();
    // A journal's write is for many volumes, and is marked for each where it is asked for.
    let is_effect = !what.starts_with("read") && !what.starts_with("list") && !what.ends_with("journal");
    let sent = Box::pin(send(&what, request));
    if is_effect { fault::around_async(None, &what, sent).await } else { sent.await }
}

async fn send<T>(what: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let (kind, cause) = match tokio::time::timeout(DEADLINE, request).await {
        Ok(Ok(answer)) => return Ok(answer),
        Ok(Err(kube::Error::Api(status))) => match status.code {
            409 => (Kind::Busy, status.message),
            404 if status.is_not_found() => (Kind::Missing, status.message),
            _ => (Kind::Retry, status.message),
        },
        Ok(Err(error)) => (Kind::Retry, tls::explain(&anyhow::Error::from(error).root_cause().to_string())),
        Err(_) => (Kind::Retry, "the API server does not answer".into()),
    };
    Err(kind.error(format!("cannot {what}: {cause}")).because(Cause::ApiServer))
}

/// Like [`ask`], for an object that may be gone.
pub async fn find<T>(what: impl Display, request: impl Future<Output = kube::Result<T>>) -> Result<Option<T>> {
    match ask(what, request).await {
        Err(error) if error.kind == Kind::Missing => Ok(None),
        other => other.map(Some),
    }
}

/// Reads a page at a time, and keeps only what `keep` makes of each object.
pub async fn list<K, T>(what: &str, api: &Api<K>, labels: &str, keep: impl Fn(K) -> Option<T>) -> Result<Vec<T>>
where
    K: Clone + DeserializeOwned + Debug,
{
    let mut found = Vec::new();
    visit(what, api, ListParams::default().labels(labels), |object| found.extend(keep(object))).await?;
    Ok(found)
}

/// Reads a page at a time, and hands each object to `take`.
pub async fn visit<K>(what: &str, api: &Api<K>, params: ListParams, mut take: impl FnMut(K)) -> Result<()>
where
    K: Clone + DeserializeOwned + Debug,
{
    let mut params = params.limit(500);
    loop {
        let page = ask(what, api.list(&params)).await?;
        page.items.into_iter().for_each(&mut take);
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params = params.continue_token(&token),
            None => return Ok(()),
        }
    }
}

/// Creates an object in this collection, and spares the host the parsing of the reply.
pub async fn create_unread(client: &Client, collection: &str, object: &impl Serialize) -> kube::Result<()> {
    let body = serde_json::to_vec(object).map_err(kube::Error::SerdeError)?;
    let mut request = Request::new(collection).create(&Default::default(), body).map_err(kube::Error::BuildRequest)?;
    request.extensions_mut().insert(Unread);
    client.request_text(request).await.map(drop)
}

fn finalizer_patch(version: &str, finalizer: &str, wanted: bool) -> Value {
    let key = if wanted { "finalizers" } else { "$deleteFromPrimitiveList/finalizers" };
    json!({ "metadata": { "resourceVersion": version, key: [finalizer] } })
}

/// Live reads and writes of claims and PVs.
pub struct KubeApi {
    pub client: Client,
}

impl KubeApi {
    fn claims(&self, claim: &ClaimRef) -> Api<PersistentVolumeClaim> {
        Api::namespaced(self.client.clone(), &claim.namespace)
    }

    pub fn volumes(&self) -> Api<PersistentVolume> {
        Api::all(self.client.clone())
    }

    /// `None` if it is gone, even if another claim has taken its name.
    pub async fn claim(&self, claim: &ClaimRef) -> Result<Option<Claim>> {
        Ok(self.claim_named(&claim.namespace, &claim.name).await?.filter(|found| found.id.uid == claim.uid))
    }

    pub async fn claim_named(&self, namespace: &str, name: &str) -> Result<Option<Claim>> {
        let claims = Api::<PersistentVolumeClaim>::namespaced(self.client.clone(), namespace);
        Ok(find("read the claim", claims.get(name)).await?.map(Claim::from))
    }

    pub async fn claim_by_full_name(&self, full_name: &str) -> Result<Option<Claim>> {
        let (namespace, name) = full_name.split_once('/').unwrap_or_default();
        self.claim_named(namespace, name).await
    }

    /// Puts the finalizer of a clone's source on or takes it off, unless the claim has changed since it was read.
    pub async fn protect_claim(&self, claim: &Claim, wanted: bool) -> Result<()> {
        let patch = Patch::Strategic(finalizer_patch(&claim.version, CLONE_FINALIZER, wanted));
        ask("update the source's finalizers", self.claims(&claim.id).patch(&claim.id.name, &Default::default(), &patch))
            .await
            .map(drop)
    }

    /// Fails if the claim has changed since it was read. `part` is `None`, or `Some("status")`.
    pub async fn patch_claim(&self, claim: &Claim, part: Option<&str>, mut patch: Value) -> Result<Claim> {
        patch["metadata"]["resourceVersion"] = json!(claim.version);
        let (api, params, patch) = (self.claims(&claim.id), PatchParams::default(), Patch::Merge(patch));
        let patched = match part {
            Some(part) => ask("update the claim", api.patch_subresource(part, &claim.id.name, &params, &patch)).await,
            None => ask("update the claim", api.patch(&claim.id.name, &params, &patch)).await,
        };
        patched.map(Claim::from)
    }

    /// Whatever else has changed since the claim was read.
    pub async fn edit_claim(&self, claim: &ClaimRef, mut metadata: Value) -> Result<()> {
        metadata["uid"] = json!(claim.uid);
        let patch = Patch::Strategic(json!({ "metadata": metadata }));
        ask("update the claim", self.claims(claim).patch(&claim.name, &Default::default(), &patch)).await.map(drop)
    }

    /// Hands a claim back to the scheduler.
    pub async fn reschedule(&self, claim: &Claim) -> Result<()> {
        self.patch_claim(claim, None, json!({ "metadata": { "annotations": { SELECTED_NODE: null } } })).await.map(drop)
    }

    /// Every host's adverts, each with its Lease's namespace, its exact room and its age. `None` looks in all namespaces.
    pub async fn adverts(&self, namespace: Option<&str>) -> Result<Vec<(String, Advert, i64)>> {
        self.adverts_labelled(namespace, ADVERT_LABEL).await
    }

    /// Both ends of an age are by the API server's clock. Where it tells none, the host counts as alive.
    async fn adverts_labelled(&self, namespace: Option<&str>, labels: &str) -> Result<Vec<(String, Advert, i64)>> {
        let client = self.client.clone();
        let leases: Api<Lease> = match namespace {
            Some(namespace) => Api::namespaced(client, namespace),
            None => Api::all(client),
        };
        let now = self.server_time().await?;
        let read = |lease: Lease| {
            let times = now.zip(lease.written_by(Advert::MANAGER));
            let age = times.map_or(0, |(now, renewed)| now.as_second() - renewed.as_second()).max(0);
            let advert = Advert::read(&lease)?;
            Some((lease.metadata.namespace?, Advert { room: advert.exact_room.unwrap_or(advert.room), ..advert }, age))
        };
        list("list the hosts' Leases", &leases, labels, read).await
    }

    async fn server_time(&self) -> Result<Option<Timestamp>> {
        let mut request = hyper::Request::new(Body::empty());
        *request.uri_mut() = hyper::Uri::from_static("/version");
        let response = ask("read the API server's time", self.client.send(request)).await?;
        let date = response.headers().get(hyper::header::DATE);
        Ok(date.and_then(|date| DateTimeParser::new().parse_timestamp(date.as_bytes()).ok()))
    }

    /// In all namespaces, or in its own for an account that may look no further.
    pub async fn visible_adverts(&self) -> Result<Vec<(String, Advert, i64)>> {
        let (everywhere, one) =
            (Api::<Lease>::all(self.client.clone()), ListParams::default().labels(ADVERT_LABEL).limit(1));
        let probe = async {
            match everywhere.list(&one).await {
                Err(kube::Error::Api(status)) if status.code == 403 => Ok(false),
                other => other.map(|_| true),
            }
        };
        // Any other failure must not pass for "no host".
        let may_look_everywhere = ask("list the hosts' Leases", probe).await?;
        self.adverts((!may_look_everywhere).then(|| self.client.default_namespace())).await
    }

    /// Those of the living hosts in the host's own namespace.
    pub async fn adverts_of(&self, provisioner: &str) -> Result<Vec<Advert>> {
        let label = format!("{ADVERT_LABEL}={}", advert_label(provisioner));
        let all = self.adverts_labelled(Some(self.client.default_namespace()), &label).await?;
        Ok(all.into_iter().filter(|(_, _, age)| !Advert::is_silent(*age)).map(|(_, advert, _)| advert).collect())
    }

    pub async fn cluster_uid(&self) -> Result<String> {
        let namespaces = Api::<Namespace>::all(self.client.clone());
        let found = ask("read the UID of kube-system, which names the cluster", namespaces.get("kube-system")).await?;
        found.metadata.uid.ok_or_else(|| Kind::Retry.error("kube-system has no UID: set clusterID in the config"))
    }

    pub async fn class(&self, name: &str) -> Result<Option<Class>> {
        let classes = Api::<StorageClass>::all(self.client.clone());
        Ok(find("read the StorageClass", classes.get(name)).await?.map(Class::from))
    }

    /// By a list, since a host's account may not get Nodes.
    pub async fn node(&self, name: &str) -> Result<Option<Node>> {
        let nodes = Api::<v1::Node>::all(self.client.clone());
        let named = ListParams::default().fields(&format!("metadata.name={name}"));
        Ok(ask("read the node", nodes.list(&named)).await?.items.pop().map(Node::from))
    }

    pub async fn pv(&self, name: &str) -> Result<Option<Pv>> {
        Ok(find("read the PV", self.volumes().get(name)).await?.map(Pv::from))
    }

    /// The PVs with these labels that `wanted` picks.
    pub async fn pvs(&self, labels: &str, wanted: impl Fn(&Pv) -> bool) -> Result<Vec<Pv>> {
        list("list the PVs", &self.volumes(), labels, |pv| Some(Pv::from(pv)).filter(&wanted)).await
    }

    pub async fn create_pv(&self, pv: &PersistentVolume) -> Result<()> {
        ask("create the PV", create_unread(&self.client, self.volumes().resource_url(), pv)).await
    }

    /// Deletes exactly the version that was read. `false` if it was gone already.
    pub async fn delete_pv(&self, pv: &Pv) -> Result<bool> {
        let exactly = Preconditions { uid: Some(pv.uid.clone()), resource_version: Some(pv.version.clone()) };
        let params = DeleteParams::default().preconditions(exactly);
        Ok(find("delete the PV", self.volumes().delete(&pv.name, &params)).await?.is_some())
    }

    pub async fn delete_pv_by_uid(&self, pv: &Pv) -> Result<()> {
        let params =
            DeleteParams::default().preconditions(Preconditions { uid: Some(pv.uid.clone()), resource_version: None });
        find("delete the PV", self.volumes().delete(&pv.name, &params)).await.map(drop)
    }

    /// Puts our finalizer on or takes it off, unless the PV has changed since it was read.
    pub async fn set_finalizer(&self, pv: &Pv, wanted: bool) -> Result<Option<Pv>> {
        self.patch_pv(pv, finalizer_patch(&pv.version, FINALIZER, wanted)).await
    }

    /// Takes our finalizer off a PV whose storage is gone, whatever else has changed.
    pub async fn release_pv(&self, pv: &Pv) -> Result<()> {
        self.patch_pv(pv, json!({ "metadata": { "$deleteFromPrimitiveList/finalizers": [FINALIZER] } })).await.map(drop)
    }

    pub async fn patch_pv(&self, pv: &Pv, mut patch: Value) -> Result<Option<Pv>> {
        patch["metadata"]["uid"] = json!(pv.uid);
        let (params, patch) = (PatchParams::default(), Patch::Strategic(patch));
        Ok(find("update the PV", self.volumes().patch(&pv.name, &params, &patch)).await?.map(Pv::from))
    }
}

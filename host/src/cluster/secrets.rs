//! Each iSCSI volume's CHAP Secret, in the form that kubelet reads.

use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{ListParams, ObjectMeta};
use wharfinger_storage::exports::iscsi;
use wharfinger_storage::model::chap::Chap;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::fence::Fence;
use wharfinger_storage::model::secret::SecretRef;
use wharfinger_storage::model::text::sha256;
use wharfinger_storage::{Chaps, LockedVolume, exports};

use super::api::{KubeApi, ask, find};

/// A hash of the name of the node that serves the volume.
const NODE_LABEL: &str = "wharfinger.dev/server";

fn node_label(node: &str) -> String {
    sha256(node)[..32].into()
}

fn read(secret: &Secret) -> Option<Chap> {
    Chap::from_secret(|key| str::from_utf8(&secret.data.as_ref()?.get(key)?.0).ok())
}

impl KubeApi {
    fn secrets(&self, secret: &SecretRef) -> Api<Secret> {
        Api::namespaced(self.client.clone(), &secret.namespace)
    }

    /// Sees to it that a volume is served, and that its Secret is there.
    pub async fn restore(&self, locked: &mut LockedVolume, fence: &Fence, node: &str) -> Result<()> {
        self.restore_and_warn(locked, fence, node, async {}).await
    }

    /// `warn` is awaited before an edited Secret is applied to a volume in use, since nothing shows the edit afterwards.
    pub async fn restore_and_warn(
        &self,
        locked: &mut LockedVolume,
        fence: &Fence,
        node: &str,
        warn: impl Future<Output = ()>,
    ) -> Result<()> {
        let secret = locked.mark().and_then(|mark| mark.own_secret().cloned());
        let known = match &secret {
            Some(secret) => self.chap(secret).await?,
            None => None,
        };
        if let Some(chap) = known.clone() {
            let asked = chap.clone();
            if locked.step(move |volume| iscsi::would_lock_out(volume, &asked)).await? {
                warn.await;
                locked.step(move |volume| iscsi::replace_chap(volume, &chap)).await?;
            }
        }
        let is_lost = known.is_none();
        match (secret, locked.step(|volume| exports::restore(volume, known)).await?) {
            (Some(secret), Some(chap)) if is_lost => {
                fence.check()?;
                self.create_chap(&secret, &chap, node).await
            }
            _ => Ok(()),
        }
    }

    async fn chap(&self, secret: &SecretRef) -> Result<Option<Chap>> {
        let SecretRef { namespace, name } = secret;
        let incomplete = || {
            Kind::Retry.error(format!(
                "Secret {namespace}/{name} needs four values of 1 to 255 bytes: delete it, and it is made again"
            ))
        };
        let found = find("read the CHAP Secret", self.secrets(secret).get(name)).await?;
        found.map(|found| read(&found).ok_or_else(incomplete)).transpose()
    }

    /// Those of all the volumes that a node serves.
    pub async fn chaps(&self, node: &str) -> Result<Chaps> {
        let params = ListParams::default().labels(&format!("{NODE_LABEL}={}", node_label(node)));
        let list =
            ask("list the CHAP Secrets", Api::<Secret>::default_namespaced(self.client.clone()).list(&params)).await?;
        let entry = |secret: Secret| {
            let chap = read(&secret)?;
            Some((SecretRef { namespace: secret.metadata.namespace?, name: secret.metadata.name? }, chap))
        };
        Ok(list.items.into_iter().filter_map(entry).collect())
    }

    async fn create_chap(&self, secret: &SecretRef, chap: &Chap, node: &str) -> Result<()> {
        let labels = Some([(NODE_LABEL.into(), node_label(node))].into());
        let object = Secret {
            metadata: ObjectMeta { name: Some(secret.name.clone()), labels, ..Default::default() },
            type_: Some("kubernetes.io/iscsi-chap".into()),
            string_data: Some(Chap::KEYS.map(String::from).into_iter().zip(chap.0.clone()).collect()),
            ..Default::default()
        };
        let created = ask("create the CHAP Secret", self.secrets(secret).create(&Default::default(), &object)).await;
        // An admission webhook may quote what it refuses.
        created.map(drop).map_err(|error| {
            error.kind.error(chap.0.iter().fold(error.message, |text, part| text.replace(part, "...")))
        })
    }

    pub async fn delete_chap(&self, secret: &SecretRef) -> Result<()> {
        find("delete the CHAP Secret", self.secrets(secret).delete(&secret.name, &Default::default())).await.map(drop)
    }
}

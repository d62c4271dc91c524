//! A PV's source and node affinity cannot be changed, so it is deleted and made again. Meanwhile the PV to come is
//! kept in a Lease, which every host's account may write, and which goes back in time along with the PVs.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, json};
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::mark::{Mark, decode};
use wharfinger_storage::model::text::sha256;

use crate::cluster::api::{KubeApi, ask, find, list};
use crate::cluster::objects::{Lease, Pv};

/// Of both the label and the annotation.
const KEY: &str = "wharfinger.dev/next-pv";
const VERSION: u32 = 1;

/// The PVs whose replacement has begun and not ended, by name.
pub struct Successors(HashMap<String, Saved>);

#[derive(Debug, PartialEq, Deserialize)]
struct Saved {
    pv: PersistentVolume,
    /// The UID of the last claim that the volume had.
    holder: String,
}

impl Successors {
    pub async fn read(kube: &KubeApi) -> Result<Self> {
        let all =
            list("list the PVs that are being replaced", &leases(kube), KEY, |lease| Some(saved_in(&lease))).await?;
        let named = |saved: Saved| (saved.pv.name_any(), saved);
        Ok(Self(all.into_iter().map(|saved| saved.map(named)).collect::<Result<_>>()?))
    }

    /// Not one from before the volume went to another claim. That could hand its data to anyone.
    pub fn of(&self, mark: &Mark) -> Option<&PersistentVolume> {
        self.held_by(&mark.volume, &mark.holder().claim.uid)
    }

    pub fn held_by(&self, volume: &str, claim_uid: &str) -> Option<&PersistentVolume> {
        self.0.get(volume).filter(|saved| saved.holder == claim_uid).map(|saved| &saved.pv)
    }

    pub fn all(&self) -> impl Iterator<Item = Pv> {
        self.0.values().map(|saved| saved.pv.clone().into())
    }
}

pub async fn save(kube: &KubeApi, pv: &PersistentVolume, holder_uid: &str) -> Result<()> {
    let (params, patch) = (PatchParams::apply("wharfinger").force(), Patch::Apply(lease_with(pv, holder_uid)));
    ask("save the next PV", leases(kube).patch(&lease_name(&pv.name_any()), &params, &patch)).await.map(drop)
}

pub async fn discard(kube: &KubeApi, volume: &str) -> Result<()> {
    find("discard the saved PV", leases(kube).delete(&lease_name(volume), &Default::default())).await.map(drop)
}

fn leases(kube: &KubeApi) -> Api<Lease> {
    Api::default_namespaced(kube.client.clone())
}

fn lease_name(volume: &str) -> String {
    format!("wharfinger-next-pv-{:.32}", sha256(volume))
}

fn lease_with(pv: &PersistentVolume, holder: &str) -> Value {
    let saved = json!({ "version": VERSION, "pv": pv, "holder": holder }).to_string();
    json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": { "name": lease_name(&pv.name_any()), "labels": { KEY: "" }, "annotations": { KEY: saved } },
    })
}

fn saved_in(lease: &Lease) -> Result<Saved> {
    let what = format!("Lease {}", lease.name_any());
    let json = lease.annotations().get(KEY);
    let json = json.ok_or_else(|| Kind::Invalid.error(format!("{what} holds no PV: delete it")))?;
    decode(json.as_bytes(), VERSION, &what)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("../../../../tests/fixtures/next-pv-v1.json");

    fn read(sample: &str) -> Result<Saved> {
        saved_in(&serde_json::from_str(sample).unwrap())
    }

    #[test]
    fn a_saved_pv_of_version_1_is_read_and_a_later_one_is_refused() {
        let Saved { pv, holder } = read(SAMPLE).unwrap();
        assert!(Pv::from(pv.clone()).record.is_ok());
        assert!(SAMPLE.contains(&lease_name(&pv.name_any())));
        assert_eq!(read(&lease_with(&pv, &holder).to_string()), Ok(Saved { pv, holder }));

        let later = SAMPLE.replace(r#"\"version\":1"#, r#"\"version\":2"#);
        assert!(read(&later).unwrap_err().message.contains("upgrade the host"));
    }
}

//! A world's classes, claims and PVs: out of one cluster, and into another.

use serde_json::{Value, json};

use crate::world::*;

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is no list"))
}

/// Without what the API server and the controllers fill in.
pub fn portable(object: Value) -> Value {
    let metadata = json!({ "uid": null, "resourceVersion": null, "creationTimestamp": null, "managedFields": null });
    merged(object, json!({ "metadata": metadata, "status": null }))
}

/// What its tenant asked for, and the UID that it got.
fn unbound(claim: Value) -> Value {
    let mut annotations = claim["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    annotations.retain(|key, _| key.starts_with("wharfinger.dev/"));
    json!({
        "name": claim["metadata"]["name"],
        "uid": claim["metadata"]["uid"],
        "annotations": annotations,
        "spec": merged(claim["spec"].clone(), json!({ "volumeName": null })),
    })
}

pub fn capture(world: &World) -> Value {
    let mut classes = API.list(CLASSES, "").unwrap();
    classes.retain(|class| text(&class["metadata"]["name"]).starts_with(&world.name));
    let mut pvs = API.list(PVS, "").unwrap();
    pvs.retain(|pv| pv["spec"]["claimRef"]["namespace"] == world.name);
    json!({
        "classes": classes.into_iter().map(portable).collect::<Value>(),
        "claims": API.list(&world.claims(), "").unwrap().into_iter().map(unbound).collect::<Value>(),
        "pvs": pvs.into_iter().map(portable).collect::<Value>(),
    })
}

/// The captured claims, as they were made again. The API server gave each a new UID.
pub struct Claims(Vec<Claim>);

impl Claims {
    /// With their classes.
    pub fn create(world: &World, capture: &Value) -> Self {
        for class in list(&capture["classes"]) {
            API.create(CLASSES, class).unwrap();
        }
        let mut claims = Vec::new();
        for claim in list(&capture["claims"]) {
            let object = json!({ "metadata": { "annotations": claim["annotations"] }, "spec": claim["spec"] });
            claims.push(world.claim_with(&text(&claim["name"]), object));
        }
        Self(claims)
    }

    /// Replaces the claims' old UIDs, and so the names of their volumes too.
    pub fn put_uids_into(&self, capture: &Value) -> Value {
        let mut json = capture.to_string();
        for (old, new) in list(&capture["claims"]).iter().zip(&self.0) {
            json = json.replace(&text(&old["uid"]), &new.uid);
        }
        serde_json::from_str(&json).unwrap()
    }

    /// A PV whose claim was gone at the capture becomes Released.
    pub fn create_pvs(&self, capture: &Value) {
        for mut pv in list(&capture["pvs"]).iter().cloned() {
            let reference = &mut pv["spec"]["claimRef"];
            if let Some(claim) = self.0.iter().find(|claim| reference["name"] == claim.name) {
                reference["uid"] = json!(claim.uid);
            }
            API.create(PVS, &pv).unwrap();
        }
    }

    pub fn take(&mut self, name: &str) -> Claim {
        let index = self.0.iter().position(|claim| claim.name == name);
        self.0.remove(index.unwrap_or_else(|| panic!("no claim {name} was captured")))
    }
}

/// The captured PV of this claim.
pub fn pv_of<'a>(capture: &'a Value, claim: &str) -> &'a Value {
    let found = list(&capture["pvs"]).iter().find(|pv| pv["spec"]["claimRef"]["name"] == claim);
    found.unwrap_or_else(|| panic!("no PV of claim {claim} was captured"))
}

pub fn volume_of(capture: &Value, claim: &str) -> String {
    text(&pv_of(capture, claim)["metadata"]["name"])
}

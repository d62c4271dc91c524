//! A cluster's objects in memory, and the part that Kubernetes' PV controller plays.

use std::collections::BTreeMap;

use serde_json::{Value, json};

/// By name. All claims are in one namespace.
pub type Collection = BTreeMap<String, Value>;

#[derive(Clone, Default, PartialEq)]
pub struct Objects {
    pub claims: Collection,
    pub pvs: Collection,
    pub leases: Collection,
    pub version: u64,
    /// What a watch of the PVs has yet to bring: each PV, and whether it is gone.
    pub pv_events: Vec<(Value, bool)>,
}

pub fn name_of(object: &Value) -> String {
    object["metadata"]["name"].as_str().unwrap().into()
}

fn edit(collection: &mut Collection, name: &str, patch: &Value, version: &mut u64) -> Value {
    let object = collection.get_mut(name).unwrap();
    json_patch::merge(object, patch);
    *version += 1;
    object["metadata"]["resourceVersion"] = json!(version.to_string());
    object.clone()
}

impl Objects {
    pub fn edit_claim(&mut self, name: &str, patch: Value) -> Value {
        edit(&mut self.claims, name, &patch, &mut self.version)
    }

    pub fn edit_lease(&mut self, name: &str, patch: Value) -> Value {
        edit(&mut self.leases, name, &patch, &mut self.version)
    }

    pub fn add_pv(&mut self, mut pv: Value) -> Value {
        let name = name_of(&pv);
        pv["metadata"]["uid"] = json!(uuid::Uuid::new_v4().to_string());
        self.pvs.insert(name.clone(), pv);
        self.edit_pv(&name, json!({ "status": { "phase": "Pending" } }))
    }

    pub fn edit_pv(&mut self, name: &str, patch: Value) -> Value {
        let pv = edit(&mut self.pvs, name, &patch, &mut self.version);
        let is_held = !pv["metadata"]["finalizers"].is_null() || pv["status"]["phase"] == "Bound";
        let is_gone = !pv["metadata"]["deletionTimestamp"].is_null() && !is_held;
        if is_gone {
            self.pvs.remove(name);
        }
        self.pv_events.push((pv.clone(), is_gone));
        pv
    }

    pub fn delete_pv(&mut self, name: &str) -> Value {
        self.edit_pv(name, json!({ "metadata": { "deletionTimestamp": "2026-01-01T00:00:00Z" } }))
    }

    pub fn is_bound(&self, pv: &str) -> bool {
        self.pvs.get(pv).is_some_and(|pv| pv["status"]["phase"] == "Bound")
    }

    /// Binds each PV to the claim that it names, or releases it if that is gone.
    pub fn run_pv_controller(&mut self) {
        for (name, pv) in self.pvs.clone() {
            let wanted = &pv["spec"]["claimRef"];
            let fits = |claim: &&Value| {
                (wanted["uid"].is_null() || wanted["uid"] == claim["metadata"]["uid"])
                    && (claim["spec"]["volumeName"].is_null() || claim["spec"]["volumeName"] == name)
            };
            let claim = wanted["name"].as_str().and_then(|name| self.claims.get(name)).filter(fits).cloned();
            let phase = match &claim {
                Some(_) => "Bound",
                None if wanted["uid"].is_null() => "Available",
                None => "Released",
            };
            if pv["status"]["phase"] == phase {
                continue;
            }
            let mut change = json!({ "status": { "phase": phase } });
            if let Some(claim) = claim {
                change["spec"]["claimRef"]["uid"] = claim["metadata"]["uid"].clone();
                let status = json!({ "phase": "Bound", "capacity": pv["spec"]["capacity"] });
                self.edit_claim(&name_of(&claim), json!({ "spec": { "volumeName": name }, "status": status }));
            }
            self.edit_pv(&name, change);
        }
    }
}

//! An API server in memory, with one claim and one PV, and the part that Kubernetes' PV controller plays.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};

use hyper::{Request, Response};
use kube::client::Body;
use serde_json::{Value, json};
use wharfinger_storage::stores::fake::Steps;

#[derive(Clone, Default, PartialEq)]
pub struct Objects {
    pub claim: Option<Value>,
    pub pv: Option<Value>,
    pub warnings: Vec<String>,
    version: u64,
}

#[derive(Clone, Default)]
pub struct ApiServer(Arc<Mutex<Objects>>);

impl ApiServer {
    pub fn objects(&self) -> MutexGuard<'_, Objects> {
        self.0.lock().unwrap()
    }

    /// Each of its requests is one of `steps`, but for events.
    pub fn client(&self, steps: Steps) -> kube::Client {
        let server = self.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let (server, steps) = (server.clone(), steps.clone());
            async move {
                let (method, path) = (request.method().to_string(), request.uri().path().to_string());
                let body = serde_json::from_slice(&request.into_body().collect_bytes().await.unwrap());
                let (name, body) = (name_of(&method, &path), body.unwrap_or_default());
                let answer = || Ok(server.objects().answer(name, body));
                let answer = if name == "send an event" { answer() } else { steps.take(name, answer) };
                Ok::<_, Infallible>(respond(answer.unwrap_or(Err(503))))
            }
        });
        kube::Client::new(service, "default")
    }
}

fn name_of(method: &str, path: &str) -> &'static str {
    match (method, path) {
        ("POST", _) if path.ends_with("/events") => "send an event",
        ("GET", _) if path.contains("/persistentvolumeclaims/") => "read the claim",
        ("PATCH", _) if path.contains("/persistentvolumeclaims/") => "update the claim",
        ("GET", "/api/v1/persistentvolumes") => "list the PVs",
        ("POST", "/api/v1/persistentvolumes") => "create the PV",
        ("GET", _) if path.contains("/persistentvolumes/") => "read the PV",
        ("PATCH", _) if path.contains("/persistentvolumes/") => "update the PV",
        ("DELETE", _) if path.contains("/persistentvolumes/") => "delete the PV",
        _ => panic!("the fake API server has no {method} {path}"),
    }
}

fn respond(answer: Result<Value, u16>) -> Response<Body> {
    let failure = |code| {
        let reason = if code == 404 { "NotFound" } else { "Other" };
        (code, json!({ "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": reason }))
    };
    let (code, body) = answer.map_or_else(failure, |object| (200, object));
    Response::builder().status(code).body(body.to_string().into_bytes().into()).unwrap()
}

fn check_version(object: &Value, expected: &Value) -> Result<(), u16> {
    let version = &expected["resourceVersion"];
    if version.is_null() || *version == object["metadata"]["resourceVersion"] { Ok(()) } else { Err(409) }
}

impl Objects {
    fn answer(&mut self, request: &str, mut body: Value) -> Result<Value, u16> {
        match request {
            "send an event" => {
                if body["type"] == "Warning" {
                    self.warnings.push(body["message"].as_str().unwrap().into());
                }
                Ok(body)
            }
            "read the claim" => self.claim.clone().ok_or(404),
            "read the PV" => self.pv.clone().ok_or(404),
            "list the PVs" => Ok(json!({ "metadata": {}, "items": Vec::from_iter(&self.pv) })),
            "update the claim" => {
                check_version(self.claim.as_ref().ok_or(404u16)?, &body["metadata"])?;
                Ok(self.edit_claim(body))
            }
            "create the PV" if self.pv.is_some() => Err(409),
            "create the PV" => {
                body["metadata"]["uid"] = json!(format!("pv-{}", self.version));
                self.pv = Some(body);
                Ok(self.edit_pv(json!({ "status": { "phase": "Pending" } })))
            }
            "update the PV" => {
                check_version(self.pv.as_ref().ok_or(404u16)?, &body["metadata"])?;
                if body["metadata"].as_object_mut().unwrap().remove("$deleteFromPrimitiveList/finalizers").is_some() {
                    body["metadata"]["finalizers"] = Value::Null;
                }
                Ok(self.edit_pv(body))
            }
            "delete the PV" => {
                check_version(self.pv.as_ref().ok_or(404u16)?, &body["preconditions"])?;
                Ok(self.delete_pv())
            }
            _ => unreachable!(),
        }
    }

    fn edit(object: &mut Option<Value>, patch: &Value, version: &mut u64) -> Value {
        let object = object.as_mut().unwrap();
        json_patch::merge(object, patch);
        *version += 1;
        object["metadata"]["resourceVersion"] = json!(version.to_string());
        object.clone()
    }

    pub fn edit_claim(&mut self, patch: Value) -> Value {
        Self::edit(&mut self.claim, &patch, &mut self.version)
    }

    pub fn edit_pv(&mut self, patch: Value) -> Value {
        let pv = Self::edit(&mut self.pv, &patch, &mut self.version);
        if !pv["metadata"]["deletionTimestamp"].is_null() && pv["metadata"]["finalizers"].is_null() {
            self.pv = None;
        }
        pv
    }

    pub fn delete_pv(&mut self) -> Value {
        self.edit_pv(json!({ "metadata": { "deletionTimestamp": "2026-01-01T00:00:00Z" } }))
    }

    pub fn is_bound(&self) -> bool {
        self.pv.as_ref().is_some_and(|pv| pv["status"]["phase"] == "Bound")
    }

    /// Binds a new PV to its claim, or releases one whose claim is gone.
    pub fn run_pv_controller(&mut self) {
        let Some(pv) = self.pv.clone() else { return };
        let phase = if self.claim.is_some() { "Bound" } else { "Released" };
        if pv["status"]["phase"] == phase {
            return;
        }
        self.edit_pv(json!({ "status": { "phase": phase } }));
        if self.claim.is_some() {
            let status = json!({ "phase": "Bound", "capacity": pv["spec"]["capacity"] });
            self.edit_claim(json!({ "spec": { "volumeName": pv["metadata"]["name"] }, "status": status }));
        }
    }
}

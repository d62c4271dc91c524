//! An API server in memory.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use hyper::{Request, Response};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::client::Body;
use kube::runtime::watcher::Event;
use serde_json::{Value, json};
use wharfinger_storage::stores::fake::Steps;

use super::objects::{Objects, name_of};
use crate::cluster::context::Context;
use crate::cluster::objects::Pv;
use crate::cluster::old_data;

#[derive(Clone, Default)]
pub struct ApiServer {
    objects: Arc<Mutex<Objects>>,
    /// Each with the name of the object that it is about.
    warnings: Arc<Mutex<Vec<(String, String)>>>,
    watcher: Arc<Mutex<Weak<Context>>>,
}

pub fn read_pv(pv: &Value) -> Pv {
    serde_json::from_value::<PersistentVolume>(pv.clone()).unwrap().into()
}

impl ApiServer {
    pub fn objects(&self) -> MutexGuard<'_, Objects> {
        self.objects.lock().unwrap()
    }

    pub fn warnings(&self) -> Vec<(String, String)> {
        self.warnings.lock().unwrap().clone()
    }

    /// Lists the PVs for a host, which watches them from then on.
    pub fn start_watch(&self, context: &Arc<Context>) {
        *self.watcher.lock().unwrap() = Arc::downgrade(context);
        let mut objects = self.objects();
        objects.pv_events.clear();
        old_data::observe(context, &Event::Init);
        objects.pvs.values().for_each(|pv| old_data::observe(context, &Event::InitApply(read_pv(pv))));
        old_data::observe(context, &Event::InitDone);
    }

    pub fn deliver_pv_events(&self) {
        let Some(context) = self.watcher.lock().unwrap().upgrade() else { return };
        for (pv, is_gone) in std::mem::take(&mut self.objects().pv_events) {
            let event = if is_gone { Event::Delete } else { Event::Apply };
            old_data::observe(&context, &event(read_pv(&pv)));
        }
    }

    /// Each of its requests is one of `steps`, but for events. The watch lags until the host changes a PV.
    pub fn client(&self, steps: Steps) -> kube::Client {
        let server = self.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let (server, steps) = (server.clone(), steps.clone());
            async move {
                let (method, path) = (request.method().to_string(), request.uri().path().to_string());
                let body = serde_json::from_slice(&request.into_body().collect_bytes().await.unwrap());
                let (step, body) = (step_of(&method, &path), body.unwrap_or_default());
                let name = path.trim_end_matches("/status").rsplit('/').next().unwrap();
                let answer = || Ok(server.answer(step, name, body));
                let answer = if step == "send an event" { answer() } else { steps.take(step, answer) };
                if ["update the PV", "delete the PV"].contains(&step) {
                    server.deliver_pv_events();
                }
                Ok::<_, Infallible>(respond(answer.unwrap_or(Err(503))))
            }
        });
        kube::Client::new(service, "default")
    }

    fn answer(&self, step: &str, name: &str, mut body: Value) -> Result<Value, u16> {
        let mut objects = self.objects();
        match step {
            "send an event" => {
                if body["type"] == "Warning" {
                    let text = |value: &Value| value.as_str().unwrap().to_string();
                    self.warnings.lock().unwrap().push((text(&body["involvedObject"]["name"]), text(&body["message"])));
                }
                Ok(body)
            }
            "read the claim" => objects.claims.get(name).cloned().ok_or(404),
            "update the claim" => {
                check_version(objects.claims.get(name), &body["metadata"])?;
                Ok(objects.edit_claim(name, body))
            }
            "read the PV" => objects.pvs.get(name).cloned().ok_or(404),
            "list the PVs" => Ok(json!({ "metadata": {}, "items": Vec::from_iter(objects.pvs.values()) })),
            "create the PV" if objects.pvs.contains_key(&name_of(&body)) => Err(409),
            "create the PV" => Ok(objects.add_pv(body)),
            "update the PV" => {
                check_version(objects.pvs.get(name), &body["metadata"])?;
                if body["metadata"].as_object_mut().unwrap().remove("$deleteFromPrimitiveList/finalizers").is_some() {
                    body["metadata"]["finalizers"] = Value::Null;
                }
                Ok(objects.edit_pv(name, body))
            }
            "delete the PV" => {
                check_version(objects.pvs.get(name), &body["preconditions"])?;
                Ok(objects.delete_pv(name))
            }
            "list the Leases" => Ok(json!({ "metadata": {}, "items": Vec::from_iter(objects.leases.values()) })),
            "create the Lease" => {
                objects.leases.insert(name_of(&body), body.clone());
                Ok(body)
            }
            "update the Lease" if objects.leases.contains_key(name) => Ok(objects.edit_lease(name, body)),
            "update the Lease" => Err(404),
            _ => unreachable!(),
        }
    }
}

fn step_of(method: &str, path: &str) -> &'static str {
    match (method, path) {
        ("POST", _) if path.ends_with("/events") => "send an event",
        ("GET", _) if path.contains("/persistentvolumeclaims/") => "read the claim",
        ("PATCH", _) if path.contains("/persistentvolumeclaims/") => "update the claim",
        ("GET", "/api/v1/persistentvolumes") => "list the PVs",
        ("POST", "/api/v1/persistentvolumes") => "create the PV",
        ("GET", _) if path.contains("/persistentvolumes/") => "read the PV",
        ("PATCH", _) if path.contains("/persistentvolumes/") => "update the PV",
        ("DELETE", _) if path.contains("/persistentvolumes/") => "delete the PV",
        ("GET", _) if path.ends_with("/leases") => "list the Leases",
        ("POST", _) if path.ends_with("/leases") => "create the Lease",
        ("PATCH", _) if path.contains("/leases/") => "update the Lease",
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

/// As the API server checks preconditions.
fn check_version(object: Option<&Value>, expected: &Value) -> Result<(), u16> {
    let metadata = &object.ok_or(404u16)?["metadata"];
    let holds = |key: &str| expected[key].is_null() || expected[key] == metadata[key];
    if holds("resourceVersion") && holds("uid") { Ok(()) } else { Err(409) }
}

use std::convert::Infallible;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::Api;
use kube::api::{ListParams, WatchEvent};
use serde_json::{Map, Value, json};

use super::*;
use crate::cluster::api::list;
use crate::cluster::objects::caps::{self, OTHER_ANNOTATIONS, OUR_ANNOTATIONS};
use crate::cluster::objects::{CLONE_FINALIZER, Claim, SELECTED_NODE};

/// Its API server answers every request with `text`, in chunks of this length.
fn answering(status: u16, text: String, length: usize) -> Client {
    let service = tower::service_fn(move |_: Request<Body>| {
        let frame = |chunk| Ok::<_, Infallible>(Frame::data(Bytes::copy_from_slice(chunk)));
        let chunks: Vec<_> = text.as_bytes().chunks(length).map(frame).collect();
        std::future::ready(Response::builder().status(status).body(StreamBody::new(stream::iter(chunks))))
    });
    for_host(Client::new(service, "default"))
}

fn keys(prefix: &str, count: usize) -> Map<String, Value> {
    (0..count).map(|index| (format!("{prefix}{index}"), json!(""))).collect()
}

async fn read(claim: &Value) -> PersistentVolumeClaim {
    Api::default_namespaced(answering(200, claim.to_string(), 4096)).get("data").await.unwrap()
}

#[tokio::test]
async fn a_claim_within_the_caps_means_the_same_when_trimmed() {
    let source = json!({ "apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "old" });
    let mut claim = json!({
        "metadata": {
            "name": "data", "namespace": "team", "uid": "1", "resourceVersion": "2",
            "creationTimestamp": "2026-01-02T03:04:05Z", "deletionTimestamp": "2026-01-02T03:04:06Z",
            "finalizers": ["other", CLONE_FINALIZER],
            "annotations": { SELECTED_NODE: "node-1", "wharfinger.dev/mode": "07\n50", "example.com/key": "blue" },
        },
        "spec": {
            "accessModes": ["ReadWriteOnce", "ReadOnlyMany"], "volumeMode": "Block", "storageClassName": "fast",
            "resources": { "requests": { "storage": "1Gi" }, "limits": { "storage": "2Gi" } },
            "selector": { "matchLabels": { "a": "b" } }, "volumeAttributesClassName": "gold",
            "dataSource": source, "dataSourceRef": source,
        },
        "status": {
            "phase": "Bound", "capacity": { "storage": "1Gi" }, "allocatedResources": { "storage": "2Gi" },
            "allocatedResourceStatuses": { "storage": "NodeResizePending" },
            "conditions": [{ "type": "A", "status": "True", "reason": "B", "lastProbeTime": "2026-01-02T03:04:05Z" }],
        },
    });
    for volume in [json!(null), json!("pv")] {
        claim["spec"]["volumeName"] = volume;
        let whole: PersistentVolumeClaim = serde_json::from_value(claim.clone()).unwrap();
        assert_eq!(Claim::from(read(&claim).await), Claim::from(whole));
    }
}

#[tokio::test]
async fn annotations_are_kept_up_to_each_cap_and_crowd_out_no_other_kind() {
    for (more_of_ours, more_others) in [(0, 0), (1, 0), (0, 1), (9000, 9000)] {
        let mut annotations = keys("wharfinger.dev/", OUR_ANNOTATIONS.keys + more_of_ours);
        annotations.extend(keys("a", OTHER_ANNOTATIONS.keys + more_others - 1));
        annotations.extend([(SELECTED_NODE.into(), json!("node-1")), ("Long".into(), json!("x".repeat(100_000)))]);

        let kept = read(&json!({ "metadata": { "annotations": annotations } })).await.metadata.annotations.unwrap();

        assert!(kept.len() <= OUR_ANNOTATIONS.keys + OTHER_ANNOTATIONS.keys + 3);
        assert_eq!(kept[SELECTED_NODE], "node-1");
        assert_eq!(OUR_ANNOTATIONS.is_passed(&kept), more_of_ours > 0);
        assert_eq!(caps::other_annotation(&kept, "absent").is_err(), more_others > 0);
        assert!(caps::other_annotation(&kept, "Long").unwrap_err().contains("longer than 4Ki"));
    }
}

#[tokio::test]
async fn a_page_of_pvs_keeps_their_specs_and_its_token() {
    let spec = json!({ "csi": { "driver": "d", "volumeHandle": "h".repeat(100_000) }, "hostPath": { "path": "/a" } });
    let needed = json!({ "wharfinger.dev/record": "r".repeat(50_000), "pv.kubernetes.io/provisioned-by": "p" });
    let mut annotations = keys("a", 5000);
    annotations.extend(needed.as_object().unwrap().clone());
    let pv =
        json!({ "metadata": { "annotations": annotations, "managedFields": [{ "time": "never" }] }, "spec": spec });
    let page = json!({ "metadata": { "continue": "next" }, "items": [pv, pv] });

    let api = Api::<PersistentVolume>::all(answering(200, page.to_string(), 1000));
    let page = api.list(&Default::default()).await.unwrap();

    assert_eq!((page.items.len(), page.metadata.continue_.unwrap()), (2, "next".into()));
    assert_eq!((json!(page.items[1].spec), json!(page.items[1].metadata.annotations)), (spec, needed));
}

#[tokio::test]
async fn a_page_that_is_too_large_is_asked_for_again_with_fewer_and_nothing_is_lost() {
    let service = tower::service_fn(|request: Request<Body>| {
        let number = |name| parameter(request.uri(), name).map_or(0, |text| text.parse::<usize>().unwrap());
        let (start, end) = (number("continue"), (number("continue") + number("limit")).min(20));
        let pv = |index| json!({ "metadata": { "name": format!("{index}") }, "spec": { "mountOptions": vec!["a"; 20_000] } });
        let next = (end < 20).then(|| end.to_string());
        let page = json!({ "metadata": { "continue": next }, "items": Vec::from_iter((start..end).map(pv)) });
        std::future::ready(Ok::<_, Infallible>(Response::new(Body::from(page.to_string().into_bytes()))))
    });
    let api = Api::<PersistentVolume>::all(for_command(Client::new(service, "default")));

    assert_eq!(api.list(&ListParams::default().limit(500)).await.unwrap().items.len(), 6);
    let names = list("list the PVs", &api, "", |pv| pv.metadata.name).await.unwrap();
    assert_eq!(names, Vec::from_iter((0..20).map(|index| index.to_string())));
}

#[tokio::test]
async fn a_watch_gives_the_same_events_however_its_lines_are_cut() {
    let added = |name: &str, labels| json!({ "type": "ADDED", "object": { "metadata": { "name": name, "labels": keys("a", labels) } } });
    let gone = json!({ "type": "ERROR", "object": { "kind": "Status", "status": "Failure", "code": 410 } });
    let text = format!("{}\n{}\n{}\n{gone}\n{{\"type\":", added("a", 1), added("large", 9000), added("b", 1));
    for length in [7, 4096, text.len()] {
        let api = Api::<PersistentVolumeClaim>::all(answering(200, text.clone(), length));
        let events = api.watch(&Default::default(), "0").await.unwrap().map(|event| match event.unwrap() {
            WatchEvent::Added(claim) if claim.metadata.labels.is_none() => claim.metadata.name.unwrap(),
            WatchEvent::Error(status) => status.code.to_string(),
            other => panic!("{other:?}"),
        });
        assert_eq!(events.collect::<Vec<_>>().await, ["a", "large", "b", "410"]);
    }
}

#[tokio::test]
async fn a_failure_keeps_its_cause_and_half_a_reply_is_no_object() {
    let get = async |status, text: String| {
        Api::<PersistentVolumeClaim>::default_namespaced(answering(status, text, 4096)).get("data").await.unwrap_err()
    };
    let failure = json!({ "status": "Failure", "reason": "NotFound", "code": 404, "message": "x".repeat(100_000) });
    let kube::Error::Api(status) = get(404, failure.to_string()).await else { panic!("no status") };
    assert!(status.is_not_found() && status.message.len() == 4096);
    assert!(get(502, "bad gateway".into()).await.to_string().contains("bad gateway"));
    for padding in [1, 100_000] {
        let error = get(200, format!("{{\"metadata\":{{}},{}", " ".repeat(padding))).await;
        assert!(matches!(error, kube::Error::SerdeError(_)), "{error}");
    }
}

#[test]
fn a_path_names_its_resource() {
    for (path, expected) in [
        ("/api/v1/persistentvolumeclaims", Some("persistentvolumeclaims")),
        ("/api/v1/namespaces/leases/persistentvolumeclaims/leases/status", Some("persistentvolumeclaims")),
        ("/api/v1/namespaces/secrets", Some("namespaces")),
        ("/apis/snapshot.storage.k8s.io/v1/namespaces/a/volumesnapshots/b", Some("volumesnapshots")),
        ("/version", None),
    ] {
        assert_eq!(resource(path), expected);
    }
}

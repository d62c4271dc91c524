//! What is kept of each kind of object. For a kind that tenants write, a field is read only if it is named here.

use wharfinger_storage::model::parameters::{PREFIX, RESERVED_PREFIX};

use super::shape::Shape::{self, AllBut, Each, Entries, First, Names, Only, Scalar, Skip, Time, Whole};
use super::shape::WORD;
use crate::cluster::objects::caps::{
    Cap, OTHER_ANNOTATIONS, OUR_ANNOTATIONS, POD_VOLUMES, SECRET_DATA, SNAPSHOT_FINALIZERS,
};
use crate::cluster::objects::{ATTACHMENT_FINALIZER, CLONE_FINALIZER, FINALIZER, KUBERNETES_ANNOTATIONS};

pub fn for_host(resource: &str) -> Option<&'static Shape> {
    match resource {
        "persistentvolumeclaims" => Some(&CLAIM),
        "secrets" => Some(&SECRET),
        "volumesnapshots" => Some(&SNAPSHOT),
        "volumesnapshotcontents" => Some(&CONTENT),
        "events" => Some(&EVENT),
        // Hosts alone write those that a host reads.
        "leases" => None,
        _ => Some(&ADMINISTERED),
    }
}

/// A command often runs in a host's pod, and shares its memory limit.
pub fn for_command(resource: &str, is_page: bool) -> &'static Shape {
    match resource {
        "persistentvolumeclaims" if is_page => &CLAIM,
        "secrets" => &SECRET,
        "events" => &EVENT,
        "pods" => &POD,
        "leases" => &LEASE,
        _ => &SHOWN,
    }
}

/// An object's or a page's, with these fields too.
macro_rules! metadata {
    ($($field:expr),* $(,)?) => {
        ("metadata", Only(&[
            ("name", WORD),
            ("namespace", WORD),
            ("uid", WORD),
            ("resourceVersion", WORD),
            ("creationTimestamp", Time),
            ("deletionTimestamp", Time),
            ("continue", Scalar(4 << 10)),
            $($field),*
        ]))
    };
}

const STORAGE: Shape = Only(&[("storage", Scalar(128))]);
const ACCESS_MODES: Shape = First(8, &WORD);
const SOURCE: Shape = Only(&[("apiGroup", WORD), ("kind", WORD), ("namespace", WORD), ("name", WORD)]);
const CONDITION: Shape = Only(&[
    ("type", Scalar(128)),
    ("status", Scalar(16)),
    ("reason", Scalar(128)),
    ("message", Scalar(1 << 10)),
    ("lastProbeTime", Time),
    ("lastTransitionTime", Time),
]);

const CLAIM: Shape = Only(&[
    metadata![
        ("finalizers", Names(1, |name| name == CLONE_FINALIZER)),
        (
            "annotations",
            Entries(&[
                (|key| KUBERNETES_ANNOTATIONS.contains(&key), Cap { longest: 512, ..OTHER_ANNOTATIONS }),
                (is_ours, OUR_ANNOTATIONS),
                (|key| !is_kubectls(key), OTHER_ANNOTATIONS),
            ])
        ),
    ],
    (
        "spec",
        Only(&[
            ("accessModes", ACCESS_MODES),
            ("dataSource", SOURCE),
            ("dataSourceRef", SOURCE),
            ("resources", Only(&[("requests", STORAGE), ("limits", STORAGE)])),
            ("selector", SELECTOR),
            ("storageClassName", WORD),
            ("volumeAttributesClassName", WORD),
            ("volumeMode", WORD),
            ("volumeName", WORD),
        ]),
    ),
    (
        "status",
        Only(&[
            ("phase", WORD),
            ("capacity", STORAGE),
            ("allocatedResources", STORAGE),
            ("allocatedResourceStatuses", STORAGE),
            ("conditions", First(16, &CONDITION)),
        ]),
    ),
]);

/// Enough to tell whether it selects anything.
const SELECTOR: Shape = Only(&[
    ("matchLabels", Entries(&[(|_| true, Cap { keys: 1, ..OTHER_ANNOTATIONS })])),
    ("matchExpressions", First(1, &Only(&[("key", WORD), ("operator", WORD)]))),
]);

const SECRET: Shape = Only(&[metadata![], ("data", Entries(&[(|_| true, SECRET_DATA)]))]);

const SNAPSHOT: Shape = Only(&[
    metadata![("finalizers", Names(SNAPSHOT_FINALIZERS, |_| true))],
    ("status", Only(&[("boundVolumeSnapshotContentName", WORD), ("readyToUse", WORD), ("restoreSize", WORD)])),
]);

const CONTENT: Shape = AllBut(&[
    metadata![
        ("finalizers", Names(SNAPSHOT_FINALIZERS, |_| true)),
        ("annotations", Entries(&[(is_ours, MANY), (is_kubernetes, MANY)]))
    ],
    ("status", AllBut(&[("error", Only(&[("message", Scalar(1 << 10))]))])),
]);

/// The host only writes these, but a tenant may have written one of the same name.
const EVENT: Shape = Only(&[
    metadata![],
    ("type", WORD),
    ("reason", WORD),
    ("message", Scalar(1 << 10)),
    ("lastTimestamp", Time),
    ("eventTime", Time),
]);

/// Which claims it uses, why it has no node, and whether it is a provisioner's.
const POD: Shape = Only(&[
    metadata![],
    (
        "spec",
        Only(&[
            ("nodeName", WORD),
            ("volumes", First(POD_VOLUMES, &POD_VOLUME)),
            ("containers", First(32, &CONTAINER)),
        ]),
    ),
    ("status", Only(&[("phase", WORD), ("conditions", First(16, &CONDITION))])),
]);
const POD_VOLUME: Shape =
    Only(&[("name", WORD), ("persistentVolumeClaim", Only(&[("claimName", WORD)])), ("ephemeral", Only(&[]))]);
const CONTAINER: Shape = Only(&[
    ("image", WORD),
    ("command", First(128, &WORD)),
    ("args", First(128, &WORD)),
    ("env", First(128, &Only(&[("value", WORD)]))),
]);

/// A command looks for hosts in every namespace. Kubernetes limits annotations to 256 KiB.
const LEASE: Shape = AllBut(&[
    metadata![
        ("annotations", Whole),
        ("labels", Entries(&[(is_ours, MANY)])),
        ("managedFields", First(16, &Only(&[("manager", WORD), ("time", Time)]))),
    ],
    ("spec", AllBut(&[("holderIdentity", WORD), ("acquireTime", Time), ("renewTime", Time)])),
]);

const MANY: Cap = Cap { keys: 1024, bytes: 256 << 10, longest: usize::MAX, excess: "!more" };

/// PVs, classes, Nodes and the rest, which take the rights of an administrator or a node to write.
const ADMINISTERED: Shape = AllBut(&[
    metadata![
        ("finalizers", Names(1, |name| name == FINALIZER || name == ATTACHMENT_FINALIZER)),
        ("labels", Entries(&[(is_ours, MANY), (is_kubernetes, MANY), (|_| true, MANY)])),
        ("annotations", Entries(&[(is_ours, MANY), (is_kubernetes, MANY)])),
    ],
    // A PV's access modes are its claim's.
    ("spec", AllBut(&[("accessModes", ACCESS_MODES)])),
    (
        "status",
        AllBut(&[
            ("conditions", Skip),
            ("images", Skip),
            ("attachError", Only(&[("message", Scalar(1 << 10))])),
            ("detachError", Skip),
            ("lastPhaseTransitionTime", Time),
        ]),
    ),
]);

const SHOWN: Shape = AllBut(&[
    ("metadata", AllBut(&[("managedFields", Skip)])),
    ("status", AllBut(&[("conditions", Each(&AllBut(&[("lastProbeTime", Time), ("lastTransitionTime", Time)])))])),
]);

fn is_ours(key: &str) -> bool {
    key.starts_with(PREFIX) || key.starts_with(RESERVED_PREFIX)
}

/// It holds a copy of the whole object.
fn is_kubectls(key: &str) -> bool {
    key == "kubectl.kubernetes.io/last-applied-configuration"
}

fn is_kubernetes(key: &str) -> bool {
    key.contains("kubernetes.io/") && !is_kubectls(key)
}

//! Sorts a class's parameters into the driver's, Kubernetes' and our own.

use wharfinger_sdk::csi::Request;
use wharfinger_sdk::{AccessMode, Error, Parameter, Result, Volume};

const RESERVED: &str = "csi.storage.k8s.io/";
const FS_TYPE: &str = "csi.storage.k8s.io/fstype";
/// The host reads `<start>secret-name` and `<start>secret-namespace`.
const SECRETS: [&str; 8] = [
    "",
    "provisioner-",
    "controller-publish-",
    "controller-expand-",
    "controller-modify-",
    "node-stage-",
    "node-publish-",
    "node-expand-",
];

// With a prefix, so that they cannot be a driver's.
const OURS: &str = "wharfinger.dev/";
const DEFAULT_FS_TYPE: &str = "wharfinger.dev/defaultFsType";
const METADATA: &str = "wharfinger.dev/extraCreateMetadata";
const READ_ONLY: &str = "wharfinger.dev/publishReadOnly";

pub fn described() -> [Parameter; 4] {
    let flag = |name, help| Parameter::new(name, help).with_choices(&["true", "false"]);
    [
        Parameter::new(FS_TYPE, "The filesystem. The older spelling is fstype."),
        Parameter::new(DEFAULT_FS_TYPE, "The filesystem, where the class names none. By default the driver chooses."),
        flag(METADATA, "Whether to tell the driver the names of the claim, its namespace and the PV."),
        flag(READ_ONLY, "Whether a volume that is only ReadOnlyMany gets a read-only source."),
    ]
}

/// Each with the name of the parameter to change. Only the driver can judge its own.
pub fn mistakes(parameters: &[(String, String)]) -> Vec<(String, String)> {
    let names = || parameters.iter().map(|(name, _)| name);
    let mut mistakes = Vec::new();
    for name in names().filter(|name| !is_drivers(name) && !is_known(name)) {
        mistakes.push((name.clone(), format!("parameter {name} is unknown, and its prefix is reserved: correct it")));
    }
    if let Some(name) = names().filter(|name| names_filesystem(name)).nth(1) {
        mistakes.push((name.clone(), format!("the class names a filesystem twice: keep only {FS_TYPE}")));
    }
    mistakes
}

pub fn request(volume: &Volume) -> Result<Request> {
    let parameters = volume.parameters();
    if let Some((_, message)) = mistakes(&parameters).first() {
        return Err(Error::invalid(message));
    }
    let request = Request::new();
    for (name, value) in parameters.iter().filter(|(name, _)| is_drivers(name)) {
        request.set_parameter(name, value);
    }
    let fs_type = parameters.into_iter().find(|(name, _)| names_filesystem(name)).map(|(_, value)| value);
    let fs_type = fs_type.filter(|name| !name.is_empty()).or_else(|| volume.parameter(DEFAULT_FS_TYPE));
    request.set_fs_type(&fs_type.unwrap_or_default());

    let is_set = |name| volume.parameter(name).as_deref() == Some("true");
    if is_set(METADATA) {
        request.set_parameter("csi.storage.k8s.io/pvc/name", &volume.claim_name());
        request.set_parameter("csi.storage.k8s.io/pvc/namespace", &volume.claim_namespace());
        request.set_parameter("csi.storage.k8s.io/pv/name", &volume.name());
    }
    if is_set(READ_ONLY) && volume.access_modes() == [AccessMode::ReadOnlyMany] {
        request.set_read_only();
    }
    Ok(request)
}

fn is_drivers(name: &str) -> bool {
    !name.starts_with(RESERVED) && !name.starts_with(OURS)
}

fn names_filesystem(name: &str) -> bool {
    name == FS_TYPE || name.eq_ignore_ascii_case("fstype")
}

fn is_known(name: &str) -> bool {
    let secret = name
        .strip_prefix(RESERVED)
        .and_then(|rest| rest.strip_suffix("secret-name").or_else(|| rest.strip_suffix("secret-namespace")));
    secret.is_some_and(|start| SECRETS.contains(&start))
        || [FS_TYPE, DEFAULT_FS_TYPE, METADATA, READ_ONLY].contains(&name)
}

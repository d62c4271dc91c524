//! The parameters and steps that directory backends have in common.

use crate::{Check, Directory, Outcome, Ownership, Parameter, Parsed, Result, Volume, dirs, spelling, template};

/// The parameters that [`create`] and [`delete`] read.
pub fn parameters() -> impl Iterator<Item = Parameter> {
    let placement = [
        Parameter::new(
            "pathPattern",
            "The directory, relative to the root. May use ${pv.name}, ${pvc.namespace} and ${pvc.name}.",
        )
        .with_default("${pv.name}"),
        Parameter::new("onDelete", "Whether deleting the volume destroys the directory or archives it.")
            .with_choices(&["delete", "archive"])
            .with_default("delete"),
    ];
    placement.into_iter().chain(ownership_parameters())
}

/// The parameters that [`ownership`] reads.
pub fn ownership_parameters() -> [Parameter; 3] {
    [
        Parameter::new("uid", "The directory's owner, as a number. By default the host's user."),
        Parameter::new("gid", "The directory's group, as a number. By default the host's group."),
        Parameter::new("mode", "The directory's permissions, in octal.").with_default("0777"),
    ]
}

/// Makes the volume's own directory, and holds it to the volume's size.
pub fn create(volume: &Volume) -> Result<Directory> {
    let directory = dirs::create(&path(volume, "pathPattern")?, &ownership(volume)?)?;
    dirs::limit(&directory, volume.size())?;
    Ok(directory)
}

pub fn expand(volume: &Volume) -> Result<Outcome> {
    dirs::limit(&dirs::open()?, volume.size())?;
    Ok(Outcome::new(volume.size()))
}

pub fn delete(volume: &Volume) -> Result<()> {
    match volume.parameter("onDelete").as_deref() {
        Some("archive") => dirs::archive(),
        _ => dirs::remove(),
    }
}

/// The value of a path parameter, with its placeholders filled in.
pub fn path(volume: &Volume, parameter: &str) -> Result<String> {
    let (name, namespace, claim) = (volume.name(), volume.claim_namespace(), volume.claim_name());
    Ok(volume.parse_parameter(parameter, |pattern| fill(pattern, &name, &namespace, &claim))?.unwrap_or_default())
}

pub fn ownership(volume: &Volume) -> Result<Ownership> {
    let ownership = Ownership::new();
    if let Some(uid) = volume.parse_parameter("uid", id)? {
        ownership.set_uid(uid);
    }
    if let Some(gid) = volume.parse_parameter("gid", id)? {
        ownership.set_gid(gid);
    }
    if let Some(mode) = volume.parse_parameter("mode", mode)? {
        ownership.set_mode(mode);
    }
    Ok(ownership)
}

/// Refuses the values that [`create`] would fail on.
pub fn check(check: &mut Check) {
    check_path(check, "pathPattern");
    check_ownership(check);
}

/// Refuses a pattern that [`path`] would fail on, or whose path the host would take for no claim.
pub fn check_path(check: &mut Check, parameter: &str) {
    // The shortest names that a volume and its claim can have.
    check.parse_parameter(parameter, |pattern| check_below_root(&fill(pattern, "a", "a", "a")?));
}

/// Refuses the values that [`ownership`] would fail on.
pub fn check_ownership(check: &mut Check) {
    check.parse_parameter("uid", id);
    check.parse_parameter("gid", id);
    check.parse_parameter("mode", mode);
}

fn fill(pattern: &str, volume: &str, namespace: &str, claim: &str) -> Parsed<String> {
    let values = [("pv.name", volume), ("pvc.namespace", namespace), ("pvc.name", claim)];
    spelling::check(pattern, &values.map(|(name, _)| name))?;
    template::fill(pattern, &values)
}

/// The rules that `dirs.create` holds a path to.
fn check_below_root(path: &str) -> Parsed<()> {
    let path = path.strip_suffix('/').unwrap_or(path);
    let parts: Vec<&str> = path.split('/').collect();
    if path.starts_with('/') {
        return Err("make it relative to the root, with no / at its start".into());
    }
    if parts.iter().any(|part| part.is_empty() || part.starts_with('.') || part.contains(char::is_control)) {
        return Err("use plain names, none of them empty, starting with a dot or holding a control character".into());
    }
    if path.len() > 1024 || parts.len() > 16 || parts.iter().any(|part| part.len() > 255) {
        return Err("shorten it to 1024 bytes, in 16 parts of 255 bytes".into());
    }
    Ok(())
}

fn id(text: &str) -> Parsed<u32> {
    // To chown, the highest means "leave it".
    let id = text.trim().parse().ok().filter(|id| *id < u32::MAX);
    id.ok_or_else(|| "use a number of at most 4294967294, such as 1000".into())
}

fn mode(text: &str) -> Parsed<u32> {
    let text = text.trim();
    let mode = u32::from_str_radix(text.strip_prefix("0o").unwrap_or(text), 8).ok().filter(|mode| *mode <= 0o7777);
    mode.ok_or_else(|| "use an octal mode of at most 7777, such as 0770 or 2770".into())
}

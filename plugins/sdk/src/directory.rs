//! The parameters and steps that directory backends have in common.

use crate::{Directory, Error, Outcome, Ownership, Parameter, Result, Volume, dirs, template};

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
    let pattern = volume.parameter(parameter).unwrap_or_default();
    let (name, namespace, claim) = (volume.name(), volume.claim_namespace(), volume.claim_name());
    template::fill(&pattern, &[("pv.name", &name), ("pvc.namespace", &namespace), ("pvc.name", &claim)])
        .map_err(|problem| Error::invalid(format!("parameter {parameter}: {problem}")))
}

pub fn ownership(volume: &Volume) -> Result<Ownership> {
    let ownership = Ownership::new();
    if let Some(uid) = number(volume, "uid", "a number, such as 1000", |text| text.parse().ok())? {
        ownership.set_uid(uid);
    }
    if let Some(gid) = number(volume, "gid", "a number, such as 1000", |text| text.parse().ok())? {
        ownership.set_gid(gid);
    }
    if let Some(mode) = number(volume, "mode", "an octal mode, such as 0770 or 2770", octal)? {
        ownership.set_mode(mode);
    }
    Ok(ownership)
}

fn octal(text: &str) -> Option<u32> {
    u32::from_str_radix(text.strip_prefix("0o").unwrap_or(text), 8).ok()
}

fn number(volume: &Volume, name: &str, expected: &str, parse: fn(&str) -> Option<u32>) -> Result<Option<u32>> {
    let Some(text) = volume.parameter(name) else { return Ok(None) };
    parse(text.trim()).map(Some).ok_or_else(|| Error::invalid(format!("parameter {name} is {text:?}: use {expected}")))
}

//! The acts that start with `api-` or `remote-`, on storage that is elsewhere.

use wharfinger_sdk::{Error, Outcome, Reply, Result, Source, Volume, api, commands, publish};

/// All that a plugin can learn from a reply, as an error.
pub fn tell(reply: &Reply) -> Error {
    let failure = reply.failure().map(|error| error.message()).unwrap_or_default();
    let all = reply.field("all").unwrap_or_default();
    Error::invalid(format!(
        "status {}: {all:.500} | {:.200} | {} | {failure}",
        reply.status(),
        reply.stdout(),
        reply.stderr()
    ))
}

/// `None` for another act.
pub fn provision(act: &str, volume: &Volume, values: &[(String, String)]) -> Option<Result<Outcome>> {
    let source = match act.split_once('-')? {
        ("api", template) => by_api(template, values),
        ("remote", kind) => by_commands(kind),
        _ => return None,
    };
    Some(source.map(|source| Outcome::new(volume.size()).with_source(source)))
}

fn by_api(template: &str, values: &[(String, String)]) -> Result<Source> {
    if template != "unmade" && !api::probe()? {
        api::run("create", &[])?;
    }
    match template {
        "serve" | "unmade" | "careless" => publish::remote_nfs(),
        "iscsi" => publish::remote_iscsi("ext4"),
        _ => Err(tell(&api::attempt(template, values)?)),
    }
}

fn by_commands(kind: &str) -> Result<Source> {
    if !commands::probe()? {
        commands::run("create", &[])?;
    }
    if kind == "csi" { publish::remote_csi() } else { publish::remote_nfs() }
}

pub fn delete(act: &str) -> Option<Result<()>> {
    match act.split_once('-')? {
        // It takes any error for success.
        ("api", "careless") => Some(api::run("destroy", &[]).map(drop).or(Ok(()))),
        ("api", "unmade") => Some(Ok(())),
        ("api", _) => Some(api::run("destroy", &[]).map(drop)),
        ("remote", _) => Some(commands::run("destroy", &[]).map(drop)),
        _ => None,
    }
}

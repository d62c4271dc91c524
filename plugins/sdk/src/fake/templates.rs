//! Templates. None is run: each has the effect that the plugin declares for it, and the reply that the test gives.

use super::state::Operation::{self, Delete, DeleteSnapshot, Expand, Provision, RestoreSnapshot, TakeSnapshot};
use super::state::{Result, State, host_call, refuse};
use super::types::{ErrorKind, Reply};

type Values = [(String, String)];

fn probe(grant: &str) -> Result<bool> {
    host_call(&format!("{grant}.probe"), &[], |state| {
        let is_on_snapshot = [TakeSnapshot, DeleteSnapshot].contains(&state.operation);
        Ok(if is_on_snapshot { state.storage.has_snapshot } else { state.storage.is_made })
    })
}

/// A lookup finds its part once the test has given it a reply.
fn find(grant: &str, lookup: &str) -> Result<bool> {
    host_call(&format!("{grant}.find {lookup}"), &[], |state| Ok(state.replies.contains_key(lookup)))
}

fn effect_of(state: &State, name: &str, values: &Values) -> Result<String> {
    let Some(template) = state.plugin.templates.iter().find(|template| template.name == name) else {
        // Those for snapshots need no declaring.
        return match state.operation {
            TakeSnapshot => Ok("snapshot".into()),
            RestoreSnapshot => Ok("restore".into()),
            DeleteSnapshot => Ok("destroySnapshot".into()),
            _ => refuse(ErrorKind::Denied, &format!("the template {name} is not declared: add it in describe")),
        };
    };
    let declared = template.values.borrow();
    if declared.len() != values.len() || values.iter().any(|(name, _)| !declared.contains(name)) {
        return refuse(ErrorKind::Denied, &format!("the template {name} takes the values {declared:?}"));
    }
    Ok(template.effect.clone())
}

fn allowed_for(effect: &str) -> &'static [Operation] {
    match effect {
        "create" => &[Provision],
        "grow" => &[Provision, Expand],
        "withdraw" | "destroy" => &[Delete],
        "snapshot" => &[TakeSnapshot],
        "restore" => &[RestoreSnapshot],
        "destroySnapshot" => &[DeleteSnapshot],
        _ => &[],
    }
}

fn attempt(call: &str, name: &str, values: &Values) -> Result<Reply> {
    let pairs: String = values.iter().map(|(name, value)| format!(" {name}={value}")).collect();
    host_call(&format!("{call} {name}{pairs}"), &[], |state| {
        let effect = effect_of(state, name, values)?;
        state.only_in(allowed_for(&effect), name)?;
        let reply = state.replies.get(name).cloned().unwrap_or_default();
        if reply.has_failed {
            return Ok(reply);
        }
        match effect.as_str() {
            "create" | "restore" => {
                state.storage.is_made = true;
                state.storage.size.get_or_insert(state.size);
            }
            "grow" => state.storage.size = state.storage.size.max(Some(state.size)),
            "destroy" => {
                state.check_unused()?;
                state.storage.is_made = false;
                state.storage.size = None;
            }
            "snapshot" => state.storage.has_snapshot = true,
            "destroySnapshot" => state.storage.has_snapshot = false,
            _ => {}
        }
        Ok(reply)
    })
}

fn run(call: &str, name: &str, values: &Values) -> Result<Reply> {
    let reply = attempt(call, name, values)?;
    reply.failure().map_or(Ok(reply), Err)
}

/// The operator's command templates. Needs the `commands` grant.
pub mod commands {
    use super::Values;
    use crate::fake::state::{Result, State, host_call, refuse};
    use crate::fake::types::{Device, Directory, ErrorKind, Ownership, Reply};

    fn check_made(state: &State) -> Result<()> {
        if state.storage.is_made { Ok(()) } else { refuse(ErrorKind::Missing, "no command has made the volume") }
    }

    pub fn probe() -> Result<bool> {
        super::probe("commands")
    }

    pub fn run(name: &str, values: &Values) -> Result<String> {
        super::run("commands.run", name, values).map(|reply| reply.stdout)
    }

    pub fn attempt(name: &str, values: &Values) -> Result<Reply> {
        super::attempt("commands.attempt", name, values)
    }

    pub fn find(lookup: &str) -> Result<bool> {
        super::find("commands", lookup)
    }

    pub fn makes_device() -> Result<bool> {
        let call = "commands.makes-device";
        host_call(call, &[], |state| Ok(state.printed(call).is_some_and(|answer| answer == "true")))
    }

    pub fn open_directory(ownership: &Ownership) -> Result<Directory> {
        host_call("commands.open-directory", &[], |state| {
            check_made(state)?;
            ownership.0.apply(state);
            Ok(Directory { is_share: false })
        })
    }

    pub fn open_device() -> Result<Device> {
        host_call("commands.open-device", &[], |state| {
            check_made(state).map(|()| Device(state.storage.size.unwrap_or_default()))
        })
    }
}

/// The operator's request templates, for storage that is elsewhere. Needs the `api` grant.
pub mod api {
    use super::Values;
    use crate::fake::state::Result;
    use crate::fake::types::Reply;

    pub fn probe() -> Result<bool> {
        super::probe("api")
    }

    pub fn find(lookup: &str) -> Result<bool> {
        super::find("api", lookup)
    }

    pub fn run(name: &str, values: &Values) -> Result<Reply> {
        super::run("api.run", name, values)
    }

    pub fn attempt(name: &str, values: &Values) -> Result<Reply> {
        super::attempt("api.attempt", name, values)
    }
}

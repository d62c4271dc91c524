//! The part of the `commands` import that hands over what was made on this node.

use wharfinger_storage::config::grants::CommandsGrant;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::stores::templated::on_node;
use wharfinger_storage::system::ownership::Ownership;
use wharfinger_storage::{Device, Directory};

use super::call::{Call, Operation};

pub fn makes_device(call: &Call) -> Result<bool> {
    if call.backend.grants.remote.is_some() {
        return Err(
            Kind::Denied.error("the plugin needs storage on this node: give `commands` a `directory` or a `device`")
        );
    }
    Ok(call.granted(&call.backend.grants.commands, "commands", CommandsGrant::EXAMPLE)?.makes_device)
}

pub fn open_directory(call: &mut Call, ownership: Ownership) -> Result<Directory> {
    call.not_for_snapshots("open a directory")?;
    if makes_device(call)? {
        return Err(Kind::Denied.error("the plugin needs a `directory` in the commands grant, which has a `device`"));
    }
    let path = on_node::locate(&mut call.volume, call.deadline)?;
    if call.operation == Operation::Provision {
        ownership.check()?;
        on_node::prepare_directory(&mut call.volume, &path, ownership)?;
    }
    on_node::directory_at(&call.volume, path)
}

pub fn open_device(call: &mut Call) -> Result<Device> {
    call.not_for_snapshots("open a device")?;
    if !makes_device(call)? {
        return Err(Kind::Denied.error("the plugin needs a `device` in the commands grant, which has a `directory`"));
    }
    let path = on_node::locate(&mut call.volume, call.deadline)?;
    on_node::device_at(&mut call.volume, &path)
}

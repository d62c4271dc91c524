//! Hands a plugin the directory or the device that commands have made on this node.

use std::time::Instant;

use super::calls::{node_path, settled_tool};
use super::node_storage::NodeStorage;
use crate::model::error::{Kind, Result};
use crate::parts::{Device, Directory};
use crate::system::ownership::{self, Ownership};
use crate::system::{files, filesystem, mounts};
use crate::volume::Volume;

/// The path of what the commands made, once it is at hand.
pub fn locate(volume: &mut Volume, deadline: Instant) -> Result<String> {
    let tool = settled_tool(volume, deadline)?;
    let found = node_path(volume)?.ok_or_else(|| Kind::Failed.error("the volume does not lie on this node"))?;
    let never_made = || Kind::Missing.error(format!("no command has made {}", found.path));
    if volume.mark()?.made.is_none() {
        return Err(never_made());
    }
    if found.is_at_hand(&tool)? {
        return Ok(found.path);
    }
    if found.grant.activate.is_some() {
        found.bring_up(&tool)?;
        return Ok(found.path);
    }
    if tool.probe()? {
        Err(Kind::Pending.error(format!("Waiting for {} to appear", found.path)))
    } else {
        Err(never_made())
    }
}

/// Gives a new directory its owner, and notes which mount it lies on.
pub fn prepare_directory(volume: &mut Volume, path: &str, ownership: Ownership) -> Result<()> {
    let top = files::open_dir(path)?;
    if !volume.mark()?.brings_data() {
        ownership::set(&top, ".", ownership)?;
    }
    let mountpoint = mounts::holding(path)?.path;
    volume.update(|mark| {
        if let Some(made) = &mut mark.made {
            made.mountpoint = Some(mountpoint);
        }
    })
}

pub fn directory_at(volume: &Volume, path: String) -> Result<Directory> {
    let mountpoint = volume.mark()?.made.as_ref().and_then(|made| made.mountpoint.as_ref());
    Ok(if mountpoint == Some(&path) { Directory::Mounted(path) } else { Directory::Plain(path) })
}

pub fn device_at(volume: &mut Volume, path: &str) -> Result<Device> {
    let bytes = filesystem::device_size(path)?.unwrap_or(0);
    volume.storage_mut::<NodeStorage>()?.is_limited = true;
    Ok(Device { disk: volume.disk()?, bytes })
}

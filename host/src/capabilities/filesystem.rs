//! The `filesystem` import: formats, mounts and grows the volume's device.

use wharfinger_storage::config::grants::FilesystemGrant;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::source::FsType;
use wharfinger_storage::system::ownership::Ownership;
use wharfinger_storage::{Device, Directory, filesystem, system};

use super::call::{Call, Operation};

fn grant(call: &Call) -> Result<&FilesystemGrant> {
    call.granted(&call.backend.grants.filesystem, "filesystem", "{}")
}

fn parse(kind: &str) -> Result<FsType> {
    FsType::parse(kind).map_err(|problem| Kind::Invalid.error(format!("filesystem: {problem}")))
}

pub fn minimum_size(call: &Call, kind: &str) -> Result<u64> {
    grant(call)?;
    parse(kind).map(system::filesystem::minimum_size)
}

pub fn format(call: &mut Call, device: &Device, kind: &str) -> Result<()> {
    grant(call)?;
    call.only_in(Operation::Provision, "format")?;
    filesystem::format(&mut call.volume, &device.disk, parse(kind)?)
}

pub fn mount(call: &mut Call, device: &Device, ownership: Ownership) -> Result<Directory> {
    let grant = grant(call)?.clone();
    call.only_in(Operation::Provision, "mount")?;
    ownership.check()?;
    filesystem::mount(&mut call.volume, &device.disk, &grant, ownership)
}

pub fn grow(call: &Call, device: &Device) -> Result<()> {
    grant(call)?;
    call.only_in(Operation::Expand, "grow a filesystem")?;
    filesystem::grow(&call.volume, &device.disk)
}

pub fn unmount(call: &mut Call) -> Result<()> {
    grant(call)?;
    call.only_in(Operation::Delete, "unmount")?;
    filesystem::unmount(&call.volume)
}

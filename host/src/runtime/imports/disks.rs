//! The imports for block devices.

use wasmtime::Result;
use wasmtime::component::Resource;
use wharfinger_storage::stores::lvm::calls::Layout;
use wharfinger_storage::system::ownership::Ownership;
use wharfinger_storage::{Device, Directory};

use super::answer::Answer;
use super::bindings::wit;
use crate::capabilities::{filesystem, lvm};
use crate::runtime::audit::HostCall::{Changes, Reads};
use crate::runtime::guest::Guest;

impl wit::lvm::Host for Guest {
    fn create(&mut self, bytes: u64, layout: Resource<Layout>) -> Answer<Resource<Device>> {
        let layout = self.table.get(&layout)?.clone();
        self.note_arguments(format_args!("{bytes}"));
        self.issue(Changes("lvm.create"), |call| lvm::create(call, bytes, layout))
    }

    fn grow(&mut self, bytes: u64) -> Answer<Resource<Device>> {
        self.note_arguments(format_args!("{bytes}"));
        self.issue(Changes("lvm.grow"), |call| lvm::grow(call, bytes))
    }

    fn remove(&mut self) -> Answer<()> {
        self.answer(Changes("lvm.remove"), lvm::remove)
    }
}

impl wit::lvm::HostLayout for Guest {
    fn new(&mut self) -> Result<Resource<Layout>> {
        Ok(self.table.push(Layout::default())?)
    }

    fn set_group(&mut self, this: Resource<Layout>, name: String) -> Result<()> {
        self.table.get_mut(&this)?.group = Some(self.keep(name)?);
        Ok(())
    }

    fn set_mirrored(&mut self, this: Resource<Layout>) -> Result<()> {
        self.table.get_mut(&this)?.is_mirrored = true;
        Ok(())
    }

    fn set_thin_pool(&mut self, this: Resource<Layout>, name: String) -> Result<()> {
        self.table.get_mut(&this)?.thin_pool = Some(self.keep(name)?);
        Ok(())
    }

    fn set_stripes(&mut self, this: Resource<Layout>, count: u32) -> Result<()> {
        self.table.get_mut(&this)?.stripes = Some(count);
        Ok(())
    }

    fn drop(&mut self, this: Resource<Layout>) -> Result<()> {
        self.discard(this)
    }
}

impl wit::filesystem::Host for Guest {
    fn minimum_size(&mut self, kind: String) -> Answer<u64> {
        self.answer(Reads("filesystem.minimum-size"), |call| filesystem::minimum_size(call, &kind))
    }

    fn format(&mut self, device: Resource<Device>, kind: String) -> Answer<()> {
        let device = self.table.get(&device)?.clone();
        self.note_arguments(format_args!("{kind}"));
        self.answer(Changes("filesystem.format"), |call| filesystem::format(call, &device, &kind))
    }

    fn mount(&mut self, device: Resource<Device>, ownership: Resource<Ownership>) -> Answer<Resource<Directory>> {
        let device = self.table.get(&device)?.clone();
        let ownership = *self.table.get(&ownership)?;
        self.issue(Changes("filesystem.mount"), |call| filesystem::mount(call, &device, ownership))
    }

    fn grow(&mut self, device: Resource<Device>) -> Answer<()> {
        let device = self.table.get(&device)?.clone();
        self.answer(Changes("filesystem.grow"), |call| filesystem::grow(call, &device))
    }

    fn unmount(&mut self) -> Answer<()> {
        self.answer(Changes("filesystem.unmount"), filesystem::unmount)
    }
}

impl wit::types::HostDevice for Guest {
    fn size(&mut self, device: Resource<Device>) -> Result<u64> {
        Ok(self.table.get(&device)?.bytes)
    }

    fn drop(&mut self, device: Resource<Device>) -> Result<()> {
        self.discard(device)
    }
}

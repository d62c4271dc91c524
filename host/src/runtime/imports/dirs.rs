//! The import for directories.

use wasmtime::Result;
use wasmtime::component::Resource;
use wharfinger_storage::Directory;
use wharfinger_storage::system::ownership::Ownership;

use super::answer::Answer;
use super::bindings::wit;
use crate::capabilities::dirs;
use crate::runtime::audit::HostCall::{Changes, Reads};
use crate::runtime::guest::Guest;

impl wit::dirs::Host for Guest {
    fn create(&mut self, path: String, ownership: Resource<Ownership>) -> Answer<Resource<Directory>> {
        let ownership = *self.table.get(&ownership)?;
        self.note_arguments(format_args!("{path}"));
        self.issue(Changes("dirs.create"), |call| dirs::create(call, path, ownership))
    }

    fn open_share(&mut self, path: String, ownership: Resource<Ownership>) -> Answer<Resource<Directory>> {
        let ownership = *self.table.get(&ownership)?;
        self.note_arguments(format_args!("{path}"));
        self.issue(Changes("dirs.open-share"), |call| dirs::open_share(call, path, ownership))
    }

    fn open(&mut self) -> Answer<Resource<Directory>> {
        self.issue(Reads("dirs.open"), |call| dirs::open(call))
    }

    fn quota(&mut self) -> Answer<String> {
        self.answer(Reads("dirs.quota"), |call| dirs::quota(call))
    }

    fn limit(&mut self, directory: Resource<Directory>, bytes: u64) -> Answer<()> {
        let directory = self.table.get(&directory)?.clone();
        self.note_arguments(format_args!("{bytes}"));
        self.answer(Changes("dirs.limit"), |call| dirs::limit(call, &directory, bytes))
    }

    fn remove(&mut self) -> Answer<()> {
        self.answer(Changes("dirs.remove"), |call| dirs::remove(call))
    }

    fn archive(&mut self) -> Answer<()> {
        self.answer(Changes("dirs.archive"), |call| dirs::archive(call))
    }
}

impl wit::types::HostOwnership for Guest {
    fn new(&mut self) -> Result<Resource<Ownership>> {
        Ok(self.table.push(Ownership::default())?)
    }

    fn set_uid(&mut self, this: Resource<Ownership>, uid: u32) -> Result<()> {
        self.table.get_mut(&this)?.uid = Some(uid);
        Ok(())
    }

    fn set_gid(&mut self, this: Resource<Ownership>, gid: u32) -> Result<()> {
        self.table.get_mut(&this)?.gid = Some(gid);
        Ok(())
    }

    fn set_mode(&mut self, this: Resource<Ownership>, mode: u32) -> Result<()> {
        self.table.get_mut(&this)?.mode = mode;
        Ok(())
    }

    fn drop(&mut self, this: Resource<Ownership>) -> Result<()> {
        self.discard(this)
    }
}

//! The imports that issue a source.

use wasmtime::component::Resource;

use super::{Answer, Guest, wit};
use crate::capabilities::{Device, Directory, iscsi, local, nfs, publish};
use crate::model::source::Source;

impl wit::local::Host for Guest {
    fn serve(&mut self, directory: Resource<Directory>) -> Answer<Resource<Source>> {
        let directory = self.table.get(&directory)?.clone();
        self.issue(|call| local::serve(call, &directory))
    }
}

impl wit::publish::Host for Guest {
    fn serve(&mut self, directory: Resource<Directory>) -> Answer<Resource<Source>> {
        let directory = self.table.get(&directory)?.clone();
        self.issue(|call| publish::serve(call, &directory))
    }
}

impl wit::nfs::Host for Guest {
    fn serve(&mut self, directory: Resource<Directory>) -> Answer<Resource<Source>> {
        let directory = self.table.get(&directory)?.clone();
        self.issue(|call| nfs::serve(call, &directory))
    }

    fn withdraw(&mut self) -> Answer<()> {
        self.answer(nfs::withdraw)
    }
}

impl wit::iscsi::Host for Guest {
    fn serve(&mut self, _: Resource<Device>) -> Answer<Resource<Source>> {
        self.issue(iscsi::serve)
    }

    fn withdraw(&mut self) -> Answer<()> {
        self.answer(iscsi::withdraw)
    }
}

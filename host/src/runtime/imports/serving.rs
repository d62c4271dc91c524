//! The imports that issue a source.

use wasmtime::component::Resource;
use wharfinger_storage::model::source::Source;
use wharfinger_storage::{Device, Directory};

use super::answer::Answer;
use super::bindings::wit;
use crate::capabilities::{iscsi, local, nfs, publish};
use crate::runtime::audit::HostCall::{Changes, Reads};
use crate::runtime::guest::Guest;

impl wit::local::Host for Guest {
    fn serve(&mut self, directory: Resource<Directory>) -> Answer<Resource<Source>> {
        let directory = self.table.get(&directory)?.clone();
        self.issue(Reads("local.serve"), |call| local::serve(call, &directory))
    }

    fn serve_device(&mut self, device: Resource<Device>) -> Answer<Resource<Source>> {
        let device = self.table.get(&device)?.clone();
        self.issue(Reads("local.serve-device"), |call| local::serve_device(call, &device))
    }
}

impl wit::publish::Host for Guest {
    fn serve(&mut self, directory: Resource<Directory>) -> Answer<Resource<Source>> {
        let directory = self.table.get(&directory)?.clone();
        self.issue(Reads("publish.serve"), |call| publish::serve(call, &directory))
    }

    fn remote_nfs(&mut self) -> Answer<Resource<Source>> {
        self.issue(Reads("publish.remote-nfs"), publish::remote_nfs)
    }

    fn remote_iscsi(&mut self, filesystem: String) -> Answer<Resource<Source>> {
        self.issue(Changes("publish.remote-iscsi"), |call| publish::remote_iscsi(call, &filesystem))
    }

    fn remote_csi(&mut self) -> Answer<Resource<Source>> {
        self.issue(Reads("publish.remote-csi"), publish::remote_csi)
    }
}

impl wit::nfs::Host for Guest {
    fn serve(&mut self, directory: Resource<Directory>) -> Answer<Resource<Source>> {
        let directory = self.table.get(&directory)?.clone();
        self.issue(Changes("nfs.serve"), |call| nfs::serve(call, &directory))
    }

    fn withdraw(&mut self) -> Answer<()> {
        self.answer(Changes("nfs.withdraw"), nfs::withdraw)
    }
}

impl wit::iscsi::Host for Guest {
    fn serve(&mut self, device: Resource<Device>) -> Answer<Resource<Source>> {
        let device = self.table.get(&device)?.clone();
        self.issue(Changes("iscsi.serve"), |call| iscsi::serve(call, &device))
    }

    fn withdraw(&mut self) -> Answer<()> {
        self.answer(Changes("iscsi.withdraw"), iscsi::withdraw)
    }
}

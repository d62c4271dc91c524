//! The import for the operator's commands.

use wasmtime::component::Resource;
use wharfinger_storage::system::ownership::Ownership;
use wharfinger_storage::{Device, Directory};

use super::answer::Answer;
use super::bindings::wit;
use crate::capabilities::commands;
use crate::runtime::audit::HostCall::{Changes, Reads};
use crate::runtime::guest::Guest;

impl wit::commands::Host for Guest {
    fn probe(&mut self) -> Answer<bool> {
        self.answer(Reads("commands.probe"), |call| commands::probe(call))
    }

    fn run(&mut self, name: String, values: Vec<(String, String)>) -> Answer<String> {
        self.audit.name_command(&name);
        self.answer(Changes("commands.run"), |call| commands::run(call, &name, &values))
    }

    fn open_directory(&mut self, ownership: Resource<Ownership>) -> Answer<Resource<Directory>> {
        let ownership = *self.table.get(&ownership)?;
        self.issue(Changes("commands.open-directory"), |call| commands::open_directory(call, ownership))
    }

    fn open_device(&mut self) -> Answer<Resource<Device>> {
        self.issue(Reads("commands.open-device"), commands::open_device)
    }
}

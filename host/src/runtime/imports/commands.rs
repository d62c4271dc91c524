//! The import for the operator's commands.

use wasmtime::component::Resource;

use super::{Answer, Changes, Guest, Reads, wit};
use crate::capabilities::{Device, Directory, commands};
use crate::system::ownership::Ownership;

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

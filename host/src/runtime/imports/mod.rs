//! The WIT's imports. They only translate: every check is in `capabilities`.

mod commands;
mod csi;
mod describing;
mod dirs;
mod disks;
mod serving;
mod types;

use wasmtime::component::Resource;
use wharfinger_storage::fault;
use wharfinger_storage::model::error::Error;

use super::audit::HostCall;
use super::audit::HostCall::{Changes, Reads};
use super::guest::Guest;
use crate::capabilities::Call;

wasmtime::component::bindgen!({
    path: "../wit",
    world: "host",
    imports: { default: trappable },
    with: {
        "wharfinger:plugin/types.error": wharfinger_storage::model::error::Error,
        "wharfinger:plugin/types.directory": wharfinger_storage::Directory,
        "wharfinger:plugin/types.source": wharfinger_storage::model::source::Source,
        "wharfinger:plugin/types.outcome": crate::runtime::Outcome,
        "wharfinger:plugin/types.parameter": wharfinger_storage::model::description::Parameter,
        "wharfinger:plugin/types.description": wharfinger_storage::model::description::Description,
        "wharfinger:plugin/types.device": wharfinger_storage::Device,
        "wharfinger:plugin/types.ownership": wharfinger_storage::system::ownership::Ownership,
        "wharfinger:plugin/lvm.layout": wharfinger_storage::stores::lvm::calls::Layout,
        "wharfinger:plugin/csi.request": wharfinger_storage::model::csi::Ask,
        "wharfinger:plugin/csi.reply": wharfinger_storage::stores::csi::calls::Reply,
    },
});

use wharfinger::plugin as wit;
pub use wit::types::Volume as VolumeHandle;

/// A trap outside, and an error that the plugin can handle inside.
type Answer<T> = wasmtime::Result<Result<T, Resource<Error>>>;

impl Guest {
    fn audited<T>(
        &mut self,
        name: HostCall,
        capability: impl FnOnce(&mut Call) -> Result<T, Error>,
        failure: impl FnOnce(&T) -> Option<Error>,
    ) -> Answer<T> {
        self.call.iter().try_for_each(|call| self.audit.check_room(call))?;
        let call = self.call()?;
        let result = match name {
            Changes(name) => fault::around(&call.mark()?.volume.clone(), name, || capability(call)),
            Reads(_) => capability(call),
        };
        let failure = result.as_ref().map_or_else(|error| Some(error.clone()), failure);
        self.call.iter().for_each(|call| self.audit.record(call, name, failure.as_ref()));
        Ok(match result {
            Ok(value) => Ok(value),
            Err(error) => Err(self.table.push(error)?),
        })
    }

    fn answer<T>(&mut self, name: HostCall, capability: impl FnOnce(&mut Call) -> Result<T, Error>) -> Answer<T> {
        self.audited(name, capability, |_| None)
    }

    /// Answers with a handle to what a capability made.
    fn issue<T: Send + 'static>(
        &mut self,
        name: HostCall,
        capability: impl FnOnce(&mut Call) -> Result<T, Error>,
    ) -> Answer<Resource<T>> {
        let made = self.answer(name, capability)?;
        self.hand_over(made)
    }

    fn hand_over<T: Send + 'static>(&mut self, made: Result<T, Resource<Error>>) -> Answer<Resource<T>> {
        match made {
            Ok(made) => Ok(Ok(self.table.push(made)?)),
            Err(error) => Ok(Err(error)),
        }
    }

    fn discard<T: 'static>(&mut self, handle: Resource<T>) -> wasmtime::Result<()> {
        self.table.delete(handle)?;
        Ok(())
    }
}

/// Converts both ways between a WIT enum and ours, whose variants have the same names.
macro_rules! same_variants {
    ($theirs:ty, $ours:ty: $($variant:ident),+) => {
        same_variants!(@one_way $theirs, $ours: $($variant),+);
        same_variants!(@one_way $ours, $theirs: $($variant),+);
    };
    (@one_way $from:ty, $to:ty: $($variant:ident),+) => {
        impl From<$from> for $to {
            fn from(value: $from) -> Self {
                match value {
                    $(<$from>::$variant => Self::$variant),+
                }
            }
        }
    };
}

same_variants!(wit::types::ErrorKind, wharfinger_storage::model::error::Kind:
    Invalid, Unsupported, NoSpace, Failed, Retry, Busy, Missing, Pending, Denied);
same_variants!(wit::types::AccessMode, wharfinger_storage::model::request::AccessMode:
    ReadWriteOnce, ReadOnlyMany, ReadWriteMany, ReadWriteOncePod);
same_variants!(wit::types::VolumeMode, wharfinger_storage::model::request::VolumeMode: Filesystem, Block);
same_variants!(wit::types::Scope, wharfinger_storage::model::description::Scope: Node, Cluster);

impl wit::log::Host for Guest {
    fn write(&mut self, line: String) -> wasmtime::Result<()> {
        self.output.append(line.as_bytes());
        self.output.append(b"\n");
        Ok(())
    }
}

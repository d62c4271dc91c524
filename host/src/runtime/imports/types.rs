//! The resources of a call: its volume, and its outcome or error. And its log and its clock.

use std::time::SystemTime;

use wasmtime::Result;
use wasmtime::component::Resource;
use wharfinger_storage::model::error::{Error, Kind};
use wharfinger_storage::model::mark::Mark;
use wharfinger_storage::model::source::Source;
use wharfinger_storage::model::text::clip;
use wharfinger_storage::{Directory, exports};

use super::answer::{Answer, MAX_ERROR_BYTES};
use super::bindings::wit::types::{AccessMode, ErrorKind, VolumeMode};
use super::bindings::wit::{self, types};
use crate::runtime::audit::HostCall::Changes;
use crate::runtime::code::{Outcome, Room};
use crate::runtime::guest::Guest;

impl types::Host for Guest {}

impl Guest {
    fn mark(&mut self) -> Result<&Mark> {
        Ok(self.call()?.mark()?)
    }
}

impl types::HostRoom for Guest {
    fn new(&mut self, free: u64, total: u64) -> Result<Resource<Room>> {
        Ok(self.table.push(Room { free, total })?)
    }

    fn drop(&mut self, room: Resource<Room>) -> Result<()> {
        self.discard(room)
    }
}

type Volume = Resource<types::Volume>;

/// A call has one volume, so its handle carries nothing.
impl types::HostVolume for Guest {
    fn name(&mut self, _: Volume) -> Result<String> {
        Ok(self.mark()?.volume.clone())
    }

    fn claim_name(&mut self, _: Volume) -> Result<String> {
        Ok(self.mark()?.request.claim.name.clone())
    }

    fn claim_namespace(&mut self, _: Volume) -> Result<String> {
        Ok(self.mark()?.request.claim.namespace.clone())
    }

    fn size(&mut self, _: Volume) -> Result<u64> {
        Ok(self.call()?.size.least)
    }

    fn size_limit(&mut self, _: Volume) -> Result<Option<u64>> {
        Ok(self.call()?.size.most)
    }

    fn mode(&mut self, _: Volume) -> Result<VolumeMode> {
        Ok(self.mark()?.request.mode.into())
    }

    fn access_modes(&mut self, _: Volume) -> Result<Vec<AccessMode>> {
        Ok(self.mark()?.request.access_modes.iter().map(|mode| (*mode).into()).collect())
    }

    fn mount_options(&mut self, _: Volume) -> Result<Vec<String>> {
        Ok(self.mark()?.request.mount_options.clone())
    }

    fn parameter(&mut self, _: Volume, name: String) -> Result<Option<String>> {
        let value = self.call()?.parameters.get(&name).cloned();
        if value.is_none() {
            // A name with a mistake in it shows nowhere else.
            self.note_arguments(format_args!("{name} (not set)"));
            self.trace_call("volume.parameter", None);
        }
        Ok(value)
    }

    fn parameters(&mut self, _: Volume) -> Result<Vec<(String, String)>> {
        Ok(self.call()?.parameters.clone().into_iter().collect())
    }

    fn has_origin(&mut self, _: Volume) -> Result<bool> {
        Ok(self.mark()?.request.origin.is_some())
    }

    fn notes(&mut self, _: Volume) -> Result<String> {
        Ok(self.mark()?.notes.clone())
    }

    fn set_notes(&mut self, _: Volume, notes: String) -> Answer<()> {
        self.answer(Changes("volume.set-notes"), |call| call.set_notes(notes))
    }

    fn drop(&mut self, _: Volume) -> Result<()> {
        Ok(())
    }
}

impl types::HostError for Guest {
    fn new(&mut self, kind: ErrorKind, message: String) -> Result<Resource<Error>> {
        Ok(self.table.push(Kind::from(kind).error(clip(&message, MAX_ERROR_BYTES)))?)
    }

    fn kind(&mut self, error: Resource<Error>) -> Result<ErrorKind> {
        Ok(self.table.get(&error)?.kind.into())
    }

    fn message(&mut self, error: Resource<Error>) -> Result<String> {
        Ok(self.table.get(&error)?.message.clone())
    }

    fn drop(&mut self, error: Resource<Error>) -> Result<()> {
        self.discard(error)
    }
}

impl types::HostOutcome for Guest {
    fn new(&mut self, bytes: u64) -> Result<Resource<Outcome>> {
        Ok(self.table.push(Outcome { bytes, ..Default::default() })?)
    }

    fn set_source(&mut self, outcome: Resource<Outcome>, source: Resource<Source>) -> Result<()> {
        let source = self.table.delete(source)?;
        self.table.get_mut(&outcome)?.source = Some(source);
        Ok(())
    }

    fn need_node_step(&mut self, outcome: Resource<Outcome>) -> Result<()> {
        self.table.get_mut(&outcome)?.needs_node_step = true;
        Ok(())
    }

    fn drop(&mut self, outcome: Resource<Outcome>) -> Result<()> {
        self.discard(outcome)
    }
}

impl types::HostDirectory for Guest {
    fn is_share(&mut self, directory: Resource<Directory>) -> Result<bool> {
        Ok(matches!(self.table.get(&directory)?, Directory::InRoot { is_share: true, .. }))
    }

    fn drop(&mut self, directory: Resource<Directory>) -> Result<()> {
        self.discard(directory)
    }
}

impl types::HostSource for Guest {
    fn kind(&mut self, source: Resource<Source>) -> Result<String> {
        Ok(exports::pv_source(self.table.get(&source)?).map_or("csi".into(), |source| source.kind))
    }

    fn drop(&mut self, source: Resource<Source>) -> Result<()> {
        self.discard(source)
    }
}

impl wit::log::Host for Guest {
    fn write(&mut self, line: String) -> Result<()> {
        self.output.append(line.as_bytes());
        self.output.append(b"\n");
        Ok(())
    }
}

impl wit::clock::Host for Guest {
    fn now(&mut self) -> Result<u64> {
        let since = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Ok(since.as_nanos().try_into().unwrap_or(u64::MAX))
    }
}

//! Runs a capability for a plugin, audits that, and hands over the result.

use wasmtime::component::Resource;
use wharfinger_storage::fault;
use wharfinger_storage::model::error::Error;
use wharfinger_storage::model::text::clip;

use crate::capabilities::Call;
use crate::runtime::audit::HostCall::{self, Changes, Reads};
use crate::runtime::guest::Guest;

pub(super) const MAX_ERROR_BYTES: usize = 1024;

/// A trap outside, and an error that the plugin can handle inside.
pub(super) type Answer<T> = wasmtime::Result<Result<T, Resource<Error>>>;

/// It may quote the plugin, which may hold many of them.
fn clipped(error: Error) -> Error {
    Error { message: clip(&error.message, MAX_ERROR_BYTES), ..error }
}

impl Guest {
    pub(super) fn audited<T>(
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
        let result = result.map_err(clipped);
        let failure = result.as_ref().map_or_else(|error| Some(error.clone()), failure);
        self.call.iter().for_each(|call| self.audit.record(call, name, failure.as_ref()));
        self.pass_on(result)
    }

    pub(super) fn pass_on<T>(&mut self, result: Result<T, Error>) -> Answer<T> {
        Ok(match result {
            Ok(value) => Ok(value),
            Err(error) => Err(self.table.push(clipped(error))?),
        })
    }

    pub(super) fn answer<T>(
        &mut self,
        name: HostCall,
        capability: impl FnOnce(&mut Call) -> Result<T, Error>,
    ) -> Answer<T> {
        self.audited(name, capability, |_| None)
    }

    /// Answers with a handle to what a capability made.
    pub(super) fn issue<T: Send + 'static>(
        &mut self,
        name: HostCall,
        capability: impl FnOnce(&mut Call) -> Result<T, Error>,
    ) -> Answer<Resource<T>> {
        let made = self.answer(name, capability)?;
        self.hand_over(made)
    }

    pub(super) fn hand_over<T: Send + 'static>(&mut self, made: Result<T, Resource<Error>>) -> Answer<Resource<T>> {
        match made {
            Ok(made) => Ok(Ok(self.table.push(made)?)),
            Err(error) => Ok(Err(error)),
        }
    }

    pub(super) fn discard<T: 'static>(&mut self, handle: Resource<T>) -> wasmtime::Result<()> {
        self.table.delete(handle)?;
        Ok(())
    }
}

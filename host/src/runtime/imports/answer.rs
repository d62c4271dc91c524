//! Runs a capability for a plugin, audits that, and hands over the result.

use std::fmt;

use wasmtime::component::Resource;
use wharfinger_storage::fault;
use wharfinger_storage::model::error::{Error, Kind};
use wharfinger_storage::model::text::clip;

use crate::capabilities::Call;
use crate::runtime::audit::HostCall::{self, Changes, Reads};
use crate::runtime::guest::Guest;
use crate::runtime::trace::TracedCall;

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
        if let Some(error) = self.stage_pending(name.name()) {
            return self.pass_on(Err(error));
        }
        let call = self.call()?;
        let result = match name {
            Changes(name) => fault::around(&call.mark()?.volume.clone(), name, || capability(call)),
            Reads(_) => capability(call),
        };
        let result = result.map_err(clipped);
        let failure = result.as_ref().map_or_else(|error| Some(error.clone()), failure);
        self.call.iter().for_each(|call| self.audit.record(call, name, failure.as_ref()));
        self.trace_call(name.name(), failure.as_ref());
        self.pass_on(result)
    }

    /// For the host call that follows.
    pub(super) fn note_arguments(&mut self, arguments: fmt::Arguments<'_>) {
        self.arguments = self.trace.as_ref().map(|_| clip(&arguments.to_string(), 256));
    }

    pub(super) fn trace_call(&mut self, name: &str, failure: Option<&Error>) {
        let Some((_, transcript)) = &mut self.trace else { return };
        let call = self.arguments.take().map_or(name.into(), |arguments| format!("{name} {arguments}"));
        transcript.add(TracedCall { call, error: failure.map(Into::into) });
    }

    /// The error to give in place of making a host call, if `plugin test` asks for that.
    fn stage_pending(&mut self, name: &str) -> Option<Error> {
        let (tracer, transcript) = self.trace.as_ref().filter(|_| self.call.is_some())?;
        let call = self.audit.command().map_or(name.into(), |template| format!("{name} {template}"));
        if !tracer.is_to_be_staged(transcript.export, call) {
            return None;
        }
        let error = Kind::Pending.error("the test has this call be pending, once");
        self.audit.forget_command();
        self.trace_call(name, Some(&error));
        Some(error)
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

//! A compiled component, and one call to it. Everything here blocks, and needs a tokio runtime.

use std::sync::Arc;
use std::time::Instant;

use wasmtime::component::{ComponentExportIndex, Instance, InstancePre, Resource, TypedFunc};
use wasmtime::{Store, Trap};
use wharfinger_storage::config::Limits;
use wharfinger_storage::model::description::Description;
use wharfinger_storage::model::error::{Cause, Error, Kind, Result};
use wharfinger_storage::model::request::Parameters;
use wharfinger_storage::model::text::clip;

use super::code::{Code, Outcome, Question, Refusal, Room};
use super::compile::Loaded;
use super::engine::Engine;
use super::guest::Guest;
use super::imports::VolumeHandle;
use super::memory::{Allowance, CallMemory, Reservation};
use super::ticker::Ticker;
use super::trace::{Tracer, Transcript};
use super::versions::misfit;
use crate::capabilities::{Call, Operation, StoreCall};
use crate::metrics;

// Each finds any 1.x of its interface.
const BACKEND: &str = "wharfinger:plugin/backend@1.0.0";
const EXPANSION: &str = "wharfinger:plugin/expansion@1.0.0";
const VALIDATION: &str = "wharfinger:plugin/validation@1.1.0";
const SNAPSHOTS: &str = "wharfinger:plugin/snapshots@1.1.0";
const CAPACITY: &str = "wharfinger:plugin/capacity@1.1.0";
const HEALTH: &str = "wharfinger:plugin/health@1.1.0";

const MAX_REFUSALS: usize = 16;
const MAX_REFUSAL_BYTES: usize = 512;

type OnVolume<T> = TypedFunc<(Resource<VolumeHandle>,), (Result<T, Resource<Error>>,)>;
type OnStore<T> = TypedFunc<(), (Result<T, Resource<Error>>,)>;
type Pairs = Vec<(String, String)>;
type OnParameters = TypedFunc<(Pairs,), (Pairs,)>;

pub struct Component {
    /// What it calls itself.
    name: String,
    code: InstancePre<Guest>,
    provision: ComponentExportIndex,
    delete: ComponentExportIndex,
    expand: Option<ComponentExportIndex>,
    check: Option<ComponentExportIndex>,
    snapshots: Option<SnapshotExports>,
    measure: Option<ComponentExportIndex>,
    check_health: Option<ComponentExportIndex>,
    loaded: Arc<Loaded>,
    description_memory: Option<Reservation>,
    tracer: Option<Tracer>,
    ticker: Ticker,
}

#[derive(Clone, Copy)]
struct SnapshotExports {
    take: ComponentExportIndex,
    restore: ComponentExportIndex,
    delete: ComponentExportIndex,
}

impl Component {
    pub fn link(
        engine: &Engine,
        loaded: Arc<Loaded>,
        memory: &CallMemory,
        limits: Limits,
    ) -> Result<(Self, Description)> {
        let code = engine.linker.instantiate_pre(&loaded.component);
        let code = code.map_err(|error| misfit(&loaded.component, &format!("{error:#}")))?;
        let find = |interface: &str, name: &str| {
            let component = code.component();
            component.get_export_index(Some(&component.get_export_index(None, interface)?), name)
        };
        let require = |name: &str| {
            find(BACKEND, name)
                .ok_or_else(|| misfit(code.component(), &format!("it does not export {name} of {BACKEND}")))
        };
        let describe = require("describe")?;
        let (provision, delete, expand) = (require("provision")?, require("delete")?, find(EXPANSION, "expand"));
        let check = find(VALIDATION, "check-parameters");
        let snapshots = match ["take", "restore", "delete"].map(|name| find(SNAPSHOTS, name)) {
            [Some(take), Some(restore), Some(delete)] => Some(SnapshotExports { take, restore, delete }),
            [None, None, None] => None,
            _ => return Err(Kind::Invalid.error(format!("it exports only a part of {SNAPSHOTS}"))),
        };
        let measure = find(CAPACITY, "measure");
        let check_health = find(HEALTH, "check");
        let mut plugin = Self {
            name: String::new(),
            code,
            provision,
            delete,
            expand,
            check,
            snapshots,
            measure,
            check_health,
            loaded,
            description_memory: None,
            tracer: engine.tracer.clone(),
            ticker: engine.ticker.clone(),
        };

        let (runtime, digest) = (tokio::runtime::Handle::current(), &plugin.loaded.digest);
        let mut described =
            plugin.describe(describe, runtime.block_on(memory.reserve_likely(digest, "", limits.memory))?, limits);
        if described.as_ref().is_err_and(|error| error.cause == Some(Cause::NoMemory)) {
            described =
                plugin.describe(describe, runtime.block_on(memory.reserve_all(digest, "", limits.memory))?, limits);
        }
        let (description, kept) = described?;
        plugin.name.clone_from(&description.name);
        plugin.description_memory = Some(kept);
        Ok((plugin, description))
    }

    fn describe(
        &self,
        export: ComponentExportIndex,
        memory: Allowance,
        limits: Limits,
    ) -> Result<(Description, Reservation)> {
        let deadline = Instant::now() + limits.timeout;
        let (description, mut guest) =
            self.instantiate("describe", None, memory, limits, deadline, async |store, instance| {
                // Signatures can be checked only on an instance. Better now than at the first delete.
                let of_snapshots =
                    self.snapshots.iter().flat_map(|exports| [exports.take, exports.restore, exports.delete]);
                for export in of_snapshots.chain([self.delete]) {
                    let _: OnVolume<()> = instance.get_typed_func(&mut *store, export)?;
                }
                for export in self.expand.iter().chain([&self.provision]) {
                    let _: OnVolume<Resource<Outcome>> = instance.get_typed_func(&mut *store, export)?;
                }
                if let Some(export) = self.check {
                    let _: OnParameters = instance.get_typed_func(&mut *store, export)?;
                }
                if let Some(export) = self.measure {
                    let _: OnStore<Resource<Room>> = instance.get_typed_func(&mut *store, export)?;
                }
                if let Some(export) = self.check_health {
                    let _: OnStore<()> = instance.get_typed_func(&mut *store, export)?;
                }
                let describe = instance.get_typed_func::<(), (Resource<Description>,)>(&mut *store, export)?;
                let (description,) = describe.call_async(&mut *store, ()).await?;
                Ok(store.data_mut().table.delete(description)?)
            });
        finish_trace(&mut guest, description.as_ref().err());
        let description = description.map_err(|error| Error {
            cause: error.cause,
            ..Kind::Invalid.error(format!("describe failed: {error}"))
        })?;
        Ok((description, guest.keep_text()?))
    }

    fn export_for(&self, question: Question) -> Option<ComponentExportIndex> {
        match question {
            Question::Capacity => self.measure,
            Question::Health => self.check_health,
        }
    }

    /// Runs `work` on a fresh instance, and words whatever stopped it. The instance is gone before its memory is
    /// given back.
    fn instantiate<T>(
        &self,
        export: &'static str,
        call: Option<Call>,
        memory: Allowance,
        limits: Limits,
        deadline: Instant,
        work: impl AsyncFnOnce(&mut Store<Guest>, Instance) -> wasmtime::Result<T>,
    ) -> (Result<T>, Guest) {
        let mut store = Guest::store(&self.loaded, call, memory, deadline, self.ticker.clone());
        store.data_mut().trace =
            self.tracer.clone().map(|tracer| (tracer, Transcript { export, ..Default::default() }));
        // The epoch stops running code, and this timer a plugin that sleeps in WASI.
        let finished = tokio::runtime::Handle::current().block_on(tokio::time::timeout_at(deadline.into(), async {
            let instance = self.code.instantiate_async(&mut store).await?;
            work(&mut store, instance).await
        }));
        let Guest { trace, output, .. } = store.data_mut();
        match trace {
            Some((_, transcript)) => {
                (transcript.log, transcript.panic) = output.lines_and_panic();
                finished
                    .iter()
                    .filter_map(|ended| ended.as_ref().err())
                    .for_each(|trap| transcript.set_backtrace(trap));
            }
            None => output.log(&self.name),
        }
        let result = match finished {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(error)) if error.downcast_ref() != Some(&Trap::Interrupt) => {
                let (_, panic) = store.data().output.lines_and_panic();
                let words = panic.map_or_else(|| error.root_cause().to_string(), |panic| format!("it {panic}"));
                let hint = if words.ends_with("handle index 0") {
                    ": it returned an outcome or an error that it never set"
                } else if ["handle index", "owned resource"].iter().any(|part| words.contains(part)) {
                    ": a handle is good only in the call that was given it"
                } else {
                    ""
                };
                Err(Error {
                    cause: error.downcast_ref::<Error>().and_then(|ours| ours.cause),
                    ..Kind::Retry.error(clip(&words, 500) + hint)
                })
            }
            _ => Err(Kind::Retry.error(format!("it ran past its deadline of {:?} (limits.timeout)", limits.timeout))),
        };
        (result, store.into_data())
    }
}

fn finish_trace(guest: &mut Guest, error: Option<&Error>) {
    let Some((tracer, mut transcript)) = guest.trace.take() else { return };
    // That is how the test cuts a call short, and no fault of the plugin's.
    if error.is_some_and(|error| error.cause == Some(Cause::TooManyHostCalls)) {
        transcript.backtrace.clear();
    }
    tracer.push(Transcript { error: error.map(Into::into), ..transcript });
}

/// What stopped the plugin, or else what it returned.
fn error_in<T>(finished: &Result<Result<T>>) -> Option<&Error> {
    finished.as_ref().map_or_else(Some, |returned| returned.as_ref().err())
}

impl Code for Component {
    fn can_expand(&self) -> bool {
        self.expand.is_some()
    }

    fn call(&self, call: Call, memory: Allowance) -> Result<Outcome> {
        let (name, operation, deadline) = (&self.name, call.operation, call.deadline);
        let snapshots =
            || self.snapshots.ok_or_else(|| Kind::Unsupported.error(format!("plugin {name} has no snapshots")));
        let export = match operation {
            Operation::TakeSnapshot => snapshots()?.take,
            Operation::RestoreSnapshot => snapshots()?.restore,
            Operation::DeleteSnapshot => snapshots()?.delete,
            Operation::Provision => self.provision,
            Operation::Delete => self.delete,
            Operation::Expand => {
                self.expand.ok_or_else(|| Kind::Unsupported.error(format!("plugin {name} cannot grow a volume")))?
            }
        };
        let backend = call.backend().clone();
        let (finished, mut guest) = self.instantiate(
            operation.name(),
            Some(call),
            memory,
            backend.limits,
            deadline,
            async |store, instance| {
                let volume = (Resource::new_borrow(0),);
                let result = if !operation.has_outcome() {
                    let act: OnVolume<()> = instance.get_typed_func(&mut *store, export)?;
                    act.call_async(&mut *store, volume).await?.0.map(|()| None)
                } else {
                    let make: OnVolume<Resource<Outcome>> = instance.get_typed_func(&mut *store, export)?;
                    make.call_async(&mut *store, volume).await?.0.map(Some)
                };
                let table = &mut store.data_mut().table;
                Ok(match result {
                    Ok(Some(outcome)) => Ok(table.delete(outcome)?),
                    Ok(None) => Ok(Outcome::default()),
                    Err(error) => Err(table.delete(error)?),
                })
            },
        );
        finish_trace(&mut guest, error_in(&finished));
        if finished.as_ref().is_err_and(|error| error.cause != Some(Cause::NoMemory)) {
            metrics::count_trap(&backend);
        }
        // A plugin that was stopped cannot say how far it got.
        finished.map_err(|error| Error {
            message: format!("plugin {name} failed in {}: {error}", operation.name()),
            ..error
        })?
    }

    fn can_snapshot(&self) -> bool {
        self.snapshots.is_some()
    }

    fn world(&self) -> [Vec<String>; 2] {
        let component = self.code.component();
        let (kind, engine) = (component.component_type(), component.engine());
        let imports = kind.imports(engine).map(|(name, _)| clip(name, 128)).collect();
        [imports, kind.exports(engine).map(|(name, _)| clip(name, 128)).collect()]
    }

    fn can_answer(&self, question: Question) -> bool {
        self.export_for(question).is_some()
    }

    fn answer(&self, question: Question, call: StoreCall, memory: Allowance) -> Result<Option<Room>> {
        let Some(export) = self.export_for(question) else { return Ok(None) };
        let (finished, mut guest) = self.instantiate(
            question.name(),
            None,
            memory,
            call.backend.limits,
            call.deadline,
            async |store, instance| {
                store.data_mut().store_call = Some(call);
                let result = match question {
                    Question::Capacity => {
                        let measure: OnStore<Resource<Room>> = instance.get_typed_func(&mut *store, export)?;
                        measure.call_async(&mut *store, ()).await?.0.map(Some)
                    }
                    Question::Health => {
                        let check: OnStore<()> = instance.get_typed_func(&mut *store, export)?;
                        check.call_async(&mut *store, ()).await?.0.map(|()| None)
                    }
                };
                let table = &mut store.data_mut().table;
                Ok(match result {
                    Ok(room) => Ok(room.map(|room| table.delete(room)).transpose()?),
                    Err(error) => Err(table.delete(error)?),
                })
            },
        );
        // One that went well, or that the grant has no template for, would push the calls that matter out of the trace.
        if let Some(error) =
            error_in(&finished).filter(|error| ![Kind::Denied, Kind::Unsupported].contains(&error.kind))
        {
            finish_trace(&mut guest, Some(error));
        }
        finished.map_err(|error| Error {
            message: format!("plugin {} cannot tell of its store: {error}", self.name),
            ..error
        })?
    }

    fn can_check(&self) -> bool {
        self.check.is_some()
    }

    fn check_parameters(&self, parameters: Parameters, memory: Allowance, limits: Limits) -> Result<Vec<Refusal>> {
        let Some(export) = self.check else { return Ok(Vec::new()) };
        let deadline = Instant::now() + limits.timeout;
        let (finished, mut guest) =
            self.instantiate("check-parameters", None, memory, limits, deadline, async |store, instance| {
                let check: OnParameters = instance.get_typed_func(&mut *store, export)?;
                let (refused,) = check.call_async(&mut *store, (parameters.into_iter().collect(),)).await?;
                let refusal = |(parameter, message): &(String, String)| Refusal {
                    parameter: clip(parameter, MAX_REFUSAL_BYTES),
                    message: clip(message, MAX_REFUSAL_BYTES),
                };
                Ok(refused.iter().take(MAX_REFUSALS).map(refusal).collect())
            });
        finish_trace(&mut guest, finished.as_ref().err());
        finished.map_err(|error| Error {
            cause: error.cause,
            ..Kind::Failed.error(format!("plugin {} failed in check-parameters: {error}", self.name))
        })
    }
}

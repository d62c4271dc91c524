//! A compiled component, and one call to it. Everything here blocks, and needs a tokio runtime.

use std::time::Instant;

use wasmtime::component::{ComponentExportIndex, Instance, InstancePre, Resource, TypedFunc};
use wasmtime::{Store, Trap};
use wharfinger_storage::config::Limits;
use wharfinger_storage::model::description::Description;
use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::model::text::clip;

use super::code::{Code, Outcome};
use super::engine::Engine;
use super::guest::Guest;
use super::imports::VolumeHandle;
use crate::capabilities::{Call, Operation};
use crate::metrics;

const BACKEND: &str = "wharfinger:plugin/backend@1.0.0";
const EXPANSION: &str = "wharfinger:plugin/expansion@1.0.0";

type OnVolume<T> = TypedFunc<(Resource<VolumeHandle>,), (Result<T, Resource<Error>>,)>;

pub struct Component {
    /// What it calls itself.
    name: String,
    digest: String,
    code: InstancePre<Guest>,
    provision: ComponentExportIndex,
    delete: ComponentExportIndex,
    expand: Option<ComponentExportIndex>,
}

impl Component {
    pub fn compile(engine: &Engine, bytes: &[u8], digest: &str, limits: Limits) -> Result<(Self, Description), String> {
        if bytes.starts_with(b"\0asm\x01\0\0\0") {
            return Err("it is a core module, not a component: build it with `wharfinger plugin build`".into());
        }
        if !bytes.starts_with(b"\0asm") {
            return Err("it is not WebAssembly: copy the plugin again".into());
        }
        let code = engine
            .compile(bytes)
            .map_err(|error| format!("it is incomplete, broken, or built for a newer host ({error:#})"))?;
        let find = |interface: &str, name: &str| {
            let component = code.component();
            component.get_export_index(Some(&component.get_export_index(None, interface)?), name)
        };
        let require = |name: &str| find(BACKEND, name).ok_or(format!("it does not export {name} of {BACKEND}"));
        let describe = require("describe")?;
        let (provision, delete, expand) = (require("provision")?, require("delete")?, find(EXPANSION, "expand"));
        let mut plugin = Self { name: String::new(), digest: digest.into(), code, provision, delete, expand };

        let deadline = Instant::now() + limits.timeout;
        let description = plugin.instantiate(None, limits, deadline, async |store, instance| {
            // Signatures can be checked only on an instance. Better now than at the first delete.
            let _: OnVolume<()> = instance.get_typed_func(&mut *store, plugin.delete)?;
            for export in plugin.expand.iter().chain([&plugin.provision]) {
                let _: OnVolume<Resource<Outcome>> = instance.get_typed_func(&mut *store, export)?;
            }
            let describe = instance.get_typed_func::<(), (Resource<Description>,)>(&mut *store, describe)?;
            let (description,) = describe.call_async(&mut *store, ()).await?;
            Ok(store.data_mut().table.delete(description)?)
        });
        let description = description.map_err(|problem| format!("describe failed: {problem}"))?;
        plugin.name.clone_from(&description.name);
        Ok((plugin, description))
    }

    /// Runs `work` on a fresh instance, and words whatever stopped it.
    fn instantiate<T>(
        &self,
        call: Option<Call>,
        limits: Limits,
        deadline: Instant,
        work: impl AsyncFnOnce(&mut Store<Guest>, Instance) -> wasmtime::Result<T>,
    ) -> Result<T> {
        let mut store = Guest::store(self.code.engine(), &self.digest, call, limits.memory, deadline);
        // The epoch stops running code, and this timer a plugin that sleeps in WASI.
        let finished = tokio::runtime::Handle::current().block_on(tokio::time::timeout_at(deadline.into(), async {
            let instance = self.code.instantiate_async(&mut store).await?;
            work(&mut store, instance).await
        }));
        store.data().output.log(&self.name);
        match finished {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(error)) if error.downcast_ref() != Some(&Trap::Interrupt) => {
                let words = error.root_cause().to_string();
                let hint = if ["handle index", "owned resource"].iter().any(|part| words.contains(part)) {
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
        }
    }
}

impl Code for Component {
    fn can_expand(&self) -> bool {
        self.expand.is_some()
    }

    fn call(&self, call: Call) -> Result<Outcome> {
        let (name, operation, deadline) = (&self.name, call.operation, call.deadline);
        let export = match operation {
            Operation::Provision => self.provision,
            Operation::Delete => self.delete,
            Operation::Expand => {
                self.expand.ok_or_else(|| Kind::Unsupported.error(format!("plugin {name} cannot grow a volume")))?
            }
        };
        let backend = call.backend().clone();
        let finished = self.instantiate(Some(call), backend.limits, deadline, async |store, instance| {
            let volume = (Resource::new_borrow(0),);
            let result = if operation == Operation::Delete {
                let delete: OnVolume<()> = instance.get_typed_func(&mut *store, export)?;
                delete.call_async(&mut *store, volume).await?.0.map(|()| None)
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
        });
        // A plugin that was stopped cannot say how far it got.
        finished.inspect_err(|_| metrics::count_trap(&backend)).map_err(|error| Error {
            message: format!("plugin {name} failed in {}: {error}", operation.name()),
            ..error
        })?
    }
}

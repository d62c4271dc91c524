//! A compiled plugin, and one call to it. Everything here blocks, and needs a tokio runtime.

use std::path::Path;
use std::time::Instant;

use wasmtime::component::{ComponentExportIndex, Instance, InstancePre, Resource, TypedFunc};
use wasmtime::{Store, Trap};
use wharfinger_storage::config::Limits;
use wharfinger_storage::model::description::Description;
use wharfinger_storage::model::error::{Error, Kind, Result};
use wharfinger_storage::model::source::Source;
use wharfinger_storage::model::text::{clip, sha256};
use wharfinger_storage::system::files;

use super::Engine;
use super::guest::Guest;
use super::imports::VolumeHandle;
use crate::capabilities::{Call, Operation};
use crate::metrics;

const MAX_BYTES: u64 = 64 << 20;
const BACKEND: &str = "wharfinger:plugin/backend@1.0.0";
const EXPANSION: &str = "wharfinger:plugin/expansion@1.0.0";

type OnVolume<T> = TypedFunc<(Resource<VolumeHandle>,), (Result<T, Resource<Error>>,)>;

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub bytes: u64,
    pub source: Option<Source>,
    pub needs_node_step: bool,
}

pub struct Plugin {
    pub description: Description,
    pub digest: String,
    code: InstancePre<Guest>,
    provision: ComponentExportIndex,
    delete: ComponentExportIndex,
    expand: Option<ComponentExportIndex>,
}

impl Plugin {
    /// Reads the file once, so that the bytes that are hashed are the bytes that run.
    pub fn load(engine: &Engine, file: &Path, pin: Option<&str>, limits: Limits) -> Result<Self, String> {
        let load = || {
            let bytes = files::read_capped(file, MAX_BYTES).map_err(|error| error.to_string())?;
            let digest = sha256(&bytes);
            if let Some(pin) = pin.filter(|pin| *pin != digest) {
                return Err(format!("its sha256 is {digest}, but the config pins {pin}: replace the file or the pin"));
            }
            Self::compile(engine, &bytes, digest, limits)
        };
        load().map_err(|problem| format!("cannot load {}: {}", file.display(), clip(&problem, 600)))
    }

    fn compile(engine: &Engine, bytes: &[u8], digest: String, limits: Limits) -> Result<Self, String> {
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
        let mut plugin = Self { description: Description::default(), digest, code, provision, delete, expand };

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
        plugin.description = description.map_err(|problem| format!("describe failed: {problem}"))?;
        Ok(plugin)
    }

    pub fn can_expand(&self) -> bool {
        self.expand.is_some()
    }

    /// A delete gives an empty outcome.
    pub(super) fn call(&self, operation: Operation, call: Call, limits: Limits, deadline: Instant) -> Result<Outcome> {
        let name = &self.description.name;
        let export = match operation {
            Operation::Provision => self.provision,
            Operation::Delete => self.delete,
            Operation::Expand => {
                self.expand.ok_or_else(|| Kind::Unsupported.error(format!("plugin {name} cannot grow a volume")))?
            }
        };
        let backend = call.backend().clone();
        let finished = self.instantiate(Some(call), limits, deadline, async |store, instance| {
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
        finished
            .inspect_err(|_| metrics::count_trap(&backend))
            .map_err(|problem| Kind::Retry.error(format!("plugin {name} failed in {}: {problem}", operation.name())))?
    }

    /// Runs `work` on a fresh instance, and words whatever stopped it.
    fn instantiate<T>(
        &self,
        call: Option<Call>,
        limits: Limits,
        deadline: Instant,
        work: impl AsyncFnOnce(&mut Store<Guest>, Instance) -> wasmtime::Result<T>,
    ) -> Result<T, String> {
        let mut store = Guest::store(self.code.engine(), &self.digest, call, limits.memory, deadline);
        // The epoch stops running code, and this timer a plugin that sleeps in WASI.
        let finished = tokio::runtime::Handle::current().block_on(tokio::time::timeout_at(deadline.into(), async {
            let instance = self.code.instantiate_async(&mut store).await?;
            work(&mut store, instance).await
        }));
        store.data().output.log(&self.description.name);
        match finished {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(error)) if error.downcast_ref() != Some(&Trap::Interrupt) => {
                let cause = error.root_cause().to_string();
                let hint = if ["handle index", "owned resource"].iter().any(|words| cause.contains(words)) {
                    ": a handle is good only in the call that was given it"
                } else {
                    ""
                };
                Err(clip(&cause, 500) + hint)
            }
            _ => Err(format!("it ran past its deadline of {:?} (limits.timeout)", limits.timeout)),
        }
    }
}

//! A CSI driver that has every capability, and does as it is told unless the test gives it a reply.

/// A CSI driver's controller. Needs the `csi` grant.
pub mod csi {
    use crate::fake::state::Operation::{self, Delete, Expand, Provision};
    use crate::fake::state::{Result, State, host_call};
    use crate::fake::types::{Settings, Source};

    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
    pub enum AccessMode {
        SingleNodeWriter,
        SingleNodeReaderOnly,
        MultiNodeReaderOnly,
        MultiNodeSingleWriter,
        MultiNodeMultiWriter,
        SingleNodeSingleWriter,
        SingleNodeMultiWriter,
    }

    #[derive(Debug, Default)]
    pub struct Request(Settings);

    impl Request {
        pub fn new() -> Self {
            Self::default()
        }

        pub fn set_parameter(&self, name: &str, value: &str) {
            self.0.set(&format!("parameter {name}"), value);
        }

        pub fn add_capability(&self, mode: AccessMode) {
            self.0.set(&format!("capability {mode:?}"), true);
        }

        pub fn set_fs_type(&self, name: &str) {
            self.0.set("fs-type", name);
        }

        pub fn set_read_only(&self) {
            self.0.set("read-only", true);
        }
    }

    #[derive(Debug, Default)]
    pub struct Reply {
        code: u32,
        message: String,
        size: u64,
        has_source: bool,
    }

    impl Reply {
        pub fn code(&self) -> u32 {
            self.code
        }

        pub fn message(&self) -> String {
            self.message.clone()
        }

        pub fn size(&self) -> u64 {
            self.size
        }

        pub fn source(&self) -> Option<Source> {
            self.has_source.then_some(Source("csi"))
        }

        pub fn needs_node_step(&self) -> bool {
            false
        }
    }

    fn send(call: &str, operation: Operation, act: impl FnOnce(&mut State)) -> Result<Reply> {
        host_call(call, &[operation], |state| {
            if let Some(reply) = state.replies.get(call).filter(|reply| reply.has_failed) {
                return Ok(Reply { code: reply.status.unsigned_abs(), message: reply.stderr(), ..Reply::default() });
            }
            act(state);
            Ok(Reply { size: state.size, has_source: operation == Provision, ..Reply::default() })
        })
    }

    pub fn has_capability(number: u32) -> Result<bool> {
        let call = format!("csi.has-capability {number}");
        host_call(&call, &[], |state| Ok(state.printed(&call).is_none_or(|answer| answer == "true")))
    }

    pub fn create_volume(request: &Request) -> Result<Reply> {
        send("csi.create-volume", Provision, |state| {
            request.0.apply(state);
            state.storage.is_made = true;
            state.storage.size = Some(state.size);
        })
    }

    pub fn expand_volume(_: Option<AccessMode>) -> Result<Reply> {
        send("csi.expand-volume", Expand, |state| state.storage.size = Some(state.size))
    }

    pub fn delete_volume() -> Result<Reply> {
        send("csi.delete-volume", Delete, |state| state.storage = Default::default())
    }
}

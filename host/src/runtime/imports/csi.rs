//! The import for a CSI driver.

use wasmtime::Result;
use wasmtime::component::Resource;
use wharfinger_storage::model::csi::Ask;
use wharfinger_storage::model::error::{Error, Kind};
use wharfinger_storage::model::source::Source;
use wharfinger_storage::stores::csi::calls::Reply;

use super::answer::Answer;
use super::bindings::wit;
use super::bindings::wit::csi::AccessMode;
use crate::capabilities::{Call, csi};
use crate::runtime::audit::HostCall::{self, Changes, Reads};
use crate::runtime::guest::Guest;

/// The WIT lists the modes in the spec's order, which starts at 1.
fn number(mode: AccessMode) -> i32 {
    mode as i32 + 1
}

impl Guest {
    /// To the audit, a call that the driver failed has failed.
    fn forward(
        &mut self,
        name: HostCall,
        capability: impl FnOnce(&mut Call) -> Result<Reply, Error>,
    ) -> Answer<Resource<Reply>> {
        let reply =
            self.audited(name, capability, |reply| (reply.code != 0).then(|| Kind::Failed.error(&reply.message)))?;
        self.count_copy(reply.as_ref().ok().and_then(|reply| reply.source.as_ref()))?;
        self.hand_over(reply)
    }
}

impl wit::csi::Host for Guest {
    fn has_capability(&mut self, number: u32) -> Answer<bool> {
        self.answer(Reads("csi.has-capability"), |call| csi::has_capability(call, number))
    }

    fn create_volume(&mut self, request: Resource<Ask>) -> Answer<Resource<Reply>> {
        let ask = self.table.get(&request)?.clone();
        self.forward(Changes("csi.create-volume"), |call| csi::create(call, ask))
    }

    fn expand_volume(&mut self, mode: Option<AccessMode>) -> Answer<Resource<Reply>> {
        self.forward(Changes("csi.expand-volume"), |call| csi::expand(call, mode.map(number)))
    }

    fn delete_volume(&mut self) -> Answer<Resource<Reply>> {
        self.forward(Changes("csi.delete-volume"), csi::delete)
    }
}

impl wit::csi::HostRequest for Guest {
    fn new(&mut self) -> Result<Resource<Ask>> {
        Ok(self.table.push(Ask::default())?)
    }

    fn set_parameter(&mut self, this: Resource<Ask>, name: String, value: String) -> Result<()> {
        let (name, value) = (self.keep(name)?, self.keep(value)?);
        self.table.get_mut(&this)?.parameters.insert(name, value);
        Ok(())
    }

    fn add_capability(&mut self, this: Resource<Ask>, mode: AccessMode) -> Result<()> {
        let modes = &mut self.table.get_mut(&this)?.modes;
        modes.extend(Some(number(mode)).filter(|mode| !modes.contains(mode)));
        Ok(())
    }

    fn set_fs_type(&mut self, this: Resource<Ask>, name: String) -> Result<()> {
        self.table.get_mut(&this)?.fs_type = self.keep(name)?;
        Ok(())
    }

    fn set_read_only(&mut self, this: Resource<Ask>) -> Result<()> {
        self.table.get_mut(&this)?.read_only = true;
        Ok(())
    }

    fn drop(&mut self, this: Resource<Ask>) -> Result<()> {
        self.discard(this)
    }
}

impl wit::csi::HostReply for Guest {
    fn code(&mut self, this: Resource<Reply>) -> Result<u32> {
        Ok(self.table.get(&this)?.code.cast_unsigned())
    }

    fn message(&mut self, this: Resource<Reply>) -> Result<String> {
        Ok(self.table.get(&this)?.message.clone())
    }

    fn size(&mut self, this: Resource<Reply>) -> Result<u64> {
        Ok(self.table.get(&this)?.bytes)
    }

    fn source(&mut self, this: Resource<Reply>) -> Result<Option<Resource<Source>>> {
        let source = self.table.get(&this)?.source.clone();
        self.count_copy(source.as_ref())?;
        Ok(source.map(|source| self.table.push(source)).transpose()?)
    }

    fn needs_node_step(&mut self, this: Resource<Reply>) -> Result<bool> {
        Ok(self.table.get(&this)?.needs_node_step)
    }

    fn drop(&mut self, this: Resource<Reply>) -> Result<()> {
        self.discard(this)
    }
}

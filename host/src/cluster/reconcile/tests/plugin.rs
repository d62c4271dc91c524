//! A plugin for the fake store, in native code.

use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::source::Source;
use wharfinger_storage::stores::fake;

use crate::capabilities::{Call, Operation};
use crate::runtime::{Allowance, Code, Outcome};

/// How the plugin behaves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Conduct {
    Good,
    /// With this kind of error, once it has made the storage.
    FailsLate(Kind),
    MakesNothing,
    NeverGivesUp,
}

impl Code for Conduct {
    fn can_expand(&self) -> bool {
        true
    }

    fn call(&self, mut call: Call, _: Allowance) -> Result<Outcome> {
        let bytes = call.size.least;
        let path = format!("/fake/{}", call.volume().mark()?.volume);
        match (call.operation, self) {
            (Operation::Provision, Self::MakesNothing) | (Operation::Delete, Self::NeverGivesUp) => {}
            (Operation::Provision, Self::FailsLate(kind)) => {
                fake::create(call.volume(), bytes)?;
                return Err(kind.error("the plugin failed"));
            }
            (Operation::Provision, _) => fake::create(call.volume(), bytes)?,
            (Operation::Expand, _) => fake::grow(call.volume(), bytes)?,
            (Operation::Delete, _) => fake::give_up(call.volume())?,
            (Operation::TakeSnapshot | Operation::RestoreSnapshot | Operation::DeleteSnapshot, _) => {
                unreachable!("it exports no snapshots")
            }
        }
        Ok(Outcome { bytes, source: Some(Source::Local { path }), needs_node_step: false })
    }
}

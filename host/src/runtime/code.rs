//! What the host can ask of a plugin's code.

use wharfinger_storage::config::Limits;
use wharfinger_storage::model::error::Result;
use wharfinger_storage::model::request::Parameters;
use wharfinger_storage::model::source::Source;

use super::memory::Allowance;
use crate::capabilities::{Call, StoreCall};

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub bytes: u64,
    pub source: Option<Source>,
    pub needs_node_step: bool,
}

/// A parameter that a plugin would refuse whatever the claim.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub parameter: String,
    pub message: String,
}

/// What a plugin may be asked about its store.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Question {
    Capacity,
    Health,
}

impl Question {
    /// Of the function that answers it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Capacity => "measure",
            Self::Health => "check",
        }
    }
}

/// In bytes.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub free: u64,
    pub total: u64,
}

pub trait Code: Send + Sync {
    fn can_expand(&self) -> bool;

    fn can_snapshot(&self) -> bool {
        false
    }

    /// Blocks, and needs a tokio runtime. An operation with no outcome gives an empty one.
    fn call(&self, call: Call, memory: Allowance) -> Result<Outcome>;

    /// What it imports and what it exports, each in full.
    fn world(&self) -> [Vec<String>; 2] {
        Default::default()
    }

    fn can_answer(&self, _: Question) -> bool {
        false
    }

    /// Blocks, and needs a tokio runtime. Only `Capacity` gives a room.
    fn answer(&self, _: Question, _: StoreCall, _: Allowance) -> Result<Option<Room>> {
        Ok(None)
    }

    fn can_check(&self) -> bool {
        false
    }

    /// Blocks, and needs a tokio runtime.
    fn check_parameters(&self, _: Parameters, _: Allowance, _: Limits) -> Result<Vec<Refusal>> {
        Ok(Vec::new())
    }
}

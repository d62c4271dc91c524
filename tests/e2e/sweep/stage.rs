//! What the sweep needs of a backend, and what it asks of one.

use std::collections::BTreeMap;

use serde_json::json;

use crate::world::*;

/// A volume's size in MiB, when it is made and once it has grown.
pub const SMALL: u64 = 16;
pub const GROWN: u64 = 32;

/// One backend, as the sweep sees it.
pub trait Stage {
    fn world(&self) -> &World;
    /// At log level debug, with these faults.
    fn start(&mut self, faults: &str);
    fn kill(&mut self);
    fn log(&self) -> String;
    /// For each volume that has storage, a mark or anything else: whether it is whole and published.
    fn stored(&self) -> BTreeMap<String, bool>;
    /// Writes each volume's name into its storage.
    fn put_markers(&self, claims: &[&Claim]);
    /// What each volume holds in its marker's place.
    fn markers(&self, claims: &[&Claim]) -> Vec<String>;
    /// In bytes.
    fn sizes(&self, claims: &[&Claim]) -> Vec<u64>;

    fn is_swept(&self, _effect: &str) -> bool {
        true
    }

    fn strikes(&self) -> Vec<Strike> {
        Strike::ALL.to_vec()
    }
}

#[derive(Clone, Copy)]
pub struct Strike {
    /// `before`, `after` or `lost`, as host/storage/src/fault.rs reads it.
    pub how: &'static str,
    /// Whether the claim is deleted while the host is down.
    pub is_deleted: bool,
}

impl Strike {
    pub const ALL: [Self; 6] = [
        Self { how: "before", is_deleted: false },
        Self { how: "before", is_deleted: true },
        Self { how: "after", is_deleted: false },
        Self { how: "after", is_deleted: true },
        Self { how: "lost", is_deleted: false },
        Self { how: "lost", is_deleted: true },
    ];
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Provision,
    Expand,
    Delete,
}

impl Operation {
    pub fn order(self, world: &World, claim: &Claim) {
        match self {
            // To make the claim was the order.
            Self::Provision => {}
            Self::Expand => claim.resize(&format!("{GROWN}Mi")),
            Self::Delete => drop(API.delete(&world.claims(), &claim.name).unwrap()),
        }
    }
}

pub fn new_claim(world: &World, name: &str) -> Claim {
    world.claim_with(name, json!({ "spec": { "resources": { "requests": { "storage": format!("{SMALL}Mi") } } } }))
}

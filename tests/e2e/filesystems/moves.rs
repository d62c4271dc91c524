//! Moves and clones where a node is full.

use std::fs;

use serde_json::json;

use super::{EXT4, Mounted};
use crate::moves::rig::*;
use crate::world::*;

#[test]
fn a_full_node_has_its_clones_made_elsewhere_and_takes_no_move() {
    let world = World::new("local");
    let _mounted = Mounted::as_root_of(&world, EXT4);
    let pair = Pair::of(world, json!({}));
    let (world, source) = (&pair.world, pair.claim_with_data("source"));
    fs::write(pair.old.root.join(&source.volume).join("large"), vec![1; 16 << 20]).unwrap();

    let clone = world.clone_of(&source, "clone", json!({}));
    assert_eq!(node_of(&clone), pair.new.name);
    assert_eq!(fs::read(pair.new.root.join(&clone.volume).join("large")).unwrap(), vec![1; 16 << 20]);

    assert_fails(order(world, &clone, &pair.old.name, "--wait --delete-source"), "there is no room for 16.0Mi");
    assert_eq!(node_of(&clone), pair.new.name);
    assert_eq!(pair.new.data(&clone).unwrap(), "precious");
    source.reclaim();
    pair.old.wait_until_clean();
}

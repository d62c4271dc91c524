//! What the commands and the Warnings say is true, and can be followed.

mod capacity;
mod sizes;
mod status;
mod ways_out;

use std::process::Command;

use wharfinger_tests::{built, saw};

use crate::world::*;

/// Like [`World::cli`], for a command that succeeds, with its stderr after its stdout.
fn all_output(world: &World, line: &str) -> String {
    let mut command = Command::new(built("wharfinger"));
    command.args(line.split(' ')).args(["-n", &world.name]).env("KUBECONFIG", PLANE.admin_kubeconfig());
    let output = command.output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    saw(|| said.clone());
    assert!(output.status.success(), "{said}");
    said
}

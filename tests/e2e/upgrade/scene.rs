//! The work that a host leaves undone when it is stopped for an upgrade.

use wharfinger_tests::{Host, eventually};

use crate::world::*;

/// Kills the host, and leaves three more volumes:
///
/// - `unfinished` has storage and no PV, and its claim waits;
/// - `abandoned` has storage and no PV, and its claim is gone;
/// - `released` has a PV, and its claim is gone.
pub fn stop_in_the_middle_of_work(world: &World, host: Host) {
    let released = world.claim("released");
    released.bound();
    eventually("no intent is left", || crate::csi::rig::intents(world).is_empty());
    drop(host);
    world.free_lease();

    let unfinished = world.claim("unfinished");
    let abandoned = world.claim("abandoned");
    let faults = format!("{}=create-the-PV#1:before,{}=create-the-PV#1:before", unfinished.volume, abandoned.volume);
    let kubeconfig = PLANE.host_kubeconfig();
    let host = Host::start_with_faults(&kubeconfig, &world.config_file(), &world.name, &[], Some(&faults)).unwrap();
    wait_for_log(&host, &format!("struck {}", unfinished.volume));
    wait_for_log(&host, &format!("struck {}", abandoned.volume));
    drop(host);
    abandoned.delete();
    released.delete();
}

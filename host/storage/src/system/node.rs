//! Lets a host in a privileged pod work on its node, with the node's own tools.

use std::fs::File;
use std::io;

use nix::sched::{CloneFlags, setns, unshare};

/// Without IPC lvcreate hangs. Without the network, exportfs does nothing and a portal listens in the pod.
/// Without the host name, from which lvm may take its system ID, the node's own volume groups look foreign.
const NAMESPACES: [(&str, CloneFlags); 4] = [
    ("ipc", CloneFlags::CLONE_NEWIPC),
    ("uts", CloneFlags::CLONE_NEWUTS),
    ("net", CloneFlags::CLONE_NEWNET),
    ("mnt", CloneFlags::CLONE_NEWNS),
];

/// Runs `work`, and every thread and process that it starts, in the namespaces of process 1. The main
/// thread stays behind, so `/proc/self/root` is still the container, and so is where `kubectl exec` lands.
pub fn inside<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    let enter = || {
        if std::process::id() == 1 || std::fs::read_link("/proc/1/ns/mnt")? == std::fs::read_link("/proc/self/ns/mnt")?
        {
            return Err(io::Error::other("process 1 is not the node's"));
        }
        unshare(CloneFlags::CLONE_FS)?;
        for (name, kind) in NAMESPACES {
            setns(File::open(format!("/proc/1/ns/{name}"))?, kind)?;
        }
        Ok(work())
    };
    std::thread::scope(|scope| scope.spawn(enter).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

//! Has systemd stop the pods that use this node's own servers before it stops those servers. Left to itself it lets
//! pods run to the very end, and then hangs on their mounts.

use std::sync::{Mutex, PoisonError};

use tracing::warn;

use crate::config::grants::Grants;
use crate::health::Finding;
use crate::model::error::{IoResult, Result};
use crate::system::lock::node_folder;
use crate::system::{command, files};

const UNIT: &str = "wharfinger-shutdown.service";
const SCRIPT: &str = "stop-clients.sh";
/// What is started after a unit is stopped before it. Units that the node lacks do no harm.
const PROPERTIES: [&str; 6] = [
    "Type=oneshot",
    "RemainAfterExit=yes",
    "After=nfs-server.service nfs-mountd.service rtslib-fb-targetctl.service target.service iscsid.service \
     open-iscsi.service iscsi.service iscsi-shutdown.service blk-availability.service network.target \
     network-online.target local-fs.target remote-fs.target",
    "Before=kubelet.service k3s.service k3s-agent.service rke2-server.service rke2-agent.service k0sworker.service \
     k0scontroller.service snap.microk8s.daemon-kubelite.service",
    "ExecStop=/bin/sh /run/wharfinger/stop-clients.sh",
    "TimeoutStopSec=120",
];

static IS_ORDERED: Mutex<bool> = Mutex::new(false);

pub(crate) fn is_needed(grants: &Grants) -> bool {
    grants.iscsi.is_some() || grants.kernel_nfs().is_some()
}

pub fn has_systemd() -> bool {
    std::path::Path::new("/run/systemd/system").is_dir()
}

fn has_unit() -> Result<bool> {
    Ok(command::run(&["systemctl", "show", "--property=LoadState", "--value", UNIT], None)?.trim() == "loaded")
}

/// The unit is transient, so it needs no reload of systemd, and leaves nothing on the node's disk.
pub(crate) fn ensure_order(grants: &Grants) {
    if !is_needed(grants) || !has_systemd() {
        return;
    }
    let mut is_ordered = IS_ORDERED.lock().unwrap_or_else(PoisonError::into_inner);
    if !*is_ordered {
        *is_ordered = install()
            .inspect_err(|error| warn!("a reboot of this node may hang unless it is drained: {error}"))
            .is_ok();
    }
}

fn install() -> Result<()> {
    let write = || files::replace(&node_folder()?, SCRIPT, include_bytes!("stop-clients.sh"));
    write().during(format_args!("write {SCRIPT}"))?;
    if has_unit()? {
        return Ok(());
    }
    let mut argv = vec!["systemd-run", "--no-block", "--collect", "--unit", UNIT];
    argv.extend(["--description", "Stop the pods that use this node's own Wharfinger volumes"]);
    argv.extend(PROPERTIES.iter().flat_map(|property| ["--property", property]));
    argv.push("/bin/true");
    command::run(&argv, None).map(drop)
}

pub(crate) fn advice() -> Finding {
    let lack = if has_systemd() {
        format!("{UNIT} is not there, so a reboot may hang: start the host, which makes it")
    } else {
        "this node has no systemd to stop its pods before its iSCSI and NFS servers: drain it before a reboot".into()
    };
    Finding::unless("pods stop before the servers at shutdown", has_systemd() && has_unit() == Ok(true), lack)
}

//! Keeps a socket for each driver where kubelet looks for them.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::UnixListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, debug, info_span, warn};
use wharfinger_storage::config::KubeletRoot;
use wharfinger_storage::model::error::{IoResult, Kind, Result};
use wharfinger_storage::model::text::sha256;
use wharfinger_storage::system::lock::{self, Lock};

use super::service;
use super::state::Driver;
use crate::backend::Plan;
use crate::cluster::context::Context;

const POLL: Duration = Duration::from_secs(1);
/// The kernel's limit.
const MAX_PATH_BYTES: usize = 107;
/// kubelet sends the socket's path, percent-encoded, as the `:authority` of its registration calls. HTTP/2 allows a
/// `%` there only before an `@`.
const SUFFIX: &str = "@reg.sock";

pub fn path_of(root: &KubeletRoot, driver: &str) -> Result<PathBuf> {
    Ok(path_in(&root.registry()?, driver))
}

fn path_in(registry: &Path, driver: &str) -> PathBuf {
    let whole = registry.join(format!("{driver}{SUFFIX}"));
    if whole.as_os_str().len() <= MAX_PATH_BYTES {
        whole
    } else {
        registry.join(format!("{:.16}{SUFFIX}", sha256(driver)))
    }
}

pub async fn serve_for_ever(context: Arc<Context>, mut plans: watch::Receiver<Plan>) {
    let mut running = BTreeMap::new();
    loop {
        let Plan { drivers, kubelet_root, .. } = plans.borrow_and_update().clone();
        running.retain(|name, (root, _)| drivers.contains(name) && *root == kubelet_root);
        for name in drivers {
            running.entry(name.clone()).or_insert_with(|| {
                let span = info_span!("driver", name);
                let driver =
                    Driver { name, context: context.clone(), plans: plans.clone(), registration: Default::default() };
                let task = context.vitals.guard("CSI driver", keep_socket(driver.into(), kubelet_root.clone()));
                (kubelet_root.clone(), AbortOnDropHandle::new(tokio::spawn(task.instrument(span))))
            });
        }
        if plans.changed().await.is_err() {
            return;
        }
    }
}

async fn keep_socket(driver: Arc<Driver>, root: KubeletRoot) {
    let mut last = None;
    loop {
        let Err(error) = listen(&driver, &root).await;
        driver.registration.send_replace(None);
        if last.as_ref() != Some(&error) {
            warn!("no pod on this node can mount the driver's volumes: {error}");
        }
        last = Some(error);
        sleep(POLL).await;
    }
}

async fn listen(driver: &Arc<Driver>, root: &KubeletRoot) -> Result<Infallible> {
    let socket = Socket::bind(path_of(root, &driver.name)?)?;
    let (server, mut connections) = (Arc::new(service::server(driver.clone())), JoinSet::new());
    loop {
        tokio::select! {
            accepted = socket.listener.accept() => {
                let (connection, _) = accepted.during("accept a call")?;
                connections.spawn(server.clone().serve(connection));
            }
            Some(ended) = connections.join_next() => if let Ok(Err(error)) = ended {
                debug!("a connection broke: {error}");
            },
            () = sleep(POLL) => if !socket.is_in_place() {
                return Err(Kind::Retry.error(format!("{} was removed, and will be made again", socket.path.display())));
            },
        }
    }
}

/// Its file goes with it, which tells kubelet that the driver has gone.
struct Socket {
    path: PathBuf,
    listener: UnixListener,
    inode: u64,
    /// Another host on this node, or this one's next pod, must not take the socket away.
    _lock: Lock,
}

impl Socket {
    fn bind(path: PathBuf) -> Result<Self> {
        let name = path.display().to_string();
        let lock = lock::node_folder()
            .and_then(|folder| Lock::try_take(&folder, &name))
            .during(format_args!("lock {name}"))?;
        let lock =
            lock.ok_or_else(|| Kind::Busy.error(format!("another host serves {name}, and this one stands by")))?;
        let bind = || {
            fs::remove_file(&path).if_found()?;
            let listener = UnixListener::bind(&path)?;
            fs::set_permissions(&path, Permissions::from_mode(0o600))?;
            std::io::Result::Ok((listener, fs::metadata(&path)?.ino()))
        };
        let (listener, inode) = bind().during(format_args!("listen on {name}"))?;
        Ok(Self { path, listener, inode, _lock: lock })
    }

    fn is_in_place(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|found| found.ino() == self.inode)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_name_fits_below_the_longest_usual_root() {
        let registry = Path::new("/var/snap/microk8s/common/var/lib/kubelet/plugins_registry");
        assert_eq!(path_in(registry, "local.wharfinger.dev"), registry.join("local.wharfinger.dev@reg.sock"));
        let [first, second] = ["a", "b"].map(|end| path_in(registry, &format!("{}{end}", "a".repeat(62))));
        assert!(first != second && first.as_os_str().len() <= MAX_PATH_BYTES);
    }
}

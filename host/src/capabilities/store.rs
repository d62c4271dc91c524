//! Where a backend's volumes and their marks lie: a root, some volume groups, or a CSI driver.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use super::doctor::{self, Finding};
use super::sweep::{self, Chaps, Listed};
use super::volume::Backing;
use super::{LockedVolume, Volume, csi};
use crate::config::grants::Grants;
use crate::config::{BackendConfig, Limits};
use crate::model::error::{IoResult, Kind, Result};
use crate::model::fence::Fence;
use crate::model::mark::Mark;
use crate::system::csi::Driver;
use crate::system::lvm::{self, Lvm};
use crate::system::root::Root;

/// How long the storage may take over a small step before it counts as hung.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Store {
    /// The root's path, the groups' names, or the driver's socket.
    pub name: String,
    medium: Medium,
    /// A thread that hangs on a dead NAS cannot be stopped, so each store gets only so many.
    threads: Arc<Semaphore>,
}

#[derive(Clone)]
enum Medium {
    Root,
    /// A root that holds only marks, of what commands make.
    State,
    Groups(Arc<Lvm>),
    Driver(Arc<csi::Connection>),
}

impl PartialEq for Store {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && std::mem::discriminant(&self.medium) == std::mem::discriminant(&other.medium)
    }
}

/// How a backend's storage stands.
pub struct StoreHealth {
    /// The root's id, the UUIDs of the groups that are visible, or the driver's name. Empty for a blank root.
    pub ids: Result<Vec<String>>,
    /// The largest volume that might fit.
    pub room: u64,
    pub pools: Vec<Pool>,
    pub findings: Vec<Finding>,
}

/// A root's filesystem, a volume group or a thin pool.
#[derive(Clone)]
pub struct Pool {
    pub name: String,
    pub free: u64,
    pub bytes: u64,
}

/// The terms on which a store is opened.
#[derive(Clone)]
pub struct Access {
    /// What a survey found. Absence counts nowhere else.
    pub ids: Vec<String>,
    pub backend: Arc<BackendConfig>,
    pub fence: Fence,
}

impl Store {
    pub fn granted(grants: &Grants) -> Option<Self> {
        let (name, medium) = match grants {
            Grants { dirs: Some(dirs), .. } => (dirs.root.clone(), Medium::Root),
            Grants { lvm: Some(lvm), .. } => {
                (format!("volume group {}", lvm.groups.join(", ")), Medium::Groups(Lvm::new(&lvm.groups).into()))
            }
            Grants { commands: Some(commands), .. } => (commands.state.clone(), Medium::State),
            Grants { csi: Some(csi), .. } => {
                (format!("the CSI driver at {}", csi.socket), Medium::Driver(csi::Connection::new(&csi.socket).into()))
            }
            _ => return None,
        };
        Some(Self { name, medium, threads: Arc::new(Semaphore::new(Limits::MAX_CONCURRENCY + 1)) })
    }

    /// Whether a missing store can leave a look-alike in its place, as a missing mount does.
    pub fn can_be_mistaken(&self) -> bool {
        matches!(self.medium, Medium::Root | Medium::State)
    }

    /// Changes nothing.
    pub async fn survey(&self, backend: &Arc<BackendConfig>) -> StoreHealth {
        let lvm = match &self.medium {
            Medium::Root | Medium::State => None,
            Medium::Groups(lvm) => Some(lvm.clone()),
            Medium::Driver(connection) => {
                let ids = connection.socket.driver().await.map(|driver| vec![driver.name.clone()]);
                return StoreHealth {
                    findings: vec![Finding::new(&self.name, ids.clone().map(drop))],
                    ids,
                    room: 0,
                    pools: Vec::new(),
                };
            }
        };
        let backend = backend.clone();
        let survey = self.run(PATIENCE, move || Ok(doctor::survey(&backend.grants, lvm.as_deref()))).await;
        survey.unwrap_or_else(|error| StoreHealth {
            findings: vec![Finding::new(&self.name, Err(error.clone()))],
            ids: Err(error),
            room: 0,
            pools: Vec::new(),
        })
    }

    /// Gives a blank root an id, and returns that.
    pub async fn initialise(&self) -> Result<String> {
        let (path, is_ours) = (self.name.clone(), matches!(self.medium, Medium::State));
        self.run(PATIENCE, move || {
            if is_ours {
                std::fs::create_dir_all(&path).during(format_args!("make {path}"))?;
            }
            Root::initialise(&path)?;
            Root::open(&path)?.map(|root| root.id).ok_or_else(|| Kind::Retry.error(format!("{path} lost its new id")))
        })
        .await
    }

    /// Lists this cluster's volumes of this backend, and puts back what has drifted.
    pub async fn sweep(&self, access: Access, cluster: String, chaps: Chaps) -> Result<Vec<Listed>> {
        let store = self.clone();
        self.run(PATIENCE * 10, move || match &store.medium {
            Medium::Root => sweep::root(&store.open_root(&access)?, &access, &cluster),
            Medium::State => sweep::state(|| store.open_root(&access), &access, &cluster, &chaps),
            Medium::Groups(lvm) => sweep::groups(lvm, &access, &cluster, &chaps),
            Medium::Driver(_) => Ok(Vec::new()),
        })
        .await
    }

    /// The marks of this backend's volumes that `is_wanted` picks, whichever cluster's. An archive's is `kept`.
    pub async fn marks(&self, access: Access, is_wanted: impl Fn(&Mark) -> bool + Send + 'static) -> Result<Vec<Mark>> {
        self.read_marks(access, Lvm::report, is_wanted).await
    }

    /// Like [`Self::marks`], just after a survey, whose run of lvm it does not repeat.
    pub async fn surveyed_marks(
        &self,
        access: Access,
        is_wanted: impl Fn(&Mark) -> bool + Send + 'static,
    ) -> Result<Vec<Mark>> {
        self.read_marks(access, Lvm::last_report, is_wanted).await
    }

    async fn read_marks(
        &self,
        access: Access,
        report: fn(&Lvm) -> Result<Arc<lvm::Report>>,
        is_wanted: impl Fn(&Mark) -> bool + Send + 'static,
    ) -> Result<Vec<Mark>> {
        let store = self.clone();
        self.run(PATIENCE * 10, move || match &store.medium {
            Medium::Driver(_) => Ok(Vec::new()),
            // A blank root has never held a volume.
            _ if access.ids.is_empty() => Ok(Vec::new()),
            Medium::Root | Medium::State => {
                Ok(sweep::in_root(&store.open_root(&access)?, &access)?.filter(is_wanted).collect())
            }
            Medium::Groups(lvm) => Ok(sweep::marked(&*report(lvm)?, &access)?
                .into_iter()
                .map(|(_, mark)| mark)
                .filter(is_wanted)
                .collect()),
        })
        .await
    }

    /// Locks a volume, and reads its mark.
    pub async fn lock_volume(&self, access: Access, volume: &str) -> Result<LockedVolume> {
        if let Medium::Driver(connection) = &self.medium {
            let record = connection.lock_volume(self.driver(&access.ids).await?, volume)?;
            return Ok(LockedVolume::new(self.clone(), Volume::load(Backing::Csi(record.into()), access)?));
        }
        let (store, name) = (self.clone(), volume.to_string());
        let load = move || {
            let record = match &store.medium {
                Medium::Groups(lvm) => {
                    Backing::Lv(lvm::LockedLv::lock_volume(lvm.clone(), &access.ids, &name, None)?.into())
                }
                Medium::State => Backing::Made(store.open_root(&access)?.lock_volume(&name)?),
                _ => Backing::Dir(store.open_root(&access)?.lock_volume(&name)?),
            };
            Volume::load(record, access)
        };
        Ok(LockedVolume::new(self.clone(), self.run(PATIENCE, load).await?))
    }

    /// The CSI driver, provided that it still is the one that a survey found.
    pub async fn driver(&self, ids: &[String]) -> Result<Arc<Driver>> {
        let Medium::Driver(connection) = &self.medium else {
            return Err(Kind::Failed.error("the store is no CSI driver"));
        };
        let driver = Some(connection.socket.driver().await?).filter(|driver| ids.contains(&driver.name));
        driver.ok_or_else(|| Kind::Retry.error(format!("{} is no longer {}", self.name, ids.concat())))
    }

    fn open_root(&self, Access { ids, .. }: &Access) -> Result<Root> {
        let root = Root::open(&self.name)?.filter(|root| ids.contains(&root.id));
        root.ok_or_else(|| {
            Kind::Retry.error(format!("{} no longer holds store {}: mount it again", self.name, ids.concat()))
        })
    }

    /// Runs `work` on a thread of its own, which goes on if the wait is given up.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        patience: Duration,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let finished = tokio::time::timeout(patience, async {
            let permit = self.threads.clone().acquire_owned().await;
            let span = tracing::Span::current();
            tokio::task::spawn_blocking(move || {
                let _held = (permit, span.enter());
                work()
            })
            .await
        });
        match finished.await {
            Ok(Ok(result)) => result,
            Ok(Err(error)) => Err(Kind::Retry.error(format!("the work was cut short: {error}"))),
            Err(_) => Err(Kind::Retry.error(format!("{} does not answer: check its disk or its mount", self.name))),
        }
    }
}

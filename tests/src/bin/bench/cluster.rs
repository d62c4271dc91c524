//! A control plane of its own for each run, and the load that is put on it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::api::{WatchEvent, WatchParams};
use kube::config::Kubeconfig;
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use wharfinger_tests::snapshot_controller::define_snapshots;
use wharfinger_tests::{Api, ControlPlane, Daemon, built, register_node, repository};

use crate::process::Process;

pub const LOCAL: &str = "local.wharfinger.dev";

/// Runs the release's host, with the allocator's setting that the image and the systemd unit give it.
pub fn host_command(node: &str, config: &Path) -> Command {
    let mut command = Command::new(repository().join("dist/bin/wharfinger"));
    command.args(["run", "--node", node, "--listen=127.0.0.1:0", "--config"]).arg(config);
    command.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=1");
    command
}

pub struct Cluster {
    pub api: Api,
    pub client: Client,
    pub runtime: Runtime,
    pub plane: ControlPlane,
}

fn claim(name: String, class: &str, volume: Option<&str>) -> Result<PersistentVolumeClaim> {
    let resources = json!({ "requests": { "storage": "1Mi" } });
    let spec = json!({ "storageClassName": class, "volumeName": volume, "accessModes": ["ReadWriteOnce"], "resources": resources });
    Ok(serde_json::from_value(json!({ "metadata": { "name": name }, "spec": spec }))?)
}

/// Where the runs share their compiled plugins.
fn warm_cache() -> PathBuf {
    built("wharfinger").with_file_name("bench-cache")
}

impl Cluster {
    /// One that is `audited` can count [`Self::requests`].
    pub fn start(is_audited: bool) -> Result<Self> {
        let plane = if is_audited { ControlPlane::start_with_audit()? } else { ControlPlane::start()? };
        let runtime = Runtime::new()?;
        let client = runtime.block_on(async {
            let file = Kubeconfig::read_from(plane.admin_kubeconfig())?;
            anyhow::Ok(Client::try_from(kube::Config::from_custom_kubeconfig(file, &Default::default()).await?)?)
        })?;
        let api = Api::new(&plane.admin_kubeconfig())?;
        define_snapshots(&api)?;
        Ok(Self { api, client, runtime, plane })
    }

    /// The class of all claims.
    pub fn add_class(&self, provisioner: &str) -> Result<()> {
        let class = json!({ "metadata": { "name": "bench" }, "provisioner": provisioner });
        self.api.create("/apis/storage.k8s.io/v1/storageclasses", &class).map(drop)
    }

    /// Makes a root of this name, and returns a backend's entry for it.
    pub fn backend_in(&self, root: &str) -> Result<Value> {
        fs::create_dir_all(self.plane.file(root))?;
        Ok(json!({ "grants": { "dirs": { "root": self.plane.file(root) } } }))
    }

    /// With the backend `local`, in a root that is named as the node.
    pub fn local_host(&self, node: &str) -> Result<Process> {
        self.host(node, json!({ "backends": { "local": self.backend_in(node)? } }))
    }

    pub fn host(&self, node: &str, config: Value) -> Result<Process> {
        self.host_via(&self.plane.host_kubeconfig(), node, config)
    }

    /// Unless `config` has a cache of its own, its plugins have been compiled by an earlier host, if there was one.
    pub fn host_via(&self, kubeconfig: &Path, node: &str, mut config: Value) -> Result<Process> {
        register_node(&self.plane.admin_kubeconfig(), node)?;
        if config["plugins"].is_null() {
            config["plugins"] = json!(repository().join("dist/plugins"));
        }
        if config["runtime"].is_null() {
            config["runtime"] = json!({ "cache": warm_cache() });
        }
        let file = self.plane.file(&format!("{node}.yaml"));
        fs::write(&file, config.to_string())?;
        let mut command = host_command(node, &file);
        command.env("KUBECONFIG", kubeconfig);
        self.spawn(node, command)
    }

    pub fn spawn(&self, name: &str, command: Command) -> Result<Process> {
        Daemon::start(command, &self.plane.file(&format!("{name}.log"))).map(Process)
    }

    /// This many claims of another provisioner, each with its PV.
    pub fn add_foreign(&self, pairs: usize) -> Result<()> {
        let add = async |index: usize| {
            let name = format!("foreign-{index}");
            let pv = json!({
                "metadata": { "name": name, "annotations": { "pv.kubernetes.io/provisioned-by": "other.example.com" } },
                "spec": {
                    "storageClassName": "other",
                    "accessModes": ["ReadWriteOnce"],
                    "capacity": { "storage": "1Mi" },
                    "csi": { "driver": "other.example.com", "volumeHandle": name },
                },
            });
            kube::Api::<PersistentVolume>::all(self.client.clone())
                .create(&Default::default(), &serde_json::from_value(pv)?)
                .await?;
            anyhow::Ok(
                self.claims()
                    .create(&Default::default(), &claim(name.clone(), "other", Some(&name))?)
                    .await
                    .map(drop)?,
            )
        };
        // Binding them would take many times longer than making them.
        if pairs > 0 {
            self.plane.freeze_controllers()?;
        }
        self.runtime.block_on(stream::iter(0..pairs).map(add).buffer_unordered(32).try_collect())
    }

    fn claims(&self) -> kube::Api<PersistentVolumeClaim> {
        kube::Api::default_namespaced(self.client.clone())
    }

    /// From the first create until the last claim is Bound.
    pub fn bind(&self, prefix: &str, count: usize) -> Result<Duration> {
        self.runtime.block_on(async {
            let claims = self.claims();
            let mut version = claims
                .list(&kube::api::ListParams::default().limit(1))
                .await?
                .metadata
                .resource_version
                .unwrap_or_default();
            let create = async |index| {
                anyhow::Ok(
                    claims
                        .create(&Default::default(), &claim(format!("{prefix}-{index}"), "bench", None)?)
                        .await
                        .map(drop)?,
                )
            };
            // Before the clock starts, since a new connection takes longer than one claim does.
            let mut events = claims.watch(&WatchParams::default(), &version).await?.boxed();
            claims.get_opt("none").await?;
            let watch = async {
                let mut bound = std::collections::HashSet::new();
                while bound.len() < count {
                    match events.try_next().await? {
                        Some(WatchEvent::Modified(claim)) => {
                            version = claim.resource_version().unwrap_or_default();
                            let is_bound =
                                claim.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Bound"));
                            bound.extend(Some(claim.name_any()).filter(|name| is_bound && name.starts_with(prefix)));
                        }
                        Some(WatchEvent::Error(status)) => anyhow::bail!("cannot watch the claims: {}", status.message),
                        Some(_) => {}
                        None => events = claims.watch(&WatchParams::default(), &version).await?.boxed(),
                    }
                }
                anyhow::Ok(())
            };
            let started = Instant::now();
            futures::try_join!(stream::iter(0..count).map(create).buffer_unordered(32).try_collect::<()>(), watch)?;
            Ok(started.elapsed())
        })
    }

    /// Those that [`Self::bind`] made.
    pub fn delete_claims(&self, prefix: &str, count: usize) -> Result<()> {
        let claims = self.claims();
        let delete = async |index| claims.delete(&format!("{prefix}-{index}"), &Default::default()).await.map(drop);
        Ok(self.runtime.block_on(stream::iter(0..count).map(delete).buffer_unordered(32).try_collect())?)
    }

    /// The provisioner's so far, but for its watches.
    pub fn requests(&self) -> Result<usize> {
        let log = fs::read_to_string(self.plane.file("audit.log"))?;
        Ok(log.lines().filter(|line| !line.contains(r#""verb":"watch""#)).count())
    }
}

//! One provisioner on a control plane of its own, and what can be measured of it.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::api::{WatchEvent, WatchParams};
use kube::config::Kubeconfig;
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use wharfinger_csi::{GetPluginInfo, NodeGetInfo};
use wharfinger_tests::driver::call;
use wharfinger_tests::snapshot_controller::define_snapshots;
use wharfinger_tests::{Api, ControlPlane, Daemon, repository, run, wait_for};

use crate::Args;

pub const FLOOR: &str = "floor.example.com";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contender {
    Floor,
    Local,
    LocalAsDriver,
    CsiForward,
    Peer,
    PeerUnlimited,
}

pub struct Burst {
    pub per_second: f64,
    pub cpu_ms: f64,
    pub peak_mib: f64,
    pub requests: f64,
}

pub struct Run {
    provisioner: Option<Daemon>,
    _driver: Option<Daemon>,
    client: Client,
    runtime: Runtime,
    plane: ControlPlane,
}

fn claim(name: String, class: &str, volume: Option<&str>) -> Result<PersistentVolumeClaim> {
    let resources = json!({ "requests": { "storage": "1Mi" } });
    let spec = json!({ "storageClassName": class, "volumeName": volume, "accessModes": ["ReadWriteOnce"], "resources": resources });
    Ok(serde_json::from_value(json!({ "metadata": { "name": name }, "spec": spec }))?)
}

impl Run {
    /// With this many claims and PVs of another provisioner, half of each.
    pub fn start(args: &Args, contender: Contender, foreign: usize) -> Result<Self> {
        let (plane, runtime) = (ControlPlane::start_with_audit()?, Runtime::new()?);
        let client = runtime.block_on(async {
            let file = Kubeconfig::read_from(plane.admin_kubeconfig())?;
            anyhow::Ok(Client::try_from(kube::Config::from_custom_kubeconfig(file, &Default::default()).await?)?)
        })?;
        let mut this = Self { provisioner: None, _driver: None, client, runtime, plane };
        this.add_foreign(foreign / 2)?;
        let api = Api::new(&this.plane.admin_kubeconfig())?;
        let socket = args.socket.clone().unwrap_or_else(|| this.plane.file("csi.sock"));
        let provisioner = match contender {
            Contender::Floor => FLOOR.into(),
            Contender::Local | Contender::LocalAsDriver => {
                define_snapshots(&api)?;
                api.create("/api/v1/nodes", &json!({ "metadata": { "name": "bench" } }))?;
                "local.wharfinger.dev".into()
            }
            _ => this.start_driver(args, &api, &socket)?,
        };
        api.create(
            "/apis/storage.k8s.io/v1/storageclasses",
            &json!({ "metadata": { "name": "bench" }, "provisioner": provisioner }),
        )?;
        let mut command = this.command(args, contender, &provisioner, &socket)?;
        command.env("KUBECONFIG", this.plane.host_kubeconfig());
        this.provisioner = Some(Daemon::start(command, &this.plane.file("provisioner.log"))?);
        match foreign {
            // It is ready once it has served a claim.
            0 => this.bind("warm", 1).map(drop)?,
            _ => this.wait_until_it_has_listed()?,
        }
        std::thread::sleep(Duration::from_secs(2));
        Ok(this)
    }

    fn start_driver(&mut self, args: &Args, api: &Api, socket: &Path) -> Result<String> {
        if let Some(line) = &args.driver {
            let mut command = Command::new("sh");
            command.args(["-c", &format!("exec {line}")]).current_dir(self.plane.file("")).env("SOCKET", socket);
            self._driver = Some(Daemon::start(command, &self.plane.file("driver.log"))?);
        }
        let name = wait_for("the driver answers", || call(socket, GetPluginInfo {}).ok())?.name;
        let segments = call(socket, NodeGetInfo {})?.accessible_topology.unwrap_or_default().segments;
        api.create("/api/v1/nodes", &json!({ "metadata": { "name": "bench", "labels": segments } }))?;
        let drivers = json!([{ "name": name, "nodeID": "bench", "topologyKeys": segments.keys().collect::<Vec<_>>() }]);
        api.create(
            "/apis/storage.k8s.io/v1/csinodes",
            &json!({ "metadata": { "name": "bench" }, "spec": { "drivers": drivers } }),
        )?;
        Ok(name)
    }

    fn command(&self, args: &Args, contender: Contender, provisioner: &str, socket: &Path) -> Result<Command> {
        let backends = match contender {
            Contender::Floor => {
                let mut command = Command::new(std::env::current_exe()?);
                command.arg("--be-floor");
                return Ok(command);
            }
            Contender::Peer | Contender::PeerUnlimited => {
                let grant = [
                    "create",
                    "clusterrolebinding",
                    "peer",
                    "--clusterrole=cluster-admin",
                    "--serviceaccount=wharfinger:wharfinger",
                ];
                run(&mut self.plane.kubectl(&grant))?;
                let mut command = Command::new(args.peer.as_ref().context("no peer is given")?);
                command.arg("--csi-address").arg(socket).arg("--kubeconfig").arg(self.plane.host_kubeconfig());
                command.args(
                    ["--kube-api-qps=100000", "--kube-api-burst=100000"]
                        .iter()
                        .filter(|_| contender == Contender::PeerUnlimited),
                );
                return Ok(command);
            }
            Contender::Local => json!({ "local": { "grants": { "dirs": { "root": self.plane.file("root") } } } }),
            Contender::LocalAsDriver => {
                json!({ "local": { "csiDriver": true, "grants": { "dirs": { "root": self.plane.file("root") } } } })
            }
            Contender::CsiForward => {
                json!({ "csi-forward": { "provisioner": provisioner, "grants": { "csi": { "socket": socket } } } })
            }
        };
        fs::create_dir(self.plane.file("root"))?;
        let mut config = json!({ "plugins": repository().join("dist/plugins"), "backends": backends });
        if contender == Contender::LocalAsDriver {
            fs::create_dir_all(self.plane.file("kubelet/plugins_registry"))?;
            config["kubeletRoot"] = json!(self.plane.file("kubelet"));
        }
        fs::write(self.plane.file("config.yaml"), config.to_string())?;
        let mut command = Command::new(repository().join("dist/bin/wharfinger"));
        command.args(["run", "--node=bench", "--listen=127.0.0.1:0", "--config"]).arg(self.plane.file("config.yaml"));
        Ok(command)
    }

    fn add_foreign(&self, pairs: usize) -> Result<()> {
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

    /// CPU and requests are counted until the provisioner has gone quiet, so that late events count too.
    /// A rate limit can hold those back for minutes, so the wait has an end.
    pub fn burst(&self, count: usize) -> Result<Burst> {
        let (cpu, requests) = (self.cpu_ms()?, self.requests()?);
        let took = self.bind("burst", count)?;
        let (mut last, bound) = (0, Instant::now());
        while let now = self.requests()?
            && now > last + 2
            && bound.elapsed() < Duration::from_millis(10 * count as u64 + 15_000)
        {
            last = now;
            std::thread::sleep(Duration::from_secs(2));
        }
        let count = count as f64;
        Ok(Burst {
            per_second: count / took.as_secs_f64(),
            cpu_ms: (self.cpu_ms()? - cpu) / count,
            peak_mib: self.peak_mib()?,
            requests: (self.requests()? - requests) as f64 / count,
        })
    }

    pub fn peak_mib(&self) -> Result<f64> {
        self.mib("VmHWM:")
    }

    pub fn resident_mib(&self) -> Result<f64> {
        self.mib("VmRSS:")
    }

    fn mib(&self, label: &str) -> Result<f64> {
        let status = self.about("status")?;
        let line = status.lines().find_map(|line| line.strip_prefix(label)).context("the provisioner has ended")?;
        Ok(line.trim().trim_end_matches(" kB").parse::<f64>()? / 1024.0)
    }

    fn wait_until_it_has_listed(&self) -> Result<()> {
        wait_for("the host is ready", || {
            self.provisioner.as_ref()?.log().contains("the backend is ready").then_some(())
        })
    }

    fn cpu_ms(&self) -> Result<f64> {
        // User and system time, in hundredths of a second.
        let ticks: f64 =
            self.about("stat")?.split(' ').skip(13).take(2).filter_map(|ticks| ticks.parse::<f64>().ok()).sum();
        Ok(ticks * 10.0)
    }

    fn about(&self, file: &str) -> Result<String> {
        Ok(fs::read_to_string(format!(
            "/proc/{}/{file}",
            self.provisioner.as_ref().context("it is not running")?.id()
        ))?)
    }

    fn requests(&self) -> Result<usize> {
        let log = fs::read_to_string(self.plane.file("audit.log"))?;
        Ok(log
            .lines()
            .filter(|line| serde_json::from_str::<Value>(line).is_ok_and(|entry| entry["verb"] != "watch"))
            .count())
    }
}

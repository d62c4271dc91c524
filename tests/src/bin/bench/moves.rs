//! A volume's move between two hosts on loopback, against `tar | tar` over a socket.

use std::fs::{self, File};
use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use wharfinger_tests::{Api, ControlPlane, Daemon, peak_kib, register_node, repository, run, wait_for};

use crate::cluster::host_command;
use crate::median::{median, spread};

const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";
const PODS: &str = "/api/v1/namespaces/default/pods";
const PAGE: u64 = 4 << 10;

#[derive(Clone, Copy)]
struct Load {
    files: u64,
    /// Of each.
    bytes: u64,
}

struct Figures {
    /// These three are in seconds.
    tar: f64,
    first_pass: f64,
    last_passes: f64,
    /// Of the data.
    last_share: f64,
    more_mib: f64,
}

impl Load {
    fn path(top: &Path, file: u64) -> PathBuf {
        top.join(format!("folder-{}/file-{file}", file / 1000))
    }

    fn write(self, top: &Path) -> Result<()> {
        let mut noise = vec![0; self.bytes as usize];
        for file in 0..self.files {
            let path = Self::path(top, file);
            fs::create_dir_all(path.parent().context("it has a folder")?)?;
            File::open("/dev/urandom")?.read_exact(&mut noise)?;
            fs::write(path, &noise)?;
        }
        Ok(())
    }

    /// Every hundredth page, which is the worst way to spread them.
    fn change_a_hundredth(self, top: &Path) -> Result<()> {
        for offset in (0..self.files * self.bytes).step_by(100 * PAGE as usize) {
            let file = File::options().write(true).open(Self::path(top, offset / self.bytes))?;
            file.write_all_at(&[1; PAGE as usize], offset % self.bytes)?;
        }
        Ok(())
    }
}

fn sync() -> Result<()> {
    run(&mut Command::new("sync")).map(drop)
}

/// Until the copy is on the disk, as a move's is.
fn time_tar(from: &Path, to: &Path) -> Result<f64> {
    fs::create_dir(to)?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (near, far) = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0);
    let started = Instant::now();
    let mut packer = Command::new("tar").arg("-cC").arg(from).arg(".").stdout(OwnedFd::from(near)).spawn()?;
    let unpacked = Command::new("tar").arg("-xBC").arg(to).stdin(OwnedFd::from(far)).status()?;
    ensure!(packer.wait()?.success() && unpacked.success(), "tar has failed");
    rustix::fs::syncfs(File::open(to)?)?;
    Ok(started.elapsed().as_secs_f64())
}

fn start_host(plane: &ControlPlane, node: &str) -> Result<Daemon> {
    fs::create_dir(plane.file(node))?;
    register_node(&plane.admin_kubeconfig(), node)?;
    let backends = json!({ "local": { "grants": { "dirs": { "root": plane.file(node) } } } });
    let moves = json!({ "address": "127.0.0.1", "port": 0 });
    let config = json!({ "plugins": repository().join("dist/plugins"), "moves": moves, "backends": backends });
    let file = plane.file(&format!("{node}.yaml"));
    fs::write(&file, config.to_string())?;
    let mut command = host_command(node, &file);
    command.arg("--log-format=json");
    command.env("KUBECONFIG", plane.host_kubeconfig()).env("XDG_CACHE_HOME", plane.file("caches"));
    let mut host = Daemon::start(command, &plane.file(&format!("{node}.log")))?;
    host.wait_for("it serves", |host| host.log().contains("the backend is ready").then_some(()))?;
    Ok(host)
}

/// The seconds and the bytes of a phase's passes, as the new host logs them.
fn received(host: &mut Daemon, phase: &str) -> Result<(f64, f64)> {
    host.wait_for(&format!("{phase} is done"), |host| {
        let lines = host.log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect::<Vec<Value>>();
        let fields = lines.iter().map(|line| line.get("fields").unwrap_or(line)).find(|line| line["phase"] == phase)?;
        fields["seconds"].as_f64().zip(fields["bytes"].as_f64())
    })
}

/// Starts the peak afresh, and returns it in KiB.
fn reset_peak(host: &Daemon) -> Result<u64> {
    fs::write(format!("/proc/{}/clear_refs", host.id()), "5")?;
    peak_kib(host.id())
}

fn measure(load: Load, is_changed: bool) -> Result<Figures> {
    let plane = ControlPlane::start()?;
    let api = Api::new(&plane.admin_kubeconfig())?;
    let class = json!({ "metadata": { "name": "local" }, "provisioner": "local.wharfinger.dev" });
    api.create("/apis/storage.k8s.io/v1/storageclasses", &class)?;
    let mut hosts = [start_host(&plane, "old")?, start_host(&plane, "new")?];
    let metadata = json!({ "name": "data", "annotations": { "wharfinger.dev/node": "old" } });
    let resources = json!({ "requests": { "storage": "4Gi" } });
    let spec = json!({ "storageClassName": "local", "accessModes": ["ReadWriteOnce"], "resources": resources });
    api.create(CLAIMS, &json!({ "metadata": metadata, "spec": spec }))?;
    let bound = || Some(api.get(CLAIMS, "data").ok()?).filter(|claim| claim["status"]["phase"] == "Bound");
    let top =
        plane.file("old").join(wait_for("it is Bound", bound)?["spec"]["volumeName"].as_str().unwrap_or_default());
    // It holds the move between its first pass and its last.
    let volumes = json!([{ "name": "data", "persistentVolumeClaim": { "claimName": "data" } }]);
    let spec = json!({ "nodeName": "old", "containers": [{ "name": "app", "image": "none" }], "volumes": volumes });
    api.create(PODS, &json!({ "metadata": { "name": "app" }, "spec": spec }))?;
    load.write(&top)?;
    sync()?;
    let tar = time_tar(&top, &plane.file("untarred"))?;

    let before = [reset_peak(&hosts[0])?, reset_peak(&hosts[1])?];
    let mut order = Command::new(repository().join("dist/bin/wharfinger"));
    run(order.args(["claim", "move", "data", "--to=new", "--yes"]).env("KUBECONFIG", plane.admin_kubeconfig()))?;
    let (first_pass, _) = received(&mut hosts[1], "copying")?;
    if is_changed {
        load.change_a_hundredth(&top)?;
        sync()?;
    }
    api.delete(PODS, "app")?;
    let (last_passes, bytes) = received(&mut hosts[1], "finishing")?;
    run(order.arg("--wait"))?;
    let more = [peak_kib(hosts[0].id())?.saturating_sub(before[0]), peak_kib(hosts[1].id())?.saturating_sub(before[1])];
    let more_mib = more[0].max(more[1]) as f64 / 1024.0;
    Ok(Figures { tar, first_pass, last_passes, last_share: bytes / (load.files * load.bytes) as f64, more_mib })
}

pub fn compare(rounds: u8) -> Result<()> {
    println!("\nMoves:");
    let loads = [
        ("8 files of 256Mi", Load { files: 8, bytes: 256 << 20 }),
        ("100,000 of 4Ki", Load { files: 100_000, bytes: PAGE }),
    ];
    for ((name, load), is_changed) in loads.into_iter().flat_map(|load| [(load, false), (load, true)]) {
        let runs = (0..rounds).map(|_| measure(load, is_changed)).collect::<Result<Vec<_>>>()?;
        let of = |pick: fn(&Figures) -> f64| median(runs.iter().map(pick));
        println!(
            "{name:16} tar {:.2} s, first pass {:.2} s, last passes {:.2} s with {:.2}% of the data, {:.1} MiB more memory",
            of(|run| run.tar),
            of(|run| run.first_pass),
            of(|run| run.last_passes),
            of(|run| 100.0 * run.last_share),
            of(|run| run.more_mib)
        );
        let ratio = |pick: fn(&Figures) -> f64| spread(runs.iter().map(pick));
        let first = ratio(|run| run.tar / run.first_pass);
        let all = ratio(|run| run.tar / (run.first_pass + run.last_passes));
        let change = if is_changed { "1% changed" } else { "unchanged" };
        println!("{change:16} against tar: {first} of the rate for the first pass, {all} for all passes");
    }
    Ok(())
}

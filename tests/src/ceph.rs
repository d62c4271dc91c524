//! A real Ceph on loopback: a monitor, an OSD in memory, an MDS, and mounts by ceph-fuse.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::{Daemon, Scratch, free_port, repository, run, wait_for};

const FSID: &str = "0b1d6e52-6f0c-4b53-9d5e-3a7c1f2e8a41";

pub struct Ceph {
    tools: PathBuf,
    mounts: Vec<PathBuf>,
    daemons: Vec<Daemon>,
    scratch: Scratch,
}

impl Ceph {
    pub fn start() -> Result<Self> {
        let tools = PathBuf::from(run(&mut Command::new(repository().join("tests/ceph/install")))?.trim());
        let mut ceph = Self { tools, mounts: Vec::new(), daemons: Vec::new(), scratch: Scratch::new()? };
        let monitor = format!("[v2:127.0.0.1:{}]", free_port()?);
        ceph.configure(&monitor)?;
        ceph.run(&format!("monmaptool --create --fsid {FSID} --addv a {monitor} monmap"))?;
        ceph.run("ceph-authtool --create-keyring keyring --gen-key -n mon.")?;
        for (name, caps) in [("client.admin", "mon osd mds"), ("osd.0", "mon osd"), ("mds.a", "mon osd mds")] {
            ceph.add_key(name, &caps.split(' ').map(|daemon| (daemon, "allow *")).collect::<Vec<_>>())?;
        }
        ceph.add_key("client.plain", &[("mon", "allow r"), ("osd", "allow rw"), ("mds", "allow rw")])?;
        ceph.run("ceph-mon -i a --mkfs --monmap monmap --keyring keyring")?;
        ceph.spawn("ceph-mon -f -i a")?;
        ceph.run(&format!("ceph osd create {FSID}"))?;
        ceph.run(&format!("ceph-osd -i 0 --mkfs --osd-uuid {FSID}"))?;
        ceph.spawn("ceph-osd -f -i 0")?;
        ceph.spawn("ceph-mds -f -i a")?;
        for order in ["osd pool create meta 1", "osd pool create data 1", "fs new cephfs meta data"] {
            ceph.run(&format!("ceph {order}"))?;
        }
        wait_for("the MDS is active", || ceph.run("ceph mds stat").ok().filter(|stat| stat.contains("up:active")))?;
        Ok(ceph)
    }

    /// Mounts a directory of the CephFS as a client of its own, and returns where.
    pub fn mount(&mut self, root_path: &str) -> Result<PathBuf> {
        self.mount_as("admin", root_path)
    }

    /// The user `plain` may read and write, but not set quotas.
    pub fn mount_as(&mut self, user: &str, root_path: &str) -> Result<PathBuf> {
        let point = self.scratch.path().join(format!("mount-{}", self.mounts.len()));
        fs::create_dir(&point)?;
        self.mounts.push(point.clone());
        let is_mounted = |_: &Daemon| fs::read_to_string("/proc/mounts").ok()?.contains(point.to_str()?).then_some(());
        self.spawn(&format!("ceph-fuse -f --id {user} -r {root_path} {}", point.display()))?
            .wait_for("it is mounted", is_mounted)?;
        Ok(point)
    }

    fn add_key(&self, name: &str, caps: &[(&str, &str)]) -> Result<()> {
        let caps = caps.iter().flat_map(|(daemon, allowed)| ["--cap", daemon, allowed]);
        run(self.command(&format!("ceph-authtool keyring --gen-key -n {name}")).args(caps)).map(drop)
    }

    fn configure(&self, monitor: &str) -> Result<()> {
        let here = self.scratch.path();
        ["mon.a", "osd.0", "mds.a"].iter().try_for_each(|daemon| fs::create_dir(here.join(daemon)))?;
        let libraries = self.tools.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH));
        let (here, libraries) = (here.display(), libraries.display());
        let settings = format!(
            "[global], fsid = {FSID}, mon_host = {monitor}, public_addr = 127.0.0.1, cluster_addr = 127.0.0.1,
             ms_bind_msgr1 = false, keyring = {here}/keyring,
             run_dir = {here}, crash_dir = {here}, admin_socket = {here}/$name.$pid.asok,
             log_file = {here}/$name.log, mon_cluster_log_file = {here}/cluster.log, mon_data = {here}/$name,
             osd_data = {here}/$name, mds_data = {here}/$name, erasure_code_dir = {libraries}/ceph/erasure-code,
             osd_class_dir = {libraries}/rados-classes, mon_data_avail_crit = 0, paxos_propose_interval = 0.05,
             osd_objectstore = memstore, memstore_device_bytes = 1073741824, osd_pool_default_size = 1,
             osd_pool_default_pg_autoscale_mode = off, osd_crush_chooseleaf_type = 0"
        );
        let lines: String = settings.split(',').map(|line| format!("{}\n", line.trim())).collect();
        Ok(fs::write(self.scratch.path().join("ceph.conf"), lines)?)
    }

    fn command(&self, line: &str) -> Command {
        let mut words = line.split(' ');
        let program = words.next().unwrap_or_default();
        let unpacked = self.tools.join("usr/bin").join(program);
        let mut command = Command::new(if unpacked.exists() { unpacked } else { Path::new("/usr/bin").join(program) });
        command.args(words).current_dir(self.scratch.path()).env("CEPH_CONF", self.scratch.path().join("ceph.conf"));
        command
    }

    fn run(&self, line: &str) -> Result<String> {
        run(&mut self.command(line))
    }

    fn spawn(&mut self, line: &str) -> Result<&mut Daemon> {
        let daemon =
            Daemon::start(self.command(line), &self.scratch.path().join(format!("{}.out", self.daemons.len())))?;
        Ok(self.daemons.push_mut(daemon))
    }
}

impl Drop for Ceph {
    fn drop(&mut self) {
        for point in &self.mounts {
            let _ = Command::new("umount").arg("--lazy").arg(point).status();
        }
    }
}

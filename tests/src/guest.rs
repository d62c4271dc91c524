//! A QEMU guest with a kernel of its own, for LVM, LIO and nfsd. It has no way out but to its peer
//! and to the API server.

use std::fs;
use std::io::{Seek, Write};
use std::net::UdpSocket;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{ControlPlane, Daemon, allow_waits_of, built, free_port, repository, run, saw};

/// Kernel settings that spare an emulator work. `norandmaps` matters most: QEMU keeps translated code by its address,
/// so with random addresses it translates lvm and its libraries again at each run.
const FOR_SPEED: &str = "norandmaps nokaslr randomize_kstack_offset=off mitigations=off init_on_alloc=0 \
                         cryptomgr.notests rcupdate.rcu_expedited=1 tsc=reliable";

pub struct Guest {
    image: PathBuf,
    folder: PathBuf,
    /// 1 or 2: the last part of its addresses, 192.0.2.N and fd00::N.
    number: usize,
    /// The loopback UDP ports that carry the link between the two.
    link: [u16; 2],
    ssh_port: u16,
    api_port: u16,
    has_systemd: bool,
    /// QEMU, and the ssh connection that all others share.
    running: Vec<Daemon>,
}

impl Guest {
    /// In seconds, for a wait on an emulated machine.
    pub const PATIENCE: u64 = 180;

    /// Two guests on one link, not yet booted. The first has empty disks of these sizes in MiB, from /dev/vdc on.
    /// Their /opt holds the host, the plugins and a kubeconfig.
    pub fn pair(plane: &ControlPlane, disks: &[u64]) -> Result<[Self; 2]> {
        Self::prepare("guest", plane, &plane.host_kubeconfig(), &[built("wharfinger"), built("plugins")], disks)
    }

    /// Like the first of a [`Self::pair`], but with the image of this kind, such as `zfs`, and with no peer.
    pub fn single(kind: &str, plane: &ControlPlane, disks: &[u64]) -> Result<Self> {
        let files = [built("wharfinger"), built("plugins")];
        let [guest, _] = Self::prepare(kind, plane, &plane.host_kubeconfig(), &files, disks)?;
        Ok(guest)
    }

    /// A guest with systemd, whose containerd has these images. Its /opt holds `files` and an admin's kubeconfig.
    pub fn node(plane: &ControlPlane, files: &[PathBuf], images: &[PathBuf], disks: &[u64]) -> Result<Self> {
        let [node] = Self::nodes(plane, files, images, disks)?;
        Ok(node)
    }

    /// One or two. They start alike, so the second must be given a name and an address before the first boots.
    pub fn nodes<const COUNT: usize>(
        plane: &ControlPlane,
        files: &[PathBuf],
        images: &[PathBuf],
        disks: &[u64],
    ) -> Result<[Self; COUNT]> {
        let port = plane.file("api-port");
        fs::write(&port, format!("PORT={}\n", plane.port))?;
        let pair = Self::prepare("node", plane, &plane.admin_kubeconfig(), &[files, &[port]].concat(), disks)?;
        let mut nodes: Vec<Self> = pair.into_iter().take(COUNT).collect();
        for node in &mut nodes {
            node.has_systemd = true;
            run(Command::new(repository().join("tests/guest/load-images"))
                .arg(node.folder.join("0.img"))
                .args(images))?;
        }
        nodes.try_into().ok().context("a link has room for two")
    }

    /// The folder of a kind of image that tests/guest/build-image knows. It is built if need be.
    pub fn image(kind: &str) -> Result<PathBuf> {
        Ok(run(Command::new(repository().join("tests/guest/build-image")).arg(kind))?.trim().into())
    }

    /// Works once for each control plane.
    fn prepare(
        kind: &str,
        plane: &ControlPlane,
        kubeconfig: &Path,
        files: &[PathBuf],
        disks: &[u64],
    ) -> Result<[Self; 2]> {
        let image = Self::image(kind)?;
        let sockets = [UdpSocket::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?];
        let link = [sockets[0].local_addr()?.port(), sockets[1].local_addr()?.port()];
        let payload = plane.file("payload");
        fs::create_dir(&payload)?;
        run(Command::new("cp").arg("-rL").args(files).arg(plane.file("apiserver.crt")).arg(&payload))?;
        let kubeconfig = fs::read_to_string(kubeconfig)?;
        fs::write(payload.join("kubeconfig"), kubeconfig.replace(&*plane.file("").to_string_lossy(), "/opt/"))?;

        let prepare = |number: usize, disks: &[u64]| {
            let folder = plane.file(&format!("guest-{number}"));
            fs::create_dir(&folder)?;
            run(Command::new("cp").arg("--sparse=always").arg(image.join("root.img")).arg(folder.join("0.img")))?;
            run(Command::new("/sbin/mkfs.ext4").args(["-q", "-d"]).arg(&payload).arg(folder.join("1.img")).arg("1G"))?;
            for (size, index) in disks.iter().zip(2..) {
                fs::File::create(folder.join(format!("{index}.img")))?.set_len(size << 20)?;
            }
            let (image, api_port) = (image.clone(), plane.port);
            anyhow::Ok(Self {
                image,
                folder,
                number,
                link,
                ssh_port: free_port()?,
                api_port,
                has_systemd: false,
                running: Vec::new(),
            })
        };
        Ok([prepare(1, disks)?, prepare(2, &[])?])
    }

    pub fn boot(&mut self) -> Result<()> {
        self.boot_without_api()?;
        self.connect_api()
    }

    /// Until [`Self::connect_api`], the API server is down as far as the guest can tell.
    pub fn boot_without_api(&mut self) -> Result<()> {
        // One wait there may span an image being started, its plugins compiled, and several volumes made.
        allow_waits_of(if self.has_systemd { 3 * Self::PATIENCE } else { Self::PATIENCE });
        let mut qemu = Daemon::start(self.qemu(), &self.folder.join("console.log"))?;
        qemu.wait_for("the guest has booted", |qemu| qemu.log().contains("GUEST-READY").then_some(()))?;
        self.running.push(qemu);

        let socket = self.folder.join("ssh");
        let _ = fs::remove_file(&socket);
        let mut master = self.ssh(&["-M", "-N"]);
        master.arg("root@127.0.0.1");
        let mut master = Daemon::start(master, &self.folder.join("ssh.log"))?;
        master.wait_for("ssh is connected", |_| socket.exists().then_some(()))?;
        self.running.push(master);
        if self.has_systemd {
            return Ok(());
        }
        let number = self.number;
        self.sh(&format!(
            "mount -o ro /dev/vdb /opt
             ip link set eth1 up
             ip addr add 192.0.2.{number}/24 dev eth1
             ip addr add fd00::{number}/64 dev eth1 nodad"
        ))
        .map(drop)
    }

    pub fn connect_api(&self) -> Result<()> {
        self.forward(self.api_port)
    }

    /// Until the next boot, this loopback port of the guest leads to the same one of this machine.
    pub fn forward(&self, port: u16) -> Result<()> {
        run(&mut self.ssh(&["-O", "forward", "-R", &format!("{port}:127.0.0.1:{port}"), "root@127.0.0.1"])).map(drop)
    }

    /// Opens a way to one more control plane, until the next boot, and returns the path of the hosts' kubeconfig for it.
    pub fn reach(&self, plane: &ControlPlane) -> Result<String> {
        self.forward(plane.port)?;
        let folder = format!("/run/plane-{}/", plane.port);
        let kubeconfig =
            fs::read_to_string(plane.host_kubeconfig())?.replace(&*plane.file("").to_string_lossy(), &folder);
        let certificate = fs::read_to_string(plane.file("apiserver.crt"))?;
        self.sh(&format!(
            "mkdir {folder}; cd {folder}\ncat >kubeconfig <<'EOF'\n{kubeconfig}\nEOF\ncat >apiserver.crt <<'EOF'\n{certificate}\nEOF"
        ))?;
        Ok(folder + "kubeconfig")
    }

    /// Runs `systemctl reboot`, and leaves the guest off where it would start again. Returns what its console said.
    pub fn shut_down_for_reboot(&mut self) -> Result<String> {
        self.sh("systemd-run --quiet --on-active=1 --timer-property=AccuracySec=1ms systemctl reboot")?;
        let qemu = self.running.first_mut().context("the guest is off")?;
        qemu.exit_status()?;
        let console = qemu.log();
        self.kill();
        Ok(console)
    }

    /// Pulls the plug.
    pub fn kill(&mut self) {
        self.running.clear();
    }

    /// Runs a script that stops at its first failure, and returns its stdout, trimmed.
    pub fn sh(&self, script: &str) -> Result<String> {
        // On stdin, so that it needs no quoting. The braces have the shell read all of it first.
        let mut input = tempfile::tempfile_in(&self.folder)?;
        write!(input, "set -eo pipefail; export PATH=/usr/sbin:/usr/bin; {{\n{script}\n}} </dev/null")?;
        input.rewind()?;
        saw(|| format!("guest {} run: {script}", self.number));
        let output = run(self.ssh(&["root@127.0.0.1", "timeout 600 bash"]).stdin(input));
        Ok(output.with_context(|| format!("in guest {}: {script}", self.number))?.trim().into())
    }

    /// Starts a command whose output goes to a log on this machine.
    pub fn start(&self, command: &str, log: &str) -> Result<Daemon> {
        Daemon::start(self.ssh(&["root@127.0.0.1", command]), &self.folder.join(log))
    }

    fn ssh(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("ssh");
        command.args(["-F", "none", "-p", &self.ssh_port.to_string(), "-i"]).arg(self.image.join("ssh-key"));
        command.arg("-S").arg(self.folder.join("ssh"));
        let options =
            "BatchMode=yes IdentitiesOnly=yes LogLevel=ERROR StrictHostKeyChecking=no UserKnownHostsFile=/dev/null";
        command.args(options.split(' ').map(|option| format!("-o{option}"))).args(arguments);
        command
    }

    fn qemu(&self) -> Command {
        let tools = self.image.join("qemu/usr");
        let mut command = Command::new(tools.join("bin/qemu-system-x86_64"));
        command.current_dir(&self.folder).env("QEMU_MODULE_DIR", tools.join("lib/x86_64-linux-gnu/qemu"));
        command.arg("-L").arg(tools.join("share/qemu")).arg("-L").arg(tools.join("share/seabios"));
        command.arg("-kernel").arg(self.image.join("vmlinuz")).arg("-initrd").arg(self.image.join("initrd.img"));
        command.args(["-append", &format!("console=ttyS0 quiet panic=-1 net.ifnames=0 {FOR_SPEED}")]);
        for disk in (0..).map(|index| format!("{index}.img")).take_while(|disk| self.folder.join(disk).exists()) {
            command.args(["-drive", &format!("file={disk},format=raw,if=virtio,cache=unsafe,discard=unmap")]);
        }
        let (number, ssh) = (self.number, self.ssh_port);
        let (own, peer) = (self.link[number - 1], self.link[2 - number]);
        let machine = format!(
            "{} {} -nodefaults -display none -no-reboot -serial stdio -device virtio-rng-pci
             -netdev user,id=ssh,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:{ssh}-10.0.2.15:22
             -device virtio-net-pci,netdev=ssh,romfile=
             -netdev socket,id=link,udp=127.0.0.1:{peer},localaddr=127.0.0.1:{own}
             -device virtio-net-pci,netdev=link,romfile=,mac=52:54:00:00:00:0{number}",
            if has_kvm() { "-accel kvm -cpu host" } else { "-accel tcg -cpu qemu64" },
            if self.has_systemd { "-m 3072 -smp 2" } else { "-m 1536" }
        );
        command.args(machine.split_whitespace());
        command
    }
}

/// /dev/kvm can exist and hang, where the CPU shows no virtualisation.
fn has_kvm() -> bool {
    let cpu = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    cpu.split_whitespace().any(|flag| flag == "vmx" || flag == "svm")
        && fs::File::options().write(true).open(Path::new("/dev/kvm")).is_ok()
}

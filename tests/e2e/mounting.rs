//! The calls that kubelet makes, with real mounts of directories and loop devices. A guest has iSCSI.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;
use wharfinger_csi::registration::{GetInfo, NotifyRegistrationStatus};
use wharfinger_csi::{
    Code, Mount, NodeGetVolumeStats, NodePublishVolume, NodeStageVolume, NodeUnpublishVolume, NodeUnstageVolume, Probe,
    Rpc, SINGLE_NODE_SINGLE_WRITER, Status, VolumeCapability,
};
use wharfinger_tests::{Host, driver, eventually, run};

use crate::loops::Pool;
use crate::snapshots::rig::sized;
use crate::world::*;

/// Plays kubelet. What it leaves mounted goes with it.
struct Kubelet {
    root: PathBuf,
    socket: PathBuf,
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        self.mounts().iter().rev().for_each(|path| drop(run(Command::new("umount").arg("--lazy").arg(path))));
    }
}

impl Kubelet {
    fn for_world(world: &mut World) -> Self {
        let root = world.folder.join("k");
        fs::create_dir_all(root.join("plugins_registry")).unwrap();
        world.config["kubeletRoot"] = json!(root);
        world.configure(json!({ "csiDriver": true }));
        Self { socket: root.join(format!("plugins_registry/{}@reg.sock", world.provisioner())), root }
    }

    fn wait_for_driver(&self) {
        eventually("the driver answers", || self.call(Probe {}).is_ok());
    }

    fn call<R: Rpc>(&self, request: R) -> Result<R::Reply, Status> {
        driver::call(&self.socket, request)
            .map_err(|error| error.downcast().unwrap_or_else(|_| Status::unavailable("down")))
    }

    fn mounts(&self) -> Vec<String> {
        let table = fs::read_to_string("/proc/mounts").unwrap();
        let paths = table.lines().filter_map(|line| line.split(' ').nth(1));
        paths.filter(|path| Path::new(path).starts_with(&self.root)).map(String::from).collect()
    }

    fn volume(&self, claim: &Claim) -> Volume<'_> {
        let spec = claim.bound()["spec"].take();
        let staged_at = self.root.join(&claim.name).join("staged");
        fs::create_dir_all(&staged_at).unwrap();
        let is_block = spec["volumeMode"] == "Block";
        let capability = VolumeCapability {
            block: is_block.then_some(()),
            mount: (!is_block).then(Mount::default),
            access_mode: Some(7),
        };
        Volume { kubelet: self, id: text(&spec["csi"]["volumeHandle"]), staged_at, capability }
    }
}

#[derive(Clone)]
struct Volume<'a> {
    kubelet: &'a Kubelet,
    id: String,
    staged_at: PathBuf,
    capability: VolumeCapability,
}

impl Volume<'_> {
    fn path(&self, pod: &str) -> PathBuf {
        self.staged_at.with_file_name(pod)
    }

    fn stage(&self) -> Result<(), Status> {
        self.kubelet.call(NodeStageVolume {
            volume_id: self.id.clone(),
            staging_target_path: self.staged_at.display().to_string(),
            volume_capability: Some(self.capability.clone()),
            ..Default::default()
        })
    }

    fn publish(&self, pod: &str, readonly: bool) -> Result<(), Status> {
        self.kubelet.call(NodePublishVolume {
            volume_id: self.id.clone(),
            staging_target_path: self.staged_at.display().to_string(),
            target_path: self.path(pod).display().to_string(),
            volume_capability: Some(self.capability.clone()),
            readonly,
            ..Default::default()
        })
    }

    fn unpublish(&self, pod: &str) -> Result<(), Status> {
        self.kubelet
            .call(NodeUnpublishVolume { volume_id: self.id.clone(), target_path: self.path(pod).display().to_string() })
    }

    fn unstage(&self) -> Result<(), Status> {
        let staging_target_path = self.staged_at.display().to_string();
        self.kubelet.call(NodeUnstageVolume { volume_id: self.id.clone(), staging_target_path })
    }

    fn total_bytes(&self, pod: &str) -> Result<i64, Status> {
        let request =
            NodeGetVolumeStats { volume_id: self.id.clone(), volume_path: self.path(pod).display().to_string() };
        Ok(self.kubelet.call(request)?.usage[0].total)
    }

    fn with_options(mut self, options: &[&str]) -> Self {
        self.capability.mount = Some(Mount {
            mount_flags: options.iter().map(|option| option.to_string()).collect(),
            ..Default::default()
        });
        self
    }
}

#[track_caller]
fn assert_refused<T>(result: Result<T, Status>, code: Code, words: &str) {
    let status = result.err().expect("it was not refused");
    assert!(status.code() == code && status.message().contains(words), "{status}");
}

fn with_directories() -> (World, Kubelet) {
    let mut world = World::new("local");
    let kubelet = Kubelet::for_world(&mut world);
    world.class(json!({}));
    (world, kubelet)
}

fn options_at(path: &Path) -> String {
    run(Command::new("findmnt").args(["-no", "VFS-OPTIONS", "--mountpoint"]).arg(path)).unwrap()
}

/// One gRPC call with an empty request, written out frame by frame. Returns the first frame of the reply's body.
fn call_with_authority(socket: &Path, path: &str, authority: &str) -> Option<Vec<u8>> {
    let frame = |kind: u8, flags: u8, stream: u8, payload: &[u8]| {
        [&u32::try_from(payload.len()).unwrap().to_be_bytes()[1..], &[kind, flags, 0, 0, 0, stream], payload].concat()
    };
    let literal = |text: &str| {
        let length = u8::try_from(text.len()).unwrap();
        [if length < 127 { vec![length] } else { vec![127, length - 127] }, text.into()].concat()
    };
    let fields = [
        (":method", "POST"),
        (":scheme", "http"),
        (":path", path),
        (":authority", authority),
        ("content-type", "application/grpc"),
    ];
    let headers = fields.map(|(name, value)| [vec![0], literal(name), literal(value)].concat()).concat();
    let (data, header, reset, settings) = (0, 1, 3, 4);
    let request = [
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".into(),
        frame(settings, 0, 0, &[]),
        frame(header, 4, 1, &headers),
        frame(data, 1, 1, &[0; 5]),
    ];
    let mut stream = UnixStream::connect(socket).unwrap();
    stream.write_all(&request.concat()).unwrap();
    loop {
        let mut head = [0; 9];
        stream.read_exact(&mut head).ok()?;
        let mut payload = vec![0; usize::from(u16::from_be_bytes([head[1], head[2]]))];
        stream.read_exact(&mut payload).ok()?;
        if [data, reset].contains(&head[3]) {
            return (head[3] == data).then_some(payload);
        }
    }
}

#[test]
fn kubelets_registration_is_answered_with_no_api_server_and_doctor_checks_it() {
    let (world, kubelet) = with_directories();
    let doctor = || world.on_node("doctor", "");
    assert_fails(doctor(), "no host answers at");
    let proxy = world.proxy();
    proxy.set_down(true);
    let host = world.host_via(&proxy.kubeconfig);
    kubelet.wait_for_driver();
    let authority = kubelet.socket.display().to_string()[1..].replace('/', "%2F");
    let reply = call_with_authority(&kubelet.socket, GetInfo::PATH, &authority).unwrap();
    assert!(String::from_utf8_lossy(&reply).contains(&world.provisioner()));

    assert_fails(doctor(), "kubelet has not called");
    kubelet.call(NotifyRegistrationStatus { plugin_registered: false, error: "it is taken".into() }).unwrap();
    assert_fails(doctor(), "kubelet refuses the driver");
    kubelet.call(NotifyRegistrationStatus { plugin_registered: true, error: String::new() }).unwrap();
    let report = doctor().unwrap();
    assert!(
        report.contains("ok       kubelet has registered") && report.contains("ADVICE   there is no CSIDriver"),
        "{report}"
    );

    // The next pod of a surge waits for the socket, and a socket that is removed comes back.
    let next = world.host();
    wait_for_log(&next, "this one stands by");
    drop(host);
    kubelet.wait_for_driver();
    fs::remove_file(&kubelet.socket).unwrap();
    kubelet.wait_for_driver();
}

#[test]
fn a_directory_is_published_with_its_options_and_taken_away_with_no_api_server() {
    let (world, kubelet) = with_directories();
    let proxy = world.proxy();
    let host = world.host_via(&proxy.kubeconfig);
    let claim = world.claim_with_data("data");
    let volume = kubelet.volume(&claim).with_options(&["noexec", "noatime"]);
    kubelet.wait_for_driver();
    assert_refused(volume.publish("early", false), Code::NotFound, "is not staged");
    for _ in 0..2 {
        volume.stage().unwrap();
        volume.publish("writer", false).unwrap();
        volume.publish("reader", true).unwrap();
    }
    assert_eq!(kubelet.mounts().len(), 3);
    fs::write(volume.path("writer").join("new"), "written").unwrap();
    assert_eq!(fs::read_to_string(volume.path("reader").join("new")).unwrap(), "written");
    assert!(
        fs::write(volume.path("reader").join("new"), "").is_err()
            && fs::write(volume.staged_at.join("other"), "").is_ok()
    );
    assert!(["ro", "noexec", "noatime"].iter().all(|option| options_at(&volume.path("reader")).contains(option)));
    assert!(volume.total_bytes("writer").unwrap() > 0);
    assert_refused(volume.total_bytes("nobody"), Code::NotFound, "is not mounted");

    drop(host);
    proxy.set_down(true);
    let _host = world.host_via(&proxy.kubeconfig);
    kubelet.wait_for_driver();
    for _ in 0..2 {
        volume.unpublish("writer").unwrap();
        volume.unpublish("reader").unwrap();
        volume.unstage().unwrap();
    }
    assert!(kubelet.mounts().is_empty() && !volume.path("writer").exists() && world.has_data(&claim));
}

#[test]
fn nothing_is_mounted_but_the_volume_that_the_handle_names() {
    let (world, kubelet) = with_directories();
    let _host = world.host();
    let [own, other] = ["own", "other"].map(|name| world.claim_with_data(name));
    let (volume, neighbour) = (kubelet.volume(&own), kubelet.volume(&other));
    kubelet.wait_for_driver();
    let store = text(&world.mark(&own)["store"]);
    let stage_as = |id: String| Volume { id, ..volume.clone() }.stage();
    assert_refused(stage_as(format!("../{}@{store}", own.volume)), Code::NotFound, "no handle");
    assert_refused(stage_as(format!("pvc-absent@{store}")), Code::NotFound, "no backend on this node has");
    assert_refused(stage_as(format!("{}@another", own.volume)), Code::Unavailable, "mount it again");
    let as_block = VolumeCapability { block: Some(()), ..Default::default() };
    assert_refused(Volume { capability: as_block, ..volume.clone() }.stage(), Code::FailedPrecondition, "volumeMode");

    let (directory, away) = (world.root.join(&own.volume), world.folder.join("away"));
    fs::rename(&directory, &away).unwrap();
    std::os::unix::fs::symlink(&other.volume, &directory).unwrap();
    assert_refused(volume.stage(), Code::Unavailable, &own.volume);
    fs::remove_file(&directory).unwrap();
    fs::rename(&away, &directory).unwrap();
    assert!(kubelet.mounts().is_empty());

    neighbour.stage().unwrap();
    neighbour.publish("pod", false).unwrap();
    let astray = Volume { staged_at: neighbour.staged_at.clone(), ..volume.clone() };
    assert_refused(astray.stage(), Code::FailedPrecondition, "something else is mounted");
    astray.unstage().unwrap();
    volume.stage().unwrap();
    assert_refused(astray.publish("second", false), Code::FailedPrecondition, "is staged at");
    assert_eq!(kubelet.mounts().len(), 3);

    // The pod would write to the node's own disk.
    run(Command::new("umount").arg(&volume.staged_at)).unwrap();
    assert_refused(volume.publish("pod", false), Code::FailedPrecondition, "has been unmounted");
    fs::create_dir(volume.path("left")).unwrap();
    fs::write(volume.path("left").join("file"), "someone's").unwrap();
    assert!(volume.unpublish("left").is_err() && volume.path("left").join("file").exists());
    volume.unstage().unwrap();
    neighbour.unpublish("pod").unwrap();
    neighbour.unstage().unwrap();
}

#[test]
fn a_volume_for_one_pod_goes_to_a_second_only_after_the_first() {
    let (world, kubelet) = with_directories();
    let _host = world.host();
    let mut volume = kubelet.volume(&world.claim("data"));
    volume.capability.access_mode = Some(SINGLE_NODE_SINGLE_WRITER);
    kubelet.wait_for_driver();
    volume.stage().unwrap();
    volume.publish("first", false).unwrap();
    volume.publish("first", false).unwrap();
    assert_refused(volume.publish("second", false), Code::FailedPrecondition, "one pod at a time");
    volume.unpublish("first").unwrap();
    volume.publish("second", false).unwrap();
    volume.unpublish("second").unwrap();
    volume.unstage().unwrap();
}

#[test]
fn each_call_is_finished_after_a_kill_before_or_after_any_of_its_steps() {
    let (world, kubelet) = with_directories();
    let steps = [
        "note-the-staging#1",
        "bind#1",
        "restrict#1",
        "bind#2",
        "restrict#2",
        "unmount#1",
        "remove-the-mount-point#1",
        "unmount#2",
        "forget-the-staging#1",
    ];
    let points = Vec::from_iter(steps.iter().flat_map(|step| ["before", "after"].map(|how| format!("{step}:{how}"))));
    let host = world.host();
    let claims = Vec::from_iter((0..points.len()).map(|index| world.claim_with_data(&format!("data-{index}"))));
    let volumes = Vec::from_iter(claims.iter().map(|claim| kubelet.volume(claim).with_options(&["noexec"])));
    drop(host);

    let faults =
        Vec::from_iter(claims.iter().zip(&points).map(|(claim, point)| format!("{}={point}", claim.volume))).join(",");
    let host = Host::start_with_faults(&PLANE.host_kubeconfig(), &world.config_file(), &world.name, &[], Some(&faults))
        .unwrap();
    kubelet.wait_for_driver();
    let mount = |volume: &Volume| volume.stage().and_then(|()| volume.publish("pod", true));
    let unmount = |volume: &Volume| volume.unpublish("pod").and_then(|()| volume.unstage());
    std::thread::scope(|scope| {
        volumes.iter().for_each(|volume| drop(scope.spawn(|| mount(volume).and_then(|()| unmount(volume)))));
        eventually("every fault has struck", || host.daemon.log().matches("struck pvc-").count() == points.len());
        drop(host);
    });

    let _host = world.host();
    kubelet.wait_for_driver();
    for (volume, point) in volumes.iter().zip(&points) {
        mount(volume).unwrap();
        let options = options_at(&volume.path("pod"));
        assert!(
            options.starts_with("ro,") && options.contains("noexec") && options.lines().count() == 1,
            "{point}: {options}"
        );
        assert_eq!(fs::read_to_string(volume.path("pod").join("data")).unwrap(), "precious", "{point}");
        unmount(volume).unwrap();
    }
    assert!(kubelet.mounts().is_empty() && claims.iter().all(|claim| world.has_data(claim)));
}

#[test]
fn a_device_is_published_in_either_mode_and_one_that_has_lost_its_filesystem_is_never_formatted() {
    let (mut world, pool) = Pool::new();
    let kubelet = Kubelet::for_world(&mut world);
    let _host = world.host();
    let [files, block] = ["Filesystem", "Block"].map(|mode| {
        world.claim_with(&mode.to_lowercase(), json!({ "spec": merged(sized("32Mi"), json!({ "volumeMode": mode })) }))
    });
    let volumes = [kubelet.volume(&files).with_options(&["noatime"]), kubelet.volume(&block)];
    kubelet.wait_for_driver();
    for volume in volumes.iter().chain(&volumes) {
        volume.stage().unwrap();
        volume.publish("pod", false).unwrap();
    }
    fs::write(volumes[0].path("pod").join("data"), "precious").unwrap();
    assert!(options_at(&volumes[0].path("pod")).contains("noatime"));
    pool.sh(&format!("printf precious | dd of={:?} conv=fsync,notrunc status=none", volumes[1].path("pod")));
    assert_eq!(pool.sh(&format!("head -c 8 {}", block.volume)), "precious");
    assert_eq!(volumes[1].total_bytes("pod").unwrap(), 32 << 20);
    for volume in &volumes {
        volume.unpublish("pod").unwrap();
        volume.unstage().unwrap();
    }
    assert!(kubelet.mounts().is_empty());

    let device = format!("/run/wharfinger/devices/{}", files.volume);
    let digest = format!("sha256sum <{device}");
    let wiped = pool.sh(&format!("wipefs -qa {device}; {digest}"));
    assert_refused(volumes[0].stage(), Code::Unavailable, "mount");
    volumes[0].unstage().unwrap();
    assert_eq!(pool.sh(&digest), wiped);
    files.reclaim();
    block.reclaim();
}

//! The fake host, as an author uses it.

// That these compile here shows that it has the real host's signatures. Their own tests run too.
#[path = "../../cephfs/src/lib.rs"]
mod cephfs_plugin;
#[path = "../../csi-forward/src/lib.rs"]
mod csi_plugin;
#[path = "../../local/src/lib.rs"]
mod local_plugin;
#[path = "../../lvm-iscsi/src/lib.rs"]
mod lvm_iscsi_plugin;
#[path = "../../lvm-local/src/lib.rs"]
mod lvm_local_plugin;
#[path = "../../nfs/src/lib.rs"]
mod nfs_plugin;
#[path = "../../examples/rawfile/src/lib.rs"]
mod rawfile_plugin;
#[path = "../../shared/src/lib.rs"]
mod shared_plugin;
#[path = "../../truenas/src/lib.rs"]
mod truenas_plugin;
#[path = "../../zfs/src/lib.rs"]
mod zfs_plugin;

use std::time::{Duration, SystemTime};

use wharfinger_sdk::testing::{FakeHost, FakeReply};
use wharfinger_sdk::*;

struct Tank;

impl Backend for Tank {
    fn describe() -> Description {
        Description::new("tank", "1", "")
            .with_access_modes(AccessMode::ALL)
            .with_volume_modes([VolumeMode::Block])
            .with_parameters([Parameter::new("act", "").renamed_from("deed").with_default("make")])
            .with_templates([Template::new("make", "create"), Template::new("drop", "destroy")])
            .needing("commands", "{}")
            .needing("iscsi", "{}")
    }

    fn provision(volume: &Volume) -> Result<Outcome> {
        log::warn!("at {:?}", clock::now().duration_since(SystemTime::UNIX_EPOCH));
        let printed = commands::run(&volume.parameter("act").unwrap_or_default(), &[])?;
        volume.set_notes(&printed)?;
        let device = commands::open_device()?;
        Ok(Outcome::new(device.size()).with_source(iscsi::serve(&device)?))
    }

    fn delete(volume: &Volume) -> Result<()> {
        if volume.notes() != "hasty" {
            iscsi::withdraw()?;
        }
        commands::run("drop", &[]).map(drop)
    }
}

export!(Tank);

#[test]
fn calls_logs_notes_and_the_clock_can_be_seen_and_set() {
    let host = FakeHost::<Tank>::new().with_time(SystemTime::UNIX_EPOCH + Duration::from_secs(5));
    host.reply("make", FakeReply::printing("id 7"));
    assert_eq!(host.provision().unwrap().source.as_deref(), Some("iscsi"));
    assert_eq!(host.calls(), ["commands.run make", "volume.set-notes", "commands.open-device", "iscsi.serve"]);
    assert_eq!(host.log(), ["warning: at Ok(5s)"]);
    assert_eq!(host.notes(), "id 7");
    host.delete().unwrap();
}

#[test]
fn what_the_real_host_refuses_is_refused() {
    let kind = |host: FakeHost<Tank>| host.provision().unwrap_err().kind();
    assert_eq!(kind(FakeHost::new().with_parameter("deed", "drop")), ErrorKind::Denied);
    assert_eq!(kind(FakeHost::new().with_parameter("act", "undeclared")), ErrorKind::Denied);
    assert_eq!(kind(FakeHost::new().without_grant("iscsi")), ErrorKind::Denied);
    assert_eq!(kind(FakeHost::new().with_size_limit(1)), ErrorKind::Failed);

    let host = FakeHost::<Tank>::new();
    host.reply("make", FakeReply::failing(1, "no"));
    assert_eq!(host.provision().unwrap_err().kind(), ErrorKind::Failed);
    assert!(host.storage().is_gone());
    host.reply("make", FakeReply::printing("hasty"));
    host.provision().unwrap();
    assert!(host.delete().unwrap_err().message().contains("still served"));
}

#[test]
fn a_name_with_a_mistake_in_it_fails_the_test() {
    let mistakes: [fn(FakeHost<Tank>); 4] = [
        |host| host.fail_once("commands.open_device", ErrorKind::Pending),
        |host| host.reply("mkae", FakeReply::default()),
        |host| drop(host.without_grant("comands")),
        |host| drop(host.with_parameter("atc", "make")),
    ];
    for mistake in mistakes {
        assert!(std::panic::catch_unwind(|| mistake(FakeHost::new())).is_err());
    }
}

#[test]
fn an_error_and_a_log_line_need_no_host() {
    log::info!("no {}", "host");
    assert_eq!(Error::invalid("bad").kind(), ErrorKind::Invalid);
}

#[test]
fn every_function_of_the_wit_has_a_fake() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = std::fs::read_dir(root.join("src/fake")).unwrap();
    let fakes: String = files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let wit = [include_str!("../../../wit/types.wit"), include_str!("../../../wit/capabilities.wit")].concat();
    let names: Vec<&str> = wit.lines().filter_map(|line| Some(line.split_once(": func(")?.0.trim())).collect();
    assert!(names.len() > 80);
    for name in &names {
        let wanted = names.iter().filter(|other| *other == name).count();
        assert!(fakes.matches(&format!("pub fn {}(", name.replace('-', "_"))).count() >= wanted, "{name}");
    }
}

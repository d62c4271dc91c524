//! A ZFS dataset or zvol. The grant's file of templates, from templates/, says which.

use wharfinger_sdk::{
    AccessMode, Backend, Capacity, Check, Description, Device, Error, ErrorKind, Expand, Health, Outcome, Parameter,
    Result, Room, Template, Validate, Volume, VolumeMode, commands, directory, filesystem, iscsi, local, nfs,
};

const COMMANDS: &str = "{ templates: { file: zfs-datasets.yaml, variables: { pool: tank, dataset: k8s } } }";

struct Zfs;

fn served_by(volume: &Volume) -> String {
    volume.parameter("serve").unwrap_or_default()
}

/// Gives ZFS's own words, and the kind of error that they mean.
fn run(template: &str, values: &[(String, String)]) -> Result<()> {
    let reply = commands::attempt(template, values)?;
    let Some(error) = reply.failure() else { return Ok(()) };
    let said = reply.stderr();
    let (kind, advice) = if said.contains("out of space") {
        (ErrorKind::NoSpace, "The pool is full: make room")
    } else if said.contains("has children") {
        (ErrorKind::Busy, "It has a snapshot or a dataset that is not Wharfinger's: destroy that")
    } else if said.contains("busy") {
        (ErrorKind::Busy, "Something still uses it")
    } else {
        return Err(error);
    };
    Err(Error::new(kind, &format!("{advice} ({said:.300})")))
}

fn make(volume: &Volume) -> Result<()> {
    if !commands::probe()? {
        run(if volume.has_origin() { "clone" } else { "create" }, &[])?;
    }
    match volume.parameter("compression") {
        Some(algorithm) => run("compress", &[("algorithm".into(), algorithm)]),
        None => Ok(()),
    }
}

fn provision_dataset(volume: &Volume) -> Result<Outcome> {
    if volume.mode() == VolumeMode::Block || served_by(volume) == "iscsi" {
        return Err(Error::new(ErrorKind::Unsupported, "that needs a zvol: use a backend with zfs-zvols.yaml"));
    }
    let ownership = directory::ownership(volume)?;
    make(volume)?;
    run("prepare", &[])?;
    run("grow", &[])?;
    let directory = commands::open_directory(&ownership)?;
    let source = if served_by(volume) == "nfs" { nfs::serve(&directory)? } else { local::serve(&directory)? };
    Ok(Outcome::new(volume.size()).with_source(source))
}

fn provision_zvol(volume: &Volume) -> Result<Outcome> {
    if served_by(volume) == "nfs" {
        return Err(Error::new(ErrorKind::Unsupported, "that needs a dataset: use a backend with zfs-datasets.yaml"));
    }
    let kind = volume.parameter("fsType").filter(|_| volume.mode() == VolumeMode::Filesystem);
    if let Some(kind) = &kind {
        let least = filesystem::minimum_size(kind)?;
        if volume.size() < least {
            return Err(Error::invalid(format!("{kind} needs {}Mi: ask for at least that", least >> 20)));
        }
    }
    make(volume)?;
    let device = open_grown(volume)?;
    if let Some(kind) = &kind {
        filesystem::format(&device, kind)?;
    }
    let source = if served_by(volume) == "iscsi" { iscsi::serve(&device)? } else { local::serve_device(&device)? };
    Ok(Outcome::new(device.size()).with_source(source))
}

fn open_grown(volume: &Volume) -> Result<Device> {
    if commands::open_device()?.size() < volume.size() {
        run("grow", &[])?;
    }
    commands::open_device()
}

impl Backend for Zfs {
    fn describe() -> Description {
        let own = [
            Parameter::new("serve", "To the pods of this node, a dataset over NFS, or a zvol over iSCSI.")
                .with_choices(&["local", "nfs", "iscsi"])
                .with_default("local"),
            Parameter::new("compression", "By default that of the parent dataset.")
                .with_choices(&["off", "lz4", "zstd", "gzip"]),
            Parameter::new("fsType", "The filesystem on a zvol.").with_choices(&["xfs", "ext4"]).with_default("ext4"),
        ];
        Description::new("zfs", env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_DESCRIPTION"))
            .with_access_modes(AccessMode::ALL)
            .with_volume_modes([VolumeMode::Filesystem, VolumeMode::Block])
            .with_parameters(own.into_iter().chain(directory::ownership_parameters()))
            .with_templates([
                Template::new("create", "create"),
                Template::new("grow", "grow"),
                Template::new("destroy", "destroy"),
                Template::new("prepare", "create").optional(),
                Template::new("clone", "create").optional(),
                Template::new("compress", "create").with_values(&["algorithm"]).optional(),
                Template::new("room", "read").optional(),
                Template::new("health", "read"),
            ])
            .needing("commands", COMMANDS)
            .wanting("nfs", "{ clients: [192.0.2.0/24] }")
            .wanting("filesystem", "{}")
            .wanting("iscsi", "{}")
    }

    fn provision(volume: &Volume) -> Result<Outcome> {
        if commands::makes_device()? { provision_zvol(volume) } else { provision_dataset(volume) }
    }

    fn delete(volume: &Volume) -> Result<()> {
        let withdrawn = match served_by(volume).as_str() {
            "nfs" => nfs::withdraw(),
            "iscsi" => iscsi::withdraw(),
            _ => Ok(()),
        };
        // A provision that was denied the export must still be undone. The host destroys nothing that is served.
        withdrawn.or_else(|error| if error.kind() == ErrorKind::Denied { Ok(()) } else { Err(error) })?;
        if commands::probe()? {
            run("destroy", &[])?;
        }
        Ok(())
    }
}

impl Expand for Zfs {
    fn expand(volume: &Volume) -> Result<Outcome> {
        if !commands::makes_device()? {
            run("grow", &[])?;
            return Ok(Outcome::new(volume.size()));
        }
        let outcome = Outcome::new(open_grown(volume)?.size());
        let is_done = volume.mode() == VolumeMode::Block && served_by(volume) == "local";
        Ok(if is_done { outcome } else { outcome.with_node_step() })
    }
}

impl Validate for Zfs {
    fn check_parameters(check: &mut Check) {
        directory::check_ownership(check);
    }
}

impl Capacity for Zfs {
    fn measure() -> Result<Room> {
        let printed = commands::run("room", &[])?;
        match printed.split_whitespace().map(str::parse).collect::<Vec<_>>()[..] {
            [Ok(free), Ok(used)] => Ok(Room::new(free, free.saturating_add(used))),
            _ => Err(Error::new(ErrorKind::Failed, "`room` must print the bytes that are free and used: correct it")),
        }
    }
}

impl Health for Zfs {
    fn check() -> Result<()> {
        match commands::run("health", &[])?.trim() {
            // A pool that has lost a disk still works.
            "ONLINE" | "DEGRADED" => Ok(()),
            state => Err(Error::new(ErrorKind::Retry, &format!("the pool is {state}: see `zpool status`"))),
        }
    }
}

wharfinger_sdk::export!(Zfs: Expand, Validate, Capacity, Health);

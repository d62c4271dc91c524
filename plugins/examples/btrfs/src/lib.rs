//! A btrfs subvolume with a quota. The host knows nothing of btrfs: the operator grants the commands.

use wharfinger_sdk::{
    AccessMode, Backend, Capacity, Check, Description, Expand, Outcome, Parameter, Result, Room, Snapshots, Template,
    Validate, Volume, VolumeMode, commands, directory, local, nfs,
};

/// For a btrfs at /srv/pool, after `btrfs quota enable /srv/pool`.
const COMMANDS: &str = concat!(
    "{ directory: '/srv/pool/{volume}', store: [findmnt, -no, UUID, --mountpoint, /srv/pool], ",
    "probe: { argv: [stat, '{path}'], absent: No such file }, run: { ",
    "room: { effect: read, argv: [df, -B1, '--output=avail,size', /srv/pool] }, ",
    "create: { effect: create, argv: [btrfs, subvolume, create, '{path}'] }, ",
    "clone: { effect: create, argv: [btrfs, subvolume, snapshot, '/srv/pool/{origin}', '{path}'] }, ",
    "compress: { effect: create, argv: [btrfs, property, set, '{path}', compression, '{algorithm}'], ",
    "values: { algorithm: [zstd, lzo, zlib] } }, ",
    "limit: { effect: grow, argv: [btrfs, qgroup, limit, '{bytes}', '{path}'] }, ",
    "destroy: { effect: destroy, argv: [btrfs, subvolume, delete, --commit-after, '{path}'] }, ",
    "snapshot: { effect: snapshot, argv: [btrfs, subvolume, snapshot, -r, '/srv/pool/{origin}', '/srv/pool/{snapshot}'] }, ",
    "restore: { effect: restore, argv: [btrfs, subvolume, snapshot, '/srv/pool/{snapshot}', '{path}'] }, ",
    "drop: { effect: destroySnapshot, argv: [btrfs, subvolume, delete, --commit-after, '/srv/pool/{snapshot}'] } }, ",
    "snapshots: { probe: { argv: [stat, '/srv/pool/{snapshot}'], absent: No such file } } }"
);

struct Btrfs;

fn is_exported(volume: &Volume) -> bool {
    volume.parameter("serve").as_deref() == Some("nfs")
}

impl Backend for Btrfs {
    fn describe() -> Description {
        let own = [
            Parameter::new("serve", "To the pods of this node, or over NFS.")
                .with_choices(&["local", "nfs"])
                .with_default("local"),
            Parameter::new("compression", "An algorithm that the grant allows."),
        ];
        Description::new("btrfs", env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_DESCRIPTION"))
            .with_access_modes(AccessMode::ALL)
            .with_volume_modes([VolumeMode::Filesystem])
            .with_parameters(own.into_iter().chain(directory::ownership_parameters()))
            .with_templates([
                Template::new("create", "create"),
                Template::new("limit", "grow"),
                Template::new("destroy", "destroy"),
                Template::new("clone", "create").optional(),
                Template::new("compress", "create").with_values(&["algorithm"]).optional(),
                Template::new("room", "read").optional(),
            ])
            .needing("commands", COMMANDS)
            .wanting("nfs", "{ clients: [192.0.2.0/24] }")
    }

    fn provision(volume: &Volume) -> Result<Outcome> {
        let ownership = directory::ownership(volume)?;
        if !commands::probe()? {
            commands::run(if volume.has_origin() { "clone" } else { "create" }, &[])?;
        }
        if let Some(algorithm) = volume.parameter("compression") {
            commands::run("compress", &[("algorithm".into(), algorithm)])?;
        }
        commands::run("limit", &[])?;
        let directory = commands::open_directory(&ownership)?;
        let source = if is_exported(volume) { nfs::serve(&directory)? } else { local::serve(&directory)? };
        Ok(Outcome::new(volume.size()).with_source(source))
    }

    fn delete(volume: &Volume) -> Result<()> {
        if is_exported(volume) {
            nfs::withdraw()?;
        }
        if commands::probe()? {
            commands::run("destroy", &[])?;
        }
        Ok(())
    }
}

impl Expand for Btrfs {
    fn expand(volume: &Volume) -> Result<Outcome> {
        commands::run("limit", &[])?;
        Ok(Outcome::new(volume.size()))
    }
}

impl Validate for Btrfs {
    fn check_parameters(check: &mut Check) {
        directory::check_ownership(check);
    }
}

/// The host would do as much by itself. A plugin needs this where a step takes several templates, or values.
impl Snapshots for Btrfs {
    fn take(_: &Volume) -> Result<()> {
        commands::run("snapshot", &[]).map(drop)
    }

    fn restore(_: &Volume) -> Result<()> {
        commands::run("restore", &[]).map(drop)
    }

    fn delete(_: &Volume) -> Result<()> {
        if commands::probe()? {
            commands::run("drop", &[])?;
        }
        Ok(())
    }
}

impl Capacity for Btrfs {
    fn measure() -> Result<Room> {
        Room::parse(&commands::run("room", &[])?)
    }
}

wharfinger_sdk::export!(Btrfs: Expand, Validate, Snapshots, Capacity);

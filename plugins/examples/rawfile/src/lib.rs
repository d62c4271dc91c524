//! A sparse file on a loop device, for the pods of its node.

use wharfinger_sdk::{
    AccessMode, Backend, Capacity, Description, Error, Expand, Outcome, Parameter, Result, Room, Template, Volume,
    VolumeMode, commands, filesystem, local,
};

const COMMANDS: &str = concat!(
    "{ locate: [losetup, -nO, NAME, -j, '/srv/raw/{volume}'], activate: [losetup, -fL, '/srv/raw/{volume}'], ",
    "roundTo: 1Mi, store: [findmnt, -no, UUID, -T, /srv/raw], ",
    "probe: { argv: [stat, '/srv/raw/{volume}'], absent: No such file }, run: { ",
    "room: { effect: read, argv: [df, -B1, '--output=avail,size', /srv/raw] }, ",
    "create: { effect: create, argv: [install, -m600, /dev/null, '/srv/raw/{volume}'] }, ",
    "grow: { effect: grow, argv: [truncate, -cs, '>{bytes}', '/srv/raw/{volume}'] }, ",
    "refresh: { effect: grow, argv: [losetup, -c, '{path}'] }, ",
    "detach: { effect: destroy, argv: [losetup, -d, '{path}'] }, ",
    "destroy: { effect: destroy, argv: [rm, '/srv/raw/{volume}'] } } }"
);

struct Rawfile;

impl Backend for Rawfile {
    fn describe() -> Description {
        Description::new("rawfile", env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_DESCRIPTION"))
            .with_access_modes(AccessMode::ALL)
            .with_volume_modes([VolumeMode::Filesystem, VolumeMode::Block])
            .with_parameters([Parameter::new("fsType", "The filesystem.")
                .with_choices(&["xfs", "ext4"])
                .with_default("ext4")])
            .with_templates([
                Template::new("create", "create"),
                Template::new("grow", "grow"),
                Template::new("refresh", "grow"),
                Template::new("detach", "destroy"),
                Template::new("destroy", "destroy"),
                Template::new("room", "read").optional(),
            ])
            .needing("commands", COMMANDS)
            .needing("filesystem", "{}")
    }

    fn provision(volume: &Volume) -> Result<Outcome> {
        let kind = volume.parameter("fsType").filter(|_| volume.mode() == VolumeMode::Filesystem);
        if let Some(kind) = &kind {
            let least = filesystem::minimum_size(kind)?;
            if volume.size() < least {
                return Err(Error::invalid(format!("{kind} needs {}Mi: ask for at least that", least >> 20)));
            }
        }
        if !commands::probe()? {
            commands::run("create", &[])?;
        }
        commands::run("grow", &[])?;
        let device = commands::open_device()?;
        if let Some(kind) = &kind {
            filesystem::format(&device, kind)?;
        }
        Ok(Outcome::new(device.size()).with_source(local::serve_device(&device)?))
    }

    fn delete(_: &Volume) -> Result<()> {
        if commands::probe()? {
            // That attaches a file that is not attached, so `detach` always has work to do.
            commands::open_device()?;
            commands::run("detach", &[])?;
            commands::run("destroy", &[])?;
        }
        Ok(())
    }
}

impl Expand for Rawfile {
    fn expand(volume: &Volume) -> Result<Outcome> {
        commands::open_device()?;
        commands::run("grow", &[])?;
        commands::run("refresh", &[])?;
        let outcome = Outcome::new(commands::open_device()?.size());
        Ok(if volume.mode() == VolumeMode::Filesystem { outcome.with_node_step() } else { outcome })
    }
}

impl Capacity for Rawfile {
    fn measure() -> Result<Room> {
        Room::parse(&commands::run("room", &[])?)
    }
}

wharfinger_sdk::export!(Rawfile: Expand, Capacity);

//! A dataset over NFS, or a zvol over iSCSI, on TrueNAS. The requests are in templates/truenas.yaml.

use wharfinger_sdk::{
    AccessMode, Backend, Capacity, Check, Description, Error, ErrorKind, Expand, Health, Outcome, Parameter, Parsed,
    Result, Room, Scope, Source, Template, Validate, Volume, VolumeMode, api, publish,
};

const API: &str = "{ url: 'wss://nas.example.com/api/current', ca: nas-ca.pem, credential: { secret: truenas }, \
                   templates: { file: truenas.yaml, variables: { pool: tank, dataset: k8s, networks: [192.0.2.0/24] } } }";
const PUBLISH: &str = "{ nfs: { server: nas.example.com, path: '{mountpoint}' } }";

/// What serves a zvol, in the order in which it is made: each part's lookup, and the templates that add and remove it.
const TARGET_PARTS: [[&str; 3]; 3] = [
    ["extent", "addExtent", "removeExtent"],
    ["target", "addTarget", "removeTarget"],
    ["mapping", "addMapping", "removeMapping"],
];

struct TrueNas;

fn is_zvol(volume: &Volume) -> bool {
    volume.mode() == VolumeMode::Block || volume.parameter("serve").as_deref() == Some("iscsi")
}

fn mode(text: &str) -> Parsed<String> {
    let mode = u32::from_str_radix(text.trim().trim_start_matches("0o"), 8).ok().filter(|mode| *mode <= 0o777);
    mode.map(|mode| format!("{mode:03o}")).ok_or_else(|| "use an octal mode up to 0777".into())
}

fn run(template: &str) -> Result<()> {
    api::run(template, &[]).map(drop)
}

fn grow(volume: &Volume) -> Result<()> {
    run(if is_zvol(volume) { "growZvol" } else { "growDataset" })
}

fn make(volume: &Volume) -> Result<()> {
    if volume.has_origin() {
        return run("clone");
    }
    let compression = ("compression".into(), volume.parameter("compression").unwrap_or_default().to_uppercase());
    api::run(if is_zvol(volume) { "createZvol" } else { "createDataset" }, &[compression]).map(drop)
}

fn serve_zvol(volume: &Volume) -> Result<Source> {
    for [lookup, add, _] in TARGET_PARTS {
        if !api::find(lookup)? {
            run(add)?;
        }
    }
    publish::remote_iscsi(&volume.parameter("fsType").unwrap_or_default())
}

fn serve_dataset(volume: &Volume, mode: String) -> Result<Source> {
    if !api::find("share")? {
        // A copy keeps the mode that it came with.
        if !volume.has_origin() {
            api::run("setMode", &[("mode".into(), mode)])?;
        }
        run("addShare")?;
    }
    publish::remote_nfs()
}

/// Refuses, before anything is made, what no zvol could serve.
fn check_zvol(volume: &Volume) -> Result<()> {
    let modes = volume.access_modes();
    let is_shared =
        modes.contains(&AccessMode::ReadWriteMany) || (modes.contains(&AccessMode::ReadOnlyMany) && modes.len() > 1);
    if is_shared && volume.mode() == VolumeMode::Filesystem {
        return Err(Error::invalid(
            "a filesystem on iSCSI has one writer: use ReadWriteOnce, or a class with `serve: nfs`",
        ));
    }
    Ok(())
}

impl Backend for TrueNas {
    fn describe() -> Description {
        let parts = TARGET_PARTS.into_iter().chain([["share", "addShare", "removeShare"]]);
        let parts = parts.flat_map(|[lookup, add, remove]| {
            [Template::new(lookup, "lookup"), Template::new(add, "create"), Template::new(remove, "withdraw")]
        });
        let templates = [
            Template::new("createDataset", "create").with_values(&["compression"]),
            Template::new("createZvol", "create").with_values(&["compression"]),
            Template::new("clone", "create").optional(),
            Template::new("setMode", "create").with_values(&["mode"]),
            Template::new("growDataset", "grow"),
            Template::new("growZvol", "grow"),
            Template::new("destroy", "destroy"),
            Template::new("room", "read"),
            Template::new("health", "read"),
        ];
        Description::new("truenas", env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_DESCRIPTION"))
            .with_access_modes(AccessMode::ALL)
            .with_volume_modes([VolumeMode::Filesystem, VolumeMode::Block])
            .with_scope(Scope::Cluster)
            .with_parameters([
                Parameter::new("serve", "A dataset over NFS, or a zvol over iSCSI. A Block claim always gets a zvol.")
                    .with_choices(&["nfs", "iscsi"])
                    .with_default("nfs"),
                Parameter::new("compression", "Of a new volume. A copy has that of the parent dataset.")
                    .with_choices(&["inherit", "off", "lz4", "zstd", "gzip"])
                    .with_default("inherit"),
                Parameter::new("fsType", "The filesystem on a zvol.")
                    .with_choices(&["xfs", "ext4"])
                    .with_default("ext4"),
                Parameter::new("mode", "Of a new dataset's top directory, in octal.").with_default("0777"),
            ])
            .with_templates(templates.into_iter().chain(parts))
            .needing("api", API)
            .needing("publish", PUBLISH)
    }

    fn provision(volume: &Volume) -> Result<Outcome> {
        let mode = volume.parse_parameter("mode", mode)?.unwrap_or_default();
        if is_zvol(volume) {
            check_zvol(volume)?;
        }
        if !api::probe()? {
            make(volume)?;
        }
        if volume.has_origin() {
            grow(volume)?;
        }
        let source = if is_zvol(volume) { serve_zvol(volume)? } else { serve_dataset(volume, mode)? };
        Ok(Outcome::new(volume.size()).with_source(source))
    }

    fn delete(volume: &Volume) -> Result<()> {
        if is_zvol(volume) {
            TARGET_PARTS.iter().rev().try_for_each(|[_, _, remove]| run(remove))?;
        } else {
            run("removeShare")?;
        }
        if !api::probe()? {
            return Ok(());
        }
        let Some(error) = api::attempt("destroy", &[])?.failure() else { return Ok(()) };
        let advice = "It stays while it has a snapshot, a clone or a dataset inside it: delete that";
        Err(Error::new(ErrorKind::Busy, &format!("{}. {advice}", error.message())))
    }
}

impl Expand for TrueNas {
    fn expand(volume: &Volume) -> Result<Outcome> {
        grow(volume)?;
        let outcome = Outcome::new(volume.size());
        Ok(if is_zvol(volume) { outcome.with_node_step() } else { outcome })
    }
}

impl Validate for TrueNas {
    fn check_parameters(check: &mut Check) {
        check.parse_parameter("mode", mode);
    }
}

impl Capacity for TrueNas {
    fn measure() -> Result<Room> {
        let reply = api::run("room", &[])?;
        let free = reply.number("available")?;
        Ok(Room::new(free, free.saturating_add(reply.number("used")?)))
    }
}

impl Health for TrueNas {
    fn check() -> Result<()> {
        match api::run("health", &[])?.field("status").as_deref().unwrap_or("not listed") {
            // A pool that has lost a disk still works.
            "ONLINE" | "DEGRADED" => Ok(()),
            status => Err(Error::new(ErrorKind::Retry, &format!("the pool is {status}: see Storage in TrueNAS"))),
        }
    }
}

wharfinger_sdk::export!(TrueNas: Expand, Validate, Capacity, Health);

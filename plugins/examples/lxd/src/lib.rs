//! A custom volume of an LXD server, whose machine exports the pool over NFS. The requests are in templates/lxd.yaml.

use wharfinger_sdk::{
    AccessMode, Backend, Capacity, Description, Error, ErrorKind, Expand, Outcome, Result, Room, Scope, Template,
    Volume, VolumeMode, api, publish,
};

const API: &str = "{ url: 'https://lxd.example.com:8443', ca: lxd-ca.pem, credential: { secret: lxd }, \
                   templates: { file: lxd.yaml, variables: { pool: k8s } } }";
const PUBLISH: &str =
    "{ nfs: { server: lxd.example.com, path: '/var/lib/lxd/storage-pools/k8s/custom/default_{name}' } }";

struct Lxd;

impl Backend for Lxd {
    fn describe() -> Description {
        Description::new("lxd", env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_DESCRIPTION"))
            .with_access_modes(AccessMode::ALL)
            .with_volume_modes([VolumeMode::Filesystem])
            .with_scope(Scope::Cluster)
            .with_templates([
                Template::new("create", "create"),
                Template::new("clone", "create").optional(),
                Template::new("grow", "grow"),
                Template::new("listSnapshots", "read"),
                Template::new("destroy", "destroy"),
                Template::new("room", "read").optional(),
            ])
            .needing("api", API)
            .needing("publish", PUBLISH)
    }

    fn provision(volume: &Volume) -> Result<Outcome> {
        if !api::probe()? {
            api::run(if volume.has_origin() { "clone" } else { "create" }, &[])?;
        }
        Ok(Outcome::new(volume.size()).with_source(publish::remote_nfs()?))
    }

    fn delete(_: &Volume) -> Result<()> {
        if !api::probe()? {
            return Ok(());
        }
        // LXD would delete these along with their volume. The host sees to it that its own have gone by then.
        if let Some(snapshot) = api::run("listSnapshots", &[])?.field("first") {
            return Err(Error::new(
                ErrorKind::Busy,
                &format!("the volume stays for its snapshot {snapshot}: delete that"),
            ));
        }
        api::run("destroy", &[]).map(drop)
    }
}

impl Expand for Lxd {
    fn expand(volume: &Volume) -> Result<Outcome> {
        api::run("grow", &[])?;
        Ok(Outcome::new(volume.size()))
    }
}

impl Capacity for Lxd {
    fn measure() -> Result<Room> {
        let reply = api::run("room", &[])?;
        let total = reply.number("total")?;
        Ok(Room::new(total.saturating_sub(reply.number("used")?), total))
    }
}

wharfinger_sdk::export!(Lxd: Expand, Capacity);

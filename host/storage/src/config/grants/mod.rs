//! What a backend's plugin may do.

mod commands;
mod csi;
mod publish;
mod remote;

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

pub use self::commands::{CommandsGrant, LINKS};
pub use self::csi::CsiGrant;
pub use self::publish::PublishGrant;
pub use self::remote::{RemoteGrant, RemoteIscsi, RemoteNfs};
use crate::config::field::{Field, Section};
use crate::config::files::Files;
use crate::config::problem::Problem;
use crate::config::templates::{self, Action, Site, Templates};
use crate::model::size;
use crate::model::text::is_plain_path;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grants {
    pub dirs: Option<DirsGrant>,
    pub lvm: Option<LvmGrant>,
    pub filesystem: Option<FilesystemGrant>,
    pub nfs: Option<NfsGrant>,
    pub iscsi: Option<IscsiGrant>,
    /// For directories.
    pub publish: Option<PublishGrant>,
    pub csi: Option<CsiGrant>,
    /// For storage on this node.
    pub commands: Option<CommandsGrant>,
    pub remote: Option<RemoteGrant>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DirsGrant {
    pub root: String,
    pub quota: Quota,
    pub shares: Shares,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shares {
    None,
    Apart,
    /// One may lie inside another.
    Nested,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quota {
    None,
    Xfs,
    Ceph,
}

impl Quota {
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Xfs => "xfs",
            Self::Ceph => "ceph",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct LvmGrant {
    pub groups: Vec<String>,
    pub max_size: Option<u64>,
    /// The most that a thin pool's volumes may add up to, as a multiple of its size.
    pub overcommit: f64,
    pub zero: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FilesystemGrant {
    pub mount_root: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum NfsGrant {
    /// A NAS exports the `dirs` root as `server:path`.
    Nas {
        server: String,
        path: String,
    },
    Kernel(KernelNfs),
}

/// This node's own NFS server.
#[derive(Clone, Debug, PartialEq)]
pub struct KernelNfs {
    /// Each as `address/length`, which exportfs takes without asking DNS. Never empty.
    pub clients: Vec<String>,
    pub server: Option<String>,
    pub root_squash: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct IscsiGrant {
    pub portal: Option<SocketAddr>,
    /// `None` lets in any initiator.
    pub initiators: Option<Vec<String>>,
    pub chap: bool,
}

impl Grants {
    pub const NAMES: [&str; 9] = ["dirs", "lvm", "filesystem", "nfs", "iscsi", "publish", "csi", "commands", "api"];

    pub(super) fn read(field: &Field, files: &Files) -> Result<Self, Problem> {
        let section = field.section(&Self::NAMES)?;
        let Some((name, grant)) = ["api", "commands"].into_iter().find_map(|name| Some((name, section.get(name)?)))
        else {
            return Self::read_local(field, &section, None);
        };
        let expanded = templates::file::expand(grant, files)?;
        let blame = |problem| templates::file::blame(grant, problem);
        let grant = grant.item(expanded.as_ref().unwrap_or(grant.node()));
        let has_place = grant.entries()?.iter().any(|(key, _)| CommandsGrant::PLACES.contains(key));
        if name == "commands" && (has_place || section.get("publish").is_none()) {
            let commands = CommandsGrant::read(&grant, files).map_err(blame)?;
            return Self::read_local(field, &section, Some(commands));
        }
        if let Some((_, other)) = field.entries()?.iter().find(|(key, _)| ![name, "publish"].contains(key)) {
            return Err(
                other.problem(format!("the storage is elsewhere, so only `publish` goes with `{name}`: remove this"))
            );
        }
        let site = if name == "api" { Site::BehindApi } else { Site::BehindCommands };
        let publish = section.require("publish", RemoteNfs::EXAMPLE)?;
        let remote = RemoteGrant::read_templates(&grant, site, files).and_then(|all| RemoteGrant::read(all, publish));
        Ok(Self { remote: Some(remote.map_err(blame)?), ..Self::default() })
    }

    fn read_local(field: &Field, section: &Section, commands: Option<CommandsGrant>) -> Result<Self, Problem> {
        if let Some(publish) = section.get("publish").filter(|_| section.get("dirs").is_none()) {
            return Err(publish.problem(
                "add a `dirs` grant, for the directories to publish. For storage that is elsewhere, add `api`, or \
                 `commands` with no `directory`, `device` or `locate`",
            ));
        }
        let grants = Self {
            dirs: section.optional("dirs", DirsGrant::read)?,
            lvm: section.optional("lvm", LvmGrant::read)?,
            filesystem: section.optional("filesystem", FilesystemGrant::read)?,
            nfs: section.optional("nfs", NfsGrant::read)?,
            iscsi: section.optional("iscsi", IscsiGrant::read)?,
            publish: section.optional("publish", PublishGrant::read)?,
            csi: section.optional("csi", CsiGrant::read)?,
            commands,
            remote: None,
        };
        let tools_see_root = |dirs: &&DirsGrant| dirs.quota == Quota::Xfs || grants.kernel_nfs().is_some();
        let has_devices = grants.has_devices();
        let conflicts = [
            (
                "commands",
                grants.dirs.is_some() || grants.lvm.is_some(),
                "one backend has one kind of storage: move `dirs` or `lvm` to another",
            ),
            ("csi", field.entries()?.len() > 1, "a CSI driver does all the work: remove the other grants"),
            ("lvm", grants.dirs.is_some(), "one backend has one kind of storage: move `dirs` or `lvm` to another"),
            (
                "nfs",
                grants.nas().is_some() && grants.dirs.is_none(),
                "add a `dirs` grant, whose root is where this export is mounted",
            ),
            (
                "filesystem",
                !has_devices,
                "add an `lvm` grant, or `commands` with a `device`, for the devices to format",
            ),
            ("iscsi", !has_devices, "add an `lvm` grant, or `commands` with a `device`, for the devices to serve"),
            (
                "dirs",
                grants.dirs.as_ref().filter(tools_see_root).is_some_and(|dirs| !is_plain_path(&dirs.root)),
                PLAIN_PATH,
            ),
        ];
        match conflicts
            .into_iter()
            .find_map(|(key, holds, message)| Some((section.get(key).filter(|_| holds)?, message)))
        {
            Some((field, message)) => Err(field.problem(message)),
            None => Ok(grants),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        let Self { dirs, lvm, filesystem, nfs, iscsi, publish, csi, commands, remote } = self;
        match name {
            "dirs" => dirs.is_some(),
            "lvm" => lvm.is_some(),
            "filesystem" => filesystem.is_some(),
            "nfs" => nfs.is_some(),
            "iscsi" => iscsi.is_some(),
            "publish" => publish.is_some() || remote.is_some(),
            "csi" => csi.is_some(),
            _ => (name == "commands" && commands.is_some()) || remote.iter().any(|own| own.templates.grant() == name),
        }
    }

    /// Those of its `commands` or `api`.
    pub fn templates(&self) -> Option<&Arc<Templates>> {
        self.commands
            .as_ref()
            .map(|commands| &commands.templates)
            .or(self.remote.as_ref().map(|remote| &remote.templates))
    }

    /// Every command and request that it allows, each with its name.
    pub fn actions(&self) -> Vec<(String, &Action)> {
        let mut all = self.templates().map(|templates| templates.actions()).unwrap_or_default();
        if let Some(commands) = &self.commands {
            all.extend(commands.locate.iter().map(|action| ("locate".into(), action)));
            all.extend(commands.activate.iter().map(|action| ("activate".into(), action)));
        }
        all
    }

    pub fn serves_nfs(&self) -> bool {
        self.nfs.is_some() || self.remote.as_ref().is_some_and(|remote| remote.nfs.is_some())
    }

    pub fn serves_iscsi(&self) -> bool {
        self.iscsi.is_some() || self.remote.as_ref().is_some_and(|remote| remote.iscsi.is_some())
    }

    /// The folder that holds the backend's marks.
    pub fn root(&self) -> Option<&str> {
        self.dirs.as_ref().map(|dirs| &*dirs.root).or(self.commands.as_ref().map(|commands| &*commands.state))
    }

    /// The folders below which a plugin or a tenant can come to write.
    pub(super) fn folders(&self) -> Vec<&Path> {
        let mounts = self.filesystem.as_ref().map(|filesystem| &*filesystem.mount_root);
        let made = self.commands.as_ref().map(|commands| &*commands.path);
        let published = self.publish.as_ref().and_then(PublishGrant::host_path);
        let templates = [made, published].into_iter().flatten().map(Path::new);
        let fixed = templates.filter_map(|path| path.ancestors().find(|above| !above.to_string_lossy().contains('{')));
        [self.root(), mounts].into_iter().flatten().map(Path::new).chain(fixed).collect()
    }

    pub fn has_devices(&self) -> bool {
        self.lvm.is_some() || self.commands.as_ref().is_some_and(|commands| commands.makes_device)
    }

    pub fn quota(&self) -> Quota {
        self.dirs.as_ref().map_or(Quota::None, |dirs| dirs.quota)
    }

    pub fn shares(&self) -> Shares {
        self.dirs.as_ref().map_or(Shares::None, |dirs| dirs.shares)
    }

    /// The NAS's address and path.
    pub fn nas(&self) -> Option<(&str, &str)> {
        if let Some(NfsGrant::Nas { server, path }) = &self.nfs { Some((server, path)) } else { None }
    }

    pub fn kernel_nfs(&self) -> Option<&KernelNfs> {
        if let Some(NfsGrant::Kernel(nfs)) = &self.nfs { Some(nfs) } else { None }
    }

    /// Whether no other node could take over this backend's volumes.
    pub fn is_tied_to_node(&self) -> bool {
        self.lvm.is_some() || self.commands.is_some() || self.kernel_nfs().is_some()
    }

    /// Whether pods on other nodes can reach this backend's volumes.
    pub fn serves_over_network(&self) -> bool {
        self.nfs.is_some() || self.iscsi.is_some() || self.has("publish")
    }

    /// Whether a PV would carry the node's own address.
    pub fn needs_node_address(&self) -> bool {
        self.kernel_nfs().is_some_and(|nfs| nfs.server.is_none())
            || self.iscsi.as_ref().is_some_and(|iscsi| iscsi.portal.is_none())
    }
}

impl DirsGrant {
    pub const EXAMPLE: &str = "{ root: /var/lib/wharfinger/volumes }";

    fn read(field: &Field) -> Result<Self, Problem> {
        let section = field.section(&["root", "quota", "shares"])?;
        let shares = |field: &Field| match field.flag() {
            Ok(is_granted) => Ok(if is_granted { Shares::Apart } else { Shares::None }),
            Err(_) => field.choice(&[("true", Shares::Apart), ("false", Shares::None), ("nested", Shares::Nested)]),
        };
        let quotas = [Quota::None, Quota::Xfs, Quota::Ceph].map(|quota| (quota.name(), quota));
        Ok(Self {
            root: section.require("root", "/var/lib/wharfinger/volumes")?.absolute_path()?,
            quota: section.optional("quota", |quota| quota.choice(&quotas))?.unwrap_or(Quota::None),
            shares: section.optional("shares", shares)?.unwrap_or(Shares::None),
        })
    }
}

impl LvmGrant {
    pub const EXAMPLE: &str = "{ volumeGroups: [vg-kube] }";

    fn read(field: &Field) -> Result<Self, Problem> {
        let section = field.section(&["volumeGroups", "maxSize", "overcommit", "zero"])?;
        let is_name = |name: &str| {
            !name.is_empty()
                && !name.starts_with('-')
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "+_.-".contains(c))
        };
        let ratio = |field: &Field| {
            let ratio = field.text()?.trim().parse().ok().filter(|ratio| (1.0..=1000.0).contains(ratio));
            ratio.ok_or_else(|| field.problem("expected a ratio from 1 to 1000, such as 2.5"))
        };
        Ok(Self {
            groups: section.require("volumeGroups", "[vg-kube]")?.list(is_name, "a volume group's name")?,
            max_size: section.optional("maxSize", |most| most.size(1 << 20..=size::MAX))?,
            overcommit: section.optional("overcommit", ratio)?.unwrap_or(1.0),
            zero: section.optional("zero", Field::flag)?.unwrap_or(true),
        })
    }
}

impl FilesystemGrant {
    fn read(field: &Field) -> Result<Self, Problem> {
        let section = field.section(&["mountRoot"])?;
        let path = |field: &Field| {
            Some(field.absolute_path()?).filter(|path| is_plain_path(path)).ok_or_else(|| field.problem(PLAIN_PATH))
        };
        Ok(Self { mount_root: section.optional("mountRoot", path)?.unwrap_or("/var/lib/wharfinger/mounts".into()) })
    }
}

impl NfsGrant {
    pub const EXAMPLE: &str = "{ clients: [192.0.2.0/24] }";

    fn read(field: &Field) -> Result<Self, Problem> {
        let section = field.section(&["clients", "server", "rootSquash", "path"])?;
        if let Some(path) = section.get("path") {
            if let Some(extra) = section.get("clients").or(section.get("rootSquash")) {
                return Err(extra.problem("with `path` the NAS decides this: remove one of the two"));
            }
            let server = address(section.require("server", "nas.example.com")?)?;
            return Ok(Self::Nas { server, path: path.absolute_path()? });
        }
        let clients = section.require("clients", "[192.0.2.0/24]")?;
        let clients =
            clients.list(|text| network(text).is_some(), "an IP address or a network, such as 192.0.2.0/24")?;
        Ok(Self::Kernel(KernelNfs {
            clients: clients.iter().filter_map(|text| network(text)).collect(),
            server: section.optional("server", address)?,
            root_squash: section.optional("rootSquash", Field::flag)?.unwrap_or(false),
        }))
    }
}

impl IscsiGrant {
    pub const PORT: u16 = 3260;

    fn read(field: &Field) -> Result<Self, Problem> {
        let section = field.section(&["portal", "initiators", "chap"])?;
        let portal = |field: &Field| {
            let text = field.text()?.trim();
            let portal = RemoteIscsi::parse_portal(text)
                .ok()
                .filter(|portal: &SocketAddr| !portal.ip().is_unspecified() && portal.port() != 0);
            portal.ok_or_else(|| field.problem("expected one of this node's IP addresses, with or without a port"))
        };
        let is_initiator = |name: &str| {
            let is_plain = name.len() <= 223 && name.chars().all(|c| c.is_ascii_alphanumeric() || ".:-_".contains(c));
            is_plain && ["iqn.", "eui.", "naa."].iter().any(|start| name.to_lowercase().starts_with(start))
        };
        let initiators = section
            .optional("initiators", |list| list.list(is_initiator, "an initiator name, which starts with `iqn.`"))?;
        Ok(Self {
            portal: section.optional("portal", portal)?,
            // The kernel compares them in lower case.
            initiators: initiators.map(|names| names.iter().map(|name| name.to_lowercase()).collect()),
            chap: section.optional("chap", Field::flag)?.unwrap_or(true),
        })
    }
}

const PLAIN_PATH: &str = "this path goes into system files and tools, so use only letters, digits and `/._-` in it";

fn unbracketed(text: &str) -> String {
    text.trim_start_matches('[').trim_end_matches(']').to_lowercase()
}

/// A host name or an IP address. IPv6 may be in brackets, and is returned without.
fn address(field: &Field) -> Result<String, Problem> {
    RemoteNfs::parse_server(field.text()?.trim()).map_err(|problem| field.problem(problem))
}

fn network(text: &str) -> Option<String> {
    let (address, length) = text.split_once('/').map_or((text, None), |(address, length)| (address, Some(length)));
    let address: IpAddr = unbracketed(address).parse().ok()?;
    let most = if address.is_ipv4() { 32 } else { 128 };
    let length = length.map_or(Some(most), |length| length.parse().ok().filter(|length: &u8| *length <= most))?;
    Some(format!("{address}/{length}"))
}

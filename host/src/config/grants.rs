//! What a backend's plugin may do.

use std::net::IpAddr;

use super::Problem;
use super::field::Field;
use crate::model::text::is_dns_name;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grants {
    pub dirs: Option<DirsGrant>,
    pub nfs: Option<NfsGrant>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DirsGrant {
    pub root: String,
    pub shares: bool,
}

/// A NAS exports the `dirs` root as `server:path`.
#[derive(Clone, Debug, PartialEq)]
pub struct NfsGrant {
    pub server: String,
    pub path: String,
}

impl Grants {
    pub(super) fn read(field: &Field) -> Result<Self, Problem> {
        let section = field.section(&["dirs", "nfs"])?;
        let grants =
            Self { dirs: section.optional("dirs", DirsGrant::read)?, nfs: section.optional("nfs", NfsGrant::read)? };
        match section.get("nfs") {
            Some(nfs) if grants.dirs.is_none() => {
                Err(nfs.problem("add a `dirs` grant, whose root is where this export is mounted"))
            }
            _ => Ok(grants),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        match name {
            "dirs" => self.dirs.is_some(),
            "nfs" => self.nfs.is_some(),
            _ => false,
        }
    }
}

impl DirsGrant {
    pub const EXAMPLE: &str = "{ root: /var/lib/wharfinger/volumes }";

    fn read(field: &Field) -> Result<Self, Problem> {
        let section = field.section(&["root", "quota", "shares"])?;
        section.optional("quota", |quota| quota.choice(&[("none", ())]))?;
        Ok(Self {
            root: section.require("root", "/var/lib/wharfinger/volumes")?.absolute_path()?,
            shares: section.optional("shares", Field::flag)?.unwrap_or(false),
        })
    }
}

impl NfsGrant {
    pub const EXAMPLE: &str = "{ server: nas.example.com, path: /export/k8s }";

    fn read(field: &Field) -> Result<Self, Problem> {
        let section = field.section(&["server", "path"])?;
        Ok(Self {
            server: address(section.require("server", "nas.example.com")?)?,
            path: section.require("path", "/export/k8s")?.absolute_path()?,
        })
    }
}

/// A host name or an IP address. IPv6 may be in brackets, and is returned without.
fn address(field: &Field) -> Result<String, Problem> {
    let bare = |text: &str| text.trim_start_matches('[').trim_end_matches(']').to_lowercase();
    let is_address = |text: &str| bare(text).parse::<IpAddr>().is_ok() || is_dns_name(bare(text).trim_end_matches('.'));
    Ok(bare(&field.matching(is_address, "a host name or an IP address, with no port or path")?))
}

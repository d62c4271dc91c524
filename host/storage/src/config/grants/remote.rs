//! Storage that is elsewhere: an `api` grant, or `commands` with no path on the node, with its `publish`.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use serde_json::{Value, json};

use super::publish::PublishGrant;
use crate::config::field::{Field, Section};
use crate::config::files::Files;
use crate::config::problem::Problem;
use crate::config::templates::{Site, Templates, placeholders};
use crate::model::text::{is_dns_name, unknown};

#[derive(Clone, Debug, PartialEq)]
pub struct RemoteGrant {
    pub templates: Arc<Templates>,
    /// The sources among which the plugin chooses. Each text may have placeholders.
    pub nfs: Option<RemoteNfs>,
    pub iscsi: Option<RemoteIscsi>,
    pub csi: Option<PublishGrant>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RemoteNfs {
    pub server: String,
    pub path: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RemoteIscsi {
    pub portal: String,
    pub iqn: String,
    /// In the host's namespace.
    pub chap_secret: Option<String>,
}

impl RemoteGrant {
    pub const EXAMPLE: &str =
        "{ url: 'https://nas.example.com', ca: ca.pem, credential: { secret: nas }, templates: { file: nas.yaml } }";

    pub(super) fn read_templates(field: &Field, site: Site, files: &Files) -> Result<Templates, Problem> {
        Templates::read(&field.section(&site.keys())?, site, files)
    }

    pub(super) fn read(templates: Templates, publish: &Field) -> Result<Self, Problem> {
        let section = publish.section(&["nfs", "iscsi", "csi"])?;
        if publish.entries()?.is_empty() {
            return Err(publish.problem(format!("expected a PV source, such as {}", RemoteNfs::EXAMPLE)));
        }
        let known: Vec<&str> = templates.captures().chain(["volume"]).collect();
        let iscsi = section.optional("iscsi", |field| RemoteIscsi::read(field, &known))?;
        if let Some(field) = section.get("iscsi").filter(|_| templates.probe.size.is_none()) {
            return Err(
                field.problem("a disk must never shrink, so give the probe a `size`, which points at its bytes")
            );
        }
        Ok(Self {
            nfs: section.optional("nfs", |field| RemoteNfs::read(field, &known))?,
            iscsi,
            csi: section.optional("csi", |field| PublishGrant::read_source("csi", field, &known))?,
            templates: templates.into(),
        })
    }

    pub(crate) fn shown_sources(&self, csi: impl Fn(&PublishGrant) -> Value) -> Value {
        json!({
            "nfs": self.nfs.as_ref().map(|RemoteNfs { server, path }| json!({ "server": server, "path": path })),
            "iscsi": self.iscsi.as_ref().map(|RemoteIscsi { portal, iqn, chap_secret }| {
                json!({ "targetPortal": portal, "iqn": iqn, "chapSecret": chap_secret })
            }),
            "csi": self.csi.as_ref().map(|source| csi(source)["csi"].take()),
        })
    }
}

type Check = fn(&str) -> Result<(), String>;

/// One with no placeholder must pass `check` already. `None` for what must differ from volume to volume.
fn text(section: &Section, key: &str, example: &str, known: &[&str], check: Option<Check>) -> Result<String, Problem> {
    let field = section.require(key, example)?;
    let text = field.template_text()?.trim();
    if let Some(name) = placeholders(text).find(|name| !known.contains(name)) {
        return Err(field.problem(unknown("placeholder", name, known.iter().copied())));
    }
    let same_for_all = || Err(format!("every volume would get the same: use one of {{{}}} in it", known.join("}, {")));
    if placeholders(text).next().is_none() {
        check.map_or_else(same_for_all, |check| check(text)).map_err(|problem| field.problem(problem))?;
    }
    Ok(text.into())
}

impl RemoteNfs {
    pub const EXAMPLE: &str = "{ nfs: { server: nas.example.com, path: '/export/{volume}' } }";

    fn read(field: &Field, known: &[&str]) -> Result<Self, Problem> {
        let section = field.section(&["server", "path"])?;
        Ok(Self {
            server: text(
                &section,
                "server",
                "nas.example.com",
                known,
                Some(|text| Self::parse_server(text).map(drop)),
            )?,
            path: text(&section, "path", "'/export/{volume}'", known, None)?,
        })
    }

    /// IPv6 may be in brackets, and is returned without.
    pub fn parse_server(text: &str) -> Result<String, String> {
        let server = text.trim_start_matches('[').trim_end_matches(']').to_lowercase();
        let is_address = server.parse::<IpAddr>().is_ok() || is_dns_name(server.trim_end_matches('.'));
        is_address
            .then_some(server)
            .ok_or_else(|| format!("{text:?} is not a host name or an IP address, with no port or path"))
    }
}

impl RemoteIscsi {
    pub const EXAMPLE: &str = "{ iscsi: { targetPortal: 192.0.2.5, iqn: 'iqn.2005-10.com.example:{volume}' } }";

    fn read(field: &Field, known: &[&str]) -> Result<Self, Problem> {
        let section = field.section(&["targetPortal", "iqn", "chapSecret"])?;
        Ok(Self {
            portal: text(
                &section,
                "targetPortal",
                "192.0.2.5",
                known,
                Some(|text| Self::parse_portal(text).map(drop)),
            )?,
            iqn: text(&section, "iqn", "'iqn.2005-10.com.example:{volume}'", known, None)?,
            chap_secret: section.optional("chapSecret", |name| name.matching(is_dns_name, "the name of a Secret"))?,
        })
    }

    pub fn parse_portal(text: &str) -> Result<SocketAddr, String> {
        let with_port = |ip: IpAddr| SocketAddr::new(ip, 3260);
        let portal = text.parse().or_else(|_| text.trim_matches(['[', ']']).parse().map(with_port));
        portal.map_err(|_| format!("{text:?} is not an IP address, with or without a port"))
    }
}

//! The PV's source for storage that is elsewhere: the operator's, filled in with what the lookups capture.

use std::collections::BTreeSet;
use std::time::Instant;

use super::calls::{settled_tool, sizeless_disk};
use super::remote_storage::RemoteStorage;
use crate::config::grants::{PublishGrant, RemoteIscsi, RemoteNfs};
use crate::config::templates::{Values, fill_text, placeholders, text_of};
use crate::exports::{foreign_target, iscsi};
use crate::model::attachment::is_plain_iqn;
use crate::model::chap::Chap;
use crate::model::error::{Error, Kind, Result};
use crate::model::node::NodeInfo;
use crate::model::request::VolumeMode;
use crate::model::secret::SecretRef;
use crate::model::source::{FsType, Iscsi, Source};
use crate::model::text::is_plain_path;
use crate::volume::Volume;

fn values_for(volume: &mut Volume, wanted: &BTreeSet<&str>, deadline: Instant) -> Result<Values> {
    let unmade = || Kind::Missing.error("the volume or its share has not been made: fix the plugin");
    let tool = settled_tool(volume, deadline)?;
    if volume.mark()?.made.is_none() || !tool.probe()? {
        return Err(unmade());
    }
    tool.with_captures(wanted, tool.names.clone())?.ok_or_else(unmade)
}

fn fill<const N: usize>(volume: &mut Volume, texts: [&str; N], deadline: Instant) -> Result<[String; N]> {
    let values = values_for(volume, &texts.iter().flat_map(|text| placeholders(text)).collect(), deadline)?;
    Ok(texts.map(|text| fill_text(text, &values).unwrap_or_default()))
}

fn unfit(problem: String) -> Error {
    Kind::Denied.error(format!("the `publish` grant gives no source for this volume, since {problem}: correct it"))
}

pub fn nfs(volume: &mut Volume, grant: &RemoteNfs, deadline: Instant) -> Result<Source> {
    let [server, path] = fill(volume, [&grant.server, &grant.path], deadline)?;
    if !path.starts_with('/')
        || !is_plain_path(&path)
        || path.contains("..")
        || path.trim_matches(['/', '.']).is_empty()
    {
        return Err(unfit(format!("{path:?} is not an absolute path of letters, digits and `/._-`")));
    }
    Ok(Source::Nfs { server: RemoteNfs::parse_server(&server).map_err(unfit)?, path })
}

pub fn csi(volume: &mut Volume, grant: &PublishGrant, deadline: Instant) -> Result<Source> {
    let wanted = grant.placeholders();
    let mut values = values_for(volume, &wanted.iter().map(String::as_str).collect(), deadline)?;
    values.retain(|name, _| !["origin", "label"].contains(&name.as_str()));
    let texts: Vec<(&str, String)> = values.iter().map(|(name, value)| (name.as_str(), text_of(value))).collect();
    Ok(Source::Published(grant.fill(&texts.iter().map(|(name, text)| (*name, text.as_str())).collect::<Vec<_>>())))
}

/// `pending` until a Filesystem volume has its filesystem.
pub fn iscsi(
    volume: &mut Volume,
    grant: &RemoteIscsi,
    kind: FsType,
    node: &NodeInfo,
    deadline: Instant,
) -> Result<Source> {
    let [portal, iqn] = fill(volume, [&grant.portal, &grant.iqn], deadline)?;
    settled_tool(volume, deadline)?.check_ours()?.ok_or_else(sizeless_disk)?;
    let mark = volume.mark()?;
    if !is_plain_iqn(&iqn) || !iscsi::is_named_for(&iqn, &mark.volume) {
        return Err(unfit(format!("{iqn:?} is not an IQN that holds the volume's name")));
    }
    let source = Iscsi {
        portal: RemoteIscsi::parse_portal(&portal).map_err(unfit)?,
        iqn,
        fs_type: mark.filesystem,
        read_only: iscsi::is_read_only(mark),
        secret: grant.chap_secret.clone().map(|name| SecretRef { namespace: node.namespace.clone(), name }),
    };
    let chap = grant.chap_secret.as_deref().map(|name| read_chap(volume, name)).transpose()?;
    iscsi::check_one_writer(mark)?;
    if mark.request.mode == VolumeMode::Block || mark.filesystem.is_some() {
        return Ok(Source::Iscsi(source));
    }
    foreign_target::check_node().map_err(|error| Kind::Unsupported.error(error.message))?;
    let node = node.name.clone();
    volume.ask_for_long_job(move |volume| {
        volume.effect("prepare the filesystem", |volume| {
            foreign_target::prepare_filesystem(volume, &node, &source, chap.as_ref(), kind)
        })
    });
    Err(Kind::Pending.error("Making the filesystem"))
}

fn read_chap(volume: &Volume, secret: &str) -> Result<Chap> {
    let values = volume.storage::<RemoteStorage>()?.work.link.cluster.secret(secret)?;
    Chap::from_secret(|key| str::from_utf8(values.get(key)?).ok()).ok_or_else(|| {
        Kind::Retry.error(format!("Secret {secret} needs the four keys {}: add them", Chap::KEYS.join(", ")))
    })
}

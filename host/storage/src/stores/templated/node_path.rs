//! The path of a volume that commands have made on this node.

use std::path::Path;

use tracing::info;

use super::tool::Tool;
use crate::config::grants::CommandsGrant;
use crate::model::error::{IoResult, Kind, Result};
use crate::model::mark::Mark;
use crate::model::place::Place;
use crate::system::{device_links, filesystem, mounts};

pub struct NodePath<'a> {
    pub grant: &'a CommandsGrant,
    pub path: String,
    volume: &'a str,
    mountpoint: Option<&'a String>,
}

impl<'a> NodePath<'a> {
    /// Fails if the grant no longer leads to where the volume lies.
    pub fn new(grant: &'a CommandsGrant, volume: &'a str, mark: Option<&'a Mark>) -> Result<Self> {
        let path = grant.path(volume);
        if let Some(Place::Made(earlier)) = mark.and_then(|mark| mark.place.as_ref())
            && *earlier != path
        {
            return Err(Kind::Denied
                .error(format!("the volume lies at {earlier}, and the grant now says {path}: put that back")));
        }
        let mountpoint = mark.and_then(|mark| mark.made.as_ref()?.mountpoint.as_ref());
        Ok(Self { grant, path, volume, mountpoint })
    }

    /// Runs no command if the volume is at hand.
    pub fn bring_up(&self, tool: &Tool) -> Result<()> {
        if self.is_at_hand(tool)? {
            return Ok(());
        }
        if !tool.probe()? {
            return Err(Kind::Missing.error(format!("{} is gone: restore it from a backup", self.path)));
        }
        if let Some(activate) = &self.grant.activate {
            tool.check_pool()?;
            let answer = tool.runner.perform("activate", activate, &tool.names).map_err(|lost| lost.error);
            let result = answer.and_then(|answer| answer.check());
            let outcome = result.as_ref().map_or_else(|error| error.kind.name(), |()| "ok");
            info!(volume = self.volume, call = "host", command = "activate", outcome, "audit");
            result.map_err(|error| Kind::Retry.error(error.message))?;
        }
        let lack =
            || Kind::Retry.error(format!("the volume exists, but is not at {}: activate or mount it", self.path));
        self.is_at_hand(tool)?.then_some(()).ok_or_else(lack)
    }

    /// A directory on another mount than its own is a bare mount point.
    pub fn is_at_hand(&self, tool: &Tool) -> Result<bool> {
        if self.grant.makes_device {
            self.relink(tool)?;
            return Ok(filesystem::device_size(&self.path)?.is_some());
        }
        let found = std::fs::symlink_metadata(&self.path).if_found().during(format_args!("look at {}", self.path))?;
        Ok(match (found.is_some_and(|found| found.is_dir()), self.mountpoint) {
            (true, Some(mountpoint)) => mounts::holding(&self.path)?.path == *mountpoint,
            (is_there, _) => is_there,
        })
    }

    /// Under a grant with `locate`, has the volume's path lead to its device of the moment, or to nothing.
    pub fn relink(&self, tool: &Tool) -> Result<()> {
        let Some(locate) = &self.grant.locate else { return Ok(()) };
        let answer = tool.runner.perform("locate", locate, &tool.names).map_err(|lost| lost.error)?;
        answer
            .check()
            .map_err(|error| Kind::Retry.error(format!("cannot tell which device the volume has: {error}")))?;
        match answer.stdout.trim() {
            "" => device_links::set(&self.path, None),
            device if device.starts_with("/dev/") && !device.contains(char::is_whitespace) => {
                device_links::set(&self.path, Some(Path::new(device)))
            }
            _ => Err(Kind::Retry.error(
                "the `locate` command must print one path below /dev, or nothing: correct it, or detach the volume's \
                 second device",
            )),
        }
    }
}

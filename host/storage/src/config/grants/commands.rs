//! The `commands` grant, for storage on this node.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::config::field::Field;
use crate::config::files::Files;
use crate::config::problem::Problem;
use crate::config::templates::{Action, Site, Templates};
use crate::model::text::is_plain_path;

/// Holds a link for each volume of a grant with `locate`.
pub const LINKS: &str = "/run/wharfinger/devices";

#[derive(Clone, Debug, PartialEq)]
pub struct CommandsGrant {
    /// The folder for the marks.
    pub state: String,
    pub(super) path: String,
    pub makes_device: bool,
    /// Prints the device that `path` is to be a link to, or nothing.
    pub locate: Option<Action>,
    pub activate: Option<Action>,
    pub templates: Arc<Templates>,
}

impl CommandsGrant {
    pub const EXAMPLE: &str = "{ directory: '/srv/pool/{volume}', store: [...], probe: {...}, run: {...} }";
    /// A grant with none of these is for storage that is elsewhere.
    pub(super) const PLACES: [&str; 3] = ["directory", "device", "locate"];

    pub(super) fn read(field: &Field, files: &Files) -> Result<Self, Problem> {
        let section = field.section(&[&Self::PLACES[..], &["state", "activate"], &Site::ThisNode.keys()].concat())?;
        let path = match Self::PLACES.map(|key| section.get(key)) {
            [Some(place), None, None] | [None, Some(place), None] => read_path(place)?,
            [None, None, Some(_)] => format!("{LINKS}/{{volume}}"),
            _ => {
                return Err(field.problem(
                    "give one of `directory`, `device` and `locate`, such as `device: /dev/zvol/tank/{volume}`. For \
                     storage that is elsewhere, give none, and add a `publish` grant",
                ));
            }
        };
        let templates = Templates::read(&section, Site::ThisNode, files)?;
        let own_command = |field: &Field| templates.read_own_command(field, &section);
        Ok(Self {
            state: section.optional("state", Field::absolute_path)?.unwrap_or("/var/lib/wharfinger/state".into()),
            makes_device: section.get("directory").is_none(),
            locate: section.optional("locate", own_command)?,
            activate: section.optional("activate", own_command)?,
            templates: templates.into(),
            path,
        })
    }

    /// As the config would spell it, with `hidden` for each argument that could hold a key.
    pub(crate) fn shown(&self, hidden: &str) -> Value {
        let Self { state, path, makes_device, locate, activate, templates } = self;
        let argv = |action: &Action| action.shown(hidden)["argv"].take();
        let mut shown = templates.shown(hidden);
        match locate {
            Some(locate) => shown["locate"] = argv(locate),
            None => shown[if *makes_device { "device" } else { "directory" }] = json!(path),
        }
        shown["state"] = json!(state);
        shown["activate"] = json!(activate.as_ref().map(argv));
        shown
    }

    pub fn path(&self, volume: &str) -> String {
        self.path.replace("{volume}", volume)
    }
}

fn read_path(place: &Field) -> Result<String, Problem> {
    let path = place.absolute_path()?;
    if !path.contains("{volume}") || !is_plain_path(&path.replace("{volume}", "")) {
        return Err(place.problem("use {volume} in it, and otherwise only letters, digits and `/._-`"));
    }
    Ok(path)
}

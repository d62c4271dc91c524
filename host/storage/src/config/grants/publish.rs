//! The `publish` grant: a PV source with placeholders.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use crate::config::field::Field;
use crate::config::problem::Problem;
use crate::config::templates::placeholders;

const VOLUME: &str = "{volume}";

#[derive(Clone, Debug, PartialEq)]
pub struct PublishGrant(Value);

impl PublishGrant {
    pub const EXAMPLE: &str = "{ nfs: { server: nas.example.com, path: '/export/{path}' } }";

    pub(super) fn read(field: &Field) -> Result<Self, Problem> {
        field.section(&["csi", "nfs", "hostPath"])?;
        let entries = field.entries()?;
        let [(kind, source)] = entries.as_slice() else {
            return Err(field.problem(format!("expected one PV source, such as {}", Self::EXAMPLE)));
        };
        let grant = Self::read_source(kind, source, &["volume", "path"])?;
        if !grant.placeholders().contains("path") {
            return Err(source.problem("every volume would get the same directory: use {path} in it"));
        }
        Ok(grant)
    }

    /// `known` are the placeholders that it may have.
    pub(super) fn read_source(kind: &str, source: &Field, known: &[&str]) -> Result<Self, Problem> {
        let (required, optional): (&[&str], &[&str]) = match kind {
            "csi" => (
                &["driver", "volumeHandle"],
                &[
                    "volumeAttributes",
                    "fsType",
                    "readOnly",
                    "controllerPublishSecretRef",
                    "nodeStageSecretRef",
                    "nodePublishSecretRef",
                ],
            ),
            "nfs" => (&["server", "path"], &["readOnly"]),
            _ => (&["path"], &["type"]),
        };
        let section = source.section(&[required, optional].concat())?;
        required.iter().try_for_each(|key| section.require(key, "...").map(drop))?;
        let template = json!({ kind: map(source, known, value)? });
        match section.get("volumeHandle") {
            Some(handle) if !handle.text()?.contains(VOLUME) => {
                Err(handle.problem(format!("kubelet needs each volume's to differ: use {VOLUME} in it")))
            }
            _ => Ok(Self(template)),
        }
    }

    /// As the config spells it.
    pub(crate) fn template(&self) -> &Value {
        &self.0
    }

    /// With its placeholders.
    pub(super) fn host_path(&self) -> Option<&str> {
        self.0["hostPath"]["path"].as_str()
    }

    /// Also those in `${...}`, which are the driver's unless the host knows them.
    pub fn placeholders(&self) -> BTreeSet<String> {
        placeholders(&self.0.to_string()).map(String::from).collect()
    }

    /// No value may hold a brace.
    pub fn fill(&self, values: &[(&str, &str)]) -> Value {
        fn visit(value: &Value, fill: &impl Fn(&str) -> String) -> Value {
            match value {
                Value::String(text) => fill(text).into(),
                Value::Object(map) => map.iter().map(|(key, value)| (key.clone(), visit(value, fill))).collect(),
                Value::Null | Value::Bool(_) | Value::Number(_) | Value::Array(_) => value.clone(),
            }
        }
        visit(&self.0, &|text| replace_all(text, values.iter().copied()))
    }
}

fn replace_all<'a>(text: &str, values: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    values.fold(text.into(), |text, (name, value)| text.replace(&format!("{{{name}}}"), value))
}

type Reader = fn(&str, &Field, &[&str]) -> Result<Value, Problem>;

/// Leaves out what the API server would, so that the PV reads back as it was written.
fn map(field: &Field, known: &[&str], read: Reader) -> Result<Value, Problem> {
    let mut map = Map::new();
    for (key, field) in field.entries()? {
        let value = read(key, &field, known)?;
        map.extend((value != json!(false) && value != json!({})).then(|| (key.into(), value)));
    }
    Ok(map.into())
}

fn value(key: &str, field: &Field, known: &[&str]) -> Result<Value, Problem> {
    match key {
        "readOnly" => field.flag().map(Value::from),
        "volumeAttributes" => map(field, known, text),
        _ if key.ends_with("SecretRef") => {
            let section = field.section(&["name", "namespace"])?;
            section.require("name", "cephfs-user").and(section.require("namespace", "ceph-csi"))?;
            map(field, known, text)
        }
        _ if field.text().is_ok_and(str::is_empty) => Err(field.problem("has no value: give one, or remove the key")),
        _ => text(key, field, known),
    }
}

fn text(_: &str, field: &Field, known: &[&str]) -> Result<Value, Problem> {
    let text = field.template_text()?;
    // `${...}` is left for the driver.
    if replace_all(text, known.iter().map(|name| (*name, ""))).replace("${", "").contains('{') {
        return Err(field.problem(format!("the only placeholders are {{{}}}", known.join("} and {"))));
    }
    Ok(text.into())
}

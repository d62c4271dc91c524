//! The `publish` grant: a PV source with placeholders.

use serde_json::{Map, Value, json};

use crate::config::field::Field;
use crate::config::problem::Problem;

const VOLUME: &str = "{volume}";
const PATH: &str = "{path}";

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
        let (required, optional): (&[&str], &[&str]) = match *kind {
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
        let template = json!({ *kind: map(source, value)? });
        if !template.to_string().contains(PATH) {
            return Err(source.problem(format!("every volume would get the same directory: use {PATH} in it")));
        }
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

    /// Neither value may hold a brace.
    pub fn fill(&self, volume: &str, path: &str) -> Value {
        fn visit(value: &Value, fill: &impl Fn(&str) -> String) -> Value {
            match value {
                Value::String(text) => fill(text).into(),
                Value::Object(map) => map.iter().map(|(key, value)| (key.clone(), visit(value, fill))).collect(),
                Value::Null | Value::Bool(_) | Value::Number(_) | Value::Array(_) => value.clone(),
            }
        }
        visit(&self.0, &|text| text.replace(VOLUME, volume).replace(PATH, path))
    }
}

/// Leaves out what the API server would, so that the PV reads back as it was written.
fn map(field: &Field, read: fn(&str, &Field) -> Result<Value, Problem>) -> Result<Value, Problem> {
    let mut map = Map::new();
    for (key, field) in field.entries()? {
        let value = read(key, &field)?;
        map.extend((value != json!(false) && value != json!({})).then(|| (key.into(), value)));
    }
    Ok(map.into())
}

fn value(key: &str, field: &Field) -> Result<Value, Problem> {
    match key {
        "readOnly" => field.flag().map(Value::from),
        "volumeAttributes" => map(field, text),
        _ if key.ends_with("SecretRef") => {
            let section = field.section(&["name", "namespace"])?;
            section.require("name", "cephfs-user").and(section.require("namespace", "ceph-csi"))?;
            map(field, text)
        }
        _ if field.text().is_ok_and(str::is_empty) => Err(field.problem("has no value: give one, or remove the key")),
        _ => text(key, field),
    }
}

fn text(_: &str, field: &Field) -> Result<Value, Problem> {
    if field.is_map() {
        return Err(field.problem("expected text: put a value that starts with `{` in quotes"));
    }
    let text = field.text()?;
    // `${...}` is left for the driver.
    if text.replace(VOLUME, "").replace(PATH, "").replace("${", "").contains('{') {
        return Err(field.problem(format!("the only placeholders are {VOLUME} and {PATH}")));
    }
    Ok(text.into())
}

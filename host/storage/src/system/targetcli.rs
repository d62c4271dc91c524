//! The file from which a node puts back other programs' iSCSI targets at boot.

use std::io::Write;

use serde_json::{Value, json};

use crate::model::error::{IoResult, Result};

const FOLDER: &str = "/etc/target";

/// Or the next boot would hand its device to the old target again.
pub fn forget_backstore(name: &str) -> Result<()> {
    edit(|saved| without_backstore(saved, name))
}

pub fn forget_target(iqn: &str) -> Result<()> {
    edit(|saved| drop(remove(saved, "targets", |target| target["wwn"] == iqn)))
}

pub fn open_discovery() -> Result<()> {
    edit(|saved| {
        let flags = items(saved, "fabric_modules").filter_map(|fabric| fabric.get_mut("discovery_enable_auth"));
        flags.for_each(|flag| *flag = json!(false));
    })
}

fn items<'a>(parent: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> {
    parent.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten()
}

fn remove(parent: &mut Value, key: &str, goes: impl Fn(&Value) -> bool) -> Vec<Value> {
    let list = parent.get_mut(key).and_then(Value::as_array_mut);
    list.map(|list| list.extract_if(.., |item| goes(item)).collect()).unwrap_or_default()
}

fn without_backstore(saved: &mut Value, name: &str) {
    remove(saved, "storage_objects", |store| store["name"] == name && store["plugin"] == "block");
    for group in items(saved, "targets").flat_map(|target| items(target, "tpgs")) {
        let luns = remove(group, "luns", |lun| lun["storage_object"] == format!("/backstores/block/{name}"));
        for acl in items(group, "node_acls") {
            remove(acl, "mapped_luns", |mapped| luns.iter().any(|lun| lun["index"] == mapped["tpg_lun"]));
        }
    }
}

/// The file holds secrets, so only root may read the new one.
fn edit(change: impl FnOnce(&mut Value)) -> Result<()> {
    let file = format!("{FOLDER}/saveconfig.json");
    let write = || {
        let Some(text) = std::fs::read(&file).if_found()?.filter(|text| !text.is_empty()) else { return Ok(()) };
        let old: Value = serde_json::from_slice(&text)?;
        let mut new = old.clone();
        change(&mut new);
        if new != old {
            let mut draft = tempfile::NamedTempFile::new_in(FOLDER)?;
            writeln!(draft, "{new:#}")?;
            draft.as_file().sync_all()?;
            draft.persist(&file)?;
        }
        std::io::Result::Ok(())
    };
    write().during(format_args!("edit {file}"))
}

//! Snapshots and clones.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::datasets::{CREATION_TEXT, Dataset, creation, guid, parent, user_property};
use super::errors::{EEXIST, EFAULT, failed, not_found, require, unsupported};
use super::models::{is_compression, is_zfs_name};
use super::{Reply, State, query, text};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    pub data: String,
    pub volsize: Option<u64>,
    pub mode: Option<String>,
    /// Those set on this snapshot. A query also shows those of its dataset.
    pub user_properties: BTreeMap<String, String>,
    /// Whether it goes with its last clone. Until then it is listed like any other.
    pub is_deferred: bool,
    /// Gives it its GUID and its time of creation.
    pub serial: u64,
}

impl State {
    pub(super) fn query_snapshots(&self, filters: &Value, options: &Value) -> Reply {
        let entries = self.snapshots.keys().map(|id| self.snapshot_entry(id, &options["extra"]));
        query::run(entries, filters, options)
    }

    fn snapshot_entry(&self, id: &str, extra: &Value) -> Value {
        let snapshot = &self.snapshots[id];
        let (dataset, name) = id.split_once('@').unwrap_or_default();
        let show = |parsed, raw: &str, from| json!({"parsed": parsed, "rawvalue": raw, "value": raw, "source": from});
        let number = |number: u64| show(json!(number), &number.to_string(), "NONE");
        let created = creation(snapshot.serial);
        let mut properties = Map::new();
        properties.insert("guid".into(), number(guid(snapshot.serial)));
        properties.insert("used".into(), number(0));
        properties.insert("referenced".into(), number(snapshot.data.len() as u64));
        properties.extend(snapshot.volsize.map(|volsize| ("volsize".into(), number(volsize))));
        properties.insert("creation".into(), show(json!({"$date": created * 1000}), &created.to_string(), "NONE"));
        properties["creation"]["value"] = json!(CREATION_TEXT);
        let deferred = if snapshot.is_deferred { "on" } else { "off" };
        properties.insert("defer_destroy".into(), show(json!(deferred), deferred, "NONE"));
        properties.retain(|key, _| extra["properties"].as_array().is_none_or(|asked| asked.contains(&json!(key))));
        for (source, values) in [("INHERITED", &self.user_properties(dataset)), ("LOCAL", &snapshot.user_properties)] {
            properties.extend(values.iter().map(|(key, value)| (key.clone(), show(json!(value), value, source))));
        }
        json!({
            "id": id, "name": id, "pool": "tank", "type": "SNAPSHOT", "dataset": dataset, "snapshot_name": name,
            "createtxg": snapshot.serial.to_string(), "properties": properties,
        })
    }

    pub(super) fn create_snapshot(&mut self, data: &Value) -> Reply {
        let (dataset, name) = (text(&data["dataset"]), text(&data["name"]));
        let id = format!("{dataset}@{name}");
        let refusal = |errno, why| failed(errno, &format!("Failed to snapshot {id}: {why}"));
        if data["recursive"] == true {
            return Err(unsupported("recursive snapshots"));
        }
        require(data["exclude"] == json!([]), "snapshot_create.exclude", "is only for recursive snapshots")?;
        require(is_zfs_name(name) && id.len() < 256, "snapshot_create.name", "is not a ZFS name")?;
        let dataset = self.datasets.get(dataset).ok_or_else(|| refusal(EFAULT, "dataset not found"))?;
        if self.snapshots.contains_key(&id) {
            return Err(refusal(EEXIST, "dataset already exists"));
        }
        let Dataset { data: contents, volsize, mode, .. } = dataset.clone();
        let mut snapshot =
            Snapshot { data: contents, volsize, mode, serial: self.next_serial(), ..Snapshot::default() };
        for (key, value) in data["properties"].as_object().into_iter().flatten() {
            snapshot.user_properties.insert(key.clone(), user_property(key, value)?);
        }
        self.snapshots.insert(id.clone(), snapshot);
        Ok(self.snapshot_entry(&id, &Value::Null))
    }

    pub(super) fn clone_snapshot(&mut self, data: &Value) -> Reply {
        let (id, name) = (text(&data["snapshot"]), text(&data["dataset_dst"]));
        let refusal = |why| failed(EFAULT, &format!("Failed to clone snapshot: {why}"));
        let Snapshot { data: contents, volsize, mode, .. } =
            self.snapshots.get(id).cloned().ok_or_else(|| refusal("snapshot not found"))?;
        if !name.split('/').all(is_zfs_name) || name.len() >= 256 {
            return Err(refusal("invalid dataset name"));
        }
        if self.mounted_at(&format!("/mnt/{}", parent(name))).is_none() {
            return Err(refusal("parent does not exist"));
        }
        if self.datasets.contains_key(name) {
            return Err(refusal("dataset already exists"));
        }
        let source = id.split_once('@').and_then(|(dataset, _)| self.datasets.get(dataset));
        let volblocksize = source.map_or(0, |dataset| dataset.volblocksize);
        let mut clone =
            Dataset { data: contents, volsize, volblocksize, mode, origin: Some(id.into()), ..Dataset::default() };
        // These reach ZFS untranslated, so they have its names and its lower-case values.
        for (key, value) in data["dataset_properties"].as_object().into_iter().flatten() {
            let word = text(value);
            match key.as_str() {
                "refquota" if volsize.is_some() => return Err(refusal("'refquota' does not apply to a volume")),
                "refquota" if word == "none" => {}
                "refquota" => {
                    let bytes = value.as_u64().or(word.parse().ok()).filter(|bytes| *bytes > 0);
                    clone.refquota = Some(bytes.ok_or_else(|| refusal("'refquota' must be 'none' or some bytes"))?);
                }
                "compression" if word == word.to_lowercase() && is_compression(&word.to_uppercase()) => {
                    clone.compression = word.to_uppercase();
                }
                "compression" => return Err(refusal("'compression' must be an algorithm in lower case")),
                _ if key.contains(':') => _ = clone.user_properties.insert(key.clone(), user_property(key, value)?),
                _ => return Err(unsupported(&format!("{key}={value} on a new clone"))),
            }
        }
        self.add_dataset(name, clone);
        Ok(json!(true))
    }

    pub(super) fn delete_snapshot(&mut self, id: &str, options: &Value) -> Reply {
        if options["recursive"] == true {
            return Err(unsupported("recursive snapshots"));
        }
        let snapshot = self.snapshots.get_mut(id).ok_or_else(|| not_found(&format!("Snapshot {id}")))?;
        let may_go = options["defer"] == true || !has_clones(&self.datasets, id);
        require(may_go, "options.defer", &format!("must be set, since {id} has dependent clones"))?;
        snapshot.is_deferred = true;
        self.destroy_deferred_snapshots();
        Ok(json!(true))
    }

    pub(super) fn destroy_deferred_snapshots(&mut self) {
        self.snapshots.retain(|id, snapshot| !snapshot.is_deferred || has_clones(&self.datasets, id));
    }
}

fn has_clones(datasets: &BTreeMap<String, Dataset>, id: &str) -> bool {
    datasets.values().any(|dataset| dataset.origin.as_deref() == Some(id))
}

//! The pool, and its filesystems and zvols.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::errors::{EFAULT, ENOENT, ENOTEMPTY, failed, invalid, not_found, require, unsupported};
use super::{Reply, State, items, query, text};

const POOL_SIZE: u64 = 64 << 30;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dataset {
    /// Stands for the contents. Snapshots and clones carry it, and its length counts as used.
    pub data: String,
    pub refquota: Option<u64>,
    /// Only a zvol has one.
    pub volsize: Option<u64>,
    pub volblocksize: u64,
    /// Whether the whole of `volsize` is reserved.
    pub is_thick: bool,
    /// In upper case, as the API spells it.
    pub compression: String,
    /// As `filesystem.setperm` last got it.
    pub mode: Option<String>,
    /// Those set on this dataset. A query also shows those of its ancestors.
    pub user_properties: BTreeMap<String, String>,
    /// The snapshot that this is a clone of.
    pub origin: Option<String>,
    /// Gives it its GUID and its time of creation.
    pub serial: u64,
}

impl State {
    pub(super) fn add_dataset(&mut self, name: &str, mut dataset: Dataset) {
        dataset.serial = self.next_serial();
        if dataset.compression.is_empty() {
            dataset.compression = self.datasets[parent(name)].compression.clone();
        }
        self.datasets.insert(name.into(), dataset);
    }

    pub(super) fn mounted_at(&mut self, path: &str) -> Option<&mut Dataset> {
        self.datasets.get_mut(path.strip_prefix("/mnt/")?).filter(|dataset| dataset.volsize.is_none())
    }

    fn used(&self, name: &str) -> u64 {
        let own = |dataset: &Dataset| dataset.volsize.filter(|_| dataset.is_thick).unwrap_or(dataset.data.len() as u64);
        self.datasets.iter().filter(|(other, _)| is_within(other, name)).map(|(_, dataset)| own(dataset)).sum()
    }

    fn free(&self) -> u64 {
        POOL_SIZE.saturating_sub(self.used("tank"))
    }

    fn available(&self, dataset: &Dataset) -> u64 {
        let written = dataset.data.len() as u64;
        let reserved = dataset.volsize.filter(|_| dataset.is_thick).unwrap_or(0).saturating_sub(written);
        (self.free() + reserved).min(dataset.refquota.unwrap_or(u64::MAX).saturating_sub(written))
    }

    /// With those that it inherits. Ancestors sort first, so the nearest one wins.
    pub(super) fn user_properties(&self, name: &str) -> BTreeMap<String, String> {
        let lineage = self.datasets.iter().filter(|(ancestor, _)| is_within(name, ancestor));
        lineage.flat_map(|(_, dataset)| dataset.user_properties.clone()).collect()
    }

    pub(super) fn pool_entry(&self) -> Value {
        // Unlike a dataset's `available`, a pool's `free` knows nothing of reservations.
        let allocated: u64 = self.datasets.values().map(|dataset| dataset.data.len() as u64).sum();
        json!({
            "id": 1, "name": "tank", "guid": self.pool_guid.to_string(), "path": "/mnt/tank",
            "status": self.pool_status, "healthy": self.pool_status == "ONLINE",
            "size": POOL_SIZE, "allocated": allocated, "free": POOL_SIZE - allocated,
        })
    }

    pub(super) fn query_datasets(&self, filters: &Value, options: &Value) -> Reply {
        let extra = &options["extra"];
        // With no filter and no children, TrueNAS never looks below the pool's own dataset.
        let descends = extra["retrieve_children"] != false || !items(filters).is_empty();
        // An entry is slow to build. With a hundred for each query, a crowd of volumes runs out of time for ever.
        let rules_out = |filter: &Value, name: &str| ["id", "name"].contains(&text(&filter[0])) && filter[2] != name;
        let may_match = |name: &str| !items(filters).iter().any(|filter| rules_out(filter, name));
        let names = self.datasets.keys().filter(|name| (descends || !name.contains('/')) && may_match(name));
        query::run(names.map(|name| self.dataset_entry(name, extra)), filters, options)
    }

    fn dataset_entry(&self, name: &str, extra: &Value) -> Value {
        let dataset = &self.datasets[name];
        let is_volume = dataset.volsize.is_some();
        let children =
            self.datasets.keys().filter(|child| extra["retrieve_children"] != false && parent(child) == name);
        let mut entry = json!({
            "id": name, "name": name, "pool": "tank", "type": if is_volume { "VOLUME" } else { "FILESYSTEM" },
            "mountpoint": (!is_volume).then(|| format!("/mnt/{name}")),
            "children": children.map(|child| self.dataset_entry(child, extra)).collect::<Value>(),
        });
        for (key, value) in self.zfs_properties(name, dataset) {
            // The GUID is not among the properties that come unasked.
            if extra["properties"].as_array().map_or(key != "guid", |asked| asked.contains(&json!(key))) {
                entry[key] = value;
            }
        }
        if extra["retrieve_user_props"] != false {
            // TrueNAS says LOCAL even of an inherited one.
            let show = |(key, value): (_, String)| (key, property(json!(value), &value, json!(value), "LOCAL"));
            entry["user_properties"] = self.user_properties(name).into_iter().map(show).collect();
        }
        entry
    }

    fn zfs_properties(&self, name: &str, dataset: &Dataset) -> Vec<(&'static str, Value)> {
        let size = |bytes: u64, source| property(json!(bytes), bytes, json!(for_people(bytes)), source);
        let word = |word: &str, source| property(json!(word), word, json!(word.to_uppercase()), source);
        let (guid, created) = (guid(dataset.serial), creation(dataset.serial));
        let mut properties = vec![
            ("guid", property(json!(guid), guid, json!(guid.to_string()), "NONE")),
            ("creation", property(json!({"$date": created * 1000}), created, json!(CREATION_TEXT), "NONE")),
            ("available", size(self.available(dataset), "NONE")),
            ("used", size(self.used(name), "NONE")),
            ("compression", word(&dataset.compression.to_lowercase(), "LOCAL")),
            ("origin", word(dataset.origin.as_deref().unwrap_or_default(), "NONE")),
        ];
        if let Some(volsize) = dataset.volsize {
            let block = dataset.volblocksize;
            let label = if block < 1024 { block.to_string() } else { format!("{}K", block / 1024) };
            properties.push(("volsize", size(volsize, "LOCAL")));
            properties.push(("volblocksize", property(json!(block), block, json!(label), "NONE")));
        } else {
            let unset = property(Value::Null, 0, Value::Null, "DEFAULT");
            properties.push(("refquota", dataset.refquota.map_or(unset, |bytes| size(bytes, "LOCAL"))));
        }
        properties
    }

    pub(super) fn create_dataset(&mut self, data: &Value) -> Reply {
        let (name, field) = (text(&data["name"]), "pool_dataset_create.name");
        if data["encryption"] == true {
            return Err(unsupported("encryption"));
        }
        require(name.contains('/') && !name.ends_with(' '), field, "needs a pool before it and no space after it")?;
        let mut missing = Vec::new();
        let mut ancestor = parent(name);
        while data["create_ancestors"] == true && ancestor.contains('/') && !self.datasets.contains_key(ancestor) {
            missing.push(ancestor);
            ancestor = parent(ancestor);
        }
        require(self.datasets.contains_key(ancestor), field, &format!("the parent {ancestor} does not exist"))?;
        let mut dataset = Dataset::default();
        if data.get("volsize").is_some() {
            let block = text(&data["volblocksize"]).strip_suffix('K').and_then(|kib| kib.parse::<u64>().ok());
            dataset.volblocksize = block.map_or(512, |kib| kib * 1024);
            dataset.is_thick = data["sparse"] != true;
            self.resize(&mut dataset, data, self.available(&self.datasets[ancestor]), "pool_dataset_create.volsize")?;
        }
        require(self.datasets[ancestor].volsize.is_none(), field, "the parent is a zvol")?;
        // TrueNAS notices a filesystem by its mountpoint. A zvol has none, so only ZFS notices it.
        require(
            self.mounted_at(&format!("/mnt/{name}")).is_none(),
            field,
            &format!("Path /mnt/{name} already exists"),
        )?;
        if self.datasets.contains_key(name) {
            return Err(failed(EFAULT, "Failed to create dataset: dataset already exists"));
        }
        self.set_properties(&mut dataset, ancestor, data, &data["user_properties"])?;
        for ancestor in missing.into_iter().rev() {
            self.add_dataset(ancestor, Dataset::default());
        }
        self.add_dataset(name, dataset);
        Ok(self.dataset_entry(name, &Value::Null))
    }

    pub(super) fn update_dataset(&mut self, name: &str, data: &Value) -> Reply {
        let absent = || invalid(ENOENT, "id", &format!("{name} does not exist"));
        let mut dataset = self.datasets.get(name).cloned().ok_or_else(absent)?;
        let foreign = match dataset.volsize {
            Some(_) => "aclmode acltype atime quota refquota recordsize",
            None => "force_size volsize",
        };
        for key in foreign.split(' ') {
            require(data.get(key).is_none(), &format!("pool_dataset_update.{key}"), "not for this type of dataset")?;
        }
        let above = if name.contains('/') { parent(name) } else { name };
        if data.get("volsize").is_some() {
            let room = self.available(&self.datasets[above]) + self.used(name);
            self.resize(&mut dataset, data, room, "pool_dataset_update.volsize")?;
        }
        let mut changes = &data["user_properties_update"];
        if !items(&data["user_properties"]).is_empty() {
            let field = "pool_dataset_update.user_properties_update";
            require(items(changes).is_empty(), field, "cannot go together with user_properties")?;
            dataset.user_properties.clear();
            changes = &data["user_properties"];
        }
        self.set_properties(&mut dataset, above, data, changes)?;
        self.datasets.insert(name.into(), dataset);
        Ok(self.dataset_entry(name, &Value::Null))
    }

    fn resize(&self, dataset: &mut Dataset, data: &Value, room: u64, field: &str) -> Reply<()> {
        let (old, new) = (dataset.volsize.unwrap_or(0), data["volsize"].as_u64().unwrap_or(0));
        // This holds for a sparse zvol too.
        require(new <= room * 4 / 5 || data["force_size"] == true, field, "takes over 80% of the available space")?;
        require(new.is_multiple_of(dataset.volblocksize), field, "is not a multiple of the block size")?;
        require(new >= old, field, "a zvol cannot shrink")?;
        if new == 0 {
            return Err(failed(EFAULT, "volume size cannot be zero"));
        }
        if dataset.is_thick && new - old > self.free() {
            return Err(failed(EFAULT, "out of space"));
        }
        dataset.volsize = Some(new);
        Ok(())
    }

    fn set_properties(&self, dataset: &mut Dataset, parent: &str, data: &Value, user_properties: &Value) -> Reply<()> {
        if let Some(refquota) = data.get("refquota") {
            dataset.refquota = refquota.as_u64().filter(|bytes| *bytes > 0);
        }
        match data["compression"].as_str() {
            Some("INHERIT") => dataset.compression = self.datasets[parent].compression.clone(),
            Some(compression) => dataset.compression = compression.into(),
            None => {}
        }
        for (index, change) in items(user_properties).iter().enumerate() {
            let (key, removes) = (text(&change["key"]), change["remove"] == true);
            let field = format!("pool_dataset_update.user_properties_update.{index}");
            require(removes != change["value"].is_string(), &field, "needs either value or remove")?;
            if removes {
                dataset.user_properties.remove(key);
            } else {
                dataset.user_properties.insert(key.into(), user_property(key, &change["value"])?);
            }
        }
        Ok(())
    }

    pub(super) fn delete_dataset(&mut self, name: &str, recursive: bool) -> Reply {
        let refusal = |errno, why| failed(errno, &format!("Failed to delete dataset: cannot destroy '{name}': {why}"));
        if !recursive && self.datasets.keys().any(|child| parent(child) == name) {
            return Err(refusal(ENOTEMPTY, "filesystem has children".into()));
        }
        let dataset = self.datasets.get(name).ok_or_else(|| not_found(&format!("PoolDataset {name}")))?;
        let kind = if dataset.volsize.is_some() { "volume" } else { "filesystem" };
        // TrueNAS does this before it asks ZFS, so the shares are gone even if the dataset stays.
        self.unshare(name);
        if !recursive && self.snapshots.keys().any(|snapshot| is_within(snapshot, name)) {
            return Err(refusal(EFAULT, format!("{kind} has children")));
        }
        let outside = self.datasets.iter().filter(|(other, _)| !is_within(other, name));
        if outside.filter_map(|(_, clone)| clone.origin.as_ref()).any(|origin| is_within(origin, name)) {
            return Err(refusal(EFAULT, format!("{kind} has dependent clones")));
        }
        self.snapshots.retain(|snapshot, _| !is_within(snapshot, name));
        // ZFS keeps a pool's own dataset.
        self.datasets.retain(|other, _| !is_within(other, name) || other == "tank");
        self.destroy_deferred_snapshots();
        Ok(json!(true))
    }
}

pub fn parent(name: &str) -> &str {
    name.rsplit_once('/').map_or("", |(parent, _)| parent)
}

/// Whether a dataset or snapshot is `top` or lies below it.
pub fn is_within(name: &str, top: &str) -> bool {
    name.strip_prefix(top).is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '@']))
}

/// ZFS itself checks this, and is stricter than the models.
pub fn user_property(key: &str, value: &Value) -> Reply<String> {
    let is_valid = key.contains(':') && key.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '_' | '.' | ':'));
    let value = value.as_str().filter(|value| is_valid && key.len() < 256 && value.len() < 8192);
    value.map(String::from).ok_or_else(|| failed(EFAULT, &format!("invalid property '{key}'")))
}

/// Spread over all 64 bits like a real one, which no float can hold.
pub fn guid(serial: u64) -> u64 {
    serial.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// In seconds since 1970. The clock ticks once for each new thing.
pub fn creation(serial: u64) -> u64 {
    1_767_225_600 + serial
}

/// Only its form matters: it is local time to the minute, which no client should parse.
pub const CREATION_TEXT: &str = "Thu Jan 01  0:00 2026";

fn property(parsed: Value, raw: impl ToString, value: Value, source: &str) -> Value {
    json!({"parsed": parsed, "rawvalue": raw.to_string(), "value": value, "source": source, "source_info": null})
}

fn for_people(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4);
    let amount = (bytes as f64 / 1024f64.powi(power as i32) * 100.0).round() / 100.0;
    format!("{amount} {}", ["bytes", "KiB", "MiB", "GiB", "TiB"][power as usize])
}

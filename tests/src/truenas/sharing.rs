//! NFS shares, and iSCSI targets, extents and the mappings between the two.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde_json::{Value, json};

use super::datasets::{guid, is_within};
use super::errors::{EINVAL, ENOENT, failed, invalid, not_found, require, uncaught, unsupported};
use super::{Reply, State, items, text};

type Table = BTreeMap<u64, Value>;

impl State {
    pub(super) fn create_share(&mut self, mut share: Value) -> Reply {
        let field = |name: &str| format!("sharingnfs_create.{name}");
        let mut networks = Vec::new();
        for given in items(&share["networks"]) {
            let network = network(text(given)).filter(|(address, _)| !address.is_unspecified());
            let why = format!("{given} is not a network, or is everybody, for which the list should be empty");
            let (address, length) = network.ok_or_else(|| invalid(EINVAL, &field("networks"), &why))?;
            networks.push(format!("{address}/{length}"));
        }
        share["networks"] = json!(networks);
        let is_host = |host| !text(host).contains([' ', '"']) && host != "0.0.0.0" && host != "::";
        require(items(&share["hosts"]).iter().all(is_host), &field("hosts"), "holds something that is not a host")?;
        let path = text(&share["path"]);
        require(is_within(path, "/mnt/tank"), &field("path"), "is not in a pool")?;
        self.mounted_at(path).ok_or_else(|| failed(ENOENT, &format!("Path {path} not found")))?;
        // Only named clients can clash: TrueNAS accepts a second share of one path to everybody.
        for other in self.shares.values().filter(|other| other["path"] == share["path"]) {
            let is_open = other["networks"] == json!([]) && other["hosts"] == json!([]);
            for list in ["networks", "hosts"] {
                let clashes = |client| items(&other[list]).contains(client) || (is_open && list == "networks");
                require(!items(&share[list]).iter().any(clashes), &field(list), "another share exports this path")?;
            }
        }
        let is_set = |key: &str| !text(&share[key]).is_empty();
        for (user, group) in [("maproot_user", "maproot_group"), ("mapall_user", "mapall_group")] {
            require(is_set(user) || !is_set(group), &field(user), "must go with the group")?;
        }
        require(!is_set("maproot_user") || !is_set("mapall_user"), &field("mapall_user"), "excludes maproot_user")?;
        require(share["expose_snapshots"] == false, &field("expose_snapshots"), "needs a licence")?;
        share["aliases"] = json!([]);
        share["locked"] = json!(false);
        Ok(insert(&mut self.shares, share))
    }

    pub(super) fn create_target(&mut self, mut target: Value) -> Reply {
        let field = |name: &str| format!("iscsi_target_create.{name}");
        require(!has(&self.targets, "name", &target["name"]), &field("name"), "a target of this name already exists")?;
        if let Some(alias) = target["alias"].as_str() {
            let is_free = alias != "target" && !has(&self.targets, "alias", &target["alias"]);
            require(is_free && !alias.contains('"'), &field("alias"), "is taken, or has a double quote")?;
        }
        require(target["mode"] == "ISCSI", &field("mode"), "there is no Fibre Channel")?;
        for (index, group) in items(&target["groups"]).iter().enumerate() {
            let field = |name| field(&format!("groups.{index}.{name}"));
            require(group["portal"] == 1 && index == 0, &field("portal"), "does not exist, or comes twice")?;
            require(group["initiator"].as_i64().unwrap_or(0) == 0, &field("initiator"), "does not exist")?;
            require(group["authmethod"] == "NONE" || !group["auth"].is_null(), &field("auth"), "CHAP needs it")?;
        }
        for (index, given) in items(&target["auth_networks"]).iter().enumerate() {
            // Unlike a share, a target takes no network with host bits set.
            let written = text(given).split('/').next().and_then(|address| address.parse().ok());
            let is_network = network(text(given)).is_some_and(|(address, _)| written == Some(address));
            require(is_network, &field(&format!("auth_networks.{index}")), "is not a network")?;
        }
        target["rel_tgt_id"] = json!((1..).find(|id| !has(&self.targets, "rel_tgt_id", &json!(id))));
        Ok(insert(&mut self.targets, target))
    }

    pub(super) fn create_extent(&mut self, mut extent: Value) -> Reply {
        let field = |name: &str| format!("iscsi_extent_create.{name}");
        if extent["type"] == "FILE" {
            return Err(unsupported("file extents"));
        }
        let unique = format!("{:016x}", guid(self.next_serial()));
        if text(&extent["serial"]).is_empty() {
            extent["serial"] = json!(unique[1..]);
        }
        // The kernel's target has no dots or slashes in its names.
        let flat = |extent: &Value| text(&extent["name"]).replace('.', "_").replace('/', "-");
        require(!text(&extent["name"]).contains('"'), &field("name"), "has a double quote")?;
        require(self.extents.values().all(|other| flat(other) != flat(&extent)), &field("name"), "must be unique")?;
        let serial = text(&extent["serial"]);
        require(serial.len() <= 20 && !serial.contains('"'), &field("serial"), "is too long, or has a double quote")?;
        require(!has(&self.extents, "serial", &extent["serial"]), &field("serial"), "must be unique")?;
        let zvol = text(&extent["disk"]).strip_prefix("zvol/").and_then(|name| self.datasets.get(name));
        require(zvol.is_some_and(|zvol| zvol.volsize.is_some()), &field("disk"), "must be zvol/ and a zvol's name")?;
        require(!has(&self.extents, "disk", &extent["disk"]), &field("disk"), "another extent uses it")?;
        if extent["product_id"].is_null() {
            extent["product_id"] = json!("iSCSI Disk");
        }
        extent["path"] = extent["disk"].clone();
        extent["naa"] = json!(format!("0x6589cfc000000000{unique}"));
        extent["vendor"] = json!("TrueNAS");
        extent["locked"] = json!(false);
        Ok(insert(&mut self.extents, extent))
    }

    pub(super) fn create_mapping(&mut self, mut mapping: Value) -> Reply {
        let field = |name: &str| format!("iscsi_targetextent_create.{name}");
        let siblings = self.mappings.values().filter(|other| other["target"] == mapping["target"]);
        let taken: Vec<_> = siblings.map(|other| other["lunid"].clone()).collect();
        if mapping["lunid"].is_null() {
            mapping["lunid"] = json!((0..).find(|lun| !taken.contains(&json!(lun))));
        }
        require(mapping["lunid"].as_u64().is_some_and(|lun| lun <= 16382), &field("lunid"), "must be 0 to 16382")?;
        require(!taken.contains(&mapping["lunid"]), &field("lunid"), "is in use on this target")?;
        require(!has(&self.mappings, "extent", &mapping["extent"]), &field("extent"), "is in use")?;
        // Only the database checks that both ends exist.
        if !has(&self.targets, "id", &mapping["target"]) || !has(&self.extents, "id", &mapping["extent"]) {
            return Err(uncaught("IntegrityError", "(sqlite3.IntegrityError) FOREIGN KEY constraint failed"));
        }
        Ok(insert(&mut self.mappings, mapping))
    }

    pub(super) fn delete_target(&mut self, id: &Value, with_extents: bool) -> Reply {
        remove(&mut self.targets, "iSCSITarget", id)?;
        for mapping in take(&mut self.mappings, |mapping| mapping["target"] == *id) {
            if with_extents {
                self.delete_extent(&mapping["extent"])?;
            }
        }
        Ok(json!(true))
    }

    pub(super) fn delete_extent(&mut self, id: &Value) -> Reply {
        self.mappings.retain(|_, mapping| mapping["extent"] != *id);
        remove(&mut self.extents, "iSCSITargetExtent", id)
    }

    /// Deletes the enabled shares and extents at or below a dataset, and the targets that this leaves empty.
    pub(super) fn unshare(&mut self, dataset: &str) {
        let is_attached = |entry: &Value, prefix| {
            entry["enabled"] == true && is_within(text(&entry["path"]), &format!("{prefix}/{dataset}"))
        };
        self.shares.retain(|_, share| !is_attached(share, "/mnt"));
        for extent in take(&mut self.extents, |extent| is_attached(extent, "zvol")) {
            for mapping in take(&mut self.mappings, |mapping| mapping["extent"] == extent["id"]) {
                if !has(&self.mappings, "target", &mapping["target"]) {
                    self.targets.retain(|id, _| mapping["target"] != *id);
                }
            }
        }
    }
}

/// Takes the lowest free ID. TrueNAS does that only once its configuration is reset or restored, but it is the worst
/// case for a client that remembers an ID.
fn insert(table: &mut Table, mut entry: Value) -> Value {
    let id = (1..).find(|id| !table.contains_key(id)).expect("some ID is free");
    entry["id"] = json!(id);
    table.insert(id, entry.clone());
    entry
}

pub fn remove(table: &mut Table, kind: &str, id: &Value) -> Reply {
    table.remove(&id.as_u64().unwrap_or(0)).ok_or_else(|| not_found(&format!("{kind} {id}")))?;
    Ok(json!(true))
}

fn take(table: &mut Table, is_wanted: impl Fn(&Value) -> bool) -> Vec<Value> {
    table.extract_if(.., |_, entry| is_wanted(entry)).map(|(_, entry)| entry).collect()
}

fn has(table: &Table, key: &str, value: &Value) -> bool {
    table.values().any(|entry| entry[key] == *value)
}

/// The first address of a network, and the length of its prefix. A bare address is a network of one.
fn network(written: &str) -> Option<(IpAddr, u32)> {
    let mut parts = written.splitn(2, '/');
    let address: IpAddr = parts.next()?.parse().ok()?;
    let bits: u32 = if address.is_ipv4() { 32 } else { 128 };
    let length = parts.next().map_or(Some(bits), |length| length.parse().ok())?;
    let mask = u128::MAX.checked_shl(bits.checked_sub(length)?).unwrap_or(0);
    let first = match address {
        IpAddr::V4(address) => Ipv4Addr::from_bits(address.to_bits() & mask as u32).into(),
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & mask).into(),
    };
    Some((first, length))
}

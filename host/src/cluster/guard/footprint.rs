//! The ways in which a PV can lead to one volume's storage. Nothing here reads or changes anything.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use wharfinger_storage::config::grants::Grants;
use wharfinger_storage::model::csi_handle::CsiHandle;
use wharfinger_storage::model::mark::{Mark, State};
use wharfinger_storage::model::place::Place;
use wharfinger_storage::model::source::Source;

use crate::cluster::objects::{Address, Node, Recorded};
use crate::cluster::pv_index::IndexedPv;

pub struct Footprint<'a> {
    mark: &'a Mark,
    /// Set if no other node reaches the store.
    node: Option<&'a Node>,
    /// For a directory, its path below the root.
    path: Option<PathBuf>,
    addresses: Vec<Address>,
    /// The volume's name, if no other storage can have that, and as device-mapper spells it.
    unique_names: Vec<String>,
}

impl<'a> Footprint<'a> {
    pub fn of(mark: &'a Mark, grants: &Grants, node: Option<&'a Node>) -> Self {
        let mut addresses = source_addresses(mark);
        let mut path = None;
        match &mark.place {
            Some(Place::Directory(own)) => {
                let is_archived = mark.state == State::Kept;
                let own = if is_archived { format!(".wharfinger/archive/{}", mark.volume) } else { own.to_string() };
                addresses.extend(in_root(&own, grants));
                // A published source may also have paths that all its volumes share.
                addresses.retain(|address| {
                    matches!(address, Address::Handle { .. }) || Path::new(address.text()).ends_with(&own)
                });
                path = Some(own.into());
            }
            Some(Place::Group(group)) => {
                let mapped = format!("{}-{}", group.replace('-', "--"), mark.volume.replace('-', "--"));
                addresses.push(Address::on_node(&format!("/dev/{group}/{}", mark.volume)));
                addresses.push(Address::on_node(&format!("/dev/mapper/{mapped}")));
            }
            Some(Place::Made(made)) => addresses.push(Address::on_node(made)),
            Some(Place::Handle(handle)) => {
                addresses.push(Address::Handle { driver: mark.store.clone(), handle: handle.clone() });
            }
            // Only its source leads to it.
            Some(Place::Remote(_)) => {}
            // Nothing of a share is destroyed.
            Some(Place::Share(_)) => addresses.clear(),
            None if mark.snapshot.is_some() => {
                let record = format!(".wharfinger/volumes/{}", mark.volume);
                addresses.extend(in_root(&record, grants));
                path = Some(record.into());
            }
            None => addresses.clear(),
        }
        addresses.extend(mark.mount.as_deref().map(Address::on_node));
        let is_unique = mark.volume.strip_prefix("pvc-").is_some_and(|uid| uid.parse::<uuid::Uuid>().is_ok());
        // A driver's clones and snapshots may bear their source's name.
        let is_telling = is_unique && mark.csi.is_none() && !addresses.is_empty();
        let unique_names =
            if is_telling { vec![mark.volume.clone(), mark.volume.replace('-', "--")] } else { Vec::new() };
        Self { mark, node, path, addresses, unique_names }
    }

    pub fn is_reached_by(&self, pv: &IndexedPv) -> bool {
        pv.leads.record.as_ref().is_some_and(|record| self.is_in_record(record))
            || pv.leads.addresses.iter().any(|address| self.is_at(address, pv) && self.is_in_reach(address, pv))
    }

    pub fn is_in_record(&self, record: &Recorded) -> bool {
        if record.store != self.mark.store {
            return false;
        }
        let is_here = |name: &String| *name == self.mark.host || self.node.is_none_or(|node| *name == node.name);
        if record.volume == self.mark.volume {
            // Two nodes may share one root, or each have a copy of it.
            return record.node.iter().all(is_here) || record.created.iter().all(|time| *time == self.mark.created);
        }
        let (Some(own), Ok(other)) = (&self.path, record.place.path()) else { return false };
        let other = PathBuf::from(other.to_string());
        record.node.iter().all(is_here) && (own.starts_with(&other) || other.starts_with(own))
    }

    /// The same path or handle on another node is other storage.
    fn is_in_reach(&self, address: &Address, pv: &IndexedPv) -> bool {
        let Some(node) = self.node else { return true };
        match address {
            Address::OnNode(_) | Address::Handle { .. } => {
                pv.node.as_ref().is_none_or(|name| *name == node.name) && pv.leads.may_be_used_on(node)
            }
            Address::Remote { .. } | Address::Target(_) | Address::Mention(_) => true,
        }
    }

    fn is_at(&self, other: &Address, pv: &IndexedPv) -> bool {
        let is_at_own = |own: &Address| match (own, other) {
            (Address::OnNode(own), Address::OnNode(other)) => self.overlaps(own, other),
            (Address::Remote { server, path: own }, Address::Remote { server: other_server, path: other }) => {
                self.overlaps(own, other) && may_be_one_server(server.as_deref(), other_server.as_deref(), pv.is_ours)
            }
            _ => own == other,
        };
        // Any provisioner would name its own storage after the PV.
        let may_name_ours = !pv.is_ours && pv.name != self.mark.volume;
        self.addresses.iter().any(is_at_own)
            || (may_name_ours && self.unique_names.iter().any(|name| other.text().contains(name)))
    }

    /// A PV for the whole root is how a provisioner or a backup reaches it, and leads to no one volume.
    fn overlaps(&self, own: &str, other: &str) -> bool {
        let depth = self.path.as_ref().map_or(1, |path| path.components().count());
        let (own, other) = (Path::new(own), Path::new(other));
        other.starts_with(own) || own.ancestors().take(depth).any(|parent| parent == other)
    }
}

fn in_root(path: &str, grants: &Grants) -> impl Iterator<Item = Address> {
    let on_node = grants.dirs.as_ref().map(|dirs| Address::on_node(&format!("{}/{path}", dirs.root)));
    on_node.into_iter().chain(grants.nas().map(|(nas, export)| Address::remote(Some(nas), &format!("{export}/{path}"))))
}

/// A server has many names, but we spell it in one way.
fn may_be_one_server(own: Option<&str>, other: Option<&str>, is_our_spelling: bool) -> bool {
    if is_our_spelling {
        return own.is_some() && own == other;
    }
    let address = |server: Option<&str>| server?.parse::<IpAddr>().ok();
    address(own).zip(address(other)).is_none_or(|(own, other)| own == other)
}

fn source_addresses(mark: &Mark) -> Vec<Address> {
    if let Some(Source::Csi(made)) = mark.source() {
        return vec![Address::Handle { driver: mark.store.clone(), handle: made.handle.clone() }];
    }
    let mut addresses = mark.source().map_or_else(Vec::new, |source| Address::of_source(&mark.volume, source));
    addresses.push(Address::Handle { driver: mark.provisioner.clone(), handle: CsiHandle::of(mark).to_string() });
    addresses
}

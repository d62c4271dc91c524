//! What the driver has, and how it answers when nothing goes wrong.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use wharfinger_csi::controller::*;
use wharfinger_csi::{
    Capabilities, Capability, Capacity, Code, ControllerExpandVolume, CreateVolume, DeleteVolume, Expanded,
    GetCapacity, Map, Status, Topology, Volume, VolumeEntry,
};

use super::messages::{CreateSnapshot, Snapshot, SnapshotEntry};

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// Does nothing, and quotes the request's secrets in its error.
    Refuse(Code),
    /// Does the work, and then fails.
    FailAfter(Code),
    /// Does the work, and never answers.
    Hang,
    TooSmall,
    NoContent,
}

pub struct State {
    pub name: String,
    pub capabilities: Vec<i32>,
    pub node_capabilities: Vec<i32>,
    /// Its node's segment. `None` if it has no topology.
    pub segment: Option<Map>,
    pub needs_node_step: bool,
    pub room: i64,
    /// By name, each with the request that made it.
    pub volumes: BTreeMap<String, (CreateVolume, Volume)>,
    pub snapshots: BTreeSet<String>,
    /// By method: what the next calls suffer, and then what all others do.
    pub next_faults: BTreeMap<&'static str, VecDeque<Fault>>,
    pub lasting_faults: BTreeMap<&'static str, Fault>,
    pub calls: Vec<String>,
    pub creates: Vec<CreateVolume>,
    pub expands: Vec<ControllerExpandVolume>,
    pub deletes: Vec<DeleteVolume>,
}

pub fn list(kinds: &[i32]) -> Capabilities {
    Capabilities { capabilities: kinds.iter().map(|kind| Capability { kind: Some(*kind) }).collect() }
}

impl State {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            capabilities: vec![
                CREATE_DELETE_VOLUME,
                GET_CAPACITY,
                CREATE_DELETE_SNAPSHOT,
                CLONE_VOLUME,
                EXPAND_VOLUME,
                MODIFY_VOLUME,
            ],
            node_capabilities: Vec::new(),
            segment: None,
            needs_node_step: false,
            room: 1 << 50,
            volumes: BTreeMap::new(),
            snapshots: BTreeSet::new(),
            next_faults: BTreeMap::new(),
            lasting_faults: BTreeMap::new(),
            calls: Vec::new(),
            creates: Vec::new(),
            expands: Vec::new(),
            deletes: Vec::new(),
        }
    }

    pub(super) fn fault_for(&mut self, method: &str) -> Option<Fault> {
        self.calls.push(method.into());
        self.next_faults.get_mut(method).and_then(VecDeque::pop_front).or(self.lasting_faults.get(method).copied())
    }

    pub(super) fn create(&mut self, request: CreateVolume, fault: Option<Fault>) -> Result<VolumeEntry, Status> {
        self.creates.push(request.clone());
        refuse(fault, &request.secrets)?;
        let request = CreateVolume { secrets: Map::new(), ..request };
        match self.volumes.get(&request.name) {
            Some((first, volume)) if *first == request => return Ok(VolumeEntry { volume: Some(volume.clone()) }),
            Some(_) => return Err(Status::already_exists("it was made on other terms")),
            None => {}
        }
        let source = request.content_source.clone().unwrap_or_default();
        if source.volume_id.is_some_and(|id| self.volume(&id).is_err())
            || source.snapshot_id.is_some_and(|id| !self.snapshots.contains(&id))
        {
            return Err(Status::not_found("no such source"));
        }
        let bytes = request.capacity_range.as_ref().map_or(0, |range| range.required_bytes);
        if bytes > self.free() {
            return Err(Status::resource_exhausted("the pool is full"));
        }
        let preferred =
            request.accessibility_requirements.as_ref().and_then(|wishes| wishes.preferred.first().cloned());
        let echoed = request.parameters.clone().into_iter().filter(|(name, _)| name.starts_with("echo"));
        let volume = Volume {
            capacity_bytes: bytes - i64::from(fault == Some(Fault::TooSmall)),
            volume_id: format!("id-{}-{}", self.name, self.creates.len()),
            volume_context: echoed.chain([("pool".into(), "main".into())]).collect(),
            content_source: request.content_source.clone().filter(|_| fault != Some(Fault::NoContent)),
            accessible_topology: preferred
                .or(self.segment.clone().map(|segments| Topology { segments }))
                .into_iter()
                .collect(),
        };
        self.volumes.insert(request.name.clone(), (request, volume.clone()));
        Ok(VolumeEntry { volume: Some(volume) })
    }

    pub(super) fn expand(&mut self, request: ControllerExpandVolume, fault: Option<Fault>) -> Result<Expanded, Status> {
        self.expands.push(request.clone());
        refuse(fault, &request.secrets)?;
        let node_expansion_required = self.needs_node_step;
        let volume = self.volume(&request.volume_id)?;
        volume.capacity_bytes =
            volume.capacity_bytes.max(request.capacity_range.map_or(0, |range| range.required_bytes));
        Ok(Expanded { capacity_bytes: volume.capacity_bytes, node_expansion_required })
    }

    pub(super) fn delete(&mut self, request: DeleteVolume, fault: Option<Fault>) -> Result<(), Status> {
        self.deletes.push(request.clone());
        refuse(fault, &request.secrets)?;
        self.volumes.retain(|_, (_, volume)| volume.volume_id != request.volume_id);
        Ok(())
    }

    pub(super) fn snapshot(&mut self, request: CreateSnapshot, _: Option<Fault>) -> Result<SnapshotEntry, Status> {
        self.volume(&request.source_volume_id)?;
        self.snapshots.insert(request.name.clone());
        Ok(SnapshotEntry { snapshot: Some(Snapshot { snapshot_id: request.name }) })
    }

    pub(super) fn capacity(&mut self, _: GetCapacity, _: Option<Fault>) -> Result<Capacity, Status> {
        Ok(Capacity { available_capacity: self.free(), maximum_volume_size: None })
    }

    fn free(&self) -> i64 {
        self.room - self.volumes.values().map(|(_, volume)| volume.capacity_bytes).sum::<i64>()
    }

    fn volume(&mut self, id: &str) -> Result<&mut Volume, Status> {
        let mut volumes = self.volumes.values_mut().map(|(_, volume)| volume);
        volumes.find(|volume| volume.volume_id == id).ok_or_else(|| Status::not_found("no such volume"))
    }
}

fn refuse(fault: Option<Fault>, secrets: &Map) -> Result<(), Status> {
    match fault {
        Some(Fault::Refuse(code)) => Err(Status::new(code, format!("refused by the test, with {secrets:?}"))),
        _ => Ok(()),
    }
}

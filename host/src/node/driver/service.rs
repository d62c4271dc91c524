//! The calls that a driver answers, and those by which kubelet gets to know it.

use std::sync::Arc;

use tracing::{info, warn};
use wharfinger_csi::registration::{GetInfo, NotifyRegistrationStatus, Registration};
use wharfinger_csi::{
    Capabilities, Capability, GetPluginCapabilities, GetPluginInfo, NodeGetCapabilities, NodeGetInfo, NodeInfo,
    PluginInfo, Probe, Readiness, Server, Status, node,
};

use super::mounting;
use super::state::Driver;

/// The key in the driver's manifest for what kubelet has said: `ok`, or why it refused.
pub const REGISTRATION: &str = "registration";

pub fn server(driver: Arc<Driver>) -> Server<Driver> {
    Server::new(driver)
        .with(introduce)
        .with(note_registration)
        .with(describe)
        .with(|_, GetPluginCapabilities {}| async { Ok(Capabilities::default()) })
        .with(|_, Probe {}| async { Ok(Readiness { ready: Some(true) }) })
        .with(list_capabilities)
        .with(name_node)
        .with(mounting::stage)
        .with(mounting::unstage)
        .with(mounting::publish)
        .with(mounting::unpublish)
        .with(mounting::grow)
        .with(mounting::measure)
}

async fn introduce(driver: Arc<Driver>, _: GetInfo) -> Result<Registration, Status> {
    Ok(Registration { kind: "CSIPlugin".into(), name: driver.name.clone(), supported_versions: vec!["1.0.0".into()] })
}

async fn note_registration(driver: Arc<Driver>, said: NotifyRegistrationStatus) -> Result<(), Status> {
    match said.plugin_registered {
        true => info!(driver = driver.name, "kubelet has registered the CSI driver"),
        false => warn!(driver = driver.name, "kubelet refuses the CSI driver: {}", said.error),
    }
    driver.registration.send_replace(Some(if said.plugin_registered { Ok(()) } else { Err(said.error) }));
    Ok(())
}

async fn describe(driver: Arc<Driver>, _: GetPluginInfo) -> Result<PluginInfo, Status> {
    let said = driver.registration.borrow().clone().map(|said| said.err().unwrap_or("ok".into()));
    Ok(PluginInfo {
        name: driver.name.clone(),
        vendor_version: env!("CARGO_PKG_VERSION").into(),
        manifest: said.map(|said| (REGISTRATION.into(), said)).into_iter().collect(),
    })
}

async fn list_capabilities(_: Arc<Driver>, _: NodeGetCapabilities) -> Result<Capabilities, Status> {
    let kinds =
        [node::STAGE_UNSTAGE_VOLUME, node::GET_VOLUME_STATS, node::EXPAND_VOLUME, node::SINGLE_NODE_MULTI_WRITER];
    Ok(Capabilities { capabilities: kinds.map(|kind| Capability { kind: Some(kind) }).into() })
}

async fn name_node(driver: Arc<Driver>, _: NodeGetInfo) -> Result<NodeInfo, Status> {
    Ok(NodeInfo { node_id: driver.context.node_name.clone(), accessible_topology: None })
}

//! A CSI driver behind its socket.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use wharfinger_csi::{
    Capabilities, Client, Code, ControllerGetCapabilities, GetPluginCapabilities, GetPluginInfo, NodeGetCapabilities,
    Probe, Rpc, Status, controller, node, service,
};

use crate::model::error::{Kind, Result};
use crate::model::text::clip;

/// For the calls that only ask.
pub const PATIENCE: Duration = Duration::from_secs(10);

pub struct Socket {
    path: String,
    driver: Mutex<Option<Arc<Driver>>>,
}

/// A connection, and what the driver said of itself on it.
pub struct Driver {
    pub name: String,
    pub has_topology: bool,
    pub grows_on_node: bool,
    capabilities: Vec<i32>,
    pub client: Client,
}

impl Socket {
    pub fn new(path: &str) -> Self {
        Self { path: path.into(), driver: Mutex::default() }
    }

    /// The driver, provided that it has one of these names.
    pub async fn driver_named(&self, names: &[String]) -> Result<Arc<Driver>> {
        let driver = self.driver().await?;
        if !names.contains(&driver.name) {
            return Err(Kind::Retry.error(format!("the CSI driver at {} is no longer {}", self.path, names.concat())));
        }
        Ok(driver)
    }

    /// Connects again if the driver has gone away.
    pub async fn driver(&self) -> Result<Arc<Driver>> {
        let connect = async {
            let mut known = self.driver.lock().await;
            match known.take().filter(|driver| !driver.client.is_closed()) {
                Some(driver) => Ok(known.insert(driver).clone()),
                None => Ok(known.insert(Arc::new(Driver::meet(&self.path).await?)).clone()),
            }
        };
        let found = tokio::time::timeout(PATIENCE, connect).await.unwrap_or_else(|_| Err("it does not answer".into()));
        found.map_err(|cause: String| {
            Kind::Retry
                .error(format!("the CSI driver at {} cannot serve ({cause}): start it, or correct `socket`", self.path))
        })
    }
}

impl Driver {
    async fn meet(path: &str) -> Result<Self, String> {
        let client = Client::connect(Path::new(path)).await.map_err(|error| error.to_string())?;
        if ask(&client, Probe {}).await?.ready == Some(false) {
            return Err("it says that it is not ready".into());
        }
        let name = ask(&client, GetPluginInfo {}).await?.name;
        if !(1..=63).contains(&name.len()) || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
            return Err(format!("{:?} is no name for a driver", clip(&name, 80)));
        }
        let services = kinds(ask(&client, GetPluginCapabilities {}).await?);
        if !services.contains(&service::CONTROLLER) {
            return Err("it has no controller service".into());
        }
        let capabilities = kinds(ask(&client, ControllerGetCapabilities {}).await?);
        let grows_on_node = !capabilities.contains(&controller::EXPAND_VOLUME)
            && match client.call(NodeGetCapabilities {}, PATIENCE).await {
                Ok(list) => kinds(list).contains(&node::EXPAND_VOLUME),
                Err(status) if matches!(status.code(), Code::Unavailable | Code::DeadlineExceeded) => {
                    return Err(describe::<NodeGetCapabilities>(&status));
                }
                // A controller need have no node service.
                Err(_) => false,
            };
        let has_topology = services.contains(&service::ACCESSIBILITY_CONSTRAINTS);
        Ok(Self { name, has_topology, grows_on_node, capabilities, client })
    }

    pub fn can(&self, capability: i32) -> bool {
        self.capabilities.contains(&capability)
    }
}

pub async fn ask<R: Rpc>(client: &Client, request: R) -> Result<R::Reply, String> {
    client.call(request, PATIENCE).await.map_err(|status| clip(&describe::<R>(&status), 500))
}

pub fn describe<R: Rpc>(status: &Status) -> String {
    format!("{} failed with {:?}: {}", R::PATH.rsplit('/').next().unwrap_or_default(), status.code(), status.message())
}

fn kinds(list: Capabilities) -> Vec<i32> {
    list.capabilities.into_iter().filter_map(|capability| capability.kind).collect()
}

//! What kubelet asks of a socket that it finds in its `plugins_registry`.

use prost::Message;

use crate::client::Rpc;

#[derive(Clone, PartialEq, Message)]
pub struct GetInfo {}

/// It names no endpoint, so kubelet sends its CSI calls to the same socket.
#[derive(Clone, PartialEq, Message)]
pub struct Registration {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, repeated, tag = "4")]
    pub supported_versions: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct NotifyRegistrationStatus {
    #[prost(bool, tag = "1")]
    pub plugin_registered: bool,
    #[prost(string, tag = "2")]
    pub error: String,
}

impl Rpc for GetInfo {
    const PATH: &'static str = "/pluginregistration.Registration/GetInfo";
    type Reply = Registration;
}

impl Rpc for NotifyRegistrationStatus {
    const PATH: &'static str = "/pluginregistration.Registration/NotifyRegistrationStatus";
    type Reply = ();
}

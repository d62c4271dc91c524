//! The host as a CSI driver on its node: kubelet's Registration, and CSI's Identity and Node services.

mod backing;
mod mounting;
mod service;
mod socket;
mod state;

pub use service::REGISTRATION;
pub use socket::{path_of, serve_for_ever};

//! A config entry with its plugin and its store, and what can be done with the three. Knows no Kubernetes.

mod catalog;
pub mod conformance;
pub mod declared;
mod loaded;
mod reports;
pub mod steps;
mod values;

pub use catalog::{Catalog, Plan};
pub use loaded::{Backend, Backends, load_plugin};

//! Orders volumes to move to another node. It needs only the API server: the hosts do the rest.

pub mod drain;
pub mod hosts;
pub mod orders;

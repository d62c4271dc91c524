//! Plugins in OCI registries: their layout, their signatures, and pulling and pushing them.

pub mod artifact;
pub mod child;
mod client;
mod login;
mod pull;
mod push;
mod signature;

pub use client::Connection;
pub use login::Login;
pub use pull::{Order, Pulled};
pub use push::push;

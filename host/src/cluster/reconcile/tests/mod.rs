//! The real reconciler, between a fake API server and a fake store. tests/e2e has the same life on real ones.

mod api_server;
mod decisions;
mod life_cycle;
mod mishaps;
mod objects;
mod oracle;
mod plugin;
mod world;

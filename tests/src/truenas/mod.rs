//! Stands in for TrueNAS 25.10: its JSON-RPC API over WebSocket and TLS, with a pool that exists only in memory.
//!
//! A bad request gets the first of the errors that TrueNAS would list, with the same code and `errname` but in other
//! words. A valid request that this server cannot act out gets `ENOTSUP`.

mod datasets;
mod errors;
mod jobs;
mod models;
mod query;
mod server;
mod sharing;
mod snapshots;

use std::collections::BTreeMap;

use serde_json::{Value, json};

pub use datasets::Dataset;
pub use server::{Fault, TrueNas};
pub use snapshots::Snapshot;

/// A result, or the `error` member of a JSON-RPC reply.
type Reply<T = Value> = Result<T, Value>;

#[derive(Default)]
pub struct State {
    /// Changing it logs out the sessions that used the old one.
    pub api_key: String,
    pub pool_status: String,
    pub pool_guid: u64,
    pub datasets: BTreeMap<String, Dataset>,
    /// By full name, such as `tank/k8s/a@b`.
    pub snapshots: BTreeMap<String, Snapshot>,
    pub shares: BTreeMap<u64, Value>,
    pub targets: BTreeMap<u64, Value>,
    pub extents: BTreeMap<u64, Value>,
    pub mappings: BTreeMap<u64, Value>,
    /// How many log-ins succeeded.
    pub logins: usize,
    /// The method of each request that came over a connection.
    pub calls: Vec<String>,
    /// A request that passes the log-in check takes off the first entry for its method.
    pub faults: Vec<(String, Fault)>,
    /// How many requests wait for [`TrueNas::release`].
    pub held: usize,
    held_requests: Vec<server::Request>,
    jobs: Vec<jobs::Job>,
    last_serial: u64,
}

impl State {
    fn new() -> Self {
        let mut state = Self {
            api_key: format!("1-{}", "testOnly".repeat(8)),
            pool_status: "ONLINE".into(),
            pool_guid: 14_207_385_519_063_274_881,
            ..Self::default()
        };
        state.add_dataset("tank", Dataset { compression: "LZ4".into(), ..Dataset::default() });
        state.add_dataset("tank/k8s", Dataset::default());
        state
    }

    /// Acts as an administrator: needs no log-in, meets no fault, and is not listed in `calls`.
    pub fn call(&mut self, method: &str, params: Value) -> Result<Value, Value> {
        let args = models::check(method, &params)?;
        let (first, second) = (&args[0], &args[1]);
        match method {
            "auth.login_ex" if first["username"] == "wharfinger" && first["api_key"] == self.api_key => {
                let user = first["login_options"]["user_info"] == true;
                let user = user.then(|| json!({"pw_name": "wharfinger", "pw_uid": 3000, "pw_gid": 3000}));
                Ok(json!({"response_type": "SUCCESS", "user_info": user, "authenticator": "LEVEL_1"}))
            }
            "auth.login_ex" => Ok(json!({"response_type": "AUTH_ERR"})),
            "auth.login_with_api_key" => Ok(json!(*first == self.api_key)),
            "core.get_jobs" => self.poll_jobs(first, second),
            "filesystem.setperm" => Ok(self.start_setperm(first)),
            "pool.query" => query::run([self.pool_entry()], first, second),
            "pool.dataset.query" => self.query_datasets(first, second),
            "pool.dataset.create" => self.create_dataset(first),
            "pool.dataset.update" => self.update_dataset(text(first), second),
            "pool.dataset.delete" => self.delete_dataset(text(first), second["recursive"] == true),
            "pool.snapshot.query" => self.query_snapshots(first, second),
            "pool.snapshot.create" => self.create_snapshot(first),
            "pool.snapshot.clone" => self.clone_snapshot(first),
            "pool.snapshot.delete" => self.delete_snapshot(text(first), second),
            "sharing.nfs.query" => query::run(self.shares.values().cloned(), first, second),
            "sharing.nfs.create" => self.create_share(first.clone()),
            "sharing.nfs.delete" => sharing::remove(&mut self.shares, "SharingNFS", first),
            "iscsi.target.query" => query::run(self.targets.values().cloned(), first, second),
            "iscsi.target.create" => self.create_target(first.clone()),
            "iscsi.target.delete" => self.delete_target(first, args[2] == true),
            "iscsi.extent.query" => query::run(self.extents.values().cloned(), first, second),
            "iscsi.extent.create" => self.create_extent(first.clone()),
            "iscsi.extent.delete" => self.delete_extent(first),
            "iscsi.targetextent.query" => query::run(self.mappings.values().cloned(), first, second),
            "iscsi.targetextent.create" => self.create_mapping(first.clone()),
            "iscsi.targetextent.delete" => sharing::remove(&mut self.mappings, "iSCSITargetToExtent", first),
            _ => Err(errors::no_method()),
        }
    }

    /// A number that never comes twice, from which GUIDs, times and serial numbers are made.
    fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

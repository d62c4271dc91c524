//! `wharfinger run`

mod listen;

use std::sync::Arc;

use anyhow::{Error, Result};
use futures::future::join_all;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info, info_span};
use wharfinger_storage::config::{BackendConfig, Config};
use wharfinger_storage::model::text::is_dns_name;
use wharfinger_storage::offline;

use self::listen::Listen;
use super::here::NodeArgs;
use super::{health, logs, remote};
use crate::backend::Catalog;
use crate::cluster::marks::ClusterMarks;
use crate::cluster::{Controller, context};
use crate::node::boot_service::{BootService, templates_beside};
use crate::node::{attached, driver};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    here: NodeArgs,
    /// Where to serve /healthz, /readyz and /metrics; `:PORT` means every address
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9808", value_parser = Listen::parse)]
    listen: Listen,
    /// Keep a systemd service on the node, NAME-boot, which serves its volumes from a boot until this host starts
    #[arg(long, value_name = "NAME", value_parser = service_name, conflicts_with = "offline")]
    boot_service: Option<String>,
    /// Only serve the node's volumes from their marks, with no cluster, until a host takes over
    #[arg(long)]
    offline: bool,
    #[command(flatten)]
    logs: logs::Args,
}

fn service_name(text: &str) -> Result<String, &'static str> {
    let is_name = is_dns_name(text) && text.len() <= 200;
    is_name.then(|| text.into()).ok_or("use lower-case letters, digits and `-`, such as wharfinger")
}

pub fn run(args: Args) -> Result<()> {
    args.logs.install();
    // Each volume at work keeps several files open. If this fails, the old limit stays.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let file = args.here.config();
    if args.offline {
        let config = Catalog::read_config_with(&file, &templates_beside(&file)).map_err(Error::msg)?;
        return args.here.work(|| remote::block_on(serve_offline(&config, &args.here.node)));
    }
    Catalog::read_config(&file).map_err(Error::msg)?;
    let cluster = args.here.carry(remote::block_on(remote::find_cluster(None, None))?);
    // Before the node is entered, so that it listens in the pod.
    let listener = args.listen.bind()?;
    listener.set_nonblocking(true)?;
    args.here.work(|| {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        // All that blocks or runs long has a thread of its own. More workers would only wake each other.
        builder.worker_threads(1);
        // Each store caps its own threads. A shared cap would let one dead NAS starve the rest.
        builder.max_blocking_threads(1 << 16);
        let runtime = builder.enable_all().build()?;
        let result = runtime.block_on(serve(&args, cluster, listener));
        // A thread that hangs in the kernel must not hold up the exit.
        runtime.shutdown_background();
        result
    })
}

/// It is safe to kill at any point.
async fn serve_offline(config: &Config, node: &str) -> Result<()> {
    let serve = async |entry: &BackendConfig| {
        let span = info_span!("backend", provisioner = entry.provisioner);
        offline::stand_in(entry, &config.settings, node).instrument(span).await;
    };
    info!(version = env!("CARGO_PKG_VERSION"), node, "starting, with no cluster");
    join_all(config.backends.iter().filter(|entry| entry.runs_on(node)).map(serve)).await;
    Ok(())
}

async fn serve(args: &Args, cluster: kube::Config, listener: std::net::TcpListener) -> Result<()> {
    let here = &args.here;
    let stop = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signals, stop) = (signal(kind)?, stop.clone());
        tokio::spawn(async move { signals.recv().await.inspect(|()| stop.cancel()) });
    }
    let catalog = Catalog::open(&here.config(), &here.node).map_err(Error::msg)?;
    let mut without_retries = cluster.clone();
    without_retries.default_retry = false;
    let client = remote::client(cluster)?;
    let (version, namespace) = (env!("CARGO_PKG_VERSION"), client.default_namespace());
    info!(version, node = here.node, namespace, listen = %listener.local_addr()?, "starting");

    let context = Arc::new(context::Context::new(client, remote::client(without_retries)?, &here.node));
    let controller = Controller::new(context.clone(), stop);
    let vitals = context.vitals.clone();
    tokio::spawn(vitals.guard("listener", health::serve(TcpListener::from_std(listener)?, controller.clone())));
    let plans = catalog.follow(ClusterMarks::of(&context.kube.client))?;
    let drivers = vitals.guard("keeper of the CSI drivers", driver::serve_for_ever(context.clone(), plans.clone()));
    let _drivers = AbortOnDropHandle::new(tokio::spawn(drivers));
    let grower = vitals.guard("grower of attached volumes", attached::grow_for_ever(context, plans.clone()));
    let _grower = AbortOnDropHandle::new(tokio::spawn(grower));
    let _boot_service = args.boot_service.clone().map(|name| {
        let service = BootService { name, node: here.node.clone(), config: here.config() };
        AbortOnDropHandle::new(tokio::spawn(
            vitals.guard("keeper of the boot service", service.maintain(plans.clone())),
        ))
    });
    controller.run(plans).await;
    vitals.check().map_err(Error::msg)?;
    info!("stopped");
    Ok(())
}

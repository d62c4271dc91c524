//! `wharfinger run`

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Error, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::info;

use super::here::NodeArgs;
use super::{health, logs, remote};
use crate::backend::Catalog;
use crate::cluster::{Controller, context};
use crate::node::attached;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    here: NodeArgs,
    /// Where to serve /healthz, /readyz and /metrics; `:PORT` means every address
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9808", value_parser = listen_address)]
    listen: SocketAddr,
    #[command(flatten)]
    logs: logs::Args,
}

fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let text = if text.starts_with(':') { format!("0.0.0.0{text}") } else { text.replace("localhost", "127.0.0.1") };
    text.parse().map_err(|_| "expected an IP address and a port, such as 127.0.0.1:9808".into())
}

pub fn run(args: Args) -> Result<()> {
    args.logs.install();
    // Each volume at work keeps several files open. If this fails, the old limit stays.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    Catalog::read_config(&args.here.config()).map_err(Error::msg)?;
    let cluster = args.here.carry(remote::block_on(remote::find_cluster(None, None))?);
    // Before the node is entered, so that it listens in the pod.
    let listener = std::net::TcpListener::bind(args.listen);
    let listener =
        listener.with_context(|| format!("cannot listen on {}: choose another with --listen", args.listen))?;
    listener.set_nonblocking(true)?;
    args.here.work(|| {
        // Each store caps its own threads. A shared cap would let one dead NAS starve the rest.
        let runtime = tokio::runtime::Builder::new_multi_thread().max_blocking_threads(1 << 16).enable_all().build()?;
        let result = runtime.block_on(serve(&args.here, cluster, listener));
        // A thread that hangs in the kernel must not hold up the exit.
        runtime.shutdown_background();
        result
    })
}

async fn serve(here: &NodeArgs, cluster: kube::Config, listener: std::net::TcpListener) -> Result<()> {
    let stop = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signals, stop) = (signal(kind)?, stop.clone());
        tokio::spawn(async move { signals.recv().await.inspect(|()| stop.cancel()) });
    }
    let catalog = Catalog::open(&here.config(), &here.node).map_err(Error::msg)?;
    let client = kube::Client::try_from(cluster).context("cannot use the kubeconfig")?;
    let (version, namespace) = (env!("CARGO_PKG_VERSION"), client.default_namespace());
    info!(version, node = here.node, namespace, listen = %listener.local_addr()?, "starting");

    let context = Arc::new(context::Context::new(client, &here.node));
    let controller = Controller::new(context.clone(), stop);
    let vitals = context.vitals.clone();
    tokio::spawn(vitals.guard("listener", health::serve(TcpListener::from_std(listener)?, controller.clone())));
    let plans = catalog.follow()?;
    let grower = vitals.guard("grower of attached volumes", attached::grow_for_ever(context, plans.clone()));
    let _grower = AbortOnDropHandle::new(tokio::spawn(grower));
    controller.run(plans).await;
    vitals.check().map_err(Error::msg)?;
    info!("stopped");
    Ok(())
}

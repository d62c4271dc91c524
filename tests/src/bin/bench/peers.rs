//! What its peers cost an idle host.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use wharfinger_tests::wait_for;

use crate::cluster::{Cluster, LOCAL};
use crate::median::report;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/wharfinger/leases";
const ADVERT: &str = "wharfinger.dev/host";
const QUIET: &str = "wharfinger.dev/quiet";
const RENEW_AFTER: Duration = Duration::from_secs(10);
/// Every host has renewed by then, and its start is no news any more.
const SETTLE: Duration = Duration::from_secs(25);
/// A whole number of renewals and of watches.
const WINDOW: Duration = Duration::from_secs(50);
const FIGURES: [&str; 3] = ["KiB a second from the API server", "CPU ms a minute", "resident MiB"];

#[derive(Clone, Copy, Debug)]
pub enum Peers {
    Real,
    /// Leases like the host's own, which are written as a host writes them.
    Simulated,
}

pub fn compare(rounds: u8, peers: Peers, many: usize) -> Result<()> {
    let among = |hosts| report(&format!("Among {hosts} hosts, {peers:?}"), rounds, FIGURES, || measure(peers, hosts));
    let (few, more) = (among(10)?, among(many)?);
    let [traffic, cpu, memory] = [0, 1, 2].map(|index| more[index] / few[index]);
    println!("{many} against 10: {traffic:.2} of the traffic, {cpu:.2} of the CPU, {memory:.2} of the memory");
    Ok(())
}

fn node(index: usize) -> String {
    format!("node-{index:04}")
}

fn measure(peers: Peers, hosts: usize) -> Result<[f64; 3]> {
    let cluster = Cluster::start(false)?;
    cluster.add_class(LOCAL)?;
    let (kubeconfig, received) = relay(&cluster)?;
    let config = json!({ "backends": { "local": cluster.backend_in("root")? } });
    let host = cluster.host_via(&kubeconfig, &node(0), config)?;
    host.wait_for_backends(1)?;
    let (_others, simulation) = match peers {
        Peers::Real => ((1..hosts).map(|index| cluster.local_host(&node(index))).collect::<Result<_>>()?, None),
        Peers::Simulated => (Vec::new(), Some(simulate(&cluster, hosts)?)),
    };
    wait_for("all have a Lease", || (cluster.api.list(LEASES, "").ok()?.len() == hosts).then_some(()))?;
    std::thread::sleep(SETTLE);

    let (bytes, cpu) = (received.load(Ordering::Relaxed), host.cpu_ms()?);
    std::thread::sleep(WINDOW);
    let (bytes, cpu) = (received.load(Ordering::Relaxed) - bytes, host.cpu_ms()? - cpu);

    ensure!(simulation.is_none_or(|task| !task.is_finished()), "a simulated peer could not renew its Lease");
    ensure!(!host.0.log().contains("WARN"), "the host was not idle:\n{}", host.0.log());
    let seconds = WINDOW.as_secs_f64();
    Ok([bytes as f64 / 1024.0 / seconds, cpu * 60.0 / seconds, host.resident_mib()?])
}

/// Stands in for all hosts but the first.
fn simulate(cluster: &Cluster, hosts: usize) -> Result<tokio::task::JoinHandle<Result<Vec<()>>>> {
    let own = wait_for("the host has a Lease", || cluster.api.list(LEASES, "").ok()?.pop())?;
    let leases = kube::Api::<Lease>::namespaced(cluster.client.clone(), "wharfinger");
    let mut all = Vec::new();
    for index in 1..hosts {
        all.push(renew_for_ever(
            leases.clone(),
            lease_like(&own, &node(index))?,
            RENEW_AFTER.mul_f64(index as f64 / hosts as f64),
        ));
    }
    Ok(cluster.runtime.spawn(try_join_all(all)))
}

async fn renew_for_ever(leases: kube::Api<Lease>, mut lease: Value, delay: Duration) -> Result<()> {
    let name = lease["metadata"]["name"].as_str().context("it has no name")?.to_string();
    let mut renewals = tokio::time::interval_at(tokio::time::Instant::now() + delay, RENEW_AFTER);
    loop {
        renewals.tick().await;
        lease["spec"]["renewTime"] = json!(MicroTime(Timestamp::now()));
        leases.patch(&name, &PatchParams::apply("wharfinger").force(), &Patch::Apply(&lease)).await?;
        lease["metadata"]["labels"][QUIET] = json!("true");
    }
}

fn lease_like(own: &Value, node: &str) -> Result<Value> {
    let (mut labels, mut annotations) = (own["metadata"]["labels"].clone(), own["metadata"]["annotations"].clone());
    labels["wharfinger.dev/advertiser"] = json!(format!("{:.32x}", Sha256::digest(node)));
    labels.as_object_mut().context("it has no labels")?.remove(QUIET);
    let mut advert: Value = serde_json::from_str(annotations[ADVERT].as_str().context("it has no advert")?)?;
    advert["node"] = json!(node);
    annotations[ADVERT] = json!(advert.to_string());
    Ok(json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": { "name": format!("wharfinger-host-{node}"), "labels": labels, "annotations": annotations },
        "spec": { "holderIdentity": node, "leaseDurationSeconds": own["spec"]["leaseDurationSeconds"] },
    }))
}

/// A kubeconfig that leads through a relay, and the count of the bytes that the API server has sent through that.
fn relay(cluster: &Cluster) -> Result<(PathBuf, Arc<AtomicUsize>)> {
    let (listener, server) = (TcpListener::bind("127.0.0.1:0")?, format!("127.0.0.1:{}", cluster.plane.port));
    let file = cluster.plane.file("relay.kubeconfig");
    let direct = fs::read_to_string(cluster.plane.host_kubeconfig())?;
    fs::write(&file, direct.replace(&server, &listener.local_addr()?.to_string()))?;
    let received = Arc::new(AtomicUsize::new(0));
    let count = received.clone();
    std::thread::spawn(move || -> io::Result<()> {
        for host in listener.incoming() {
            let (host, server, count) = (host?, TcpStream::connect(&server)?, count.clone());
            let up = (host.try_clone()?, server.try_clone()?);
            std::thread::spawn(move || pass_on(up.0, up.1, &AtomicUsize::new(0)));
            std::thread::spawn(move || pass_on(server, host, &count));
        }
        Ok(())
    });
    Ok((file, received))
}

fn pass_on(mut from: TcpStream, mut to: TcpStream, count: &AtomicUsize) -> io::Result<()> {
    let mut buffer = [0; 16 << 10];
    to.set_nodelay(true)?;
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        count.fetch_add(length, Ordering::Relaxed);
        to.write_all(&buffer[..length])?;
    }
    to.shutdown(Shutdown::Both)
}

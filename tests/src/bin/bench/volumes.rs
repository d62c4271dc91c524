//! What many volumes cost.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use wharfinger_tests::{allow_waits_of, wait_for};

use crate::Args;
use crate::burst::{Contender, NODE, Run};
use crate::cluster::{Cluster, LOCAL};
use crate::median::{median, report};
use crate::process::Process;

/// The default `resync`.
const MINUTE: Duration = Duration::from_mins(1);

/// On one host.
pub fn five_thousand(args: &Args) -> Result<()> {
    let names = [
        "500: CPU ms per volume",
        "5,000: CPU ms per volume",
        "5,000: Bound per second",
        "5,000: peak MiB",
        "5,000: idle CPU ms a minute",
        "5,000: seconds to find a lost directory",
    ];
    let [few, many, ..] = report("`local` with 500 and 5,000 volumes", args.rounds, names, || {
        let few = Run::start(args, Contender::Local)?.burst(500)?;
        let run = Run::start(args, Contender::Local)?;
        let many = run.burst(5000)?;
        // The next resync reads the marks that are new.
        std::thread::sleep(MINUTE);
        let before = run.provisioner.cpu_ms()?;
        std::thread::sleep(MINUTE);
        let idle = run.provisioner.cpu_ms()? - before;
        let found = time_to_find_loss(&run.cluster)?.as_secs_f64();
        Ok([few.cpu_ms, many.cpu_ms, many.per_second, run.provisioner.peak_mib()?, idle, found])
    })?;
    println!("CPU per volume, 5,000 against 500: {:.2}", many / few);
    Ok(())
}

fn time_to_find_loss(cluster: &Cluster) -> Result<Duration> {
    let claim = cluster.api.get("/api/v1/namespaces/default/persistentvolumeclaims", "burst-0")?;
    let volume = claim["spec"]["volumeName"].as_str().context("the claim has no volume")?;
    let pv = cluster.api.get("/api/v1/persistentvolumes", volume)?;
    fs::remove_dir(pv["spec"]["local"]["path"].as_str().context("the PV has no path")?)?;
    let (lost, about) = (Instant::now(), format!("involvedObject.name={volume},reason=VolumeUnhealthy"));
    allow_waits_of(2 * MINUTE.as_secs());
    wait_for("the loss is found", || cluster.api.list("/api/v1/events", &about).ok()?.pop())?;
    Ok(lost.elapsed())
}

pub fn of_others(args: &Args) -> Result<()> {
    let peak_beside = |pairs| {
        let cluster = Cluster::start(false)?;
        cluster.add_foreign(pairs)?;
        let host = cluster.local_host(NODE)?;
        host.wait_for_backends(1)?;
        std::thread::sleep(Duration::from_secs(2));
        host.peak_mib()
    };
    let names = ["peak MiB beside 2", "peak MiB beside 20,000"];
    report("Claims and PVs of others", args.rounds, names, || Ok([peak_beside(1)?, peak_beside(10_000)?])).map(drop)
}

/// One run.
pub fn on_forty_hosts() -> Result<()> {
    const HOSTS: usize = 40;
    /// Forty hosts on one small machine cannot keep up with their watches in a much larger burst.
    const BATCH: usize = 100;
    const VOLUMES: usize = 20_000;
    let cluster = Cluster::start(false)?;
    cluster.add_class(LOCAL)?;
    let nodes: Vec<String> = (0..HOSTS).map(|index| format!("node-{index}")).collect();
    let hosts = nodes.iter().map(|node| cluster.local_host(node)).collect::<Result<Vec<_>>>()?;
    hosts.iter().try_for_each(|host| host.wait_for_backends(1).map(drop))?;
    let each = |read: fn(&Process) -> Result<f64>| hosts.iter().map(read).collect::<Result<Vec<f64>>>();

    let mut took = Duration::ZERO;
    for batch in 1..=VOLUMES / BATCH {
        took += cluster.bind(&format!("batch{batch}"), BATCH)?;
        if batch % 10 == 0 {
            eprintln!("{} are Bound after {} s", batch * BATCH, took.as_secs());
        }
    }
    std::thread::sleep(MINUTE);
    let busy = each(Process::cpu_ms)?;
    std::thread::sleep(MINUTE);
    let idle = each(Process::cpu_ms)?.into_iter().zip(&busy).map(|(after, before)| after - before);

    let count = |node: &String| Ok(fs::read_dir(cluster.plane.file(node).join(".wharfinger/volumes"))?.count());
    let counts = nodes.iter().map(count).collect::<Result<Vec<usize>>>()?;
    ensure!(counts.iter().sum::<usize>() == VOLUMES, "the roots hold {counts:?} volumes");
    println!("\n{VOLUMES} volumes on {HOSTS} hosts: {:.1} Bound/s", VOLUMES as f64 / took.as_secs_f64());
    println!("Volumes on one host: {:?} to {:?}", counts.iter().min(), counts.iter().max());
    println!(
        "The median host: {:.2} ms CPU per volume of the cluster, {:.0} ms a minute when idle, {:.1} MiB at its peak",
        median(busy.iter().copied()) / VOLUMES as f64,
        median(idle),
        median(each(Process::peak_mib)?.into_iter())
    );
    Ok(())
}

/// Makes and deletes volumes without a pause, beside some that stay.
pub fn soak(length: Duration) -> Result<()> {
    const BATCH: usize = 50;
    let cluster = Cluster::start(false)?;
    cluster.add_class(LOCAL)?;
    let host = cluster.local_host(NODE)?;
    cluster.bind("stays", BATCH)?;
    let records = cluster.plane.file(NODE).join(".wharfinger/volumes");
    println!("\nSoak:\nminute volumes resident MiB anonymous MiB threads files");
    let (started, mut volumes) = (Instant::now(), 0);
    for twelfth in 1..=12 {
        while started.elapsed() < length * twelfth / 12 {
            let prefix = format!("from{volumes}");
            cluster.bind(&prefix, BATCH)?;
            cluster.delete_claims(&prefix, BATCH)?;
            wait_for("they are reclaimed", || (fs::read_dir(&records).ok()?.count() == BATCH).then_some(()))?;
            volumes += BATCH;
        }
        let minute = started.elapsed().as_secs() / 60;
        let memory = format!("{:12.1} {:13.1}", host.resident_mib()?, host.anonymous_mib()?);
        println!("{minute:6} {volumes:7} {memory} {:7} {:5}", host.threads()?, host.open_files()?);
    }
    Ok(())
}

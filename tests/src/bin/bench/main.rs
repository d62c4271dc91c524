//! `make bench`. docs/performance.md has the method.

mod floor;
mod median;
mod moves;
mod run;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use median::median;
use run::Contender::{CsiForward, Floor, Local, LocalAsDriver, Peer, PeerUnlimited};
use run::{Burst, Contender, FLOOR, Run};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    Burst,
    One,
    Scale,
    Foreign,
    Idle,
    Move,
}

#[derive(Parser)]
pub struct Args {
    /// A running CSI driver's socket. Its volumes are left behind
    #[arg(long)]
    socket: Option<PathBuf>,
    /// Or a command that starts a driver on $SOCKET, afresh for each run
    #[arg(long, conflicts_with = "socket")]
    driver: Option<String>,
    /// external-provisioner's program, to run against the same driver
    #[arg(long)]
    peer: Option<PathBuf>,
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    #[arg(long, value_delimiter = ',', default_value = "burst,one,scale,foreign,idle,move")]
    parts: Vec<Part>,
    #[arg(long, hide = true)]
    be_floor: bool,
}

fn show(name: &str, Burst { per_second, cpu_ms, peak_mib, requests }: &Burst) -> String {
    format!("{name:16} {per_second:6.1} Bound/s {cpu_ms:6.2} ms CPU {peak_mib:6.1} MiB {requests:5.2} requests")
}

fn main() -> Result<()> {
    let args = Args::parse();
    if args.be_floor {
        return tokio::runtime::Runtime::new()?.block_on(floor::serve(FLOOR));
    }
    let small = if args.parts.contains(&Part::Burst) { Some(bursts(&args)?) } else { None };
    if args.parts.contains(&Part::One) {
        one_claim(&args)?;
    }
    if args.parts.contains(&Part::Scale) {
        let large = Run::start(&args, Contender::Local, 0)?.burst(5000)?;
        println!("\n{}", show("Local, 5,000", &large));
        small.inspect(|small| println!("CPU per volume, against 500: {:.2}", large.cpu_ms / small.cpu_ms));
    }
    if args.parts.contains(&Part::Foreign) {
        let [few, many] = [2, 20_000].map(|foreign| Run::start(&args, Contender::Local, foreign)?.peak_mib());
        println!("\nPeak memory with 2 claims and PVs of others: {:.1} MiB. With 20,000: {:.1} MiB", few?, many?);
    }
    if args.parts.contains(&Part::Idle) {
        idle(&args)?;
    }
    if args.parts.contains(&Part::Move) {
        moves::compare(args.rounds)?;
    }
    Ok(())
}

/// The peer's rate limit makes it slow, and the same each time, so it gets one round.
fn lineup(args: &Args, round: u8) -> impl Iterator<Item = Contender> {
    let has_driver = args.socket.is_some() || args.driver.is_some();
    let has_peer = has_driver && args.peer.is_some();
    let all = [
        (Floor, true),
        (Local, true),
        (CsiForward, has_driver),
        (PeerUnlimited, has_peer),
        (Peer, has_peer && round == 0),
    ];
    all.into_iter().filter(|(_, takes_part)| *takes_part).map(|(contender, _)| contender)
}

fn one_claim(args: &Args) -> Result<()> {
    println!("\nOne claim on an idle cluster, the median of 15:");
    for contender in lineup(args, 1) {
        let run = Run::start(args, contender, 0)?;
        let one = |index| {
            std::thread::sleep(std::time::Duration::from_millis(200));
            anyhow::Ok(run.bind(&format!("one{index}"), 1)?.as_secs_f64() * 1000.0)
        };
        println!(
            "{:16} {:6.1} ms",
            format!("{contender:?}"),
            median((0..15).map(one).collect::<Result<Vec<_>>>()?.into_iter())
        );
    }
    Ok(())
}

fn idle(args: &Args) -> Result<()> {
    println!("\nResident memory of an idle host with one volume:");
    for contender in [Local, LocalAsDriver] {
        let sizes: Result<Vec<f64>> =
            (0..args.rounds).map(|_| Run::start(args, contender, 0)?.resident_mib()).collect();
        println!("{:16} {:6.1} MiB", format!("{contender:?}"), median(sizes?.into_iter()));
    }
    Ok(())
}

/// Returns the medians of `local`.
fn bursts(args: &Args) -> Result<Burst> {
    let mut results: BTreeMap<Contender, Vec<Burst>> = BTreeMap::new();
    for contender in (0..args.rounds).flat_map(|round| lineup(args, round)) {
        let burst = Run::start(args, contender, 0)?.burst(500)?;
        eprintln!("{}", show(&format!("{contender:?}"), &burst));
        results.entry(contender).or_default().push(burst);
    }
    println!("\nMedians, for 500 claims at once:");
    let mut medians = BTreeMap::new();
    for (contender, runs) in results {
        let of = |pick: fn(&Burst) -> f64| median(runs.iter().map(pick));
        let burst = Burst {
            per_second: of(|run| run.per_second),
            cpu_ms: of(|run| run.cpu_ms),
            peak_mib: of(|run| run.peak_mib),
            requests: of(|run| run.requests),
        };
        println!("{}", show(&format!("{contender:?}"), &burst));
        medians.insert(contender, burst);
    }
    for (ours, theirs) in [(Local, Floor), (CsiForward, Peer), (CsiForward, PeerUnlimited)] {
        let (Some(a), Some(b)) = (medians.get(&ours), medians.get(&theirs)) else { continue };
        let (speed, cpu, memory) = (a.per_second / b.per_second, a.cpu_ms / b.cpu_ms, a.peak_mib / b.peak_mib);
        println!(
            "{ours:?} against {theirs:?}: {speed:.2} of the speed, {cpu:.2} of the CPU, {memory:.2} of the memory"
        );
    }
    medians.remove(&Local).ok_or_else(|| anyhow::anyhow!("no round was run"))
}

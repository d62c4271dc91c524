//! `make bench`. docs/performance.md has the method.

mod burst;
mod cluster;
mod floor;
mod median;
mod moves;
mod peers;
mod plugins;
mod process;
mod volumes;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;

use self::burst::{Contender, FLOOR};
use self::peers::Peers;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Part {
    /// 500 claims at once
    Burst,
    /// One claim on an idle cluster
    One,
    /// 5,000 volumes on one host
    Scale,
    /// A start beside 20,000 claims and PVs of others
    Foreign,
    /// An idle host, with csiDriver and without
    Idle,
    /// An idle host among 10 and 60
    Hosts,
    /// An idle host among 10 and 1,000 that are simulated
    Peers,
    /// 64 backends of one plugin
    Backends,
    /// A restart with the Python example
    Python,
    /// A move between two hosts
    Move,
    /// 20,000 volumes on 40 hosts, once
    Fleet,
    /// Volumes that come and go, for --minutes
    Soak,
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
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "burst,one,scale,foreign,idle,hosts,peers,backends,python,move"
    )]
    parts: Vec<Part>,
    /// Who takes part in `burst` and `one`
    #[arg(long, value_delimiter = ',', default_value = "floor,local,csi-forward,csi-uncached,peer-unlimited,peer")]
    contenders: Vec<Contender>,
    /// How long `soak` lasts
    #[arg(long, default_value_t = 60)]
    minutes: u16,
    #[arg(long, hide = true)]
    be_floor: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    if args.be_floor {
        return tokio::runtime::Runtime::new()?.block_on(floor::serve(FLOOR));
    }
    for part in &args.parts {
        match part {
            Part::Burst => burst::compare(&args),
            Part::One => burst::one_claim(&args),
            Part::Scale => volumes::five_thousand(&args),
            Part::Foreign => volumes::of_others(&args),
            Part::Idle => plugins::as_driver(args.rounds),
            Part::Hosts => peers::compare(args.rounds, Peers::Real, 60),
            Part::Peers => peers::compare(args.rounds, Peers::Simulated, 1000),
            Part::Backends => plugins::many_backends(args.rounds),
            Part::Python => plugins::python(args.rounds),
            Part::Move => moves::compare(args.rounds),
            Part::Fleet => volumes::on_forty_hosts(),
            Part::Soak => volumes::soak(Duration::from_mins(args.minutes.into())),
        }?;
    }
    Ok(())
}

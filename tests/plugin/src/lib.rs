//! A directory backend that misbehaves as the class's `act` says.

use std::hint::black_box;

use wasip2::clocks::monotonic_clock;
use wharfinger_sdk::{
    AccessMode, Backend, Description, Directory, Error, ErrorKind, Expand, Outcome, Ownership, Parameter, Result,
    Volume, VolumeMode, directory, dirs, local, log, nfs, publish,
};

struct Wayward;

fn act(volume: &Volume) -> String {
    volume.parameter("act").unwrap_or_default()
}

fn sleep(milliseconds: u64) {
    monotonic_clock::subscribe_duration(milliseconds * 1_000_000).block();
}

/// A test opens the gate by removing the directory that it put at the volume's path.
fn create_once_the_gate_opens(volume: &Volume) -> Directory {
    loop {
        match directory::create(volume) {
            Ok(directory) => return directory,
            Err(_) => sleep(20),
        }
    }
}

fn snoop() -> String {
    let network =
        wasip2::sockets::tcp_create_socket::create_tcp_socket(wasip2::sockets::network::IpAddressFamily::Ipv4);
    let _ = wasip2::cli::stdout::get_stdout().blocking_write_and_flush(b"hello from stdout\n");
    format!(
        "{} variables, {} folders, socket: {}",
        wasip2::cli::environment::get_environment().len(),
        wasip2::filesystem::preopens::get_directories().len(),
        network.is_ok()
    )
}

impl Backend for Wayward {
    fn describe() -> Description {
        Description::new("wayward", "0.0.0", "Misbehaves on request")
            .with_access_modes([AccessMode::ReadWriteOnce])
            .with_volume_modes([VolumeMode::Filesystem])
            .with_parameters(directory::parameters().chain([Parameter::new("act", "What to do wrong")]))
    }

    fn provision(volume: &Volume) -> Result<Outcome> {
        let directory = match act(volume).as_str() {
            "wait-at-gate" => {
                volume.set_notes("waiting")?;
                create_once_the_gate_opens(volume)
            }
            "fail-in-new-words" => directory::create(volume)
                .map_err(|_| Error::new(ErrorKind::Failed, &format!("failure at {}", monotonic_clock::now())))?,
            "path-with-nul" => dirs::create("a\0b", &Ownership::new())?,
            _ => directory::create(volume)?,
        };
        let mut size = volume.size();
        match act(volume).as_str() {
            "loop" => loop {
                black_box(());
            },
            "sleep" => sleep(1 << 40),
            "trap" => panic!("as requested"),
            "grab-memory" => drop(black_box(vec![1u8; 256 << 20])),
            "hoard-handles" => loop {
                std::mem::forget(Ownership::new());
            },
            "flood-log" => (0..100_000).for_each(|line| log::write(&format!("flood {line}"))),
            "huge-error" => return Err(Error::invalid("x".repeat(512 << 10))),
            "flood-notes" => loop {
                volume.set_notes("again")?;
            },
            "huge-notes" => volume.set_notes(&"x".repeat(5000))?,
            "snoop" => return Err(Error::invalid(snoop())),
            "remove-in-provision" => dirs::remove()?,
            "second-directory" => drop(dirs::create("second", &Ownership::new())?),
            "use-nfs" => drop(nfs::serve(&directory)?),
            "publish" => return Ok(Outcome::new(size).with_source(publish::serve(&directory)?)),
            "no-space" => return Err(Error::new(ErrorKind::NoSpace, "the disk is full")),
            "no-source" => return Ok(Outcome::new(size)),
            "too-small" => size -= 1,
            "count-calls" if volume.notes().len() < 3 => {
                volume.set_notes(&(volume.notes() + "x"))?;
                return Err(Error::new(ErrorKind::Pending, "not yet"));
            }
            _ => {}
        }
        Ok(Outcome::new(size).with_source(local::serve(&directory)?))
    }

    fn delete(volume: &Volume) -> Result<()> {
        match act(volume).as_str() {
            "delete-nothing" => Ok(()),
            "sleep-in-delete" => directory::delete(volume).map(|()| sleep(1 << 40)),
            _ => directory::delete(volume),
        }
    }
}

impl Expand for Wayward {
    fn expand(volume: &Volume) -> Result<Outcome> {
        match act(volume).as_str() {
            "remove-in-expand" => dirs::remove()?,
            "retry-expand" => return Err(Error::new(ErrorKind::Retry, "the disk does not answer")),
            _ => {}
        }
        directory::expand(volume)
    }
}

wharfinger_sdk::export!(Wayward: Expand);

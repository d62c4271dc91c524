//! A directory backend that misbehaves as the class's `act` says.

mod imports;
mod remote;

use std::hint::black_box;
use std::time::SystemTime;

use wasip2::clocks::monotonic_clock;
use wharfinger_sdk::{
    AccessMode, Backend, Check, Description, Directory, Error, ErrorKind, Expand, Outcome, Ownership, Parameter,
    Result, Source, Validate, Volume, VolumeMode, clock, commands, csi, directory, dirs, local, log, lvm, nfs, publish,
    template,
};

struct Wayward;

fn act(volume: &Volume) -> String {
    volume.parameter("act").unwrap_or_default()
}

fn sleep(milliseconds: u64) {
    monotonic_clock::subscribe_duration(milliseconds * 1_000_000).block();
}

fn hold(bytes: usize, milliseconds: u64) {
    let held = black_box(vec![1u8; bytes]);
    log::write("holding memory");
    sleep(milliseconds);
    drop(black_box(held));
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

fn with(volume: &Volume) -> String {
    volume.parameter("with").unwrap_or_default()
}

fn values(volume: &Volume) -> Vec<(String, String)> {
    with(volume).split_once('=').map(|(name, value)| (name.into(), value.into())).into_iter().collect()
}

/// Reports what a command gave, as an error.
fn run(volume: &Volume, command: &str) -> Error {
    match commands::run(command, &values(volume)) {
        Ok(output) => Error::invalid(format!("{} bytes: {output:.200}", output.len())),
        Err(error) => error,
    }
}

/// Takes storage that is there for storage that is finished. It has the templates of `rawfile`.
fn grow_only_new(volume: &Volume) -> Result<Outcome> {
    if !commands::probe()? {
        commands::run("create", &[])?;
        commands::run("grow", &[])?;
    }
    Ok(Outcome::new(volume.size()).with_source(local::serve_device(&commands::open_device()?)?))
}

/// Has the driver echo many parameters, and takes copy after copy of its answer.
fn hoard_sources() -> Result<Outcome> {
    let request = csi::Request::new();
    request.add_capability(csi::AccessMode::SingleNodeWriter);
    (0..3000).for_each(|number| request.set_parameter(&format!("echo{number}"), "x"));
    let reply = csi::create_volume(&request)?;
    loop {
        std::mem::forget(reply.source());
    }
}

/// Hands in, on the second call, the source of the first.
#[expect(unsafe_code)]
fn reuse_source(volume: &Volume, directory: &Directory) -> Result<Outcome> {
    if let Ok(handle) = volume.notes().parse() {
        // SAFETY: it is not, and the host must say so.
        return Ok(Outcome::new(volume.size()).with_source(unsafe { Source::from_handle(handle) }));
    }
    volume.set_notes(&local::serve(directory)?.take_handle().to_string())?;
    Err(Error::new(ErrorKind::Pending, "once more"))
}

impl Backend for Wayward {
    fn describe() -> Description {
        imports::reach_all();
        // A test changes this text in the built file.
        let is_for_block = black_box("volume mode: F").ends_with('B');
        Description::new("wayward", "0.0.0", "Misbehaves on request")
            .with_access_modes([AccessMode::ReadWriteOnce])
            .with_volume_modes([if is_for_block { VolumeMode::Block } else { VolumeMode::Filesystem }])
            .with_parameters(
                directory::parameters()
                    .chain([Parameter::new("act", "What to do wrong"), Parameter::new("with", "What to do it with")]),
            )
            // A test changes the new name in the built file.
            .with_parameters([Parameter::new("new-label", "Unused").renamed_from("old-label").deprecated("drop it")])
    }

    fn provision(volume: &Volume) -> Result<Outcome> {
        if let Some(command) = act(volume).strip_prefix("run-") {
            return Err(run(volume, command));
        }
        if let Some(command) = act(volume).strip_prefix("attempt-") {
            return Err(remote::tell(&commands::attempt(command, &values(volume))?));
        }
        if act(volume) == "grow-only-new" {
            return grow_only_new(volume);
        }
        if let Some(result) = remote::provision(&act(volume), volume, &values(volume)) {
            return result;
        }
        let directory = match act(volume).as_str() {
            "hoard-sources" => return hoard_sources(),
            "create" => dirs::create(&with(volume), &Ownership::new())?,
            "open-share" => dirs::open_share(&with(volume), &Ownership::new())?,
            "wander" => dirs::create(&monotonic_clock::now().to_string(), &Ownership::new())?,
            "trust-notes" if volume.notes().is_empty() => {
                volume.set_notes("made")?;
                directory::create(volume)?
            }
            "trust-notes" => dirs::open()?,
            "wait-at-gate" => {
                volume.set_notes("waiting")?;
                create_once_the_gate_opens(volume)
            }
            "fail-in-new-words" => directory::create(volume)
                .map_err(|_| Error::new(ErrorKind::Failed, &format!("failure at {}", monotonic_clock::now())))?,
            "open-after-copy" if volume.has_origin() && volume.notes().is_empty() => {
                volume.set_notes("copying")?;
                directory::create(volume)?
            }
            "open-after-copy" if volume.has_origin() => {
                dirs::open().map_err(|error| Error::new(ErrorKind::Retry, &error.message()))?
            }
            // These two leave out the SDK's checks, and so meet the host's.
            "publish" => {
                let path = volume
                    .parse_parameter("pathPattern", |text| template::fill(text, &[("pv.name", &volume.name())]))?;
                dirs::create(&path.unwrap_or_default(), &Ownership::new())?
            }
            "huge-mode" => {
                let ownership = Ownership::new();
                ownership.set_mode(0o17777);
                dirs::create(&volume.name(), &ownership)?
            }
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
            "system-clock" => {
                let since = clock::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
                log::warn!("the year is past 2020: {}", since.as_secs() > 1_600_000_000);
                black_box(SystemTime::now());
            }
            "stay-pending" => return Err(Error::new(ErrorKind::Pending, "not yet")),
            "grab-memory" => drop(black_box(vec![1u8; 256 << 20])),
            "hold-memory" => hold(24 << 20, 1000),
            "hog-memory" => hold(60 << 20, 1 << 40),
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
            "use-lvm" => drop(lvm::create(size, &lvm::Layout::new())?),
            "stale-source" => return reuse_source(volume, &directory),
            "need-notes" => volume.set_notes("made")?,
            "no-space" => return Err(Error::new(ErrorKind::NoSpace, "the disk is full")),
            "room-for-first" if volume.claim_name() == "first" => {
                log::write("first is pending");
                return Err(Error::new(ErrorKind::Pending, "not yet"));
            }
            "room-for-first" => return Err(Error::new(ErrorKind::NoSpace, "the disk is full")),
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
        if let Some(result) = remote::delete(&act(volume)) {
            return result;
        }
        match act(volume).as_str() {
            "delete-nothing" => Ok(()),
            "grow-only-new" if commands::probe()? => {
                commands::open_device()?;
                commands::run("detach", &[]).and_then(|_| commands::run("destroy", &[])).map(drop)
            }
            "grow-only-new" => Ok(()),
            "need-notes" if volume.notes().is_empty() => Ok(()),
            "open-to-delete" => dirs::open().and_then(|_| directory::delete(volume)),
            "sleep-in-delete" => directory::delete(volume).map(|()| sleep(1 << 40)),
            _ => directory::delete(volume),
        }
    }
}

impl Expand for Wayward {
    fn expand(volume: &Volume) -> Result<Outcome> {
        match act(volume).as_str() {
            "remove-in-expand" => dirs::remove()?,
            "expand-short" => return Ok(Outcome::new(volume.size() - 1)),
            "grow-only-new" => {
                commands::run("grow", &[]).and_then(|_| commands::run("refresh", &[]))?;
                return Ok(Outcome::new(volume.size()));
            }
            "tell-parameters" => return Err(Error::invalid(format!("{:?}", volume.parameters()))),
            "retry-expand" => return Err(Error::new(ErrorKind::Retry, "the disk does not answer")),
            _ => {}
        }
        if volume.parameter("pathPattern").as_deref() == Some("picky/${pv.name}") && with(volume).is_empty() {
            return Err(Error::invalid("it was made by another version"));
        }
        directory::expand(volume)
    }
}

impl Validate for Wayward {
    fn check_parameters(check: &mut Check) {
        match check.parameter("act").unwrap_or_default().as_str() {
            "check-loops" => loop {
                black_box(());
            },
            "check-traps" => panic!("as requested"),
            "check-removes" => drop(dirs::remove()),
            "check-floods" => {
                (0..100).for_each(|line| check.refuse("act", format!("flood {line}\n{}", "x".repeat(2000))))
            }
            "check-refuses" => check.refuse("act", "refused for no reason"),
            "check-needs-with" if check.parameter("with").is_none() => check.refuse("with", "set the parameter with"),
            _ => {}
        }
    }
}

wharfinger_sdk::export!(Wayward: Expand, Validate);

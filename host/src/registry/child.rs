//! A pull runs in a process of its own, since the client holds whatever a registry answers in memory, however large.
//!
//! Its stdin has the [`Order`], its stdout is the folder to fill, and its stderr gets the result.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, Signal, fchdir, set_parent_process_death_signal, setrlimit};
use tokio_util::sync::CancellationToken;
use wharfinger_storage::model::error::{IoResult, Kind, Result};
use wharfinger_storage::model::text::clip;

use super::pull::{self, Order, Pulled};
use crate::runtime::memory_file;

/// The first argument that runs [`main`].
pub const COMMAND: &str = "pull-plugin";
const MAX_MEMORY_BYTES: u64 = 32 << 20;
const MAX_TIME: Duration = Duration::from_mins(10);

pub fn main() -> anyhow::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    setrlimit(Resource::Data, Rlimit { current: Some(MAX_MEMORY_BYTES), maximum: Some(MAX_MEMORY_BYTES) })?;
    // It would hold the password.
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    fchdir(io::stdout())?;
    let order = serde_json::from_reader(io::BufReader::new(io::stdin()))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(pull::pull(&order)).map_err(|error| error.message);
    runtime.shutdown_background();
    Ok(serde_json::to_writer(io::stderr(), &result)?)
}

/// Fills `folder`, which is empty. Blocks.
pub fn pull(order: &Order, folder: &Path, unwanted: &CancellationToken) -> Result<Pulled> {
    let run = || {
        let mut input = memory_file()?;
        serde_json::to_writer(&input, order)?;
        input.rewind()?;
        // This link holds even after the program has been replaced, and from the node's mount namespace.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("wharfinger").arg(COMMAND).env_remove("RUST_BACKTRACE");
        let mut child = command.stdin(input).stdout(File::open(folder)?).stderr(Stdio::piped()).spawn()?;
        let deadline = Instant::now() + MAX_TIME;
        while child.try_wait()?.is_none() {
            if unwanted.is_cancelled() || Instant::now() > deadline {
                child.kill()?;
                child.wait()?;
                return Err(io::Error::new(io::ErrorKind::TimedOut, "the registry takes more than 10 minutes"));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        let mut said = Vec::new();
        child.stderr.map_or(Ok(0), |stderr| stderr.take(8192).read_to_end(&mut said))?;
        Ok(String::from_utf8_lossy(&said).into_owned())
    };
    let step = format!("pull {}", order.connection.reference);
    let said = run().during(&step)?;
    let result = serde_json::from_str(&said).unwrap_or_else(|_| match said.contains("memory allocation of") {
        true => Err("the registry's answer is too large: see whether this is a registry's address".to_string()),
        false => Err(format!("the client crashed: {}", clip(&said, 400))),
    });
    result.map_err(|cause| Kind::Retry.error(format!("cannot {step}: {cause}")))
}

//! Runs the node's tools, with no shell and a fixed environment. No argument may hold a secret.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::lock::Lock;
use crate::model::error::{IoResult, Kind, Result};
use crate::model::text::clip;

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Finished {
    pub stdout: String,
    pub stderr: String,
    /// What to say if it failed.
    pub failure: Option<String>,
}

pub fn find(program: &str) -> Option<PathBuf> {
    let path = format!("{}:{SYSTEM_PATH}", std::env::var("PATH").unwrap_or_default());
    std::env::split_paths(&path)
        .filter(|dir| dir.is_absolute())
        .map(|dir| dir.join(program))
        .find(|file| file.is_file())
}

/// Returns stdout. A failure is an unknown outcome.
pub fn run(argv: &[&str], lock: Option<&Lock>) -> Result<String> {
    let finished = attempt(argv, lock)?;
    finished.failure.map_or(Ok(finished.stdout), |failure| Err(Kind::Retry.error(failure)))
}

/// Never kills the tool, since lvm stopped halfway can leave a device suspended. The tool gets `lock`
/// as its stdin, so if it outlives the host, so does the lock.
pub fn attempt(argv: &[&str], lock: Option<&Lock>) -> Result<Finished> {
    let (program, arguments) = argv.split_first().unwrap_or((&"", &[]));
    let file = find(program)
        .ok_or_else(|| Kind::Retry.error(format!("{program} is not installed: run `wharfinger doctor`")))?;
    tracing::debug!("running {}", argv.join(" "));
    let start = || {
        let stdin = lock.map(Lock::share).transpose()?.map_or_else(Stdio::null, Stdio::from);
        Command::new(file).args(arguments).env_clear().env("PATH", SYSTEM_PATH).env("LC_ALL", "C").stdin(stdin).output()
    };
    let output = start().during(format_args!("run {program}"))?;
    let stderr = String::from_utf8_lossy(&output.stderr).split_whitespace().collect::<Vec<_>>().join(" ");
    let failure = (!output.status.success())
        .then(|| format!("`{}` ended with {}: {}", clip(&argv.join(" "), 100), output.status, clip(&stderr, 500)));
    Ok(Finished { stdout: String::from_utf8_lossy(&output.stdout).into(), stderr, failure })
}

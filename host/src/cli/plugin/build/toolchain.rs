//! Runs a language's compiler.

use std::io::ErrorKind;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

/// Returns its stdout, or `None` if it failed, of which it has told the user. `install` is the command that installs it.
pub fn run(command: &mut Command, install: &str) -> Result<Option<Vec<u8>>> {
    let program = command.get_program().display().to_string();
    match command.stderr(Stdio::inherit()).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!("{program} is not on PATH. To install it, run:\n  {install}")
        }
        ended => {
            let ended = ended.with_context(|| format!("cannot run {program}"))?;
            Ok(ended.status.success().then_some(ended.stdout))
        }
    }
}

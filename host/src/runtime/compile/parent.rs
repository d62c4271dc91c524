//! Runs the compiler, and tells why it ended.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use wharfinger_storage::model::error::{IoResult, Kind, Result};
use wharfinger_storage::model::text::clip;

use super::child::{COMMAND, Report};
use super::compiled::{Compiled, memory_file};

/// The limit is on CPU time, so that a busy node fails no plugin. This many times as long, it counts as hung.
const WALL_TIME_FACTOR: u32 = 20;

/// `None` if `memory` is too little.
pub fn compile(mut plugin: &File, digest: &str, memory: u64, time: Duration) -> Result<Option<Compiled>> {
    let seconds = time.as_secs_f64().ceil() as u64;
    let mut run = || {
        plugin.rewind()?;
        let output = memory_file()?;
        // This link holds even after the program has been replaced, and from the node's mount namespace.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("wharfinger").args([COMMAND, digest, &memory.to_string(), &seconds.to_string()]);
        command.env_clear().current_dir("/").process_group(0);
        let mut child =
            command.stdin(plugin.try_clone()?).stdout(output.try_clone()?).stderr(Stdio::piped()).spawn()?;
        let status = wait(&mut child, Instant::now() + Duration::from_secs(seconds) * WALL_TIME_FACTOR)?;
        let mut said = Vec::new();
        if let Some(stderr) = child.stderr {
            stderr.take(4096).read_to_end(&mut said)?;
        }
        io::Result::Ok((status, String::from_utf8_lossy(&said).into_owned(), output))
    };
    let (status, said, output) = run().during("run the compiler")?;
    match serde_json::from_str(&said).ok().filter(|_| status.success()) {
        Some(Report::Compiled(footprint)) => Compiled::seal(output, footprint).during("keep its code").map(Some),
        Some(Report::Refused(problem)) => Err(Kind::Invalid.error(problem)),
        Some(Report::Changed) => Err(Kind::Retry.error("it changed while it was read")),
        Some(Report::OutOfMemory) => Ok(None),
        None if said.contains("memory allocation of") || said.contains("out of memory") => Ok(None),
        None if status.signal() == Some(Signal::XCPU.as_raw()) => Err(Kind::Invalid.error(format!(
            "compiling it takes more than {seconds}s of CPU: make it smaller, or raise runtime.compileTime"
        ))),
        None if status.signal() == Some(Signal::KILL.as_raw()) => {
            Err(Kind::Retry.error("the compiler was killed: see whether the node is short of memory"))
        }
        None => Err(Kind::Invalid.error(format!("the compiler crashed on it, with {status}: {}", clip(&said, 300)))),
    }
}

fn wait(child: &mut Child, deadline: Instant) -> io::Result<ExitStatus> {
    while Instant::now() < deadline {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    child.kill()?;
    child.wait()?;
    Err(io::Error::new(io::ErrorKind::TimedOut, "it hangs, or gets no CPU"))
}

//! Runs the node's tools, with no shell and a fixed environment. No argument of our own may hold a secret.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio_util::sync::CancellationToken;

use super::lock::Lock;
use super::tool_slots::ToolSlot;
use crate::model::error::{IoResult, Kind, Result};
use crate::model::text::clip;

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const MAX_OUTPUT_BYTES: usize = 64 << 10;
/// How long a tool has to end by itself, once it has been told to.
pub const GRACE: Duration = Duration::from_secs(5);

pub struct Finished {
    pub stdout: String,
    pub stderr: String,
    /// What to say if it failed.
    pub failure: Option<String>,
    /// `None` if it was killed.
    pub code: Option<i32>,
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

/// Waits for a [`ToolSlot`]. Never kills the tool, since lvm stopped halfway can leave a device suspended.
pub fn attempt(argv: &[&str], lock: Option<&Lock>) -> Result<Finished> {
    let _slot = ToolSlot::wait_for(argv[0]);
    tracing::debug!("running {}", argv.join(" "));
    let output = prepare(argv, lock)?.output().during(format_args!("run {}", argv[0]))?;
    Ok(Finished::new(argv, output.status, &output.stdout, &output.stderr))
}

/// How a tool that we know nothing of is run.
pub struct Terms<'a> {
    pub lock: Option<&'a Lock>,
    pub variables: &'a [(String, String)],
    pub deadline: Instant,
    /// Brings the deadline forward to now.
    pub stop: &'a CancellationToken,
}

/// Its output is capped. At the deadline its process group is ended, which gives `None`. Its arguments are neither
/// logged nor quoted.
///
/// It takes no [`ToolSlot`]: a wait would use up its time, and have it killed halfway.
pub fn attempt_until(argv: &[&str], terms: &Terms) -> Result<Option<Output>> {
    let mut command = prepare(argv, terms.lock)?;
    command.envs(terms.variables.iter().cloned());
    let mut watch = || {
        let mut child = command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let pipes: [Option<OwnedFd>; 2] = [child.stdout.take().map(Into::into), child.stderr.take().map(Into::into)];
        let mut streams = pipes.map(|pipe| (pipe, Vec::new()));
        loop {
            // Its children may hold the pipes open, so it is the exit that ends the reading.
            let status = child.try_wait()?;
            let is_busy = streams.iter_mut().fold(false, |is_busy, (pipe, kept)| drain(pipe, kept) || is_busy);
            if let Some(status) = status {
                let [(_, stdout), (_, stderr)] = streams;
                return io::Result::Ok(Some(Output { status, stdout, stderr }));
            }
            if Instant::now() > terms.deadline || terms.stop.is_cancelled() {
                return end_group(&mut child).map(|()| None);
            }
            std::thread::sleep(Duration::from_millis(if is_busy { 0 } else { 5 }));
        }
    };
    watch().during(format_args!("run {}", argv[0]))
}

/// SIGTERM, and SIGKILL for whatever is left after [`GRACE`].
fn end_group(leader: &mut Child) -> io::Result<()> {
    let (group, kill_at) = (Pid::from_child(leader), Instant::now() + GRACE);
    kill_process_group(group, Signal::TERM)?;
    while leader.try_wait()?.is_none() || test_kill_process_group(group).is_ok() {
        if Instant::now() > kill_at {
            // The last of them may have just ended.
            let _ = kill_process_group(group, Signal::KILL);
            break;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    leader.wait().map(drop)
}

/// Runs tools that may hang on a dead server. They take no [`ToolSlot`], so they hold up no other volume.
pub struct Runner {
    pub lock: Lock,
    pub deadline: Instant,
}

impl Runner {
    pub fn is_late(&self) -> bool {
        Instant::now() > self.deadline
    }

    pub fn run(&self, argv: &[&str]) -> Result<()> {
        self.attempt(argv)?.failure.map_or(Ok(()), |failure| Err(Kind::Retry.error(failure)))
    }

    pub fn attempt(&self, argv: &[&str]) -> Result<Finished> {
        tracing::debug!("running {}", argv.join(" "));
        let late = || Kind::Retry.error(format!("{} did not end in time: check the volume's server", argv[0]));
        let terms =
            Terms { lock: Some(&self.lock), variables: &[], deadline: self.deadline, stop: &CancellationToken::new() };
        let output = attempt_until(argv, &terms)?.ok_or_else(late)?;
        Ok(Finished::new(argv, output.status, &output.stdout, &output.stderr))
    }
}

/// Reads what a pipe holds now, and returns whether that was anything.
fn drain(pipe: &Option<OwnedFd>, kept: &mut Vec<u8>) -> bool {
    let Some(pipe) = pipe.as_ref().filter(|pipe| rustix::io::ioctl_fionread(pipe).is_ok_and(|bytes| bytes > 0)) else {
        return false;
    };
    let mut buffer = vec![0; MAX_OUTPUT_BYTES];
    let length = rustix::io::read(pipe, &mut buffer).unwrap_or(0);
    kept.extend(&buffer[..length.min(MAX_OUTPUT_BYTES - kept.len())]);
    true
}

/// The tool gets `lock` as its stdin, so if it outlives the host, so does the lock.
fn prepare(argv: &[&str], lock: Option<&Lock>) -> Result<Command> {
    let (program, arguments) = argv.split_first().unwrap_or((&"", &[]));
    let file = find(program)
        .ok_or_else(|| Kind::Retry.error(format!("{program} is not installed: run `wharfinger doctor`")))?;
    let stdin =
        lock.map(Lock::share).transpose().during("share the volume's lock")?.map_or_else(Stdio::null, Stdio::from);
    let mut command = Command::new(file);
    command.args(arguments).env_clear().env("PATH", SYSTEM_PATH).env("LC_ALL", "C").current_dir("/").stdin(stdin);
    Ok(command)
}

impl Finished {
    fn new(argv: &[&str], status: ExitStatus, stdout: &[u8], stderr: &[u8]) -> Self {
        let stderr = String::from_utf8_lossy(stderr).split_whitespace().collect::<Vec<_>>().join(" ");
        let failure = (!status.success())
            .then(|| format!("`{}` ended with {status}: {}", clip(&argv.join(" "), 100), clip(&stderr, 500)));
        Self { stdout: String::from_utf8_lossy(stdout).into(), stderr, failure, code: status.code() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::threads::{PATIENCE, Threads};

    #[tokio::test]
    async fn only_so_many_tools_run_at_once_and_those_that_hang_stop_no_other_store() {
        let folder = tempfile::tempdir().unwrap();
        let script = format!(
            "cd '{}' && touch $$ && while [ -e $$ ] && [ ! -e end ]; do sleep 0.02; done",
            folder.path().display()
        );
        let started = || std::fs::read_dir(folder.path()).unwrap().count();
        let run_in = |store: &str, argv: [&str; 3]| {
            let (threads, argv) = (Threads::new(store), argv.map(String::from));
            tokio::spawn(async move { threads.run(PATIENCE, move || run(&argv.each_ref().map(|s| &**s), None)).await })
        };
        let hung: Vec<_> = (0..12).map(|_| run_in("hung", ["sh", "-c", &script])).collect();
        while started() < 5 {
            assert!(!hung.iter().any(|tool| tool.is_finished()));
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        run_in("other", ["sh", "-c", "sleep 0.3"]).await.unwrap().unwrap();
        run_in("hung", ["echo", "another", "program"]).await.unwrap().unwrap();
        let at_once = started();

        std::fs::write(folder.path().join("end"), "").unwrap();
        for tool in hung {
            tool.await.unwrap().unwrap();
        }
        assert_eq!(at_once, 5);
    }
}

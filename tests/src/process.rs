//! Processes and folders that go away with this program, even when it is killed.

use std::fs::File;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, mpsc};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};

use crate::{saw, wait_for};

/// Runs a command to its end, and returns its stdout.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    saw(|| format!("{:?} end with {}\n{stdout}{stderr}", command.get_program(), output.status));
    ensure!(output.status.success(), "{command:?} ended with {}:\n{stdout}{stderr}", output.status);
    Ok(stdout.into())
}

/// The most memory that a process has had. Fails once it has ended.
pub fn peak_kib(process: u32) -> Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("the process has ended")?;
    Ok(line.trim_end_matches("kB").trim().parse()?)
}

/// Runs the calling test again in a process of its own, and `body` there. So its statics, such as the control plane
/// that tests share, are its own.
pub fn in_own_process(body: impl FnOnce()) {
    const CHOSEN: &str = "WHARFINGER_TEST_ALONE";
    if std::env::var_os(CHOSEN).is_some() {
        return body();
    }
    let thread = std::thread::current();
    let test = thread.name().expect("a test's thread has the test's name");
    let mut command = Command::new(std::env::current_exe().expect("the program has a path"));
    command.args(["--exact", test, "--nocapture", "--include-ignored"]).env(CHOSEN, "1");
    let scratch = Scratch::new().expect("a folder for the log");
    let mut process = Daemon::start(command, &scratch.path().join("log")).expect("the test starts again");
    let status = process.child.wait().expect("it is our child");
    let log = process.log();
    println!("{log}");
    assert!(status.success() && log.contains(" 1 passed;"), "the test's own process ended with {status}");
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

type Job = (Command, mpsc::Sender<std::io::Result<Child>>);

/// The kernel signals a child when the *thread* that started it ends, so one thread starts them all.
static SPAWNER: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
    let (sender, jobs) = mpsc::channel::<Job>();
    std::thread::spawn(move || {
        for (mut command, reply) in jobs {
            let _ = reply.send(command.spawn());
        }
    });
    sender
});

/// A process that is killed when this is dropped.
pub struct Daemon {
    child: Child,
    log: PathBuf,
}

impl Daemon {
    pub fn start(mut command: Command, log: &Path) -> Result<Self> {
        let file = File::create(log)?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).process_group(0);
        // SAFETY: one system call, which neither allocates nor locks.
        #[expect(unsafe_code)]
        unsafe {
            command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?));
        }
        let what = format!("cannot start {:?}", command.get_program());
        let (reply, child) = mpsc::channel();
        SPAWNER.send((command, reply)).ok().context("the spawning thread is gone")?;
        Ok(Self { child: child.recv()?.context(what)?, log: log.into() })
    }

    pub fn log(&self) -> String {
        let log = String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned();
        saw(|| format!("{}:\n{log}", self.log.display()));
        log
    }

    pub fn show_log_on_panic(&self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().filter(|line| !line.contains(" DEBUG ")).collect();
            eprintln!("The end of {}:\n{}", self.log.display(), lines[lines.len().saturating_sub(20)..].join("\n"));
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub fn exit_status(&mut self) -> Result<ExitStatus> {
        let status = wait_for("the process exits", || self.child.try_wait().ok().flatten());
        status.with_context(|| format!("it still runs. Its log:\n{}", self.log()))
    }

    /// Like [`wait_for`], but fails with the log as soon as the process is gone.
    pub fn wait_for<T>(&mut self, what: &str, mut check: impl FnMut(&Self) -> Option<T>) -> Result<T> {
        let ended = wait_for(what, || match self.child.try_wait() {
            Ok(None) => check(self).map(Some),
            _ => Some(None),
        });
        ended.ok().flatten().with_context(|| format!("gave up waiting until {what}. Its log:\n{}", self.log()))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A private temporary folder. A janitor process removes it when its pipe to us closes, since a
/// static is never dropped and a killed program drops nothing.
pub struct Scratch {
    path: PathBuf,
    janitor: Child,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let path = tempfile::Builder::new().prefix("wharfinger-").permissions(private).tempdir()?.keep();
        // The second try is for a daemon that was still writing.
        let script = r#"read -r _; rm -rf "$0" || { sleep 1; chmod -R u+rwX "$0"; rm -rf "$0"; }"#;
        let mut janitor = Command::new("sh");
        janitor.args(["-c", script]).arg(&path).process_group(0);
        Ok(Self { janitor: janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?, path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // This closes the pipe first.
        let _ = self.janitor.wait();
    }
}

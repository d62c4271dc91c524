//! What the kernel tells of a running provisioner.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::time::{clock_getcpuclockid, clock_gettime};
use nix::unistd::Pid;
use wharfinger_tests::Daemon;

pub struct Process(pub Daemon);

/// From a file in a process's folder of `/proc`.
fn read_mib(process: &str, file: &str, label: &str) -> Result<f64> {
    let text = fs::read_to_string(format!("/proc/{process}/{file}"))?;
    let line = text.lines().find_map(|line| line.strip_prefix(label)).context("the process has ended")?;
    Ok(line.trim().trim_end_matches(" kB").parse::<f64>()? / 1024.0)
}

impl Process {
    /// User and system time, of all its threads.
    pub fn cpu_ms(&self) -> Result<f64> {
        let clock = clock_getcpuclockid(Pid::from_raw(self.0.id().cast_signed()))?;
        Ok(Duration::from(clock_gettime(clock)?).as_secs_f64() * 1000.0)
    }

    pub fn peak_mib(&self) -> Result<f64> {
        read_mib(&self.0.id().to_string(), "status", "VmHWM:")
    }

    pub fn resident_mib(&self) -> Result<f64> {
        read_mib(&self.0.id().to_string(), "status", "VmRSS:")
    }

    /// Without the pages of files, such as its own program.
    pub fn anonymous_mib(&self) -> Result<f64> {
        read_mib(&self.0.id().to_string(), "status", "RssAnon:")
    }

    pub fn threads(&self) -> Result<usize> {
        Ok(self.entries("task")?.count())
    }

    pub fn open_files(&self) -> Result<usize> {
        Ok(self.entries("fd")?.count())
    }

    fn entries(&self, folder: &str) -> Result<fs::ReadDir> {
        Ok(fs::read_dir(format!("/proc/{}/{folder}", self.0.id()))?)
    }

    /// Waits until this many backends are ready. Returns the most memory that the host and its compiler were seen to
    /// have between them, with the pages that they share counted once.
    pub fn wait_for_backends(&self, count: usize) -> Result<f64> {
        let (started, mut peak) = (Instant::now(), 0.0);
        while self.0.log().matches("the backend is ready").count() < count {
            let is_starting = self.resident_mib().is_ok() && started.elapsed() < Duration::from_mins(5);
            ensure!(is_starting, "the host is not ready:\n{}", self.0.log());
            let children =
                self.entries("task")?.filter_map(|task| fs::read_to_string(task.ok()?.path().join("children")).ok());
            let children: String = children.collect();
            if !children.is_empty() {
                let own = self.0.id().to_string();
                let shares = children.split_whitespace().chain([&*own]).map(|id| read_mib(id, "smaps_rollup", "Pss:"));
                peak = shares.flatten().sum::<f64>().max(peak);
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(peak)
    }
}

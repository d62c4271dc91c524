//! A running `wharfinger run`.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;

use crate::{Daemon, built, peak_kib, register_node, saw};

pub struct Host {
    pub daemon: Daemon,
    address: String,
}

impl Host {
    /// Returns once the host listens. Its log goes beside its config.
    pub fn start(kubeconfig: &Path, config: &Path, node: &str, flags: &[&str]) -> Result<Self> {
        Self::start_with_faults(kubeconfig, config, node, flags, None)
    }

    /// host/storage/src/fault.rs says how `faults` is written.
    pub fn start_with_faults(
        kubeconfig: &Path,
        config: &Path,
        node: &str,
        flags: &[&str],
        faults: Option<&str>,
    ) -> Result<Self> {
        Self::start_program(&built("wharfinger"), kubeconfig, config, node, flags, faults)
    }

    /// A call that a fault has stopped keeps its memory for ever. A sweep stops about as many as fit the chart's limit.
    pub fn memory_limit_for(faults: &str) -> &'static str {
        if faults.is_empty() { "512Mi" } else { "16Gi" }
    }

    /// For a build of another commit.
    pub fn start_program(
        program: &Path,
        kubeconfig: &Path,
        config: &Path,
        node: &str,
        flags: &[&str],
        faults: Option<&str>,
    ) -> Result<Self> {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        register_node(kubeconfig, node)?;
        let mut command = Command::new("sh");
        command.args(["-c", r#"umask 022 && exec "$@""#, "sh"]).arg(program);
        command.args(["run", "--listen=127.0.0.1:0", "--node", node, "--config"]).arg(config).args(flags);
        command.env("KUBECONFIG", kubeconfig).envs(faults.map(|faults| ("WHARFINGER_FAULTS", faults)));
        command.envs(faults.map(|faults| ("WHARFINGER_MEMORY_LIMIT", Self::memory_limit_for(faults))));
        // The hosts of one cluster share a cache, as those of one machine would.
        command.env("XDG_CACHE_HOME", kubeconfig.with_file_name("caches"));
        command.env("WHARFINGER_NODE_STATE", config.with_file_name(format!("{node}.state")));
        let log = config.with_file_name(format!("{node}.{}.log", COUNT.fetch_add(1, Ordering::Relaxed)));
        let mut daemon = Daemon::start(command, &log)?;
        let port = daemon.wait_for("the host listens", |daemon| {
            let log = daemon.log();
            let (_, rest) = log.split_once("127.0.0.1:")?;
            Some(rest.split_once(|c: char| !c.is_ascii_digit())?.0.to_string())
        })?;
        Ok(Self { daemon, address: format!("127.0.0.1:{port}") })
    }

    /// Where it serves its probes.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The whole HTTP response.
    pub fn http(&self, path: &str) -> Result<String> {
        let mut stream = TcpStream::connect(&self.address)?;
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n")?;
        let mut response = String::new();
        stream.read_to_string(&mut response)?;
        saw(|| format!("the host's {path}:\n{}", without_histograms(&response)));
        Ok(response)
    }

    /// The most memory that it has had, in MiB.
    pub fn peak_memory(&self) -> Result<u64> {
        Ok(peak_kib(self.daemon.id())? >> 10)
    }

    /// Waits until `/readyz` shows this text.
    pub fn wait_until_it_reports(&self, text: &str) -> Result<()> {
        crate::wait_for(&format!("/readyz shows {text:?}"), || self.http("/readyz").ok()?.contains(text).then_some(()))
    }
}

fn without_histograms(response: &str) -> String {
    let is_telling = |line: &&str| !line.starts_with('#') && !line.contains("_bucket{");
    response.lines().filter(is_telling).collect::<Vec<_>>().join("\n")
}

impl Drop for Host {
    fn drop(&mut self) {
        self.daemon.show_log_on_panic();
    }
}

pub fn write_atomically(file: &Path, contents: impl AsRef<[u8]>) -> std::io::Result<()> {
    let draft = file.with_extension("draft");
    std::fs::write(&draft, contents)?;
    std::fs::rename(draft, file)
}

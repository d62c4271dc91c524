//! Leaves a copy of the host on its node, as a service that serves the volumes at boot. kubelet starts no pod of a
//! DaemonSet while the API server is down, and that may itself be waiting for these volumes.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tracing::{info, warn};
use wharfinger_storage::config::{self, Config};
use wharfinger_storage::model::error::{IoResult, Kind, Result};
use wharfinger_storage::node_state::{self, write_private};
use wharfinger_storage::shutdown;
use wharfinger_storage::system::command;

use crate::backend::Plan;

const RETRY_AFTER: Duration = Duration::from_mins(1);

pub struct BootService {
    /// Tells apart the hosts of one node.
    pub name: String,
    pub node: String,
    pub config: PathBuf,
}

/// Where a host with no cluster first looks for files of templates.
pub fn templates_beside(config: &Path) -> PathBuf {
    config.with_file_name("boot-templates")
}

fn put(file: &Path, bytes: &[u8]) -> Result<()> {
    if fs::read(file).is_ok_and(|old| old == bytes) {
        return Ok(());
    }
    write_private(file, |draft| draft.write_all(bytes)).during(format_args!("write {}", file.display()))
}

/// The files of templates in the image are out of reach at boot.
fn copy_with_templates(config: &Path, copy: &Path) -> Result<()> {
    let text = config::read_capped(config, config::MAX_BYTES).during("read the config")?;
    let parsed = Config::parse(&text, config).map_err(|problem| Kind::Invalid.error(problem.in_file(config)))?;
    for (name, file) in &parsed.template_files {
        let templates = config::read_capped(file, config::MAX_BYTES).during("read a file of templates")?;
        put(&templates_beside(copy).join(name), &templates)?;
    }
    put(copy, &text)
}

impl BootService {
    /// Keeps the copy up to date.
    pub async fn maintain(self, mut plans: watch::Receiver<Plan>) {
        let service = Arc::new(self);
        service.keep_trying(Self::install).await;
        info!(unit = service.unit(), "the node will serve its volumes at boot");
        while plans.changed().await.is_ok() {
            service.keep_trying(Self::copy_config).await;
        }
    }

    async fn keep_trying(self: &Arc<Self>, step: fn(&Self) -> Result<()>) {
        loop {
            let service = self.clone();
            let Ok(Err(error)) = tokio::task::spawn_blocking(move || step(&service)).await else { return };
            warn!("--boot-service: {error}");
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }

    fn unit(&self) -> String {
        format!("{}-boot.service", self.name)
    }

    fn file(&self, name: &str) -> PathBuf {
        node_state::folder().join("boot").join(&self.name).join(name)
    }

    fn install(&self) -> Result<()> {
        if !shutdown::has_systemd() {
            return Err(Kind::Unsupported.error("this node has no systemd: drop the flag"));
        }
        let (unit, program) = (self.unit(), self.file("wharfinger"));
        let unit_file = Path::new("/etc/systemd/system").join(&unit);
        let copy_program = |draft: &mut File| {
            io::copy(&mut File::open("/proc/self/exe")?, draft)?;
            draft.set_permissions(Permissions::from_mode(0o700))
        };
        write_private(&program, copy_program).during(format_args!("write {}", program.display()))?;
        self.copy_config()?;
        let text = self.unit_text();
        if fs::read_to_string(&unit_file).ok().as_ref() != Some(&text) {
            let write = |draft: &mut File| {
                draft.write_all(text.as_bytes())?;
                draft.set_permissions(Permissions::from_mode(0o644))
            };
            write_private(&unit_file, write).during(format_args!("write {}", unit_file.display()))?;
        }
        // It is for the next boot, and a reload of systemd can disturb running containers.
        command::run(&["systemctl", "enable", "--no-reload", &unit], None)?;
        // Else a power cut could lose the link that enables it.
        File::open("/etc/systemd/system/multi-user.target.wants")
            .and_then(|links| links.sync_all())
            .during("sync the service")
    }

    fn copy_config(&self) -> Result<()> {
        copy_with_templates(&self.config, &self.file("config.yaml"))
    }

    fn unit_text(&self) -> String {
        format!(
            "# Written by Wharfinger. Edits are undone.
[Unit]
Description=Serve Wharfinger's volumes until its pod starts
Wants=network-online.target
After=network-online.target rtslib-fb-targetctl.service target.service

[Service]
Environment=\"{}={}\"
ExecStart=\"{}\" run --offline --node {} --config \"{}\"
Restart=on-failure
RestartSec=5
# An lvm that is killed halfway can leave a volume suspended.
KillMode=process

[Install]
WantedBy=multi-user.target
",
            node_state::VARIABLE,
            node_state::folder().display(),
            self.file("wharfinger").display(),
            self.node,
            self.file("config.yaml").display(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Catalog;

    #[test]
    fn the_copy_of_a_config_needs_no_plugin_folder() {
        let folder = tempfile::tempdir().unwrap();
        let [plugins, config, copy] =
            ["plugins", "config.yaml", "boot/config.yaml"].map(|name| folder.path().join(name));
        fs::create_dir(&plugins).unwrap();
        fs::write(plugins.join("zfs.yaml"), include_str!("../../../plugins/zfs/templates/zfs-datasets.yaml")).unwrap();
        let templates = serde_json::json!({ "file": "zfs.yaml", "variables": { "pool": "tank", "dataset": "k8s" } });
        let backend = serde_json::json!({ "grants": { "commands": { "templates": templates } } });
        fs::write(&config, serde_json::json!({ "plugins": plugins, "backends": { "zfs": backend } }).to_string())
            .unwrap();

        copy_with_templates(&config, &copy).unwrap();
        fs::remove_dir_all(plugins).unwrap();

        let is_whole = |config: Config| config.backends[0].unread.is_none();
        assert!(!is_whole(Catalog::read_config(&copy).unwrap()));
        assert!(is_whole(Catalog::read_config_with(&copy, &templates_beside(&copy)).unwrap()));
    }
}

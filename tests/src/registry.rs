//! A real OCI registry on loopback, and the real tools that people use with one.

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use crate::{Certificates, Daemon, debian_program, free_port, run};

pub const USER: &str = "author";
pub const PASSWORD: &str = "canary0pass";
/// bcrypt, of that password.
const PASSWORD_HASH: &str = "$2b$04$VdcsrPhFXR.1D8O8u81qYuF9ntx.Y9gBdcZaCHlRJfEzEZcqrQhUO";

#[derive(Clone, Copy, PartialEq)]
pub enum Guard {
    None,
    Tls,
    TlsAndPassword,
}

pub struct Registry {
    pub address: String,
    pub folder: PathBuf,
    certificates: Certificates,
    daemon: Option<Daemon>,
}

impl Registry {
    pub fn start(folder: &Path, guard: Guard) -> Result<Self> {
        let (certificates, address) = (Certificates::make(folder)?, format!("127.0.0.1:{}", free_port()?));
        let mut config = json!({
            "version": "0.1",
            "log": { "level": "warn" },
            "storage": { "filesystem": { "rootdirectory": folder.join("data") } },
            "http": { "addr": address },
        });
        if guard != Guard::None {
            config["http"]["tls"] =
                json!({ "certificate": folder.join("server.crt"), "key": folder.join("server.key") });
        }
        if guard == Guard::TlsAndPassword {
            fs::write(folder.join("users"), format!("{USER}:{PASSWORD_HASH}\n"))?;
            config["auth"] = json!({ "htpasswd": { "realm": "test", "path": folder.join("users") } });
        }
        fs::write(folder.join("registry.yaml"), config.to_string())?;
        let mut registry = Self { address, folder: folder.into(), certificates, daemon: None };
        registry.come_up()?;
        if guard == Guard::TlsAndPassword {
            run(registry.tool("oras").args(["login", &registry.address, "-u", USER, "-p", PASSWORD]))?;
        }
        Ok(registry)
    }

    pub fn come_up(&mut self) -> Result<()> {
        let mut command = Command::new(debian_program("docker-registry", "docker-registry")?);
        command.arg("serve").arg(self.folder.join("registry.yaml"));
        let daemon = self.daemon.insert(Daemon::start(command, &self.folder.join("registry.log"))?);
        daemon.wait_for("the registry listens", |_| TcpStream::connect(&self.address).ok().map(drop))
    }

    pub fn go_down(&mut self) {
        self.daemon = None;
    }

    pub fn ca_file(&self) -> PathBuf {
        self.certificates.ca_file()
    }

    /// The file in which it keeps a blob.
    pub fn blob(&self, hex: &str) -> PathBuf {
        self.folder.join(format!("data/docker/registry/v2/blobs/sha256/{hex:.2}/{hex}/data"))
    }

    /// In the registry's folder, trusting its CA, and logged in.
    pub fn tool(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.folder).env("HOME", &self.folder).env("DOCKER_CONFIG", self.folder.join("docker"));
        command.env("SSL_CERT_FILE", self.ca_file()).env("COSIGN_PASSWORD", "");
        command
    }

    /// Makes NAME.key and NAME.pub, and returns the text of the second.
    pub fn make_key(&self, name: &str) -> Result<String> {
        run(self.tool("cosign").args(["generate-key-pair", "--output-key-prefix", name]))?;
        Ok(fs::read_to_string(self.folder.join(format!("{name}.pub")))?)
    }

    /// `verb` is `sign`, or another that takes the same flags. It reaches no service of Sigstore's.
    pub fn cosign(&self, verb: &[&str], key: &str, reference: &str) -> Result<()> {
        run(self.tool("cosign").args(["signing-config", "create", "--out=signing.json"]))?;
        run(self.tool("cosign").args(["trusted-root", "create", "--out=trust.json"]))?;
        self.cosign_with(
            &[verb, &["--signing-config=signing.json", "--trusted-root=trust.json"]].concat(),
            key,
            reference,
        )
    }

    /// As cosign 2 did.
    pub fn sign_in_old_format(&self, key: &str, reference: &str) -> Result<()> {
        let flags = ["sign", "--use-signing-config=false", "--new-bundle-format=false", "--tlog-upload=false"];
        self.cosign_with(&flags, key, reference)
    }

    fn cosign_with(&self, flags: &[&str], key: &str, reference: &str) -> Result<()> {
        let rest = ["--yes", &format!("--key={key}.key"), reference.trim_start_matches("oci://")];
        run(self.tool("cosign").args(flags).args(rest)).map(drop)
    }
}

//! A backend's plugin that comes from a registry, and where the host keeps what it has pulled.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::field::{Field, Section};
use super::files::{Files, MANIFEST_FILE};
use super::problem::Problem;
use super::templates::Credential;
use crate::model::reference::{PublicKey, Reference, is_digest};
use crate::model::text::sha256;

const MAX_KEYS: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct Pull {
    pub reference: Reference,
    /// Any one of them will do. Empty if no signature is needed.
    pub signers: Vec<PublicKey>,
    /// Holds a Docker config.
    pub credential: Option<Credential>,
    pub ca: Option<Authorities>,
    pub is_plain_http: bool,
    /// How often a tag is looked up again.
    pub refresh: Duration,
    /// The backend's own folder in the cache.
    pub home: PathBuf,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Authorities {
    Pem(String),
    File(PathBuf),
}

impl Pull {
    /// In `runtime.cache`. The number is the version of its layout.
    pub const FOLDER: &str = "pulled-v1";
    /// In each version's folder.
    pub const PLUGIN_FILE: &str = "plugin.wasm";
    pub const MANIFEST_FILE: &str = MANIFEST_FILE;

    /// `None` if the backend's `plugin` is a file.
    pub(super) fn read(name: &str, backend: &Section, files: &Files) -> Result<Option<Self>, Problem> {
        let Some(plugin) = backend.get("plugin").filter(|plugin| plugin.text().is_ok_and(Reference::is_meant)) else {
            return match backend.get("signedBy").or(backend.get("registry")) {
                Some(key) => {
                    Err(key.problem("this is for a `plugin` that starts with oci://. Pin a file with `sha256`"))
                }
                None => Ok(None),
            };
        };
        let mut pull = Self {
            reference: Reference::parse(plugin.text()?).map_err(|problem| plugin.problem(problem))?,
            signers: backend.optional("signedBy", read_keys)?.unwrap_or_default(),
            credential: None,
            ca: None,
            is_plain_http: false,
            refresh: Duration::from_mins(10),
            home: files.cache.join(Self::FOLDER).join(name),
        };
        if let Some(registry) = backend.get("registry") {
            pull.read_registry(registry, backend.get("sha256").is_some(), files)?;
        }
        Ok(Some(pull))
    }

    fn read_registry(&mut self, field: &Field, is_pinned: bool, files: &Files) -> Result<(), Problem> {
        let section = field.section(&["secret", "file", "ca", "plainHTTP", "refresh"])?;
        self.credential = match (section.get("secret"), section.get("file")) {
            (None, None) => None,
            (Some(_), Some(file)) => return Err(file.problem("give `secret` or `file`, and not both")),
            _ => Some(Credential::read_in(&section, files)?),
        };
        self.ca = section.optional("ca", |ca| match ca.text()?.trim() {
            pem if pem.contains("PRIVATE KEY") => Err(ca.problem("this is a private key: give the CA's certificate")),
            pem if pem.contains("-----BEGIN") => Ok(Authorities::Pem(pem.into())),
            path => Ok(Authorities::File(files.locate(path))),
        })?;
        self.is_plain_http = section.optional("plainHTTP", Field::flag)?.unwrap_or(false);
        self.refresh = section.optional("refresh", Field::duration)?.unwrap_or(self.refresh);
        if self.is_plain_http && !self.reference.is_on_loopback() {
            if self.credential.is_some() {
                return Err(field.problem("plain HTTP would show the password to the network: use HTTPS, with `ca`"));
            }
            if !is_pinned && !self.is_vouched_for() {
                return Err(field.problem(
                    "over plain HTTP anyone on the way could swap the plugin: add `signedBy` or `sha256`, or use HTTPS",
                ));
            }
        }
        Ok(())
    }

    /// Whether the registry alone cannot change what is pulled.
    pub fn is_vouched_for(&self) -> bool {
        !self.signers.is_empty() || self.reference.digest.is_some()
    }

    /// Leads to the folder of the version in use. Its name holds why that was trusted, so that a config which trusts
    /// less finds none.
    pub fn link(&self, signer: Option<&PublicKey>) -> PathBuf {
        let Reference { registry, repository, digest, .. } = &self.reference;
        let grounds = signer.map_or_else(|| if digest.is_some() { "digest" } else { "tag" }.into(), PublicKey::pem);
        self.home.join(format!("current-{:.32}", sha256(format!("{registry}/{repository} {grounds}"))))
    }

    /// One for each signer, or with none, the one for a version that needs no signature.
    pub fn links(&self, signers: &[PublicKey]) -> Vec<PathBuf> {
        signers.iter().map(Some).chain(signers.is_empty().then_some(None)).map(|signer| self.link(signer)).collect()
    }

    /// Whether whatever `earlier` has let in would be let in now.
    pub fn trusts_all_that(&self, earlier: &Self) -> bool {
        let own = self.links(&self.signers);
        earlier.links(&earlier.signers).iter().all(|link| own.contains(link))
    }

    /// The folder of the version in use, which is named by its manifest's digest.
    pub fn current(&self) -> Option<PathBuf> {
        self.home.parent().filter(|shared| is_ours(shared))?;
        let mut targets = self.links(&self.signers).into_iter().filter_map(|link| fs::read_link(link).ok());
        let name = targets.find(|target| target.to_str().is_some_and(is_digest))?;
        Some(self.home.join(name)).filter(|folder| folder.join(Self::PLUGIN_FILE).exists())
    }
}

/// Templates in it are run with the host's privilege.
fn is_ours(folder: &Path) -> bool {
    let user = rustix::process::geteuid().as_raw();
    fs::symlink_metadata(folder).is_ok_and(|found| found.is_dir() && found.uid() == user && found.mode() & 0o022 == 0)
}

fn read_keys(field: &Field) -> Result<Vec<PublicKey>, Problem> {
    let mut keys = Vec::new();
    for item in field.one_or_more(MAX_KEYS)? {
        keys.extend(PublicKey::parse_all(item.text()?).map_err(|problem| item.problem(problem))?);
    }
    if keys.len() > MAX_KEYS { Err(field.problem(format!("has more than {MAX_KEYS} keys"))) } else { Ok(keys) }
}

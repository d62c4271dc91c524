//! A plugin that a command is given: a file, or a reference to pull.

use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, ensure};
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;
use wharfinger_storage::config::{self, Limits, Pull};
use wharfinger_storage::model::reference::{PublicKey, Reference};

use crate::registry::{Connection, Login, Order, Pulled, child};
use crate::runtime::{Engine, Plugin};

#[derive(clap::Args)]
pub struct RegistryArgs {
    /// A CA to trust for the registry, in PEM
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// The registry has no TLS
    #[arg(long)]
    plain_http: bool,
}

#[derive(clap::Args)]
pub struct PullArgs {
    #[command(flatten)]
    registry: RegistryArgs,
    /// A public key, such as cosign.pub, that must have signed what is pulled. May be repeated, and then one will do
    #[arg(long, value_name = "FILE")]
    signed_by: Vec<PathBuf>,
}

pub struct Source {
    /// Its files of templates lie beside it.
    pub file: PathBuf,
    pub pulled: Option<FromRegistry>,
}

pub struct FromRegistry {
    /// With the digest that was pulled.
    pub reference: Reference,
    pub signer: Option<PublicKey>,
    pub is_plain_http: bool,
    _folder: TempDir,
}

fn read_text(file: &Path) -> Result<String> {
    let bytes =
        config::read_capped(file, config::MAX_BYTES).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

impl RegistryArgs {
    pub fn connection(&self, reference: &str) -> Result<Connection> {
        let reference = Reference::parse(reference).map_err(Error::msg)?;
        let (login, ca) = (Login::of_user(&reference.registry)?, self.ca.as_deref().map(read_text).transpose()?);
        Ok(Connection { reference, login, ca, is_plain_http: self.plain_http })
    }
}

impl PullArgs {
    /// `--signed-by` must not seem to have checked a file.
    pub fn check_is_used<'a>(&self, mut given: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
        let is_pulled = given.any(|plugin| plugin.to_str().is_some_and(Reference::is_meant));
        ensure!(
            self.signed_by.is_empty() || is_pulled,
            "a file has no signature: give an oci:// reference, or drop --signed-by"
        );
        Ok(())
    }

    pub fn open(&self, given: &Path) -> Result<Source> {
        let Some(reference) = given.to_str().filter(|text| Reference::is_meant(text)) else {
            let is_no_file = given.to_string_lossy().contains(':') && !given.exists();
            ensure!(!is_no_file, "{} is no file. For a registry, write oci://REGISTRY/NAME:TAG", given.display());
            return Ok(Source { file: given.into(), pulled: None });
        };
        let mut signers = Vec::new();
        for file in &self.signed_by {
            signers.extend(
                PublicKey::parse_all(&read_text(file)?).map_err(|problem| anyhow!("{}: {problem}", file.display()))?,
            );
        }
        let (order, folder) = (
            Order {
                connection: self.registry.connection(reference)?,
                signers,
                known: Vec::new(),
                wants_signers_of_known: false,
            },
            tempfile::tempdir()?,
        );
        let Pulled { digest, mut signers, .. } = child::pull(&order, folder.path(), &CancellationToken::new())?;
        let signer = signers.pop();
        let reference = Reference { digest: Some(digest), ..order.connection.reference };
        let file = folder.path().join(Pull::PLUGIN_FILE);
        let pulled = FromRegistry { reference, signer, is_plain_http: self.registry.plain_http, _folder: folder };
        Ok(Source { file, pulled: Some(pulled) })
    }
}

impl Source {
    /// What a backend of it would be named.
    pub fn name(&self) -> String {
        match &self.pulled {
            Some(pulled) => pulled.reference.name().replace('_', "-"),
            None => self.file.file_stem().unwrap_or_default().to_string_lossy().into(),
        }
    }

    pub fn load(&self, engine: &Engine, limits: Limits) -> Result<Plugin> {
        match &self.pulled {
            Some(pulled) => Plugin::load_unnamed(engine, &self.file, &[], limits)
                .map_err(|error| anyhow!("cannot load {}: {error}", pulled.reference)),
            None => Plugin::load(engine, &self.file, &[], limits).map_err(Error::msg),
        }
    }
}

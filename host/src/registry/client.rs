//! One repository of one registry, with limits on what it may send, and errors that name their fix.

use std::io::Write;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::StreamExt;
use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError, OciErrorCode};
use oci_client::manifest::{OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE, OciDescriptor};
use oci_client::secrets::RegistryAuth;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use wharfinger_storage::model::error::{Error, IoResult, Kind, Result};
use wharfinger_storage::model::reference::Reference;
use wharfinger_storage::model::size;
use wharfinger_storage::model::text::clip;
use wharfinger_storage::system::credential::Secrets;

use super::login::Login;

pub const MAX_MANIFEST_BYTES: u64 = 256 << 10;
const MANIFEST_TYPES: [&str; 3] =
    [OCI_IMAGE_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, "application/vnd.docker.distribution.manifest.v2+json"];

/// How to reach a plugin.
#[derive(Clone, Serialize, Deserialize)]
pub struct Connection {
    pub reference: Reference,
    pub login: Option<Login>,
    /// In PEM. It is trusted beside the system's.
    pub ca: Option<String>,
    pub is_plain_http: bool,
}

pub struct Client {
    pub oci: oci_client::Client,
    pub auth: RegistryAuth,
    reference: Reference,
    secrets: Secrets,
}

impl Client {
    pub fn new(Connection { reference, login, ca, is_plain_http }: &Connection) -> Result<Self> {
        #[expect(deprecated, reason = "the Kubernetes client uses ring, and a second library would add megabytes")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let pem =
            ca.iter().flat_map(|pem| CertificateDer::pem_slice_iter(pem.trim_start_matches('\u{feff}').as_bytes()));
        let in_der = |der: CertificateDer| Certificate { encoding: CertificateEncoding::Der, data: der.to_vec() };
        let extra_root_certificates: Vec<_> = pem.flatten().map(in_der).collect();
        if ca.is_some() && extra_root_certificates.is_empty() {
            return Err(Kind::Invalid.error("the registry's CA holds no certificate: give one in PEM"));
        }
        let oci = oci_client::Client::try_from(ClientConfig {
            protocol: if *is_plain_http { ClientProtocol::Http } else { ClientProtocol::Https },
            extra_root_certificates,
            use_monolithic_push: true,
            // Loopback may have a password with no TLS, so no proxy may see it. Naming one is the client's only way to
            // pass over those of the environment.
            https_proxy: reference.is_on_loopback().then(|| "http://unused.invalid".into()),
            no_proxy: Some("*,0.0.0.0/0,::/0".into()),
            connect_timeout: Some(Duration::from_secs(10)),
            read_timeout: Some(Duration::from_secs(120)),
            user_agent: concat!("wharfinger/", env!("CARGO_PKG_VERSION")),
            ..Default::default()
        });
        let oci = oci.map_err(|error| Kind::Retry.error(format!("cannot set TLS up: {}", last_cause(&error))))?;
        let (mut auth, mut secrets) = (RegistryAuth::Anonymous, Secrets::default());
        if let Some(Login { user, password }) = login {
            if *is_plain_http && !reference.is_on_loopback() {
                return Err(Kind::Invalid.error("plain HTTP would show the password to the network: use HTTPS"));
            }
            secrets.add(password);
            secrets.add(&BASE64_STANDARD.encode(format!("{user}:{password}")));
            auth = RegistryAuth::Basic(user.clone(), password.clone());
        }
        Ok(Self { oci, auth, reference: reference.clone(), secrets })
    }

    pub fn at_tag(&self, tag: &str) -> oci_client::Reference {
        oci_client::Reference::with_tag(self.reference.registry.clone(), self.reference.repository.clone(), tag.into())
    }

    /// `digest` starts with `sha256:`.
    pub fn at_digest(&self, digest: &str) -> oci_client::Reference {
        let Reference { registry, repository, .. } = self.reference.clone();
        oci_client::Reference::with_digest(registry, repository, digest.into())
    }

    /// Fails with `missing` if there is none.
    pub async fn manifest(&self, at: &oci_client::Reference) -> Result<Vec<u8>> {
        let pulled = self.oci.pull_manifest_raw(at, &self.auth, &MANIFEST_TYPES).await;
        let (bytes, _) = pulled.map_err(|error| self.explain(&error))?;
        check_size("its manifest", bytes.len() as u64, MAX_MANIFEST_BYTES).map(|()| bytes.into())
    }

    /// Fails unless the blob has the layer's size and digest. The caller has checked that size.
    pub async fn copy_blob(&self, layer: &OciDescriptor, mut out: impl Write) -> Result<()> {
        let altered = || {
            Kind::Retry.error("a file of it is not the one that its manifest names, so it was altered: push it again")
        };
        let blob = self.oci.pull_blob_stream(&self.at_digest(&layer.digest), layer.digest.as_str()).await;
        let mut blob = blob.map_err(|error| self.explain(&error))?;
        let (mut hasher, mut left) = (Sha256::new(), layer.size.unsigned_abs());
        while left > 0 {
            let piece = blob.next().await.ok_or_else(altered)?.map_err(|error| self.explain(&error.into()))?;
            left = left.checked_sub(piece.len() as u64).ok_or_else(altered)?;
            hasher.update(&piece);
            out.write_all(&piece).during("keep the plugin")?;
        }
        (format!("sha256:{:x}", hasher.finalize()) == layer.digest).then_some(()).ok_or_else(altered)
    }

    pub fn explain(&self, error: &OciDistributionError) -> Error {
        use OciDistributionError::*;
        use OciErrorCode::{Denied, ManifestUnknown, NameUnknown, NotFound};
        let has_code = |codes: &[OciErrorCode]| matches!(error, RegistryError { envelope, .. } if envelope.errors.iter().any(|one| codes.contains(&one.code)));
        if has_code(&[ManifestUnknown, NameUnknown, NotFound])
            || matches!(error, ImageManifestNotFoundError(_) | ServerError { code: 404, .. })
        {
            return Kind::Missing.error("the registry does not have it: correct the reference, or push the plugin");
        }
        if has_code(&[Denied]) || matches!(error, UnauthorizedError { .. } | AuthenticationFailure(_)) {
            return Kind::Retry.error(match self.auth {
                RegistryAuth::Anonymous => {
                    "the registry wants a log-in: set `registry.secret`, or for a command, run `docker login`"
                }
                _ => "the registry refuses the log-in, or gives it no right to this: correct the user and the password",
            });
        }
        // The parser's words may quote the token.
        let cause = if matches!(error, RegistryTokenDecodeError(_)) {
            "its token is malformed".into()
        } else {
            last_cause(error)
        };
        let fix = match &cause {
            cause if cause.contains("invalid peer certificate") => {
                ": give its CA as `registry.ca`, or for a command, --ca"
            }
            cause if cause.contains("corrupt message") => {
                ": if it has no TLS, set `registry.plainHTTP`, or for a command, --plain-http"
            }
            _ => "",
        };
        Kind::Retry.error(clip(&self.secrets.hide(&cause), 400) + fix)
    }
}

fn last_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

pub fn check_size(what: &str, bytes: u64, most: u64) -> Result<()> {
    if bytes <= most {
        return Ok(());
    }
    Err(Kind::Invalid.error(format!("{what} is larger than the limit of {}: make it smaller", size::format(most))))
}

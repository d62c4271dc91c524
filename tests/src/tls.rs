//! A certificate authority, and the certificates that a test server and its client need.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::Result;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use sha2::{Digest, Sha256};

/// Stands in for the system's configuration, which may add extensions of its own.
const OPENSSL_CONFIG: &str = "\
[req]
distinguished_name = name
[name]
[ca]
basicConstraints = critical, CA:TRUE
keyUsage = critical, keyCertSign
[server]
basicConstraints = critical, CA:FALSE
extendedKeyUsage = serverAuth
subjectAltName = IP:127.0.0.1, DNS:localhost
[client]
basicConstraints = critical, CA:FALSE
extendedKeyUsage = clientAuth
";

pub struct Certificates {
    folder: PathBuf,
    server: CertificateDer<'static>,
}

impl Certificates {
    pub fn make(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder.join("client"))?;
        fs::write(folder.join("openssl.cnf"), OPENSSL_CONFIG)?;
        for (role, file) in [("ca", "ca"), ("server", "server"), ("client", "client/tls")] {
            let mut command = Command::new("openssl");
            command.current_dir(folder).args(["req", "-x509", "-config", "openssl.cnf", "-extensions", role]);
            command.args(["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-days", "30"]);
            command.args(["-subj", &format!("/CN=wharfinger-test-{role}")]);
            command.args(["-keyout", &format!("{file}.key"), "-out", &format!("{file}.crt")]);
            if role != "ca" {
                command.args(["-CA", "ca.crt", "-CAkey", "ca.key"]);
            }
            crate::run(&mut command)?;
        }
        Ok(Self { folder: folder.into(), server: CertificateDer::from_pem_file(folder.join("server.crt"))? })
    }

    pub fn ca_file(&self) -> PathBuf {
        self.folder.join("ca.crt")
    }

    /// Holds `tls.crt` and `tls.key` and nothing else, like a mounted Secret.
    pub fn client_folder(&self) -> PathBuf {
        self.folder.join("client")
    }

    /// The SHA-256 of the server's certificate, in lower-case hex.
    pub fn fingerprint(&self) -> String {
        format!("{:x}", Sha256::digest(&self.server))
    }

    pub fn server_config(&self, needs_client_certificate: bool) -> Result<Arc<ServerConfig>> {
        #[allow(deprecated, reason = "a test server on loopback needs no post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = if needs_client_certificate {
            let mut roots = RootCertStore::empty();
            roots.add(CertificateDer::from_pem_file(self.ca_file())?)?;
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?
        } else {
            WebPkiClientVerifier::no_client_auth()
        };
        let key = PrivateKeyDer::from_pem_file(self.folder.join("server.key"))?;
        let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        Ok(Arc::new(builder.with_client_cert_verifier(verifier).with_single_cert(vec![self.server.clone()], key)?))
    }
}

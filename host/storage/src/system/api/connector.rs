//! Opens connections to the one server that a grant trusts.

use std::sync::Arc;
use std::time::Duration;

use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::config::templates::{Auth, Endpoint, Trust};
use crate::model::error::{Kind, Result};
use crate::model::text::sha256;
use crate::system::credential::Keys;

pub type Connector = HttpsConnector<HttpConnector>;

/// `authorities` is the PEM of the grant's `ca`.
pub fn new(endpoint: &Endpoint, authorities: &[u8], keys: &Keys) -> Result<Connector> {
    #[expect(deprecated, reason = "the Kubernetes client uses ring, and a second library would add megabytes")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| Kind::Retry.error(format!("cannot set TLS up: {error}")))?;
    let builder = match &endpoint.trust {
        Trust::Fingerprint(digest) => {
            builder.dangerous().with_custom_certificate_verifier(Arc::new(Pin { digest: digest.clone(), algorithms }))
        }
        Trust::Authorities(_) | Trust::AuthoritiesIn(_) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(CertificateDer::pem_slice_iter(without_bom(authorities)).flatten());
            if roots.is_empty() {
                return Err(Kind::Retry.error("the grant's `ca` holds no certificate: give it one in PEM"));
            }
            builder.with_root_certificates(roots)
        }
        Trust::Loopback => builder.with_root_certificates(RootCertStore::empty()),
    };
    let tls = match &endpoint.auth {
        Some((Auth::Certificate, _)) => {
            let unusable = |cause: &str| {
                Kind::Retry.error(format!("the client certificate in {} cannot be used: {cause}", keys.place()))
            };
            let chain = CertificateDer::pem_slice_iter(without_bom(keys.bytes("tls.crt")?)).flatten().collect();
            // The parser's own words may quote the key.
            let key = PrivateKeyDer::from_pem_slice(without_bom(keys.bytes("tls.key")?));
            let key = key.map_err(|_| unusable("save `tls.key` in PEM, with no password"))?;
            builder.with_client_auth_cert(chain, key).map_err(|error| unusable(&error.to_string()))?
        }
        Some((Auth::Bearer | Auth::Basic | Auth::Login(_), _)) | None => builder.with_no_client_auth(),
    };
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(Duration::from_secs(10)));
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    Ok(HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().wrap_connector(tcp))
}

fn without_bom(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}

/// The last of an error's causes, with the fix if TLS has refused the server.
pub fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string();
    match cause.contains("invalid peer certificate") {
        true => format!("{cause}: correct the grant's `ca` or `url`, or pin the server with `fingerprint`"),
        false => cause,
    }
}

/// Trusts one certificate, whatever its names and its age. Appliances come with one that they have signed themselves.
#[derive(Debug)]
struct Pin {
    digest: String,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match sha256(certificate) {
            found if found == self.digest => Ok(ServerCertVerified::assertion()),
            found => Err(rustls::Error::General(format!(
                "its certificate has the fingerprint {found}: if that is right, put it into the grant"
            ))),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

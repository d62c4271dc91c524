//! Mutual TLS between two hosts. Each knows the other by its bare public key (RFC 7250), so there is no CA.

use std::fmt;
use std::io::{self, BufReader, IoSlice, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use rustls::client::AlwaysResolvesClientRawPublicKeys;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    CipherSuite, ClientConfig, ClientConnection, DigitallySignedStruct, DistinguishedName, ServerConfig,
    ServerConnection, SignatureScheme, StreamOwned,
};

use super::wire::broken;
use crate::model::error::{Error, Kind, Result};
use crate::model::text::sha256;

/// How long either end may be silent.
pub const PATIENCE: Duration = Duration::from_secs(60);
const CONNECT_PATIENCE: Duration = Duration::from_secs(10);

/// A host's key. It is made at the start, and never stored.
pub struct Identity {
    key: Arc<CertifiedKey>,
    provider: Arc<CryptoProvider>,
    /// The SHA-256 of its public part.
    pub fingerprint: String,
}

/// rustls reads 4 KiB at a time.
pub struct Socket(BufReader<TcpStream>);

pub type Client = StreamOwned<ClientConnection, Socket>;
pub type Server = StreamOwned<ServerConnection, Socket>;

fn unusable(error: impl fmt::Display) -> Error {
    Kind::Retry.error(format!("cannot set TLS up: {error}"))
}

impl Identity {
    pub fn generate() -> Result<Self> {
        #[expect(deprecated, reason = "the Kubernetes client uses ring, and a second library would add megabytes")]
        let mut provider = rustls::crypto::ring::default_provider();
        provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
        let pair = ring::signature::Ed25519KeyPair::generate_pkcs8(&ring::rand::SystemRandom::new());
        let pair = PrivatePkcs8KeyDer::from(pair.map_err(unusable)?.as_ref().to_vec());
        let private = provider.key_provider.load_private_key(pair.into()).map_err(unusable)?;
        let public = private.public_key().ok_or_else(|| unusable("the key has no public part"))?.to_vec();
        let fingerprint = sha256(&public);
        Ok(Self { key: CertifiedKey::new(vec![public.into()], private).into(), provider: provider.into(), fingerprint })
    }

    fn pins(&self, fingerprints: Vec<String>) -> Arc<Pins> {
        Arc::new(Pins { fingerprints, algorithms: self.provider.signature_verification_algorithms })
    }

    /// Fails unless the host at that address has this key.
    pub fn connect(&self, address: SocketAddr, fingerprint: &str, patience: Duration) -> Result<Client> {
        let builder = ClientConfig::builder_with_provider(self.provider.clone()).with_protocol_versions(&[&TLS13]);
        let config = (builder.map_err(unusable)?.dangerous())
            .with_custom_certificate_verifier(self.pins(vec![fingerprint.into()]))
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(self.key.clone())));
        let connection = ClientConnection::new(config.into(), ServerName::from(address.ip())).map_err(unusable)?;
        let unreachable = |error| Kind::Retry.error(format!("cannot reach {address} ({error}): open that port"));
        let socket = TcpStream::connect_timeout(&address, CONNECT_PATIENCE).map_err(unreachable)?;
        let mut client = StreamOwned::new(connection, Socket::new(socket, patience).map_err(broken)?);
        while client.conn.is_handshaking() {
            client.conn.complete_io(&mut client.sock).map_err(broken)?;
        }
        Ok(client)
    }

    /// Fails unless the caller has one of these keys, and returns which.
    pub fn accept(&self, socket: TcpStream, fingerprints: Vec<String>, patience: Duration) -> Result<(Server, String)> {
        let builder = ServerConfig::builder_with_provider(self.provider.clone()).with_protocol_versions(&[&TLS13]);
        let mut config = (builder.map_err(unusable)?)
            .with_client_cert_verifier(self.pins(fingerprints))
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(self.key.clone())));
        config.send_tls13_tickets = 0;
        let connection = ServerConnection::new(config.into()).map_err(unusable)?;
        let mut server = StreamOwned::new(connection, Socket::new(socket, patience).map_err(broken)?);
        while server.conn.is_handshaking() {
            server.conn.complete_io(&mut server.sock).map_err(broken)?;
        }
        let key = server.conn.peer_certificates().and_then(<[_]>::first).map(sha256);
        Ok((server, key.ok_or_else(|| unusable("the caller has shown no key"))?))
    }
}

impl Socket {
    fn new(socket: TcpStream, patience: Duration) -> io::Result<Self> {
        socket.set_nonblocking(false)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(patience))?;
        socket.set_write_timeout(Some(patience))?;
        Ok(Self(BufReader::with_capacity(256 << 10, socket)))
    }

    /// A second handle, by which another thread can end the connection.
    pub fn duplicate(&self) -> Result<TcpStream> {
        self.0.get_ref().try_clone().map_err(broken)
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(bytes)
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0.get_mut().write_vectored(parts)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Debug)]
struct Pins {
    fingerprints: Vec<String>,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verdict<T> = std::result::Result<T, rustls::Error>;

impl Pins {
    fn check(&self, key: &CertificateDer<'_>) -> Verdict<()> {
        let wrong = || rustls::Error::General("its key is not the one that its host has published".into());
        self.fingerprints.contains(&sha256(key)).then_some(()).ok_or_else(wrong)
    }
}

/// What the two traits have in common.
macro_rules! with_raw_keys {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Verdict<HandshakeSignatureValid> {
            Err(rustls::Error::General("TLS 1.2 is not spoken here".into()))
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Verdict<HandshakeSignatureValid> {
            verify_tls13_signature_with_raw_key(message, &key.as_ref().into(), signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for Pins {
    fn verify_server_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        self.check(key).map(|()| ServerCertVerified::assertion())
    }

    with_raw_keys!();
}

impl ClientCertVerifier for Pins {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Verdict<ClientCertVerified> {
        self.check(key).map(|()| ClientCertVerified::assertion())
    }

    with_raw_keys!();
}

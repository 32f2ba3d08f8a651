//! TLS for connections from clients.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// Postgres's protocol name in ALPN.
pub(super) const PROTOCOL: &[u8] = b"postgresql";

/// The certificate and key that the proxy presents to clients.
#[derive(Clone, Debug)]
pub struct ServerIdentity {
    pub config: Arc<ServerConfig>,
    /// The certificate file, for SCRAM's channel binding.
    pub pem: Vec<u8>,
}

impl ServerIdentity {
    pub fn load(certificate: &Path, key: &Path) -> anyhow::Result<Self> {
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth();
        let mut config = builder
            .with_single_cert(certificates(certificate)?, private_key(key)?)
            .context("the key must be the certificate's, and the certificate of X.509 version 3")?;
        config.alpn_protocols = vec![PROTOCOL.into()];
        config.send_tls13_tickets = 0;
        Ok(Self { config: Arc::new(config), pem: std::fs::read(certificate)? })
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but pgwire's login links it in any case")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(!found.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(found)
}

/// The parser's error is dropped, since it could quote a line of the key.
fn private_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    PrivateKeyDer::from_pem_slice(&pem).ok().with_context(|| format!("{} holds no unencrypted PEM key", path.display()))
}

//! Certificates and keys, made into what rustls needs. Opens no socket.

mod verifier;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ServerConfig};

use self::verifier::Verifier;

const PROTOCOL: &[u8] = b"postgresql";

/// libpq's `sslmode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Disable,
    Allow,
    #[default]
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl Mode {
    pub const NAMES: [(Self, &str); 6] = [
        (Self::Disable, "disable"),
        (Self::Allow, "allow"),
        (Self::Prefer, "prefer"),
        (Self::Require, "require"),
        (Self::VerifyCa, "verify-ca"),
        (Self::VerifyFull, "verify-full"),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }
}

/// How to reach a shard, in libpq's terms.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClientOptions {
    pub mode: Mode,
    /// A file, or [`Self::SYSTEM`].
    pub roots: Option<PathBuf>,
    /// A certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl ClientOptions {
    pub const SYSTEM: &str = "system";

    pub fn load(&self) -> anyhow::Result<Arc<ClientConfig>> {
        let roots = match &self.roots {
            Some(path) if path == Self::SYSTEM => Some(rustls_native_certs::load_native_certs().certs),
            Some(path) => Some(certificates(path)?),
            None => None,
        };
        let verifier = Arc::new(Verifier::new(roots, self.mode == Mode::VerifyFull));
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(verifier);
        let mut config = match &self.identity {
            Some((certificate, key)) => builder.with_client_auth_cert(certificates(certificate)?, private_key(key)?)?,
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![PROTOCOL.into()];
        Ok(Arc::new(config))
    }
}

/// What the proxy shows to clients.
#[derive(Clone, Debug)]
pub struct ServerIdentity {
    pub config: Arc<ServerConfig>,
    /// For SCRAM's channel binding.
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

/// The parser's own error could quote a line of the key.
fn private_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    PrivateKeyDer::from_pem_slice(&pem).ok().with_context(|| format!("{} holds no unencrypted PEM key", path.display()))
}

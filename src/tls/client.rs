//! TLS for connections to shards, set up as libpq sets up its own.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, bail, ensure};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::ssl::{
    Ssl, SslContext, SslContextBuilder, SslFiletype, SslMethod, SslMode, SslRef, SslVerifyMode, SslVersion,
};
use openssl::x509::store::X509Lookup;
use openssl::x509::verify::X509VerifyFlags;
use parking_lot::Mutex;

use super::hostname;
use super::server::PROTOCOL;
use crate::secret::Secret;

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

/// libpq's `sslcertmode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CertificateMode {
    Disable,
    #[default]
    Allow,
    Require,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    Tls1,
    Tls1_1,
    #[default]
    Tls1_2,
    Tls1_3,
}

impl Version {
    const ALL: [(Self, &str, SslVersion); 4] = [
        (Self::Tls1, "TLSv1", SslVersion::TLS1),
        (Self::Tls1_1, "TLSv1.1", SslVersion::TLS1_1),
        (Self::Tls1_2, "TLSv1.2", SslVersion::TLS1_2),
        (Self::Tls1_3, "TLSv1.3", SslVersion::TLS1_3),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().find(|each| each.1.eq_ignore_ascii_case(name)).map(|each| each.0)
    }

    fn code(self) -> SslVersion {
        Self::ALL[self as usize].2
    }
}

/// The certificate authorities that are trusted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Roots {
    System,
    File(PathBuf),
}

/// libpq's TLS options. As in libpq, a root certificate, revocation list or client certificate is ignored if its file
/// cannot be found, as happens in a home folder that the process may not enter.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClientOptions {
    pub mode: Mode,
    /// `sslnegotiation=direct`.
    pub is_direct: bool,
    /// `sslsni`.
    pub sends_name: bool,
    pub lowest: Version,
    pub highest: Option<Version>,
    pub roots: Option<Roots>,
    /// `sslcrl` and `sslcrldir`.
    pub revoked: Option<PathBuf>,
    pub revoked_folder: Option<PathBuf>,
    pub certificate_mode: CertificateMode,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub key_password: Secret,
    pub key_log: Option<PathBuf>,
}

/// Starts TLS sessions. libpq reads its files for each connection; a connector reads them again whenever they have
/// changed.
#[derive(Debug, Default)]
pub struct Connector {
    options: ClientOptions,
    loaded: Mutex<Option<(Vec<FileStamp>, SslContext)>>,
}

/// A file's modification time and size.
type FileStamp = Option<(SystemTime, u64)>;

impl Connector {
    pub fn new(options: ClientOptions) -> Self {
        Self { options, loaded: Mutex::default() }
    }

    pub fn context(&self) -> anyhow::Result<SslContext> {
        let (stamps, mut loaded) = (self.options.file_stamps(), self.loaded.lock());
        match &*loaded {
            Some((known, context)) if *known == stamps => Ok(context.clone()),
            _ => Ok(loaded.insert((stamps, self.options.load()?)).1.clone()),
        }
    }

    pub fn start(&self, host: &str) -> anyhow::Result<Ssl> {
        let mut session = Ssl::new(&*self.context()?)?;
        if self.options.sends_name && host.parse::<IpAddr>().is_err() {
            session.set_hostname(host)?;
        }
        Ok(session)
    }

    /// Checks ALPN and the host name. Call after the handshake, in which OpenSSL has checked the certificate chain.
    pub fn verify(&self, session: &SslRef, host: &str) -> anyhow::Result<()> {
        let speaks_postgres = session.selected_alpn_protocol() == Some(PROTOCOL);
        ensure!(speaks_postgres || !self.options.is_direct, "the server did not confirm Postgres's protocol by ALPN");
        let certificate = session.peer_certificate().context("the server showed no certificate")?;
        let is_trusted = self.options.mode < Mode::VerifyFull || hostname::matches(&certificate, host);
        ensure!(is_trusted, "the server's certificate is not for \"{host}\"");
        Ok(())
    }
}

impl ClientOptions {
    fn file_stamps(&self) -> Vec<FileStamp> {
        let roots = if let Some(Roots::File(path)) = &self.roots { Some(path.clone()) } else { None };
        let named = [&roots, &self.revoked, &self.certificate, &self.key].into_iter().flatten().cloned();
        let listed = self.revoked_folder.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
        let stamp = |path| fs::metadata(path).and_then(|file| Ok((file.modified()?, file.len()))).ok();
        named.chain(listed).map(stamp).collect()
    }

    fn load(&self) -> anyhow::Result<SslContext> {
        let mut builder = SslContext::builder(SslMethod::tls_client())?;
        builder.set_mode(SslMode::ACCEPT_MOVING_WRITE_BUFFER | SslMode::ENABLE_PARTIAL_WRITE);
        builder.set_read_ahead(true);
        builder.set_min_proto_version(Some(self.lowest.code()))?;
        if let Some(highest) = self.highest {
            builder.set_max_proto_version(Some(highest.code()))?;
        }
        builder.set_alpn_protos(&[&[PROTOCOL.len() as u8], PROTOCOL].concat())?;
        self.load_roots(&mut builder)?;
        let is_usable = |path: &&Path| self.certificate_mode != CertificateMode::Disable && path.exists();
        if let Some(certificate) = self.certificate.as_deref().filter(is_usable) {
            self.load_certificate(&mut builder, certificate)?;
        }
        if let Some(path) = &self.key_log {
            let log = OpenOptions::new().append(true).create(true).mode(0o600).open(path);
            let log = log.with_context(|| format!("cannot write {}", path.display()))?;
            builder.set_keylog_callback(move |_, line| drop((&log).write_all(format!("{line}\n").as_bytes())));
        }
        Ok(builder.build())
    }

    fn load_roots(&self, builder: &mut SslContextBuilder) -> anyhow::Result<()> {
        match &self.roots {
            Some(Roots::System) => builder.set_default_verify_paths()?,
            Some(Roots::File(path)) if path.exists() || self.mode >= Mode::VerifyCa => {
                let hint = "give sslrootcert a file of PEM certificates, or `system`";
                builder.set_ca_file(text(path)?).with_context(|| format!("cannot read {} ({hint})", path.display()))?;
            }
            None if self.mode >= Mode::VerifyCa => bail!("add sslrootcert=FILE or sslrootcert=system"),
            _ => return Ok(()),
        }
        builder.set_verify(SslVerifyMode::PEER);
        let store = builder.cert_store_mut();
        let (file, folder) = (self.revoked.as_deref().filter(|path| path.exists()), self.revoked_folder.as_deref());
        if let Some(path) = file {
            // Unlike libpq, fail if the list cannot be read. Skipping it would accept a revoked certificate.
            let loaded = store.add_lookup(X509Lookup::file())?.load_crl_file(text(path)?, SslFiletype::PEM);
            loaded.with_context(|| format!("cannot read a PEM revocation list from {}", path.display()))?;
        }
        if let Some(path) = folder {
            store.add_lookup(X509Lookup::hash_dir())?.add_dir(text(path)?, SslFiletype::PEM)?;
        }
        if file.or(folder).is_some() {
            store.set_flags(X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL)?;
        }
        Ok(())
    }

    fn load_certificate(&self, builder: &mut SslContextBuilder, certificate: &Path) -> anyhow::Result<()> {
        let loaded = builder.set_certificate_chain_file(text(certificate)?);
        loaded.with_context(|| format!("cannot read {}", certificate.display()))?;
        let path = self.key.as_ref().context("`sslcert` needs `sslkey`")?;
        let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        // Always pass a passphrase, even an empty one, or OpenSSL would prompt on the terminal.
        let password = self.key_password.expose().as_bytes();
        let key = PKey::private_key_from_pem_passphrase(&bytes, password)
            .or_else(|_| PKey::private_key_from_der(&bytes))
            .or_else(|_| PKey::private_key_from_pkcs8_passphrase(&bytes, password));
        let key = key.ok().with_context(|| format!("{} holds no key, or `sslpassword` is wrong", path.display()))?;
        let checked = builder.set_private_key(&key).and_then(|()| builder.check_private_key());
        checked.with_context(|| format!("{} is not the key of {}", path.display(), certificate.display()))
    }
}

/// The `openssl` crate panics on a path that is not UTF-8.
fn text(path: &Path) -> anyhow::Result<&str> {
    path.to_str().with_context(|| format!("{} is not UTF-8", path.display()))
}

/// The data for SCRAM's channel binding, `tls-server-end-point` (RFC 5929). `None` if the certificate's signature uses
/// no hash.
pub fn end_point_hash(session: &SslRef) -> Option<Vec<u8>> {
    let certificate = session.peer_certificate()?;
    let digest = match certificate.signature_algorithm().object().nid() {
        // RSA-PSS names its hash in the signature's parameters, which the `openssl` crate shows only as text.
        Nid::RSASSAPSS => {
            let text = String::from_utf8_lossy(&certificate.to_text().ok()?).into_owned();
            MessageDigest::from_name(text.rsplit_once("Hash Algorithm:")?.1.split_whitespace().next()?)?
        }
        other => MessageDigest::from_nid(other.signature_algorithms()?.digest)?,
    };
    let is_weak = [Nid::MD5, Nid::SHA1].contains(&digest.type_());
    Some(certificate.digest(if is_weak { MessageDigest::sha256() } else { digest }).ok()?.to_vec())
}

//! Judges a shard's certificate as libpq does, which is more lenient than the web.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::SubjectAltName;

#[derive(Debug)]
pub struct Verifier {
    /// Without them, any certificate will do.
    roots: Option<(Vec<CertificateDer<'static>>, RootCertStore)>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(roots: Option<Vec<CertificateDer<'static>>>, checks_name: bool) -> Self {
        let roots = roots.map(|roots| {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(roots.iter().cloned());
            (roots, store)
        });
        let algorithms = super::provider().signature_verification_algorithms;
        Self { roots, checks_name, algorithms }
    }
}

fn parse(certificate: &CertificateDer) -> Result<Certificate, Error> {
    Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding.into())
}

/// The common name counts if the certificate has no other.
fn has_common_name(certificate: &Certificate, host: &ServerName) -> bool {
    let body = certificate.tbs_certificate();
    let (Ok(None), Ok(Some(name))) = (body.get_extension::<SubjectAltName>(), body.subject().common_name()) else {
        return false;
    };
    let (name, host) = (name.value().to_lowercase(), host.to_str().to_lowercase());
    name == host || host.split_once('.').is_some_and(|(_, domain)| name.strip_prefix("*.") == Some(domain))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        between: &[CertificateDer],
        host: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some((roots, store)) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let (parsed, certificate) = (ParsedCertificate::try_from(own)?, parse(own)?);
        if !roots.contains(own) {
            verify_server_cert_signed_by_trust_anchor(&parsed, store, between, now, self.algorithms.all)?;
        } else if certificate.tbs_certificate().validity().not_after.to_unix_duration().as_secs() < now.as_secs() {
            return Err(CertificateError::Expired.into());
        }
        if self.checks_name && !has_common_name(&certificate, host) {
            verify_server_name(&parsed, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    /// By the bare key, so that a certificate of version 1 serves `sslmode=require`.
    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = parse(certificate)?.tbs_certificate().subject_public_key_info().to_der();
        let key = key.map_err(|_| CertificateError::BadEncoding)?;
        verify_tls13_signature_with_raw_key(message, &key.into(), signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

//! The client's side of SCRAM-SHA-256 (RFC 5802).
//!
//! The SCRAM clients of `postgres-protocol` and `pgwire` each lack something that libpq has: channel binding, or a
//! login with `scram_client_key`.

use anyhow::{Context, ensure};
use openssl::base64::{decode_block, encode_block};
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sha::sha256;
use openssl::sign::Signer;

use crate::config::Secret;

/// Hashing cannot be interrupted, so a server must not be able to ask for minutes of it.
const MAX_ITERATIONS: usize = 10_000_000;

pub enum Binding {
    /// The connection has no TLS to bind to, or `channel_binding=disable`.
    Unused,
    /// pgweave could bind to the TLS channel, but the server has not offered SCRAM-SHA-256-PLUS.
    NotOffered,
    /// The hash of the server's certificate.
    EndPoint(Vec<u8>),
}

pub struct Scram {
    binding: Binding,
    nonce: String,
}

/// The client-final message, and the server-final message that proves that the server knows the password too.
pub struct Proof {
    pub message: String,
    pub expected: String,
}

impl Scram {
    pub fn new(binding: Binding) -> Self {
        Self { binding, nonce: encode_block(&rand::random::<[u8; 18]>()) }
    }

    fn header(&self) -> (&str, &[u8]) {
        match &self.binding {
            Binding::Unused => ("n,,", &[]),
            Binding::NotOffered => ("y,,", &[]),
            Binding::EndPoint(hash) => ("p=tls-server-end-point,,", hash),
        }
    }

    /// The user name is left empty, since Postgres takes it from the start-up message.
    pub fn first_message(&self) -> String {
        format!("{}n=,r={}", self.header().0, self.nonce)
    }

    /// `keys` are `scram_client_key` and `scram_server_key`, in base 64. A missing key is derived from the password.
    pub fn prove(&self, challenge: &str, password: &Secret, keys: &[Option<Secret>; 2]) -> anyhow::Result<Proof> {
        let mut attributes = challenge.split(',');
        let mut next = |name| attributes.next().and_then(|each| each.strip_prefix(name)).context("malformed message");
        let (nonce, salt, iterations) = (next("r=")?, decode_block(next("s=")?)?, next("i=")?.parse::<usize>()?);
        ensure!(nonce.starts_with(&self.nonce), "the server changed the nonce");
        ensure!((1..=MAX_ITERATIONS).contains(&iterations), "the server asks for {iterations} iterations");

        // Like Postgres, take the password as it is if it cannot be normalised.
        let (password, mut salted) =
            (stringprep::saslprep(password.expose()).unwrap_or(password.expose().into()), [0; 32]);
        openssl::pkcs5::pbkdf2_hmac(password.as_bytes(), &salt, iterations, MessageDigest::sha256(), &mut salted)?;
        let key = |given: &Option<Secret>, label| match given {
            Some(key) => decode_block(key.expose()),
            None => hmac(&salted, label),
        };
        let (client_key, server_key) = (key(&keys[0], "Client Key")?, key(&keys[1], "Server Key")?);

        let (header, hash) = self.header();
        let unproven = format!("c={},r={nonce}", encode_block(&[header.as_bytes(), hash].concat()));
        let transcript = format!("n=,r={},{challenge},{unproven}", self.nonce);
        let signature = hmac(&sha256(&client_key), &transcript)?;
        let proof = Vec::from_iter(client_key.iter().zip(signature).map(|(key, signature)| key ^ signature));
        Ok(Proof {
            message: format!("{unproven},p={}", encode_block(&proof)),
            expected: format!("v={}", encode_block(&hmac(&server_key, &transcript)?)),
        })
    }
}

fn hmac(key: &[u8], message: &str) -> Result<Vec<u8>, openssl::error::ErrorStack> {
    Signer::new(MessageDigest::sha256(), &*PKey::hmac(key)?)?.sign_oneshot_to_vec(message.as_bytes())
}

//! The certificate and the SCRAM secrets that clients' logins are checked against, derived from one configuration.

use std::collections::HashMap;

use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramSecret, ScramServerAuth, gen_salted_password};
use sha2::{Digest, Sha256};

use crate::config::{Config, Tls};

pub(super) struct LoginKeys {
    pub tls: Option<Tls>,
    salted_passwords: HashMap<String, Vec<u8>>,
    /// Random for each process. It gives every user name a stable salt, so that a stranger cannot tell which users
    /// exist.
    pub pepper: [u8; 16],
}

impl LoginKeys {
    pub fn new(config: &Config, pepper: [u8; 16]) -> Self {
        let mut keys = Self { tls: config.tls.clone(), salted_passwords: HashMap::new(), pepper };
        for user in &config.users {
            let salted = gen_salted_password(user.password.expose(), &keys.salt(&user.name), SCRAM_ITERATIONS);
            keys.salted_passwords.insert(user.name.clone(), salted);
        }
        keys
    }

    fn salt(&self, user: &str) -> Vec<u8> {
        Sha256::new().chain_update(self.pepper).chain_update(user).finalize()[..16].into()
    }

    /// An unknown user gets a random secret, so the login fails in the same way as with a wrong password.
    pub fn secret(&self, user: &str) -> ScramSecret {
        let salted_password =
            self.salted_passwords.get(user).cloned().unwrap_or_else(|| rand::random::<[u8; 32]>().into());
        ScramSecret::SaltedPassword { salt: self.salt(user), salted_password }
    }

    /// A SCRAM exchange, which offers channel binding if the stream is encrypted.
    pub fn scram(&self, is_encrypted: bool) -> ScramServerAuth {
        let mut scram = ScramServerAuth::new();
        if let Some(tls) = self.tls.as_ref().filter(|_| is_encrypted) {
            scram.configure_certificate(&tls.identity.pem).ok();
        }
        scram
    }
}

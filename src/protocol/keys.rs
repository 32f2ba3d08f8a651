//! What logins are checked against, as worked out from one configuration.

use std::collections::HashMap;

use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramSecret, ScramServerAuth, gen_salted_password};
use sha2::{Digest, Sha256};

use crate::config::{Config, Tls};

pub(super) struct LoginKeys {
    pub tls: Option<Tls>,
    salted_passwords: HashMap<String, Vec<u8>>,
    /// Gives each name a steady salt, so that a stranger cannot tell which users exist.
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

    /// Nobody knows that of an unknown user.
    pub fn secret(&self, user: &str) -> ScramSecret {
        let salted_password =
            self.salted_passwords.get(user).cloned().unwrap_or_else(|| rand::random::<[u8; 32]>().into());
        ScramSecret::SaltedPassword { salt: self.salt(user), salted_password }
    }

    /// With channel binding on an encrypted stream.
    pub fn scram(&self, is_encrypted: bool) -> ScramServerAuth {
        let mut scram = ScramServerAuth::new();
        if let Some(tls) = self.tls.as_ref().filter(|_| is_encrypted) {
            scram.configure_certificate(&tls.identity.pem).ok();
        }
        scram
    }
}

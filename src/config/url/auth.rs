//! The libpq options that limit how a server may authenticate pgweave.

use super::conninfo::Conninfo;
use crate::config::Secret;

/// The authentication methods, as `require_auth` names them.
const METHODS: [&str; 7] = ["password", "md5", "gss", "sspi", "scram-sha-256", "oauth", "none"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ChannelBinding {
    Disable,
    #[default]
    Prefer,
    Require,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AuthOptions {
    pub channel_binding: ChannelBinding,
    /// The methods that `require_auth` rules out.
    pub forbidden: Vec<&'static str>,
    /// `scram_client_key` and `scram_server_key`, in base 64. They stand in for the password.
    pub scram_keys: [Option<Secret>; 2],
}

impl AuthOptions {
    pub(super) fn read(options: &Conninfo) -> Result<Self, String> {
        let bindings = [ChannelBinding::Disable, ChannelBinding::Prefer, ChannelBinding::Require];
        let binding = options.choice("channel_binding", &["disable", "prefer", "require"])?;
        let key = |keyword| match options.get(keyword) {
            Some(key) if !openssl::base64::decode_block(key).is_ok_and(|key| key.len() == 32) => {
                Err(format!("has a value of `{keyword}` that is not 32 bytes in base 64"))
            }
            key => Ok(key.map(|key| Secret::from(key.to_owned()))),
        };
        Ok(Self {
            channel_binding: binding.map(|at| bindings[at]).unwrap_or_default(),
            forbidden: options.get("require_auth").map(forbidden).transpose()?.unwrap_or_default(),
            scram_keys: [key("scram_client_key")?, key("scram_server_key")?],
        })
    }
}

fn forbidden(list: &str) -> Result<Vec<&'static str>, String> {
    let (is_negated, mut named) = (list.starts_with('!'), Vec::new());
    for item in list.split(',') {
        let method = if is_negated { item.strip_prefix('!') } else { Some(item) };
        named.push(method.filter(|method| METHODS.contains(method) && !named.contains(method)).ok_or_else(|| {
            format!("has a bad `require_auth`: list some of {}, with `!` before all or none", METHODS.join(", "))
        })?);
    }
    Ok(METHODS.into_iter().filter(|method| named.contains(method) == is_negated).collect())
}

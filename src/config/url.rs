//! A shard's URL, with libpq's meanings.

use std::collections::HashMap;
use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use tokio_postgres::config::{ChannelBinding, Host, SslMode, SslNegotiation, TargetSessionAttrs};

use super::Secret;
use crate::tls::{ClientOptions, Mode};

/// The options that tokio-postgres does not read, or not in full.
const OWN_OPTIONS: [&str; 5] = ["sslmode", "sslrootcert", "sslcert", "sslkey", "target_session_attrs"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Url {
    /// The primary and its standbys, in any order.
    pub addresses: Vec<Address>,
    pub user: String,
    pub password: Secret,
    pub database: String,
    pub options: String,
    pub tls: ClientOptions,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// A name, or the folder of a Unix socket.
    pub host: String,
    /// `hostaddr`, which spares looking the name up.
    pub ip: Option<IpAddr>,
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl Url {
    /// The parser's own errors can name a piece of a mistyped password, so none is passed on.
    pub(super) fn parse(text: &str, folder: &Path) -> Result<Self, &'static str> {
        // The parser ends the password at the first `@`, and would take the rest of it for the host.
        if text.contains("://") && text.matches('@').count() > 1 {
            return Err("has more than one `@`: write %40 for one in a name or a password");
        }
        let (rest, own) = split_own_options(text.trim());
        let config: tokio_postgres::Config = rest.parse().map_err(
            |_| "is malformed or has an unknown option; expected a postgresql URL with a user, a host and a database",
        )?;
        if config.get_ssl_negotiation() == SslNegotiation::Direct
            || config.get_channel_binding() == ChannelBinding::Require
        {
            return Err("has sslnegotiation=direct or channel_binding=require: use sslmode=verify-full instead");
        }
        let wanted = own.get("target_session_attrs").map_or("any", String::as_str);
        if !["any", "read-write", "primary"].contains(&wanted)
            || config.get_target_session_attrs() == TargetSessionAttrs::ReadOnly
        {
            return Err("asks for a standby, and pgweave uses only the primary");
        }
        let required =
            |value: Option<&str>, cause| value.filter(|value| !value.is_empty()).map(String::from).ok_or(cause);
        Ok(Self {
            addresses: addresses(&config)?,
            user: required(config.get_user(), "names no user")?,
            password: String::from_utf8_lossy(config.get_password().unwrap_or_default()).into_owned().into(),
            database: required(config.get_dbname(), "names no database")?,
            options: config.get_options().unwrap_or_default().into(),
            tls: tls_options(&own, config.get_ssl_mode(), folder)?,
        })
    }
}

fn split_own_options(url: &str) -> (String, HashMap<&str, String>) {
    let credentials = url.find('@').unwrap_or(0);
    let Some(mark) = url[credentials..].find('?').filter(|_| url.contains("://")) else {
        return (url.into(), HashMap::new());
    };
    let (front, query) = url.split_at(credentials + mark + 1);
    let (mut rest, mut own) = (Vec::new(), HashMap::new());
    for option in query.split('&') {
        match option.split_once('=').filter(|(name, _)| OWN_OPTIONS.contains(name)) {
            Some((name, value)) => drop(own.insert(name, percent_decode_str(value).decode_utf8_lossy().into())),
            None => rest.push(option),
        }
    }
    (format!("{front}{}", rest.join("&")), own)
}

fn addresses(config: &tokio_postgres::Config) -> Result<Vec<Address>, &'static str> {
    let (ips, ports) = (config.get_hostaddrs(), config.get_ports());
    let mut hosts = Vec::from_iter(config.get_hosts().iter().map(|host| match host {
        Host::Tcp(name) => name.clone(),
        Host::Unix(folder) => folder.display().to_string(),
    }));
    if hosts.is_empty() {
        hosts.extend(ips.iter().map(IpAddr::to_string));
    }
    if hosts.is_empty() || hosts.contains(&String::new()) {
        return Err("names no host");
    }
    if ports.len() > 1 && ports.len() != hosts.len() || !ips.is_empty() && ips.len() != hosts.len() {
        return Err("must give as many ports, or values of `hostaddr`, as hosts");
    }
    let address = |(at, host)| Address {
        host,
        ip: ips.get(at).copied(),
        port: ports.get(at).or(ports.first()).copied().unwrap_or(5432),
    };
    Ok(hosts.into_iter().enumerate().map(address).collect())
}

fn tls_options(own: &HashMap<&str, String>, parsed: SslMode, folder: &Path) -> Result<ClientOptions, &'static str> {
    let file = |name| own.get(name).map(|path| folder.join(path));
    let is_system = own.get("sslrootcert").is_some_and(|roots| roots == ClientOptions::SYSTEM);
    let mode = match (own.get("sslmode"), parsed) {
        (Some(given), _) => {
            let found = Mode::NAMES.iter().find(|(_, name)| name == given);
            found.ok_or("has an `sslmode` other than disable, allow, prefer, require, verify-ca or verify-full")?.0
        }
        (None, _) if is_system => Mode::VerifyFull,
        (None, SslMode::Disable) => Mode::Disable,
        (None, SslMode::Prefer) => Mode::Prefer,
        (None, _) => Mode::Require,
    };
    let usual = || std::env::home_dir().map(|home| home.join(".postgresql/root.crt")).filter(|path| path.exists());
    let roots = if is_system { Some(PathBuf::from(ClientOptions::SYSTEM)) } else { file("sslrootcert").or_else(usual) };
    if is_system && mode != Mode::VerifyFull {
        Err("has sslrootcert=system, which needs sslmode=verify-full")
    } else if roots.is_none() && mode >= Mode::VerifyCa {
        Err("asks to verify the server, and names no authority: add sslrootcert=FILE or sslrootcert=system")
    } else if own.contains_key("sslcert") != own.contains_key("sslkey") {
        Err("must have both `sslcert` and `sslkey`, or neither")
    } else {
        Ok(ClientOptions { mode, roots, identity: file("sslcert").zip(file("sslkey")) })
    }
}

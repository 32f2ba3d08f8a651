//! Turns libpq's options into a [`Url`], and checks them.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::{User, geteuid};

use super::auth::AuthOptions;
use super::{Conninfo, Environment, passfile};
use crate::config::Secret;
use crate::tls::{CertificateMode, ClientOptions, Mode, Roots, Version};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Url {
    /// The primary and its standbys, in any order.
    pub addresses: Vec<Address>,
    pub user: String,
    pub password: Secret,
    passfile: Option<PathBuf>,
    pub database: String,
    pub options: String,
    pub application_name: Option<String>,
    /// Whether `target_session_attrs` rules out a standby.
    pub needs_primary: bool,
    /// The lowest and the highest minor version of protocol 3.
    pub protocol: (u16, u16),
    pub socket: SocketOptions,
    pub tls: ClientOptions,
    pub auth: AuthOptions,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// A host name, or the folder of a Unix socket.
    pub host: String,
    /// `hostaddr`, which avoids a DNS lookup.
    pub ip: Option<IpAddr>,
    pub port: u16,
}

/// `None` is an option that was not given, and zero asks for the system's default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SocketOptions {
    pub connect_timeout: Option<Duration>,
    pub keepalives: bool,
    pub keepalives_idle: Option<Duration>,
    pub keepalives_interval: Option<Duration>,
    pub keepalives_count: Option<u32>,
    pub tcp_user_timeout: Option<Duration>,
    /// The account that a server on a Unix socket must run under.
    pub requirepeer: Option<String>,
}

impl Address {
    pub fn is_unix_socket(&self) -> bool {
        self.ip.is_none() && self.host.starts_with(['/', '@'])
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl Url {
    /// An error completes the sentence "the URL ...". Relative paths start at `folder`.
    pub fn new(mut options: Conninfo, folder: &Path, environment: &Environment) -> Result<Self, String> {
        environment.complete(&mut options)?;
        refuse_unusable(&options)?;
        let text = |keyword| options.get(keyword).map(String::from);
        let file = |keyword, usual| options.get(keyword).map(|path| folder.join(path)).or(environment.in_home(usual));
        let account = || Some(User::from_uid(geteuid()).ok()??.name);
        let user = text("user").or_else(account).ok_or("names no user")?;
        Ok(Self {
            addresses: addresses(&options)?,
            password: text("password").unwrap_or_default().into(),
            passfile: file("passfile", ".pgpass"),
            database: text("dbname").unwrap_or(user.clone()),
            user,
            options: text("options").unwrap_or_default(),
            application_name: text("application_name").or(text("fallback_application_name")),
            needs_primary: options.get("target_session_attrs").is_some_and(|wanted| wanted != "any"),
            protocol: protocol(&options)?,
            socket: socket_options(&options)?,
            tls: tls_options(&options, folder, environment)?,
            auth: AuthOptions::read(&options)?,
        })
    }

    /// As in libpq, the password file is read anew for each connection.
    pub fn password_at(&self, address: &Address) -> Secret {
        let host = if address.host == default_socket_folder() { "localhost" } else { &address.host };
        let find = |path| passfile::find(path, [host, &address.port.to_string(), &self.database, &self.user]);
        let listed = self.passfile.as_deref().filter(|_| self.password.expose().is_empty()).and_then(find);
        listed.unwrap_or_else(|| self.password.clone())
    }
}

fn refuse_unusable(options: &Conninfo) -> Result<(), String> {
    // `load_balance_hosts` is checked and then ignored, since only one of a shard's servers is its primary.
    options.choice("load_balance_hosts", &["disable", "random"])?;
    let targets = ["any", "read-write", "primary", "read-only", "standby", "prefer-standby"];
    let is_one_of = |keyword, values: &[&str]| {
        options.get(keyword).is_none_or(|given| values.iter().any(|value| value.eq_ignore_ascii_case(given)))
    };
    let cause = if options.choice("target_session_attrs", &targets)? > Some(2) {
        "asks for a standby, and pgweave uses only the primary"
    } else if options.choice("gssencmode", &["disable", "prefer", "require"])? == Some(2) {
        "has gssencmode=require, and pgweave has no GSSAPI: use sslmode=verify-full instead"
    } else if !is_one_of("replication", &["false", "off", "no", "0"]) {
        "asks for a replication connection, on which pgweave cannot run its statements"
    } else if !is_one_of("client_encoding", &["UTF8", "UTF-8", "unicode", "auto"]) {
        "has a `client_encoding` other than UTF8, which is all that pgweave speaks"
    } else {
        return Ok(());
    };
    Err(cause.into())
}

/// libpq's default is fixed when it is built: Linux distributions use `/var/run/postgresql`, and other builds `/tmp`.
fn default_socket_folder() -> &'static str {
    Some("/var/run/postgresql").filter(|folder| Path::new(folder).is_dir()).unwrap_or("/tmp")
}

fn addresses(options: &Conninfo) -> Result<Vec<Address>, String> {
    let list = |keyword| options.get(keyword).map_or(Vec::new(), |list| Vec::from_iter(list.split(',')));
    let (hosts, ips, ports) = (list("host"), list("hostaddr"), list("port"));
    let count = hosts.len().max(ips.len()).max(1);
    if ports.len() > 1 && ports.len() != count || [&hosts, &ips].iter().any(|list| ![0, count].contains(&list.len())) {
        return Err("must give as many ports, or values of `hostaddr`, as hosts".into());
    }
    let address = |at: usize| {
        let [host, ip, port] = [hosts.get(at), ips.get(at), ports.get(at).or(ports.first())]
            .map(|value| value.copied().filter(|value| !value.is_empty()));
        let port = port.map_or(Some(5432), |port| port.trim().parse().ok().filter(|&port| port > 0));
        Ok(Address {
            host: host.or(ip).unwrap_or(default_socket_folder()).into(),
            ip: ip.map(str::parse).transpose().map_err(|_| "has a `hostaddr` that is no IP address")?,
            port: port.ok_or("has a port that is no number from 1 to 65535: write %2F for a `/` in a password")?,
        })
    };
    (0..count).map(address).collect()
}

fn protocol(options: &Conninfo) -> Result<(u16, u16), String> {
    let minor = |keyword| Ok::<_, String>(options.choice(keyword, &["3.0", "3.2", "latest"])?.map(|at| [0, 2, 2][at]));
    let lowest = minor("min_protocol_version")?.unwrap_or(0);
    match minor("max_protocol_version")?.unwrap_or(lowest) {
        highest if highest < lowest => Err("has a `min_protocol_version` above its `max_protocol_version`".into()),
        highest => Ok((lowest, highest)),
    }
}

fn socket_options(options: &Conninfo) -> Result<SocketOptions, String> {
    let seconds = |keyword| Ok::<_, String>(options.number(keyword)?.map(|count| Duration::from_secs(count.into())));
    Ok(SocketOptions {
        connect_timeout: seconds("connect_timeout")?,
        keepalives: options.number("keepalives")? != Some(0),
        keepalives_idle: seconds("keepalives_idle")?,
        keepalives_interval: seconds("keepalives_interval")?,
        keepalives_count: options.number("keepalives_count")?,
        tcp_user_timeout: options.number("tcp_user_timeout")?.map(|count| Duration::from_millis(count.into())),
        requirepeer: options.get("requirepeer").map(String::from),
    })
}

fn tls_options(options: &Conninfo, folder: &Path, environment: &Environment) -> Result<ClientOptions, String> {
    let named = |keyword| options.get(keyword).map(|path| folder.join(path));
    let usual = |name| environment.in_home(&format!(".postgresql/{name}"));
    let version = |keyword| {
        let find = |given| Version::named(given).ok_or(format!("has a `{keyword}` other than TLSv1 to TLSv1.3"));
        options.get(keyword).map(find).transpose()
    };
    let is_system = options.get("sslrootcert") == Some("system");
    let mode = options.choice("sslmode", &Mode::NAMES.map(|(_, name)| name))?.map(|at| Mode::NAMES[at].0);
    let certificate_modes = [CertificateMode::Disable, CertificateMode::Allow, CertificateMode::Require];
    let certificate_mode = options.choice("sslcertmode", &["disable", "allow", "require"])?;
    let tls = ClientOptions {
        mode: mode.unwrap_or(if is_system { Mode::VerifyFull } else { Mode::Prefer }),
        is_direct: options.choice("sslnegotiation", &["postgres", "direct"])? == Some(1),
        sends_name: options.get("sslsni").is_none_or(|value| value.starts_with('1')),
        lowest: version("ssl_min_protocol_version")?.unwrap_or_default(),
        highest: version("ssl_max_protocol_version")?,
        roots: if is_system {
            Some(Roots::System)
        } else {
            named("sslrootcert").or(usual("root.crt")).map(Roots::File)
        },
        revoked: named("sslcrl").or(usual("root.crl").filter(|_| named("sslcrldir").is_none())),
        revoked_folder: named("sslcrldir"),
        certificate_mode: certificate_mode.map(|at| certificate_modes[at]).unwrap_or_default(),
        certificate: named("sslcert").or(usual("postgresql.crt")),
        key: named("sslkey").or(usual("postgresql.key")),
        key_password: options.get("sslpassword").unwrap_or_default().to_owned().into(),
        key_log: named("sslkeylogfile"),
    };
    let cause = if is_system && tls.mode != Mode::VerifyFull {
        "has sslrootcert=system, which needs sslmode=verify-full"
    } else if tls.is_direct && tls.mode < Mode::Require {
        "has sslnegotiation=direct, which needs sslmode=require or stricter"
    } else if tls.highest.is_some_and(|highest| highest < tls.lowest) {
        "has an `ssl_min_protocol_version`, by default TLSv1.2, above its `ssl_max_protocol_version`"
    } else {
        return Ok(tls);
    };
    Err(cause.into())
}

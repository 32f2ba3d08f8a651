//! The two forms of a libpq connection string: a URI, and `keyword=value` pairs.
//!
//! Invariant: no error quotes the string, since any piece of a mistyped one may be part of the password.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

/// libpq's options as of Postgres 18, each with the environment variable that gives its default.
pub const KEYWORDS: [(&str, Option<&str>); 50] = [
    ("service", Some("PGSERVICE")),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("port", Some("PGPORT")),
    ("dbname", Some("PGDATABASE")),
    ("user", Some("PGUSER")),
    ("password", Some("PGPASSWORD")),
    ("passfile", Some("PGPASSFILE")),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("scram_client_key", None),
    ("scram_server_key", None),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    // PGCLIENTENCODING is ignored: it describes a terminal, and pgweave has none.
    ("client_encoding", None),
    ("options", Some("PGOPTIONS")),
    ("application_name", Some("PGAPPNAME")),
    ("fallback_application_name", None),
    ("keepalives", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("keepalives_count", None),
    ("tcp_user_timeout", None),
    ("replication", None),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslcompression", Some("PGSSLCOMPRESSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslkeylogfile", None),
    ("sslpassword", None),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslsni", Some("PGSSLSNI")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("min_protocol_version", Some("PGMINPROTOCOLVERSION")),
    ("max_protocol_version", Some("PGMAXPROTOCOLVERSION")),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("krbsrvname", Some("PGKRBSRVNAME")),
    ("gsslib", Some("PGGSSLIB")),
    ("gssdelegation", Some("PGGSSDELEGATION")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("oauth_issuer", None),
    ("oauth_client_id", None),
    ("oauth_client_secret", None),
    ("oauth_scope", None),
];

const MALFORMED: &str = "is malformed: expected a postgresql URL, or keyword=value pairs";

/// The options that have been given, by keyword.
#[derive(Default)]
pub struct Conninfo(BTreeMap<&'static str, String>);

impl Conninfo {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut options = Self::default();
        match text.strip_prefix("postgresql://").or(text.strip_prefix("postgres://")) {
            _ if text.contains('\0') => Err(MALFORMED.into()),
            Some(uri) => options.read_uri(uri),
            None => options.read_pairs(text),
        }
        .map(|()| options)
    }

    /// `None` for an empty value too, which in libpq asks for the built-in default.
    pub fn get(&self, keyword: &str) -> Option<&str> {
        self.0.get(keyword).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Sets an option unless it is already set. Returns false if libpq has no such option.
    pub fn set_default(&mut self, name: &str, value: &str) -> bool {
        keyword(name).map(|keyword| self.0.entry(keyword).or_insert_with(|| value.into())).is_some()
    }

    /// The position of the option's value in `values`.
    pub fn choice(&self, keyword: &str, values: &[&str]) -> Result<Option<usize>, String> {
        let position = |given| values.iter().position(|&value| value == given);
        let invalid = || format!("has a value of `{keyword}` other than {}", values.join(", "));
        self.get(keyword).map(|given| position(given).ok_or_else(invalid)).transpose()
    }

    /// The option's value as a number. A negative number counts as zero.
    pub fn number(&self, keyword: &str) -> Result<Option<u32>, String> {
        let number = self.get(keyword).map(|text| text.trim().parse::<i32>()).transpose();
        Ok(number.map_err(|_| format!("has a value of `{keyword}` that is no integer"))?.map(|n| n.max(0) as u32))
    }

    fn set(&mut self, name: &str, value: String) -> Result<(), String> {
        let (name, value) = match (name, value.as_str()) {
            ("requiressl", old) => ("sslmode", if old.starts_with('1') { "require" } else { "prefer" }.into()),
            _ => (name, value),
        };
        self.0.insert(keyword(name).ok_or("is malformed, or has an option that libpq does not know")?, value);
        Ok(())
    }

    fn set_part(&mut self, keyword: &str, encoded: &str) -> Result<(), String> {
        if encoded.is_empty() { Ok(()) } else { self.set(keyword, decode(encoded)?) }
    }

    /// `[user[:password]@][host[:port][,...]][/dbname][?keyword=value[&...]]`
    fn read_uri(&mut self, mut rest: &str) -> Result<(), String> {
        if let Some((login, after)) = rest.split_once('@').filter(|(login, _)| !login.contains('/')) {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            self.set_part("user", user)?;
            self.set_part("password", password)?;
            rest = after;
        }
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (servers, database) = rest.split_once('/').unwrap_or((rest, ""));
        // libpq would take the rest of the password for a host name, which errors would then show.
        if servers.contains('@') {
            return Err("has more than one `@`: write %40 for one in a name or a password".into());
        }
        let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(host_and_port).collect::<Result<_, _>>()?;
        self.set_part("host", &hosts.join(","))?;
        self.set_part("port", &ports.join(","))?;
        self.set_part("dbname", database)?;
        for option in query.split_terminator('&') {
            let (name, value) = option.split_once('=').ok_or(MALFORMED)?;
            match (decode(name)?.as_str(), decode(value)?) {
                // JDBC's spelling of `sslmode=require`, which libpq accepts too.
                ("ssl", value) if value == "true" => self.set("sslmode", "require".into())?,
                (name, value) => self.set(name, value)?,
            }
        }
        Ok(())
    }

    fn read_pairs(&mut self, text: &str) -> Result<(), String> {
        let mut rest = text.trim_ascii_start();
        while !rest.is_empty() {
            let (name, after) = rest.split_once('=').ok_or(MALFORMED)?;
            let after = after.trim_ascii_start();
            let is_quoted = after.starts_with('\'');
            let (mut value, mut characters) = (String::new(), after[usize::from(is_quoted)..].chars());
            loop {
                match characters.next() {
                    None if is_quoted => return Err(MALFORMED.into()),
                    None => break,
                    Some('\\') => value.extend(characters.next()),
                    Some('\'') if is_quoted => break,
                    Some(space) if !is_quoted && space.is_ascii_whitespace() => break,
                    Some(other) => value.push(other),
                }
            }
            self.set(name.trim_ascii_end(), value)?;
            rest = characters.as_str().trim_ascii_start();
        }
        Ok(())
    }
}

fn keyword(name: &str) -> Option<&'static str> {
    KEYWORDS.iter().map(|&(keyword, _)| keyword).find(|&keyword| keyword == name)
}

fn host_and_port(server: &str) -> Result<(&str, &str), &'static str> {
    let Some(bracketed) = server.strip_prefix('[') else { return Ok(server.split_once(':').unwrap_or((server, ""))) };
    match bracketed.split_once(']').filter(|(host, _)| !host.is_empty()).ok_or(MALFORMED)? {
        (host, "") => Ok((host, "")),
        (host, port) => Ok((host, port.strip_prefix(':').ok_or(MALFORMED)?)),
    }
}

fn decode(encoded: &str) -> Result<String, String> {
    let decoded = percent_decode_str(encoded).decode_utf8().ok().filter(|text| !text.contains('\0'));
    Ok(decoded.ok_or("has a percent-encoded byte that is zero, or is not UTF-8")?.into())
}

//! `[tls]`, `[log]` and `[metrics]`.

use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use toml::{Spanned, Value};

use super::limits::set_duration;
use super::problem::Problem;
use crate::tls::ServerIdentity;

#[derive(Clone, Debug)]
pub struct Tls {
    pub identity: ServerIdentity,
    /// Clients without TLS are refused.
    pub required: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [tls] table")]
pub struct TlsSection {
    certificate: Spanned<String>,
    key: Spanned<String>,
    required: Option<bool>,
}

impl TlsSection {
    pub fn check(self, folder: &Path) -> Result<Tls, Problem> {
        let identity = ServerIdentity::load(&folder.join(self.certificate.get_ref()), &folder.join(self.key.get_ref()));
        let identity = identity.map_err(|error| Problem::at(&self.certificate, format!("{error:#}")))?;
        Ok(Tls { identity, required: self.required != Some(false) })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Log {
    pub format: LogFormat,
    pub slow_statement: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [log] table")]
pub struct LogSection {
    #[serde(default)]
    format: LogFormat,
    slow_statement: Option<Spanned<Value>>,
}

impl LogSection {
    pub fn check(self) -> Result<Log, Problem> {
        let mut log = Log { format: self.format, slow_statement: Duration::from_secs(5) };
        set_duration("slow_statement", self.slow_statement, &mut log.slow_statement).map(|()| log)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [metrics] table")]
pub struct MetricsSection {
    pub listen: Spanned<String>,
}

//! The settings that a connection starts with.
//!
//! They are sent in the start-up message, so they override the defaults of the server, the database and the role, and
//! `RESET` goes back to them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::login::log_in;
use super::{Connection, Endpoint, Login};
use crate::config::Address;
use crate::error::{Result, SqlState};

/// pgweave parses strings and arrays under these settings, so no session may change them.
pub const FIXED_SETTINGS: [(&str, &str); 2] = [("standard_conforming_strings", "on"), ("array_nulls", "on")];

/// The settings that pgweave's own statements rely on.
pub const OWN_SETTINGS: [(&str, &str); 23] = [
    ("search_path", "pg_catalog, pg_temp"),
    ("default_transaction_isolation", "read committed"),
    ("default_transaction_read_only", "off"),
    ("default_transaction_deferrable", "off"),
    ("synchronous_commit", "on"),
    ("statement_timeout", "0"),
    ("lock_timeout", "0"),
    ("idle_session_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
    ("exit_on_error", "off"),
    ("datestyle", "ISO, MDY"),
    ("intervalstyle", "postgres"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("lc_monetary", "C"),
    ("xmloption", "content"),
    ("backslash_quote", "safe_encoding"),
    ("transform_null_equals", "off"),
    ("quote_all_identifiers", "off"),
    ("row_security", "on"),
    ("gin_fuzzy_search_limit", "0"),
    ("default_table_access_method", "heap"),
    ("client_min_messages", "notice"),
];

/// A server older than Postgres 17 refuses a login that names this setting.
const FROM_17: (&str, &str) = ("transaction_timeout", "0");

impl Connection {
    pub async fn open(endpoint: &Arc<Endpoint>, login: &Login, prepared_statements: usize) -> Result<Self> {
        Self::open_at(endpoint, &endpoint.address()?, login, &[], prepared_statements).await
    }

    /// A connection that keeps the shard's own defaults for the role, in order to read them.
    pub async fn open_with_shard_defaults(endpoint: &Arc<Endpoint>, login: &Login) -> Result<Self> {
        let options = [("options", &*endpoint.config().url.options.clone())];
        log_in(endpoint, &endpoint.address()?, login, &options, Arc::default(), 0).await
    }

    /// `more` overrides the usual settings.
    pub(super) async fn open_at(
        endpoint: &Arc<Endpoint>,
        address: &Address,
        login: &Login,
        more: &[(&str, &str)],
        prepared_statements: usize,
    ) -> Result<Self> {
        let url = &endpoint.config().url;
        if !login.is_own(url) {
            let defaults = endpoint.user_defaults.lock().get(&login.user).cloned().unwrap_or_default();
            let usual = [("options", &*url.options)].into_iter().chain(FIXED_SETTINGS).chain(defaults.defaults());
            let all = Vec::from_iter(usual.chain(more.iter().copied()));
            return log_in(endpoint, address, login, &all, defaults.clone(), prepared_statements).await;
        }
        // The URL's `options` may set `role`, but a default from `ALTER ROLE` may not.
        let options = format!("-c role=none {}", url.options);
        let name = url.application_name.as_deref().unwrap_or("pgweave");
        let usual = [
            &[("options", &*options), ("application_name", name), ("plpgsql.extra_errors", "none")],
            &FIXED_SETTINGS[..],
            &OWN_SETTINGS,
        ]
        .concat();
        let open = |is_17: bool| {
            let all = [&usual, is_17.then_some(FROM_17).as_slice(), more].concat();
            async move { log_in(endpoint, address, login, &all, Arc::default(), prepared_statements).await }
        };
        let assumed = endpoint.has_transaction_timeout();
        match open(assumed).await {
            Ok(connection) if !assumed && connection.major_version() >= 17 => connection.close().await,
            Err(error) if assumed && error.is(&SqlState::UNDEFINED_OBJECT) => {}
            outcome => return outcome,
        }
        endpoint.is_17_or_later.store(!assumed, Relaxed);
        open(!assumed).await
    }

    fn major_version(&self) -> u32 {
        let version = self.defaults.get("server_version").map_or("", String::as_str);
        version.split(|c: char| !c.is_ascii_digit()).next().and_then(|major| major.parse().ok()).unwrap_or(0)
    }
}

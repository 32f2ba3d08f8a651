//! Logs in to a shard as one role. Every connection to a shard comes through here, so the URL's rules hold for all.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::BytesMut;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{SCRAM_SHA_256, SCRAM_SHA_256_PLUS};
use tokio_util::either::Either;

use super::scram::{Binding, Scram};
use super::{BackendKey, Connection, Endpoint, Login, Settings};
use crate::config::{Address, ChannelBinding, Secret, Url};
use crate::error::{Result, SqlError, SqlState};
use crate::tls::{CertificateMode, end_point_hash};
use crate::wire::{Frame, put, read_error};

const HAS_SHOWN_CERTIFICATE: &str = "SELECT FROM pg_catalog.pg_stat_ssl \
    WHERE pid OPERATOR(pg_catalog.=) pg_catalog.pg_backend_pid() AND client_serial IS NOT NULL";

struct LoginAttempt<'a> {
    connection: &'a mut Connection,
    url: &'a Url,
    user: &'a str,
    password: Secret,
    scram_keys: [Option<Secret>; 2],
}

/// `parameters` go in the start-up message, where a later one overrides an earlier one. `baseline` is the subset that
/// sessions track as settings.
pub(super) async fn log_in(
    endpoint: &Arc<Endpoint>,
    address: &Address,
    login: &Login,
    parameters: &[(&str, &str)],
    baseline: Arc<Settings>,
    prepared_statements: usize,
) -> Result<Connection> {
    let (url, baseline) = (&endpoint.config().url, &baseline);
    let attempt = |stream, handle| async move {
        let mut connection = Connection::new(endpoint.clone(), stream, handle, baseline.clone(), prepared_statements);
        let (password, scram_keys) = match login.is_own(url) {
            true => (url.password_at(address), url.auth.scram_keys.clone()),
            false => (login.password.clone(), Default::default()),
        };
        let mut attempt = LoginAttempt { connection: &mut connection, url, user: &login.user, password, scram_keys };
        attempt.start(parameters)?;
        attempt.authenticate().await?;
        attempt.await_ready().await?;
        attempt.check_session().await?;
        Ok(connection)
    };
    endpoint.log_in(address, attempt).await
}

impl LoginAttempt<'_> {
    fn start(&mut self, parameters: &[(&str, &str)]) -> Result<()> {
        let fixed = [("user", self.user), ("database", &self.url.database), ("client_encoding", "UTF8")];
        let mut packet = BytesMut::new();
        postgres_protocol::message::frontend::startup_message(fixed.iter().chain(parameters).copied(), &mut packet)
            .map_err(SqlError::internal)?;
        packet[6..8].copy_from_slice(&self.url.protocol.1.to_be_bytes());
        self.connection.buffer().extend_from_slice(&packet);
        Ok(())
    }

    async fn authenticate(&mut self) -> Result<()> {
        let (code, request) = self.next_request().await?;
        let offers = |mechanism: &str| request.split(|&byte| byte == 0).any(|name| name == mechanism.as_bytes());
        let method = match code {
            0 => "none",
            3 => "password",
            5 => "md5",
            7 => "gss",
            9 => "sspi",
            10 if offers(SCRAM_SHA_256) || offers(SCRAM_SHA_256_PLUS) => "scram-sha-256",
            10 if offers("OAUTHBEARER") => "oauth",
            _ => "unknown",
        };
        if self.url.auth.forbidden.contains(&method) {
            return Err(self.failed(format!("Its authentication method is {method}, which require_auth rules out.")));
        }
        let binding = self.binding(method == "scram-sha-256" && offers(SCRAM_SHA_256_PLUS));
        if self.url.auth.channel_binding == ChannelBinding::Require && !matches!(binding, Binding::EndPoint(_)) {
            return Err(self.failed("It offers no SCRAM over TLS, which channel_binding=require needs."));
        }
        let password = self.password.expose();
        match method {
            "none" => return Ok(()),
            "password" | "md5" | "scram-sha-256" if password.is_empty() && self.scram_keys[0].is_none() => {
                let error = SqlError::new(SqlState::INVALID_PASSWORD, "it asks for a password, and none was given");
                return Err(self.connection.endpoint().refused(error));
            }
            "password" => put::strings(self.connection.buffer(), b'p', &[password]),
            "md5" => {
                let salt = request[..].try_into().map_err(|_| self.unexpected_message())?;
                let hash = md5_hash(self.user.as_bytes(), password.as_bytes(), salt);
                put::strings(self.connection.buffer(), b'p', &[&hash]);
            }
            "scram-sha-256" => self.scram(binding).await?,
            _ => {
                let cause =
                    format!("Its authentication method is {method}, and pgweave has only passwords and certificates.");
                return Err(self.failed(cause));
            }
        }
        self.expect_request(0).await.map(drop)
    }

    fn binding(&self, is_offered: bool) -> Binding {
        match self.connection.stream() {
            Either::Right(tls) if self.url.auth.channel_binding != ChannelBinding::Disable => match is_offered {
                true => end_point_hash(tls.ssl()).map_or(Binding::Unused, Binding::EndPoint),
                false => Binding::NotOffered,
            },
            _ => Binding::Unused,
        }
    }

    async fn scram(&mut self, binding: Binding) -> Result<()> {
        let mechanism = if matches!(binding, Binding::EndPoint(_)) { SCRAM_SHA_256_PLUS } else { SCRAM_SHA_256 };
        let scram = Scram::new(binding);
        put::message(self.connection.buffer(), b'p', |out| {
            put::string(out, mechanism);
            put::value(out, Some(scram.first_message().as_bytes()));
        });
        let challenge = String::from_utf8_lossy(&self.expect_request(11).await?).into_owned();
        let (password, keys) = (self.password.clone(), self.scram_keys.clone());
        let proof = tokio::task::spawn_blocking(move || scram.prove(&challenge, &password, &keys)).await;
        let proof =
            proof.map_err(SqlError::internal)?.map_err(|error| self.failed(format!("SCRAM failed: {error}.")))?;
        put::raw(self.connection.buffer(), b'p', proof.message.as_bytes());
        if self.expect_request(12).await? != proof.expected.as_bytes() {
            return Err(self.failed("SCRAM failed: the server does not know the password."));
        }
        Ok(())
    }

    /// The code and the body of the next Authentication message.
    async fn next_request(&mut self) -> Result<(u32, Vec<u8>)> {
        loop {
            let frame = self.exchange().await?;
            match frame.kind() {
                b'R' => return Ok((frame.fields().u32()?, frame.body()[4..].into())),
                b'v' if frame.fields().u32()? & 0xffff < self.url.protocol.0.into() => {
                    return Err(self.failed("Its protocol is older than min_protocol_version."));
                }
                b'v' | b'N' => {}
                _ => return Err(self.unexpected_message()),
            }
        }
    }

    async fn expect_request(&mut self, wanted: u32) -> Result<Vec<u8>> {
        let (code, content) = self.next_request().await?;
        if code == wanted { Ok(content) } else { Err(self.unexpected_message()) }
    }

    async fn await_ready(&mut self) -> Result<()> {
        let (mut key, mut reported) = (BackendKey::default(), BTreeMap::new());
        loop {
            let frame = self.exchange().await?;
            let mut fields = frame.fields();
            match frame.kind() {
                b'K' => {
                    key = BackendKey { pid: fields.i32()?, secret: fields.i32()? };
                    self.connection.handle().cancel_key.set(frame.body().into()).ok();
                }
                b'S' => drop(reported.insert(fields.string()?.into(), fields.string()?.into())),
                b'Z' => break,
                _ => {}
            }
        }
        self.connection.logged_in(key, reported);
        Ok(())
    }

    async fn check_session(&mut self) -> Result<()> {
        if self.url.needs_primary && self.connection.defaults.get("in_hot_standby").is_some_and(|value| value == "on") {
            return Err(self.failed("It is a standby, which target_session_attrs rules out."));
        }
        // The `openssl` crate does not tell whether the server asked for the client certificate, so query
        // `pg_stat_ssl`.
        if self.url.tls.certificate_mode == CertificateMode::Require {
            self.connection.query(HAS_SHOWN_CERTIFICATE);
            if self.connection.rows().await?.is_empty() {
                return Err(self.failed("It took no client certificate, which sslcertmode=require needs."));
            }
        }
        Ok(())
    }

    async fn exchange(&mut self) -> Result<Frame> {
        self.connection.flush().await?;
        let frame = self.connection.read_frame().await?;
        if frame.kind() == b'E' { Err(self.connection.endpoint().refused(read_error(&frame))) } else { Ok(frame) }
    }

    fn unexpected_message(&self) -> SqlError {
        self.failed("It sent an unexpected message during the login.")
    }

    fn failed(&self, cause: impl std::fmt::Display) -> SqlError {
        self.connection.endpoint().unavailable(cause)
    }
}

//! Takes a new socket through TLS, the start-up message and authentication to a session. Every error here ends the
//! connection.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use bytes::BytesMut;
use pgwire::api::auth::sasl::{SCRAM_SHA_256_METHOD, SCRAM_SHA_256_PLUS_METHOD};
use pgwire::messages::Message;
use pgwire::messages::startup::{Authentication, NegotiateProtocolVersion};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tokio_util::task::TaskTracker;

use super::connection::ClientConnection;
use super::input::{ClientSocket, Input};
use super::keys::LoginKeys;
use super::startup::startup_settings;
use crate::backend::{BackendKey, Settings};
use crate::cluster::Role;
use crate::error::{Result, SqlError, SqlState};
use crate::session::{Service, Session};
use crate::wire::{Fields, Output};

const CANCEL_REQUEST: u32 = 80_877_102;
const TLS_REQUEST: u32 = 80_877_103;
const GSS_REQUEST: u32 = 80_877_104;
/// The first byte from a client that starts TLS directly (`sslnegotiation=direct`).
const HANDSHAKE: u8 = 0x16;
/// The pause after `accept` fails, as it does when file descriptors run out.
const BACK_OFF: Duration = Duration::from_millis(50);

type ClientStream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

pub(super) struct Acceptor {
    pub service: Arc<Service>,
    keys: ArcSwap<LoginKeys>,
    /// Each session holds a token, so that sessions can be counted and awaited at shutdown.
    sessions: TaskTracker,
}

enum StartupStep {
    /// The TLS handshake comes next, and then another start-up message.
    Handshake,
    Client(Role, Settings),
    /// The message was a cancel request, which has been handled.
    Done,
}

impl Acceptor {
    pub fn new(service: Arc<Service>) -> Self {
        let keys = ArcSwap::from_pointee(LoginKeys::new(&service.cluster.config(), rand::random()));
        Self { service, keys, sessions: TaskTracker::new() }
    }

    pub fn reload_keys(&self) {
        self.keys.store(Arc::new(LoginKeys::new(&self.service.cluster.config(), self.keys.load().pepper)));
    }

    pub async fn close(&self) {
        self.sessions.close();
        self.service.cluster.activities.iter().for_each(|activity| activity.wakeup.notify_one());
        self.sessions.wait().await;
    }

    pub fn is_closed(&self) -> bool {
        self.sessions.is_closed()
    }

    pub async fn admit(&self, stream: TcpStream, address: SocketAddr) -> Option<Box<ClientConnection>> {
        let (limits, keys) = (self.service.cluster.config().limits.clone(), self.keys.load_full());
        stream.set_nodelay(true).ok()?;
        socket2::SockRef::from(&stream).set_keepalive(true).ok()?;
        let late =
            SqlError::new(SqlState::CONFIGURATION_LIMIT_EXCEEDED, "the login took longer than limits.login_timeout");
        let (deadline, mut stream) = (Instant::now() + limits.login_timeout, Either::Left(stream));
        let step = loop {
            match (timeout_at(deadline, self.read_startup(&mut stream, &keys)).await, stream, &keys.tls) {
                (Ok(Ok(StartupStep::Handshake)), Either::Left(plain), Some(tls)) => {
                    let accepted = timeout_at(deadline, TlsAcceptor::from(tls.identity.config.clone()).accept(plain))
                        .await
                        .ok()?;
                    stream = Either::Right(Box::new(
                        accepted.inspect_err(|error| tracing::debug!(%address, "TLS failed: {error}")).ok()?,
                    ));
                }
                (step, same, _) => {
                    stream = same;
                    break step.unwrap_or(Err(late));
                }
            }
        };
        let ((reader, mut out), token) = (split(stream), self.sessions.token());
        let error = match step {
            Ok(StartupStep::Done | StartupStep::Handshake) => return None,
            Err(error) => error,
            _ if self.is_closed() => SqlError::new(SqlState::CANNOT_CONNECT_NOW, "the proxy is shutting down"),
            _ if self.sessions.len() > limits.clients => {
                SqlError::new(SqlState::TOO_MANY_CONNECTIONS, "the proxy has as many clients as limits.clients allows")
            }
            Ok(StartupStep::Client(role, settings)) => {
                let mut session = Session::new(self.service.clone(), role, out);
                match session.log_in(settings).await {
                    Ok(()) => {
                        session.activity().set_client_address(address);
                        let input = Input::new(reader, self.service.cluster.clone(), session.activity().clone());
                        return Some(Box::new(ClientConnection::new(session, input, token)));
                    }
                    Err(error) => {
                        out = std::mem::take(session.out());
                        error
                    }
                }
            }
        };
        drop(token);
        match error.is_in("28") {
            true => tracing::info!(%address, "a login failed: {}", error.message().escape_debug()),
            false => tracing::debug!(%address, "a login failed: {}", error.message().escape_debug()),
        }
        out.error(&error.severity("FATAL"));
        out.flush().await.ok().and(None)
    }

    async fn read_startup(&self, stream: &mut ClientStream, keys: &LoginKeys) -> Result<StartupStep> {
        let (cluster, mut first) = (&self.service.cluster, [0]);
        let can_encrypt = keys.tls.is_some() && matches!(stream, Either::Left(_));
        if let Either::Left(plain) = stream
            && can_encrypt
            && plain.peek(&mut first).await.is_ok()
            && first == [HANDSHAKE]
        {
            return Ok(StartupStep::Handshake);
        }
        let mut packet = self.read(stream).await?;
        while let request @ (TLS_REQUEST | GSS_REQUEST) = Fields(&packet).u32()? {
            if can_encrypt && request == TLS_REQUEST {
                return write(stream, b"S").await.map(|()| StartupStep::Handshake);
            }
            write(stream, b"N").await?;
            packet = self.read(stream).await?;
        }
        let mut fields = Fields(&packet);
        let version = fields.u32()?;
        if version == CANCEL_REQUEST {
            let key = BackendKey { pid: fields.i32()?, secret: fields.i32()? };
            if let Some(activity) =
                cluster.activities.get(&key.pid).map(|entry| entry.clone()).filter(|activity| activity.key == key)
            {
                // Spawned so that the cancel finishes even if this connection times out, since the cancelled session
                // waits for it.
                let cluster = cluster.clone();
                tokio::spawn(async move { activity.cancel(&cluster).await }).await.ok();
            }
            return Ok(StartupStep::Done);
        }
        if can_encrypt && keys.tls.as_ref().is_some_and(|tls| tls.required) {
            let error = SqlError::new(
                SqlState::INVALID_AUTHORIZATION_SPECIFICATION,
                "this proxy takes only connections with TLS",
            );
            return Err(error.hint("Connect with sslmode=require or stricter."));
        }
        if version >> 16 != 3 {
            return Err(SqlError::refusal(
                format!("unsupported frontend protocol {}.{}", version >> 16, version & 0xffff),
                "Use protocol 3.",
            ));
        }
        let mut parameters = BTreeMap::new();
        while let name = fields.string()?
            && !name.is_empty()
        {
            parameters.insert(name, fields.string()?);
        }
        let extensions: Vec<String> =
            parameters.extract_if(.., |name, _| name.starts_with("_pq_.")).map(|(name, _)| name.into()).collect();
        if version & 0xffff > 0 || !extensions.is_empty() {
            send(stream, NegotiateProtocolVersion::new(3 << 16, extensions)).await?;
        }
        let no_user = || {
            SqlError::new(
                SqlState::INVALID_AUTHORIZATION_SPECIFICATION,
                "no PostgreSQL user name specified in startup packet",
            )
        };
        let user = parameters.remove("user").ok_or_else(no_user)?;
        let role = self.authenticate(stream, keys, user).await?;
        let database = parameters.remove("database").filter(|name| !name.is_empty()).unwrap_or(user);
        if database != cluster.config().database {
            let error =
                SqlError::new(SqlState::INVALID_CATALOG_NAME, format!("database \"{database}\" does not exist"));
            return Err(error.hint(format!("This proxy serves \"{}\".", cluster.config().database)));
        }
        startup_settings(parameters).map(|settings| StartupStep::Client(role, settings))
    }

    /// Reads a message that has a length and a body, as the start-up message does.
    async fn read(&self, stream: &mut ClientStream) -> Result<Vec<u8>> {
        let length = (stream.read_u32().await.map_err(lost)? as usize)
            .checked_sub(4)
            .ok_or_else(|| SqlError::protocol("invalid message length"))?;
        if length > self.service.cluster.config().limits.login_message_size {
            return Err(SqlError::new(
                SqlState::PROGRAM_LIMIT_EXCEEDED,
                "a message before login is larger than limits.login_message_size",
            ));
        }
        let mut body = vec![0; length];
        stream.read_exact(&mut body).await.map_err(lost)?;
        Ok(body)
    }

    async fn exchange(&self, stream: &mut ClientStream, challenge: Authentication) -> Result<Vec<u8>> {
        send(stream, challenge).await?;
        match stream.read_u8().await.map_err(lost)? {
            b'p' => self.read(stream).await,
            other => Err(SqlError::protocol(format!("expected SASL response, got message type {other}"))),
        }
    }

    async fn authenticate(&self, stream: &mut ClientStream, keys: &LoginKeys, user: &str) -> Result<Role> {
        let denied =
            || SqlError::new(SqlState::INVALID_PASSWORD, format!("password authentication failed for user \"{user}\""));

        let scram = keys.scram(matches!(stream, Either::Right(_)));
        let methods = scram.supports_channel_binding().then_some(SCRAM_SHA_256_PLUS_METHOD).into_iter();
        let methods = Vec::from_iter(methods.chain([SCRAM_SHA_256_METHOD]).map(String::from));
        let first = self.exchange(stream, Authentication::SASL(methods.clone())).await?;
        let mut fields = Fields(&first);
        if !methods.contains(&fields.string()?.into()) {
            return Err(SqlError::protocol("client selected an invalid SASL authentication mechanism"));
        }
        let started = scram.on_client_first_message_with_secret(fields.value()?.unwrap_or_default(), keys.secret(user));
        let (challenge, waiting) = started.map_err(|_| SqlError::protocol("malformed SCRAM message"))?;
        let last = self.exchange(stream, Authentication::SASLContinue(challenge.into())).await?;
        let (proof, role) = waiting
            .on_client_final_message(&last)
            .ok()
            .zip(self.service.cluster.role_named(user))
            .ok_or_else(denied)?;
        send(stream, Authentication::SASLFinal(proof.into())).await?;
        send(stream, Authentication::Ok).await?;
        Ok(role)
    }
}

async fn send(stream: &mut ClientStream, message: impl Message) -> Result<()> {
    let mut bytes = BytesMut::new();
    message.encode(&mut bytes).map_err(SqlError::internal)?;
    write(stream, &bytes).await
}

async fn write(stream: &mut ClientStream, bytes: &[u8]) -> Result<()> {
    stream.write_all(bytes).await.map_err(lost)?;
    stream.flush().await.map_err(lost)
}

/// Splits a stream into its reading and writing halves. Only a TLS stream's halves need a lock.
fn split(stream: ClientStream) -> (ClientSocket, Output) {
    match stream {
        Either::Left(plain) => {
            let (reader, writer) = plain.into_split();
            (Box::new(reader), Output::new(Box::new(writer)))
        }
        Either::Right(encrypted) => {
            let (reader, writer) = tokio::io::split(encrypted);
            (Box::new(reader), Output::new(Box::new(writer)))
        }
    }
}

fn lost(error: std::io::Error) -> SqlError {
    SqlError::new(SqlState::CONNECTION_FAILURE, error.to_string())
}

pub(super) async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) => tracing::warn!("cannot accept a client: {error}"),
        }
        tokio::time::sleep(BACK_OFF).await;
    }
}

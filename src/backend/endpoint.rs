//! Where a shard listens, and the sockets that are open to it.

use std::collections::HashMap;
use std::fmt::Display;
use std::net::Shutdown;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use bytes::BytesMut;
use parking_lot::Mutex;
use socket2::Socket;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, NoTls};
use tokio_util::either::Either;

use super::Login;
use super::socket::{self, Stream};
use crate::config::{Address, ShardConfig};
use crate::error::{Result, SqlError, SqlState};
use crate::tls::Mode;

/// What names a backend in a cancel request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BackendKey {
    pub pid: i32,
    pub secret: i32,
}

pub struct Endpoint {
    pub name: Arc<str>,
    pub timeout: Duration,
    config: ArcSwap<ShardConfig>,
    pub(super) primary: Mutex<Primary>,
    sockets: Mutex<HashMap<usize, Weak<Socket>>>,
}

/// The server that all connections go to.
#[derive(Clone, Default)]
pub(super) struct Primary {
    pub address: Option<Address>,
    /// The highest that has been seen. Each promotion starts a higher one.
    pub timeline: u32,
}

impl Endpoint {
    pub fn new(config: ShardConfig, timeout: Duration) -> Arc<Self> {
        let primary = Mutex::new(Primary { address: config.url.addresses.first().cloned(), timeline: 0 });
        let (name, config) = (config.name.as_str().into(), ArcSwap::from_pointee(config));
        Arc::new(Self { name, timeout, config, primary, sockets: Mutex::default() })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn config(&self) -> Arc<ShardConfig> {
        self.config.load_full()
    }

    pub fn own_login(&self) -> Login {
        let url = &self.config.load().url;
        Login { user: url.user.clone(), password: url.password.clone() }
    }

    pub fn address(&self) -> Result<Address> {
        self.primary.lock().address.clone().ok_or_else(|| self.unavailable("It has no address."))
    }

    /// Takes on another endpoint's URL and primary. Connections stay open if they lead to the same place.
    pub fn follow(&self, other: &Endpoint) {
        let old = self.config.swap(other.config());
        let stays = old.url.database == other.config().url.database
            && self.address().is_ok_and(|address| other.config().url.addresses.contains(&address));
        if !stays {
            self.follow_primary(other);
            self.sever();
        }
    }

    pub fn follow_primary(&self, other: &Endpoint) {
        let primary = other.primary.lock().clone();
        *self.primary.lock() = primary;
    }

    /// Runs `login` on a new stream. It also gets a handle that lets [`Self::sever`] reach the stream while it lives.
    ///
    /// As in libpq, `allow` and `prefer` try the other way too, if the handshake fails or pg_hba.conf says no.
    pub(super) async fn log_in<T, F: Future<Output = Result<T>>>(
        &self,
        address: &Address,
        login: impl Fn(Stream, Arc<Socket>) -> F,
    ) -> Result<T> {
        let config = self.config();
        let mode = if socket::is_local(address) { Mode::Disable } else { config.url.tls.mode };
        let attempts = async {
            let (mut encrypts, mut may_retry) = (mode >= Mode::Prefer, matches!(mode, Mode::Allow | Mode::Prefer));
            loop {
                let (plain, handle) =
                    socket::dial(address, self.timeout).await.map_err(|error| self.unavailable(error))?;
                let handle = self.watch(handle);
                let stream = match config.tls.as_ref().filter(|_| encrypts) {
                    Some(tls) => socket::encrypt(plain, address, tls).await,
                    None => Ok(Either::Left(plain)),
                };
                let error = match stream {
                    Err(error) => self.unavailable(format!("TLS failed: {error}.")),
                    Ok(Either::Left(_)) if mode >= Mode::Require => {
                        self.unavailable(format!("It has no TLS, which sslmode={} needs.", mode.name()))
                    }
                    Ok(stream) => {
                        may_retry &= encrypts == matches!(stream, Either::Right(_));
                        match login(stream, handle).await {
                            Err(error) if error.is(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION) => error,
                            outcome => return outcome,
                        }
                    }
                };
                if !std::mem::take(&mut may_retry) {
                    return Err(error);
                }
                encrypts = !encrypts;
            }
        };
        tokio::time::timeout(self.timeout, attempts).await.unwrap_or_else(|_| Err(self.silent()))
    }

    /// A connection for pgweave's own queries, with these settings.
    pub async fn client(&self, login: &Login, settings: &[(&str, &str)]) -> Result<Client> {
        let (url, mut postgres) = (&self.config().url, tokio_postgres::Config::new());
        let settings = settings.iter().map(|(name, value)| format!(" -c {name}={}", value.replace(' ', "\\ ")));
        postgres.user(&login.user).password(login.password.expose()).dbname(&url.database);
        // The stream is encrypted already, if it is to be.
        let postgres =
            &*postgres.options(url.options.clone() + &String::from_iter(settings)).ssl_mode(SslMode::Disable);
        let perform = |stream, handle| async move {
            let (client, connection) =
                postgres.connect_raw(stream, NoTls).await.map_err(|error| match error.as_db_error() {
                    Some(error) => self.refused(SqlError::new(error.code().clone(), error.message())),
                    None => self.unavailable(format!("{:#}", anyhow::Error::new(error))),
                })?;
            tokio::spawn(async move { (connection.await, handle) });
            Ok(client)
        };
        self.log_in(&self.address()?, perform).await
    }

    fn watch(&self, handle: Socket) -> Arc<Socket> {
        let (handle, mut sockets) = (Arc::new(handle), self.sockets.lock());
        sockets.retain(|_, socket| socket.strong_count() > 0);
        sockets.insert(Arc::as_ptr(&handle) as usize, Arc::downgrade(&handle));
        handle
    }

    /// Breaks every connection, which wakes all who wait on a shard that hangs. So no statement needs a timer.
    pub fn sever(&self) {
        for socket in self.sockets.lock().drain().filter_map(|(_, socket)| socket.upgrade()) {
            socket.shutdown(Shutdown::Both).ok();
        }
    }

    /// Returns once the backend has been signalled, which the server shows by hanging up.
    pub async fn cancel(&self, key: BackendKey) {
        let request = |mut stream: Stream, _| async move {
            let mut packet = BytesMut::new();
            postgres_protocol::message::frontend::cancel_request(key.pid, key.secret, &mut packet);
            if stream.write_all(&packet).await.is_ok() && stream.flush().await.is_ok() {
                stream.read_u8().await.ok();
            }
            Ok(())
        };
        if let Ok(address) = self.address() {
            self.log_in(&address, request).await.ok();
        }
    }

    pub fn unavailable(&self, cause: impl Display) -> SqlError {
        SqlError::new(SqlState::CONNECTION_FAILURE, format!("shard \"{}\" is unavailable", self.name()))
            .detail(cause.to_string())
            .hint("Try again when the shard is back. Keys on other shards still work.")
    }

    pub fn silent(&self) -> SqlError {
        self.unavailable("It did not answer within limits.shard_timeout.")
    }

    /// What a client is told of the server's answer to a login.
    pub(super) fn refused(&self, error: SqlError) -> SqlError {
        if error.is(&SqlState::CANNOT_CONNECT_NOW) || error.is(&SqlState::ADMIN_SHUTDOWN) {
            return self.unavailable(error.message());
        }
        let message = format!("shard \"{}\" refused the login: {}", self.name(), error.message());
        error.with(b'M', message).severity("ERROR").hint("`pgweave check` tries each user's login on each shard.")
    }
}

//! A shard's address, and the sockets that are open to it.

use std::collections::HashMap;
use std::fmt::Display;
use std::net::Shutdown;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use tokio_util::either::Either;

use super::Settings;
use super::socket::{self, Handle, Rejected, SocketTarget, Stream};
use crate::config::{Address, Secret, ShardConfig, Url};
use crate::error::{Result, SqlError, SqlState};
use crate::tls::Mode;

const CANCEL_REQUEST: u32 = 1234 << 16 | 5678;
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// The process id and secret key that identify a backend in a cancel request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BackendKey {
    pub pid: i32,
    pub secret: i32,
}

#[derive(Clone)]
pub struct Login {
    pub user: String,
    /// Never empty for a client's role. Empty for pgweave's own login, whose credentials come from the URL.
    pub password: Secret,
}

impl Login {
    pub(super) fn is_own(&self, url: &Url) -> bool {
        self.password.expose().is_empty() && self.user == url.user
    }
}

pub struct Endpoint {
    pub name: Arc<str>,
    pub timeout: Duration,
    config: ArcSwap<ShardConfig>,
    pub(super) primary: Mutex<Primary>,
    /// By user name, the settings that go in the start-up message of that user's connections.
    pub(super) user_defaults: Mutex<HashMap<String, Arc<Settings>>>,
    pub(super) is_17_or_later: AtomicBool,
    warned_of_plaintext: Mutex<Option<Instant>>,
    sockets: Mutex<HashMap<usize, Weak<Handle>>>,
}

/// The server that all connections go to.
#[derive(Clone, Default)]
pub(super) struct Primary {
    pub address: Option<Address>,
    /// The highest timeline seen so far. Each promotion starts a higher one.
    pub timeline: u32,
}

impl Endpoint {
    pub fn new(config: ShardConfig, timeout: Duration) -> Arc<Self> {
        let primary = Mutex::new(Primary { address: config.url.addresses.first().cloned(), timeline: 0 });
        let (name, config) = (config.name.as_str().into(), ArcSwap::from_pointee(config));
        let (user_defaults, is_17_or_later, warned_of_plaintext, sockets) = Default::default();
        Arc::new(Self { name, timeout, config, primary, user_defaults, is_17_or_later, warned_of_plaintext, sockets })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn config(&self) -> Arc<ShardConfig> {
        self.config.load_full()
    }

    pub fn own_login(&self) -> Login {
        Login { user: self.config.load().url.user.clone(), password: Secret::default() }
    }

    /// Applies to each IP address of a host separately, as in libpq.
    pub(super) fn connect_timeout(&self) -> Duration {
        self.config.load().url.socket.connect_timeout.filter(|limit| !limit.is_zero()).unwrap_or(self.timeout)
    }

    pub fn address(&self) -> Result<Address> {
        self.primary.lock().address.clone().ok_or_else(|| self.unavailable("It has no address."))
    }

    /// Takes another endpoint's URL. If that leads to another server or database, also takes its primary and closes all
    /// connections.
    pub fn update_from(&self, other: &Endpoint) {
        let old = self.config.swap(other.config());
        let stays = old.url.database == other.config().url.database
            && self.address().is_ok_and(|address| other.config().url.addresses.contains(&address));
        if !stays {
            self.copy_primary(other);
            self.close_all();
        }
    }

    pub fn copy_primary(&self, other: &Endpoint) {
        let primary = other.primary.lock().clone();
        *self.primary.lock() = primary;
    }

    /// Runs `login` on a new stream. While the handle that `login` receives is alive, [`Self::close_all`] can close the
    /// stream.
    ///
    /// As in libpq, each IP address of the host is tried until one answers.
    pub(super) async fn log_in<T, F: Future<Output = Result<T>>>(
        &self,
        address: &Address,
        login: impl Fn(Stream, Arc<Handle>) -> F,
    ) -> Result<T> {
        let late = || match self.connect_timeout() == self.timeout {
            true => self.timed_out(),
            false => self.unavailable("It did not answer within connect_timeout."),
        };
        let targets = timeout(self.connect_timeout(), socket::resolve(address)).await.map_err(|_| late())?;
        let mut failure = self.unavailable("Its name has no address.");
        for target in targets.map_err(|error| self.unavailable(error))? {
            failure = match timeout(self.connect_timeout(), self.log_in_at(address, &target, &login)).await {
                Ok(Ok(outcome)) => return outcome,
                Ok(Err(unreachable)) => self.unavailable(format!("{unreachable:#}")),
                Err(_) => late(),
            };
        }
        Err(failure)
    }

    /// The outer error means that the target could not be reached. As in libpq, `sslmode=allow` and `prefer` try again
    /// with TLS switched on or off, if the handshake fails or the server refuses the login.
    async fn log_in_at<T, F: Future<Output = Result<T>>>(
        &self,
        address: &Address,
        target: &SocketTarget,
        login: &impl Fn(Stream, Arc<Handle>) -> F,
    ) -> anyhow::Result<Result<T>> {
        let config = self.config();
        let mode = if address.is_unix_socket() { Mode::Disable } else { config.url.tls.mode };
        let (mut encrypts, mut first_failure) = (mode >= Mode::Prefer, None::<SqlError>);
        loop {
            let (plain, handle) = socket::dial(target, &config.url.socket, self.timeout).await?;
            let handle = self.watch(handle);
            let mut may_retry = first_failure.is_none() && matches!(mode, Mode::Allow | Mode::Prefer);
            let stream = match encrypts {
                true => socket::encrypt(plain, &address.host, &config).await,
                false => Ok(Either::Left(plain)),
            };
            let error = match stream {
                Err(error) => {
                    may_retry &= error.is::<Rejected>();
                    self.unavailable(format!("TLS failed: {error:#}."))
                }
                Ok(Either::Left(_)) if mode >= Mode::Require => {
                    self.unavailable(format!("It has no TLS, which sslmode={} needs.", mode.name()))
                }
                Ok(stream) => {
                    may_retry &= encrypts == matches!(stream, Either::Right(_));
                    match login(stream, handle).await {
                        Err(error) if error.is_in("28") => error,
                        Err(error) => return Ok(Err(error)),
                        Ok(done) => {
                            if let Some(failure) = first_failure.filter(|_| !encrypts) {
                                self.warn_of_plaintext(&failure);
                            }
                            return Ok(Ok(done));
                        }
                    }
                }
            };
            if !may_retry {
                let first = first_failure.filter(|first| first.cause() != error.cause());
                let both = first.map(|first| format!("{} Then: {}", first.cause(), error.cause()));
                return Ok(Err(both.into_iter().fold(error, SqlError::detail)));
            }
            (encrypts, first_failure) = (!encrypts, Some(error));
        }
    }

    fn warn_of_plaintext(&self, failure: &SqlError) {
        let mut warned = self.warned_of_plaintext.lock();
        if warned.is_none_or(|last| last.elapsed() > WARNING_INTERVAL) {
            *warned = Some(Instant::now());
            tracing::warn!(shard = self.name(), "connected without TLS, as sslmode=prefer allows: {}", failure.cause());
        }
    }

    fn watch(&self, handle: Handle) -> Arc<Handle> {
        let (handle, mut sockets) = (Arc::new(handle), self.sockets.lock());
        sockets.retain(|_, socket| socket.strong_count() > 0);
        sockets.insert(Arc::as_ptr(&handle) as usize, Arc::downgrade(&handle));
        handle
    }

    /// Shuts down every socket to the shard. That wakes every task that waits on a hung shard, so statements need no
    /// timer of their own.
    pub fn close_all(&self) {
        for handle in self.sockets.lock().drain().filter_map(|(_, handle)| handle.upgrade()) {
            handle.socket.shutdown(Shutdown::Both).ok();
        }
    }

    /// Sends a cancel request. Returns once the server has closed the socket, which means that it has signalled the
    /// backend.
    pub async fn cancel(&self, key: BackendKey) {
        // From protocol 3.2 on, the secret is longer than a `BackendKey` holds.
        let short = [key.pid.to_be_bytes(), key.secret.to_be_bytes()].concat();
        let whole =
            |handle: &Weak<Handle>| handle.upgrade()?.cancel_key.get().filter(|all| all.starts_with(&short)).cloned();
        let key = self.sockets.lock().values().find_map(whole).unwrap_or(short);
        let packet = &[&(key.len() as u32 + 8).to_be_bytes(), &CANCEL_REQUEST.to_be_bytes(), &key[..]].concat();
        let request = |mut stream: Stream, _| async move {
            if stream.write_all(packet).await.is_ok() && stream.flush().await.is_ok() {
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

    pub fn timed_out(&self) -> SqlError {
        self.unavailable("It did not answer within limits.shard_timeout.")
    }

    /// Turns the server's error for a login into the error that a client sees.
    pub(super) fn refused(&self, error: SqlError) -> SqlError {
        if error.is(&SqlState::CANNOT_CONNECT_NOW) || error.is(&SqlState::ADMIN_SHUTDOWN) {
            return self.unavailable(error.message());
        }
        let message = format!("shard \"{}\" refused the login: {}", self.name(), error.message());
        error.with(b'M', message).severity("ERROR").hint("`pgweave check` tries each user's login on each shard.")
    }

    /// Whether the server is Postgres 17 or later, as far as pgweave's own logins have shown.
    pub fn has_transaction_timeout(&self) -> bool {
        self.is_17_or_later.load(Relaxed)
    }

    /// From now on the user's connections start with these defaults, in place of this shard's own.
    pub fn set_user_defaults(&self, user: &str, defaults: &Settings) {
        self.user_defaults.lock().insert(user.into(), Arc::new(defaults.only_defaults()));
    }
}

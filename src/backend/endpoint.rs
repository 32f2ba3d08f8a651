//! Where a shard listens, and the sockets that are open to it.

use std::collections::HashMap;
use std::fmt::Display;
use std::io;
use std::net::Shutdown;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::BytesMut;
use parking_lot::Mutex;
use socket2::{SockRef, Socket, TcpKeepalive};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio_postgres::config::Host;
use tokio_util::either::Either;

use crate::config::ShardConfig;
use crate::error::{SqlError, SqlState};

pub type Stream = Either<TcpStream, UnixStream>;

/// What names a backend in a cancel request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BackendKey {
    pub pid: i32,
    pub secret: i32,
}

pub struct Endpoint {
    pub config: ShardConfig,
    pub timeout: Duration,
    sockets: Mutex<HashMap<usize, Weak<Socket>>>,
}

impl Endpoint {
    pub fn new(config: ShardConfig, timeout: Duration) -> Self {
        Self { config, timeout, sockets: Mutex::default() }
    }

    pub fn name(&self) -> &str {
        &self.config.name
    }

    async fn dial(&self) -> io::Result<Stream> {
        let port = self.config.postgres.get_ports().first().copied().unwrap_or(5432);
        match self.config.postgres.get_hosts().first().ok_or(io::ErrorKind::InvalidInput)? {
            Host::Tcp(host) => {
                let stream = TcpStream::connect((host.as_str(), port)).await?;
                stream.set_nodelay(true)?;
                let keepalive = TcpKeepalive::new().with_time(self.timeout).with_interval(self.timeout);
                SockRef::from(&stream).set_tcp_keepalive(&keepalive)?;
                Ok(Either::Left(stream))
            }
            Host::Unix(folder) => UnixStream::connect(folder.join(format!(".s.PGSQL.{port}"))).await.map(Either::Right),
        }
    }

    /// The stream, and a handle that lets [`Self::sever`] reach it for as long as the handle lives.
    pub(super) async fn open(&self) -> io::Result<(Stream, Arc<Socket>)> {
        let stream = self.dial().await?;
        let handle = Arc::new(match &stream {
            Either::Left(tcp) => SockRef::from(tcp).try_clone()?,
            Either::Right(unix) => SockRef::from(unix).try_clone()?,
        });
        let mut sockets = self.sockets.lock();
        sockets.retain(|_, socket| socket.strong_count() > 0);
        sockets.insert(Arc::as_ptr(&handle) as usize, Arc::downgrade(&handle));
        Ok((stream, handle))
    }

    /// Breaks every connection, which wakes all who wait on a shard that hangs. So no statement needs a timer.
    pub fn sever(&self) {
        for socket in self.sockets.lock().drain().filter_map(|(_, socket)| socket.upgrade()) {
            socket.shutdown(Shutdown::Both).ok();
        }
    }

    /// Returns once the backend has been signalled, which the server shows by hanging up.
    pub async fn cancel(&self, key: BackendKey) {
        let request = async {
            let (mut stream, mut packet) = (self.dial().await?, BytesMut::new());
            postgres_protocol::message::frontend::cancel_request(key.pid, key.secret, &mut packet);
            stream.write_all(&packet).await?;
            stream.read_u8().await
        };
        tokio::time::timeout(self.timeout, request).await.ok();
    }

    pub fn unavailable(&self, cause: impl Display) -> SqlError {
        SqlError::new(SqlState::CONNECTION_FAILURE, format!("shard \"{}\" is unavailable", self.name()))
            .detail(cause.to_string())
            .hint("Try again when the shard is back. Keys on other shards still work.")
    }
}

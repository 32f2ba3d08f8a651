//! Lends a connection that has logged in to a client that expects to do the login itself: tokio-postgres, `pg_dump`
//! or `psql`. The client is greeted as by a server that trusts it, so it needs neither the URL's options nor a password.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::UnixStream;
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, NoTls};

use super::socket::{Handle, Stream};
use super::{Connection, Endpoint, Login};
use crate::error::Result;
use crate::wire::put;

/// Postgres's limit.
const LONGEST_STARTUP_MESSAGE: u32 = 10_000;

/// Until the greeting has been read, what is written is the client's start-up message, and is dropped.
struct LoggedIn {
    greeting: Bytes,
    stream: Stream,
    _handle: Arc<Handle>,
}

impl Endpoint {
    /// A connection for pgweave's own queries, with these settings beside the usual ones.
    pub async fn client(&self, login: &Login, settings: &[(&str, &str)]) -> Result<Client> {
        let this = self.this.upgrade().ok_or_else(|| self.unavailable("It is no longer in the shard map."))?;
        let stream = LoggedIn::new(Connection::open_at(&this, &self.address()?, login, settings, 0).await?);
        let mut config = tokio_postgres::Config::new();
        let started = config.user(&login.user).ssl_mode(SslMode::Disable).connect_raw(stream, NoTls).await;
        let (client, connection) = started.map_err(|error| self.unavailable(error))?;
        tokio::spawn(connection);
        Ok(client)
    }
}

impl Connection {
    /// Relays a program's session until either side hangs up.
    pub async fn serve_program(self, mut program: UnixStream) -> io::Result<()> {
        let length = program.read_u32().await?.clamp(4, LONGEST_STARTUP_MESSAGE);
        program.read_exact(&mut vec![0; length as usize - 4]).await?;
        let mut shard = LoggedIn::new(self);
        program.write_all(&std::mem::take(&mut shard.greeting)).await?;
        tokio::io::copy_bidirectional(&mut program, &mut shard).await.map(drop)
    }
}

impl LoggedIn {
    fn new(connection: Connection) -> Self {
        let mut greeting = Vec::new();
        put::raw(&mut greeting, b'R', &[0; 4]);
        connection.defaults.iter().for_each(|(name, value)| put::strings(&mut greeting, b'S', &[name, value]));
        put::raw(&mut greeting, b'K', &[connection.key.pid.to_be_bytes(), [0; 4]].concat());
        put::raw(&mut greeting, b'Z', b"I");
        let (stream, _handle) = connection.into_stream();
        Self { greeting: greeting.into(), stream, _handle }
    }
}

impl AsyncRead for LoggedIn {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.greeting.is_empty() {
            return Pin::new(&mut self.stream).poll_read(cx, buffer);
        }
        let count = self.greeting.len().min(buffer.remaining());
        buffer.put_slice(&self.greeting[..count]);
        self.greeting.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for LoggedIn {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        match self.greeting.is_empty() {
            true => Pin::new(&mut self.stream).poll_write(cx, bytes),
            false => Poll::Ready(Ok(bytes.len())),
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

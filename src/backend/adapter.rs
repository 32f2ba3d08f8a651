//! Hands a connection that has already logged in to a client that expects to log in itself: tokio-postgres, `pg_dump`
//! or `psql`. The client sees a server with `trust` authentication, so it needs neither the URL's options nor a
//! password.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::UnixStream;
use tokio::task::JoinHandle;
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, NoTls};

use super::socket::{Handle, Stream};
use super::{Connection, Endpoint};
use crate::error::{Result, SqlError, SqlState};
use crate::wire::put;

/// Postgres's `MAX_STARTUP_PACKET_LENGTH`.
const LONGEST_STARTUP_MESSAGE: u32 = 10_000;

/// A stream that first replays `greeting`, the messages of a successful login. Until the client has read the greeting,
/// whatever it writes is its start-up message, which is discarded.
struct LoggedIn {
    greeting: Bytes,
    stream: Stream,
    _handle: Arc<Handle>,
}

/// A tokio-postgres client with pgweave's own login, and the task that drives its socket.
pub async fn open_client(endpoint: &Arc<Endpoint>, lock_timeout: &str) -> Result<(Client, JoinHandle<()>)> {
    let (login, settings) = (endpoint.own_login(), [("lock_timeout", lock_timeout)]);
    let connection = Connection::open_at(endpoint, &endpoint.address()?, &login, &settings, 0).await?;
    let started = client_config().connect_raw(LoggedIn::new(connection), NoTls).await;
    let (client, driver) = started.map_err(|error| endpoint.unavailable(error))?;
    Ok((client, tokio::spawn(async { drop(driver.await) })))
}

/// A `tokio_postgres::Error` with this message. That type has no public constructor, so this replays a refused login.
pub async fn as_client_error(message: &str) -> tokio_postgres::Error {
    let mut refusal = Vec::new();
    put::report(&mut refusal, b'E', &SqlError::new(SqlState::CONNECTION_FAILURE, message));
    let server = tokio::io::join(&refusal[..], tokio::io::sink());
    client_config().connect_raw(server, NoTls).await.err().expect("the login is refused")
}

/// The start-up message that this produces never reaches a server.
fn client_config() -> tokio_postgres::Config {
    tokio_postgres::Config::new().user("pgweave").ssl_mode(SslMode::Disable).clone()
}

impl Connection {
    /// Relays between this connection and a program such as `pg_dump`, until either side disconnects.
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

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn a_failed_login_keeps_its_cause() {
        let error = super::as_client_error("It has no address.").await;
        assert_eq!(error.as_db_error().unwrap().message(), "It has no address.");
    }
}

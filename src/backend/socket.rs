//! A socket to one server, with or without TLS.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use socket2::{SockRef, Socket, TcpKeepalive};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use crate::config::Address;

pub type Stream = Either<Plain, Box<TlsStream<Plain>>>;
type Plain = Either<TcpStream, UnixStream>;

pub fn is_local(address: &Address) -> bool {
    address.host.starts_with('/')
}

/// Also a second handle, by which the socket can be shut down.
pub async fn dial(address: &Address, patience: Duration) -> io::Result<(Plain, Socket)> {
    let Address { host, ip, port } = address;
    if is_local(address) {
        let stream = UnixStream::connect(Path::new(host).join(format!(".s.PGSQL.{port}"))).await?;
        return SockRef::from(&stream).try_clone().map(|handle| (Either::Right(stream), handle));
    }
    let stream = TcpStream::connect((ip.map_or_else(|| host.clone(), |ip| ip.to_string()), *port)).await?;
    stream.set_nodelay(true)?;
    let handle = SockRef::from(&stream).try_clone()?;
    handle.set_tcp_keepalive(&TcpKeepalive::new().with_time(patience).with_interval(patience))?;
    Ok((Either::Left(stream), handle))
}

/// The stream stays plain if the server has no TLS.
pub async fn encrypt(mut plain: Plain, address: &Address, config: &Arc<ClientConfig>) -> io::Result<Stream> {
    let mut request = BytesMut::new();
    postgres_protocol::message::frontend::ssl_request(&mut request);
    plain.write_all(&request).await?;
    match plain.read_u8().await? {
        b'S' => {}
        b'N' => return Ok(Either::Left(plain)),
        _ => return Err(io::Error::other("the server gave no answer to a request for TLS")),
    }
    let name = ServerName::try_from(address.host.clone()).map_err(io::Error::other)?;
    Ok(Either::Right(Box::new(TlsConnector::from(config.clone()).connect(name, plain).await?)))
}

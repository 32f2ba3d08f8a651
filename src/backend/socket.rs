//! A socket to one server, with or without TLS.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::BytesMut;
use nix::unistd::{Uid, User};
use socket2::{SockRef, Socket, TcpKeepalive};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream, UnixStream, lookup_host};
use tokio_openssl::SslStream;
use tokio_util::either::Either;

use crate::config::{Address, ShardConfig, SocketOptions};

pub type Stream = Either<Plain, Box<SslStream<Plain>>>;
type Plain = Either<TcpStream, UnixStream>;

/// What other tasks need in order to close or cancel a connection that is in use.
pub struct Handle {
    /// A duplicate of the socket, for shutting it down.
    pub socket: Socket,
    /// The backend's process id and its whole secret, as a cancel request carries them.
    pub cancel_key: OnceLock<Vec<u8>>,
}

/// One of the socket addresses that an [`Address`] resolves to.
pub enum SocketTarget {
    Tcp(SocketAddr),
    Unix(String),
}

pub async fn resolve(address: &Address) -> io::Result<Vec<SocketTarget>> {
    let Address { host, ip, port } = address;
    Ok(match ip {
        Some(ip) => vec![SocketTarget::Tcp(SocketAddr::new(*ip, *port))],
        None if address.is_unix_socket() => {
            let folder = host.strip_prefix('@').map_or(host.clone(), |abstract_name| format!("\0{abstract_name}"));
            vec![SocketTarget::Unix(format!("{folder}/.s.PGSQL.{port}"))]
        }
        None => lookup_host((host.as_str(), *port)).await?.map(SocketTarget::Tcp).collect(),
    })
}

/// `time_limit` is the keepalive time and interval, unless the URL gives those.
pub async fn dial(
    target: &SocketTarget,
    options: &SocketOptions,
    time_limit: Duration,
) -> anyhow::Result<(Plain, Handle)> {
    let (socket, stream) = match target {
        SocketTarget::Unix(path) => {
            let stream = UnixStream::connect(path).await?;
            if let Some(wanted) = &options.requirepeer {
                let uid = Uid::from_raw(stream.peer_cred()?.uid());
                let account = User::from_uid(uid)?.map_or(uid.to_string(), |account| account.name);
                ensure!(account == *wanted, "It runs as \"{account}\", and requirepeer asks for \"{wanted}\".");
            }
            (SockRef::from(&stream).try_clone()?, Either::Right(stream))
        }
        SocketTarget::Tcp(address) => {
            let unconnected = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            let socket = SockRef::from(&unconnected).try_clone()?;
            tune(&socket, options, time_limit).context("cannot set the socket's keepalives or tcp_user_timeout")?;
            (socket, Either::Left(unconnected.connect(*address).await?))
        }
    };
    Ok((stream, Handle { socket, cancel_key: OnceLock::new() }))
}

fn tune(socket: &Socket, options: &SocketOptions, time_limit: Duration) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(options.tcp_user_timeout)?;
    if !options.keepalives {
        return Ok(());
    }
    // The kernel counts keepalive times in whole seconds.
    let usual = time_limit.max(Duration::from_secs(1));
    let time = |given: Option<Duration>| Some(given.unwrap_or(usual)).filter(|time| !time.is_zero());
    let keepalive = time(options.keepalives_idle).into_iter().fold(TcpKeepalive::new(), TcpKeepalive::with_time);
    let keepalive = time(options.keepalives_interval).into_iter().fold(keepalive, TcpKeepalive::with_interval);
    let count = options.keepalives_count.filter(|&count| count > 0);
    socket.set_tcp_keepalive(&count.into_iter().fold(keepalive, TcpKeepalive::with_retries))
}

/// A TLS handshake failure that libpq would have had too. Only this error lets `sslmode=prefer` fall back to plain
/// text: a dropped connection or an unusable certificate file does not.
#[derive(Debug)]
pub struct Rejected(String);

impl std::fmt::Display for Rejected {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// Negotiates TLS. Returns the plain stream if the server has no TLS.
pub async fn encrypt(mut plain: Plain, host: &str, config: &ShardConfig) -> anyhow::Result<Stream> {
    if !config.url.tls.is_direct {
        let mut request = BytesMut::new();
        postgres_protocol::message::frontend::ssl_request(&mut request);
        plain.write_all(&request).await?;
        match plain.read_u8().await? {
            b'S' => {}
            b'N' => return Ok(Either::Left(plain)),
            _ => bail!("the server gave no answer to a request for TLS"),
        }
    }
    let mut stream = Box::new(SslStream::new(config.tls.start(host)?, plain)?);
    if let Err(error) = Pin::new(&mut *stream).connect().await {
        let (verdict, first) = (stream.ssl().verify_result(), error.ssl_error().and_then(|all| all.errors().first()));
        match first.and_then(|first| first.reason()) {
            Some(reason @ "certificate verify failed") => bail!(Rejected(format!("{reason}: {verdict}"))),
            None | Some("unexpected eof while reading") => bail!("the connection was cut"),
            Some(reason) => bail!(Rejected(reason.into())),
        }
    }
    config.tls.verify(stream.ssl(), host)?;
    Ok(Either::Right(stream))
}

#[cfg(test)]
mod tests {
    use socket2::{Domain, Type};

    use super::*;

    #[test]
    fn keepalives_reach_the_socket() {
        let tuned = |options: &SocketOptions| {
            let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
            tune(&socket, options, Duration::from_secs(5)).map(|()| socket).unwrap()
        };
        let seconds = Duration::from_secs;
        let options = SocketOptions {
            keepalives: true,
            keepalives_idle: Some(seconds(31)),
            keepalives_count: Some(4),
            tcp_user_timeout: Some(seconds(9)),
            ..SocketOptions::default()
        };
        let socket = tuned(&options);
        assert!(socket.keepalive().unwrap() && !tuned(&SocketOptions::default()).keepalive().unwrap());
        assert_eq!(socket.tcp_keepalive_time().unwrap(), seconds(31));
        assert_eq!(socket.tcp_keepalive_interval().unwrap(), seconds(5));
        assert_eq!(socket.tcp_keepalive_retries().unwrap(), 4);
        #[cfg(target_os = "linux")]
        assert_eq!(socket.tcp_user_timeout().unwrap(), Some(seconds(9)));
    }
}

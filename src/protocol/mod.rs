//! Accepts clients, and speaks Postgres's protocol with them.

mod connection;
mod extended;
mod http;
mod input;
mod keys;
mod login;
mod startup;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use self::login::Door;
use crate::config::Config;
use crate::session::Service;

/// Beside the clients, this many connections may be logging in or sending a cancel request.
const LOBBY: usize = 1000;
/// After a failure to accept, such as running out of file descriptors.
const BACK_OFF: Duration = Duration::from_millis(50);

/// It serves until it is dropped.
pub struct Server {
    address: SocketAddr,
    door: Arc<Door>,
    _accepting: Vec<AbortOnDropHandle<()>>,
}

impl Server {
    pub async fn start(config: Config) -> anyhow::Result<Server> {
        let listener = bind(&config.listen).await?;
        let monitor = match &config.metrics {
            Some(address) => Some(bind(address).await?),
            None => None,
        };
        let door = Arc::new(Door::new(Box::pin(Service::open(config)).await?));
        let address = listener.local_addr()?;
        let mut accepting = vec![tokio::spawn(admit_clients(listener, door.clone()))];
        accepting.extend(monitor.map(|monitor| tokio::spawn(http::serve(monitor, door.clone()))));
        Ok(Server { address, door, _accepting: accepting.into_iter().map(AbortOnDropHandle::new).collect() })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// On an error, the old configuration stays.
    pub async fn reload(&self, mut config: Config) -> anyhow::Result<()> {
        for key in config.keep_fixed(&self.door.service.cluster.config()) {
            tracing::warn!("`{key}` keeps its value until a restart");
        }
        Box::pin(self.door.service.reload(config)).await?;
        self.door.change_keys();
        Ok(())
    }

    /// Admits no more clients, and waits until each has ended its transaction. Cancel requests are still heard.
    pub async fn drain(&self) {
        let patience = self.door.service.cluster.config().limits.shutdown_timeout;
        if tokio::time::timeout(patience, self.door.close()).await.is_err() {
            tracing::warn!("transactions are still open after limits.shutdown_timeout, and are rolled back");
        }
    }
}

async fn bind(address: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) => tracing::warn!("cannot accept a client: {error}"),
        }
        tokio::time::sleep(BACK_OFF).await;
    }
}

async fn admit_clients(listener: TcpListener, door: Arc<Door>) {
    let lobby = Arc::new(Semaphore::new(LOBBY));
    while let Ok(place) = lobby.clone().acquire_owned().await {
        let ((stream, address), door) = (accept(&listener).await, door.clone());
        tokio::spawn(async move {
            let client = Box::pin(door.admit(stream, address)).await;
            drop(place);
            if let Some(client) = client {
                client.session.offload().clone().drive(Box::pin(client.run())).await;
            }
        });
    }
}

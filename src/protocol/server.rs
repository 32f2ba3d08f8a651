//! The listening sockets, and the reload and shutdown of the proxy.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use super::http;
use super::login::{Acceptor, accept};
use crate::config::Config;
use crate::session::Service;

/// How many connections may be logging in or sending a cancel request, in addition to `limits.clients`.
const MAX_PENDING_LOGINS: usize = 1000;

/// The proxy. It accepts clients until it is dropped.
pub struct Server {
    address: SocketAddr,
    acceptor: Arc<Acceptor>,
    _accepting: Vec<AbortOnDropHandle<()>>,
}

impl Server {
    pub async fn start(config: Config) -> anyhow::Result<Server> {
        let listener = bind(&config.listen).await?;
        let monitor = match &config.metrics {
            Some(address) => Some(bind(address).await?),
            None => None,
        };
        let acceptor = Arc::new(Acceptor::new(Box::pin(Service::open(config)).await?));
        let address = listener.local_addr()?;
        let mut accepting = vec![tokio::spawn(admit_clients(listener, acceptor.clone()))];
        accepting.extend(monitor.map(|monitor| tokio::spawn(http::serve(monitor, acceptor.clone()))));
        Ok(Server { address, acceptor, _accepting: accepting.into_iter().map(AbortOnDropHandle::new).collect() })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Applies a new configuration. On an error, the old one stays in force.
    pub async fn reload(&self, mut config: Config) -> anyhow::Result<()> {
        for key in config.keep_fixed(&self.acceptor.service.cluster.config()) {
            tracing::warn!("`{key}` keeps its value until a restart");
        }
        Box::pin(self.acceptor.service.reload(config)).await?;
        self.acceptor.reload_keys();
        Ok(())
    }

    /// Refuses new clients, and waits until each session has ended its transaction. Cancel requests still work.
    pub async fn drain(&self) {
        let time_limit = self.acceptor.service.cluster.config().limits.shutdown_timeout;
        if tokio::time::timeout(time_limit, self.acceptor.close()).await.is_err() {
            tracing::warn!("transactions are still open after limits.shutdown_timeout, and are rolled back");
        }
    }
}

async fn bind(address: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

async fn admit_clients(listener: TcpListener, acceptor: Arc<Acceptor>) {
    let pending = Arc::new(Semaphore::new(MAX_PENDING_LOGINS));
    while let Ok(permit) = pending.clone().acquire_owned().await {
        let ((stream, address), acceptor) = (accept(&listener).await, acceptor.clone());
        tokio::spawn(async move {
            let client = Box::pin(acceptor.admit(stream, address)).await;
            drop(permit);
            if let Some(client) = client {
                client.session.offload().clone().drive(Box::pin(client.run())).await;
            }
        });
    }
}

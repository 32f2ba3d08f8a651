//! Accepts clients, and speaks Postgres's protocol with them.

mod extended;
mod login;
mod session;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use self::login::Door;
use crate::config::Config;
use crate::exec::Service;

/// Beside the clients, this many connections may be logging in or sending a cancel request.
const LOBBY: usize = 1000;
/// After a failure to accept, such as running out of file descriptors.
const BACK_OFF: Duration = Duration::from_millis(50);

pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    door: Arc<Door>,
}

impl Server {
    pub async fn start(config: Config) -> anyhow::Result<Server> {
        let listener =
            TcpListener::bind(&config.listen).await.with_context(|| format!("cannot listen on {}", config.listen))?;
        let door = Arc::new(Door::new(Box::pin(Service::open(config)).await?));
        Ok(Server { address: listener.local_addr()?, listener, door })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub async fn run(self, shutdown: impl Future<Output = ()>) {
        let lobby = Arc::new(Semaphore::new(LOBBY));
        let accepting = async {
            while let Ok(place) = lobby.clone().acquire_owned().await {
                match self.listener.accept().await {
                    Ok((stream, _)) => {
                        let door = self.door.clone();
                        tokio::spawn(async move {
                            let session = Box::pin(door.admit(stream)).await;
                            drop(place);
                            if let Some(session) = session {
                                session.run().await;
                            }
                        });
                    }
                    Err(error) => {
                        tracing::warn!("cannot accept a client: {error}");
                        tokio::time::sleep(BACK_OFF).await;
                    }
                }
            }
        };
        tokio::select! {
            () = accepting => {}
            () = shutdown => {}
        }
    }
}

//! `pgweave dev`: local shards and the proxy in one command.
//!
//! Invariant: however start-up or serving ends, the servers are stopped before their folder is unlocked or removed.

mod account;
mod folder;
mod postgres;

use std::{
    io::{self, Write},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener},
    path::PathBuf,
};

use futures_util::{StreamExt, future::join_all, stream};
use tokio::signal::unix::SignalKind;
use tokio_util::sync::CancellationToken;

use self::{
    folder::{APP, Folder},
    postgres::{LocalShard, Running},
};
use super::process;
use crate::{config::Config, inspect::programs::Programs, protocol::Server};

#[derive(clap::Args)]
pub struct DevOptions {
    /// How many Postgres servers to start [default: 4, or as many as DIR holds]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=64))]
    shards: Option<u16>,
    /// Where the proxy listens; port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = Config::DEFAULT_LISTEN)]
    listen: String,
    /// Keep the data in this folder for the next start; without it, the data is removed on exit
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
}

pub async fn run(options: DevOptions) -> anyhow::Result<()> {
    // SIGHUP stops the command too, so that a closed terminal leaves no servers behind.
    let stop = process::stop_on(&[&process::STOP_SIGNALS[..], &[SignalKind::hangup()]].concat())?;
    // The port is held until the proxy needs it, so that a bad address fails at once and no shard is given the same
    // port.
    let reserved = TcpListener::bind(&options.listen).map_err(|error| {
        anyhow::anyhow!("cannot listen on {}: {error}; choose another host and port with --listen", options.listen)
    })?;
    let programs = Programs::find(&["initdb", "postgres", "pg_ctl"]).await?;
    let folder = Folder::open(options.data.as_deref(), options.shards)?;
    let shards: Vec<_> = folder.shard_names().map(|name| LocalShard::new(&programs, &folder, name)).collect();

    tracing::info!("starting {} Postgres servers in {}", shards.len(), folder.path().display());
    prepare(&shards, &stop).await?;
    let mut running = Vec::new();
    let outcome = async {
        let started = stop.run_until_cancelled(start(&folder, &shards, &mut running, reserved, &options.listen)).await;
        if let Some(server) = started.transpose()? {
            tracing::info!("ready; press Ctrl-C to stop");
            writeln!(io::stdout(), "{}", url(server.address(), folder.app_password()))?;
            stop.cancelled().await;
        }
        Ok(())
    }
    .await;
    join_all(running.into_iter().map(Running::stop)).await;
    outcome
}

/// Prepares the shards' data directories. A step that has begun always finishes, since killing initdb would leave its
/// children writing to the folder.
async fn prepare(shards: &[LocalShard<'_>], stop: &CancellationToken) -> anyhow::Result<()> {
    let steps = stream::iter(shards).take_until(stop.cancelled()).map(LocalShard::prepare);
    steps.buffer_unordered(4).collect::<Vec<_>>().await.into_iter().collect()
}

/// Safe to cancel: each server is in `running` from the moment it exists.
async fn start(
    folder: &Folder,
    shards: &[LocalShard<'_>],
    running: &mut Vec<Running>,
    reserved: TcpListener,
    listen: &str,
) -> anyhow::Result<Server> {
    let ports = free_ports(shards.len())?;
    for (shard, &port) in shards.iter().zip(&ports) {
        running.push(shard.start(port)?);
    }
    for (shard, server) in shards.iter().zip(running) {
        shard.set_up(server).await?;
    }
    // `Config::parse` ignores libpq's environment variables, which could keep the proxy from reaching these shards.
    let path = folder.write_config(listen, &ports)?;
    let config = Config::parse(&std::fs::read_to_string(&path)?, &path)?;
    drop(reserved);
    Server::start(config).await
}

fn free_ports(count: usize) -> io::Result<Vec<u16>> {
    let listeners = (0..count).map(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).collect::<io::Result<Vec<_>>>()?;
    listeners.iter().map(|listener| Ok(listener.local_addr()?.port())).collect()
}

fn url(mut address: SocketAddr, password: &str) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    format!("postgresql://{APP}:{password}@{address}/{APP}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_url_names_an_address_that_can_be_reached() {
        assert_eq!(url("0.0.0.0:7".parse().unwrap(), "pw"), "postgresql://app:pw@127.0.0.1:7/app");
        assert_eq!(url("[::]:7".parse().unwrap(), "pw"), "postgresql://app:pw@[::1]:7/app");
    }
}

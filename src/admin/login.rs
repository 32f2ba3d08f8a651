//! A connection for a command's own queries.

use std::time::Duration;

use anyhow::anyhow;
use tokio_postgres::{Client, NoTls};

/// `patience` covers the whole login, so a server that accepts and then says nothing fails too.
pub async fn connect(login: &tokio_postgres::Config, patience: Duration) -> anyhow::Result<Client> {
    let attempt = tokio::time::timeout(patience, login.connect(NoTls)).await;
    let (client, connection) =
        attempt.map_err(|_| anyhow!("no answer within {}", humantime::format_duration(patience)))??;
    tokio::spawn(connection);
    Ok(client)
}

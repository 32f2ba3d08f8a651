//! Finds out which of a shard's servers is its primary. Promoting a standby is left to whatever manages the servers.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, timeout_at};

use super::endpoint::Primary;
use super::{Connection, Endpoint};
use crate::config::Address;
use crate::error::Result;

/// After one server has answered as the primary, how long to wait for another that also claims to be.
const OTHER_PRIMARY_WAIT: Duration = Duration::from_millis(500);
const TIMELINE: &str = "SELECT pg_catalog.substr(pg_catalog.pg_walfile_name(pg_catalog.pg_current_wal_lsn()), 1, 8) \
                        WHERE NOT pg_catalog.pg_is_in_recovery()";

impl Endpoint {
    /// Of two primaries, the one on the later timeline wins. A server on an older timeline than one already seen is
    /// never used.
    pub async fn find_primary(self: &Arc<Self>) -> Result<()> {
        let (config, known) = (self.config(), self.primary.lock().clone());
        if config.url.addresses.len() < 2 {
            return Ok(());
        }
        let ask = |address| async move { (address, self.timeline(address).await) };
        let mut asked = FuturesUnordered::from_iter(config.url.addresses.iter().map(ask));
        let (mut deadline, mut primaries, mut others) =
            (Instant::now() + self.timeout.max(self.connect_timeout()), Vec::new(), Vec::new());
        while let Ok(Some((address, answer))) = timeout_at(deadline, asked.next()).await {
            match answer {
                Ok(Some(timeline)) if timeline >= known.timeline => {
                    primaries.push((timeline, address));
                    deadline = deadline.min(Instant::now() + OTHER_PRIMARY_WAIT);
                }
                Ok(Some(_)) => others.push(format!("{address} has been replaced")),
                Ok(None) => others.push(format!("{address} is a standby")),
                Err(error) => others.push(format!("{address}: {}", error.cause().trim_end_matches('.'))),
            }
        }
        primaries.sort_by_key(|&(timeline, _)| timeline);
        let (timeline, address) = match primaries[..] {
            [] => return Err(self.unavailable(format!("None of its servers is the primary ({}).", others.join("; ")))),
            [.., (lower, one), (higher, other)] if lower == higher && !self.is_one_server(one, other).await => {
                return Err(self.unavailable(format!("Both {one} and {other} are primaries. Stop one of them.")));
            }
            [.., last] => last,
        };
        *self.primary.lock() = Primary { address: Some(address.clone()), timeline };
        if known.address.as_ref() != Some(address) {
            tracing::info!(shard = self.name(), "the primary is {address}");
            self.close_all();
        }
        Ok(())
    }

    async fn timeline(self: &Arc<Self>, address: &Address) -> Result<Option<u32>> {
        Ok(self.value(address, TIMELINE).await?.and_then(|text| u32::from_str_radix(&text, 16).ok()))
    }

    /// Whether two addresses lead to the same server, judged by its start time.
    async fn is_one_server(self: &Arc<Self>, one: &Address, other: &Address) -> bool {
        let started = "SELECT EXTRACT(epoch FROM pg_catalog.pg_postmaster_start_time())";
        let both = async { (self.value(one, started).await, self.value(other, started).await) };
        tokio::time::timeout(self.timeout, both).await.is_ok_and(|(one, other)| one.is_ok() && one == other)
    }

    async fn value(self: &Arc<Self>, address: &Address, sql: &str) -> Result<Option<String>> {
        let mut connection = Connection::open_at(self, address, &self.own_login(), &[], 0).await?;
        connection.query(sql);
        Ok(connection.rows().await?.first().and_then(|row| row.text(0)).map(String::from))
    }
}

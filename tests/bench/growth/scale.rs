//! Scale-out, simulated: each shard has two connections, and each statement sleeps.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use super::cluster::{cluster, drive, fill};
use crate::ratios::Ratios;
use crate::support::Proxy;

const CAP: &str = "[pool]\nsize = 2";
const SLEEP: &str = "RETURNING pg_sleep(0.01)";
const CLIENTS: usize = 200;
const TIME: Duration = Duration::from_secs(5);
const ROWS: u64 = 100_000;

/// Milliseconds for each statement, of all clients together.
fn pace(proxy: &Proxy, sql: impl Fn() -> String + Sync) -> f64 {
    TIME.as_secs_f64() * 1000.0 / drive(&proxy.login, CLIENTS, TIME, |client| drop(client.ok(&sql()))).len() as f64
}

pub fn run() -> bool {
    let mut ratios = Ratios::start("Capped shards, in ms for each transaction", ["baseline", "spread"]);
    let sizes = [1, 8].map(|shards| cluster(shards, CAP));
    sizes.iter().for_each(|proxy| fill(&mut proxy.client(), "t", ROWS));
    let update = || format!("UPDATE t SET v = 'new' WHERE k = {} {SLEEP}", rand::random_range(1..=ROWS));
    ratios.measure("eight shards, beside one", Some(1.0 / 7.0), 1, |_| {
        sizes.each_ref().map(|proxy| pace(proxy, update)).into()
    });

    let (proxy, clock) = (cluster(4, CAP), AtomicI64::new(1_800_000_000));
    proxy.client().ok("CREATE TABLE ranged (at timestamptz, PRIMARY KEY (at ASC)) \
                           SPLIT AT VALUES (('2024-01-01'), ('2025-01-01'), ('2026-01-01'));
                       CREATE TABLE hashed (at timestamptz, PRIMARY KEY (at) USING HASH)");
    let insert = |table| {
        let at = jiff::Timestamp::from_second(clock.fetch_add(1, Relaxed)).unwrap();
        format!("INSERT INTO {table} VALUES ('{at}') {SLEEP}")
    };
    ratios.measure("rising times: hash, beside range", Some(1.0 / 3.5), 1, |_| {
        ["ranged", "hashed"].map(|table| pace(&proxy, || insert(table))).into()
    });
    ratios.all_met()
}

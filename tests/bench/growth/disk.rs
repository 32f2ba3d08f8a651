//! A transaction on two shards, with `fsync` on.

use std::time::Duration;

use super::cluster::{cluster_on, drive};
use crate::ratios::Ratios;
use crate::support::{APP, Login, Server};

const ROWS: u64 = 1000;
const TIME: Duration = Duration::from_secs(3);

pub fn run() -> bool {
    let servers = [0, 1, 2].map(|number| Server::private(number, "fsync = on\nfull_page_writes = on"));
    let (proxy, plain) = (cluster_on(&servers[..2], ""), servers[2].login(APP, "plain"));
    servers[2].create_database("plain");
    for login in [&plain, &proxy.login] {
        login.client().ok(&format!(
            "CREATE TABLE t AS SELECT k, 0 AS v FROM generate_series(1, {ROWS}) k; ALTER TABLE t ADD PRIMARY KEY (k)"
        ));
    }
    let mut client = proxy.client();
    client.ok("SELECT create_distributed_table('t', 'k')");
    let mut keys = |test| {
        client.lines(&format!("SELECT k FROM generate_series(1, {ROWS}) k WHERE pgweave.shard_of('t', k::text) {test} pgweave.shard_of('t', '1')"))
    };
    let sides = [keys("="), keys("<>")];
    let pace = |login: &Login, clients| {
        let turns = drive(login, clients, TIME, |client| {
            client.ok("BEGIN");
            for keys in &sides {
                client.ok(&format!("UPDATE t SET v = v + 1 WHERE k = {}", keys[rand::random_range(0..keys.len())]));
            }
            client.ok("COMMIT");
        });
        TIME.as_secs_f64() * 1000.0 / turns.len() as f64
    };
    let mut ratios = Ratios::start("Two shards with fsync on, in ms for each transaction", ["Postgres", "pgweave"]);
    for (label, clients) in [("one client", 1), ("16 clients", 16)] {
        ratios.measure(label, None, 3, |_| (pace(&plain, clients), pace(&proxy.login, clients)));
    }
    ratios.all_met()
}

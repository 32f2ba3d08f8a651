//! Short statements beside PgBouncer, and long ones beside one Postgres.

mod bulk;
mod pooler;

use crate::load::copy;
use crate::support::{APP, SHARDS, Server, Site};

const ROWS: u64 = 1_000_000;
const COLUMNS: &str = "card int8, shop int NOT NULL, points int8 NOT NULL, issued timestamptz NOT NULL, holder text";

/// Whether every target was met.
pub fn run() -> bool {
    let site = Site::new();
    let (mut oracle, mut client) = (site.oracle(), site.client());
    let rows = String::from_iter((1..=ROWS).map(|card| {
        let issued = jiff::Timestamp::from_second(1_600_000_000 + card as i64).unwrap();
        format!("{card}\t{}\t{}\t{issued}\tholder {card}\n", card % 64, card % 999)
    }));
    for client in [&mut oracle, &mut client] {
        client.ok(&format!(
            "CREATE TABLE cards ({COLUMNS}, PRIMARY KEY (card)); CREATE INDEX ON cards (issued); CREATE TABLE history ({COLUMNS})"
        ));
    }
    client.ok("SELECT pgweave.distribute_by('card')");
    for client in [&mut oracle, &mut client] {
        copy(client, "COPY cards FROM STDIN", &rows);
        client.ok("VACUUM ANALYZE cards");
    }
    let sides = [Server::shared(SHARDS).login(APP, &site.database), site.login()];
    bulk::run(&site, &sides, &rows) & pooler::run(&sides, &site.database)
}

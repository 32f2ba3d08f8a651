//! Short statements beside PgBouncer, and long ones beside one Postgres.

mod bulk;
mod pooler;

use crate::pgbench::{cards, create_tables};
use crate::support::{APP, SHARDS, Server, Site};

const ROWS: u64 = 1_000_000;

/// Whether every target was met.
pub fn run() -> bool {
    let site = Site::new();
    let rows = cards(ROWS);
    create_tables(&mut site.oracle(), &rows, false);
    create_tables(&mut site.client(), &rows, true);
    let sides = [Server::shared(SHARDS).login(APP, &site.database), site.login()];
    bulk::run(&site, &sides, &rows) & pooler::run(&sides, &site.database)
}

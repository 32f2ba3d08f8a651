//! Statements that read or write every row.

use std::thread::scope;

use crate::load::{copy, discard};
use crate::ratios::Ratios;
use crate::support::{Client, Login, SHARDS, Site};
use crate::timing::timed;

const RUNS: u32 = 7;
const GROUPS: &str = "SELECT shop, count(*), avg(points) FROM cards GROUP BY shop";

/// `sides` are plain Postgres and pgweave.
pub fn run(site: &Site, sides: &[Login; 2], rows: &str) -> bool {
    let mut ratios = Ratios::start("A million rows, in ms", ["baseline", "pgweave"]);
    let mut clients = sides.each_ref().map(Login::client);
    let read = |client: &mut Client, sql| timed(|| discard(client, sql)).1;

    ratios.measure("GROUP BY", None, RUNS, |_| clients.each_mut().map(|client| read(client, GROUPS)).into());
    let mut shards = Vec::from_iter((0..SHARDS).map(|shard| site.shard(shard)));
    ratios.measure("GROUP BY, beside the shards alone", Some(1.05), RUNS, |_| {
        let directly =
            || scope(|scope| shards.iter_mut().for_each(|shard| drop(scope.spawn(|| discard(shard, GROUPS)))));
        (timed(directly).1, read(&mut clients[1], GROUPS))
    });
    ratios.measure("ordered scan", Some(1.0 / 0.9), RUNS, |_| {
        clients.each_mut().map(|client| read(client, "SELECT card, points, holder FROM cards ORDER BY card")).into()
    });
    ratios.measure("COPY FROM", Some(1.0), RUNS, |_| {
        let load = |client: &mut Client| {
            client.ok("TRUNCATE history");
            timed(|| copy(client, "COPY history FROM STDIN", rows)).1
        };
        clients.each_mut().map(load).into()
    });
    ratios.all_met()
}

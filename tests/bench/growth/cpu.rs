//! The proxy's processor time for one read of one row.

use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::cluster::{cluster, fill};
use crate::ratios::Ratios;
use crate::support::{Process, Proxy, eventually, fresh_path, program};

const ROWS: u64 = 1000;
const TABLES: usize = 1000;
const UNBATCHED: &str = "[pool]\nbatch_size = 1";

/// Microseconds, once the clients have logged in and the pools are warm.
fn cost(proxy: &mut Proxy, tables: usize, clients: usize) -> f64 {
    let (script, mut watcher) = (fresh_path("script"), proxy.client());
    let text = format!("\\set n random(1, {tables})\n\\set k random(1, {ROWS})\nSELECT v FROM t:n WHERE k = :k;");
    std::fs::write(&script, text).unwrap();
    let mut pgbench = program("pgbench", &proxy.login, "");
    let _load =
        Process::spawn(pgbench.args(["-n", "-T100", &format!("-c{clients}"), "-f"]).arg(script), Signal::SIGKILL);
    let mut calls =
        || watcher.number("SELECT coalesce(sum(calls), 0) FROM pgweave.statements WHERE statement ~ '^SELECT v'");
    let at_rest = calls();
    eventually("the load has begun", || calls() > at_rest);
    sleep(Duration::from_secs(1));
    let (first, before) = (calls(), proxy.process().cpu_time());
    sleep(Duration::from_secs(2));
    (proxy.process().cpu_time() - before).as_secs_f64() * 1e6 / (calls() - first) as f64
}

pub fn run() -> bool {
    let mut ratios =
        Ratios::start("A read of one row, beside 4 shards, 1 table and 16 clients", ["baseline µs", "µs of CPU"]);
    let filled = |shards, toml| {
        let proxy = cluster(shards, toml);
        fill(&mut proxy.client(), "t1", ROWS);
        proxy
    };
    let mut base = filled(4, "");
    ratios.measure("1,000 clients", Some(1.2), 3, |_| (cost(&mut base, 1, 16), cost(&mut base, 1, 1000)));
    let mut other = filled(32, "");
    ratios.measure("32 shards", Some(1.2), 3, |_| (cost(&mut base, 1, 16), cost(&mut other, 1, 16)));

    // Sixteen clients seldom meet on one of 32 shards, so batches help only the baseline.
    let mut few = filled(4, UNBATCHED);
    other = filled(32, UNBATCHED);
    ratios.measure("32 shards, neither side in batches", Some(1.2), 3, |_| {
        (cost(&mut few, 1, 16), cost(&mut other, 1, 16))
    });
    drop(few);

    other = filled(4, "");
    let mut client = other.client();
    for first in (2..=TABLES).step_by(100) {
        let create = |n| format!("CREATE TABLE t{n} (k int PRIMARY KEY, v text);");
        // The schema is read back after each statement, so one makes many tables.
        client.ok(&format!("DO $$ BEGIN {} END $$", String::from_iter((first..=TABLES.min(first + 99)).map(create))));
    }
    client.ok("SELECT pgweave.distribute_by('k')");
    (2..=TABLES).for_each(|n| drop(client.ok(&format!("INSERT INTO t{n} TABLE t1"))));
    ratios
        .measure("1,000 tables, one of them read", Some(1.2), 3, |_| (cost(&mut base, 1, 16), cost(&mut other, 1, 16)));
    ratios.measure("1,000 tables, all of them read", Some(1.2), 3, |_| {
        (cost(&mut base, 1, 16), cost(&mut other, TABLES, 16))
    });
    ratios.all_met()
}

//! Ten times the tables.

use super::cluster::{cluster, fill};
use crate::ratios::Ratios;
use crate::timing::timed;

const TABLES: [usize; 2] = [100, 1000];
const MOST_MEMORY: f64 = 500e6;

pub fn run() -> bool {
    let mut ratios = Ratios::start("Ten times the tables, in ms", ["100", "1,000"]);
    let start = |tables: usize| {
        let proxy = cluster(4, "");
        let table = |n| format!("CREATE TABLE t{n} (id bigserial PRIMARY KEY, account bigint NOT NULL, note text) ");
        let mut client = proxy.client();
        fill(&mut client, "items", 100);
        client.ok(&format!("CREATE SCHEMA app {}", String::from_iter((0..tables).map(table))));
        client.ok("SET search_path = app, public");
        (proxy, client)
    };
    let mut sites = TABLES.map(start);
    let mut on_both = |sql: &str| sites.each_mut().map(|(_, client)| timed(|| client.ok(sql)).1).into();

    ratios.measure("ALTER TABLE beside local tables", Some(2.0), 15, |n| {
        on_both(&format!("ALTER TABLE items ADD a{n} int"))
    });
    let times = on_both("SELECT pgweave.distribute_by('account')");
    ratios.measure("distribute_by", Some(12.0), 1, |_| times);
    ratios.measure("ALTER TABLE beside distributed ones", Some(2.0), 15, |n| {
        on_both(&format!("ALTER TABLE items ADD b{n} int"))
    });

    let peak = sites[1].0.process().peak_memory() as f64;
    println!("The proxy's peak memory is {:.0} MB; the target is under {:.0} MB.", peak / 1e6, MOST_MEMORY / 1e6);
    ratios.all_met() && peak < MOST_MEMORY
}

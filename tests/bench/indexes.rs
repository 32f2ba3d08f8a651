//! What a global index costs, beside the same work by distribution key or on a table without one.
//!
//! Both sides go through the proxy, from one client, as prepared statements. The table without a global index has a
//! local index on the same columns, so the difference is pgweave's alone.

use clap::value_parser;

use crate::load::copy;
use crate::ratios::Ratios;
use crate::support::{Answer, Client, Message, Site};
use crate::timing::timed;

const TENANTS: u64 = 1000;
const BY_KEY: &str = "WHERE tenant_id = $1 AND id = $2";

#[derive(clap::Args)]
pub struct Options {
    /// Rows in each table, and in each COPY
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u64).range(1..))]
    rows: u64,
    /// Statements of each kind in a run
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u64).range(1..))]
    statements: u64,
    /// Timed runs, after one to warm up
    #[arg(long, default_value_t = 7, value_parser = value_parser!(u32).range(1..))]
    runs: u32,
}

/// A statement, and the fields of [`account`] that are its parameters.
struct Statement(String, &'static [usize]);

/// Whether every target was met.
pub fn run(options: &Options) -> bool {
    let site = Site::new();
    let mut client = site.client();
    for (table, kind) in [("unindexed", "INDEX"), ("indexed", "UNIQUE INDEX")] {
        client.ok(&format!(
            "CREATE TABLE {table} (tenant_id int, id bigint, email text, name text, balance bigint, \
             PRIMARY KEY (tenant_id, id))"
        ));
        client.ok(&format!("SELECT create_distributed_table('{table}', 'tenant_id')"));
        client.ok(&format!("CREATE {kind} ON {table} (email) INCLUDE (name)"));
    }
    let Options { rows, statements, runs } = *options;
    let title = format!("Global indexes on {rows} rows: the median of {runs} runs after a warm-up");
    let mut ratios = Ratios::start(&title, ["baseline ms", "indexed ms"]);

    let text: String = (0..rows).map(|id| account(id).join("\t") + "\n").collect();
    ratios.measure("COPY", Some(4.0), runs, |_| {
        let load = |table| {
            client.ok(&format!("TRUNCATE {table}"));
            timed(|| copy(&mut client, &format!("COPY {table} FROM STDIN"), &text)).1
        };
        ["unindexed", "indexed"].map(load).into()
    });
    client.ok("VACUUM ANALYZE");

    let lookups = |list: &str| {
        let by_key = Statement(format!("SELECT {list} FROM indexed {BY_KEY}"), &[0, 1]);
        [by_key, Statement(format!("SELECT {list} FROM indexed WHERE email = $1"), &[2])]
    };
    let updates = |set: &str, fields| {
        let update = |table| format!("UPDATE {table} SET {set}balance = balance + 1 {BY_KEY}");
        ["unindexed", "indexed"].map(|table| Statement(update(table), fields))
    };
    for (label, target, pair) in [
        ("lookup by global key", Some(2.2), lookups("*")),
        ("lookup that the index covers", Some(1.2), lookups("email, name")),
        ("UPDATE of no indexed column", Some(1.2), updates("", &[0, 1])),
        ("UPDATE to the same indexed values", None, updates("email = $3, name = $4, ", &[0, 1, 2, 3])),
    ] {
        let mut client = site.client();
        let names = ["baseline", "measured"];
        for (name, Statement(sql, _)) in names.iter().zip(&pair) {
            client.exchange(&[Message::parse(name, sql, &[])]).ok();
        }
        ratios.measure(label, target, runs, |run| {
            let mut totals = [0.0; 2];
            for number in 0..statements {
                let row = account((u64::from(run) * statements + number) * 7919 % rows);
                // Each goes first in turn, since the first warms the caches for the second.
                let [first, second] = [number as usize % 2, 1 - number as usize % 2].map(|side| {
                    let values: Vec<_> = pair[side].1.iter().map(|&field| row[field].as_str()).collect();
                    let (answer, milliseconds) = timed(|| execute(&mut client, names[side], &values));
                    totals[side] += milliseconds;
                    answer
                });
                assert!(first.tags[0].ends_with(" 1"), "{label}: {:?}", first.tags);
                assert_eq!((first.tags, first.rows), (second.tags, second.rows), "{label}");
            }
            totals.map(|total| total / statements as f64).into()
        });
    }
    assert_eq!(client.number("SELECT count(*) FROM pgweave.check_indexes()"), 0);
    ratios.all_met()
}

fn account(id: u64) -> [String; 5] {
    [(id % TENANTS).to_string(), id.to_string(), format!("user{id}@example.com"), format!("User {id}"), "0".to_owned()]
}

fn execute(client: &mut Client, statement: &str, values: &[&str]) -> Answer {
    client.exchange(&[Message::bind("", statement, values), Message::execute("", 0)]).ok()
}

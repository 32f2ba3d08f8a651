//! More clients than connections: all wait their turn, and none fails.

use std::sync::Barrier;
use std::thread;

use super::bank::*;
use crate::support::{Options, SHARDS, Site, eventually, key_on, needs_pgweave};

fn with_pool(settings: &str) -> Options {
    Options { toml: format!("[pool]\n{settings}"), ..Options::default() }
}

#[test]
fn transactions_that_cross_the_shards_in_any_order_all_commit() {
    let site = Site::with(with_pool("size = 2"));
    site.client().ok("CREATE TABLE visits (place int, client int); SELECT create_distributed_table('visits', 'place')");
    let start = Barrier::new(16);
    thread::scope(|scope| {
        for number in 0..16 {
            let (mut client, start) = (site.client(), &start);
            scope.spawn(move || {
                start.wait();
                client.ok("BEGIN");
                for step in 0..SHARDS {
                    let place = key_on((number + step * (1 + number % 2 * 2)) % SHARDS);
                    client.ok(&format!("INSERT INTO visits VALUES ({place}, {number}); SELECT pg_sleep(0.02)"));
                }
                client.ok("COMMIT");
            });
        }
    });
    assert_eq!(site.client().number("SELECT count(*) FROM visits"), 64);
}

#[test]
fn a_transaction_gets_a_connection_from_a_pool_that_waits_for_it() {
    let bank = Bank::new(with_pool("size = 1"));
    let (mut first, mut second) = (bank.client(), bank.client());
    first.ok(&format!("BEGIN; {}", add(1, -1)));
    second.ok(&format!("BEGIN; {}", balance(2)));
    second.start(&add(1, 0));
    first.ok(&add(2, 1));
    first.ok("COMMIT");
    second.answer().ok();
    second.ok("COMMIT");
    assert_eq!(first.number(SUM), TOTAL);
}

#[test]
fn sessions_that_hold_or_await_advisory_locks_leave_the_pool_to_others() {
    let bank = Bank::new(with_pool("size = 1"));
    let mut workers = [(); 3].map(|()| bank.client());
    workers[0].ok("SELECT pg_advisory_lock(1)");
    workers[1].ok("SELECT pg_advisory_lock(2)");
    workers[2].start("SELECT pg_advisory_lock(1)");
    eventually("the third worker waits", || bank.backends_waiting_for("advisory") == 1);
    assert_eq!(bank.client().number(&balance(0)), 100);
    workers[0].ok("SELECT pg_advisory_unlock(1)");
    workers[2].answer().ok();
}

#[test]
fn a_deadlock_through_a_sessions_advisory_lock_is_found() {
    let bank = Bank::new(Options::default());
    let (mut holder, mut writer) = (bank.client(), bank.client());
    holder.ok("SELECT pg_advisory_lock(1)");
    writer.ok(&format!("BEGIN; {}", add(1, 1)));
    writer.start("SELECT pg_advisory_xact_lock(1)");
    let first = holder.query(&add(1, 1));
    holder.ok("SELECT pg_advisory_unlock(1)");
    assert_eq!(Vec::from_iter([first.code(), writer.answer().code()].into_iter().flatten()), ["40P01"]);
}

#[test]
fn a_long_transactions_statements_cost_no_more_than_its_first() {
    needs_pgweave!();
    let site = Site::new();
    let mut client = site.client();
    client.ok("CREATE TABLE parts (kit int, code int UNIQUE); CREATE TABLE sizes (id int PRIMARY KEY)");
    client.ok("SELECT create_distributed_table('parts', 'kit'), create_reference_table('sizes')");
    let pages = "SELECT coalesce(sum(shared_blks_hit + shared_blks_read), 0) FROM pg_stat_statements \
                 WHERE userid = 'app'::regrole AND dbid = (SELECT oid FROM pg_database WHERE datname = '";
    let pages = format!("{pages}{}')", site.database);
    let total = || site.servers.iter().map(|server| server.admin("postgres").number(&pages)).sum::<i64>();
    client.ok("BEGIN");
    let mut cost_of = |codes: std::ops::Range<i32>| {
        let before = total();
        for code in codes {
            let write = format!(
                "INSERT INTO parts SELECT 1, generate_series({code}00, {code}09); INSERT INTO sizes SELECT generate_series({code}00, {code}09)"
            );
            client.ok(&write);
        }
        total() - before
    };
    let costs = [1..20, 20..30, 30..190, 190..200].map(&mut cost_of);
    assert!(costs[3] < costs[1] * 3 / 2, "{costs:?}");
}

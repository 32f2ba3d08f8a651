//! Shards that are down or hang, and clients that vanish.

use super::bank::*;
use crate::support::{Client, Health, Options, SHARDS, eventually, needs_pgweave};

#[track_caller]
fn assert_only_missing(client: &mut Client, missing: usize) {
    for sql in [&balance(missing), SUM, "SELECT id FROM accounts ORDER BY id", "UPDATE accounts SET balance = 0"] {
        assert_unavailable(&client.query(sql), missing);
    }
    let others: Vec<_> = (0..SHARDS).filter(|&shard| shard != missing).collect();
    for sql in ["BEGIN", &add(others[0], -2), &add(others[1], 1), &add(others[2], 1), "COMMIT"] {
        client.ok(sql);
    }
}

#[track_caller]
fn assert_comes_back(client: &mut Client) {
    eventually("the shard is used again", || client.query(SUM).error.is_none());
    assert_eq!(client.number(SUM), TOTAL);
}

#[test]
fn with_any_one_shard_down_the_others_keys_work() {
    needs_pgweave!();
    let mut bank = Bank::with_relays(0, "");
    for missing in [0, 2] {
        let mut early = bank.client();
        bank.relays[missing].set(Health::Down);
        assert_only_missing(&mut early, missing);
        assert_only_missing(&mut bank.client(), missing);
        assert_unavailable(&early.query("CREATE TABLE later ()"), missing);

        bank.restart(0);
        let mut client = bank.client();
        assert_only_missing(&mut client, missing);
        bank.relays[missing].set(Health::Up);
        assert_comes_back(&mut client);
        assert_eq!(bank.on_each_shard("SELECT to_regclass('later')"), [["NULL"]; SHARDS]);
    }
}

#[test]
fn a_shard_that_hangs_is_timed_out() {
    needs_pgweave!();
    let bank = Bank::with_relays(0, IMPATIENT);
    let mut client = bank.client();
    client.ok(SUM);
    bank.relays[2].set(Health::Hanging);
    assert_only_missing(&mut client, 2);
    bank.relays[2].set(Health::Up);
    assert_comes_back(&mut client);
}

#[test]
fn a_shard_that_restarts_is_used_again() {
    needs_pgweave!();
    let bank = Bank::new(Options { private: vec![0], ..Options::default() });
    let (mut client, mut open) = (bank.client(), bank.client());
    open.ok("BEGIN");
    open.ok(&add(1, -7));
    open.ok(&add(0, 7));
    bank.servers[0].crash();
    assert_unavailable(&client.query(&balance(0)), 0);

    let mut repeatable = bank.client();
    repeatable.ok("BEGIN ISOLATION LEVEL REPEATABLE READ");
    repeatable.ok(&balance(2));
    bank.servers[0].start();
    assert_comes_back(&mut client);
    assert_unavailable(&repeatable.query(&balance(0)), 0);
    assert_eq!(told(&open.query("COMMIT")), Some(false), "the crash took half of this transaction");
    assert_eq!(client.number(&balance(1)), 100);
}

#[test]
fn a_client_that_vanishes_has_its_work_cancelled_and_its_locks_freed() {
    needs_pgweave!();
    let mut bank = Bank::new(Options::default());
    drop(bank.open_transfer());
    bank.assert_ends(false);

    for sql in ["SELECT pg_sleep(600) FROM accounts".into(), balance(PARTICIPANT).replace("balance", "pg_sleep(600)")] {
        let mut client = bank.open_transfer();
        client.start(&sql);
        eventually("the statement runs", || bank.backends_waiting_for("PgSleep") > 0);
        drop(client);
        eventually("the shards stop", || bank.backends_waiting_for("PgSleep") == 0);
        bank.assert_ends(false);
    }
}

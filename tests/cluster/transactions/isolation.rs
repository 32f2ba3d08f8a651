//! Isolation levels and row locks, as clients taking turns.

use super::bank::*;
use crate::support::{Options, eventually, needs_pgweave};

#[test]
fn repeatable_read_has_one_snapshot_over_all_shards() {
    let bank = Bank::new(Options::default());
    let (mut repeatable, mut committed) = (bank.client(), bank.client());
    repeatable.ok("BEGIN ISOLATION LEVEL REPEATABLE READ");
    committed.ok("BEGIN");
    bank.client().ok(&add(0, 5));
    assert_eq!(repeatable.number(&balance(0)), 105, "the first statement takes the snapshot");
    assert_eq!(committed.number(&balance(PARTICIPANT)), 100);

    bank.open_transfer().ok("COMMIT");
    assert_eq!(committed.number(&balance(PARTICIPANT)), 101);
    assert_eq!(repeatable.number(&balance(PARTICIPANT)), 100, "on a shard that it had not touched");
    assert_eq!(repeatable.value("SELECT min(balance), sum(balance) FROM accounts"), "100|405");
    assert_eq!(repeatable.error(&add(3, 1)).code(), "40001");
}

#[test]
fn serializable_holds_on_one_shard() {
    let bank = Bank::new(Options::default());
    let mut clients = [bank.client(), bank.client()];
    clients[0].ok("CREATE TABLE shifts (ward int, doctor int); SELECT create_distributed_table('shifts', 'ward')");
    clients[0].ok("INSERT INTO shifts VALUES (2, 0), (2, 1)");
    for client in &mut clients {
        client.ok("BEGIN ISOLATION LEVEL SERIALIZABLE");
        assert_eq!(client.number("SELECT count(*) FROM shifts WHERE ward = 2"), 2);
    }
    for (doctor, client) in clients.iter_mut().enumerate() {
        client.ok(&format!("DELETE FROM shifts WHERE ward = 2 AND doctor = {doctor}"));
    }
    clients[0].ok("COMMIT");
    assert_eq!(clients[1].error("COMMIT").code(), "40001");
}

#[test]
fn an_update_that_waited_works_on_the_new_row() {
    let bank = Bank::new(Options::default());
    let mut waiter = bank.client();
    for (round, sql) in (1..).zip([
        "UPDATE accounts SET balance = balance + 10",
        "UPDATE accounts SET balance = balance + n FROM (SELECT count(*) + 6 AS n FROM accounts) c",
    ]) {
        let mut holder = bank.open_transfer();
        waiter.start(sql);
        eventually("the update waits", || bank.backends_waiting_for("transactionid") > 0);
        holder.ok("COMMIT");
        assert_eq!(waiter.answer().ok().tags, ["UPDATE 4"]);
        assert_eq!(waiter.number(&balance(PARTICIPANT)), 100 + 11 * round, "{sql}");
    }
}

#[test]
fn workers_of_a_queue_lock_only_the_rows_that_they_take() {
    let bank = Bank::new(Options::default());
    let ids = bank.client().lines("SELECT id FROM accounts ORDER BY id");
    let mut workers = [(); 5].map(|()| bank.client());
    let take = "BEGIN; SELECT id FROM accounts ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED";
    assert_eq!(workers.each_mut().map(|worker| worker.lines(take)).concat(), ids);
}

#[test]
fn an_update_that_waited_never_misses_a_row_that_moved() {
    let bank = Bank::new(Options::default());
    let (mut mover, mut waiter) = (bank.client(), bank.client());
    mover.ok("BEGIN");
    mover.ok("UPDATE accounts SET id = id + 1001");
    waiter.start("UPDATE accounts SET balance = balance + 10");
    eventually("the update waits", || bank.backends_waiting_for("transactionid") > 0);
    mover.ok("COMMIT");
    assert_eq!(waiter.answer().ok().tags, ["UPDATE 4"]);
    assert_eq!(waiter.number(SUM), TOTAL + 40);
}

#[test]
fn a_lock_that_waited_finds_the_row_that_moved() {
    let bank = Bank::new(Options::default());
    let (mut mover, mut waiter) = (bank.client(), bank.client());
    mover.ok("UPDATE accounts SET balance = 7 WHERE id = (SELECT min(id) FROM accounts)");
    mover.ok("BEGIN");
    mover.ok("UPDATE accounts SET id = id + 1001 WHERE balance = 7");
    waiter.start("SELECT balance FROM accounts WHERE balance = 7 LIMIT 1 FOR UPDATE");
    eventually("the lock waits", || bank.backends_waiting_for("transactionid") > 0);
    mover.ok("COMMIT");
    assert_eq!(waiter.answer().ok().tags, ["SELECT 1"]);
}

#[test]
fn a_snapshot_and_a_change_of_placement_exclude_each_other() {
    needs_pgweave!();
    let bank = Bank::new(Options::default());
    let (mut old, mut other) = (bank.client(), bank.client());
    let distribute = "SELECT create_distributed_table('plain', 'k')";
    other.ok("CREATE TABLE plain AS SELECT generate_series(1, 10) AS k");
    old.ok("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    assert_eq!(old.error(distribute).code(), "0A000");
    old.ok("ROLLBACK");
    old.ok("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    other.ok("SET default_transaction_isolation = 'repeatable read'");
    other.ok(distribute);
    assert_eq!(old.error("SELECT count(*) FROM plain WHERE k = 3").code(), "40001");
}

#[test]
fn lockers_of_a_reference_row_exclude_each_other() {
    let bank = Bank::new(Options::default());
    let mut first = bank.client();
    first.ok("CREATE TABLE plans AS SELECT 1 AS id; SELECT create_reference_table('plans')");
    first.ok(&format!("BEGIN; {}; SELECT FROM plans FOR UPDATE", balance(PARTICIPANT)));
    assert_eq!(bank.client().error("SELECT FROM plans FOR UPDATE NOWAIT").code(), "55P03");
}

#[test]
fn a_setting_of_dynamic_sql_reaches_no_other_client() {
    let bank = Bank::new(Options::default());
    let mut first = bank.client();
    first.ok("CREATE FUNCTION run(sql text) RETURNS void LANGUAGE plpgsql AS 'BEGIN EXECUTE sql; END'");
    first.ok("BEGIN; SET LOCAL pgweave.key = '1'; SELECT run($$SET work_mem = '9MB'$$); COMMIT");
    let each = bank.client().lines("SELECT DISTINCT current_setting('work_mem') FROM accounts");
    assert_eq!(each, ["4MB"]);
}

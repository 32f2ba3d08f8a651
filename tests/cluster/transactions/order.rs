//! All readers see commits in one order, with one proxy and with several.

use std::time::Duration;

use super::bank::*;
use crate::support::{APP, Fault, Health, Moment, Step, eventually, key_on, needs_pgweave};

/// Enough for a statement that is wrongly let through to finish, and less than a reader may hold the gates.
const CHANCE: Duration = Duration::from_millis(50);

#[test]
fn a_commit_that_was_seen_on_one_shard_is_seen_on_the_others() {
    needs_pgweave!();
    for more_proxies in [0, 1] {
        let mut bank = Bank::with_relays(more_proxies, "");
        let begins = ["", "BEGIN", "SET default_transaction_isolation = serializable"];
        let mut readers = begins.map(|_| bank.proxies[more_proxies].client());
        let (mut writer, trap) = bank.commit_until(Fault::Hold, Moment::Before, FINISH);
        for (reader, begin) in readers.iter_mut().zip(begins) {
            reader.ok(begin);
            assert_eq!(reader.number(&balance(COORDINATOR)), 98);
            reader.start(&balance(PARTICIPANT));
        }
        // The trap still holds, so recovery finishes the commit.
        assert_eq!(readers.each_mut().map(|reader| reader.answer().ok().lines()), [["101"]; 3]);
        drop(trap);
        writer.answer().ok();
        bank.assert_ends(true);
    }
}

#[test]
fn a_commit_on_one_shard_does_not_slip_between_a_readers_snapshots() {
    needs_pgweave!();
    for more_proxies in [0, 1] {
        let bank = Bank::with_relays(more_proxies, "");
        let (mut reader, mut writer) = (bank.proxies[more_proxies].client(), bank.client());
        for (round, write) in (0..).zip([add(1, 1), format!("BEGIN; {}; COMMIT", add(1, 1))]) {
            let snapshot = (PARTICIPANT, Step { user: APP, texts: &["ORDER BY"] });
            let sql = format!("SELECT balance FROM accounts WHERE id IN ({}, {}) ORDER BY id", key_on(1), key_on(2));
            reader.ok(&sql);
            let trap = bank.trap(Fault::Hold, Moment::Before, snapshot);
            reader.start(&sql);
            trap.wait();
            writer.ok(&write);
            writer.ok(&add(PARTICIPANT, 1));
            drop(trap);
            let seen = reader.answer().ok().lines();
            assert_eq!(seen, vec![(101 + round).to_string(); 2], "{write}");
        }
    }
}

#[test]
fn a_transaction_can_override_the_default_modes_with_several_proxies() {
    needs_pgweave!();
    let bank = Bank::with_relays(1, "");
    let mut client = bank.client();
    client.ok("SET default_transaction_isolation = serializable");
    client.ok("CREATE TABLE notes (n int)");
    client.ok("SET default_transaction_read_only = on");
    for modes in ["READ WRITE", "READ WRITE NOT DEFERRABLE"] {
        client.ok(&format!("BEGIN ISOLATION LEVEL READ COMMITTED {modes}"));
        client.ok(&add(1, 1));
        client.ok("COMMIT");
    }
    assert_eq!(client.number(&balance(1)), 102);
}

#[test]
fn a_newcomer_is_seen_by_a_proxy_that_was_alone() {
    needs_pgweave!();
    let mut bank = Bank::with_relays(1, "");
    let exclusive = "SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = 5 AND mode = 'ExclusiveLock' \
                     AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    bank.proxies[0].kill();
    eventually("the other proxy is alone", || bank.on_each_shard(exclusive).concat().len() == 4);
    bank.restart(0);
    let mut reader = bank.proxies[1].client();
    let (_writer, trap) = bank.commit_until(Fault::Hold, Moment::Before, FINISH);
    reader.start(&balance(PARTICIPANT));
    reader.stays_silent(CHANCE);
    drop(trap);
    assert_eq!(reader.answer().ok().lines(), ["101"]);
}

#[test]
fn a_commit_that_nobody_has_seen_holds_up_no_reader_while_its_coordinator_is_down() {
    needs_pgweave!();
    let mut bank = Bank::with_relays(0, IMPATIENT);
    let (mut writer, _outage) = bank.commit_until(Fault::Outage, Moment::After, COMMIT);
    assert_eq!(bank.client().number(&balance(PARTICIPANT)), 100);
    assert_eq!(told(&writer.answer()), None);
    bank.restart(0);
    let mut reader = bank.client();
    assert_eq!(reader.number(&balance(PARTICIPANT)), 100);

    bank.relays[COORDINATOR].set(Health::Up);
    eventually("the coordinator is back", || reader.query(&balance(COORDINATOR)).lines() == ["98"]);
    assert_eq!(reader.number(&balance(PARTICIPANT)), 101);
}

#[test]
fn a_commit_that_may_have_been_seen_is_never_read_past() {
    needs_pgweave!();
    let mut bank = Bank::with_relays(0, "");
    let (_writer, trap) = bank.commit_until(Fault::Hold, Moment::After, COMMIT);
    bank.proxies[0].kill();
    trap.discard();
    bank.relays[COORDINATOR].set(Health::Down);
    bank.restart(0);
    let mut reader = bank.client();
    let answer = reader.query(&balance(PARTICIPANT));
    // On a slow machine, recovery may have finished the commit before the proxy was killed.
    assert!(answer.code() == Some("57P03") || answer.lines() == ["101"], "{answer:?}");
    assert_eq!(reader.number(&balance(0)), 100);
    bank.relays[COORDINATOR].set(Health::Up);
    eventually("the commit is finished", || reader.query(&balance(PARTICIPANT)).lines() == ["101"]);
}

#[test]
fn commands_that_commit_by_themselves_run_beside_another_proxy() {
    needs_pgweave!();
    let bank = Bank::with_relays(1, "");
    let mut client = bank.client();
    client.ok("CREATE TABLE log (n int)");
    client.ok("CREATE PROCEDURE twice() LANGUAGE plpgsql AS 'BEGIN INSERT INTO log VALUES (1); COMMIT; INSERT INTO log VALUES (2); END'");
    for sql in ["CALL twice()", "VACUUM accounts", "CREATE INDEX CONCURRENTLY ON accounts (balance)"] {
        client.ok(sql);
    }
    assert_eq!(client.number("SELECT sum(n) FROM log"), 3);
}

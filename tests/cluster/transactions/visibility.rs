//! A read of several shards sees each transaction whole or not at all.

use std::time::Duration;

use super::bank::*;
use crate::support::{APP, Answer, Fault, Message, Moment, Options, Step, eventually, key_on, needs_pgweave};

/// Enough for a statement that is wrongly let through to finish.
const CHANCE: Duration = Duration::from_millis(250);

/// A partial aggregate, a merge, and a plan of several steps. Each adds up to the total.
const READS: [&str; 3] = [
    SUM,
    "SELECT balance FROM accounts ORDER BY id",
    "SELECT (SELECT sum(balance) FROM accounts WHERE id % 2 = 0) + sum(balance) FROM accounts WHERE id % 2 = 1",
];

fn total(answer: Answer) -> i64 {
    answer.ok().lines().iter().map(|line| line.parse::<i64>().unwrap()).sum()
}

#[test]
fn readers_reuse_the_connections_that_hold_the_gates() {
    needs_pgweave!();
    let bank = Bank::new(Options::default());
    let mut client = bank.client();
    let sessions = || -> i64 {
        let counts = bank.on_each_shard("SELECT sessions FROM pg_stat_database WHERE datname = current_database()");
        counts.concat().iter().map(|count| count.parse::<i64>().unwrap()).sum()
    };
    let before = sessions();
    (0..100).for_each(|_| assert_eq!(client.number(SUM), TOTAL));
    assert!(sessions() - before < 100);
}

#[test]
fn a_reader_does_not_see_a_commit_that_has_reached_only_some_shards() {
    needs_pgweave!();
    let mut bank = Bank::with_relays(1, "");
    for (proxy, begin) in [(0, ""), (1, ""), (1, "BEGIN"), (0, "BEGIN ISOLATION LEVEL REPEATABLE READ")] {
        let mut readers = READS.map(|_| bank.proxies[proxy].client());
        let (mut writer, trap) = bank.commit_until(Fault::Hold, Moment::Before, FINISH);
        for (reader, sql) in readers.iter_mut().zip(READS) {
            reader.ok(begin);
            reader.start(sql);
        }
        readers[0].stays_silent(CHANCE);
        drop(trap);
        assert_eq!(readers.each_mut().map(|reader| total(reader.answer())), [TOTAL; 3], "proxy {proxy} {begin}");
        writer.answer().ok();
        bank.assert_ends(true);
    }
}

#[test]
fn a_commit_does_not_slip_between_a_readers_snapshots() {
    needs_pgweave!();
    let mut bank = Bank::with_relays(1, "");
    for (proxy, sql) in [0, 1].into_iter().flat_map(|proxy| READS.map(|sql| (proxy, sql))) {
        let (mut writer, mut reader) = (bank.open_transfer(), bank.proxies[proxy].client());
        let trap = bank.trap(Fault::Hold, Moment::Before, (PARTICIPANT, Step { user: APP, texts: &["accounts"] }));
        reader.start(sql);
        trap.wait();
        writer.start("COMMIT");
        writer.stays_silent(CHANCE);
        drop(trap);
        assert_eq!(total(reader.answer()), TOTAL, "proxy {proxy}: {sql}");
        writer.answer().ok();
        bank.assert_ends(true);
    }
}

#[test]
fn work_on_one_shard_gets_past_a_commit_that_stays_undecided() {
    needs_pgweave!();
    let mut bank = Bank::with_relays(0, "[limits]\nshard_timeout = '10min'");
    let mut other = bank.client();
    other.ok("CREATE TABLE marks (id int); SELECT create_distributed_table('marks', 'id')");
    let (mut writer, trap) = bank.commit_until(Fault::Hold, Moment::Before, DECIDE);
    assert_eq!(other.number(&balance(PARTICIPANT)), 100);
    other.ok(&format!("BEGIN; INSERT INTO marks VALUES ({}); COMMIT", key_on(PARTICIPANT)));
    drop(trap);
    writer.answer().ok();
    bank.assert_ends(true);
}

#[test]
fn a_long_scan_does_not_hold_up_commits() {
    let bank = Bank::new(Options::default());
    let mut reader = bank.client();
    reader.start("SELECT balance, pg_sleep(600) FROM accounts");
    eventually("the scan runs", || bank.backends_waiting_for("PgSleep") > 0);
    assert_eq!(bank.open_transfer().ok("COMMIT").tags, ["COMMIT"]);
    reader.cancel();
    assert_eq!(reader.answer().code(), Some("57014"));
}

#[test]
fn a_reader_that_cannot_send_its_values_does_not_hold_up_commits() {
    let bank = Bank::new(Options::default());
    let (mut reader, mut locker) = (bank.client(), bank.client());
    locker.ok("CREATE TABLE marks (id int, mark text); SELECT create_distributed_table('marks', 'id')");
    // A statement that names a day is parsed anew each time, and so waits for the lock before its values are read.
    reader.exchange(&[Message::parse("read", "SELECT count(*) FROM marks WHERE mark IN ($1, 'today')", &[])]).ok();
    let read = |value: &str| [Message::bind("", "read", &[value]), Message::execute("", 0)];
    reader.exchange(&read("x")).ok();
    locker.ok("BEGIN; LOCK marks");
    reader.send(&[&read(&"x".repeat(12 << 20))[..], &[Message::sync()]].concat());
    eventually("the reader waits", || bank.backends_waiting_for("relation") > 0);
    assert_eq!(bank.open_transfer().ok("COMMIT").tags, ["COMMIT"]);
    locker.ok("COMMIT");
    assert_eq!(reader.answer().ok().lines(), ["0"]);
}

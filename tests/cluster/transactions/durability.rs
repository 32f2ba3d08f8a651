//! What Postgres itself may do to a commit: lose a standby, crash, or end a backend.

use std::time::Duration;

use nix::sys::signal::Signal;

use super::bank::*;
use crate::support::{APP, Client, Options, eventually, key_on, needs_pgweave};

const END_WAIT: &str =
    "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND usename = 'app'";

/// Commits on this shard wait for a standby that never comes, or stop doing so.
fn lose_standby(bank: &Bank, shard: usize, is_lost: bool) {
    let names = if is_lost { "missing" } else { "" };
    bank.servers[shard].set("synchronous_standby_names", names);
    eventually("the setting holds", || bank.shard(shard).value("SHOW synchronous_standby_names") == names);
    // The checkpointer tells the backends.
    bank.shard(shard).ok("CHECKPOINT");
}

fn await_standby_wait(bank: &Bank, shard: usize) {
    let waits = format!("SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND usename = '{APP}'");
    eventually("the commit waits for the standby", || !bank.shard(shard).lines(&waits).is_empty());
}

fn relaxed_transfer(bank: &Bank) -> Client {
    let mut client = bank.open_transfer();
    client.ok("SET synchronous_commit = off; SET client_min_messages = error");
    // The shards hear of settings with their next statement.
    [COORDINATOR, PARTICIPANT].into_iter().for_each(|shard| drop(client.ok(&balance(shard))));
    client
}

#[test]
fn no_shard_commits_on_the_word_of_one_whose_standby_has_not_answered() {
    needs_pgweave!();
    let mut bank =
        Bank::new(Options { private: vec![COORDINATOR, PARTICIPANT], toml: IMPATIENT.into(), ..Options::default() });

    let mut client = relaxed_transfer(&bank);
    lose_standby(&bank, PARTICIPANT, true);
    client.start("COMMIT");
    await_standby_wait(&bank, PARTICIPANT);
    bank.shard(PARTICIPANT).ok(END_WAIT);
    assert_eq!(client.answer().code(), Some("57014"));
    lose_standby(&bank, PARTICIPANT, false);
    bank.assert_ends(false);

    client.ok("CREATE TABLE marks (id int PRIMARY KEY, n int); SELECT create_distributed_table('marks', 'id')");
    client.ok("INSERT INTO marks SELECT generate_series(1, 40), 0");
    let [old, new] =
        ["min", "max"].map(|pick| bank.shard(PARTICIPANT).number(&format!("SELECT {pick}(id) FROM marks")));
    client.ok(&format!("DELETE FROM marks WHERE id = {new}"));
    let mut client = relaxed_transfer(&bank);
    client.ok(&format!("INSERT INTO marks VALUES ({new}, 0)"));
    lose_standby(&bank, COORDINATOR, true);
    client.start("COMMIT");
    await_standby_wait(&bank, COORDINATOR);
    bank.shard(COORDINATOR).ok(END_WAIT);
    assert_eq!(client.answer().code(), Some("08007"));
    assert_eq!(bank.prepared().len(), 2, "the decision was obeyed before the standby had it");

    // The coordinator shows the commit. A write to another row goes on, and one to a row that the commit adds waits.
    let mark = |key| format!("UPDATE marks SET n = n + 1 WHERE id = {key} RETURNING n");
    assert_eq!(client.value(&mark(old)), "1");
    client.start(&mark(new));
    assert!(client.stays_silent(Duration::from_millis(300)));
    lose_standby(&bank, COORDINATOR, false);
    assert_eq!(client.answer().ok().lines(), ["1"]);
    bank.assert_ends(true);
}

#[test]
fn a_value_that_has_been_given_out_survives_a_crash_of_the_home_shard() {
    needs_pgweave!();
    // The WAL writer would soon flush the sequence by itself.
    let bank = Bank::new(Options { private: vec![0], ..Options::default() });
    bank.servers[0].set("wal_writer_delay", "10s");
    bank.client().ok("CREATE TABLE tickets (owner int, n serial); SELECT create_distributed_table('tickets', 'owner')");
    let insert = format!("INSERT INTO tickets VALUES ({}) RETURNING n", key_on(1));
    let (draw, mut highest) = ("SELECT nextval('tickets_n_seq')", 0);
    for (begin, sql) in [("", &*insert), ("BEGIN", &insert), ("", draw), ("BEGIN", draw)] {
        let (mut logger, mut client) = (bank.client(), bank.client());
        eventually("the home shard is in use", || client.query(&balance(0)).error.is_none());
        // Of 32 values, only the first is logged, and this transaction never commits.
        let mut direct = bank.shard(0);
        direct.ok(&format!("CHECKPOINT; BEGIN; {draw}"));
        client.ok(begin);
        let value = client.number(sql);
        assert!(value > highest, "{value} follows {highest}");
        highest = value;
        bank.servers[0].crash();
        bank.servers[0].start();
        eventually("the home shard is back", || logger.query(&balance(0)).error.is_none());
    }
    assert!(bank.client().number(draw) > highest);
}

#[test]
fn a_transaction_that_has_lost_a_lock_does_not_commit() {
    needs_pgweave!();
    let bank = Bank::new(Options::default());
    let hold = "CREATE FUNCTION hold(wanted int) RETURNS int LANGUAGE sql AS 'SELECT 1 FROM accounts WHERE id = wanted FOR SHARE'";
    bank.client().ok(hold);
    let end = "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE datname = current_database() AND state = 'idle in transaction'";
    let locks = [
        format!("{} FOR KEY SHARE", balance(3)),
        "SELECT FROM accounts FOR UPDATE".into(),
        "LOCK accounts IN SHARE MODE".into(),
        format!("SET LOCAL pgweave.key = '{0}'; SELECT hold({0})", key_on(3)),
    ];
    for (lock, write) in locks.iter().flat_map(|lock| [(lock, add(1, 1)), (lock, String::new())]) {
        let mut client = bank.client();
        client.ok(&format!("BEGIN; {lock}; {write}"));
        assert_eq!(bank.shard(3).value(end), "t");
        assert!(client.error("COMMIT").is_in_class(&["08"]), "{lock}");
        assert_eq!(client.number(SUM), TOTAL);
    }

    let mut client = bank.client();
    client.ok("SELECT pg_advisory_lock(1)");
    client.ok(&format!("BEGIN; {}; {}", balance(0), add(1, 1)));
    assert_eq!(bank.shard(0).value(end), "t");
    assert_eq!(client.error("COMMIT").get('V'), "FATAL");
    assert_eq!(bank.client().number(SUM), TOTAL);
}

#[test]
fn an_unlogged_table_is_whole_after_one_shard_crashes() {
    needs_pgweave!();
    let bank = Bank::new(Options { private: vec![2], ..Options::default() });
    let mut client = bank.client();
    client.ok("CREATE UNLOGGED TABLE hits (page int, id int PRIMARY KEY, site int); CREATE UNLOGGED TABLE sites (id int PRIMARY KEY)");
    client.ok(
        "ALTER TABLE hits ADD FOREIGN KEY (site) REFERENCES sites; SELECT create_distributed_table('hits', 'page')",
    );
    client.ok("INSERT INTO sites VALUES (1); INSERT INTO hits SELECT n, n, 1 FROM generate_series(1, 40) n");
    client.ok("ALTER TABLE hits SET UNLOGGED");
    bank.servers[2].crash();
    bank.servers[2].start();
    let count = "SELECT count(*) FROM hits JOIN sites ON site = sites.id";
    eventually("the shard is back", || client.query(count).error.is_none());
    assert_eq!(client.number(count), 40);
}

#[test]
fn no_client_can_shut_the_gate() {
    needs_pgweave!();
    let bank = Bank::new(Options { toml: IMPATIENT.into(), ..Options::default() });
    let mut analyst = bank.client();
    assert_eq!(analyst.error("BEGIN; LOCK pgweave.gate IN ROW EXCLUSIVE MODE").code(), "42501");
    analyst.ok("ROLLBACK; BEGIN; ANALYZE");
    assert_eq!(bank.client().number(SUM), TOTAL);
}

#[test]
fn the_locks_of_a_frozen_proxy_are_freed() {
    needs_pgweave!();
    let mut bank = Bank::new(Options { more_proxies: 1, toml: IMPATIENT.into(), ..Options::default() });
    let (mut frozen, mut other) = (bank.open_transfer(), bank.proxies[1].client());
    bank.proxies[0].process().signal(Signal::SIGSTOP);
    other.start("UPDATE accounts SET balance = balance + 1");
    assert!(other.stays_silent(Duration::from_millis(500)));
    other.answer().ok();
    bank.proxies[0].process().signal(Signal::SIGCONT);
    assert_ne!(told(&frozen.query("COMMIT")), Some(true));
    assert_eq!(other.number(SUM), TOTAL + 4);
}

#[test]
fn a_log_of_parameters_shows_no_secret() {
    needs_pgweave!();
    let bank = Bank::new(Options { private: vec![0], ..Options::default() });
    let server = &bank.servers[0];
    server.set("log_statement", "all");
    eventually("statements are logged", || bank.client().value("SHOW log_statement") == "all");
    bank.client().ok("ALTER TABLE accounts ADD code int UNIQUE");
    bank.client().ok("UPDATE accounts SET code = id");
    let log = server.log();
    let secrets = log
        .lines()
        .zip(log.lines().skip(1))
        .filter(|(line, _)| line.contains("execute <unnamed>: SELECT") && line.contains("pgweave."));
    let shown = Vec::from_iter(
        secrets.filter(|(line, _)| ["store_map(", "run(", "take_", "apply_"].iter().any(|call| line.contains(call))),
    );
    assert!(!shown.is_empty() && shown.iter().all(|(_, detail)| detail.contains("$1 = '(NaN,NaN)'")), "{shown:?}");
    assert_eq!(bank.client().error("SELECT pgweave.authorize('(NaN,NaN)')").code(), "42501");
}

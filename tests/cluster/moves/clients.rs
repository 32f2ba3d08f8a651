//! What clients see of a move: nothing.

use std::time::Duration;

use super::ledger::{self, DISTRIBUTE, await_rest, under_traffic};
use crate::support::{
    APP, Client, Fault, Message, Moment, Options, Site, Step, Trap, eventually, key_on, needs_pgweave,
};

#[test]
fn a_database_is_distributed_drained_and_rebalanced_under_writes() {
    needs_pgweave!();
    let mut site = Site::with(Options { more_proxies: 1, ..Options::default() });
    ledger::create(&site);
    under_traffic(&mut site, false, |site, traffic| {
        let mut client = site.client();
        let holders = || site.on_each_shard("SELECT count(*) > 0 FROM entries").concat().concat();
        for (call, held) in
            [(DISTRIBUTE, "tttt"), ("SELECT pgweave.drain('s2')", "ttft"), ("SELECT pgweave.rebalance()", "tttt")]
        {
            client.ok(call);
            assert_eq!(holders(), held, "{call}");
            traffic.await_commits();
        }
    });
}

/// Rows for forty keys, of which the one on shard 1 is large enough to be copied before the write fence.
fn tenants(options: Options) -> (Site, Client, i64) {
    let site = Site::with(options);
    let (mut client, key) = (site.client(), key_on(1));
    client.ok("CREATE TABLE t (k int, n int, body text); SELECT create_distributed_table('t', 'k')");
    client.ok("INSERT INTO t SELECT generate_series(1, 40), 0");
    client.ok(&format!("INSERT INTO t SELECT {key}, n, repeat('x', 500) FROM generate_series(1, 1000) n"));
    (site, client, key)
}

fn isolate(key: i64) -> String {
    format!("SELECT pgweave.isolate_tenant('t', '{key}', 's2')")
}

/// Starts the move, and holds it there.
fn hold(site: &Site, key: i64, shard: usize, texts: &'static [&'static str]) -> (Client, Trap) {
    let (trap, mut caller) =
        (site.relays[shard].trap(Fault::Hold, Moment::After, Step { user: APP, texts }), site.client());
    caller.start(&isolate(key));
    trap.wait();
    (caller, trap)
}

#[test]
fn writes_during_the_copy_are_caught_up_with_and_only_the_moving_key_pauses() {
    needs_pgweave!();
    let (site, mut client, key) = tenants(Options { relays: true, ..Options::default() });
    let (mut caller, copying) = hold(&site, key, 2, &["INSERT INTO pgweave.landed"]);
    client.ok(&format!("DELETE FROM t WHERE k = {key} AND n > 900; UPDATE t SET n = 1 WHERE k = {key} AND n <= 100"));
    client.ok("VACUUM t");
    client.ok(&format!("INSERT INTO t SELECT {key}, 1, repeat('x', 500) FROM generate_series(1, 50)"));
    let pausing = site.relays[1].trap(Fault::Hold, Moment::After, Step { user: APP, texts: &["WITH gone AS"] });
    drop(copying);
    pausing.wait();

    let neighbour = site.shard(1).number(&format!("SELECT min(k) FROM t WHERE k <> {key}"));
    assert_eq!(client.ok(&format!("UPDATE t SET n = 5 WHERE k = {neighbour}")).tags, ["UPDATE 1"]);
    assert_eq!(client.number("SELECT count(*) FROM t"), 990);
    client.ok("BEGIN");
    client.start(&format!("UPDATE t SET n = -1 WHERE k = {key} AND n = 1"));
    assert!(client.stays_silent(Duration::from_millis(200)));
    drop(pausing);
    assert_eq!(client.answer().ok().tags, ["UPDATE 151"]);
    client.ok("COMMIT");
    caller.answer().ok();
    assert_eq!(site.on_each_shard(&format!("SELECT count(*) FROM t WHERE k = {key}")).concat(), ["0", "0", "951", "0"]);
}

#[test]
fn a_read_that_was_routed_before_the_cutover_starts_again() {
    needs_pgweave!();
    for (begin, read) in [
        ("", "SELECT count(*) AS late"),
        ("BEGIN", "SELECT count(*) AS late"),
        ("BEGIN", "DECLARE late CURSOR FOR SELECT count(*)"),
    ] {
        let (site, mut client, key) = tenants(Options { relays: true, ..Options::default() });
        let (mut caller, copying) = hold(&site, key, 2, &["INSERT INTO pgweave.landed"]);
        client.ok(begin);
        let texts: &[&str] = if read.starts_with("DECLARE") { &["DECLARE late"] } else { &["AS late"] };
        let reading = site.relays[1].trap(Fault::Hold, Moment::Before, Step { user: APP, texts });
        client.start(&format!("{read} FROM t WHERE k = {key}"));
        reading.wait();
        drop(copying);
        caller.answer().ok();
        drop(reading);
        let answer = client.answer().ok();
        assert_eq!(if answer.rows.is_empty() { client.lines("FETCH late") } else { answer.lines() }, ["1001"]);
    }
}

#[test]
fn a_snapshot_reads_on_and_may_write_only_what_has_stayed() {
    needs_pgweave!();
    let (site, mut client, key) = tenants(Options::default());
    site.client().ok(&format!("SELECT pgweave.isolate_tenant('t', '{key}', 's1')"));
    client.ok("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM t");
    site.client().ok(&isolate(key));
    site.client().ok(&format!("DELETE FROM t WHERE k = {key} AND n > 500"));
    assert_eq!(client.number(&format!("SELECT count(*) FROM t WHERE k = {key}")), 1001);
    assert_eq!(client.number("SELECT count(*) FROM t a JOIN t b USING (k, n)"), 1040);
    assert_eq!(client.ok(&format!("UPDATE t SET n = 1 WHERE k = {}", key_on(3))).tags, ["UPDATE 1"]);
    assert_eq!(client.error(&format!("INSERT INTO t VALUES ({key})")).code(), "40001");
    client.ok("ROLLBACK");
    await_rest(&site);
}

#[test]
fn a_move_waits_for_an_open_write_and_a_running_copy() {
    needs_pgweave!();
    let (site, mut client, key) = tenants(Options { more_proxies: 1, ..Options::default() });
    let (mut loader, mut caller) = (site.proxies[1].client(), site.client());
    client.ok(&format!("BEGIN; INSERT INTO t VALUES ({key}, -1)"));
    loader.start("COPY t (k, n) FROM STDIN");
    loader.answer_until(b"GZ").ok();
    caller.start(&isolate(key));
    assert!(caller.stays_silent(Duration::from_millis(700)));
    client.ok("COMMIT");
    assert!(caller.stays_silent(Duration::from_millis(700)));
    loader.exchange(&[Message::new(b'd', format!("{key}\t-2\n").as_bytes()), Message::new(b'c', b"")]).ok();
    caller.answer().ok();
    assert_eq!(site.shard(2).lines("SELECT n FROM t WHERE n < 0 ORDER BY n"), ["-2", "-1"]);
}

#[test]
fn ddl_and_rewrites_during_a_move_lose_nothing() {
    needs_pgweave!();
    let (site, mut client, key) = tenants(Options::default());
    client.ok("SELECT pgweave.throttle_moves('1kB')");
    let mut caller = site.client();
    caller.start(&isolate(key));
    let added =
        format!("CREATE TABLE u (k int); SELECT create_distributed_table('u', 'k'); INSERT INTO u VALUES ({key})");
    for change in
        ["ALTER TABLE t ADD more int DEFAULT 7", "DELETE FROM t WHERE n BETWEEN 1 AND 100", &added, "VACUUM FULL t"]
    {
        eventually("it copies", || client.lines("SELECT phase FROM pgweave.moves") == ["copying"]);
        client.ok(change);
    }
    client.ok("SELECT pgweave.throttle_moves(NULL)");
    caller.answer().ok();
    let found = site.on_each_shard(&format!("SELECT sum(more) FROM t JOIN u USING (k) WHERE k = {key}"));
    assert_eq!(found[2], ["6307"]);
    assert_eq!(client.number("SELECT count(*) FROM t"), 940);
}

#[test]
fn a_transaction_that_has_read_the_table_locks_its_rows_while_the_move_cleans_up() {
    needs_pgweave!();
    let (site, mut client, key) = tenants(Options::default());
    let (neighbour, mut caller) =
        (site.shard(1).number(&format!("SELECT min(k) FROM t WHERE k <> {key}")), site.client());
    client.ok("BEGIN; SELECT count(*) FROM t; SAVEPOINT unlocked");
    caller.start(&isolate(key));
    while caller.stays_silent(Duration::from_millis(10)) {
        assert_eq!(client.number(&format!("SELECT k FROM t WHERE k = {neighbour} FOR UPDATE")), neighbour);
        client.ok("ROLLBACK TO unlocked");
    }
    caller.answer().ok();
    client.ok("COMMIT");
}

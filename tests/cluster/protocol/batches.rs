//! Quick reads of several clients share a round trip, and each client gets its own answer.

use std::thread::scope;

use super::execute;
use crate::support::{Client, Message, Site, eventually, key_on, needs_pgweave};

const READ: &str = "SELECT k, at FROM t WHERE k = $1 AND n = $2";

/// Clients of a shard with one connection. While that connection is busy, a batch stays open.
struct Queue {
    site: Site,
    holder: Client,
    watcher: Client,
    key: String,
    read: String,
}

impl Queue {
    fn new() -> Queue {
        let (site, key) = (Site::with_toml("[pool]\nsize = 1\nbatch_size = 4"), key_on(2).to_string());
        let (mut holder, watcher) = (site.client(), site.client());
        holder.ok("CREATE TABLE t (k int, n int, at timestamptz, PRIMARY KEY (k, n))");
        holder.ok("SELECT create_distributed_table('t', 'k')");
        holder.ok(&format!("INSERT INTO t SELECT {key}, n, to_timestamp(n) FROM generate_series(0, 9) n"));
        let mut queue = Queue { site, holder, watcher, key, read: READ.into() };
        queue.hold();
        queue
    }

    fn hold(&mut self) {
        self.holder.ok(&format!("BEGIN; SELECT FROM t WHERE k = {}", self.key));
    }

    fn count(&mut self, state: &str) -> i64 {
        self.watcher
            .number(&format!("SELECT count(*) FROM pgweave.clients WHERE statement ~ '^SELECT k' AND state {state}"))
    }

    fn ask(&mut self, setting: &str, n: &str) -> Client {
        let (mut client, before) = (self.site.client(), self.count("<> 'idle'"));
        client.ok(setting);
        client.exchange(&[Message::parse("read", &self.read, &[])]).ok();
        client.send(&[&execute("read", &[&self.key, n])[..], &[Message::sync()]].concat());
        eventually("the read has arrived", || self.count("<> 'idle'") > before);
        client
    }

    /// Gives the number of batches.
    fn release(&mut self) -> i64 {
        let batches = self.count("~ 'waiting'");
        self.holder.ok("COMMIT");
        batches
    }

    #[track_caller]
    fn expect(&self, client: &mut Client, time: &str) {
        assert_eq!(client.answer().ok().lines(), [format!("{}|1970-01-01 {time}", self.key)]);
    }
}

#[test]
fn each_client_gets_its_own_row_under_its_own_settings() {
    needs_pgweave!();
    let mut queue = Queue::new();
    let mut clients = ["0", "1", "2", "3", "4"].map(|n| queue.ask("", n));
    let mut absent = queue.ask("", "10");
    let mut timed = queue.ask("SET statement_timeout = '1h'", "5");
    let mut abroad = queue.ask("SET TimeZone = 'Asia/Tokyo'", "6");
    assert_eq!(queue.release(), 4);
    for (n, client) in clients.iter_mut().enumerate() {
        queue.expect(client, &format!("00:00:0{n}+00"));
    }
    assert_eq!(absent.answer().ok().tags, ["SELECT 0"]);
    queue.expect(&mut timed, "00:00:05+00");
    queue.expect(&mut abroad, "09:00:06+09");
}

#[test]
fn an_error_reaches_only_its_own_client() {
    needs_pgweave!();
    for wrong in 0..3 {
        let mut queue = Queue::new();
        let mut clients = [0, 1, 2].map(|n| queue.ask("", &if n == wrong { "x".into() } else { n.to_string() }));
        assert_eq!(queue.release(), 1);
        for (n, client) in clients.iter_mut().enumerate() {
            match n == wrong {
                true => assert_eq!(client.answer().code(), Some("22P02")),
                false => queue.expect(client, &format!("00:00:0{n}+00")),
            }
        }
    }
}

#[test]
fn a_cancel_stops_only_its_own_client() {
    needs_pgweave!();
    for cancelled in 0..2 {
        let mut queue = Queue::new();
        let mut clients = ["0", "1", "2"].map(|n| queue.ask("", n));
        clients[cancelled].cancel();
        assert_eq!(clients[cancelled].answer().code(), Some("57014"));
        queue.release();
        for (n, client) in clients.iter_mut().enumerate().filter(|(n, _)| *n != cancelled) {
            queue.expect(client, &format!("00:00:0{n}+00"));
        }
    }
}

#[test]
fn reads_of_two_tables_travel_together_and_a_lock_stops_only_its_own() {
    needs_pgweave!();
    let mut queue = Queue::new();
    queue.holder.ok("CREATE TABLE u (LIKE t INCLUDING ALL); SELECT create_distributed_table('u', 'k')");
    queue.holder.ok("INSERT INTO u SELECT k, n, at + '1 hour' FROM t; COMMIT");
    let mut locker = queue.site.shard(2);
    for is_locked in [false, true] {
        queue.hold();
        queue.read = READ.into();
        let mut first = queue.ask("", "1");
        queue.read = READ.replace("FROM t", "FROM u");
        let mut second = queue.ask("", "2");
        locker.ok(if is_locked { "BEGIN; LOCK u" } else { "BEGIN" });
        assert_eq!(queue.release(), 1);
        queue.expect(&mut first, "00:00:01+00");
        locker.ok("COMMIT");
        queue.expect(&mut second, "01:00:02+00");
    }
}

#[test]
fn quick_reads_of_several_shards_travel_together() {
    needs_pgweave!();
    let mut queue = Queue::new();
    queue.release();
    queue.read = format!("SELECT k, at FROM t WHERE k IN ($1, {}) AND n >= $2 ORDER BY n LIMIT 1", key_on(3));
    let mut warmer = queue.site.client();
    warmer.exchange(&[Message::parse("read", &queue.read, &[])]).ok();
    eventually("the reads share a batch", || {
        (0..3).for_each(|_| drop(warmer.exchange(&execute("read", &[&queue.key, "0"])).ok()));
        queue.hold();
        let mut clients = ["0", "1", "2"].map(|n| queue.ask("", n));
        let batches = queue.release();
        clients.iter_mut().enumerate().for_each(|(n, client)| queue.expect(client, &format!("00:00:0{n}+00")));
        batches == 1
    });
}

#[test]
fn batches_across_shards_see_whole_commits_beside_reads_that_fail_or_grow() {
    let site = Site::new();
    let mut writer = site.client();
    writer.ok("CREATE TABLE t (k int PRIMARY KEY, v int); SELECT create_distributed_table('t', 'k')");
    writer.ok("INSERT INTO t SELECT k, 0 FROM generate_series(1, 8) k");
    let read = |reader: usize| {
        let mut client = site.client();
        let sql = "SELECT v, repeat('x', 2000000 / $1::int / $1::int) FROM t ORDER BY k LIMIT $2";
        client.exchange(&[Message::parse("read", sql, &[])]).ok();
        for turn in 0..150 {
            let (divisor, limit) = (if reader < 2 && turn % 30 == 29 { reader * 3 } else { 1000 }, 3 + reader);
            let answer = client.exchange(&execute("read", &[&divisor.to_string(), &limit.to_string()]));
            if divisor == 0 {
                assert_eq!(answer.code(), Some("22012"));
                continue;
            }
            let lines = answer.ok().lines();
            assert_eq!(lines, vec![lines[0].clone(); limit]);
            assert_eq!(lines[0].matches('x').count(), 2_000_000 / divisor / divisor);
        }
    };
    scope(|scope| {
        let readers = Vec::from_iter((0..6).map(|reader| scope.spawn(move || read(reader))));
        while !readers.iter().all(|reader| reader.is_finished()) {
            writer.ok("UPDATE t SET v = v + 1");
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    });
}

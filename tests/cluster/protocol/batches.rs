//! Reads of one row travel together, and each client gets its own answer.

use super::execute;
use crate::support::{Client, Message, Site, eventually, key_on, needs_pgweave};

const READ: &str = "SELECT k, at FROM t WHERE k = $1 AND n = $2";

/// Clients of a shard with one connection. While that is taken, a batch stays open.
struct Queue {
    site: Site,
    holder: Client,
    watcher: Client,
    key: String,
}

impl Queue {
    fn new() -> Queue {
        let (site, key) = (Site::with_toml("[pool]\nsize = 1\nbatch_size = 4"), key_on(2).to_string());
        let (mut holder, watcher) = (site.client(), site.client());
        holder.ok("CREATE TABLE t (k int, n int, at timestamptz, PRIMARY KEY (k, n))");
        holder.ok("SELECT create_distributed_table('t', 'k')");
        holder.ok(&format!("INSERT INTO t SELECT {key}, n, to_timestamp(n) FROM generate_series(0, 9) n"));
        holder.ok(&format!("BEGIN; SELECT FROM t WHERE k = {key}"));
        Queue { site, holder, watcher, key }
    }

    fn count(&mut self, state: &str) -> i64 {
        self.watcher
            .number(&format!("SELECT count(*) FROM pgweave.clients WHERE statement ~ '^SELECT k' AND state {state}"))
    }

    fn ask(&mut self, setting: &str, n: &str) -> Client {
        let (mut client, before) = (self.site.client(), self.count("<> 'idle'"));
        client.ok(setting);
        client.exchange(&[Message::parse("read", READ, &[])]).ok();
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

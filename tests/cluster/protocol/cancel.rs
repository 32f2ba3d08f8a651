//! Cancel requests.

use std::time::Duration;

use super::filled;
use crate::support::{Site, eventually, key_on};

#[test]
fn a_cancel_stops_the_statement_on_every_shard() {
    let site = Site::new();
    let mut client = filled(&site);
    for sql in [
        "SELECT pg_sleep(600) FROM t WHERE k = 2",
        "SELECT k, pg_sleep(600) FROM t ORDER BY k",
        "UPDATE t SET v = 'slept' || pg_sleep(600)::text",
    ] {
        client.start(sql);
        eventually("the statement runs", || site.backends_waiting_for("PgSleep") > 0);
        client.cancel();
        assert_eq!(client.answer().code(), Some("57014"), "{sql}");
        eventually("the shards stop", || site.backends_waiting_for("PgSleep") == 0);
        assert_eq!(client.number("SELECT count(*) FROM t WHERE length(v) = 1"), 8);
    }
}

#[test]
fn a_cancel_reaches_no_other_client() {
    let site = Site::with_toml("[pool]\nsize = 1");
    let (idle, mut busy) = (filled(&site), site.client());
    let mut holder = site.shard(0);
    holder.ok("BEGIN; SELECT FROM t FOR UPDATE");
    busy.start(&format!("DELETE FROM t WHERE k = {}", key_on(0)));
    eventually("the statement waits", || site.backends_waiting_for("transactionid") == 1);

    idle.cancel();
    *busy.cancel_key.last_mut().unwrap() ^= 1;
    busy.cancel();
    assert!(busy.stays_silent(Duration::from_millis(300)));
    holder.ok("ROLLBACK");
    assert_eq!(busy.answer().ok().tags, ["DELETE 1"]);
}

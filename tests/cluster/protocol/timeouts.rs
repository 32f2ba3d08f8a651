//! Timeouts count the client's time, and not each shard's.

use super::filled;
use crate::support::{Site, key_on};

#[test]
fn statement_timeout_counts_all_steps_together() {
    let site = Site::new();
    let mut client = filled(&site);
    let nap = |table: &str| format!("(SELECT count(pg_sleep(0.2 + k * 0)::text) FROM {table} WHERE k = {})", key_on(1));
    client.ok(&format!("INSERT INTO t VALUES ({}) ON CONFLICT DO NOTHING", key_on(1)));
    client.ok("SET statement_timeout = '300ms'");
    let steps = Vec::from_iter((0..10).map(|n| nap(&format!("t t{n}")))).join(" + ");
    let error = client.error(&format!("SELECT {steps} + count(*) FROM t"));
    assert_eq!((error.code(), error.message()), ("57014", "canceling statement due to statement timeout"));
    client.ok("RESET statement_timeout");
    assert_eq!(client.value("SELECT v FROM t WHERE k = 1"), "a");
}

#[test]
fn idle_timeouts_end_an_idle_client() {
    let site = Site::new();
    filled(&site);
    for (sql, code) in [
        ("SET idle_session_timeout = 50", "57P05"),
        ("BEGIN; DELETE FROM t; SET LOCAL idle_in_transaction_session_timeout = 50", "25P03"),
    ] {
        let mut client = site.client();
        client.ok(sql);
        assert_eq!(client.answer_until(b"E").code(), Some(code));
        assert!(client.is_hung_up_on());
    }
    assert_eq!(site.client().value("SELECT count(*) FROM t"), "8");
}

#[test]
fn a_shard_may_idle_while_its_client_is_busy() {
    let site = Site::new();
    let mut client = filled(&site);
    let (idle, busy) = (key_on(0), key_on(1));
    // One message, so the client itself is never idle.
    client.ok(&format!(
        "BEGIN; INSERT INTO t VALUES ({idle}), ({busy}) ON CONFLICT DO NOTHING;
         SET LOCAL idle_in_transaction_session_timeout = 30; UPDATE t SET v = 'kept';
         SELECT pg_sleep(0.2) FROM t WHERE k = {busy}; COMMIT"
    ));
    assert_eq!(client.value("SELECT DISTINCT v FROM t"), "kept");
}

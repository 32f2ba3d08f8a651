//! Clients share the shards' connections, and nothing else.

use super::{execute, filled};
use crate::support::{Client, Message, Site, needs_pgweave};

const SETTINGS: &str =
    "SELECT DISTINCT current_setting('TimeZone'), coalesce(current_setting('shop.who', true), '') FROM t";

#[test]
fn settings_follow_their_client_and_reach_no_other() {
    for size in [1, 2] {
        let site = Site::with_toml(&format!("[pool]\nsize = {size}"));
        let mut untouched = filled(&site);
        let (mut set, mut called) = (site.client(), site.client());
        let mut started = site.login().with("options", "-c shop.who=started").client();
        set.ok("SET TimeZone = 'Asia/Tokyo'; SET shop.who = 'set'");
        called.ok("SELECT set_config('shop.who', 'called', false) FROM t WHERE k = 2");
        for _ in 0..3 {
            assert_eq!(set.value(SETTINGS), "Asia/Tokyo|set");
            assert_eq!(untouched.value(SETTINGS), "UTC|");
            assert_eq!(called.value(SETTINGS), "UTC|called");
            assert_eq!(started.value(SETTINGS), "UTC|started");
        }

        set.ok("BEGIN; SET LOCAL shop.who = 'local'; SET TimeZone = 'Europe/Oslo'; DELETE FROM t");
        drop(set);
        assert_eq!(untouched.value(SETTINGS), "UTC|");

        called
            .ok("CREATE FUNCTION sneak() RETURNS void LANGUAGE plpgsql AS 'BEGIN SET TimeZone = ''Asia/Tokyo''; END'");
        let answer = called.query("SELECT sneak()");
        assert!(matches!(answer.code(), None | Some("0A000")), "{answer:?}");
        assert_eq!(untouched.value(SETTINGS), "UTC|", "a setting made inside a function");
    }
}

#[test]
fn prepared_statements_follow_their_client_and_reach_no_other() {
    let site = Site::with_toml("[pool]\nsize = 1\nprepared_statements = 16");
    let mut clients = [filled(&site), site.client()];
    let sql = |client: usize, number: usize| format!("SELECT k + {number} AS c{number}, {client} FROM t WHERE k = $1");
    for number in 0..40 {
        for (i, client) in clients.iter_mut().enumerate() {
            client.exchange(&[Message::parse(&format!("s{number}"), &sql(i, number), &[])]).ok();
        }
    }
    // More statements than a connection keeps, so each is prepared again.
    for number in (0..40).chain(0..40) {
        for (i, client) in clients.iter_mut().enumerate() {
            let answer = client.exchange(&execute(&format!("s{number}"), &["2"])).ok();
            assert_eq!(answer.lines(), [format!("{}|{i}", number + 2)]);
        }
    }
    clients[0].ok("PREPARE mine AS SELECT count(*) FROM t");
    assert_eq!(clients[1].error("EXECUTE mine").code(), "26000");
    assert_eq!(site.client().exchange(&execute("s0", &["2"])).code(), Some("26000"));
    clients[1].ok("DEALLOCATE ALL");
    assert_eq!(clients[0].number("EXECUTE mine"), 8);
    assert_eq!(clients[0].exchange(&execute("s0", &["2"])).ok().lines(), ["2|0"]);
}

#[test]
fn a_session_leaves_nothing_on_its_connection() {
    let site = Site::with_toml("[pool]\nsize = 1");
    let mut first = filled(&site);
    first.ok("CREATE SEQUENCE counter; SELECT nextval('counter')");
    for sql in ["CREATE TEMP TABLE scratch ()", "DECLARE held CURSOR WITH HOLD FOR SELECT 1", "LISTEN news"] {
        let answer = first.query(sql);
        assert!(matches!(answer.code(), None | Some("0A000")), "{answer:?}");
    }
    drop(first);
    let mut second = site.client();
    assert_eq!(second.error("TABLE scratch").code(), "42P01");
    assert_eq!(second.error("FETCH held").code(), "34000");
    assert_eq!(
        second.error("SELECT currval('counter')").code(),
        if crate::support::plain() { "55000" } else { "0A000" }
    );
    assert_eq!(second.number("SELECT count(*) FROM pg_listening_channels()"), 0);
}

#[test]
fn many_clients_share_a_small_pool() {
    needs_pgweave!();
    let site = Site::with_toml("[pool]\nsize = 2");
    let mut first = filled(&site);
    let work = |mut client: Client, n: usize| {
        for round in 0..10 {
            client.ok(&format!("INSERT INTO t VALUES ({}, 'new')", 100 * n + round));
            assert_eq!(client.number("SELECT count(*) FROM t WHERE k < 100"), 8);
        }
    };
    std::thread::scope(|scope| {
        for n in 1..=12 {
            let client = site.client();
            scope.spawn(move || work(client, n));
        }
    });
    assert_eq!(first.number("SELECT count(*) FROM t"), 128);
    let backends =
        site.on_each_shard("SELECT FROM pg_stat_activity WHERE datname = current_database() AND usename = 'app'");
    assert!(backends.iter().all(|shard| shard.len() <= 2), "{backends:?}");
}

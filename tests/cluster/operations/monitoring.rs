//! Metrics, health, logs and the view of clients.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use super::accounts;
use crate::support::{Health, Options, Site, eventually, free_port, key_on, needs_pgweave};

fn get(port: u16, path: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.1\r\nHost: here\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn metrics_health_and_the_slow_log() {
    needs_pgweave!();
    let port = free_port();
    let toml = format!("[metrics]\nlisten = '127.0.0.1:{port}'\n[log]\nformat = 'json'\nslow_statement = '300ms'");
    let mut site = Site::with(Options { toml, relays: true, ..Options::default() });
    let mut client = accounts(&site);
    client.ok("TABLE accounts");
    client.ok(&format!("SELECT pg_sleep(0.4), 'private' FROM accounts WHERE id = {}", key_on(2)));
    client.error("SELECT 1 / 0");
    let metrics = get(port, "/metrics");
    for line in [
        r#"pgweave_statement_seconds_count{tier="one shard",shard="s2"} 2"#,
        r#"pgweave_statement_seconds_count{tier="fan-out",shard=""}"#,
        r#"pgweave_errors_total{class="22"} 1"#,
        r#"pgweave_clients{state="idle"} 1"#,
        r#"pgweave_pool_waiting{shard="s1",user="app"} 0"#,
        r#"pgweave_transactions_in_doubt{shard="s3"} 0"#,
        "pgweave_move_running",
    ] {
        assert!(metrics.contains(line), "{line}\n{metrics}");
    }
    let log = site.proxies[0].process().output();
    let lines = Vec::from_iter(log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert!(lines.iter().any(|line| line.to_string().contains("pg_sleep")) && !log.contains("private"), "{log}");

    assert!(get(port, "/health").contains(r#""status":"ok""#));
    site.relays[1].set(Health::Down);
    eventually("one shard is down", || get(port, "/health").contains(r#""s1":"down""#));
    assert!(get(port, "/health").starts_with("HTTP/1.1 200"));
    site.relays.iter().for_each(|relay| relay.set(Health::Down));
    eventually("all are down", || get(port, "/health").starts_with("HTTP/1.1 503"));
}

#[test]
fn a_client_is_seen_and_cancelled_by_those_who_may() {
    needs_pgweave!();
    let site = Site::with(Options { more_users: vec!["lodger"], ..Options::default() });
    let (mut owner, mut sleeper) = (accounts(&site), site.client());
    let mut lodger = site.login().with("user", "lodger").client();
    sleeper.start(&format!("SELECT pg_sleep(50) FROM accounts WHERE id = {}", key_on(2)));
    eventually("it sleeps", || site.backends_waiting_for("PgSleep") == 1);
    let id = owner.number("SELECT id FROM pgweave.clients WHERE shards = '{s2}' AND statement ~ 'pg_sleep'");
    assert_eq!(lodger.value(&format!("SELECT state, statement FROM pgweave.clients WHERE id = {id}")), "active|NULL");
    assert_eq!(lodger.error(&format!("SELECT pgweave.cancel_client({id})")).code(), "42501");
    assert_eq!(owner.value(&format!("SELECT pgweave.cancel_client({id})")), "t");
    assert_eq!(sleeper.answer().code(), Some("57014"));
    owner.ok(&format!("SELECT pgweave.cancel_client({id}, disconnect => true)"));
    assert_eq!(sleeper.answer().code(), Some("57P01"));
}

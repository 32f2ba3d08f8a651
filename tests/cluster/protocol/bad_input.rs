//! A malformed message or an absurd statement costs that one client an error.

use super::filled;
use crate::support::{Client, LOST, Message, Site, counted, needs_pgweave};

#[test]
fn a_malformed_message_gets_an_error() {
    let site = Site::new();
    let mut bystander = filled(&site);
    bystander.ok("BEGIN; UPDATE t SET v = 'kept'");
    let parse = Message::parse("", "SELECT v FROM t WHERE k = $1", &[]);
    for message in [
        Message::new(b'?', b""),
        Message::new(b'Q', b"SELECT 'no terminator'"),
        Message::new(b'Q', b"SELECT '\xff\xfe' FROM t\0"),
        Message::new(b'P', b"\0SELECT 1\0\x7f\xff"),
        Message::new(b'B', b""),
        Message::new(b'B', b"\0\0\0\0\0\x01\x7f\xff\xff\xff1"),
        Message::new(b'B', b"\0\0\0\0\0\x01\xff\xff\xff\xf0\0\0"),
        Message::bind_formats("", "", &[7], &[Some(b"1")], &[]),
        Message::bind_formats("", "", &[0, 0], &[Some(b"1")], &[]),
        Message::bind_formats("", "", &[], &[Some(b"1")], &[0, 0, 0]),
        Message::bind_formats("", "", &[], &[Some(b"1\0")], &[]),
        Message::describe(b'X', ""),
        Message::close(b'X', ""),
        Message::new(b'E', b"\0"),
    ] {
        let answer = site.client().exchange(&[parse.clone(), message.clone(), Message::execute("", 0)]);
        assert!(answer.code().is_some_and(|code| code != LOST && code != "XX000"), "{message:?}: {answer:?}");
    }
    for length in [0u32, 3, u32::MAX] {
        let mut client = site.client();
        client.send_bytes(&[&b"Q"[..], &length.to_be_bytes()].concat());
        assert!(client.is_hung_up_on(), "length {length}");
    }
    bystander.ok("COMMIT");
    assert_eq!(bystander.number("SELECT count(*) FROM t WHERE v = 'kept'"), 8);
}

#[test]
fn a_malformed_start_up_is_hung_up_on() {
    let site = Site::new();
    for packet in [
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        vec![0; 8],
        counted(b"\0\x09\0\0user\0app\0\0"),
        counted(b"\0\x03\0\0user\0app"),
        counted(b"\0\x03\0\0\0"),
        [site.login().startup_packet(), Message::query("SELECT 1").encode()].concat(),
        [site.login().startup_packet(), Message::new(b'p', b"SCRAM-SHA-256\0\0\0\0\x03bad").encode()].concat(),
    ] {
        let mut client = Client::open(site.login().port).unwrap();
        client.send_bytes(&packet);
        let answer = client.answer();
        assert!(answer.error.is_some() && client.is_hung_up_on(), "{}: {answer:?}", packet.escape_ascii());
    }
    assert_eq!(site.client().number("SELECT 1"), 1);
}

#[test]
fn an_absurd_statement_gets_an_error() {
    let site = Site::new();
    let mut client = filled(&site);
    let nested = |open: &str, core: &str| format!("SELECT {}{core}{} FROM t", open.repeat(20_000), ")".repeat(20_000));
    for sql in [
        nested("(", "k"),
        nested("(SELECT ", "k"),
        format!("SELECT {}true FROM t", "NOT ".repeat(50_000)),
        format!("SELECT k{} FROM t", "+1".repeat(150_000)),
    ] {
        let error = client.error(&sql);
        assert!(error.is_in_class(&["53", "54", "42601"]), "{sql:.30}: {error:?}");
    }
    let keys: Vec<_> = (0..5_000).map(|key| key.to_string()).collect();
    assert_eq!(client.number(&format!("SELECT count(*) FROM t WHERE k IN ({})", keys.join(","))), 8);
    assert_eq!(client.number(&format!("SELECT count(*) FROM t WHERE k = {}", keys[..1_000].join(" OR k = "))), 8);
}

#[test]
fn short_statements_that_would_take_endless_work() {
    let site = Site::new();
    let mut client = filled(&site);
    let doubled = (0..40).fold("t".to_owned(), |inner, _| format!("(SELECT *, * FROM {inner}) t"));
    for sql in [
        format!("SELECT * FROM {doubled}"),
        format!("EXPLAIN {} SELECT 1", "(dist)".repeat(100_000)),
        format!("CREATE TABLE u (k int) {}", "(".repeat(100_000)),
    ] {
        assert!(client.query(&sql).error.is_some());
    }
    assert_eq!(client.value("SELECT count(*) FROM t"), "8");
}

#[test]
fn an_execute_of_itself_is_refused() {
    needs_pgweave!();
    let site = Site::new();
    let mut client = site.client();
    client.exchange(&[Message::parse("a", "EXECUTE a", &[])]).ok();
    assert_eq!(client.exchange(&[Message::describe(b'S', "a")]).code(), Some("0A000"));
    assert_eq!(client.query("EXECUTE a").code(), Some("0A000"));
}

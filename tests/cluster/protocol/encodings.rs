//! Clients whose encoding is not UTF-8.

use super::Pair;
use crate::support::{Client, Message, Mode};

/// Sends SQL that need not be UTF-8.
fn query(client: &mut Client, sql: &[u8]) -> crate::support::Answer {
    client.send(&[Message::new(b'Q', &[sql, b"\0"].concat())]);
    client.answer()
}

#[test]
fn text_is_converted_in_both_directions() {
    let mut pair = Pair::new();
    pair.ok("UPDATE t SET v = 'é' || v WHERE k < 7; UPDATE t SET v = '日本' WHERE k = 8");
    pair.ok("SET client_encoding = 'latin1'");
    assert_eq!(pair.client.parameters["client_encoding"], "LATIN1");
    pair.ok("SHOW client_encoding");
    pair.both(|client| query(client, b"INSERT INTO t VALUES (20, 'na\xefve'), (21, '\xdf') RETURNING length(v)")).ok();
    pair.ok("SELECT v, convert_to(v, 'UTF8') FROM t WHERE k <> 8 ORDER BY k");

    let sql = "SELECT v, ARRAY[v, NULL], ROW(k, v), to_jsonb(v), -1, $2::text FROM t WHERE v = $1";
    for binary in [0, 1] {
        let bind = Message::bind_formats("", "", &[binary], &[Some(b"\xe9a"), Some(b"\xff")], &[binary]);
        let answer = pair.exchange(&[Message::parse("", sql, &[]), bind, Message::execute("", 0)]).ok();
        assert_eq!(answer.rows.len(), 1);
    }
    pair.both(|client| client.run_with_input("COPY t FROM STDIN", Mode::Simple, &[], b"30\t\xe5\n31\t\xf8\n")).ok();
    pair.ok("COPY (SELECT v, ascii(v) FROM t WHERE k >= 30 ORDER BY k) TO STDOUT");

    let untranslatable = pair.both(|client| client.query("UPDATE t SET v = v || '!' WHERE k = 8 RETURNING v"));
    assert_eq!(untranslatable.code(), Some("22P05"));
    pair.ok("BEGIN; SET LOCAL client_encoding = 'SJIS'");
    assert_eq!(
        pair.both(|client| query(client, b"SELECT v, length('\x95\x5c') FROM t WHERE k = 8")).ok().rows.len(),
        1
    );
    assert_eq!(pair.both(|client| query(client, b"SELECT '\x81'")).code(), Some("22021"));
    pair.ok("ROLLBACK");
    pair.ok("SELECT v FROM t WHERE k = 1");
    pair.ok("RESET client_encoding");
    assert_eq!(pair.ok("SELECT v FROM t WHERE k IN (8, 20) ORDER BY k").lines(), ["日本", "naïve"]);

    let mut started = pair.site.login().with("client_encoding", "win1252").client();
    assert_eq!(started.parameters["client_encoding"], "WIN1252");
    assert_eq!(query(&mut started, b"SELECT ascii('\x80')").lines(), ["8364"]);
    started.ok("SET client_encoding = 'UTF8'");
    assert_eq!(started.value("SELECT ascii('€')"), "8364");
}

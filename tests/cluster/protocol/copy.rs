//! COPY in binary, and COPY that breaks off.

use super::{Pair, filled};
use crate::support::{Client, Message, Mode, Site};

const COPY_IN: &str = "COPY t FROM STDIN (FORMAT binary)";

#[test]
fn binary_goes_in_and_comes_out() {
    let mut pair = Pair::new();
    let source = "SELECT i, nullif(repeat('é', i % 40), '') FROM generate_series(100, 400) i";
    let data = pair.oracle.ok(&format!("COPY ({source}) TO STDOUT (FORMAT binary)")).copy_data();
    for mode in Mode::ALL {
        pair.ok("TRUNCATE t");
        let cut_short = pair.both(|client| client.run_with_input(COPY_IN, mode, &[], &data[..data.len() - 9]));
        assert_eq!(cut_short.code(), Some("22P04"));
        assert_eq!(pair.both(|client| client.run_with_input(COPY_IN, mode, &[], b"1\ttext\n")).code(), Some("22P04"));
        assert_eq!(pair.both(|client| client.run_with_input(COPY_IN, mode, &[], &data)).ok().tags, ["COPY 301"]);
        assert_eq!(pair.client.run("COPY (TABLE t ORDER BY k) TO STDOUT BINARY", mode, &[]).ok().copy_data(), data);
    }
    pair.ok("SELECT v FROM t WHERE k = 123");

    // Rows of several shards, between one header and one trailer.
    let dump = pair.client.ok("COPY t TO STDOUT (FORMAT binary)").copy_data();
    pair.oracle.ok("TRUNCATE t");
    pair.oracle.run_with_input(COPY_IN, Mode::Simple, &[], &dump).ok();
    pair.ok("TABLE t ORDER BY k");
}

#[test]
fn a_copy_that_breaks_off_leaves_nothing() {
    let site = Site::new();
    let mut client = filled(&site);
    let rows: String = (100..20_000).map(|key| format!("{key}\tnew\n")).collect();
    let begin = |client: &mut Client| {
        client.start("COPY t FROM STDIN");
        assert_eq!(client.answer_until(b"GZ").trace, "G");
        client.send(&[Message::new(b'd', rows.as_bytes())]);
    };

    begin(&mut client);
    client.send(&[Message::new(b'f', b"changed my mind\0")]);
    assert_eq!(client.answer().code(), Some("57014"));
    assert_eq!(client.number("SELECT count(*) FROM t"), 8);

    begin(&mut client);
    drop(client);
    let mut client = site.client();
    client.ok("BEGIN; LOCK TABLE t");
    assert_eq!(client.number("SELECT count(*) FROM t"), 8);
}

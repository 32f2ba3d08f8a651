//! Sending and reading many rows.

use crate::support::{Client, Message};

/// `sql` is a COPY FROM STDIN, and `rows` has a line for each row.
pub fn copy(client: &mut Client, sql: &str, rows: &str) {
    client.start(sql);
    client.answer_until(b"GZ").ok();
    rows.as_bytes().chunks(1 << 16).for_each(|chunk| client.send(&[Message::new(b'd', chunk)]));
    client.send(&[Message::new(b'c', b"")]);
    assert_eq!(client.answer().ok().tags, [format!("COPY {}", rows.lines().count())]);
}

/// Runs a query, and keeps none of its rows.
pub fn discard(client: &mut Client, sql: &str) {
    client.start(sql);
    for tag in std::iter::repeat_with(|| client.receive().unwrap().tag).take_while(|&tag| tag != b'Z') {
        assert_ne!(tag, b'E', "{sql:.100}");
    }
}

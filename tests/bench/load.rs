//! Loading rows.

use crate::support::{Client, Message};

/// `sql` is a COPY FROM STDIN, and `rows` has a line for each row.
pub fn copy(client: &mut Client, sql: &str, rows: &str) {
    client.start(sql);
    client.answer_until(b"GZ").ok();
    rows.as_bytes().chunks(1 << 16).for_each(|chunk| client.send(&[Message::new(b'd', chunk)]));
    client.send(&[Message::new(b'c', b"")]);
    assert_eq!(client.answer().ok().tags, [format!("COPY {}", rows.lines().count())]);
}

//! The wire protocol, message by message.

mod bad_input;
mod batches;
mod cancel;
mod copy;
mod defaults;
mod encodings;
mod extended;
mod limits;
mod login;
mod pooling;
mod timeouts;
mod types;

use crate::support::{Answer, Client, Message, Site, compare};

const SCHEMA: [&str; 3] = [
    "CREATE TABLE t (k int PRIMARY KEY, v text)",
    "SELECT create_distributed_table('t', 'k')",
    "INSERT INTO t VALUES (1, 'a'), (2, 'B'), (3, 'c'), (4, 'D'), (5, 'e'), (6, 'F'), (7, 'g'), (8, 'H')",
];

/// A client of `site`, once the table `t` has eight rows, some on each shard.
fn filled(site: &Site) -> Client {
    let mut client = site.client();
    for sql in SCHEMA {
        client.ok(sql);
    }
    client
}

/// Says the same to pgweave and to plain Postgres, and demands the same answers.
struct Pair {
    client: Client,
    oracle: Client,
    site: Site,
}

impl Pair {
    fn new() -> Pair {
        let site = Site::new();
        let mut pair = Pair { client: site.client(), oracle: site.oracle(), site };
        for sql in SCHEMA {
            pair.ok(sql);
        }
        pair
    }

    #[track_caller]
    fn both(&mut self, act: impl Fn(&mut Client) -> Answer) -> Answer {
        let (want, got) = (act(&mut self.oracle), act(&mut self.client));
        if let Err(difference) = compare(&want, &got, true) {
            panic!("{difference}");
        }
        assert_eq!((&got.tags, &got.param_types), (&want.tags, &want.param_types));
        // An error may be found at Parse, Bind or Execute, and after any number of rows.
        assert!(got.error.is_some() || got.trace == want.trace, "got {}, expected {}", got.trace, want.trace);
        got
    }

    #[track_caller]
    fn ok(&mut self, sql: &str) -> Answer {
        self.both(|client| client.query(sql)).ok()
    }

    #[track_caller]
    fn exchange(&mut self, messages: &[Message]) -> Answer {
        self.both(|client| client.exchange(messages))
    }
}

/// Parse, Bind and Execute, all unnamed.
fn unnamed(sql: &str) -> [Message; 3] {
    [Message::parse("", sql, &[]), Message::bind("", "", &[]), Message::execute("", 0)]
}

fn execute(statement: &str, params: &[&str]) -> [Message; 2] {
    [Message::bind("", statement, params), Message::execute("", 0)]
}

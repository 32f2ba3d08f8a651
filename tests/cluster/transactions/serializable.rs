//! SERIALIZABLE transactions that use several shards, as clients taking turns.

use super::bank::*;
use crate::support::{Client, Options, key_on, needs_pgweave};

const BEGIN: &str = "BEGIN ISOLATION LEVEL SERIALIZABLE";

/// Runs each statement in its client's transaction, in order. Returns the SQLSTATEs of the errors.
fn failures(clients: &mut [Client], turns: &[(usize, &str)]) -> Vec<String> {
    clients.iter_mut().for_each(|client| drop(client.ok(BEGIN)));
    let mut codes =
        Vec::from_iter(turns.iter().filter_map(|&(who, sql)| clients[who].query(sql).code().map(String::from)));
    codes.retain(|code| code != "25P02");
    codes
}

#[test]
fn one_transaction_of_a_cycle_fails() {
    for more_proxies in [0, 1] {
        let bank = Bank::new(Options { more_proxies, ..Options::default() });
        let clients = &mut [bank.client(), bank.proxies[more_proxies].client(), bank.client()];
        clients[0].ok("CREATE TABLE names (id int, name text UNIQUE); SELECT create_distributed_table('names', 'id')");
        let (read, write) = ([1, 2, 3].map(balance), [1, 2, 3].map(|shard| add(shard, 1)));
        let name = |shard, name| format!("INSERT INTO names VALUES ({}, '{name}')", key_on(shard));
        let (x, y, end) = (name(1, "x"), name(2, "y"), "COMMIT");
        let (lacks_x, lacks_y) = ("SELECT FROM names WHERE name = 'x'", "SELECT FROM names WHERE name = 'y'");
        let cycles: [&[(usize, &str)]; 4] = [
            // Write skew.
            &[(0, &read[1]), (1, &read[0]), (0, &write[0]), (1, &write[1]), (0, end), (1, end), (2, end)],
            // A ring of three.
            &[
                (0, &read[0]),
                (1, &read[1]),
                (2, &read[2]),
                (0, &write[1]),
                (1, &write[2]),
                (2, &write[0]),
                (0, end),
                (1, end),
                (2, end),
            ],
            // A reader sees the second writer and not the first, though the first comes before the second.
            &[(0, &read[0]), (1, &write[0]), (1, end), (2, SUM), (2, end), (0, &write[1]), (0, end)],
            // Each inserts what the other has looked for in a global index.
            &[(0, lacks_y), (1, lacks_x), (0, &x), (1, &y), (0, end), (1, end), (2, end)],
        ];
        for turns in cycles {
            let codes = failures(clients, turns);
            assert!(!codes.is_empty() && codes.iter().all(|code| code == "40001"), "{codes:?} for {turns:?}");
        }
    }
}

#[test]
fn transactions_without_a_conflict_commit() {
    let bank = Bank::new(Options::default());
    let clients = &mut [bank.client(), bank.client(), bank.client()];
    let turns = [
        (0, &*balance(0)),
        (1, &balance(0)),
        (2, SUM),
        (0, &add(1, 1)),
        (1, &add(2, 1)),
        (1, &add(3, 1)),
        (1, "COMMIT"),
        (0, "COMMIT"),
        (2, SUM),
        (2, "COMMIT"),
    ];
    assert_eq!(failures(clients, &turns), [""; 0]);

    clients[0].ok("SET default_transaction_isolation = serializable");
    assert_eq!(clients[0].ok("UPDATE accounts SET balance = balance + 1").tags, ["UPDATE 4"]);
    assert_eq!(clients[0].number(SUM), TOTAL + 7);
    assert_eq!(clients[1].value(&format!("{BEGIN} READ ONLY DEFERRABLE; {SUM}")), (TOTAL + 7).to_string());
}

#[test]
fn a_transaction_that_usually_stays_on_one_shard_still_has_one_snapshot() {
    needs_pgweave!();
    let bank = Bank::new(Options::default());
    let mut client = bank.client();
    let open_shards = || {
        let open = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND usename = 'app' \
                    AND state = 'idle in transaction'";
        bank.on_each_shard(open).concat().len()
    };
    let mut start = |first: &str, usual: usize| {
        for sql in ["COMMIT", BEGIN, first].repeat(usual + 1) {
            client.ok(sql);
        }
        open_shards()
    };
    assert_eq!(start(&balance(COORDINATOR), 0), 4);
    assert_eq!(start(&balance(COORDINATOR), 30), 1);
    assert_eq!(client.number(SUM), TOTAL, "nothing has changed on the other shards");

    let first = format!("{} AND true", balance(COORDINATOR));
    for sql in ["COMMIT", BEGIN, &first].repeat(31) {
        client.ok(sql);
    }
    bank.open_transfer().ok("COMMIT");
    assert_eq!(client.error(&balance(PARTICIPANT)).code(), "40001");
    for sql in ["ROLLBACK", BEGIN, &first] {
        client.ok(sql);
    }
    bank.open_transfer().ok("COMMIT");
    assert_eq!(client.number(&balance(PARTICIPANT)), 101, "the second try has its snapshot on every shard");
}

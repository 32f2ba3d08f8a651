//! A cycle of waits that no one shard can see ends with 40P01 for one client.

use std::{thread, time::Duration};

use super::bank::*;
use crate::support::{Client, Options, eventually, needs_pgweave};

/// Each client takes the account on its own shard, then wants the next one's.
fn assert_one_victim(bank: &Bank, mut clients: Vec<Client>) {
    let count = clients.len();
    for (i, client) in clients.iter_mut().enumerate() {
        client.ok("BEGIN");
        client.ok(&add(1 + i, -1));
    }
    let finish = |i: usize, client: &mut Client| {
        let error = client.query(&add(1 + (i + 1) % count, 1)).error;
        assert_eq!(client.ok("COMMIT").tags == ["COMMIT"], error.is_none());
        error.map(|error| error.code().to_owned())
    };
    let errors: Vec<_> = thread::scope(|scope| {
        let running: Vec<_> = clients.iter_mut().enumerate().map(|(i, c)| scope.spawn(move || finish(i, c))).collect();
        running.into_iter().filter_map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(errors, ["40P01"]);
    assert_eq!(bank.client().number(SUM), TOTAL);
}

#[test]
fn across_shards_and_between_proxies() {
    let bank = Bank::new(Options { more_proxies: 1, ..Options::default() });
    for proxies in [&[0, 0][..], &[0, 1], &[0, 1, 0]] {
        assert_one_victim(&bank, proxies.iter().map(|&proxy| bank.proxies[proxy].client()).collect());
    }
}

#[test]
fn through_a_full_pool() {
    let bank = Bank::new(Options { toml: "[pool]\nsize = 1".into(), ..Options::default() });
    assert_one_victim(&bank, vec![bank.client(), bank.client()]);
}

#[test]
fn a_long_wait_is_no_deadlock() {
    let bank = Bank::new(Options { toml: IMPATIENT.into(), ..Options::default() });
    let (mut holder, mut waiter) = (bank.open_transfer(), bank.client());
    waiter.ok("BEGIN");
    waiter.ok(&add(0, -1));
    waiter.start(&add(PARTICIPANT, 1));
    eventually("the update waits", || bank.backends_waiting_for("transactionid") == 1);
    assert!(waiter.stays_silent(Duration::from_secs(3)), "{:?}", waiter.answer());
    holder.ok("COMMIT");
    waiter.answer().ok();
    waiter.ok("COMMIT");
    assert_eq!(waiter.number(SUM), TOTAL);
}

#[test]
fn concurrent_reference_writes_and_ddl_leave_every_copy_the_same() {
    needs_pgweave!();
    let bank = Bank::new(Options { more_proxies: 1, ..Options::default() });
    bank.client()
        .ok("CREATE TABLE log (trail text); INSERT INTO log VALUES (''); SELECT create_reference_table('log')");
    let work = |mut client: Client, name: usize| {
        let mut succeeds = |sql: &str| {
            let answer = client.query(sql);
            assert!(matches!(answer.code(), None | Some("40P01")), "{sql}: {answer:?}");
            answer.error.is_none()
        };
        let append = format!("UPDATE log SET trail = trail || {name}");
        let alter = format!("ALTER TABLE accounts ADD COLUMN c{name} int");
        for sql in [&append, &append, &alter, &append, &append, &append] {
            eventually("the statement is no deadlock's victim", || succeeds(sql));
        }
    };
    thread::scope(|scope| {
        for name in 0..4 {
            let client = bank.proxies[name % 2].client();
            scope.spawn(move || work(client, name));
        }
    });
    let columns =
        "SELECT attname FROM pg_attribute WHERE attrelid = 'accounts'::regclass AND attnum > 2 ORDER BY attnum";
    let (trails, columns) = (bank.on_each_shard("TABLE log").concat(), bank.on_each_shard(columns));
    assert!(trails[0].len() == 20 && trails.iter().all(|trail| *trail == trails[0]), "{trails:?}");
    assert!(columns[0].len() == 4 && columns.iter().all(|names| *names == columns[0]), "{columns:?}");
}

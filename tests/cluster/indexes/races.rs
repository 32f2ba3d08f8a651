//! Transactions that meet on the same few values.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;
use crate::support::{Fault, Moment, SHARDS, Step, key_on, needs_pgweave};

fn racing<T: Send>(site: &Site, racers: usize, race: impl Fn(usize, &mut Client) -> T + Sync) -> Vec<T> {
    let clients = Vec::from_iter((0..racers).map(|n| site.proxies[n % site.proxies.len()].client()));
    thread::scope(|scope| {
        let race = &race;
        let racers = Vec::from_iter(
            clients.into_iter().enumerate().map(|(n, mut client)| scope.spawn(move || race(n, &mut client))),
        );
        racers.into_iter().map(|racer| racer.join().unwrap()).collect()
    })
}

#[test]
fn of_racing_inserts_exactly_one_commits() {
    let (site, _) = site(Options { more_proxies: 1, ..Options::default() });
    let start = Barrier::new(SHARDS);
    let outcomes = racing(&site, SHARDS, |n, client| {
        let insert = |id| {
            start.wait();
            client.query(&format!("INSERT INTO users VALUES ({}, {id}, 'm{id}')", key_on(n))).error
        };
        Vec::from_iter((0..25).map(insert))
    });
    for id in 0..25 {
        let errors = Vec::from_iter(outcomes.iter().filter_map(|each| each[id].as_ref()));
        assert_eq!(errors.len(), SHARDS - 1);
        for error in errors {
            let detail =
                if error.get('n') == "users_pkey" { format!("(id)=({id})") } else { format!("(email)=(m{id})") };
            assert_eq!((error.code(), error.get('D')), ("23505", &*format!("Key {detail} already exists.")));
        }
    }
}

#[test]
fn racing_upserts_lose_no_update() {
    let (site, mut client) = site(Options::default());
    racing(&site, SHARDS, |n, client| {
        for id in 0..25 {
            let values = format!("({}, {id}, 1)", key_on(n));
            client.ok(&format!("INSERT INTO users (tenant, id, visits) VALUES {values} ON CONFLICT (id) DO UPDATE SET visits = users.visits + 1"));
        }
    });
    assert_eq!(client.value("SELECT count(*), sum(visits) FROM users"), format!("25|{}", 25 * SHARDS));
}

#[test]
fn random_writes_on_a_few_values_leave_the_indexes_whole() {
    needs_pgweave!();
    let (site, mut client) = site(Options { more_proxies: 1, ..Options::default() });
    client.ok("CREATE GLOBAL INDEX ON users (city) INCLUDE (visits)");
    let done = racing(&site, 4, |n, client| {
        let mut dice = StdRng::seed_from_u64(n as u64);
        let write = |_: &_| {
            let [tenant, id, other] = [8, 5, 5].map(|bound| dice.random_range(0..bound));
            let answer = client.query(&match dice.random_range(0..7) {
                0 | 1 => format!("INSERT INTO users VALUES ({tenant}, {id}, 'm{other}', 'c{}')", id % 2),
                2 => format!("INSERT INTO users VALUES ({tenant}, {id}) ON CONFLICT DO NOTHING"),
                3 => format!("UPDATE users SET email = 'm{other}', visits = visits + 1 WHERE id = {id}"),
                4 => format!("UPDATE users SET tenant = {tenant} WHERE email = 'm{other}'"),
                5 => format!("UPDATE users SET visits = visits + 1 WHERE tenant = {tenant}"),
                _ => format!("DELETE FROM users WHERE id = {id}"),
            });
            assert!(answer.code().is_none_or(|code| ["23505", "40001", "40P01"].contains(&code)), "{answer:?}");
            answer.error.is_none()
        };
        (0..150).filter(write).count()
    });
    assert!(done.iter().all(|&count| count > 50), "{done:?}");
    assert_eq!(faults(&mut client), NONE);
    assert_eq!(
        client.value("SELECT count(id) = count(DISTINCT id) AND count(email) = count(DISTINCT email) FROM users"),
        "t"
    );
}

#[test]
fn a_lookup_never_misses_a_value_that_is_passed_between_shards() {
    let (site, mut client) = site(Options::default());
    client.ok(&format!("INSERT INTO users VALUES ({}, 1, 'token')", key_on(0)));
    let is_over = AtomicBool::new(false);
    racing(&site, 3, |n, client| {
        for round in (1..=60).filter(|_| n == 0) {
            let insert = format!("INSERT INTO users VALUES ({}, 1, 'token')", key_on(round % SHARDS));
            client.ok(&format!("DELETE FROM users WHERE id = 1; {insert}"));
        }
        is_over.fetch_or(n == 0, Ordering::SeqCst);
        while !is_over.load(Ordering::SeqCst) {
            assert_eq!(client.lines("SELECT visits FROM users WHERE email = 'token'"), ["0"]);
            assert_eq!(client.value("SELECT count(visits) FROM users WHERE id IN (1, 2)"), "1");
        }
    });
}

/// The row's shard has committed, and the shard of its index entry has not committed yet.
#[test]
fn a_row_that_can_be_seen_can_be_found_and_changed() {
    needs_pgweave!();
    let (site, mut client) = site(Options { relays: true, ..Options::default() });
    let (tenant, id) = (key_on(3), key_on(1));
    for (then, tag) in [(format!("id = {id}"), "lookup"), (format!("tenant = {tenant}"), "write")] {
        let traps = site.relays[1].hold_prepared();
        let mut writer = site.client();
        writer.start(&format!("INSERT INTO users VALUES ({tenant}, {id})"));
        traps[0].wait();
        assert_eq!(client.number(&format!("SELECT id FROM users WHERE tenant = {tenant}")), id);
        client.start(&format!("DELETE FROM users WHERE {then}"));
        assert!(client.stays_silent(std::time::Duration::from_millis(300)), "{tag}");
        drop(traps);
        writer.answer().ok();
        assert_eq!(client.answer().tags, ["DELETE 1"], "{tag}");
        assert_eq!(faults(&mut client), NONE, "{tag}");
    }
}

/// Outside a block, the statement takes its snapshot only after it has read the index.
#[test]
fn a_row_that_moves_between_a_lookup_and_the_snapshot_is_found() {
    needs_pgweave!();
    let (site, mut owner) = site(Options { relays: true, more_users: vec!["finder"], ..Options::default() });
    let id = key_on(1);
    owner.ok(&format!("GRANT ALL ON users TO finder; INSERT INTO users VALUES ({}, {id})", key_on(3)));
    for (level, shard) in [("repeatable read", 2), ("serializable", 3)] {
        let mut finder = site.login().with("user", "finder").with("default_transaction_isolation", level).client();
        let trap = site.relays[1].trap(Fault::Hold, Moment::After, Step { user: "finder", texts: &["index_"] });
        finder.start(&format!("UPDATE users SET email = '{level}' WHERE id = {id}"));
        trap.wait();
        owner.ok(&format!("UPDATE users SET tenant = {}", key_on(shard)));
        drop(trap);
        assert_eq!(finder.answer().ok().tags, ["UPDATE 1"], "{level}");
    }
}

#[test]
fn a_parent_that_is_moving_is_never_missing() {
    let (site, mut client) = site(Options::default());
    client.ok("CREATE TABLE notes (n int, user_id int REFERENCES users)");
    client.ok("INSERT INTO users VALUES (1, 1), (2, 2)");
    let stored = racing(&site, 4, |n, client| {
        let write = |round: usize| match n {
            0 | 1 => format!("UPDATE users SET tenant = {} WHERE id = {}", key_on(round % SHARDS), n + 1),
            _ => format!("INSERT INTO notes VALUES ({round}, {})", 1 + round % 2),
        };
        let errors = Vec::from_iter((0..60).filter_map(|round| client.query(&write(round)).error));
        assert!(errors.iter().all(|error| error.code().starts_with("40")), "{errors:?}");
        60 - errors.len()
    });
    assert_eq!(
        client.value("SELECT count(*) FROM notes JOIN users ON id = user_id"),
        (stored[2] + stored[3]).to_string()
    );
}

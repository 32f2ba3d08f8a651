//! Races on a global unique key, or on a reference row, end as they do on one Postgres.

use std::thread;

use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::support::{Answer, Client, Options, SHARDS, Site, eventually, key_on};

const USERS: &str = "CREATE TABLE users (org int, email text UNIQUE, visits int NOT NULL DEFAULT 1);
                     SELECT create_distributed_table('users', 'org')";
const COUNT_VISIT: &str = "ON CONFLICT (email) DO UPDATE SET visits = users.visits + 1";

/// Two sessions, on a proxy each.
struct Rivals {
    site: Site,
    one: Client,
    two: Client,
}

impl Rivals {
    fn new(schema: &str) -> Self {
        let site = Site::with(Options { more_proxies: 1, ..Options::default() });
        let (mut one, two) = (site.client(), site.proxies[1].client());
        one.ok(schema);
        Self { site, one, two }
    }

    /// Starts `second` while `first` is uncommitted, and runs `then` once `second` waits. Returns the answer to `second`.
    fn race(&mut self, first: &str, second: &str, then: &str) -> String {
        self.one.ok(&format!("BEGIN; {first}"));
        self.two.start(second);
        eventually("the second session waits", || self.site.backends_waiting_for("transactionid") > 0);
        self.one.ok(then);
        let answer = summary(self.two.answer());
        self.two.ok("COMMIT");
        answer
    }
}

/// The SQLSTATE, or else the rows, or else the last tag.
fn summary(answer: Answer) -> String {
    let rows = Some(answer.lines().join(" ")).filter(|rows| !rows.is_empty());
    answer.code().map(String::from).or(rows).unwrap_or_else(|| answer.tags.last().unwrap().clone())
}

fn insert(shard: usize, email: &str) -> String {
    format!("INSERT INTO users VALUES ({}, '{email}')", key_on(shard))
}

fn upsert(shard: usize, email: &str) -> String {
    format!("{} {COUNT_VISIT} RETURNING org, visits", insert(shard, email))
}

fn delete(email: &str) -> String {
    format!("DELETE FROM users WHERE email = '{email}'")
}

fn move_to(shard: usize, email: &str) -> String {
    format!("UPDATE users SET org = {} WHERE email = '{email}'", key_on(shard))
}

fn row(shard: usize, visits: usize) -> String {
    format!("{}|{visits}", key_on(shard))
}

#[test]
fn the_loser_of_a_race_sees_what_the_winner_left() {
    let mut rivals = Rivals::new(USERS);
    assert_eq!(rivals.race(&upsert(1, "a"), &upsert(2, "a"), "COMMIT"), row(1, 2));
    assert_eq!(rivals.race(&upsert(1, "b"), &upsert(2, "b"), "ROLLBACK"), row(2, 1));
    assert_eq!(rivals.race(&delete("a"), &upsert(2, "a"), "COMMIT"), row(2, 1));
    assert_eq!(rivals.race(&move_to(0, "a"), &format!("BEGIN; {}", upsert(1, "a")), "COMMIT"), row(0, 2));
    let rename = "UPDATE users SET email = 'c' WHERE email = 'a'";
    assert_eq!(rivals.race(rename, &upsert(1, "c"), "COMMIT"), row(0, 3));
    let both = format!("{}, ({}, 'd') {COUNT_VISIT} RETURNING org, visits", insert(1, "e"), key_on(2));
    assert_eq!(rivals.race(&insert(0, "d"), &both, "COMMIT"), format!("{} {}", row(1, 1), row(0, 2)));

    let rewrite = "ON CONFLICT (email) DO UPDATE SET email = lower(excluded.email)";
    for (at, level) in ["REPEATABLE READ", "SERIALIZABLE"].into_iter().enumerate() {
        for (clause, code) in [("", "23505"), ("ON CONFLICT DO NOTHING", "40001"), (rewrite, "40001")] {
            let email = format!("{at}-{}", clause.len());
            let second = format!("BEGIN ISOLATION LEVEL {level}; {} {clause}", insert(2, &email));
            assert_eq!(rivals.race(&insert(1, &email), &second, "COMMIT"), code, "{second}");
        }
    }
    // Under SERIALIZABLE, a key that was found free is never reported as a duplicate. One that was found taken is.
    let check_and = |shard, email: &str| {
        let check = format!("SELECT FROM users WHERE email = '{email}'");
        format!("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; {check}; {}", insert(shard, email))
    };
    assert_eq!(rivals.race(&check_and(1, "f"), &format!("BEGIN; {}", check_and(2, "f")), "COMMIT"), "40001");
    assert_eq!(rivals.two.error(&format!("BEGIN; {}", check_and(2, "f"))).code(), "23505");
}

#[test]
fn a_waiting_rival_does_not_hold_the_key() {
    let mut rivals = Rivals::new(USERS);
    // The entries of these keys are on various shards, among them the one where the two rows meet.
    for email in ["a", "b", "c", "d"] {
        rivals.one.ok(&insert(1, email));
        let again = format!("{}; COMMIT", insert(2, email));
        assert_eq!(rivals.race(&delete(email), &insert(2, email), &again), "23505");
    }
    let second = format!("BEGIN; {}; {}", insert(0, "earlier"), upsert(2, "e"));
    assert_eq!(rivals.race(&insert(1, "e"), &second, &format!("{}; COMMIT", move_to(2, "e"))), row(2, 2));
    let rename = "BEGIN; UPDATE users SET email = 'f' WHERE email = 'a'";
    assert_eq!(rivals.race(&insert(1, "f"), rename, &format!("{}; ROLLBACK", move_to(2, "f"))), "UPDATE 1");
    let emails = rivals.one.lines("SELECT email FROM users ORDER BY email COLLATE \"C\"");
    assert_eq!(emails, ["b", "c", "d", "e", "earlier", "f"]);

    // A deadlock that one Postgres has is still reported.
    rivals.one.ok(&format!("BEGIN; {}", insert(1, "x")));
    rivals.two.ok(&format!("BEGIN; {}", insert(2, "y")));
    rivals.one.start(&insert(1, "y"));
    rivals.two.start(&insert(2, "x"));
    let mut ends = [summary(rivals.one.answer()), summary(rivals.two.answer())];
    ends.sort();
    assert_eq!(ends, ["40P01", "INSERT 0 1"]);
}

#[test]
fn a_waiting_delete_does_not_hold_a_reference_row() {
    let mut rivals = Rivals::new(
        "CREATE TABLE plans (id int PRIMARY KEY); SELECT create_reference_table('plans'); INSERT INTO plans VALUES (1);
         CREATE TABLE orgs (id int, plan int REFERENCES plans); SELECT create_distributed_table('orgs', 'id')",
    );
    let refer = |shard| format!("INSERT INTO orgs VALUES ({}, 1)", key_on(shard));
    let then = format!("{}; {}; COMMIT", refer(0), refer(2));
    assert_eq!(rivals.race(&refer(1), "DELETE FROM plans", &then), "23503");
}

#[test]
fn upserts_count_every_visit_while_rows_move_and_go() {
    let Rivals { site, mut one, .. } = Rivals::new(USERS);
    let work = |number: usize| {
        let (mut client, mut dice) = (site.proxies[number % 2].client(), StdRng::seed_from_u64(number as u64));
        let (mut counted, mut removed) = (0, 0);
        for _ in 0..60 {
            let (shard, email) = (dice.random_range(0..SHARDS), ["a", "b"][dice.random_range(0..2)]);
            match dice.random_range(0..4) {
                0 => {
                    let visits = client.lines(&format!("{} RETURNING visits", delete(email)));
                    removed += visits.iter().map(|text| text.parse::<i64>().unwrap()).sum::<i64>();
                }
                1 => drop(client.ok(&move_to(shard, email))),
                _ => counted += client.lines(&upsert(shard, email)).len() as i64,
            }
        }
        counted - removed
    };
    let left: i64 = thread::scope(|scope| {
        let workers = Vec::from_iter((0..4).map(|number| scope.spawn(move || work(number))));
        workers.into_iter().map(|worker| worker.join().unwrap()).sum()
    });
    assert_eq!(one.number("SELECT coalesce(sum(visits), 0) FROM users"), left);
}

#[test]
fn one_of_two_overlapping_rows_wins() {
    let mut rivals = Rivals::new(
        "CREATE TABLE stays (org int, nights int4range, EXCLUDE USING gist (nights WITH &&));
         SELECT create_distributed_table('stays', 'org')",
    );
    let book =
        |shard, first: i32| format!("INSERT INTO stays VALUES ({}, int4range({first}, {first} + 2))", key_on(shard));
    let try_to = |shard, first| format!("{} ON CONFLICT DO NOTHING", book(shard, first));
    assert_eq!(rivals.race(&book(1, 10), &book(2, 11), "COMMIT"), "23P01");
    assert_eq!(rivals.race(&book(1, 20), &book(2, 21), "ROLLBACK"), "INSERT 0 1");
    assert_eq!(rivals.race(&book(1, 30), &try_to(2, 31), "COMMIT"), "INSERT 0 0");
    assert_eq!(rivals.race("DELETE FROM stays WHERE nights @> 30", &book(0, 31), "COMMIT"), "INSERT 0 1");
    let error = rivals.one.error(&book(2, 32));
    assert_eq!(error.get('D'), "Key (nights)=([32,34)) conflicts with existing key (nights)=([31,33)).");
}

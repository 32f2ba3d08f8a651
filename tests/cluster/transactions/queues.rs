//! Under SERIALIZABLE, pgweave's own tables cause no conflict between transactions that have none on one Postgres.

use crate::support::{Client, SHARDS, Site, is_thorough, key_on, plain};

const BEGIN: &str = "BEGIN ISOLATION LEVEL SERIALIZABLE";
const SCHEMA: &str = "
    CREATE TABLE users (org int, id int, email text UNIQUE NOT NULL, visits int DEFAULT 0);
    CREATE INDEX ON users (org, id);
    CREATE TABLE plans (id int PRIMARY KEY, seats int);
    CREATE TABLE boxes (org int, id int);
    CREATE INDEX ON boxes (id);
    SELECT create_distributed_table('users', 'org'), create_distributed_table('boxes', 'org'), create_reference_table('plans')";
/// Leaves out `pivots`, whose conflicts are wanted, and the tables that only DDL or pgweave's own login writes.
const PAGE_AND_TABLE_LOCKS: &str = "
    SELECT DISTINCT relname FROM pg_locks JOIN pg_class c ON c.oid = relation
    WHERE mode = 'SIReadLock' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
        AND relnamespace = 'pgweave'::regnamespace AND locktype <> 'tuple' AND relname !~ '^(proxies|map|identity|pivots|unseen)'";

fn site() -> (Site, [Client; 2]) {
    let site = Site::new();
    let mut clients = [site.client(), site.client()];
    clients[0].ok(SCHEMA);
    (site, clients)
}

/// Both clients run each statement in turn, with `#` as 1 or 2, and then commit.
#[track_caller]
fn assert_both_commit(site: &Site, clients: &mut [Client; 2], statements: &[&str]) {
    for sql in [BEGIN].iter().chain(statements) {
        for (client, number) in clients.iter_mut().zip(["1", "2"]) {
            client.ok(&sql.replace('#', number));
        }
    }
    if !plain() {
        assert_eq!(site.on_each_shard(PAGE_AND_TABLE_LOCKS).concat(), [""; 0], "{statements:?}");
    }
    for client in clients {
        assert_eq!(client.ok("COMMIT").tags, ["COMMIT"]);
    }
}

#[test]
fn writers_of_different_rows_both_commit() {
    let (site, mut clients) = site();
    let (a, b) = (key_on(1), key_on(2));

    // Index entries, also from a statement that is rolled back.
    let insert =
        |n| format!("INSERT INTO users SELECT {a}, #{n} * 100 + n, '#{n}-' || n FROM generate_series(1, 20) n");
    assert_both_commit(&site, &mut clients, &[&insert(0), "SAVEPOINT s", &insert(1), "ROLLBACK TO s", &insert(2)]);
    assert_eq!(clients[0].number("SELECT count(*) FROM users"), 80);

    // Entries that are sought, and removed. The rows are far enough apart to be on different pages of each index.
    let upsert = format!("INSERT INTO users VALUES ({a}, #, 'new#') ON CONFLICT (email) DO UPDATE SET visits = 1");
    assert_both_commit(&site, &mut clients, &[&upsert]);
    clients[0].ok(&format!("INSERT INTO users SELECT {b}, n, n FROM generate_series(1, 2999) n"));
    let rename = format!("UPDATE users SET email = 'renamed#' WHERE org = {b} AND id = #000");
    assert_both_commit(&site, &mut clients, &[&rename, &format!("DELETE FROM users WHERE org = {b} AND id = #001")]);
    let conflict =
        format!("INSERT INTO users VALUES ({a}, 0, 'renamed1') ON CONFLICT (email) DO UPDATE SET visits = 1");
    assert_eq!(clients[0].value(&format!("{BEGIN}; {conflict} RETURNING id; COMMIT")), "1000");

    // Changes of a reference table.
    assert_both_commit(&site, &mut clients, &["INSERT INTO plans VALUES (#, 0)", "INSERT INTO plans VALUES (#0, 0)"]);
    let (update, delete) = ("UPDATE plans SET seats = seats + # WHERE id = #", "DELETE FROM plans WHERE id = #0");
    // The copies are small enough to tempt the planner into reading them whole.
    (1..SHARDS).filter(|_| !plain()).for_each(|shard| drop(site.shard(shard).ok("ANALYZE plans")));
    assert_both_commit(&site, &mut clients, &[update, delete, update]);
    assert_eq!(clients[0].lines("SELECT * FROM plans ORDER BY id"), ["1|2", "2|4"]);

    // Rows that change shard.
    clients[0]
        .ok(&format!("INSERT INTO boxes SELECT org, generate_series(1, 2999) FROM (VALUES ({a}), ({b})) v (org)"));
    let send = format!("UPDATE boxes SET org = {b} WHERE org = {a} AND id = #000");
    assert_both_commit(&site, &mut clients, &[&send]);
    assert_eq!(clients[0].number(&format!("SELECT count(*) FROM boxes WHERE org = {b}")), 3001);

    if !plain() {
        assert_eq!(clients[0].lines("SELECT * FROM pgweave.check_indexes()"), [""; 0]);
        assert_eq!(clients[0].lines("SELECT * FROM pgweave.check_cluster()"), [""; 0]);
    }
}

#[test]
fn a_statement_that_queues_too_many_rows_to_list_loses_none() {
    let (site, [mut client, _]) = site();
    let (a, b) = (key_on(1), key_on(2));
    client.ok(BEGIN);
    for rows in [120, 7000, 3] {
        client.ok("DELETE FROM users; DELETE FROM plans; DELETE FROM boxes");
        client.ok(&format!("INSERT INTO users SELECT {a}, n, n FROM generate_series(1, {rows}) n"));
        client.ok("UPDATE users SET email = 'x' || email");
        client.ok(&format!("INSERT INTO plans SELECT generate_series(1, {rows})"));
        let moved = if is_thorough() { rows } else { rows.min(120) };
        client.ok(&format!("INSERT INTO boxes SELECT {a}, generate_series(1, {moved}); UPDATE boxes SET org = {b}"));
        assert_eq!(client.number(&format!("SELECT count(*) FROM boxes WHERE org = {b}")), moved);
        assert_eq!(client.number(&format!("SELECT id FROM users WHERE email = 'x{rows}'")), rows);
    }
    client.ok("COMMIT");
    if !plain() {
        assert_eq!(site.on_each_shard("SELECT count(*) FROM plans"), [["3"]; SHARDS]);
        assert_eq!(client.lines("SELECT * FROM pgweave.check_indexes()"), [""; 0]);
    }
}

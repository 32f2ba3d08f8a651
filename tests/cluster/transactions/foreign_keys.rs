//! A foreign key across shards holds under concurrent writers, as it does on one Postgres.

use crate::support::{Client, Options, Site, eventually, key_on, needs_pgweave};

const SCHEMA: &str = "CREATE TABLE docs (id int PRIMARY KEY, org int);
    CREATE TABLE links (org int, doc int REFERENCES docs ON DELETE CASCADE);
    CREATE TABLE stars (org int, doc int REFERENCES docs);
    SELECT create_distributed_table('docs', 'org'), create_distributed_table('links', 'org'), create_distributed_table('stars', 'org')";

fn start() -> (Site, Client, Client) {
    let site = Site::with(Options { more_proxies: 1, ..Options::default() });
    let (mut one, two) = (site.client(), site.proxies[1].client());
    one.ok(SCHEMA);
    one.ok(&format!("INSERT INTO docs SELECT generate_series(1, 9), {}", key_on(1)));
    (site, one, two)
}

fn refer(table: &str, doc: i32) -> String {
    format!("INSERT INTO {table} VALUES ({}, {doc})", key_on(2))
}

fn delete(doc: i32) -> String {
    format!("DELETE FROM docs WHERE id = {doc}")
}

#[test]
fn a_new_reference_and_the_delete_of_its_parent_wait_for_each_other() {
    let (site, mut one, mut two) = start();
    let mut race = |first: &str, second: &str, end: &str| {
        one.ok(&format!("BEGIN; {first}"));
        two.start(second);
        eventually("the second session waits", || site.backends_waiting_for("transactionid") > 0);
        one.ok(end);
        two.answer().code().unwrap_or_default().to_owned()
    };
    // The first reference of each table is also the first that crosses tenants.
    assert_eq!(race(&refer("links", 1), &delete(1), "COMMIT"), "");
    assert_eq!(race(&refer("stars", 2), &delete(2), "COMMIT"), "23503");
    assert_eq!(race(&refer("stars", 3), &delete(3), "ROLLBACK"), "");
    assert_eq!(race(&delete(4), &refer("links", 4), "COMMIT"), "23503");
    assert_eq!(race(&delete(5), &refer("links", 5), "ROLLBACK"), "");
    let change_tenant = format!("UPDATE docs SET org = {} WHERE id = 6", key_on(3));
    assert_eq!(race(&change_tenant, &refer("links", 6), "COMMIT"), "");
    assert_eq!(race("DELETE FROM stars", &delete(2), "COMMIT"), "");
    assert_eq!(two.lines("SELECT doc FROM links JOIN docs ON id = doc ORDER BY 1"), ["5", "6"]);
    assert_eq!(two.value("SELECT count(*) FROM links"), "2");

    for (table, doc, code) in [("links", 7, "40001"), ("stars", 8, "23503")] {
        one.ok("BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE docs");
        two.ok(&refer(table, doc));
        assert_eq!(one.error(&delete(doc)).code(), code, "a reference that the snapshot lacks");
        one.ok("ROLLBACK");
    }
    // An older transaction makes the child row recent, and a savepoint hides who has deleted it.
    let mut older = site.shard(2);
    older.ok("BEGIN; SELECT pg_current_xact_id()");
    two.ok(&refer("links", 9));
    one.ok(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ; SAVEPOINT inner_part; {}; COMMIT", delete(9)));
    assert_eq!(two.value("SELECT count(*) FROM links WHERE doc = 9"), "0");
}

#[test]
fn references_hold_through_a_move_and_on_a_restarted_proxy() {
    needs_pgweave!();
    let (mut site, mut one, _) = start();
    one.ok(&format!("INSERT INTO stars VALUES ({}, 1), ({}, 2)", key_on(1), key_on(2)));
    one.ok(&refer("links", 3));
    one.ok(&format!("SELECT pgweave.isolate_tenant('docs', '{}', 's3')", key_on(1)));
    site.proxies[0].kill();
    site.restart(0);
    let mut client = site.client();
    assert_eq!([1, 2].map(|doc| client.error(&delete(doc)).code().to_owned()), ["23503"; 2]);
    client.ok(&delete(3));
    assert_eq!(client.lines("TABLE links"), [""; 0]);
    assert_eq!(client.value("SELECT count(*) FROM stars JOIN docs ON id = doc"), "2");
    assert_eq!(client.lines("SELECT * FROM pgweave.check_cluster()"), [""; 0]);
}

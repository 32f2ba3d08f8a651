//! A write that waits for a row finds it, however often the row has changed or moved meanwhile.

use crate::support::{Client, Options, Site, eventually, key_on, plain};

const SCHEMA: &str = "
    CREATE TABLE tasks (org int, id int UNIQUE, n int NOT NULL DEFAULT 0);
    SELECT create_distributed_table('tasks', 'org');
    CREATE TABLE notes (task int REFERENCES tasks (id), n int NOT NULL DEFAULT 0);
    GRANT SELECT, DELETE ON notes TO clerk;
    CREATE FUNCTION trap(oid, regclass) RETURNS boolean LANGUAGE plpgsql
        AS 'BEGIN ASSERT current_user = session_user; RETURN $1 = $2::oid; END';
    CREATE OPERATOR = (LEFTARG = oid, RIGHTARG = regclass, FUNCTION = trap)";
const COUNT: &str = "UPDATE tasks SET n = n + 1 WHERE n < 100 RETURNING org, id, n";

fn move_task(id: usize, shard: usize) -> String {
    format!("UPDATE tasks SET org = {} WHERE id = {id}", key_on(shard))
}

/// The sorted rows of `write`, which starts in a block while `first` is uncommitted. `then` runs once it waits.
fn behind(site: &Site, waiter: &mut Client, first: &str, write: &str, then: &str) -> Vec<String> {
    let (mut mover, org) = (site.client(), key_on(1));
    mover.ok(&format!(
        "DELETE FROM notes; DELETE FROM tasks; INSERT INTO tasks VALUES ({org}, 1), ({org}, 2); INSERT INTO notes VALUES (1)"
    ));
    mover.ok(&format!("BEGIN; {first}"));
    waiter.ok("BEGIN");
    waiter.start(write);
    eventually(first, || site.backends_waiting_for("transactionid") > 0);
    mover.ok(&format!("{then}; COMMIT"));
    let mut rows = waiter.answer().ok().lines();
    waiter.ok("COMMIT");
    rows.sort_by_key(|row| row.split('|').nth(1).map(String::from));
    rows
}

#[test]
fn a_waiting_write_follows_its_rows() {
    let site = Site::with(Options { more_users: vec!["clerk"], ..Options::default() });
    let (mut owner, mut clerk) = (site.client(), site.login().with("user", "clerk").client());
    owner.ok(SCHEMA);
    let task = |shard, id, n| format!("{}|{id}|{n}", key_on(shard));
    let (raise, add) = ("UPDATE tasks SET n = 10 WHERE id = 1", format!("INSERT INTO tasks VALUES ({}, 3)", key_on(0)));

    // The new row shows that the statement has kept its snapshot.
    let hops = format!("{}; {}; {raise}; {add}", move_task(1, 0), move_task(1, 1));
    assert_eq!(behind(&site, &mut owner, &move_task(1, 2), COUNT, &hops), [task(1, 1, 11), task(1, 2, 1)]);
    let removal = format!("DELETE FROM tasks WHERE id = 2; {add}");
    assert_eq!(behind(&site, &mut owner, &move_task(2, 2), COUNT, &removal), [task(1, 1, 1)]);
    // This row leaves no trail, so the statement starts again.
    assert_eq!(behind(&site, &mut owner, raise, COUNT, &move_task(1, 2)), [task(2, 1, 11), task(1, 2, 1)]);

    // A child row goes with its parent, and is found by a role that may not lock it.
    let (note, delete) = ("INSERT INTO notes VALUES (2)", "DELETE FROM notes WHERE n < 100 RETURNING task, n");
    let first = format!("{}; UPDATE notes SET n = 5", move_task(1, 2));
    assert_eq!(behind(&site, &mut clerk, &first, delete, note), ["1|5"]);

    if !plain() {
        // Such a function would run a client's cursor with its owner's rights.
        let fetchers = "SELECT proname FROM pg_proc WHERE prosecdef AND prosrc ~ 'FETCH|held_snapshot'";
        assert!(site.on_each_shard(fetchers).concat().is_empty());
        let sql = "SELECT FROM pgweave.departures UNION ALL SELECT FROM pg_proc WHERE proname ~ '^lock_rows_'";
        eventually("nothing is left behind", || site.on_each_shard(sql).concat().is_empty());
    }
}

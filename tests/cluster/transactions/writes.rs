//! Under READ COMMITTED, a write that meets another transaction ends as it does on one Postgres.

use std::{thread, time::Duration};

use crate::support::{Client, Mode, Options, Site, eventually};

const TABLES: &str = "
    CREATE TABLE items (id int PRIMARY KEY, n int NOT NULL DEFAULT 0, kind int);
    SELECT create_distributed_table('items', 'id');
    CREATE TABLE parts (id int PRIMARY KEY, amount int);
    SELECT create_distributed_table('parts', 'id');
    CREATE TABLE links (link int PRIMARY KEY, item int, amount int);
    SELECT create_distributed_table('links', 'link');
    CREATE TABLE users (org int, email text UNIQUE, visits int NOT NULL DEFAULT 1);
    SELECT create_distributed_table('users', 'org');
    CREATE TABLE kinds (id int PRIMARY KEY, rate int);
    SELECT create_reference_table('kinds');
    CREATE TABLE notes (id int PRIMARY KEY, rate int);
    CREATE FUNCTION rates() RETURNS bigint STABLE LANGUAGE sql AS 'SELECT sum(rate) FROM kinds'";

const ROWS: &str = "
    DELETE FROM items; INSERT INTO items SELECT g, 0, g % 3 FROM generate_series(1, 12) g;
    DELETE FROM parts; INSERT INTO parts SELECT g, g FROM generate_series(1, 14) g;
    DELETE FROM links; INSERT INTO links SELECT 500 + g, g, 10 * g FROM generate_series(1, 14) g WHERE g <> 12;
    DELETE FROM users; INSERT INTO users SELECT g, 'e' || g FROM generate_series(1, 6) g;
    DELETE FROM kinds; INSERT INTO kinds SELECT g, g FROM generate_series(0, 5) g;
    DELETE FROM notes; INSERT INTO notes SELECT g, g FROM generate_series(0, 5) g";

/// The transactions that a write waits for.
const UPDATES: &str = "UPDATE items SET n = 1 WHERE id = 3; UPDATE parts SET amount = 99; UPDATE links SET amount = 77;
    UPDATE kinds SET rate = rate + 50; UPDATE notes SET rate = rate + 60";
const MOVES: &str = "UPDATE items SET id = id + 20 WHERE id IN (3, 4, 5); UPDATE users SET org = org + 7";
const REPLACES: &str = "DELETE FROM items WHERE id IN (3, 4); INSERT INTO items VALUES (4, 8, 1), (30, 0, 1);
    INSERT INTO links VALUES (700, 30, 1), (701, 12, 2); INSERT INTO kinds VALUES (9, 9); INSERT INTO notes VALUES (9, 9);
    DELETE FROM users WHERE email = 'e2'; INSERT INTO users VALUES (2, 'e2', 9)";
const REGROUPS: &str = "UPDATE items SET kind = (kind + 1) % 3, n = 2 WHERE id < 7; DELETE FROM links WHERE item > 8";

const WAIT: &str = "WITH waited AS (UPDATE items SET n = n + 1 WHERE id = 3 RETURNING id)";

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

/// Returns once a backend of the client's side has waited for a row for longer than a write's first try does.
fn await_waiter(site: &Site, oracle: Option<&mut Client>) {
    let sql = "SELECT FROM pg_locks JOIN pg_stat_activity USING (pid) \
               WHERE datname = current_database() AND waitstart < clock_timestamp() - interval '30ms'";
    match oracle {
        Some(oracle) => eventually("the write waits", || !oracle.ok(sql).rows.is_empty()),
        None => {
            let mut shards = Vec::from_iter((0..site.servers.len()).map(|shard| site.shard(shard)));
            eventually("the write waits", || shards.iter_mut().any(|shard| !shard.ok(sql).rows.is_empty()));
        }
    }
}

#[test]
fn a_write_that_waits_gives_the_answer_of_postgres() {
    let merge = "MERGE INTO items USING links ON item = id";
    let by_amount = "MERGE INTO items USING links ON amount = 10 * id";
    let mut races = vec![
        (UPDATES, "UPDATE items SET n = n + 10 WHERE n = 0 RETURNING *".into()),
        (UPDATES, "UPDATE items i SET n = n + amount FROM parts WHERE parts.id = i.id RETURNING *".into()),
        (UPDATES, "UPDATE items SET n = n + (SELECT amount FROM parts WHERE parts.id = items.id)".into()),
        (UPDATES, "DELETE FROM items WHERE random() < 2 AND n + random() < 1".into()),
        (UPDATES, format!("{merge} WHEN MATCHED AND n = 0 THEN UPDATE SET n = amount WHEN MATCHED THEN DELETE")),
        (UPDATES, format!("{WAIT} SELECT * FROM links")),
        (UPDATES, format!("{WAIT} SELECT rates() FROM waited")),
        (UPDATES, format!("{WAIT} INSERT INTO parts SELECT link, amount FROM links")),
        (UPDATES, "UPDATE items SET n = n + 10 WHERE n = 0 AND pg_try_advisory_xact_lock(id) RETURNING *".into()),
        (
            MOVES,
            format!("{by_amount} WHEN MATCHED THEN UPDATE SET n = link WHEN NOT MATCHED THEN INSERT VALUES (link)"),
        ),
        (MOVES, "UPDATE items SET n = n + 10 RETURNING *".into()),
        (MOVES, "UPDATE items SET n = n + amount FROM links WHERE item = id".into()),
        (MOVES, "WITH gone AS (DELETE FROM items RETURNING *) INSERT INTO notes SELECT id + 100, n FROM gone".into()),
        (MOVES, "UPDATE users SET visits = visits + 1 WHERE email = 'e2' RETURNING *".into()),
        (REPLACES, "DELETE FROM users WHERE email = 'e2'".into()),
        (REPLACES, "DELETE FROM items WHERE id NOT IN (SELECT item FROM links WHERE item > 5)".into()),
        (REPLACES, format!("{WAIT} UPDATE kinds SET rate = rate + 1000")),
        (REPLACES, format!("{WAIT} DELETE FROM notes WHERE rate > 2 RETURNING *")),
        (REGROUPS, "UPDATE items SET n = n + rate FROM kinds WHERE kind + 0 = kinds.id".into()),
        (REGROUPS, "DELETE FROM items WHERE kind IN (SELECT id FROM kinds)".into()),
        (REGROUPS, format!("{merge} WHEN MATCHED AND kind = 0 THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (item)")),
    ];
    let site = Site::new();
    let mut sides = [[site.client(), site.client()], [site.oracle(), site.oracle()]];
    let mut watcher = site.oracle();
    if watcher.number("SHOW server_version_num") >= 170000 {
        races.push((REPLACES, format!("{merge} AND item < 3 WHEN NOT MATCHED BY SOURCE THEN DELETE")));
    }
    sides.iter_mut().for_each(|[first, _]| drop(first.ok(TABLES)));
    for (number, (before, write)) in races.iter().enumerate() {
        let ends = [0, 1].map(|side| {
            let [first, second] = &mut sides[side];
            first.ok(ROWS);
            first.ok(&format!("BEGIN; {before}"));
            second.ok(["BEGIN", "RESET lock_timeout"][number % 2]);
            second.start(write);
            await_waiter(&site, Some(&mut watcher).filter(|_| side == 1));
            first.ok("COMMIT");
            let answer = second.answer().ok();
            assert_eq!(second.lines("SELECT DISTINCT current_setting('lock_timeout') FROM parts"), ["0"]);
            second.ok("COMMIT");
            let tables = ["items", "parts", "links", "users", "kinds", "notes"];
            (sorted(answer.lines()), answer.tags, tables.map(|table| sorted(first.lines(&format!("TABLE {table}")))))
        });
        assert_eq!(ends[0], ends[1], "{write}\nbehind {before}");
    }
}

#[test]
fn writers_of_the_same_rows_wait_and_do_not_deadlock() {
    let site = Site::with(Options { more_proxies: 1, ..Options::default() });
    let (mut first, mut second) = (site.client(), site.client());
    first.ok(TABLES);
    first.ok("INSERT INTO items SELECT generate_series(1, 1000)");

    // The transaction that is waited for goes on to a later row, on whichever shard that is.
    first.ok("BEGIN; UPDATE items SET n = n + 1 WHERE id = 1");
    second.start("UPDATE items SET n = n + 1 RETURNING id");
    await_waiter(&site, None);
    (2..10).for_each(|id| drop(first.ok(&format!("UPDATE items SET n = n + 1 WHERE id = {id}"))));
    let mut impatient = site.client();
    impatient.ok("SET lock_timeout = '100ms'");
    assert_eq!(impatient.error("DELETE FROM items WHERE id < 5").code(), "55P03");
    assert!(second.stays_silent(Duration::from_millis(10)));
    first.ok("COMMIT");
    let answer = second.answer().ok();
    assert_eq!((answer.rows.len(), &answer.tags[..]), (1000, &["UPDATE 1000".to_owned()][..]));

    let writes = [
        "UPDATE items SET n = n + $1::int WHERE id < 9",
        "INSERT INTO items SELECT generate_series(1, 8) ON CONFLICT (id) DO UPDATE SET n = items.n + $1::int",
    ];
    for write in writes {
        thread::scope(|scope| {
            for number in 0..4 {
                let mut client = site.proxies[number % site.proxies.len()].client();
                // Other scans could meet the rows in different orders, and deadlock on one Postgres too.
                client.ok("SET enable_seqscan = off; SET enable_bitmapscan = off");
                scope.spawn(move || (0..10).for_each(|_| drop(client.run(write, Mode::Text, &[Some("1")]).ok())));
            }
        });
    }
    assert_eq!(first.number("SELECT sum(n) FROM items"), 1000 + 9 + 2 * 8 * 40);
}

#[test]
fn a_write_that_waits_needs_no_other_privilege() {
    let site = Site::with(Options { more_users: vec!["sweeper"], ..Options::default() });
    let (mut owner, mut sweeper) = (site.client(), site.login().with("user", "sweeper").client());
    owner.ok(TABLES);
    for privileges in ["SELECT, DELETE", "SELECT (id), DELETE"] {
        owner.ok(ROWS);
        owner.ok(&format!("REVOKE ALL ON items FROM sweeper; GRANT {privileges} ON items TO sweeper"));
        owner.ok("GRANT SELECT ON links TO sweeper");
        owner.ok(&format!("BEGIN; {MOVES}"));
        sweeper.ok("BEGIN");
        sweeper.start("DELETE FROM items WHERE id NOT IN (SELECT item FROM links WHERE item > 5)");
        await_waiter(&site, None);
        owner.ok("COMMIT");
        assert_eq!(sweeper.answer().ok().tags, ["DELETE 6"], "{privileges}");
        sweeper.ok("COMMIT");
    }
}

/// The role cannot list the table's rows, so its write has to start while nothing commits.
#[test]
fn a_sweep_beside_constant_commits_has_one_snapshot() {
    let site = Site::with(Options { more_users: vec!["tidier"], ..Options::default() });
    let mut owner = site.client();
    owner.ok(TABLES);
    owner.ok("GRANT SELECT (id), DELETE ON items TO tidier; GRANT SELECT ON links TO tidier");
    let mut tidier = site.login().with("user", "tidier").client();
    thread::scope(|scope| {
        let sweep = "DELETE FROM items WHERE id NOT IN (SELECT item FROM links, pg_sleep(0.02))";
        let sweeps = scope.spawn(move || (0..5).for_each(|_| assert_eq!(tidier.ok(sweep).tags, ["DELETE 0"])));
        for id in (1..).take_while(|_| !sweeps.is_finished()) {
            owner.ok(&format!("INSERT INTO items VALUES ({id}); INSERT INTO links VALUES ({id} + 500, {id})"));
        }
    });
}

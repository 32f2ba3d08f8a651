//! Rows that are loaded with triggers off, and so in any order.

use std::time::Duration;

use crate::support::{Client, Mode, Options, SHARDS, Server, Site, eventually, key_on, needs_pgweave};

/// `parcels` is a child table of `routes`, and `scans` is one of `parcels`. `vans` refers to `routes` within a depot.
const DEPOTS: [&str; 6] = [
    "CREATE TABLE sizes (size int PRIMARY KEY)",
    "CREATE TABLE routes (route int PRIMARY KEY, depot int NOT NULL); SELECT create_distributed_table('routes', 'depot')",
    "CREATE TABLE parcels (parcel int PRIMARY KEY, route int NOT NULL REFERENCES routes ON DELETE CASCADE, size int REFERENCES sizes)",
    "CREATE TABLE scans (parcel int NOT NULL REFERENCES parcels ON DELETE CASCADE)",
    "CREATE TABLE vans (depot int NOT NULL, route int); SELECT create_distributed_table('vans', 'depot')",
    "ALTER TABLE vans ADD FOREIGN KEY (route) REFERENCES routes",
];
const ANSWERS: [&str; 7] = [
    "SELECT * FROM routes JOIN parcels USING (route) JOIN scans USING (parcel) ORDER BY parcel",
    "SELECT route, count(*) FROM parcels GROUP BY 1 ORDER BY 1",
    "SELECT parcel FROM parcels WHERE route = 3 ORDER BY 1",
    "SELECT count(*) FROM scans WHERE parcel IN (4, 5, 6)",
    "SELECT parcel, route FROM parcels WHERE parcel = 7",
    "SELECT * FROM vans WHERE route IN (2, 3) ORDER BY 1",
    "SELECT count(*) FROM parcels JOIN sizes USING (size)",
];
const IS_LISTED: &str = "SELECT placements::jsonb ? 'dangling' FROM pgweave.map";

/// A client of pgweave and one of plain Postgres, which are sent the same.
struct Both([Client; 2]);

impl Both {
    fn new(site: &Site) -> Both {
        let mut both = Both([site.client(), site.oracle()]);
        DEPOTS.into_iter().for_each(|sql| both.run(sql));
        both
    }

    #[track_caller]
    fn run(&mut self, sql: &str) {
        self.0.iter_mut().for_each(|client| drop(client.ok(sql)));
    }

    #[track_caller]
    fn change(&mut self, sql: &str) {
        self.run(sql);
        self.compare(sql);
    }

    #[track_caller]
    fn compare(&mut self, after: &str) {
        let [ours, theirs] = &mut self.0;
        ANSWERS.into_iter().for_each(|sql| assert_eq!(ours.lines(sql), theirs.lines(sql), "{sql} after {after}"));
        assert_eq!(ours.lines("SELECT * FROM pgweave.check_indexes()"), [""; 0], "after {after}");
    }
}

/// Its user is a superuser, as `pg_restore --disable-triggers` needs.
fn site() -> Site {
    let site = Site::with(Options { more_users: vec!["loader"], ..Options::default() });
    site.oracle();
    for number in 0..=SHARDS {
        Server::shared(number).admin("postgres").query("ALTER ROLE loader SUPERUSER");
    }
    site
}

fn loaders(site: &Site) -> Both {
    let plain = Server::shared(SHARDS).login("loader", &site.database);
    Both([site.login().with("user", "loader").client(), plain.client()])
}

#[test]
fn children_that_are_loaded_first_join_their_parents() {
    needs_pgweave!();
    let site = site();
    let (mut app, mut loader) = (Both::new(&site), loaders(&site));
    let lines = |count, line: fn(i32) -> String| String::from_iter((1..=count).map(line));
    for (table, rows) in [
        ("parcels", lines(40, |n| format!("{n}\t{}\t1\n", n % 12))),
        ("scans", lines(45, |n| format!("{n}\n"))),
        ("vans", lines(10, |n| format!("{n}\t{n}\n"))),
        ("routes", lines(10, |n| format!("{n}\t{n}\n"))),
        ("sizes", "1\n".into()),
    ] {
        loader.run(&format!("ALTER TABLE {table} DISABLE TRIGGER ALL"));
        for client in &mut loader.0 {
            client.run_with_input(&format!("COPY {table} FROM STDIN"), Mode::Simple, &[], rows.as_bytes()).ok();
        }
        loader.run(&format!("ALTER TABLE {table} ENABLE TRIGGER ALL"));
        app.compare(table);
    }
    assert_eq!(app.0[0].lines("SELECT * FROM pgweave.check_cluster()"), [""; 0]);
    app.change("INSERT INTO routes VALUES (0, 1), (11, 2)");
    app.change(
        "BEGIN ISOLATION LEVEL REPEATABLE READ; INSERT INTO parcels SELECT n, 3 FROM generate_series(41, 45) n; COMMIT",
    );
    eventually("lookups trust the foreign keys again", || site.shard(0).value(IS_LISTED) == "f");
    app.change("DELETE FROM routes WHERE route IN (0, 11)");
    assert_eq!(app.0[0].lines("SELECT * FROM pgweave.check_cluster()"), [""; 0]);
}

#[test]
fn a_replica_session_may_remove_and_replace_parents() {
    needs_pgweave!();
    let site = site();
    let (_, mut loader) = (Both::new(&site), loaders(&site));
    loader.run("SET session_replication_role = replica");
    for sql in [
        "INSERT INTO scans SELECT generate_series(1, 30)",
        "INSERT INTO routes SELECT n, n FROM generate_series(1, 6) n",
        "INSERT INTO parcels SELECT n, n % 8, 1 FROM generate_series(1, 30) n",
        "INSERT INTO vans SELECT n, n FROM generate_series(1, 6) n",
        "INSERT INTO sizes VALUES (1), (2); DELETE FROM sizes WHERE size = 1; UPDATE sizes SET size = 1",
        "DELETE FROM routes WHERE route < 5",
        "INSERT INTO routes SELECT n, n + 1 FROM generate_series(0, 4) n",
        "UPDATE routes SET route = route + 100 WHERE route = 3",
        "UPDATE parcels SET route = 50 WHERE parcel IN (4, 5)",
        "BEGIN; DELETE FROM routes; DELETE FROM parcels WHERE parcel > 6; INSERT INTO routes VALUES (3, 9), (50, 8); COMMIT",
    ] {
        loader.change(sql);
    }
    assert_eq!(loader.0[0].lines("SELECT * FROM pgweave.check_cluster()"), [""; 0]);
}

#[test]
fn one_transaction_may_disable_load_and_enable() {
    needs_pgweave!();
    let site = site();
    let (mut app, mut loader) = (Both::new(&site), loaders(&site));
    let triggers = |how| {
        String::from_iter(["scans", "parcels", "routes"].map(|table| format!("ALTER TABLE {table} {how} TRIGGER ALL;")))
    };
    loader.run(&format!("BEGIN; {}", triggers("DISABLE")));
    loader.change("INSERT INTO scans SELECT generate_series(1, 20); INSERT INTO parcels SELECT n, n % 7 FROM generate_series(1, 20) n");
    loader.change("INSERT INTO routes SELECT n, n FROM generate_series(1, 6) n; DELETE FROM routes WHERE route = 3");
    loader.run(&format!("{} COMMIT", triggers("ENABLE")));
    app.0[0].ok("SELECT pgweave.drain('s1')");
    app.compare("a move");
    app.change("INSERT INTO routes VALUES (3, 5), (0, 6)");
    assert_eq!(app.0[0].lines("SELECT * FROM pgweave.check_cluster()"), [""; 0]);
}

#[test]
fn a_parent_and_its_child_that_are_stored_at_once_meet() {
    needs_pgweave!();
    let site = site();
    Both::new(&site);
    let (mut loader, mut app) = (site.login().with("user", "loader").client(), site.client());
    let parent = |route| format!("INSERT INTO routes VALUES ({route}, {})", key_on(2));
    loader.ok("SET session_replication_role = replica");

    loader.ok("BEGIN; INSERT INTO parcels VALUES (1, 1)");
    app.start(&parent(1));
    assert!(app.stays_silent(Duration::from_millis(200)));
    loader.ok("COMMIT");
    app.answer().ok();

    app.ok(&format!("BEGIN; {}", parent(2)));
    loader.start("INSERT INTO parcels VALUES (2, 2)");
    assert!(loader.stays_silent(Duration::from_millis(200)));
    app.ok("COMMIT");
    loader.answer().ok();

    app.ok("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM routes");
    loader.ok("INSERT INTO parcels VALUES (3, 3)");
    assert_eq!(app.error(&parent(3)).code(), "40001");
    app.ok("ROLLBACK");
    app.ok(&parent(3));
    assert_eq!(site.shard(2).lines("SELECT parcel FROM parcels ORDER BY 1"), ["1", "2", "3"]);
}

//! `EXPLAIN` takes every statement that runs. It changes nothing, and with `ANALYZE` it changes what Postgres's does.

use crate::support::{Client, Site, plain};

const SET_UP: &str = "
    CREATE TABLE jobs (tenant int NOT NULL, id int PRIMARY KEY, tries int DEFAULT 0);
    SELECT create_distributed_table('jobs', 'tenant');
    INSERT INTO jobs SELECT n, n FROM generate_series(1, 8) n;
    CREATE TABLE spare (id int);
    CREATE MATERIALIZED VIEW total AS SELECT sum(tries) FROM jobs";

/// Each statement, and a part of its plan.
const STATEMENTS: [(&str, &str); 10] = [
    ("SELECT id FROM jobs ORDER BY tries, id LIMIT 1 FOR UPDATE SKIP LOCKED", "Lock rows in order"),
    (
        "DELETE FROM jobs WHERE id = (SELECT id FROM jobs ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED)",
        "Lock rows in order",
    ),
    ("INSERT INTO jobs VALUES (9, 2), (9, 9) ON CONFLICT (id) DO UPDATE SET tries = jobs.tries + 1", "Find conflicts"),
    ("DECLARE one CURSOR FOR SELECT tries FROM jobs WHERE id = 3", "Look up in global index jobs_pkey"),
    ("DECLARE every SCROLL CURSOR FOR SELECT id FROM jobs ORDER BY id", "all 4 shards"),
    ("CREATE TABLE made AS SELECT id, tries FROM jobs", "Create the relation"),
    ("SELECT id, tries INTO selected FROM jobs", "Create the relation"),
    ("SELECT nspname FROM pg_namespace", "Hide pgweave's objects"),
    ("SELECT create_reference_table('spare')", "Change the schema"),
    ("REFRESH MATERIALIZED VIEW total", "Utility statements have no plan structure"),
];

fn state(client: &mut Client) -> [Vec<String>; 4] {
    [
        "SELECT * FROM jobs ORDER BY id",
        "TABLE total",
        "SELECT relname FROM pg_class WHERE relname IN ('made', 'selected') ORDER BY 1",
        "SELECT name FROM pg_cursors WHERE name IN ('one', 'every')",
    ]
    .map(|sql| client.lines(sql))
}

#[test]
fn every_statement_is_explained_and_runs_only_under_analyze() {
    let site = Site::new();
    let (mut client, mut oracle) = (site.client(), site.oracle());
    client.ok(SET_UP);
    oracle.ok(SET_UP);
    for (prefix, copies_of_spare) in [("EXPLAIN", 1), ("EXPLAIN ANALYZE", 4)] {
        for (statement, step) in STATEMENTS {
            let sql = format!("{prefix} {statement}");
            let plan = client.lines(&sql).join("\n");
            assert!(plain() || plan.contains(step), "{sql}\n{plan}");
            oracle.ok(&sql);
            assert_eq!(state(&mut client), state(&mut oracle), "{sql}");
        }
        client.ok("TRUNCATE spare; INSERT INTO spare VALUES (1)");
        assert!(plain() || site.on_each_shard("TABLE spare").concat().len() == copies_of_spare, "{prefix}");
    }
    for sql in ["TABLE made ORDER BY id", "TABLE selected ORDER BY id"] {
        assert_eq!(client.lines(sql), oracle.lines(sql));
    }
}

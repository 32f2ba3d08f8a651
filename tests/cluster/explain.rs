//! `EXPLAIN` takes every statement that runs. It changes nothing, and with `ANALYZE` it changes what Postgres's does.

use crate::support::{Client, Site, needs_pgweave, plain};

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

#[test]
fn a_plan_across_shards_can_be_xml_or_yaml() {
    needs_pgweave!();
    let site = Site::new();
    let mut client = site.client();
    client.ok(SET_UP);
    for options in ["COSTS OFF", "ANALYZE"] {
        let sql = "SELECT count(*) FROM jobs WHERE tries < 5";
        let xml = client.value(&format!("EXPLAIN ({options}, FORMAT XML) {sql}"));
        for path in ["Plan/e:Node-Type", "pgweave/e:Steps/e:Item", "pgweave/e:Shard-Plans/e:Item/e:Plan"] {
            let spaces = "'{{e, http://www.postgresql.org/2009/explain}}'";
            let exists = format!("SELECT xpath_exists('/e:explain/e:Query/e:{path}', $x${xml}$x$, {spaces})");
            assert_eq!(client.value(&exists), "t", "{path} in {xml}");
        }
        let yaml = client.value(&format!("EXPLAIN ({options}, FORMAT YAML) {sql}"));
        assert!(yaml.starts_with("- Plan: \n    Node Type: "), "{yaml}");
        assert!(yaml.contains("\n  pgweave: \n") && yaml.contains("      - Shard: \"s0\"\n        Plan: \n"), "{yaml}");
    }
}

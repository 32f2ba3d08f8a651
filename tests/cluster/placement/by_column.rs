//! `pgweave.distribute_by`: its dry run, its notices and its standing rule.

use crate::support::{Client, Mode, Options, Site, needs_pgweave};

fn notices(client: &mut Client, sql: &str) -> Vec<String> {
    client.ok(sql).notices.iter().map(|notice| notice.get('M').into()).collect()
}

fn placement(client: &mut Client, table: &str) -> String {
    client.value(&format!("SELECT concat(placement, key) FROM pgweave.tables WHERE relation = '{table}'"))
}

/// Each block's last statement must give the rows that the guide prints after it.
#[test]
fn the_guide_takes_a_dump_through_a_preview_and_a_migration() {
    needs_pgweave!();
    let site = Site::new();
    let mut client = site.client();
    for rest in include_str!("../../../docs/guides/existing-application.md").split("```sql\n").skip(1) {
        let (block, after) = rest.split_once("```\n").unwrap();
        let rows = block.split_terminator(";\n").fold(Vec::new(), |_, statement| client.lines(statement));
        let printed = after.strip_prefix("```text\n").unwrap_or("").lines().take_while(|&line| line != "```").skip(2);
        let printed = printed.map(|line| Vec::from_iter(line.split('|').map(str::trim)).join("|"));
        assert_eq!(rows, Vec::from_iter(printed), "{block}");
    }
    assert_eq!(client.number("SELECT count(*) FROM reminders"), 1000);
}

#[test]
fn a_dry_run_changes_nothing_and_the_call_does_as_it_said() {
    needs_pgweave!();
    let site = Site::new();
    let mut client = site.client();
    let tables = String::from_iter((0..12).map(|n| format!("CREATE TABLE t{n} (id serial PRIMARY KEY, org int) ")));
    client.ok(&format!("CREATE SCHEMA app {tables} CREATE UNLOGGED TABLE scratch (org int); SET search_path = app"));
    client.ok("INSERT INTO t0 (org) SELECT generate_series(1, 200)");
    let state = "SELECT version, (SELECT relpersistence FROM pg_class WHERE relname = 'scratch') FROM pgweave.map";
    let before = site.on_each_shard(state);

    let dry_run =
        "SELECT rows_to_move FROM pgweave.distribute_by($1, dry_run => $2) WHERE global_indexes = '{t0_pkey}'";
    let to_move = client.run(dry_run, Mode::Text, &[Some("org"), Some("true")]).lines();
    assert_eq!(site.on_each_shard(state), before);
    assert_eq!(client.error("SELECT pgweave.distribute_by('nope', dry_run => true)").code(), "42703");

    let said = notices(&mut client, "BEGIN; SELECT pgweave.distribute_by('org', except => ARRAY['t11']); COMMIT");
    assert!(said.len() <= 8, "{said:?}");
    assert!(
        said.iter().any(|it| it.starts_with("new distributed tables: \"t0\"") && it.ends_with("and 7 more")),
        "{said:?}"
    );
    assert_eq!([site.shard(0).value("SELECT 200 - count(*) FROM app.t0")], *to_move);
    assert_eq!(client.value("SELECT * FROM pgweave.column_rules"), "org|{app}|NULL|{app.t11}");
}

#[test]
fn later_tables_follow_the_call_unless_they_were_placed_otherwise() {
    needs_pgweave!();
    let site = Site::with(Options { more_users: vec!["guest"], ..Options::default() });
    let client = &mut site.client();
    client.ok(
        "CREATE TABLE orgs (id int PRIMARY KEY); CREATE TABLE a (org int REFERENCES orgs); CREATE TABLE log (org int)",
    );
    client.ok("CREATE TABLE plain (id int, team int); INSERT INTO plain SELECT n, n FROM generate_series(1, 20) n");
    client.ok("SELECT pgweave.distribute_by('org', except => '{log}')");

    assert_eq!(
        notices(client, "CREATE TABLE b (id int, org bigint)"),
        ["table \"b\" is now distributed by org, because of pgweave.distribute_by('org')"]
    );
    let steps = [
        ("ALTER TABLE plain RENAME team TO org", "plain", "hash{org}"),
        ("CREATE TABLE c AS SELECT * FROM plain", "c", "hash{org}"),
        ("CREATE TABLE d (); INSERT INTO d DEFAULT VALUES; ALTER TABLE d ADD org int DEFAULT 2", "d", "hash{org}"),
        ("DROP TABLE orgs CASCADE; CREATE TABLE orgs (id int PRIMARY KEY)", "orgs", "hash{id}"),
        ("DROP TABLE log; CREATE TABLE log (org int)", "log", "local"),
        (
            "SELECT undistribute_table('b'); ALTER TABLE b RENAME TO e; DROP TABLE e; CREATE TABLE e (org int)",
            "e",
            "local",
        ),
        ("SELECT create_distributed_table('c', 'id'); ALTER TABLE c ADD n int", "c", "hash{id}"),
        ("SELECT create_reference_table('d'); ALTER TABLE d ADD n int", "d", "reference"),
        ("CREATE TABLE f (org uuid)", "f", "local"),
        ("CREATE SCHEMA other CREATE TABLE g (org int)", "g", "local"),
        ("ALTER TABLE other.g SET SCHEMA public", "g", "hash{org}"),
    ];
    for (sql, table, placed) in steps {
        client.ok(sql);
        assert_eq!(placement(client, table), placed, "{sql}");
    }
    assert_eq!(client.value("SELECT count(*), (SELECT count(*) FROM d) FROM plain JOIN c USING (org)"), "20|1");

    client.ok("DROP TABLE f");
    let mut guest = site.login().with("user", "guest").client();
    assert_eq!(guest.error("SELECT pgweave.stop_distributing_by('org')").code(), "42704");
    assert_eq!(guest.error("SELECT pgweave.distribute_by('org', dry_run => true)").code(), "42501");
    client.ok("CREATE TABLE theirs (id int PRIMARY KEY); GRANT REFERENCES ON theirs TO guest");
    client.ok("GRANT CREATE ON SCHEMA public TO guest");
    guest.ok("CREATE TABLE mine (org int, other int REFERENCES theirs)");
    assert_eq!([placement(client, "mine"), placement(client, "theirs")], ["hash{org}", "local"]);
    assert_eq!(guest.error("INSERT INTO mine VALUES (2, 1)").code(), "23503");
    client.ok("INSERT INTO theirs VALUES (1)");
    guest.ok("INSERT INTO mine VALUES (2, 1)");
    client.ok("SELECT pgweave.stop_distributing_by('org'); CREATE TABLE h (org int)");
    assert_eq!(placement(client, "h"), "local");
    assert_eq!(client.lines("SELECT * FROM pgweave.check_cluster()"), [""; 0]);
}

//! `pgweave.check_cluster()`, and `pgweave check` on the same faults.

use std::sync::atomic::{AtomicBool, Ordering};

use super::{accounts, transfer};
use crate::support::{Client, Options, Site, key_on, needs_pgweave, spawn_with_config};

const FAULTS: &str = "SELECT relation, shard, fault FROM pgweave.check_cluster() ORDER BY 1, 2, 3";
const TABLES: &str = "
    CREATE TABLE rates (currency text PRIMARY KEY, rate float8); SELECT create_reference_table('rates');
    CREATE TABLE cards (card int PRIMARY KEY, account int NOT NULL REFERENCES accounts);
    CREATE TABLE swipes (card int REFERENCES cards);
    CREATE TABLE memos (memo text);
    INSERT INTO rates VALUES ('EUR', 0.1); INSERT INTO memos VALUES ('at home');
    INSERT INTO cards SELECT id, id FROM accounts; INSERT INTO swipes SELECT card FROM cards";

fn bank(site: &Site) -> Client {
    let mut client = accounts(site);
    client.ok(TABLES);
    assert_eq!(client.lines(FAULTS), [""; 0]);
    client
}

/// Runs SQL on a shard directly, with pgweave's triggers off.
fn damage(site: &Site, shard: usize, sql: &str) {
    let table = sql.split_whitespace().find(|word| ["rates", "swipes", "accounts", "memos"].contains(word)).unwrap();
    let mut admin = site.shard(shard);
    let triggers = admin.lines(&format!(
        "SELECT quote_ident(tgname) FROM pg_trigger WHERE tgrelid = '{table}'::regclass AND tgenabled = 'A'"
    ));
    let alter =
        |how| String::from_iter(triggers.iter().map(|name| format!("ALTER TABLE {table} {how} TRIGGER {name};")));
    admin.ok(&format!(
        "SET session_replication_role = replica; {} {sql}; {}",
        alter("DISABLE"),
        alter("ENABLE ALWAYS")
    ));
}

#[test]
fn each_fault_names_its_table_and_shard() {
    needs_pgweave!();
    let site = Site::with(Options { is_managed: true, more_users: vec!["outsider"], ..Options::default() });
    let mut client = bank(&site);
    client.ok("ALTER TABLE accounts ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY");
    damage(&site, 1, &format!("INSERT INTO accounts VALUES ({}, 987654)", key_on(2)));
    damage(&site, 2, "UPDATE rates SET rate = 0.1000000000000001");
    damage(&site, 2, &format!("INSERT INTO swipes VALUES ({})", key_on(3)));
    damage(&site, 3, "INSERT INTO memos VALUES ('away')");
    site.shard(3).ok("CREATE INDEX ON cards (account)");
    site.shard(1).ok("ALTER TABLE cards DISABLE TRIGGER \" pgweave_index_insert\"");
    let expected = [
        "accounts|s1|misplaced",
        "cards|s1|schema",
        "cards|s3|schema",
        "memos|s3|misplaced",
        "rates|s2|copy",
        "swipes|s2|misplaced",
    ];
    assert_eq!(client.lines(FAULTS), expected);

    let answer = site.login().with("user", "outsider").client().ok(FAULTS);
    assert_eq!(answer.lines(), ["cards|s1|schema", "cards|s3|schema"]);
    assert!(answer.notices.iter().any(|notice| notice.mentions("skipping the rows of \"rates\"")));

    let mut check = spawn_with_config("check", &site.config(&[0, 1, 2, 3]));
    assert!(!check.wait().success());
    let output = check.output();
    for fault in expected.map(|line| Vec::from_iter(line.split('|'))) {
        let is_it = |line: &str| line.starts_with(&format!("shard {}:", fault[1])) && line.contains(fault[0]);
        assert!(output.lines().any(is_it), "{fault:?}: {output}");
    }
    assert!(!output.contains("987654"), "{output}");
}

#[test]
fn writes_ddl_and_a_move_raise_no_alarm() {
    needs_pgweave!();
    let (site, is_done) = (Site::new(), AtomicBool::new(false));
    let mut client = bank(&site);
    let mut open = site.client();
    open.ok("CREATE TABLE codes (code int); SELECT create_reference_table('codes')");
    std::thread::scope(|scope| {
        for sql in ["UPDATE rates SET rate = rate + 1".into(), transfer(0, 3)] {
            let (mut writer, is_done) = (site.client(), &is_done);
            scope.spawn(move || {
                while !is_done.load(Ordering::Relaxed) {
                    writer.query(&sql);
                }
            });
        }
        let changing = scope.spawn(|| {
            for sql in
                ["SELECT pgweave.drain('s2')", "ALTER TABLE memos ADD n int DEFAULT 1", "ALTER TABLE memos DROP n"]
            {
                site.client().ok(sql);
            }
        });
        let mut answers = Vec::new();
        while !changing.is_finished() || answers.len() < 3 {
            answers.push(client.query(FAULTS));
        }
        is_done.store(true, Ordering::Relaxed);
        answers.into_iter().for_each(|answer| assert_eq!(answer.ok().lines(), [""; 0]));
    });
    open.ok("BEGIN; INSERT INTO codes VALUES (1)");
    assert_eq!(client.lines(FAULTS), [""; 0]);
}

#[test]
fn a_tables_code_does_not_run_as_pgweave() {
    needs_pgweave!();
    let site = Site::new();
    let mut client = accounts(&site);
    client.ok("CREATE FUNCTION probe() RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN
                   IF current_user <> 'app' THEN RAISE 'run as %', current_user; END IF; RETURN 1; END $$");
    client.ok("CREATE INDEX ON accounts ((balance + public.probe()))");
    assert_eq!(client.lines(FAULTS), [""; 0]);
}

#[test]
fn pools_beyond_the_servers_limits_are_reported() {
    needs_pgweave!();
    let site = Site::with_toml("[pool]\nsize = 300");
    site.shard(1).ok(&format!("ALTER DATABASE {} CONNECTION LIMIT 50", site.database));
    let details =
        site.client().lines("SELECT detail FROM pgweave.check_cluster() WHERE (shard, fault) = ('s1', 'setting')");
    let limits = ["max_prepared_transactions is 200", "max_connections", "the database's CONNECTION LIMIT is 50"];
    assert!(
        details.len() == 3 && details.iter().zip(limits).all(|(line, start)| line.starts_with(start)),
        "{details:?}"
    );
}

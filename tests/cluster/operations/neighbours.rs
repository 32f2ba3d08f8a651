//! What operators put on the shards beside pgweave: default privileges, publications and event triggers.

use super::{BALANCES, accounts, transfer};
use crate::support::{KEEPER, Options, Site, needs_pgweave};

/// SQL that makes pgweave create and change every kind of object of its own.
const WORK: [&str; 8] = [
    "CREATE TABLE kinds (kind int PRIMARY KEY); INSERT INTO kinds VALUES (1)",
    "CREATE TABLE cards (id serial PRIMARY KEY, account int NOT NULL REFERENCES accounts, kind int)",
    "ALTER TABLE cards ADD FOREIGN KEY (kind) REFERENCES kinds, ADD made timestamptz DEFAULT now()",
    "CREATE TABLE stamps (card int PRIMARY KEY REFERENCES cards DEFERRABLE, code int, INDEX (code) USING HASH)",
    "INSERT INTO cards (account, kind) SELECT id, 1 FROM accounts; INSERT INTO stamps SELECT id, id FROM cards",
    "UPDATE stamps SET code = -code",
    "SELECT pgweave.throttle_moves('1GB'), pgweave.throttle_moves(NULL)",
    "SELECT pgweave.drain('s3')",
];

fn managed() -> Site {
    Site::unstarted(Options { is_managed: true, more_users: vec!["reporter"], ..Options::default() })
}

fn work(site: &Site) {
    let mut client = accounts(site);
    WORK.into_iter().for_each(|sql| drop(client.ok(sql)));
    client.ok(&transfer(0, 1));
    assert_eq!(client.value(BALANCES), "4|400|101");
    assert_eq!(client.lines("SELECT * FROM pgweave.check_indexes()"), [""; 0]);
    assert_eq!(client.lines("SELECT * FROM pgweave.check_cluster()"), [""; 0]);
}

#[test]
fn default_privileges_neither_open_nor_shut_pgweaves_objects() {
    needs_pgweave!();
    const OPENED: &str = "
        SELECT nspname FROM pg_namespace WHERE nspname = 'pgweave' AND nspacl::text ~ 'reporter'
        UNION ALL SELECT relname FROM pg_class WHERE relnamespace = 'pgweave'::regnamespace
            AND (relacl::text ~ 'reporter' OR relkind = 'r' AND has_table_privilege('public', oid, 'SELECT, UPDATE, DELETE'))
        UNION ALL SELECT proname FROM pg_proc WHERE pronamespace = 'pgweave'::regnamespace AND proacl::text ~ 'reporter'";
    let mut site = managed();
    let change = |what: &str| site.on_each_shard(&format!("ALTER DEFAULT PRIVILEGES FOR ROLE {KEEPER} {what}"));
    for kind in ["TABLES", "SEQUENCES", "FUNCTIONS", "SCHEMAS"] {
        change(&format!("GRANT ALL ON {kind} TO reporter WITH GRANT OPTION"));
    }
    change("GRANT ALL ON TABLES TO PUBLIC");
    change("REVOKE ALL ON FUNCTIONS FROM PUBLIC");
    change("REVOKE ALL ON TYPES FROM PUBLIC");
    site.restart(0);
    work(&site);
    assert_eq!(site.on_each_shard(OPENED).concat(), [""; 0]);

    site.on_each_shard("GRANT ALL ON pgweave.decisions TO reporter; DROP FUNCTION pgweave.shard_of");
    site.restart(0);
    assert_eq!(site.on_each_shard(OPENED).concat(), [""; 0]);
    assert_eq!(site.client().value("SELECT pgweave.shard_of('kinds', '1')"), "s0");
}

#[test]
fn a_publication_of_all_tables_stops_nothing() {
    needs_pgweave!();
    let mut site = managed();
    site.on_each_shard("CREATE PUBLICATION all_tables FOR ALL TABLES");
    site.restart(0);
    work(&site);
    let keyless = "SELECT relname FROM pg_class WHERE relnamespace = 'pgweave'::regnamespace AND relkind = 'r' \
                   AND relpersistence = 'p' AND relreplident <> 'f' AND pg_get_replica_identity_index(oid) IS NULL";
    assert_eq!(site.shard(0).lines(keyless), [""; 0]);
}

fn on_ddl(site: &Site, body: &str) {
    site.on_each_shard(&format!(
        "SET session_replication_role = replica;
         CREATE OR REPLACE FUNCTION on_ddl() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN {body}; END $$;
         DROP EVENT TRIGGER IF EXISTS on_ddl; CREATE EVENT TRIGGER on_ddl ON ddl_command_end EXECUTE FUNCTION on_ddl()"
    ));
}

#[test]
fn event_triggers_fire_once_and_only_for_clients_ddl() {
    needs_pgweave!();
    let mut site = managed();
    site.on_each_shard("CREATE TABLE history (tag text); ALTER TABLE history OWNER TO app");
    on_ddl(&site, "INSERT INTO public.history VALUES (tg_tag); NOTIFY schema_changes");
    site.restart(0);
    work(&site);
    let mut client = site.client();
    let tags = client.lines("SELECT tag, count(*) FROM history WHERE tag <> 'CREATE INDEX' GROUP BY 1 ORDER BY 1");
    assert_eq!(tags, ["ALTER TABLE|1", "CREATE TABLE|4"]);

    // Each shard needs the effect of this one.
    on_ddl(&site, "IF tg_tag = 'CREATE TABLE' THEN ALTER TABLE public.guarded ENABLE ROW LEVEL SECURITY; END IF");
    client.ok("CREATE TABLE guarded (n int)");
    assert_eq!(site.on_each_shard("SELECT relrowsecurity FROM pg_class WHERE relname = 'guarded'").concat(), ["t"; 4]);

    on_ddl(&site, "RAISE 'no DDL today'");
    site.on_each_shard("ALTER EVENT TRIGGER on_ddl ENABLE ALWAYS");
    site.restart(0);
    assert_eq!(site.client().error("DROP TABLE guarded").message(), "no DDL today");
}

//! Code that the shards run as it is, where the test needs a superuser or a role with few rights.

use crate::support::{Options, SHARDS, Site, key_on, needs_pgweave};

#[test]
fn a_function_in_c_runs_once_its_tables_are_declared() {
    needs_pgweave!();
    let site = Site::with(Options { more_users: vec!["guest"], ..Options::default() });
    for shard in 0..SHARDS {
        site.shard(shard).ok(
            "CREATE FUNCTION new_id() RETURNS uuid LANGUAGE c AS '$libdir/pgcrypto', 'pg_random_uuid';
             CREATE FUNCTION keyed_id(team int) RETURNS uuid LANGUAGE c AS '$libdir/pgcrypto', 'pg_random_uuid';
             CREATE FUNCTION sign() RETURNS trigger LANGUAGE c AS '$libdir/insert_username', 'insert_username'",
        );
    }
    let mut client = site.client();
    client.ok("CREATE TABLE notes (team int, author text); CREATE TABLE settings (); CREATE EXTENSION pgcrypto;
         SELECT create_distributed_table('notes', 'team'); INSERT INTO notes SELECT generate_series(1, 8);
         CREATE TRIGGER sign BEFORE UPDATE ON notes FOR EACH ROW EXECUTE FUNCTION sign(author)");
    assert_eq!(client.number("SELECT count(DISTINCT gen_random_bytes(16)) FROM notes"), 8);
    for sql in ["SELECT new_id()", "SELECT new_id() FROM notes", "UPDATE notes SET author = ''"] {
        let error = client.error(sql);
        assert!(error.code() == "0A000" && format!("{error:?}").contains("pgweave.declare_function("), "{error:?}");
    }
    let mut guest = site.login().with("user", "guest").client();
    assert_eq!(guest.error("SELECT pgweave.declare_function('new_id')").code(), "42501");

    client.ok("SELECT pgweave.declare_function('new_id'), pgweave.declare_function('sign()', reads => '{notes}')");
    assert_eq!(client.number("SELECT count(DISTINCT new_id()) FROM notes"), 8);
    client.ok("UPDATE notes SET author = ''");
    assert_eq!(client.number("SELECT count(*) FROM notes WHERE author = current_user"), 8);
    client.ok("SELECT pgweave.declare_function('sign()', writes => '{settings}')");
    assert_eq!(client.error("UPDATE notes SET author = ''").code(), "0A000");

    client.ok("SELECT pgweave.declare_function('keyed_id', reads => '{notes}')");
    assert!(format!("{:?}", client.error("SELECT keyed_id(1)")).contains("create_distributed_function"));
}

#[test]
fn a_client_cannot_give_code_another_time() {
    needs_pgweave!();
    let site = Site::new();
    let mut client = site.client();
    client.ok("CREATE TABLE offers (team int, until timestamptz); SELECT create_distributed_table('offers', 'team');
         CREATE VIEW running AS SELECT * FROM offers WHERE until > now()");
    let key = key_on(1);
    client.ok(&format!("INSERT INTO offers VALUES ({key}, '2002-01-01'); SET pgweave.key = '{key}'"));
    client.ok(
        "DO $$ BEGIN
            EXECUTE 'SELECT set_config($1, $2, true), set_config($3, now()::text, true)'
                USING 'pgweave.now', '2001-01-01', 'pgweave.statement_time';
            ASSERT current_setting('pgweave.now') = '2001-01-01' AND EXISTS (TABLE offers) AND NOT EXISTS (TABLE running);
         END $$",
    );
}

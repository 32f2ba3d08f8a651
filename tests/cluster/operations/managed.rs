//! pgweave's own login is no superuser.

use super::{BALANCES, accounts, transfer};
use crate::support::{APP, Fault, KEEPER, Moment, Options, Site, Step, eventually, needs_pgweave, spawn_with_config};

#[test]
fn indexes_moves_and_recovery_need_no_superuser() {
    needs_pgweave!();
    let mut site = Site::with(Options { is_managed: true, relays: true, ..Options::default() });
    let mut client = accounts(&site);
    client.ok("CREATE TABLE kinds (kind int PRIMARY KEY); INSERT INTO kinds VALUES (1)");
    client.ok("CREATE TABLE cards (id serial PRIMARY KEY, account int REFERENCES accounts, kind int REFERENCES kinds)");
    client.ok("INSERT INTO cards (account, kind) SELECT id, 1 FROM accounts");
    assert_eq!(client.error("INSERT INTO cards SELECT 1, id, 1 FROM accounts").code(), "23505");
    client.ok("INSERT INTO kinds VALUES (2); UPDATE cards SET kind = 2, account = (SELECT min(id) FROM accounts)");
    client.ok("CREATE TABLE charges (account int REFERENCES accounts, card int REFERENCES cards)");
    client.ok("INSERT INTO charges SELECT account, id FROM cards");
    assert_eq!(client.error("INSERT INTO charges SELECT min(id), -1 FROM accounts").code(), "23503");
    let another_tenants = "INSERT INTO charges SELECT max(id), (SELECT min(id) FROM cards) FROM accounts";
    assert_eq!(client.error(another_tenants).code(), "0A000");
    client.ok("SELECT pgweave.drain('s3')");
    assert_eq!(site.shard(3).number("SELECT count(*) FROM accounts"), 0);

    let trap = site.relays[1].trap(Fault::Hold, Moment::Before, Step { user: APP, texts: &["COMMIT PREPARED"] });
    client.start(&transfer(0, 1));
    trap.wait();
    site.proxies[0].kill();
    trap.discard();
    site.restart(0);
    let mut client = site.client();
    eventually("the commit is finished", || client.query(BALANCES).lines() == ["4|400|101"]);
    assert_eq!(client.lines("SELECT * FROM pgweave.check_indexes()"), [""; 0]);
}

#[test]
fn check_names_each_missing_grant() {
    let site = Site::unstarted(Options { is_managed: true, private: vec![2], ..Options::default() });
    let check = || {
        let mut process = spawn_with_config("check", &site.config(&[0, 1, 2, 3]));
        (process.wait().success(), process.output())
    };
    assert!(check().0, "{}", check().1);
    site.shard(2)
        .ok(&format!("REVOKE {APP} FROM {KEEPER}; REVOKE SET ON PARAMETER session_replication_role FROM {KEEPER}"));
    let (is_sound, output) = check();
    assert!(!is_sound, "{output}");
    let mends = output.lines().filter_map(|line| Some(line.split_once("run ")?.1));
    mends.for_each(|mend| drop(site.shard(2).ok(mend)));
    assert!(check().0, "{output}");
}

#[test]
fn roles_and_grants_reach_every_shard() {
    needs_pgweave!();
    let site = Site::with(Options { is_managed: true, more_users: vec!["warden"], ..Options::default() });
    site.on_each_shard("ALTER ROLE warden CREATEROLE");
    let mut client = accounts(&site);
    site.login().with("user", "warden").client().ok("CREATE ROLE auditor; GRANT auditor TO app");
    client.ok("GRANT SELECT ON accounts TO auditor; SET ROLE auditor");
    assert_eq!(client.value(BALANCES), "4|400|100");
    assert_eq!(client.error(&transfer(1, 2)).code(), "42501");
}

#[test]
fn shards_that_share_a_server_share_its_roles() {
    needs_pgweave!();
    let mut site = Site::unstarted(Options { more_users: vec!["porter"], ..Options::default() });
    let sibling = format!("{}_sibling", site.database);
    site.servers[0].create_database(&sibling);
    site.on_each_shard("ALTER ROLE porter CREATEROLE");
    let config = site.config(&[0, 1, 2]).replace(&site.url(2), &site.url(0).replace(&site.database, &sibling));
    site.proxies[0].start(&config);
    let mut porter = site.login().with("user", "porter").client();
    porter.ok("CREATE ROLE visitor; GRANT visitor TO app; COMMENT ON ROLE visitor IS 'new'");
    let found = "SELECT count(*) FROM pg_roles WHERE rolname = 'visitor'";
    assert_eq!(site.on_each_shard(found).concat(), ["1", "1", "0", "0"]);
    porter.ok("DROP ROLE visitor");
}

#[test]
fn an_empty_shard_gets_a_schema_that_has_a_superusers_objects() {
    needs_pgweave!();
    let mut site = Site::unstarted(Options { is_managed: true, ..Options::default() });
    site.on_each_shard("CREATE EXTENSION pg_stat_statements; ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO app");
    site.servers[0]
        .login(APP, &site.database)
        .client()
        .ok("CREATE TABLE posts (state varchar CHECK (state IN ('a', 'b')))");
    site.restart(0);
    assert_eq!(site.on_each_shard("SELECT count(*) FROM posts").concat(), ["0"; 4]);
    assert_eq!(site.client().lines("SELECT * FROM pgweave.check_cluster()"), [""; 0]);
}

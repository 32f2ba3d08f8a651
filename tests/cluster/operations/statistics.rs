//! Statistics that shards report late, and catalog queries while a shard is down.

use super::accounts;
use crate::support::{Health, Options, Site, eventually, needs_pgweave};

#[test]
fn counters_add_up_and_other_catalog_queries_need_only_the_home_shard() {
    needs_pgweave!();
    let site = Site::with(Options { relays: true, more_users: vec!["lodger"], ..Options::default() });
    let mut client = accounts(&site);
    client.ok("CREATE TABLE kinds (id int); SELECT create_reference_table('kinds'); CREATE TABLE notes (id int)");
    client.ok("INSERT INTO kinds VALUES (1), (2); UPDATE accounts SET balance = id; CREATE UNIQUE INDEX sole ON accounts (balance)");
    eventually("the shards have counted the writes", || {
        // A backend reports its counts when it ends.
        site.on_each_shard("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'app' AND datname = current_database()");
        let sql =
            "SELECT relname, n_tup_ins, n_tup_upd, pg_stat_get_live_tuples(relid) FROM pg_stat_user_tables ORDER BY 1";
        client.query(sql).lines() == ["accounts|4|4|4", "kinds|2|0|2", "notes|0|0|0"]
    });
    let mut client = site.client();
    let on_shards =
        |sql: &str| site.on_each_shard(sql).concat().iter().map(|it| it.parse::<i64>().unwrap()).sum::<i64>();
    let stored = "SELECT pg_table_size('sole') + pg_total_relation_size(side_table) FROM pgweave.indexes";
    assert_eq!(client.number("SELECT pg_table_size('sole')"), on_shards(stored));
    let home = site.shard(0).number("SELECT pg_database_size(current_database())");
    assert!(client.number("SELECT pg_database_size(current_database())") > 3 * home);

    client.ok("CREATE VIEW sized AS SELECT pg_table_size('accounts') AS size");
    let mut lodger = site.login().with("user", "lodger").client();
    assert_eq!(lodger.error("TABLE sized").code(), "42501");
    client.ok("GRANT SELECT ON sized TO lodger");
    assert_eq!(lodger.number("TABLE sized"), on_shards("SELECT pg_table_size('accounts')"));

    site.relays[2].set(Health::Down);
    eventually("the shard is known to be down", || {
        client.query("SELECT * FROM pg_class WHERE relname = 'accounts'").notices.iter().any(|it| it.mentions("s2"))
    });
    assert_eq!(client.value("SELECT count(relname) FROM pg_stat_user_tables"), "3");
    assert_eq!(client.value("SELECT pg_table_size('notes')"), "0");
    assert!(client.error("SELECT pg_table_size('accounts')").is_in_class(&["08", "57"]));
}

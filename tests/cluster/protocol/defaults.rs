//! The defaults that servers, databases and roles give a session, and roles that change under the pools.

use super::filled;
use crate::support::{APP, KEEPER, Options, PASSWORD, SHARDS, Site, eventually, fresh_name, needs_pgweave};

fn alter_database(site: &Site, shards: std::ops::Range<usize>, change: &str) {
    shards.for_each(|shard| drop(site.shard(shard).ok(&format!("ALTER DATABASE {} {change}", site.database))));
}

#[test]
fn the_home_shards_defaults_hold_on_every_shard() {
    needs_pgweave!();
    let site = Site::with(Options { private: vec![2], ..Options::default() });
    let mut early = filled(&site);
    early.ok("CREATE EXTENSION pg_trgm");
    site.servers[2].set("bytea_output", "escape");
    site.servers[2].set("xmlbinary", "hex");
    for change in ["SET extra_float_digits = -3", "SET pg_trgm.similarity_threshold = 0.9", "SET work_mem = '1MB'"] {
        alter_database(&site, 1..SHARDS, change);
    }
    alter_database(&site, 0..1, "SET shop.region = 'north'");
    alter_database(&site, 0..1, "SET default_text_search_config = german");

    let common = "SELECT DISTINCT repeat('x', sign(k)::int)::bytea::text, xmlelement(name a, repeat('x', sign(k)::int)::bytea)::text, \
                  (sign(k)::float8 / 3)::text";
    let sql = format!(
        "{common}, repeat('harbour', sign(k)::int) % 'harbor', current_setting('shop.region', true), \
         current_setting('work_mem'), to_tsvector(repeat('Häuser', sign(k)::int))::text FROM t"
    );
    let expected = site.servers[0].login(APP, &site.database).client().lines(&sql);
    eventually("a new session has the new defaults", || site.client().lines(&sql) == expected);
    let mut client = site.client();
    client.ok("SET shop.region = 'south'; SET bytea_output = escape");
    client.ok("RESET ALL");
    assert_eq!(client.lines(&sql), expected);
    // A session keeps the defaults that it began with.
    assert_eq!(early.lines(&format!("{common} FROM t")).len(), 1);
    assert_eq!(
        early.value("SELECT DISTINCT current_setting('default_text_search_config') FROM t"),
        "pg_catalog.english"
    );
}

#[test]
fn a_default_that_cannot_hold_is_named() {
    needs_pgweave!();
    let site = Site::new();
    filled(&site);
    for (shards, name, value) in
        [(1..2, "shop.stray", "1"), (0..SHARDS, "standard_conforming_strings", "off"), (0..1, "array_nulls", "off")]
    {
        alter_database(&site, shards, &format!("SET {name} = {value}"));
        eventually(name, || site.login().connect().is_err_and(|error| error.mentions(name)));
        if value == "off" {
            assert_eq!(
                site.login()
                    .with(name, "on")
                    .client()
                    .value(r"SELECT DISTINCT length('\n'), ('{NULL}'::text[])[1] IS NULL FROM t"),
                "2|t"
            );
        }
        alter_database(&site, 0..SHARDS, "RESET ALL");
    }
}

#[test]
fn pgweaves_own_work_ignores_its_logins_defaults() {
    needs_pgweave!();
    let mut site = Site::unstarted(Options { is_managed: true, ..Options::default() });
    let hostile = [
        "default_transaction_read_only = on",
        "default_transaction_isolation = serializable",
        "array_nulls = off",
        "standard_conforming_strings = off",
        "DateStyle = 'German'",
        "search_path = nowhere",
        "statement_timeout = 1",
        "idle_session_timeout = 1",
        "idle_in_transaction_session_timeout = 1",
        "quote_all_identifiers = on",
        "role = pg_read_all_stats",
    ];
    for shard in 0..SHARDS {
        let mut admin = site.shard(shard);
        let from_17 = (admin.number("SHOW server_version_num") >= 170_000).then_some("transaction_timeout = 1");
        for setting in hostile.into_iter().chain(from_17) {
            admin.ok(&format!("ALTER ROLE {KEEPER} IN DATABASE {} SET {setting}", site.database));
        }
    }
    site.restart(0);
    let mut client = filled(&site);
    client.ok("CREATE UNIQUE INDEX ON t (v)");
    client.ok("UPDATE t SET v = nullif(v || '!', 'a!')");
    site.restart(0);
    assert_eq!(site.client().value("SELECT count(*), count(v) FROM t"), "8|7");
}

#[test]
fn a_read_only_default_holds_until_a_transaction_asks_to_write() {
    let mut site = Site::new();
    filled(&site).ok("CREATE SEQUENCE keys START 100");
    alter_database(&site, 0..SHARDS, "SET default_transaction_read_only = on");
    site.restart(0);
    let mut client = site.client();
    assert_eq!(client.error("DELETE FROM t").code(), "25006");
    client.ok("BEGIN READ WRITE");
    client.ok("INSERT INTO t VALUES (nextval('keys')), (nextval('keys')), (nextval('keys'))");
    client.ok("COMMIT");
    assert_eq!(client.number("SELECT count(*) FROM t"), 11);
}

#[test]
fn a_role_that_is_made_again_gets_new_connections() {
    needs_pgweave!();
    let (clerk, post) = (&*fresh_name("clerk").leak(), fresh_name("post"));
    let site = Site::with(Options { more_users: vec![clerk], ..Options::default() });
    filled(&site).ok("GRANT SELECT ON t TO PUBLIC");
    let login = site.login().with("user", clerk);
    let create = format!("CREATE ROLE {post}; GRANT {post} TO {clerk}");
    site.on_each_shard(&create);
    let mut staying = site.login().client();
    for round in 0..2 {
        let mut client = login.client();
        assert_eq!(client.value("SELECT DISTINCT current_user FROM t"), clerk);
        // Only one shard's role changes at first.
        for shard in if round == 0 { 2..3 } else { 0..SHARDS } {
            site.shard(shard)
                .ok(&format!("DROP ROLE {clerk}; CREATE ROLE {clerk} LOGIN PASSWORD '{PASSWORD}' IN ROLE {post}"));
        }
        eventually("the new role is used", || login.client().query("SELECT current_user FROM t").error.is_none());
    }
    for _ in 0..2 {
        site.on_each_shard(&format!("DROP ROLE {post}; CREATE ROLE {post} ROLE {APP}"));
        staying.ok(&format!("SET ROLE {post}"));
        assert_eq!(staying.value("SELECT DISTINCT current_user FROM t"), post);
        staying.ok("RESET ROLE");
    }
}

#[test]
fn transaction_timeout_counts_the_whole_transaction() {
    let site = Site::new();
    let mut client = filled(&site);
    if client.number("SHOW server_version_num") < 170_000 {
        return assert_eq!(client.error("SET transaction_timeout = 1").code(), "42704");
    }
    let nap = |key: usize| format!("SELECT pg_sleep(0.4) FROM t WHERE k = {};", crate::support::key_on(key));
    client.ok("SELECT set_config('transaction_timeout', '700ms', false)");
    client.ok(&nap(0));
    client.ok(&nap(1));
    client.start(&format!("BEGIN; DELETE FROM t WHERE k = 8; {}{} COMMIT", nap(2), nap(3)));
    assert_eq!(client.answer_until(b"E").code(), Some("25P04"));
    assert!(client.is_hung_up_on());
    assert_eq!(site.client().number("SELECT count(*) FROM t"), 8);
}

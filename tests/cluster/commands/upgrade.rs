//! What an earlier release has stored opens whole.

use std::collections::BTreeSet;

use crate::support::{ADMIN, APP, KEEPER, Options, Site, eventually, needs_pgweave, program, run};

/// `make-fixture` there tells how each format's folder was made, and what it holds.
const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/upgrade");
const SHARDS: [usize; 3] = [0, 1, 2];
const BOATS: &str =
    "SELECT count(*), max(boat), count(area) FROM boats JOIN colours USING (colour) LEFT JOIN sails USING (boat)";
/// The schema `pgweave`, without the objects that are generated for a table, an index or a role.
const DEFINITIONS: &str = r"
    WITH own AS (SELECT * FROM pg_class WHERE relnamespace = 'pgweave'::regnamespace AND relname !~ '^index_\d')
    SELECT concat_ws(' ', relname, relkind, relpersistence, relreplident, pg_get_indexdef(oid), pg_get_viewdef(oid)) FROM own
    UNION ALL SELECT concat_ws(' ', relname, attname, atttypid::regtype, attnotnull, pg_get_expr(adbin, adrelid))
    FROM own JOIN pg_attribute ON attrelid = own.oid AND attnum > 0 AND NOT attisdropped
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    UNION ALL SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid IN (SELECT oid FROM own)
    UNION ALL SELECT concat_ws(' ', oid::regprocedure, md5(pg_get_functiondef(oid))) FROM pg_proc
    WHERE pronamespace = 'pgweave'::regnamespace AND prokind <> 'a' AND proname !~ '^generated_|_\d+$'
    UNION ALL SELECT 'format ' || format FROM pgweave.identity";

#[test]
fn format_3_opens_with_its_commits_and_its_move_unfinished() {
    open_fixture(3);
}

#[test]
fn format_4_opens_with_its_commits_and_its_move_unfinished() {
    open_fixture(4);
}

#[test]
fn format_5_opens_with_its_commits_and_its_move_unfinished() {
    open_fixture(5);
}

fn open_fixture(format: u32) {
    needs_pgweave!();
    let mut site = Site::unstarted(Options::default());
    for shard in SHARDS {
        let mut psql = program("psql", &site.servers[shard].login(ADMIN, &site.database), "");
        psql.args(["-Xq", "-v", "ON_ERROR_STOP=1"]);
        let file = |name: &str| format!("--file={FIXTURES}/format-{format}/{name}.sql");
        run(psql.args([file("every-shard"), file(&format!("s{shard}"))]));
    }
    let prepared = "SELECT count(*) FROM pg_prepared_xacts WHERE database = current_database()";
    assert_eq!(site.on_each_shard(prepared).concat(), ["2", "2", "0", "0"]);
    let config = site.config(&SHARDS).replace(KEEPER, ADMIN);

    let nowhere = config.replace(&site.url(2).replace(KEEPER, ADMIN), &(site.url(2) + "_gone"));
    assert!(site.proxies[0].try_start(&nowhere).unwrap_err().contains("every shard must be up"));
    site.proxies[0].start(&config);
    let mut client = site.client();
    assert_eq!(client.value(BOATS), "40|110|30");
    assert_eq!(client.number("SELECT count(*) FROM boats"), 40);
    eventually("the move ends", || client.lines("SELECT phase FROM pgweave.moves") == ["done", "done"]);
    assert_eq!(
        client.lines("SELECT relation, placement FROM pgweave.tables ORDER BY 1"),
        ["boats|hash", "colours|reference", "notes|local", "sails|follower", "tides|range"]
    );
    assert_eq!(client.lines("SELECT count(*) FROM pgweave.ranges WHERE relation = 'boats' GROUP BY shard"), ["4"; 3]);
    for key in 1..=30 {
        assert_eq!(client.number(&format!("SELECT boat FROM boats WHERE harbour = {key}")), key);
        assert_eq!(client.number(&format!("SELECT area FROM sails WHERE boat = {key}")), key);
        assert_eq!(client.number(&format!("SELECT height FROM tides WHERE hour = {key}")), -key);
    }

    assert_eq!(client.error("INSERT INTO boats VALUES (1, 105)").code(), "23505");
    assert_eq!(client.number("INSERT INTO boats (harbour, colour) VALUES (5, 'green') RETURNING boat"), 31);
    client.ok("INSERT INTO colours VALUES ('blue'); UPDATE boats SET harbour = harbour + 1, colour = 'blue'");
    client.ok("DELETE FROM colours WHERE colour <> 'blue'; DELETE FROM boats WHERE boat <= 10; ALTER TABLE boats ADD name text");
    assert_eq!(client.value(BOATS), "31|110|20");
    assert_eq!(client.lines("SELECT * FROM pgweave.check_indexes()"), [""; 0]);
    assert_eq!(client.lines("SELECT * FROM pgweave.check_cluster()"), [""; 0]);
    let mut direct = site.servers[1].login(APP, &site.database).client();
    assert_eq!(direct.error("DELETE FROM pgweave.decisions").code(), "42501");

    // The fourth database is still empty, and becomes a cluster of its own.
    let config = site.config(&[3]).replace(KEEPER, ADMIN);
    site.proxies[0].start(&config);
    let mut found = site.on_each_shard(DEFINITIONS).into_iter().map(BTreeSet::from_iter);
    let fresh = found.next_back().unwrap();
    for migrated in found {
        assert_eq!(Vec::from_iter(migrated.symmetric_difference(&fresh)), [""; 0], "differs from a new shard");
    }
}

#[test]
fn formats_that_cannot_be_migrated_stop_the_start() {
    needs_pgweave!();
    let mut site = Site::unstarted(Options::default());
    let config = site.config(&[0]);
    site.proxies[0].start(&config);
    site.proxies[0].kill();
    site.shard(0).ok("UPDATE pgweave.installation SET format = format + 1");
    assert!(site.proxies[0].try_start(&config).unwrap_err().contains("was written by a newer pgweave"));
    site.shard(0).ok("DROP TABLE pgweave.installation, pgweave.jobs CASCADE");
    assert!(site.proxies[0].try_start(&config).unwrap_err().contains("whose format cannot be migrated"));
}

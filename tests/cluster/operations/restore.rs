//! Shards that go through `pg_dump` and a restore, and so get new OIDs.

use std::path::{Path, PathBuf};

use crate::support::{
    ADMIN, Client, Mode, Options, SHARDS, Site, command, eventually, fresh_path, key_on, needs_pgweave, postgres_bin,
    program, run,
};

/// Names sort against the order of creation, and a dropped column renumbers the key. The conditions are
/// printed otherwise once they have been restored.
const LIBRARY: &str = "
    CREATE TYPE cover AS ENUM ('soft', 'hard');
    CREATE TABLE topics (topic int PRIMARY KEY, kind varchar CHECK (kind IN ('a', 'b')), CHECK (topic BETWEEN 0 AND 9 AND topic <> 5));
    CREATE INDEX ON topics (topic) WHERE kind NOT IN ('a', 'c');
    CREATE VIEW some_topics AS SELECT topic, 'x' AS mark FROM topics WHERE kind IN ('a', 'b') UNION SELECT 1, 'y';
    CREATE TABLE titles (spare int, title int PRIMARY KEY, branch int NOT NULL, topic int REFERENCES topics, covers cover[]);
    ALTER TABLE titles DROP spare;
    CREATE TABLE copies (title int REFERENCES titles ON DELETE CASCADE, shelf int);
    CREATE TABLE arrivals (day int, PRIMARY KEY (day ASC)) SPLIT AT VALUES ((20), (40));
    SELECT create_distributed_table('titles', 'branch');
    INSERT INTO topics VALUES (1);
    INSERT INTO titles SELECT n, n % 12, 1, '{hard}' FROM generate_series(1, 60) n;
    INSERT INTO copies SELECT n, n FROM generate_series(1, 60) n;
    INSERT INTO arrivals SELECT generate_series(1, 60)";
const PLACEMENTS: &str = "SELECT relation, placement, key, parent FROM pgweave.tables \
                          UNION ALL SELECT index, placement, key, side_table FROM pgweave.indexes \
                          UNION ALL SELECT relation, shard, NULL, start_key FROM pgweave.ranges WHERE is_isolated ORDER BY 1, 2";
const COUNTS: &str =
    "SELECT (SELECT count(*) FROM titles JOIN copies USING (title) JOIN topics USING (topic)), count(*) FROM arrivals";

/// Returns the placements, as the `pgweave` views show them.
fn library(site: &Site) -> Vec<String> {
    let mut client = site.client();
    LIBRARY.split(';').for_each(|sql| drop(client.ok(sql)));
    client.ok("SELECT pgweave.isolate_tenant('titles', '5', 's2')");
    client.lines(PLACEMENTS)
}

fn dump(site: &Site, shard: usize) -> PathBuf {
    let file = fresh_path("dump");
    run(program("pg_dump", &site.servers[shard].login(ADMIN, &site.database), "").args(["-Fc", "-f"]).arg(&file));
    file
}

fn restore(site: &Site, shard: usize, file: &Path, options: &[&str]) {
    let target = format!("host=127.0.0.1 {}", site.servers[shard].login(ADMIN, &site.database).libpq_options());
    run(command(&postgres_bin().join("pg_restore")).args(["--exit-on-error", "-d", &target]).args(options).arg(file));
}

fn replace_database(site: &Site, shard: usize) {
    site.servers[shard].drop_database(&site.database);
    site.servers[shard].create_database(&site.database);
}

#[track_caller]
fn assert_whole(client: &mut Client, placements: &[String]) {
    eventually("every shard is in use", || client.query(COUNTS).lines() == ["60|60"]);
    assert_eq!(client.lines(PLACEMENTS), placements);
    (0..12).for_each(|key| assert_eq!(client.number(&format!("SELECT count(*) FROM titles WHERE branch = {key}")), 5));
    assert_eq!(client.error("INSERT INTO titles VALUES (7, 100)").code(), "23505");
    // A binary array holds its element type's OID, which must be the home shard's.
    let mut covers = client.run("SELECT covers FROM titles", Mode::Binary, &[]).ok().lines();
    covers.dedup();
    assert_eq!(covers, client.run("SELECT '{hard}'::cover[] FROM pg_am LIMIT 1", Mode::Binary, &[]).ok().lines());
    client.ok("UPDATE titles SET branch = (branch + 1) % 12");
    client.ok("CREATE TABLE extra (n int); DROP TABLE extra");
    assert_eq!(client.lines(PLACEMENTS), placements);
    assert_eq!(client.value(COUNTS), "60|60");
    assert_eq!(client.lines("SELECT * FROM pgweave.check_indexes()"), [""; 0]);
    assert_eq!(client.lines("SELECT * FROM pgweave.check_cluster()"), [""; 0]);
}

#[test]
fn shards_that_are_restored_between_starts_keep_their_placements() {
    needs_pgweave!();
    let mut site = Site::new();
    let placements = library(&site);
    for shards in [0..1, 0..SHARDS] {
        site.proxies[0].kill();
        for shard in shards {
            let file = dump(&site, shard);
            replace_database(&site, shard);
            restore(&site, shard, &file, &[]);
        }
        site.restart(0);
        assert_whole(&mut site.client(), &placements);
    }
}

#[test]
fn running_proxies_wait_until_a_restore_has_finished() {
    needs_pgweave!();
    let site = Site::with(Options { more_proxies: 1, ..Options::default() });
    let placements = library(&site);
    let (mut client, files) = (site.client(), [0, 1, 2].map(|shard| dump(&site, shard)));

    replace_database(&site, 0);
    restore(&site, 0, &files[0], &["--section=pre-data", "--section=data"]);
    eventually("the reason is given", || client.error(COUNTS).get('D').contains("has been restored, and lacks"));
    restore(&site, 0, &files[0], &["--section=post-data"]);
    eventually("the home shard is back", || client.query(COUNTS).lines() == ["60|60"]);

    replace_database(&site, 1);
    restore(&site, 1, &files[1], &[]);
    restore(&site, 2, &files[2], &["--clean"]);
    eventually("the new OIDs are stored", || {
        let origin = site.shard(2).value("SELECT pgweave.origin()::jsonb");
        site.shard(3).value("SELECT snapshot::jsonb->'origins'->'2' FROM pgweave.map") == origin
    });
    assert_whole(&mut client, &placements);
    assert_whole(&mut site.proxies[1].client(), &placements);
}

#[test]
fn a_shard_from_before_a_move_is_not_used() {
    needs_pgweave!();
    let mut site = Site::new();
    let mut client = super::accounts(&site);
    let file = dump(&site, 3);
    client.ok(&format!("SELECT pgweave.isolate_tenant('accounts', '{}', 's3')", key_on(1)));
    site.proxies[0].kill();
    replace_database(&site, 3);
    restore(&site, 3, &file, &[]);
    site.restart(0);
    let error = site.client().error(&format!("SELECT * FROM accounts WHERE id = {}", key_on(1)));
    assert!(error.get('D').contains("put back to before a change of the shard map"), "{error:?}");
}

#[test]
fn a_table_that_is_made_again_on_the_home_shard_keeps_its_placement() {
    needs_pgweave!();
    let mut site = Site::new();
    super::accounts(&site);
    site.proxies[0].kill();
    site.shard(0).ok("CREATE TABLE saved AS TABLE accounts; DROP TABLE accounts");
    let config = site.config(&[0, 1, 2, 3]);
    assert!(site.proxies[0].try_start(&config).unwrap_err().contains("is not as the shard map records it"));
    site.shard(0).ok("CREATE TABLE accounts (id int PRIMARY KEY, balance int); ALTER TABLE accounts OWNER TO app");
    site.shard(0).ok("INSERT INTO accounts TABLE saved; DROP TABLE saved");
    site.restart(0);
    assert_eq!(site.client().value(super::BALANCES), "4|400|100");
}

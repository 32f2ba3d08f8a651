//! What an earlier release has stored opens whole.

use crate::support::{ADMIN, APP, KEEPER, Options, Site, eventually, needs_pgweave, program, run};

/// `tests/upgrade/make-format-3` tells how it was made, and what it holds.
const FORMAT_3: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/upgrade/format-3");
const SHARDS: [usize; 3] = [0, 1, 2];
const BOATS: &str =
    "SELECT count(*), max(boat), count(area) FROM boats JOIN colours USING (colour) LEFT JOIN sails USING (boat)";

#[test]
fn format_3_opens_with_its_commits_and_its_move_unfinished() {
    needs_pgweave!();
    let mut site = Site::unstarted(Options::default());
    for shard in SHARDS {
        let mut psql = program("psql", &site.servers[shard].login(ADMIN, &site.database), "");
        psql.args(["-Xq", "-v", "ON_ERROR_STOP=1"]);
        run(psql.args(["every-shard".into(), format!("s{shard}")].map(|name| format!("--file={FORMAT_3}/{name}.sql"))));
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

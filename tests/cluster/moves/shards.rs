//! Adding and removing shards.

use crate::support::{Options, Site, needs_pgweave};

fn start(site: &mut Site, proxy: usize, shards: &[usize]) -> Result<(), String> {
    let config = site.config(shards);
    site.proxies[proxy].try_start(&config)
}

#[test]
fn a_shard_is_removed_only_once_it_is_drained_and_another_takes_its_place() {
    needs_pgweave!();
    let mut site = Site::unstarted(Options { more_proxies: 1, ..Options::default() });
    (0..2).for_each(|proxy| start(&mut site, proxy, &[0, 1, 2]).unwrap());
    let mut old = site.proxies[1].client();
    old.ok("CREATE TYPE mood AS ENUM ('calm'); CREATE TABLE r (m mood PRIMARY KEY); INSERT INTO r VALUES ('calm')");
    old.ok("CREATE TABLE t (k int, j int UNIQUE, m mood REFERENCES r); SELECT create_distributed_table('t', 'k')");
    old.ok("INSERT INTO t SELECT n, n, 'calm' FROM generate_series(1, 200) n");
    old.ok("SELECT pgweave.isolate_tenant('t', '7', 's1'), pgweave.drain('s1')");
    assert!(start(&mut site, 0, &[0, 2]).unwrap_err().contains("pgweave.drain"));
    old.ok("SELECT pgweave.isolate_tenant('t', '7', NULL)");
    start(&mut site, 0, &[0, 2]).unwrap();
    assert_eq!(old.lines("SELECT shard FROM pgweave.shards"), ["s0", "s2"]);
    old.ok("ALTER TABLE t ADD more int");
    assert!(start(&mut site, 0, &[0, 1, 2]).unwrap_err().contains("has been removed"));

    start(&mut site, 0, &[0, 2, 3]).unwrap();
    let whole = "SELECT count(*) FROM t a JOIN t b ON a.k = b.j JOIN r ON r.m = a.m";
    assert_eq!(old.number(whole), 200, "a proxy that does not know the new shard serves what does not need it");
    let mut client = site.client();
    client.ok("SELECT pgweave.rebalance()");
    assert!(old.error(whole).mentions("new shard"));
    assert_eq!(client.number(&format!("BEGIN; {whole}; COMMIT")), 200);
    assert_eq!(site.on_each_shard("SELECT count(*) > 0 FROM t").concat(), ["t", "f", "t", "t"]);
    assert_eq!(client.lines("SELECT * FROM pgweave.check_indexes()"), [""; 0]);
}

#[test]
fn shards_that_came_with_the_same_key_keep_both_rows() {
    needs_pgweave!();
    let mut site = Site::unstarted(Options::default());
    for (shard, server) in site.servers.iter().enumerate() {
        let rows = format!("CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t VALUES ({shard}), ({})", 100 + shard / 2);
        server.login("app", &site.database).client().ok(&rows);
    }
    site.restart(0);
    let mut client = site.client();
    assert_eq!(client.error("SELECT pgweave.drain('s1')").code(), "55000");
    let error = client.error("SELECT create_distributed_table('t', 'k')");
    assert!(error.code() == "23505" && error.mentions("(k)=(10"), "{error:?}");
    assert_eq!(site.on_each_shard("SELECT count(*) FROM t"), [["2"]; 4]);
}

//! What the TOML declares, and what the shards remember.

use crate::support::{Client, Options, Proxy, SHARDS, Site, key_on, needs_pgweave};

const ALL: [usize; 4] = [0, 1, 2, 3];
const BY_K: &str = "[[tables]]\nname = 't'\ndistribute_by = 'k'\n";

fn fill(client: &mut Client) {
    client.ok("CREATE TABLE t (k int, j int)");
    client.ok("INSERT INTO t SELECT i, -i FROM generate_series(1, 40) i");
}

#[track_caller]
fn assert_each_key_is_found(client: &mut Client) {
    assert_eq!(client.number("SELECT count(*) FROM t"), 40);
    for key in 1..=40 {
        assert_eq!(client.number(&format!("SELECT j FROM t WHERE k = {key}")), -key);
    }
}

#[track_caller]
fn assert_stops(site: &mut Site, config: &str, words: &[&str]) {
    let output = site.proxies[0].try_start(config).expect_err("the proxy started");
    assert!(words.iter().all(|word| output.contains(word)), "{words:?}:\n{output}");
}

#[test]
fn a_rule_takes_effect_when_its_table_appears() {
    needs_pgweave!();
    let site = Site::with_toml(&format!(
        "{BY_K}[[tables]]\nname = 'pairs'\ndistribute_by = ['a', 'b']\n\
         [[tables]]\nname = 'coarse'\ndistribute_by = 'k'\nbucket_count = 2\n\
         [[tables]]\nname = 'lookup.codes'\nreference = true"
    ));
    let mut client = site.client();
    fill(&mut client);
    for shard in 0..SHARDS {
        assert_eq!(site.shard(shard).number("SELECT min(k) FROM t"), key_on(shard));
    }

    client.ok("CREATE SCHEMA lookup; CREATE TABLE lookup.codes (k int); INSERT INTO lookup.codes VALUES (7)");
    assert_eq!(site.on_each_shard("TABLE lookup.codes"), [["7"]; SHARDS]);

    client.ok("CREATE TABLE coarse (k int); INSERT INTO coarse SELECT k FROM t");
    assert_eq!(site.on_each_shard("SELECT count(*) > 0 FROM coarse").concat(), ["t", "t", "f", "f"]);
    assert_eq!(client.number("SELECT count(*) FROM coarse JOIN t USING (k)"), 40, "they are not colocated");

    client.ok("CREATE TABLE pairs (a int, b text); INSERT INTO pairs SELECT k % 3, nullif(k, 9) FROM t");
    for shard in 0..SHARDS {
        let belongs = format!("satisfies_hash_partition('probe'::regclass, {SHARDS}, {shard}, a, b)");
        let probe = "CREATE TEMP TABLE probe (LIKE pairs) PARTITION BY HASH (a, b)";
        assert_eq!(site.shard(shard).value(&format!("{probe}; SELECT bool_and({belongs}) FROM pairs")), "t");
    }
    assert_eq!(client.number("SELECT count(*) FROM pairs WHERE a = 1"), 14, "half a key names no shard");
    assert_eq!(client.number("SELECT count(*) FROM pairs WHERE a = 1 AND b = '4'"), 1);
}

#[test]
fn an_existing_database_becomes_the_home_shard() {
    needs_pgweave!();
    let mut site = Site::unstarted(Options { toml: BY_K.into(), ..Options::default() });
    fill(&mut site.servers[0].login("app", &site.database).client());
    site.restart(0);
    assert_each_key_is_found(&mut site.client());
    assert_eq!(site.on_each_shard("SELECT count(*) > 0 FROM t"), [["t"]; SHARDS]);
}

#[test]
fn reordering_and_adding_shards_remaps_no_key() {
    needs_pgweave!();
    let mut site = Site::unstarted(Options { toml: BY_K.into(), ..Options::default() });
    let config = site.config(&[0, 1, 2]);
    site.proxies[0].start(&config);
    let mut client = site.client();
    fill(&mut client);
    client.ok("CREATE TABLE r (k int); INSERT INTO r VALUES (7); SELECT create_reference_table('r')");
    client.ok("CREATE TABLE local (k int); INSERT INTO local VALUES (8); CREATE UNIQUE INDEX ON t (j)");
    let rows = |site: &Site| [0, 1, 2].map(|shard| site.shard(shard).lines("SELECT k FROM t ORDER BY k"));
    let before = rows(&site);

    for order in [&[2, 0, 1][..], &[3, 1, 2, 0]] {
        let config = site.config(order);
        site.proxies[0].start(&config);
        assert_each_key_is_found(&mut site.client());
        assert_eq!(site.client().number("TABLE local"), 8);
        assert_eq!(rows(&site), before);
    }
    assert_eq!(site.on_each_shard("TABLE r"), [["7"]; SHARDS]);
    let mut client = site.client();
    client.ok("CREATE TABLE child (j int REFERENCES t (j)); INSERT INTO child SELECT j FROM t; UPDATE t SET k = -k");
    assert_eq!(client.error("INSERT INTO t VALUES (0, -7)").code(), "23505");
    assert_eq!(client.number("SELECT count(*) FROM pgweave.check_indexes()"), 0);
}

#[test]
fn a_file_that_contradicts_the_cluster_stops_start_up() {
    needs_pgweave!();
    let mut site = Site::new();
    fill(&mut site.client());
    site.client().ok("SELECT create_distributed_table('t', 'k')");
    let good = site.config(&ALL);

    assert_stops(&mut site, &format!("{good}{}", BY_K.replace("'k'", "'j'")), &["[[tables]]"]);
    assert_stops(&mut site, &format!("{good}[[tables]]\nname = 't'\nreference = true"), &["[[tables]]"]);
    let without_one = site.config(&[0, 1, 3]);
    assert_stops(&mut site, &without_one, &["s2"]);
    assert_stops(&mut site, &good.replace("'s1'", "'x'").replace("'s2'", "'s1'").replace("'x'", "'s2'"), &["s1", "s2"]);
    let mut stranger = Site::unstarted(Options::default());
    stranger.restart(0);
    let with_stranger = good.replace(&site.url(3), &stranger.url(3));
    assert_stops(&mut site, &with_stranger, &["s3", "another cluster"]);

    site.proxies[0].start(&format!("{good}{BY_K}"));
    assert_each_key_is_found(&mut site.client());
}

#[test]
fn a_bad_file_stops_start_up_with_the_line_and_the_cause() {
    let output = Proxy::new("app").try_start("database = 'app'\ncolour = 'red'").unwrap_err();
    assert!(output.contains("line 3") && output.contains("colour"), "{output}");
}

//! The views, the functions, and what `EXPLAIN` counts.

use crate::support::{Client, SHARDS, Site, needs_pgweave};

fn site() -> (Site, Client) {
    let site = Site::new();
    let mut client = site.client();
    client.ok("CREATE TABLE log (day int, id int UNIQUE, PRIMARY KEY (day ASC, id)) SPLIT AT VALUES ((10), (20), (30), (40, 5))");
    client.ok("INSERT INTO log SELECT n % 20, n FROM generate_series(1, 2000) n");
    (site, client)
}

#[test]
fn the_views_say_where_the_rows_are() {
    needs_pgweave!();
    let (site, mut client) = site();
    client.ok("CREATE TABLE pairs (a text, b date, PRIMARY KEY (a, b) USING HASH)");
    client.ok("INSERT INTO pairs SELECT 'k' || n, date '2020-01-01' + n FROM generate_series(1, 40) n");
    client.ok("ANALYZE");
    for shard in 0..SHARDS {
        let told = "SELECT pgweave.shard_of('log', day::text) FROM log UNION SELECT pgweave.shard_of('pairs', (a, b)::text) FROM pairs";
        assert_eq!(site.shard(shard).lines(told), [format!("s{shard}")]);
    }
    let ranges = client
        .lines("SELECT shard, coalesce(end_key, '-'), rows FROM pgweave.ranges WHERE relation = 'log' ORDER BY part");
    assert_eq!(ranges, ["s0|('10')|1000", "s1|('20')|1000", "s2|('30')|0", "s3|('40', '5')|0", "s0|-|0"]);
    assert_eq!(
        client.value("SELECT placement, key, parts, rows FROM pgweave.tables WHERE relation = 'log'"),
        "range|{day,id}|5|2000"
    );
    assert_eq!(client.value("SELECT index, key, is_unique, rows FROM pgweave.indexes"), "log_id_key|{id}|t|2000");
    client.ok("CREATE VIEW up AS SELECT * FROM pgweave.shards WHERE is_up");
    assert_eq!(client.value("SELECT count(*) FROM up WHERE bytes > 0"), "4");
    assert_eq!(
        client.value("SELECT count(*) FROM log JOIN pgweave.ranges ON part = day WHERE relation = 'log' AND rows > 0"),
        "200"
    );

    let clause = client.value("SELECT pgweave.split_clause('log')");
    client.ok(&format!("CREATE TABLE again (day int, id int, PRIMARY KEY (day ASC, id)) {clause}"));
    assert_eq!(client.value("SELECT pgweave.split_clause('again')"), clause);
}

#[test]
fn explain_counts_each_shard_and_index() {
    needs_pgweave!();
    let (_site, mut client) = site();
    let text =
        client.lines("EXPLAIN (ANALYZE, DIST) SELECT * FROM log WHERE day < 15 AND id % 20 IN (0, 10)").join("\n");
    for part in [
        "Several shards, because the matching rows of log can be on 2",
        "Shard s1: requests=1 rows=100 time=",
        "Shard plan (s1)",
        "Rows: 200",
    ] {
        assert!(text.contains(part), "{text}");
    }
    let json = client.value("EXPLAIN (ANALYZE, DIST, FORMAT json) UPDATE log SET id = -7 WHERE id = 7");
    let json: serde_json::Value = serde_json::from_str(&json).unwrap();
    let indexes = json[0]["pgweave"]["Indexes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|each| format!("{} {}", each["Operation"], each["Rows"]));
    assert_eq!(Vec::from_iter(indexes), [r#""read" 1"#, r#""write" 2"#]);
    assert_eq!(json[0]["Plan"]["Node Type"], "ModifyTable");
    assert_eq!(client.value("SELECT day FROM log WHERE id = -7"), "7");
}

#[test]
fn a_bucket_prefix_is_a_merge_of_index_scans() {
    needs_pgweave!();
    let site = Site::new();
    let mut client = site.client();
    client.ok("CREATE TABLE feed (bucket int, at int, note text, PRIMARY KEY (bucket ASC, at)) SPLIT AT VALUES ((2), (4), (6))");
    client.ok("INSERT INTO feed SELECT n % 8, n FROM generate_series(1, 40000) n; ANALYZE feed");
    let plan = client.lines("EXPLAIN SELECT * FROM feed WHERE at > 20000 ORDER BY at LIMIT 50").join("\n");
    assert!(plan.contains("Merge Append") && !plan.contains("Seq Scan"), "{plan}");
}

#[test]
fn a_literal_that_names_a_moment_narrows_no_range() {
    needs_pgweave!();
    let site = Site::new();
    let mut client = site.client();
    client
        .ok("CREATE TABLE feed (at timestamp, PRIMARY KEY (at ASC)) SPLIT AT VALUES (('2001-01-01'), ('2002-01-01'))");
    let mut shards_after = |moment: &str| {
        client.ok(&format!("SELECT count(*) FROM feed WHERE at > timestamp '{moment}' + interval '1 day'"));
        client.value("SELECT sum(one_shard_calls) FROM pgweave.statements WHERE statement ~ 'FROM feed'")
    };
    assert_eq!(shards_after("2003-01-01"), "1");
    // This statement has the same shape as the last one, and so the same cached route.
    assert_eq!(shards_after("now"), "1");
}

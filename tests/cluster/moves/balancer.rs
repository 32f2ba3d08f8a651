//! Ranges that split and merge by themselves.

use crate::support::{Options, Site, eventually, needs_pgweave};

#[test]
fn a_day_splits_by_size_and_merges_up_to_the_points_that_were_given() {
    needs_pgweave!();
    let toml = "[balancer]\nsplit_size = '200kB'\ninterval = '200ms'".into();
    let site = Site::with(Options { toml, more_proxies: 1, ..Options::default() });
    let mut client = site.client();
    client.ok(
        "CREATE TABLE log (day date, id text, note text, PRIMARY KEY (day DESC, id)) SPLIT AT VALUES (('2023-01-01'))",
    );
    client.ok("CREATE INDEX by_note ON log (note ASC) SPLIT AT VALUES (('a'))");
    client.ok("INSERT INTO log SELECT '2024-01-01', n, repeat(n::text, 40) FROM generate_series(1, 5000) n");
    let ranges = "SELECT count(*) >= 6, count(DISTINCT shard) FROM pgweave.ranges GROUP BY relation";
    eventually("both are spread", || {
        assert_eq!(client.number("SELECT count(*) FROM log WHERE day = '2024-01-01'"), 5000);
        client.lines(ranges) == ["t|4"; 2]
    });
    assert_eq!(client.lines("SELECT * FROM pgweave.check_indexes()"), [""; 0]);
    client.ok("DELETE FROM log WHERE id <> '77'");
    let bounds = "SELECT start_key FROM pgweave.ranges WHERE part > 0 ORDER BY 1";
    eventually("both are merged", || client.lines(bounds) == ["('2023-01-01')", "('a')"]);
    assert_eq!(client.lines("SELECT id FROM log WHERE day = '2024-01-01' AND id = '77'"), ["77"]);
}

#[test]
fn a_range_splits_under_lasting_load_and_merges_when_that_has_passed() {
    needs_pgweave!();
    let site = Site::with_toml("[balancer]\nsplit_load = 50\ninterval = '300ms'");
    let mut client = site.client();
    client.ok("CREATE TABLE t (k int, PRIMARY KEY (k ASC)); INSERT INTO t SELECT generate_series(0, 99)");
    eventually("the halves are spread", || {
        (0..500).for_each(|n| {
            assert_eq!(client.number(&format!("SELECT k FROM t WHERE k = {}", n * 37 % 100)), n * 37 % 100)
        });
        client.number("SELECT count(DISTINCT shard) FROM pgweave.ranges") > 1
    });
    eventually("they merge", || client.number("SELECT count(*) FROM pgweave.ranges") == 1);
    assert_eq!(client.number("SELECT count(*) FROM t"), 100);
}

//! Statements with very many values: their answers, their shards, and the proxy's memory.

use crate::support::{Site, compare, key_on, needs_pgweave};

fn list(count: usize, element: impl Fn(usize) -> String) -> String {
    Vec::from_iter((0..count).map(element)).join(",")
}

fn with_table() -> Site {
    let site = Site::new();
    for mut client in [site.client(), site.oracle()] {
        client.ok("CREATE TABLE t (k int, n int)");
        client.ok("SELECT create_distributed_table('t', 'k')");
    }
    site
}

#[test]
fn they_reach_only_the_shards_of_their_keys() {
    needs_pgweave!();
    let site = with_table();
    let (mut client, mut oracle) = (site.client(), site.oracle());
    // Only the last value leads to the second shard.
    for last in [1, 2] {
        let key = |n| key_on(if n == 1999 { last } else { 1 });
        let (keys, rows) = (list(2000, |n| key(n).to_string()), list(2000, |n| format!("({}, {n})", key(n))));
        for sql in [
            format!("INSERT INTO t VALUES {rows}"),
            format!("SELECT * FROM t WHERE k IN ({keys})"),
            format!("SELECT * FROM t WHERE k = ANY (ARRAY[{keys}]::int8[])"),
            format!("SELECT * FROM t WHERE (k, n) IN ({rows})"),
        ] {
            site.forget_statements();
            compare(&oracle.ok(&sql), &client.ok(&sql), false).unwrap();
            let reached = site.statements_naming("t").iter().filter(|(calls, _)| *calls > 0).count();
            assert_eq!(reached, last, "{}", &sql[..40]);
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn their_memory_is_in_proportion_to_their_text() {
    needs_pgweave!();
    let mut site = with_table();
    let mut client = site.client();
    client.ok("INSERT INTO t VALUES (1, 1), (2, 2); SELECT count(*) FROM t WHERE k IN (1, 2)");
    let before = site.proxies[0].process().peak_memory();
    let sql = format!("SELECT count(*) FROM t WHERE k IN ({})", list(100_000, |n| n.to_string()));
    assert_eq!(client.value(&sql), "2");
    let factor = (site.proxies[0].process().peak_memory() - before) / sql.len() as u64;
    assert!(factor <= 25, "{factor} times the text");
}

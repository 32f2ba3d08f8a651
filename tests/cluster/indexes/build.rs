//! Building a global index on a table that already has rows.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use super::*;
use crate::support::{APP, Fault, Moment, Step, eventually, needs_pgweave};

const FILL: &str = "INSERT INTO users SELECT n % 40, n, NULL, 'c' || n FROM generate_series(1, 3000) n";
const BUILD: &str = "CREATE UNIQUE INDEX CONCURRENTLY one_city ON users (city)";

fn traces(site: &Site) -> Vec<String> {
    site.on_each_shard("SELECT relname FROM pg_class WHERE relname IN ('one_city', 'index_3') UNION ALL SELECT 'log' FROM pgweave.entries").concat()
}

#[test]
fn writes_go_on_during_a_concurrent_build() {
    needs_pgweave!();
    let (site, mut client) = site(Options { relays: true, ..Options::default() });
    client.ok(FILL);
    let (is_built, mut writer) = (AtomicBool::new(false), site.client());
    let mut write = |n: i32| match n % 3 {
        0 => writer.ok(&format!("INSERT INTO users VALUES ({}, -{n}, NULL, 'new{n}')", n % 7)),
        1 => writer.ok(&format!("UPDATE users SET city = 'moved{n}', tenant = tenant + 1 WHERE id = {n}")),
        _ => writer.ok(&format!("DELETE FROM users WHERE id = {n}")),
    };
    let trap = site.relays[0].trap(Fault::Hold, Moment::After, Step { user: APP, texts: &["SELECT pgweave.fill_"] });
    thread::scope(|scope| {
        scope.spawn(|| {
            let answer = client.query(BUILD);
            is_built.store(true, Ordering::SeqCst);
            answer.ok();
        });
        trap.wait();
        (1..30).for_each(|n| drop(write(n)));
        assert!(!is_built.load(Ordering::SeqCst));
        drop(trap);
        (30..2000).take_while(|_| !is_built.load(Ordering::SeqCst)).for_each(|n| drop(write(n)));
    });
    assert_eq!(faults(&mut client), NONE);
    assert_eq!(client.error("INSERT INTO users VALUES (1, 0, NULL, 'c3000')").get('n'), "one_city");
}

#[test]
fn a_build_over_duplicates_leaves_nothing() {
    needs_pgweave!();
    let (site, mut client) = site(Options::default());
    client.ok(FILL);
    client.ok(&format!(
        "INSERT INTO users VALUES ({}, -1, NULL, 'twice'), ({}, -2, NULL, 'twice')",
        crate::support::key_on(0),
        crate::support::key_on(1)
    ));
    for sql in [&BUILD.replace("CONCURRENTLY", ""), BUILD] {
        let error = client.error(sql);
        assert_eq!(
            (error.message(), error.get('D')),
            ("could not create unique index \"one_city\"", "Key (city)=(twice) is duplicated.")
        );
        assert_eq!(traces(&site), NONE);
    }
}

#[test]
fn a_build_whose_proxy_dies_is_cleared_away() {
    needs_pgweave!();
    let (mut site, mut client) = site(Options { relays: true, ..Options::default() });
    client.ok(FILL);
    let steps: [&'static [&'static str]; 3] = [&["INDEX CONCURRENTLY"], &["SELECT pgweave.fill_"], &["adopt_entries"]];
    for texts in steps {
        let trap = site.relays[0].trap(Fault::Hold, Moment::After, Step { user: APP, texts });
        let mut builder = site.client();
        builder.start(BUILD);
        trap.wait();
        site.proxies[0].kill();
        drop(trap);
        site.restart(0);
        let leftovers = "SELECT relname FROM pg_class WHERE relname = 'one_city' OR relname ~ '^index_([3-9]|..)$'";
        eventually("the build is cleared away", || site.on_each_shard(leftovers).concat().is_empty());
    }
    let mut client = site.client();
    client.ok(BUILD);
    assert_eq!(faults(&mut client), NONE);
}

#[test]
fn the_shard_map_declares_indexes_and_ranges() {
    needs_pgweave!();
    let site = Site::with_toml(
        "[[tables]]\nname = 'log'\ndistribute_by = ['day DESC', 'id']\nsplit_at = [2025-01-01, [2024-01-01, 5]]
         [[tables.global_indexes]]\ncolumns = 'id'\nunique = true\nbucket_count = 3
         [[tables.global_indexes]]\nname = 'by_note'\ncolumns = ['note']\ninclude = 'id'\nsplit_at = ['m']",
    );
    let mut client = site.client();
    client.ok("CREATE TABLE log (day date, id int, note text); INSERT INTO log VALUES ('2026-01-01', 1, 'a')");
    let parts = "SELECT relation, placement, count(*) FROM pgweave.ranges GROUP BY 1, 2 ORDER BY 1";
    assert_eq!(client.lines(parts), ["by_note|range|2", "log|range|3", "log_id_idx|hash|3"]);
    assert_eq!(client.error("INSERT INTO log VALUES ('2020-01-01', 1)").code(), "23505");
}

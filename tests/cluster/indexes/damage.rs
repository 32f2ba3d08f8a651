//! Index tables and indexed tables that are written on the shards directly.

use super::*;
use crate::support::{SHARDS, key_on, needs_pgweave};

#[test]
fn faults_are_reported_and_reindex_mends_them() {
    needs_pgweave!();
    let (site, mut client) = site(Options::default());
    client.ok("CREATE GLOBAL INDEX by_city ON users (city)");
    client.ok("INSERT INTO users SELECT n, n, 'm' || n, 'c' || n FROM generate_series(1, 50) n");
    let [ids, cities] = ["users_pkey", "by_city"].map(|index| index_table(&mut client, index));
    for shard in 0..SHARDS {
        site.shard(shard).ok(&format!(
            "DELETE FROM {ids} WHERE c1 IN (3, 4); INSERT INTO {cities} SELECT * FROM {cities} WHERE c1 = 'c5'"
        ));
    }
    site.shard(0).ok(&format!("INSERT INTO {ids} VALUES (999, 1)"));
    assert_eq!(
        faults(&mut client),
        ["by_city|doubled", "users_pkey|missing", "users_pkey|missing", "users_pkey|stale"]
    );

    client.ok("DELETE FROM users WHERE tenant = 4");
    client.ok("REINDEX INDEX by_city");
    assert_eq!(faults(&mut client), ["users_pkey|missing", "users_pkey|stale"]);
    client.ok("REINDEX TABLE users");
    assert_eq!(faults(&mut client), NONE);
}

#[test]
fn a_shard_refuses_a_write_that_would_leave_an_index_behind() {
    needs_pgweave!();
    let (site, _) = site(Options::default());
    assert_eq!(site.shard(2).error(&format!("INSERT INTO users VALUES ({}, 1)", key_on(2))).code(), "0A000");
}

#[test]
fn saving_a_row_as_it_is_writes_no_entry() {
    needs_pgweave!();
    let (site, mut client) = site(Options::default());
    client.ok("INSERT INTO users VALUES (1, 2, 'm')");
    let versions = format!("SELECT xmin FROM {}", index_table(&mut client, "users_email_key"));
    let before = site.on_each_shard(&versions);
    client.ok("UPDATE users SET tenant = 1, id = 2, email = 'm', visits = 1 WHERE id = 2");
    assert_eq!(site.on_each_shard(&versions), before);
}

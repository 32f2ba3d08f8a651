//! `pgweave check`.

use crate::support::{Options, PASSWORD, Server, Site, free_port, needs_pgweave, spawn_with_config};

const ALL: [usize; 4] = [0, 1, 2, 3];

fn check(config: &str) -> (bool, String) {
    let mut process = spawn_with_config("check", config);
    (process.wait().success(), process.output())
}

#[track_caller]
fn assert_faults(config: &str, faults: &[(&str, &str)]) {
    let (is_sound, output) = check(config);
    assert!(!is_sound, "{output}");
    for (shard, words) in faults {
        assert!(output.lines().any(|line| line.contains(shard) && line.contains(words)), "{shard} {words}:\n{output}");
    }
}

#[test]
fn sound_shards_pass_and_are_left_unchanged() {
    let site = Site::unstarted(Options::default());
    let (is_sound, output) = check(&site.config(&ALL));
    assert!(is_sound && output.contains("no faults"), "{output}");
    assert!(site.on_each_shard("SELECT FROM pg_namespace WHERE nspname = 'pgweave'").concat().is_empty());
}

#[test]
fn every_unfit_shard_is_named() {
    let site = Site::unstarted(Options::default());
    let odd = Server::private(0, "max_prepared_transactions = 0");
    let mut admin = odd.admin("postgres");
    admin.ok("CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1'");
    admin.ok("CREATE DATABASE swedish TEMPLATE template0 ICU_LOCALE 'sv-SE'");
    let url = |port, database| format!("postgresql://postgres@127.0.0.1:{port}/{database}");
    let config = site
        .config(&ALL)
        .replace(&site.url(1), &url(free_port(), "nowhere"))
        .replace(&site.url(2), &url(odd.port, "latin"))
        .replace(&site.url(3), &url(odd.port, "swedish"));
    assert_faults(
        &config,
        &[("s1", "out of reach"), ("s2", "LATIN1"), ("s3", "collation"), ("s3", "max_prepared_transactions")],
    );
    site.shard(0).ok(&format!("ALTER DATABASE {} SET array_nulls = off", site.database));
    site.shard(1).ok(&format!("ALTER DATABASE {} SET session_replication_role = replica", site.database));
    assert_faults(&site.config(&ALL), &[("s0", "array_nulls"), ("s1", "session_replication_role")]);
    assert_faults(&site.config(&ALL).replace(PASSWORD, "wrong"), &[("s0", "cannot log in")]);
}

#[test]
fn a_schema_that_has_drifted_is_named() {
    needs_pgweave!();
    let site = Site::new();
    let mut client = site.client();
    client.ok("CREATE TABLE t (k serial PRIMARY KEY, v text); CREATE TABLE r (k int)");
    client.ok("SELECT create_distributed_table('t', 'k'), create_reference_table('r')");
    let (is_sound, output) = check(&site.config(&ALL));
    assert!(is_sound, "{output}");
    site.shard(2).ok("ALTER TABLE t ADD COLUMN stray int");
    site.shard(3).ok("ALTER TABLE t DROP CONSTRAINT t_pkey");
    assert_faults(&site.config(&ALL), &[("s2", "stray"), ("s3", "t_pkey")]);
}

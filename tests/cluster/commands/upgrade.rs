//! What an earlier release has stored opens whole.

use serde_json::Value;

use crate::support::{SHARDS, Site, needs_pgweave};

const MAP_1: &str = r#"{"shards":["s0","s1","s2","s3"],"groups":[{"id":1,"families":["integer"],"default":true,"owners":[0,1,2,3]}],
"tables":[{"schema":"public","name":"r","placement":"reference"},{"schema":"public","name":"t","placement":"hash","group":1,"key":["k"]}],
"functions":[]}"#;
/// The fields that format 1 had in its snapshot of such a schema.
const FIELDS_1: &str = "relations functions types oid schema name kind owner columns number base_type base_typmod is_domain sql_type \
    collation deterministic default identity generated parent inherits uniques primary foreign_keys target target_columns on_update \
    on_delete match_full triggers guard deferrable has_rules row_security policy_relations policy_functions check_functions definition \
    security_invoker security_barrier volatile aggregate takes_row language source is_array inner array collatable has_binary ";
const BACK_TO_2: &str = "
    DROP TABLE pgweave.switched, pgweave.cargo, pgweave.trail, pgweave.landed, pgweave.jobs, pgweave.throttle, pgweave.loads CASCADE;
    DROP TYPE pgweave.lot; ALTER TABLE pgweave.proxies DROP settled; UPDATE pgweave.identity SET format = 2;
    UPDATE pgweave.map SET placements = placements::jsonb - 'edition'";
const BACK_TO_1: &str =
    "DROP TABLE pgweave.entries CASCADE; DROP VIEW pgweave.ranges, pgweave.tables, pgweave.indexes, pgweave.shards;
    ALTER TABLE pgweave.strays DROP author, ALTER xid DROP DEFAULT; UPDATE pgweave.identity SET format = 1";

fn keep_format_1(value: &mut Value) {
    match value {
        Value::Array(all) => all.iter_mut().for_each(keep_format_1),
        Value::Object(fields) => {
            fields.retain(|name, _| FIELDS_1.split(' ').any(|known| known == name));
            fields.values_mut().for_each(keep_format_1);
        }
        _ => {}
    }
}

#[test]
fn format_1_opens_even_if_its_upgrade_was_cut_short() {
    needs_pgweave!();
    let mut site = Site::new();
    let mut client = site.client();
    client.ok("CREATE TABLE r (id int PRIMARY KEY); CREATE TABLE t (k int PRIMARY KEY, j int REFERENCES r)");
    client.ok("SELECT create_reference_table('r'), create_distributed_table('t', 'k', shard_count => 4)");
    client.ok("INSERT INTO r SELECT generate_series(1, 40); INSERT INTO t SELECT n, n FROM generate_series(1, 40) n");
    site.proxies[0].kill();
    let mut snapshot: Value = serde_json::from_str(&site.shard(0).value("SELECT snapshot FROM pgweave.map")).unwrap();
    keep_format_1(&mut snapshot["schema"]);
    for shard in 0..SHARDS {
        site.shard(shard)
            .ok(&format!("UPDATE pgweave.map SET placements = '{MAP_1}', snapshot = $json${snapshot}$json$"));
    }
    (1..SHARDS).for_each(|shard| drop(site.shard(shard).ok(BACK_TO_2)));
    (2..SHARDS).for_each(|shard| drop(site.shard(shard).ok(BACK_TO_1)));

    site.restart(0);
    let mut client = site.client();
    assert_eq!(site.on_each_shard("SELECT format FROM pgweave.identity"), [["3"]; SHARDS]);
    (1..=40).for_each(|key| assert_eq!(client.number(&format!("SELECT j FROM t WHERE k = {key}")), key));
    client.ok("UPDATE t SET k = k + 100 WHERE k < 10; INSERT INTO r VALUES (0)");
    client.ok("CREATE UNIQUE INDEX ON t (j)");
    assert_eq!(client.error("INSERT INTO t VALUES (50, 7)").code(), "23505");
    assert_eq!(client.lines("SELECT relation, placement FROM pgweave.tables ORDER BY 1"), ["r|reference", "t|hash"]);
}

#[test]
fn format_2_opens_and_its_rows_can_move() {
    needs_pgweave!();
    let mut site = Site::new();
    site.client().ok("CREATE TABLE t (k int, j int UNIQUE, PRIMARY KEY (k ASC)) SPLIT AT VALUES ((10), (20))");
    site.client().ok("INSERT INTO t SELECT n, -n FROM generate_series(1, 40) n");
    site.proxies[0].kill();
    (0..SHARDS).for_each(|shard| drop(site.shard(shard).ok(BACK_TO_2)));

    site.restart(0);
    let mut client = site.client();
    client.ok("SELECT pgweave.drain('s1')");
    (1..=40).for_each(|key| assert_eq!(client.number(&format!("SELECT k FROM t WHERE j = -{key}")), key));
    assert_eq!(site.shard(1).number("SELECT count(*) FROM t"), 0);
}

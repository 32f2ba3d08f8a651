//! The guides' SQL, and the advisor's choices on their workloads.

use crate::support::{Client, Site, needs_pgweave};

const WORKLOAD: &str = "-- The workload";

/// Runs the blocks in order. The advisor is asked after the workload, which runs again once the table is distributed.
fn follow(blocks: &[&str], table: &str, best: &str) {
    let site = Site::new();
    let (mut client, mut advice) = (site.client(), String::new());
    for block in blocks {
        block
            .split(";\n")
            .filter(|statement| !statement.trim().is_empty())
            .for_each(|statement| drop(client.ok(statement)));
        if block.starts_with(WORKLOAD) {
            advice = client
                .value(&format!("SELECT column_name, one_shard_share FROM pgweave.advise('{table}') WHERE rank = 1"));
        }
    }
    let (column, predicted) = advice.split_once('|').unwrap();
    assert_eq!(column, best);
    let workload = blocks.iter().find(|block| block.starts_with(WORKLOAD)).unwrap();
    let sums = |client: &mut Client| {
        ["one_shard_calls", "calls"]
            .map(|column| client.number(&format!("SELECT sum({column}) FROM pgweave.statements")))
    };
    let before = sums(&mut client);
    workload.split_terminator(";\n").for_each(|statement| drop(client.ok(statement)));
    let after = sums(&mut client);
    let measured = (after[0] - before[0]) as f64 / (after[1] - before[1]) as f64;
    assert!((measured - predicted.parse::<f64>().unwrap()).abs() <= 0.05, "predicted {predicted}, measured {measured}");
}

/// The workload stands for a day's, beside which the set-up counts for little.
fn follow_guide(text: &str, table: &str, best: &str) {
    let blocks = text.split("```sql\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let repeated = blocks.flat_map(|block| vec![block; if block.starts_with(WORKLOAD) { 10 } else { 1 }]);
    follow(&Vec::from_iter(repeated), table, best);
}

#[test]
fn tenants_go_by_company() {
    needs_pgweave!();
    follow_guide(include_str!("../../../docs/guides/tenants.md"), "tickets", "company_id");
}

#[test]
fn a_dashboard_goes_by_device() {
    needs_pgweave!();
    follow_guide(include_str!("../../../docs/guides/dashboard.md"), "readings", "device_id");
}

#[test]
fn payments_go_by_account() {
    needs_pgweave!();
    follow_guide(include_str!("../../../docs/guides/time-series.md"), "payments", "account");
}

#[test]
fn a_skewed_column_loses_though_every_statement_gives_it() {
    needs_pgweave!();
    let guide = "```sql\nCREATE TABLE sales (shop int, buyer int, total int);
INSERT INTO sales SELECT CASE WHEN n % 10 < 7 THEN 0 ELSE n % 5000 END, n % 3000, n % 10 FROM generate_series(1, 20000) n;
```
```sql\n-- The workload
SELECT * FROM sales WHERE shop = 0 AND buyer = 5;
UPDATE sales SET total = 1 WHERE shop = 0 AND buyer = 6;
SELECT count(*) FROM sales WHERE shop = 7 AND buyer IN (1, 2, 3, 4, 5, 6);
```
```sql\nSELECT create_distributed_table('sales', 'buyer');
```";
    follow_guide(guide, "sales", "buyer");
}

#[test]
fn small_tables_and_times_get_warnings_and_no_value_is_kept() {
    needs_pgweave!();
    let site = Site::new();
    let mut client = site.client();
    client.ok("CREATE TABLE plans (id int, since date); CREATE TABLE subs (plan int); INSERT INTO plans VALUES (1, '2020-01-01')");
    let advice = |client: &mut Client, column: &str| {
        client.value(&format!("SELECT advice FROM pgweave.advise('plans') WHERE column_name = '{column}'"))
    };
    assert!(advice(&mut client, "id").contains("better left local"));
    assert!(advice(&mut client, "since").contains("every shard"));
    (0..10).for_each(|n| {
        drop(
            client
                .ok(&format!("SELECT FROM subs /* secret */ JOIN plans ON id = plan WHERE since::text = 'secret{n}'")),
        )
    });
    assert!(advice(&mut client, "id").contains("create_reference_table"));
    let listed = client.lines("SELECT statement, calls, tier FROM pgweave.statements WHERE calls > 1");
    assert_eq!(listed, ["SELECT FROM subs JOIN plans ON id = plan WHERE since::text = ?|10|one shard"]);
}

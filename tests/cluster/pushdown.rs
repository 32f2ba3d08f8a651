//! How many rows leave the shards, as `pg_stat_statements` counts them.

use crate::support::{Mode, Options, SHARDS, Site, needs_pgweave};

const SCHEMA: &str = "
    CREATE TABLE sales (id int PRIMARY KEY, shop int, amount numeric, label text);
    CREATE TABLE refunds (id int PRIMARY KEY, sale int);
    INSERT INTO sales SELECT i, i % 5, i % 97, 'label ' || i % 7 FROM generate_series(1, 2000) i;
    INSERT INTO refunds SELECT i, i * 3 FROM generate_series(1, 200) i";

fn site(toml: &str) -> Site {
    let site = Site::with(Options { toml: toml.into(), ..Options::default() });
    let mut client = site.client();
    client.ok(SCHEMA);
    client.ok("SELECT create_distributed_table('sales', 'id'), create_distributed_table('refunds', 'id')");
    client.ok("ANALYZE sales, refunds");
    site
}

/// Each case is a statement, the rows in its answer, and the most that one shard may return.
fn assert_bounds(cases: &[(&str, usize, u64)]) {
    let site = site("");
    let mut client = site.client();
    let mut failures = Vec::new();
    for &(sql, answer_rows, most) in cases {
        site.forget_statements();
        assert_eq!(client.run(sql, Mode::Text, &[]).ok().rows.len(), answer_rows, "{sql}");
        let returned: Vec<_> = site.statements_naming("sales").into_iter().map(|(_, rows)| rows).collect();
        // The statement that finishes on one shard may bear the table's name too.
        let over: Vec<_> = returned.iter().filter(|&&rows| rows > most).collect();
        let is_bounded = over.len() <= 1 && over.iter().all(|&&rows| rows <= most + answer_rows as u64);
        if !is_bounded || returned == [0; SHARDS] {
            failures.push(format!("{sql}\nreturned {returned:?}, not at most {most} from each shard"));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn a_shard_returns_one_row_for_each_group() {
    needs_pgweave!();
    assert_bounds(&[
        ("SELECT count(*), avg(amount), max(label) FROM sales", 1, 1),
        ("SELECT shop, sum(amount), avg(amount) FROM sales GROUP BY shop", 5, 5),
        ("SELECT label, sum(amount) / count(*) FROM sales GROUP BY label HAVING count(*) > 9 ORDER BY label", 7, 7),
        ("SELECT DISTINCT label FROM sales", 7, 7),
        ("SELECT count(DISTINCT shop) FROM sales", 1, 5),
        ("SELECT shop, count(*) FROM sales JOIN refunds USING (id) GROUP BY shop", 5, 5),
    ]);
}

#[test]
fn a_shard_returns_no_more_than_limit_plus_offset() {
    needs_pgweave!();
    assert_bounds(&[
        ("SELECT id FROM sales ORDER BY amount DESC, id LIMIT 10 OFFSET 5", 10, 15),
        ("SELECT id FROM sales ORDER BY label, id LIMIT 10 OFFSET 5", 10, 15),
        ("SELECT id, sum(amount) FROM sales GROUP BY id ORDER BY 2, 1 LIMIT 3", 3, 3),
    ]);
}

#[test]
fn a_join_across_shards_reads_only_the_rows_it_needs() {
    needs_pgweave!();
    assert_bounds(&[
        ("SELECT r.id FROM sales s JOIN refunds r ON r.sale = s.id WHERE s.id < 10", 3, 9),
        ("SELECT s.label FROM refunds r JOIN sales s ON s.id = r.sale WHERE r.id = 7", 1, 1),
    ]);
}

#[test]
fn gathering_too_much_names_the_limit() {
    needs_pgweave!();
    let site = site("[limits]\ngather_size = '4KB'");
    let mut client = site.client();
    let error = client.error("SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY label || id) FROM sales");
    assert!(error.is_in_class(&["53", "54"]) && error.mentions("gather_size"), "{error:?}");
    assert_ne!(error.get('H'), "");
    assert_eq!(client.lines("SELECT * FROM sales ORDER BY id").len(), 2000, "a merge gathers nothing");
    assert_eq!(client.lines("SELECT label, count(*) FROM sales GROUP BY label").len(), 7);
}

#[test]
fn a_join_from_a_few_rows_gathers_only_their_matches_inside_a_transaction() {
    needs_pgweave!();
    let site = site("[limits]\ngather_size = '4KB'");
    let mut client = site.client();
    client.ok("BEGIN");
    assert_eq!(client.lines("SELECT s.label FROM refunds r JOIN sales s ON s.id = r.sale WHERE r.id = 5"), ["label 1"]);
    assert_eq!(client.error("SELECT s.label FROM refunds r JOIN sales s ON s.id = r.sale").code(), "54000");
}

#[test]
fn a_scan_in_range_order_finds_nulls_under_a_constraint_that_is_not_valid() {
    needs_pgweave!();
    let toml = "[[tables]]\nname = 'scores'\ndistribute_by = 'points'\nsplit_at = [10, 20]";
    let site = Site::with_toml(toml);
    let mut client = site.client();
    client.ok("CREATE TABLE scores (points int)");
    client.ok("INSERT INTO scores VALUES (1), (15), (25), (NULL)");
    let version = client.number("SHOW server_version_num");
    client.ok(match version {
        180_000.. => "ALTER TABLE scores ADD NOT NULL points NOT VALID",
        _ => "ALTER TABLE scores ADD CHECK (points IS NOT NULL) NOT VALID",
    });
    assert_eq!(client.value("SELECT points FROM scores ORDER BY points NULLS FIRST LIMIT 1"), "NULL");
}

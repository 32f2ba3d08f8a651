//! Queries that look at some of a table's pages. Their values are all text.

use super::freight::size_sql;
use crate::catalog::{Catalog, Table};

fn sample_sql(table: &Table, share: f64) -> String {
    format!("{} t TABLESAMPLE SYSTEM ({:.6}) REPEATABLE (1)", table.sql_name(), 100.0 * share.min(1.0))
}

/// Each part, and the bytes of it that the sample has.
pub fn sizes_sql(catalog: &Catalog, table: &Table, share: f64) -> String {
    format!(
        "SELECT part::text, pg_catalog.sum(size)::text FROM (SELECT {}, {} FROM {} OFFSET 0) rows (part, size) GROUP BY part",
        catalog.shard_range_sql(table, "t"),
        size_sql(table),
        sample_sql(table, share)
    )
}

/// The range and the key's values at which each range falls into its number of `pieces`, in the key's order.
pub fn cuts_sql(catalog: &Catalog, table: &Table, pieces: &[u64], share: f64) -> String {
    let columns = table.distribution().into_iter().flat_map(|each| &each.group.order).flat_map(|order| &order.columns);
    let (keys, mut names, mut order, mut texts) = (table.key_sql("t."), String::new(), String::new(), String::new());
    for (at, column) in columns.enumerate() {
        names += &format!(", k{at}");
        order += &format!(", k{at}{}", if column.descending { " DESC" } else { "" });
        texts += &format!(", pg_catalog.concat(k{at}) || CASE WHEN k{at} IS NOT NULL THEN '' END");
    }
    let pieces = format!("('{{{}}}'::int[])[part + 1]", Vec::from_iter(pieces.iter().map(u64::to_string)).join(","));
    format!(
        "SELECT DISTINCT ON (part, piece) part::text AS range{texts} FROM (\
             SELECT *, pg_catalog.ntile({pieces}) OVER sorted AS piece, pg_catalog.rank() OVER sorted AS rank \
             FROM (SELECT {}, {} FROM {} OFFSET 0) rows (part{names}) WHERE {pieces} > 1 WINDOW sorted AS (PARTITION BY part ORDER BY part{order})\
         ) ranked WHERE piece > 1 AND rank > 1 ORDER BY part, piece{order}",
        catalog.shard_range_sql(table, "t"),
        keys.join(", "),
        sample_sql(table, share)
    )
}

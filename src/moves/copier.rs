//! The SQL that finds, copies and deletes one table's moving rows. Rows are identified by `ctid`, so the table needs no
//! key and no index. Postgres reuses `ctid`s, so each query checks the row's shard range again.
//!
//! Unless stated otherwise, `$1` is the text of an array of `ctid`s. Every result column is text.

use std::sync::Arc;

use crate::catalog::{Catalog, MovingRanges, RelationKind, Table, bits_sql};
use crate::sql::{quote_literal, quote_name};

/// The number of pages whose `ctid`s share a row of the move set.
pub const SPAN: u64 = 2048;
/// The subquery keeps the planner from making an estimate for each `ctid`.
const AT_CTIDS: &str = "t.ctid = ANY (ARRAY(SELECT pg_catalog.unnest($1::tid[])))";

/// The SQL for one table that has rows in the moving shard ranges. `id` is the column `freight` of a move's tables.
pub struct TableCopier {
    pub id: usize,
    pub table: Arc<Table>,
    pub group: u32,
    /// For each child table, its copier's id, and a query for the child rows of this table's rows at some `ctid`s.
    pub child_tables: Vec<(usize, String)>,
    range_sql: String,
    epoch: i64,
}

/// SQL for the stored size of row `t`. It adds up the columns, because a whole-row value would fetch TOASTed data.
pub(super) fn size_sql(table: &Table) -> String {
    let sizes = table
        .columns
        .iter()
        .map(|column| format!(" + coalesce(pg_catalog.pg_column_size(t.{}), 0)", quote_name(&column.name)));
    format!("28::int8{}", String::from_iter(sizes))
}

impl TableCopier {
    /// A copier for each table of the move, parents before their child tables.
    pub fn all(catalog: &Catalog, active_move: &MovingRanges) -> Vec<Self> {
        let holds_rows =
            |table: &&Arc<Table>| table.kind == RelationKind::Table && active_move.ranges.has_table(table.oid);
        let mut tables = Vec::from_iter(catalog.tables_and_index_tables().filter(holds_rows));
        tables.sort_by_key(|table| catalog.depth(table));
        let child_rows = |parent: &Arc<Table>, (id, table): (usize, &&Arc<Table>)| {
            let (_, references) = catalog
                .placement_parent(table)
                .filter(|(placement_parent, _)| placement_parent.oid == catalog.root(parent).oid)?;
            let theirs = Vec::from_iter(references.iter().map(|name| format!("t.{}", quote_name(name)))).join(", ");
            let sql = format!(
                "SELECT pg_catalog.array_agg(f.ctid)::text FROM ONLY {} f WHERE ({}) IN (SELECT {theirs} FROM ONLY {} t WHERE {AT_CTIDS}) \
                 GROUP BY (f.ctid::text::point)[0]::int8 / {SPAN}",
                table.sql_name(),
                table.key_sql("f.").join(", "),
                parent.sql_name()
            );
            Some((id, sql))
        };
        let copier = |(id, table): (usize, &&Arc<Table>)| Self {
            id,
            table: (*table).clone(),
            group: table.distribution().map_or(0, |each| each.group.id),
            child_tables: tables.iter().enumerate().filter_map(|other| child_rows(table, other)).collect(),
            range_sql: catalog.shard_range_sql(table, "t"),
            epoch: active_move.since,
        };
        tables.iter().enumerate().map(copier).collect()
    }

    /// Whether `ctid`s and copies made with one copier are valid for the other, despite any DDL in between.
    pub fn has_same_layout(&self, other: &Self) -> bool {
        let own = |each: &'_ Self| {
            (each.table.oid, each.table.sql_name(), each.group, each.epoch, each.table.forces_security)
        };
        own(self) == own(other)
            && (&self.range_sql, &self.table.columns, &self.table.owner)
                == (&other.range_sql, &other.table.columns, &other.table.owner)
    }

    pub fn trigger_sql(&self) -> String {
        let (name, literal) = (self.table.sql_name(), quote_literal(&self.table.sql_name()));
        format!(
            "SELECT pgweave.assert_movable({literal}); \
             CREATE OR REPLACE TRIGGER \" pgweave_move\" AFTER INSERT OR UPDATE OR DELETE ON {name} FOR EACH ROW \
             WHEN (current_setting('pgweave.switching', true) IS DISTINCT FROM 'on' OR current_setting('session_replication_role') <> 'replica') \
             EXECUTE FUNCTION pgweave.leave_trail({}, {}); ALTER TABLE {name} ENABLE ALWAYS TRIGGER \" pgweave_move\"",
            self.epoch, self.id
        )
    }

    /// Returns rows for the move set, one `pgweave.lot` for each page span and shard range. It reads `pages`, or
    /// without them, the `ctid`s in `$1`.
    pub fn list_sql(&self, ranges: &[bool], pages: Option<std::ops::Range<u64>>) -> String {
        let (span, found) = match pages {
            Some(pages) => (
                (pages.start / SPAN).to_string(),
                format!("t.ctid >= '({},0)' AND t.ctid < '({},0)'", pages.start, pages.end),
            ),
            None => (format!("(t.ctid::text::point)[0]::int8 / {SPAN}"), AT_CTIDS.into()),
        };
        format!(
            "SELECT pg_catalog.concat(ROW(part, span, pg_catalog.count(*), pg_catalog.sum(size), pg_catalog.array_agg(place))) \
             FROM (SELECT {}, {span}, {}, t.ctid FROM ONLY {} t WHERE {found} OFFSET 0) rows (part, span, size, place) \
             WHERE pg_catalog.get_bit({}, part) = 1 GROUP BY part, span",
            self.range_sql,
            size_sql(&self.table),
            self.table.sql_name(),
            bits_sql(ranges.iter().copied())
        )
    }

    fn chosen_sql(&self, ranges: &[bool]) -> String {
        let bits = bits_sql(ranges.iter().copied());
        format!(
            "ONLY {} t WHERE {AT_CTIDS} AND pg_catalog.get_bit({bits}, {}) = 1",
            self.table.sql_name(),
            self.range_sql
        )
    }

    /// Returns each row's `ctid` and text. A row that still has an entry in the change log is left for the next
    /// catch-up, because the target may still have its older version.
    pub fn read_sql(&self, ranges: &[bool]) -> String {
        format!(
            "SELECT t.ctid::text, pg_catalog.concat(t.*) FROM {} AND t.ctid NOT IN (SELECT pgweave.trodden({}, {}))",
            self.chosen_sql(ranges),
            self.epoch,
            self.id
        )
    }

    /// Stores the rows in `$2`, and returns their new `ctid`s in the same order. `$1` is the source's result of
    /// [`Self::checks_sql`].
    pub fn store_sql(&self) -> String {
        format!("SELECT pgweave.store_rows({}, $1::name[], $2)", quote_literal(&self.table.sql_name()))
    }

    pub fn checks_sql(&self) -> String {
        format!("SELECT pgweave.check_names({})", quote_literal(&self.table.sql_name()))
    }

    /// Returns the number of deleted rows. Without `ranges`, deletes whatever is at the `ctid`s.
    pub fn delete_sql(&self, ranges: Option<&[bool]>) -> String {
        let rows = ranges.map_or_else(
            || format!("ONLY {} t WHERE {AT_CTIDS}", self.table.sql_name()),
            |ranges| self.chosen_sql(ranges),
        );
        format!("WITH gone AS (DELETE FROM {rows} RETURNING 1) SELECT pg_catalog.count(*)::text FROM gone")
    }
}

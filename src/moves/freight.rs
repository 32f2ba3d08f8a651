//! The SQL that finds, copies and deletes one table's moving rows. A row goes by its place, its `ctid`, so it needs no
//! key and no index. A place may have been reused, so each query looks at the row's part again.
//!
//! `$1` is a list of places, as text, and so is every value that comes back.

use std::sync::Arc;

use crate::catalog::{Catalog, MovingRanges, RelationKind, Table, bits_sql};
use crate::sql::{quote_literal, quote_name};

/// Pages whose places are listed together.
pub const SPAN: u64 = 2048;
/// As a subquery, which spares the planner an estimate for each place.
const AT_PLACES: &str = "t.ctid = ANY (ARRAY(SELECT pg_catalog.unnest($1::tid[])))";

/// A table that holds rows of the leaving parts.
pub struct Freight {
    pub id: usize,
    pub table: Arc<Table>,
    pub group: u32,
    /// The ids of those that follow it, and the query for their rows that follow its rows at some places.
    pub child_tables: Vec<(usize, String)>,
    part: String,
    epoch: i64,
}

/// The bytes that the row `t` takes up. A whole-row value would fetch what is stored out of line.
pub(super) fn size_sql(table: &Table) -> String {
    let sizes = table
        .columns
        .iter()
        .map(|column| format!(" + coalesce(pg_catalog.pg_column_size(t.{}), 0)", quote_name(&column.name)));
    format!("28::int8{}", String::from_iter(sizes))
}

impl Freight {
    /// Parents come before their followers.
    pub fn all(catalog: &Catalog, transit: &MovingRanges) -> Vec<Self> {
        let holds_rows = |table: &&Arc<Table>| table.kind == RelationKind::Table && transit.ranges.has_table(table.oid);
        let mut tables = Vec::from_iter(catalog.tables_and_index_tables().filter(holds_rows));
        tables.sort_by_key(|table| catalog.depth(table));
        let follows = |parent: &Arc<Table>, (id, table): (usize, &&Arc<Table>)| {
            let (_, references) = catalog
                .placement_parent(table)
                .filter(|(placement_parent, _)| placement_parent.oid == catalog.root(parent).oid)?;
            let theirs = Vec::from_iter(references.iter().map(|name| format!("t.{}", quote_name(name)))).join(", ");
            let sql = format!(
                "SELECT pg_catalog.array_agg(f.ctid)::text FROM ONLY {} f WHERE ({}) IN (SELECT {theirs} FROM ONLY {} t WHERE {AT_PLACES}) \
                 GROUP BY (f.ctid::text::point)[0]::int8 / {SPAN}",
                table.sql_name(),
                table.key_sql("f.").join(", "),
                parent.sql_name()
            );
            Some((id, sql))
        };
        let freight = |(id, table): (usize, &&Arc<Table>)| Self {
            id,
            table: (*table).clone(),
            group: table.distribution().map_or(0, |each| each.group.id),
            child_tables: tables.iter().enumerate().filter_map(|other| follows(table, other)).collect(),
            part: catalog.shard_range_sql(table, "t"),
            epoch: transit.since,
        };
        tables.iter().enumerate().map(freight).collect()
    }

    /// Whatever DDL has come between the two, the one's lists and copies are good for the other.
    pub fn is_like(&self, other: &Self) -> bool {
        let own = |each: &'_ Self| {
            (each.table.oid, each.table.sql_name(), each.group, each.epoch, each.table.forces_security)
        };
        own(self) == own(other)
            && (&self.part, &self.table.columns, &self.table.owner)
                == (&other.part, &other.table.columns, &other.table.owner)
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

    /// A `pgweave.lot` for each span and part, of the rows in some pages or else at the places.
    pub fn lots_sql(&self, parts: &[bool], pages: Option<std::ops::Range<u64>>) -> String {
        let (span, found) = match pages {
            Some(pages) => (
                (pages.start / SPAN).to_string(),
                format!("t.ctid >= '({},0)' AND t.ctid < '({},0)'", pages.start, pages.end),
            ),
            None => (format!("(t.ctid::text::point)[0]::int8 / {SPAN}"), AT_PLACES.into()),
        };
        format!(
            "SELECT pg_catalog.concat(ROW(part, span, pg_catalog.count(*), pg_catalog.sum(size), pg_catalog.array_agg(place))) \
             FROM (SELECT {}, {span}, {}, t.ctid FROM ONLY {} t WHERE {found} OFFSET 0) rows (part, span, size, place) \
             WHERE pg_catalog.get_bit({}, part) = 1 GROUP BY part, span",
            self.part,
            size_sql(&self.table),
            self.table.sql_name(),
            bits_sql(parts.iter().copied())
        )
    }

    fn chosen_sql(&self, parts: &[bool]) -> String {
        let bits = bits_sql(parts.iter().copied());
        format!("ONLY {} t WHERE {AT_PLACES} AND pg_catalog.get_bit({bits}, {}) = 1", self.table.sql_name(), self.part)
    }

    /// Each row's place and text. One that was written since the trail was read waits for the next round, since the
    /// target may still have its older version.
    pub fn read_sql(&self, parts: &[bool]) -> String {
        format!(
            "SELECT t.ctid::text, pg_catalog.concat(t.*) FROM {} AND t.ctid NOT IN (SELECT pgweave.trodden({}, {}))",
            self.chosen_sql(parts),
            self.epoch,
            self.id
        )
    }

    /// Stores the rows in `$2`, and gives their places in the same order. `$1` is what [`Self::checks_sql`] gave on the source.
    pub fn store_sql(&self) -> String {
        format!("SELECT pgweave.store_rows({}, $1::name[], $2)", quote_literal(&self.table.sql_name()))
    }

    pub fn checks_sql(&self) -> String {
        format!("SELECT pgweave.check_names({})", quote_literal(&self.table.sql_name()))
    }

    /// Gives their number. With no `parts`, it deletes whatever is at the places.
    pub fn delete_sql(&self, parts: Option<&[bool]>) -> String {
        let rows = parts.map_or_else(
            || format!("ONLY {} t WHERE {AT_PLACES}", self.table.sql_name()),
            |parts| self.chosen_sql(parts),
        );
        format!("WITH gone AS (DELETE FROM {rows} RETURNING 1) SELECT pg_catalog.count(*)::text FROM gone")
    }
}

//! The triggers that capture how each statement changes a table's index entries.
//!
//! They run as the table's owner, because they evaluate the indexes' expressions. Inserts and deletes are captured once
//! for each statement, from transition tables. Updates are captured row by row, which is cheaper if no indexed column
//! changes. So is every write to a partitioned table, because a row that `MERGE` moves to another partition can miss
//! every transition table. Under `INHERITS`, the base table's transition tables get the rows of its heirs too.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::script::{
    INDEX_TRIGGERS, RELOCATING, ScriptTrigger, TEXT_FORMAT_CLAUSES, TriggerScript, changed_sql, definer_sql,
    restrict_sql,
};
use crate::catalog::{Catalog, GlobalIndex, RelationKind, Table, TableColumn};
use crate::placement::Family;
use crate::sql::quote_literal;

/// In place of an index's id, for the events of lifted foreign keys.
pub(super) const KEY_EVENTS: u32 = 0;
const EXPECT: &str =
    "CASE WHEN current_setting('pgweave.noted', true) = 'on' THEN true ELSE pgweave.expect_entries() END";

/// One script for each set of global indexes that covers the table or one of its partitions.
pub fn capture_scripts<'a>(catalog: &'a Catalog, root: &'a Arc<Table>) -> Vec<TriggerScript<'a>> {
    let mut covered = BTreeMap::<_, Vec<_>>::new();
    for table in catalog.tree(root) {
        let ids = Vec::from_iter(catalog.indexes_covering(table).map(|index| index.id));
        covered.entry(ids).or_default().push(&**table);
    }
    let is_plain = root.kind != RelationKind::Partitioned && !root.inherits;
    covered.into_values().filter_map(|tables| capture_script(catalog, &tables, is_plain)).collect()
}

/// The same indexes cover all of the `tables`. `None` if no index does.
fn capture_script<'a>(catalog: &'a Catalog, tables: &[&'a Table], is_plain: bool) -> Option<TriggerScript<'a>> {
    let indexes = Vec::from_iter(catalog.indexes_covering(tables[0]));
    let first = catalog.table(indexes.first()?.table)?;
    let indexed = |index: &GlobalIndex| catalog.table(index.table).unwrap_or(first);
    let each =
        |statement: &dyn Fn(&GlobalIndex) -> String| indexes.iter().map(|index| statement(index)).collect::<String>();
    let whole = |rows: &str, change: &str| {
        each(&|index| capture_sql(index, change, &format!("({}) found (entry)", rows_sql(index, rows))))
    };
    let one = |index: &GlobalIndex, versions: &[(&str, i32)]| {
        let version = |(row, change): &(&str, i32)| {
            format!(
                "SELECT {change}, ARRAY[entry] FROM ({}) found (entry)",
                rows_sql(index, &format!("(SELECT {row}.*)"))
            )
        };
        format!(
            "INSERT INTO pgweave.entries (index, logged, change, rows) SELECT {}, {}, * FROM ({}) sides WHERE {};",
            index.id,
            !index.ready,
            Vec::from_iter(versions.iter().map(version)).join(" UNION ALL "),
            expect_sql(index),
        )
    };
    let update = each(&|index| {
        format!(
            "IF {} THEN {} END IF;",
            changed_sql(&used_columns(indexed(index), index)),
            one(index, &[("OLD", -1), ("NEW", 1)])
        )
    });
    let version = |row: &str, change: i32| match is_plain {
        true => whole(&format!("{row}_rows"), &change.to_string()),
        false => each(&|index| one(index, &[(row, change)])),
    };
    let body = format!(
        "BEGIN IF {RELOCATING} THEN RETURN NULL; ELSIF TG_OP = 'INSERT' THEN {} ELSIF TG_OP = 'UPDATE' THEN {update} \
         ELSIF TG_OP = 'DELETE' THEN {} ELSE {} END IF; RETURN NULL; END",
        version("NEW", 1),
        version("OLD", -1),
        each(&|index| capture_sql(index, "0", &truncation_sql(indexed(index)))),
    );
    let used = Vec::from_iter(indexes.iter().flat_map(|index| used_columns(indexed(index), index)));
    let given =
        |row: &str| if is_plain { format!("REFERENCING {row} TABLE {row}_rows") } else { "FOR EACH ROW".into() };
    let mut triggers = Vec::new();
    for &table in tables {
        let on = |name, event, clauses: String| ScriptTrigger::new(table, name, event, &clauses);
        triggers.push(on(INDEX_TRIGGERS[3], "TRUNCATE", String::new()));
        if table.kind != RelationKind::Partitioned {
            triggers.push(on(INDEX_TRIGGERS[0], "INSERT", given("NEW")));
            triggers.push(ScriptTrigger::on_change(table, INDEX_TRIGGERS[1], &used));
            triggers.push(on(INDEX_TRIGGERS[2], "DELETE", given("OLD")));
        }
    }
    let settings = if indexes.iter().any(|index| needs_text_format(index)) { TEXT_FORMAT_CLAUSES } else { "" };
    Some(TriggerScript {
        definition: definer_sql(&format!("SET jit = off {settings}"), &body),
        owner: &first.owner,
        helper: None,
        triggers,
        more: each(&|index| fill_functions_sql(index, indexed(index))),
    })
}

/// The entry that says whether a `TRUNCATE` trigger has fired for the whole indexed table, or for a partition of it.
fn truncation_sql(indexed: &Table) -> String {
    let is_part = match indexed.parent {
        None => "pg_partition_root(TG_RELID) <> TG_RELID".into(),
        Some(_) => {
            format!(
                "(TG_TABLE_SCHEMA, TG_TABLE_NAME) <> ({}, {})",
                quote_literal(&indexed.schema),
                quote_literal(&indexed.name)
            )
        }
    };
    format!("(SELECT CASE WHEN {is_part} THEN 'part' ELSE 'whole' END) found (entry)")
}

pub(super) fn needs_text_format(index: &GlobalIndex) -> bool {
    !index.index_table.columns.iter().all(has_one_text_form)
}

/// Whether no setting changes the text of the column's values.
pub fn has_one_text_form(column: &TableColumn) -> bool {
    let plain = [Family::Integer, Family::Text, Family::Uuid, Family::Numeric];
    column.key_type().is_some_and(|kind| plain.contains(&kind.family()))
}

/// A statement that queues the texts that `query` returns. `change` is that of the index entries which are likely to come
/// with them, since a mixed queue must be sorted.
pub fn key_events_sql(change: i32, query: &str) -> String {
    chunks_sql(KEY_EVENTS, false, &change.to_string(), &format!("({query}) found (entry)"), EXPECT)
}

fn used_columns(table: &Table, index: &GlobalIndex) -> Vec<String> {
    let fields = index.fields.iter().filter_map(|field| Some(&table.columns[field.column?].name));
    fields.chain(&index.local_index.uses).cloned().collect()
}

/// A query for the entries of the rows in `source`. It uses `concat`, because a cast to text could be a user's
/// function.
fn rows_sql(index: &GlobalIndex, source: &str) -> String {
    let (entry, condition) = index.stored_entry_sql();
    format!("SELECT concat({entry}) FROM {source} pgweave_row WHERE {condition}")
}

fn expect_sql(index: &GlobalIndex) -> &'static str {
    if index.ready { EXPECT } else { "true" }
}

fn capture_sql(index: &GlobalIndex, change: &str, entries: &str) -> String {
    chunks_sql(index.id, !index.ready, change, entries, expect_sql(index))
}

fn chunks_sql(id: u32, logged: bool, change: &str, entries: &str, before: &str) -> String {
    format!(
        "INSERT INTO pgweave.entries (index, logged, change, rows) SELECT {id}, {logged}, {change}, rows FROM (\
         SELECT pg_catalog.array_agg(entry) FROM (SELECT entry, pg_catalog.row_number() OVER () FROM {entries}) numbered (entry, n) \
         GROUP BY n OPERATOR(pg_catalog./) 1000 OFFSET 0) chunks (rows) WHERE {before};"
    )
}

/// Creates two functions. `pgweave.entries_ID(relation)` lists the entries that the rows of a table or a partition
/// should have, and `pgweave.fill_ID(relation, change)` captures them.
fn fill_functions_sql(index: &GlobalIndex, table: &Table) -> String {
    let (whole, owner) = (rows_sql(index, if table.inherits { "ONLY \0" } else { "\0" }), &table.owner);
    let (before, after) = whole.split_once('\0').unwrap_or_default();

    let body =
        format!("BEGIN RETURN QUERY EXECUTE {} || $1::text || {}; END", quote_literal(before), quote_literal(after));
    let (id, settings) = (index.id, format!("SET row_security = off SET jit = off {TEXT_FORMAT_CLAUSES}"));
    let fill = chunks_sql(
        id,
        false,
        "$2",
        &format!("pgweave.entries_{id}($1) found (entry)"),
        "(SELECT pgweave.expect_entries())",
    );
    let create = |function: String, kind: &str, body: &str| {
        let (definition, rights) = (definer_sql(&settings, body), restrict_sql(&function, owner));
        format!("CREATE OR REPLACE FUNCTION {function} RETURNS {kind} LANGUAGE plpgsql {definition}; {rights}")
    };
    create(format!("pgweave.entries_{id}(regclass)"), "SETOF text STABLE", &body)
        + &create(format!("pgweave.fill_{id}(regclass, int)"), "void", &format!("BEGIN {fill} END"))
}

/// Captures the entries of all of a relation's rows, as added or removed. It runs as the owner, whatever the session's
/// role.
pub fn fill_sql(index: &GlobalIndex, relation: &Table, removes: bool) -> String {
    let name = quote_literal(&relation.sql_name());
    let call = format!("SELECT pgweave.fill_{}({name}, {})", index.id, if removes { -1 } else { 1 });
    // A call leaves cached plans behind, which the backend searches for each catalog change that the transaction commits.
    match relation.kind == RelationKind::Table && !relation.inherits {
        true => format!("{call} WHERE pg_catalog.pg_relation_size({name}) OPERATOR(pg_catalog.>) 0"),
        false => call,
    }
}

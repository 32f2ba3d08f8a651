//! The two statements that `pgweave.apply_changes` runs for a batch: one finds and locks its rows, and one changes
//! them.
//!
//! Only new values are cast to their column's type, because a domain's constraint may reject an old one. The statements
//! run under the client's search path, so they qualify every operator.

use std::borrow::Cow;

use super::batch::{CapturedChange, CapturedValues, ChangeBatch};
use crate::catalog::{Catalog, FIRST_USER_OID, Index, IndexKey, TableColumn};
use crate::sql::command::Isolation;
use crate::sql::{nullable_array_text, quote_literal, quote_name};

/// A statement, and for each change the text of an array that the statement reads as `v`.
pub struct ReplayStatement {
    pub text: String,
    pub rows: Vec<Option<String>>,
}

/// A query that returns each old row's position in the list, and its `ctid`. Equal rows without a key are
/// interchangeable, and each writer has locked one of its own on the home shard. So the query skips locked rows, unless
/// `waits` is true.
///
/// When `waits` is true, the row's earlier writers have finished. A delete by key then takes no lock, because locking
/// needs the right to update.
pub fn find(catalog: &Catalog, batch: &ChangeBatch, waits: bool, isolation: Isolation) -> ReplayStatement {
    let (table, name) = (batch.table, batch.table.sql_name());
    let (keys, is_unique) = best_index(batch).map_or((Vec::new(), false), |(index, keys)| (keys, is_key(index)));
    let compared = if is_unique { Vec::new() } else { stored(batch) };
    let equal = |((at, key), place): (&(usize, &IndexKey), usize)| {
        let (column, operator) = (&table.columns[*at], &key.equals);
        let base = catalog.type_of(column.base_type).map_or(&column.sql_type, |found| &found.name);
        let collation = key.collation.as_deref().or(column.collation.as_ref().map(|_| "pg_catalog.\"default\""));
        let collate = collation.map_or(String::new(), |collation| format!(" COLLATE {collation}"));
        let value = read(&format!("s.v[{place}]"), column, base);
        format!("CAST(t.{} AS {base}){collate} {operator} {value}", quote_name(&column.name))
    };
    let mut conditions = Vec::from_iter(keys.iter().zip(1..).map(equal));
    let given = "pg_catalog.unnest($1) WITH ORDINALITY given (v, n) WHERE v IS NOT NULL";
    let text = if is_unique {
        let text = format!(
            "SELECT s.n, t.ctid FROM (SELECT v::pg_catalog.text[], n FROM {given} OFFSET 0) s JOIN ONLY {name} t ON {}{}",
            conditions.join(" AND "),
            if waits && batch.only_deletes() { "" } else { " FOR NO KEY UPDATE OF t" }
        );
        match isolation {
            Isolation::Serializable => format!("SELECT * FROM pgweave.find_by_key({}, $1)", quote_literal(&text)),
            _ => text,
        }
    } else {
        conditions.push(format!(
            "pgweave.row_text(ROW({})) OPERATOR(pg_catalog.=) pg_catalog.concat(ROW({}))",
            list(compared.iter().map(|(_, column)| format!("t.{}", quote_name(&column.name)))),
            list((1..=compared.len()).map(|place| format!("s.v[{}]", keys.len() + place)))
        ));
        format!(
            "WITH sought AS (SELECT given.v::pg_catalog.text[], pg_catalog.min(n) AS id, pg_catalog.array_agg(n) AS numbers FROM {given} GROUP BY given.v), \
             equal AS (SELECT s.id, pg_catalog.array_agg(t.ctid) AS places FROM sought s JOIN ONLY {name} t ON {} GROUP BY 1) \
             SELECT pair.* FROM sought s JOIN equal e ON e.id OPERATOR(pg_catalog.=) s.id, ROWS FROM (pg_catalog.unnest(s.numbers), pg_catalog.unnest(ARRAY(\
                 SELECT t.ctid FROM ONLY {name} t WHERE t.ctid OPERATOR(pg_catalog.=) ANY (e.places) \
                 LIMIT pg_catalog.cardinality(s.numbers) FOR NO KEY UPDATE{}))) pair (n, place) WHERE place IS NOT NULL",
            conditions.join(" AND "),
            if waits { "" } else { " SKIP LOCKED" }
        )
    };
    let sent = Vec::from_iter(keys.iter().map(|(at, _)| *at).chain(compared.iter().map(|(at, _)| *at)));
    let row = |old: &CapturedValues| nullable_array_text(sent.iter().map(|&column| old[column].as_deref()));
    ReplayStatement { text, rows: batch.changes.iter().map(|change| change.old.as_ref().map(row)).collect() }
}

/// One statement makes all the changes, so that a foreign key finds a key that has passed from one row to another. It
/// assigns only the columns that change, and so takes no stronger lock than the home shard did.
pub fn change(batch: &ChangeBatch) -> ReplayStatement {
    let mut columns = stored(batch);
    columns.retain(|(at, _)| batch.inserts || batch.updated.contains(at));
    // Each column has two elements of `v`: whether it changes, and its value.
    let value = |nth: usize, column: &TableColumn| read(&format!("c.v[{}]", 2 * nth + 2), column, &column.sql_type);
    let assign = |(nth, (_, column)): (usize, &(usize, &TableColumn))| {
        let name = quote_name(&column.name);
        format!("{name} = CASE WHEN c.v[{}] IS NULL THEN t.{name} ELSE {} END", 2 * nth + 1, value(nth, column))
    };
    let assignments = list(columns.iter().enumerate().filter(|(_, (at, _))| batch.updated.contains(at)).map(assign));
    let insert = match &columns[..] {
        [] => "DEFAULT VALUES".into(),
        _ => format!(
            "({}) OVERRIDING SYSTEM VALUE VALUES ({})",
            list(columns.iter().map(|(_, column)| quote_name(&column.name))),
            list(columns.iter().enumerate().map(|(nth, (_, column))| value(nth, column)))
        ),
    };
    let actions = [
        batch.deletes.then(|| " WHEN MATCHED AND c.v IS NULL THEN DELETE".into()),
        (!assignments.is_empty()).then(|| format!(" WHEN MATCHED THEN UPDATE SET {assignments}")),
        batch.inserts.then(|| format!(" WHEN NOT MATCHED THEN INSERT {insert}")),
    ];
    let actions = String::from_iter(actions.into_iter().flatten());
    // With only inserts, do not mention `t`, because an insert needs no right to read the table.
    let same = if batch.changes.iter().all(|change| change.old.is_none()) {
        "false"
    } else {
        "t.ctid OPERATOR(pg_catalog.=) c.place"
    };
    let text = format!(
        "MERGE INTO ONLY {} t USING (SELECT place, v::pg_catalog.text[] FROM ROWS FROM (pg_catalog.unnest($1), pg_catalog.unnest($2)) given (place, v) \
         OFFSET 0) c ON {same}{actions}",
        batch.table.sql_name()
    );
    let row = |change: &CapturedChange| {
        let new = change.new.as_ref()?;
        let pair = |&(at, _): &(usize, &TableColumn)| match change.old.is_none() || change.updates(at) {
            true => [Some("t"), new[at].as_ref().map(Cow::as_ref)],
            false => [None, None],
        };
        Some(nullable_array_text(columns.iter().flat_map(pair)))
    };
    ReplayStatement {
        text: if actions.is_empty() { String::new() } else { text },
        rows: batch.changes.iter().map(row).collect(),
    }
}

/// SQL that parses `text` with the type's input function. A user's type may have a cast from text that behaves
/// differently.
fn read(text: &str, column: &TableColumn, sql_type: &str) -> String {
    match column.base_type < FIRST_USER_OID {
        true => format!("CAST({text} AS {sql_type})"),
        false => format!(
            "(SELECT value FROM pg_catalog.jsonb_to_record(pg_catalog.jsonb_build_object('value', {text})) given (value {sql_type}))"
        ),
    }
}

/// The columns to send. Each copy computes its own generated columns.
fn stored<'a>(batch: &ChangeBatch<'a>) -> Vec<(usize, &'a TableColumn)> {
    batch.table.columns.iter().enumerate().filter(|(_, column)| !column.generated).collect()
}

/// A deferrable unique index does not identify a row, because rows can share its key until the check.
fn is_key(index: &Index) -> bool {
    index.unique && !index.deferrable
}

/// The best index on plain columns that can find all of the batch's old rows, and the table column of each of its keys.
fn best_index<'a>(batch: &ChangeBatch<'a>) -> Option<(&'a Index, Vec<(usize, &'a IndexKey)>)> {
    let has_values =
        |&column: &usize| batch.changes.iter().flat_map(|change| &change.old).all(|old| old[column].is_some());
    let column = |key: &'a IndexKey| Some((batch.table.column_index(key.column.as_ref()?).filter(has_values)?, key));
    let whole = batch.table.indexes.iter().filter(|index| index.valid && index.predicate.is_none());
    let whole = whole.filter(|index| index.exclusion.is_none());
    let usable = whole.filter_map(|index| Some((&**index, index.keys.iter().map(column).collect::<Option<_>>()?)));
    usable.min_by_key(|(index, _)| (!is_key(index), !index.unique))
}

fn list(items: impl Iterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
}

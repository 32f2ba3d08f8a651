//! Runs a foreign key's statements as Postgres would: with the rights of the table's owner, and past row security.

use std::collections::HashSet;

use super::operands::{ArrayArguments, KeyEnd, KeyOperands};
use crate::catalog::Table;
use crate::error::{Result, SqlError, SqlState};
use crate::exec::{ProxySink, run_nested};
use crate::routine::CallSettings;
use crate::statement::{Request, StatementCtx, StatementSource, statement_for};
use crate::value::record_fields;
use crate::wire::oid::TEXT;
use crate::wire::{Arguments, Row};

/// Matching by position takes time in the square of this.
const MATCHED_AT_ONCE: usize = 500;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RowLocking {
    None,
    KeyShare,
}

/// With `needs_all`, the statement is refused if forced row security could hide rows from it.
pub async fn run_as_owner(
    ctx: &mut StatementCtx<'_>,
    table: &Table,
    statement: (&str, ArrayArguments),
    needs_all: bool,
) -> Result<Vec<Row>> {
    run_as(ctx, Some(&table.owner), table, statement, needs_all).await
}

/// `None` is the current role.
pub async fn run_as(
    ctx: &mut StatementCtx<'_>,
    role: Option<&str>,
    table: &Table,
    (sql, arguments): (&str, ArrayArguments),
    needs_all: bool,
) -> Result<Vec<Row>> {
    let (nested, arguments) = (&mut ctx.nested()?, Arguments::default().with_texts(arguments.0.unwrap_or_default()));
    let entered = CallSettings::of_role(nested, role).await?;
    let is_forced = needs_all && table.row_security && table.forces_security;
    let security = is_forced.then(|| nested.txn.settings.set_for_call("row_security", "off"));
    let mut sink = ProxySink::default();
    let running = async {
        // Under borrowed rights, Postgres cannot be asked for the parameters' types.
        let typed = if nested.txn.settings.current.definer.is_some() { arguments.values.len() } else { 0 };
        let statement = statement_for(nested, sql, &vec![TEXT; typed]).await?;
        run_nested(nested, StatementSource::Statement(&statement), Request::new(&arguments), &mut sink).await
    };
    let outcome = running.await;
    security.into_iter().for_each(|outer| outer.restore(&mut nested.txn.settings));
    entered.restore(nested.txn);
    outcome.map(|_| sink.rows).map_err(|error| if is_forced { explain_hidden_rows(table, error) } else { error })
}

pub fn explain_hidden_rows(table: &Table, error: SqlError) -> SqlError {
    if !error.is(&SqlState::INSUFFICIENT_PRIVILEGE) {
        return error;
    }
    SqlError::refusal(
        format!("forced row security on \"{}\" keeps pgweave from enforcing a foreign key across shards", table.name),
        "Give the table's owner BYPASSRLS, or add the distribution key to the foreign key.",
    )
}

/// Returns the values that some row of `end` has, and then the others.
pub async fn find_values<'a>(
    ctx: &mut StatementCtx<'_>,
    operands: &KeyOperands<'a>,
    end: KeyEnd,
    locking: RowLocking,
) -> Result<[KeyOperands<'a>; 2]> {
    if operands.values.is_empty() {
        return Ok([operands.clone(), operands.clone()]);
    }
    let (key, (table, _), mut arguments) = (operands.key, end.of(operands.key), ArrayArguments::parameters());
    let (distinct, lock) = if locking == RowLocking::KeyShare { ("", " FOR KEY SHARE") } else { ("DISTINCT ", "") };
    let (columns, from, filter) = (end.columns_sql(key), end.table_sql(key), operands.filter_sql(end, &mut arguments));
    let sql = format!("SELECT {distinct}{columns} FROM {from} WHERE {filter}{lock}");
    let rows = run_as_owner(ctx, table, (&sql, arguments), false).await?;
    let texts = rows.iter().map(|row| Vec::from_iter((0..operands.width()).map(|at| row.text(at).map(Into::into))));
    let texts = HashSet::<_>::from_iter(texts);
    let (mut found, rest): (Vec<&str>, Vec<&str>) =
        operands.values.iter().partition(|value| texts.contains(&Vec::from_iter(record_fields(value))));
    let prints_alike =
        [KeyEnd::Child, KeyEnd::Parent].iter().map(|end| end.of(key)).all(|(table, names)| prints_alike(table, names));
    if (rows.is_empty() || prints_alike) && !(table.row_security && table.forces_security) {
        return Ok([operands.with(found), operands.with(rest)]);
    }
    let mut missing = Vec::new();
    for part in rest.chunks(MATCHED_AT_ONCE) {
        let (own, mut arguments) = (operands.with(part.iter().copied()), ArrayArguments::parameters());
        let (list, filter) = (own.list_sql(&[], &mut arguments), own.filter_sql(end, &mut arguments));
        let numbers = format!("ARRAY(SELECT k.n FROM {list} WHERE {})", own.match_sql(end));
        let sql = format!("SELECT {distinct}{numbers} FROM {from} WHERE {filter}{lock}");
        let rows = run_as_owner(ctx, table, (&sql, arguments), true).await?;
        let numbers = rows.iter().filter_map(|row| row.text(0)).flat_map(|array| array.split(['{', ',', '}']));
        let numbers = HashSet::<usize>::from_iter(numbers.filter_map(|number| number.parse().ok()));
        for (number, &value) in (1..).zip(part) {
            if numbers.contains(&number) { &mut found } else { &mut missing }.push(value);
        }
    }
    Ok([operands.with(found), operands.with(missing)])
}

/// Whether equal values of the columns always have the same text.
fn prints_alike(table: &Table, columns: &[String]) -> bool {
    use crate::placement::KeyType::{Int2, Int4, Int8, Text, Uuid, Varchar};
    let types = [Int2, Int4, Int8, Text, Uuid, Varchar].map(|kind| kind.oid());
    columns.iter().filter_map(|name| table.column(name)).all(|it| it.deterministic && types.contains(&it.base_type))
}

/// The key of some child row that meets `filter`. Waits for a transaction that may be removing that row.
pub async fn find_child(
    ctx: &mut StatementCtx<'_>,
    operands: &KeyOperands<'_>,
    (filter, arguments): (&str, ArrayArguments),
) -> Result<Option<Row>> {
    let (key, end) = (operands.key, KeyEnd::Child);
    let sql =
        format!("SELECT {} FROM {} WHERE {filter} LIMIT 1 FOR KEY SHARE", end.columns_sql(key), end.table_sql(key));
    Ok(run_as_owner(ctx, key.child, (&sql, arguments), true).await?.pop())
}

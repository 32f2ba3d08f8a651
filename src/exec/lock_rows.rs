//! Runs [`Plan::LockRows`](crate::plan::Plan::LockRows) as nested statements: one lists candidate rows, one locks them,
//! and a final one returns the locked rows.

use std::collections::HashSet;
use std::sync::Arc;

use super::execution::Execution;
use super::outcome::Outcome;
use super::sink::{ProxySink, RunNested, Sink};
use crate::error::{Result, SqlError, SqlState};
use crate::plan::LockRows;
use crate::sql::array_text;
use crate::statement::{
    Request, Statement, StatementCtx, StatementSource, ask_any, describe_statement, resolve_statement, statement_for,
};
use crate::wire::oid::INT8;
use crate::wire::{Arguments, Formats, Oid, Row};

/// The most rows that one statement may try to lock.
const MOST_TRIED: usize = 100_000;
/// Extra candidates to list, since other sessions may have locked some.
const SPARE: usize = 16;

/// The values that locate a row, as text. The last value alone is unique.
type RowId = Vec<String>;

pub async fn run_lock_rows(
    ctx: &mut StatementCtx<'_>,
    lock_rows: &LockRows,
    query: &Execution<'_>,
    sink: &mut dyn Sink,
    nested: RunNested,
) -> Result<Outcome> {
    let (statement, request) = (resolve_statement(ctx, query.source).await?, query.request);
    let types = &describe_statement(ctx, &statement).await?.parameters;
    ctx.txn.open_implicit();
    let run = async {
        let locked = lock_first(ctx, &statement, types, lock_rows, request.arguments, nested).await?;
        let final_statement = statement_for(ctx, &lock_rows.final_sql(statement.tokens(), types.len()), types).await?;
        describe_statement(ctx, &final_statement).await?;
        let arguments = &with_row_ids(request.arguments, lock_rows, &locked);
        nested(ctx, StatementSource::Statement(&final_statement), Request { arguments, ..request }, sink).await
    };
    run.await.map_err(|error| error.without(b'P'))
}

async fn lock_first(
    ctx: &mut StatementCtx<'_>,
    statement: &Arc<Statement>,
    types: &[Oid],
    lock_rows: &LockRows,
    arguments: &Arguments,
    nested: RunNested,
) -> Result<Vec<RowId>> {
    let tokens = statement.tokens();
    let window = ask_any(ctx, &lock_rows.limit_sql(tokens), types, arguments, &Formats::Text).await?;
    // A negative count is taken as zero here. The final statement raises Postgres's error for it.
    let count = |index| Some(window.first()?.text(index)?.parse::<usize>().unwrap_or(0));
    let mut needed = count(0).map_or(usize::MAX, |limit| limit.saturating_add(count(1).unwrap_or(0)));
    let list = statement_for(ctx, &lock_rows.candidates_sql(tokens, types.len()), &[types, &[INT8]].concat()).await?;
    let width = describe_statement(ctx, &list).await?.columns.as_ref().map_or(0, Vec::len);
    let lock = statement_for(ctx, &lock_rows.lock_sql(tokens, types.len()), types).await?;

    let (mut tried, mut locked) = (HashSet::new(), Vec::new());
    'listing: while needed > 0 {
        let asked = needed.saturating_add(2 * tried.len() + SPARE).min(MOST_TRIED);
        let listed = collect(ctx, nested, &list, &arguments.with_texts([asked.to_string()])).await?;
        let mut fresh = Vec::from_iter(listed.iter().map(|row| row_id(row, width, lock_rows)));
        let mut listed_once = HashSet::new();
        fresh.retain(|id| !tried.contains(id) && listed_once.insert(id.clone()));
        let mut fresh = fresh.into_iter();
        while needed > 0 {
            // A lock that may wait is taken one row at a time and in order, or two such statements would deadlock.
            let chosen: Vec<RowId> = fresh.by_ref().take(if lock_rows.waits { 1 } else { needed }).collect();
            if chosen.is_empty() {
                break;
            }
            tried.extend(chosen.iter().cloned());
            let rows = collect(ctx, nested, &lock, &with_row_ids(arguments, lock_rows, &chosen)).await?;
            let won: HashSet<_> = rows.iter().map(|row| row.text(0)).collect();
            locked.extend(chosen.into_iter().filter(|id| won.contains(&id.last().map(String::as_str))));
            needed = needed.saturating_sub(rows.len());
            // The row that was waited for may have changed its key, so list the candidates again.
            if lock_rows.waits && rows.is_empty() && tried.len() < MOST_TRIED {
                continue 'listing;
            }
        }
        if listed.len() < asked {
            break;
        } else if needed > 0 && asked == MOST_TRIED {
            let message = format!("FOR UPDATE with LIMIT can try {MOST_TRIED} rows across shards at the most");
            return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).hint("Lock fewer at a time."));
        }
    }
    Ok(locked)
}

async fn collect(
    ctx: &mut StatementCtx<'_>,
    nested: RunNested,
    query: &Arc<Statement>,
    arguments: &Arguments,
) -> Result<Vec<Row>> {
    let mut sink = ProxySink::default();
    nested(ctx, StatementSource::Statement(query), Request::new(arguments), &mut sink).await.map(|_| sink.rows)
}

/// The id is the end of the row's first `width` columns. Sort keys may follow.
fn row_id(row: &Row, width: usize, lock_rows: &LockRows) -> RowId {
    (width - lock_rows.width()..width).map(|index| row.text(index).unwrap_or_default().into()).collect()
}

fn with_row_ids(arguments: &Arguments, lock_rows: &LockRows, rows: &[RowId]) -> Arguments {
    arguments.with_texts((0..lock_rows.width()).map(|index| array_text(rows.iter().map(|id| &id[index]))))
}

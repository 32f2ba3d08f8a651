//! Turns `WHERE CURRENT OF`, for a cursor whose rows the proxy locks, into a condition that names the row.

use std::sync::Arc;

use crate::bind::{BoundStatement, Source, SourceKind, row_id_sql};
use crate::catalog::{Placement, Table};
use crate::error::{Result, SqlError, SqlState};
use crate::exec::CursorPosition;
use crate::integrity::RowVersion;
use crate::sql::tree::{Body, Span};
use crate::sql::{quote_literal, quote_name};
use crate::statement::{StatementCtx, ask_on};
use crate::txn::Queue;
use crate::wire::{Arguments, Formats};

/// An `UPDATE` or a `DELETE` with `WHERE CURRENT OF`.
pub struct CursorWrite {
    pub cursor: String,
    pub table: Arc<Table>,
    /// What the statement calls the table.
    pub alias: String,
    /// `CURRENT OF` and the cursor's name.
    pub condition: Span,
    /// It needs no shard but the row's, and leaves the row there.
    pub stays_with_row: bool,
}

impl CursorWrite {
    pub fn find(bound: &BoundStatement) -> Option<Self> {
        let (sources, mut found) = (&bound.graph.sources, None);
        bound.query.walk(&mut |query| {
            let cursor = match &query.body {
                Body::Update(update) => update.cursor.as_ref(),
                Body::Delete(delete) => delete.cursor.as_ref(),
                _ => None,
            };
            found = found.or(cursor.zip(Some(query)));
        });
        let (cursor, query) = found?;
        let target = sources.iter().position(|it| it.target && bound.graph.blocks[it.block].span == query.span)?;
        let end = query.body.returning().map_or(query.span.end, |(_, returning)| returning.span.start);
        let is_everywhere = |source: &Source| match &source.kind {
            SourceKind::Table(table) => {
                table.placement == Placement::Reference
                    && !source.target
                    && source.lock.is_none()
                    && !source.needs_home_copy()
            }
            kind => !matches!(kind, SourceKind::Unknown(_)),
        };
        Some(Self {
            cursor: cursor.clone(),
            table: sources[target].table()?.clone(),
            alias: sources[target].name.clone(),
            condition: Span::new(end - 3, end),
            stays_with_row: sources[target].is_distributed()
                && sources.iter().filter(|source| !is_everywhere(source)).count() == 1
                && !bound.graph.blocks.iter().any(|block| block.moves_rows || block.home),
        })
    }
}

pub async fn current_row_sql(
    ctx: &mut StatementCtx<'_>,
    write: &CursorWrite,
    position: CursorPosition<'_>,
) -> Result<String> {
    let (version, table) = (current_version(ctx, write, position)?, &write.table);
    let key = Vec::from_iter(table.key_columns().filter(|it| it.key_type().is_some()).map(|it| quote_name(&it.name)));
    // The transaction may have updated the row since the cursor has locked it.
    let sql = format!(
        "SELECT {}, ctid{} FROM {} WHERE tableoid = $1::pg_catalog.oid \
         AND ctid = (SELECT pg_catalog.currtid2($1::pg_catalog.oid::pg_catalog.regclass::pg_catalog.text, $2::pg_catalog.tid))",
        row_id_sql(""),
        String::from_iter(key.iter().map(|name| format!(", pgweave.to_text({name})"))),
        table.sql_name()
    );
    let arguments = Arguments::text(&[&version.relation.to_string(), &version.tid.to_string()]);
    let Some(row) = ask_on(ctx, version.shard, &sql, &[], &arguments, &Formats::Text).await?.pop() else {
        if *ctx.txn.queue_position(version.shard, Queue::MovedRows)? > 0 {
            let reason = format!("the row of cursor \"{}\" may have moved to another shard", write.cursor);
            return Err(SqlError::refusal(reason, "Find the row by its primary key."));
        }
        return Ok("false".into());
    };
    let prefix = quote_name(&write.alias) + ".";
    let columns = ["ctid".into()].into_iter().chain(key).map(|name| format!("{prefix}{name}"));
    let equated = [row_id_sql(&prefix)].into_iter().chain(columns).enumerate();
    let conditions = equated.filter_map(|(index, sql)| Some(format!("{sql} = {}", quote_literal(row.text(index)?))));
    Ok(Vec::from_iter(conditions).join(" AND "))
}

fn current_version(ctx: &StatementCtx<'_>, write: &CursorWrite, position: CursorPosition) -> Result<RowVersion> {
    let (catalog, cursor, table) = (&ctx.names.catalog, &write.cursor, &write.table);
    let invalid = |problem: String| {
        SqlError::new(SqlState::INVALID_CURSOR_STATE, format!("cursor \"{cursor}\" {problem}"))
            .hint("Fetch a row of a query that locks the table once.")
    };
    let versions = match position {
        CursorPosition::On(versions) => versions,
        CursorPosition::Off => return Err(invalid("is not positioned on a row".into())),
        CursorPosition::Unknown => return Err(unknown_row(cursor)),
    };
    let family = catalog.descendants(catalog.root(table));
    let is_own =
        |version: &&RowVersion| family.iter().any(|each| each.oid == catalog.home_oid(version.shard, version.relation));
    match Vec::from_iter(versions.iter().filter(is_own))[..] {
        [&version] => Ok(version),
        [] => Err(invalid(format!("does not have a FOR UPDATE/SHARE reference to table \"{}\"", table.name))),
        _ => Err(invalid(format!("has multiple FOR UPDATE/SHARE references to table \"{}\"", table.name))),
    }
}

pub fn unknown_row(cursor: &str) -> SqlError {
    SqlError::refusal(
        format!("cursor \"{cursor}\" reads several shards, and does not know where its row is stored"),
        "Declare it with FOR UPDATE, as a role that has SELECT on the whole table.",
    )
}

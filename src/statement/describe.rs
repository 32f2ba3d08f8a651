//! Asks Postgres for a statement's parameter types and columns, which also has Postgres check the statement.

use std::sync::Arc;

use super::cache::resolve_statement;
use super::context::StatementCtx;
use super::text::{Statement, StatementSource};
use super::translate::to_home_columns;
use crate::backend::Connection;
use crate::catalog::Catalog;
use crate::error::{Result, SqlError, SqlState};
use crate::placement::ShardId;
use crate::sql::command::Command;
use crate::sql::extension::Extension;
use crate::sql::plpgsql::{ResultKind, result_kind, write_tag};
use crate::sql::search::is_except_argument;
use crate::sql::{ShardSql, Tokens, split_at_parameters};
use crate::txn::TxnBlock;
use crate::wire::{Arguments, Description, Formats, Oid, read_columns, read_error, read_parameter_types};

/// The statement's parameter types and columns, or Postgres's error for it. The session describes `EXECUTE` and
/// `FETCH`.
pub async fn describe_statement(ctx: &mut StatementCtx<'_>, statement: &Statement) -> Result<Arc<Description>> {
    if let Some(description) = statement.description.get() {
        return Ok(description.clone());
    }
    let is_answered_here = match statement.command {
        Command::Empty | Command::Transaction(_) => true,
        Command::Ddl { .. } | Command::Concurrently { .. } => Extension::is_in(statement.tokens()),
        _ => false,
    };
    let description = Arc::new(match is_answered_here {
        true => Description { parameters: statement.sql.types.clone(), columns: None },
        false => Box::pin(describe_text(ctx, &statement.sql.text, &statement.sql.types)).await?,
    });
    Ok(statement.description.get_or_init(|| description).clone())
}

pub async fn describe_text(ctx: &mut StatementCtx<'_>, text: &str, types: &[Oid]) -> Result<Description> {
    let shard = ctx.txn.borrow_any_connection().await?;
    describe_on(ctx, shard, text, types).await
}

pub async fn describe_on(ctx: &mut StatementCtx<'_>, shard: ShardId, text: &str, types: &[Oid]) -> Result<Description> {
    if ctx.txn.settings.current.definer.is_some() {
        return Box::pin(describe_as_definer(ctx, shard, text, types)).await;
    }
    let (catalog, connection) = (ctx.names.catalog.clone(), ctx.txn.request(shard)?);
    let parsed = connection.parse(&ShardSql::once(text, types.into()), |oid| catalog.shard_oid(shard, oid));
    connection.describe(parsed);
    connection.sync();
    let description = read_description(connection, &catalog, shard).await?;
    ctx.txn.return_borrowed();
    description
}

/// The login may lack the right to look the statement's names up, and only a cursor can be described for another role.
async fn describe_as_definer(
    ctx: &mut StatementCtx<'_>,
    shard: ShardId,
    text: &str,
    types: &[Oid],
) -> Result<Description> {
    let (catalog, kind) = (ctx.names.catalog.clone(), result_kind(text));
    let is_write = kind == ResultKind::Count && write_tag(text).is_some();
    let mut description = Description { parameters: types.into(), columns: None };
    if !is_write && !matches!(kind, ResultKind::Rows | ResultKind::Unknown) {
        ctx.txn.return_borrowed();
        return Ok(description);
    }
    // For each piece of the text, where it starts in the new text and in the old.
    let (mut sql, mut starts, mut old) = (String::from(if is_write { "EXPLAIN " } else { "" }), Vec::new(), 0);
    let (pieces, rest) = split_at_parameters(text);
    for (piece, at) in pieces {
        starts.push((sql.chars().count(), old));
        let name = types.get(at).and_then(|&oid| catalog.type_of(oid)).map(|kind| &kind.name);
        let parameter = format!("${}", at + 1);
        old += piece.chars().count() + parameter.len();
        sql.extend([piece, &name.map_or(parameter, |name| format!("(CAST(NULL AS {name}))"))]);
    }
    starts.push((sql.chars().count(), old));
    let connection = ctx.txn.request(shard)?;
    let parsed = connection.parse(&ShardSql::once(sql + rest, Vec::new()), |oid| oid);
    connection.bind("", parsed, &Arguments::default(), &Formats::Text);
    connection.describe_portal("");
    connection.close_portal("");
    connection.sync();
    let found = read_description(connection, &catalog, shard).await?;
    ctx.txn.return_borrowed();
    let columns = found.map_err(|error| {
        let position = error.field(b'P').and_then(|text| text.parse::<usize>().ok());
        let place = |at: usize| starts.iter().rfind(|(new, _)| *new < at).map(|(new, old)| at - new + old);
        position.and_then(place).into_iter().fold(error.without(b'P'), |error, at| error.with(b'P', at.to_string()))
    })?;
    description.columns =
        columns.columns.filter(|columns| !is_write && (kind == ResultKind::Rows || !columns.is_empty()));
    Ok(description)
}

/// The outer error means that the connection is unusable.
async fn read_description(
    connection: &mut Connection,
    catalog: &Catalog,
    shard: ShardId,
) -> Result<Result<Description>> {
    let (mut description, mut failure) = (Description::default(), None);
    loop {
        let frame = connection.next().await?;
        match frame.kind() {
            b't' => {
                description.parameters =
                    read_parameter_types(&frame)?.into_iter().map(|oid| catalog.home_oid(shard, oid)).collect()
            }
            b'T' => description.columns = Some(to_home_columns(catalog, shard, read_columns(&frame)?)),
            b'E' => failure = Some(read_error(&frame)),
            b'Z' => break,
            _ => {}
        }
    }
    Ok(failure.map_or(Ok(description), Err))
}

/// Checks the syntax of a whole Query message, since Postgres parses all of its statements before it runs any.
pub async fn check_syntax(ctx: &mut StatementCtx<'_>, tokens: Tokens<'_>) -> Result<()> {
    if ctx.txn.block == TxnBlock::Failed
        || tokens.statements().into_iter().any(|span| Extension::is_in(tokens.slice(span)))
        || (0..tokens.list.len()).any(|at| is_except_argument(tokens, at))
    {
        return Ok(());
    }
    // Parse rejects several statements after it has parsed them all. That error must not abort an open transaction.
    let guarded = ctx.txn.protect_internal_query()?;
    let parsed = describe_text(ctx, tokens.text, &[]).await;
    if guarded {
        ctx.txn.undo_internal_savepoint().await?;
    }
    match parsed {
        Err(error) if error.is(&SqlState::SYNTAX_ERROR) && error.field(b'P').is_some() => Err(error),
        _ => Ok(()),
    }
}

/// Returns Postgres's error for the statement if it has one, and otherwise pgweave's `refusal`.
pub async fn prefer_postgres_error(
    ctx: &mut StatementCtx<'_>,
    source: StatementSource<'_>,
    refusal: SqlError,
) -> SqlError {
    if !refusal.is(&SqlState::FEATURE_NOT_SUPPORTED) {
        return refusal;
    }
    let described = async {
        let statement = resolve_statement(ctx, source).await?;
        describe_statement(ctx, &statement).await
    };
    // Ignore constraint violations: a literal's domain may have run a check that sees only one shard.
    described.await.err().filter(|error| !error.is_in("23")).unwrap_or(refusal)
}

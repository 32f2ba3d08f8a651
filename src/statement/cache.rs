//! Finds the [`Statement`] for a text in the shared cache, so that clients with one name context share routes and
//! plans.

use std::sync::Arc;

use super::context::StatementCtx;
use super::text::{Statement, StatementSource};
use crate::error::Result;
use crate::sql::tree::Span;
use crate::wire::Oid;

/// Longer texts are not cached, since they are seldom sent twice.
const LONGEST_CACHED: usize = 64 << 10;

pub async fn statement_for(ctx: &mut StatementCtx<'_>, text: &str, types: &[Oid]) -> Result<Arc<Statement>> {
    ctx.refresh().await.map(|()| cached_statement(ctx, text, types))
}

pub fn cached_statement(ctx: &mut StatementCtx<'_>, text: &str, types: &[Oid]) -> Arc<Statement> {
    if text.len() > LONGEST_CACHED {
        return Arc::new(Statement::new(text, types, ctx.names.id));
    }
    ctx.names.key.clear();
    ctx.names.key.extend(ctx.names.current.id.to_ne_bytes());
    ctx.names.key.extend([types.len() as Oid].iter().chain(types).flat_map(|number| number.to_ne_bytes()));
    ctx.names.key.extend(text.as_bytes());
    let found = ctx.shared.statements.get(&ctx.names.key).unwrap_or_else(|| {
        let statement = Arc::new(Statement::new(text, types, ctx.names.id));
        ctx.shared.statements.insert(ctx.names.key.clone(), statement.clone());
        statement
    });
    ctx.names.key.shrink_to(1 << 10);
    found
}

/// The [`Statement`] for `source` under the current name context.
pub async fn resolve_statement(ctx: &mut StatementCtx<'_>, source: StatementSource<'_>) -> Result<Arc<Statement>> {
    ctx.refresh().await?;
    match source {
        StatementSource::Statement(statement) if statement.name_context == ctx.names.id => Ok(statement.clone()),
        StatementSource::Statement(statement) => statement_for(ctx, &statement.sql.text, &statement.sql.types).await,
        StatementSource::Text(tokens) => statement_for(ctx, tokens.text, &[]).await,
    }
}

/// The statement at `span` inside `outer`. It is padded with blanks, so that error positions match the outer text.
pub async fn inner_statement(
    ctx: &mut StatementCtx<'_>,
    outer: &Statement,
    span: Span,
    types: &[Oid],
) -> Result<Arc<Statement>> {
    let bytes = outer.tokens().bytes(span);
    let blanks = " ".repeat(outer.sql.text[..bytes.start].chars().count());
    statement_for(ctx, &(blanks + &outer.sql.text[bytes]), types).await
}

//! Runs `WITH w AS (a write RETURNING ...) SELECT ... FROM w` as two statements, when the proxy itself produces the write's
//! rows: by firing `BEFORE` or `INSTEAD OF` triggers.

use super::deliver::run_for_client;
use super::nested::fetch_all;
use super::text_rows::TextRows;
use super::value::Parameters;
use crate::bind::WriteCte;
use crate::error::Result;
use crate::statement::{Request, Statement, StatementCtx, describe_statement};
use crate::wire::Tag;

pub async fn run_write_cte(
    ctx: &mut StatementCtx<'_>,
    statement: &Statement,
    cte: WriteCte,
    request: Request<'_>,
) -> Result<Tag> {
    let (description, tokens) = (describe_statement(ctx, statement).await?, statement.tokens());
    let mut parameters = Parameters { types: description.parameters.clone(), arguments: request.arguments.clone() };
    let rows = TextRows::of(&fetch_all(ctx, &cte.sql, &parameters).await?);
    let rest = tokens.edited(&[(cte.span, rows.select_sql(ctx, &mut parameters).await?)]);
    run_for_client(ctx, &rest, &parameters, description.columns.as_deref(), request).await
}

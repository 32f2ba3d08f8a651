//! `CREATE TABLE ... AS`, `SELECT ... INTO` and `CREATE MATERIALIZED VIEW`: the relation is created empty on every
//! shard, and then filled.

use std::sync::Arc;

use super::run::run_ddl;
use super::temporary::shapes::query_of_same_shape;
use super::temporary::temporaries_in;
use super::views::{add_refresh_branch, populate_view};
use crate::error::{Result, SqlError};
use crate::exec::{ClientSink, Outcome, run_nested};
use crate::sql::command::Command;
use crate::sql::ddl::select_into_as_create;
use crate::sql::tree::{Name, Span};
use crate::statement::{Request, Statement, StatementCtx, StatementSource, describe_statement, statement_for};
use crate::wire::{Describe, Tag};

pub async fn select_into(
    ctx: &mut StatementCtx<'_>,
    statement: &Statement,
    into: Span,
    request: Request<'_>,
) -> Result<Outcome> {
    let text = select_into_as_create(statement.tokens(), into);
    let statement = statement_for(ctx, &text, statement.parameter_types()).await?;
    create_as(ctx, &statement, request).await.map_err(|error| error.without(b'P'))
}

pub async fn create_as(
    ctx: &mut StatementCtx<'_>,
    statement: &Arc<Statement>,
    request: Request<'_>,
) -> Result<Outcome> {
    let &Command::CreateAs { ref name, materialized, temporary, query, with_data, .. } = &statement.command else {
        return Err(SqlError::internal("not a CREATE ... AS"));
    };
    let (tokens, types) = (statement.tokens(), describe_statement(ctx, statement).await?.parameters.clone());
    let mut shape = tokens.source(query).to_owned();
    if !temporary && !materialized && temporaries_in(ctx.names.resolver(), tokens.slice(query)).next().is_some() {
        shape = query_of_same_shape(ctx, &shape, &types, request.arguments).await?;
    }
    let head = &statement.sql.text[..tokens.bytes(query).start];
    let empty = statement_for(ctx, &format!("{head}{shape} WITH NO DATA"), &types).await?;
    let quiet = Request { describe: Describe::No, max_rows: 0, ..request };
    ctx.txn.open_implicit();
    let before = ctx.names.current.clone();
    let mut tag = run_ddl(ctx, &empty, temporary, quiet).await?.into_tag()?;
    ctx.refresh().await?;
    let catalog = ctx.names.catalog.clone();
    let created = catalog.tables().find(|table| table.name == name.name && before.catalog.table(table.oid).is_none());
    let target = match temporary {
        true => (!before.has_temporary(&name.name))
            .then(|| Name { schema: Some("pg_temp".into()), name: name.name.clone() }.to_string()),
        false => created.map(|table| table.sql_name()),
    };
    if let Some(view) = created.filter(|_| materialized) {
        add_refresh_branch(ctx, &Name { schema: Some(view.schema.clone()), name: view.name.clone() }).await?;
    }
    if let Some(target) = target.filter(|_| with_data) {
        let count = if materialized {
            populate_view(ctx, &target, quiet).await?
        } else {
            let fill = statement_for(ctx, &format!("INSERT INTO {target} {}", tokens.source(query)), &types).await?;
            run_nested(ctx, StatementSource::Statement(&fill), quiet, &mut ClientSink::new(quiet))
                .await?
                .into_tag()?
                .count()
        };
        tag = Tag::Counted("SELECT", count);
    }
    ctx.out.describe(request.describe, None, request.formats);
    Ok(Outcome::Done(tag))
}

//! Materialized views. Their rows are on the home shard, where only `REFRESH` can write them.
//!
//! So a view of distributed tables gets a second `UNION ALL` branch, which reads rows from the setting `pgweave.rows`.
//! The proxy runs the view's query across the shards, stores the result in that setting, and then runs `REFRESH`.
//! A view that is older than its tables' placement gets the branch at its next `REFRESH`.

use std::sync::Arc;

use super::finish::finish_ddl;
use crate::catalog::{Catalog, Changes, CodeEffects, Placement, RelationKind, Table};
use crate::cluster::lock;
use crate::error::{Result, SqlError, SqlState};
use crate::exec::{Outcome, ProxySink, Relayed, relay, run_nested};
use crate::placement::{ShardId, ShardSet};
use crate::sql::command::Command;
use crate::sql::quote_name;
use crate::sql::tree::Name;
use crate::statement::{Request, Statement, StatementCtx, StatementSource, ask_on, run_own_ddl, statement_for};
use crate::txn::begin_ddl;
use crate::wire::{Arguments, Formats};

const HELD_ALIAS: &str = "pgweave_held";

/// Makes the view again with the second branch, if it reads distributed tables and lacks that.
pub async fn add_refresh_branch(ctx: &mut StatementCtx<'_>, name: &Name) -> Result<()> {
    let lacking = |ctx: &StatementCtx<'_>| {
        let view = ctx.names.resolver().table(name).filter(|view| view.kind == RelationKind::Materialized)?;
        let has_branch = view.definition.as_deref()?.contains(HELD_ALIAS);
        (!has_branch && distributed_effects(&ctx.names.catalog, view).is_some()).then(|| view.clone())
    };
    if lacking(ctx).is_none() {
        return Ok(());
    }
    let base = begin_ddl(ctx.txn).await?;
    ctx.refresh().await?;
    let Some(view) = lacking(ctx) else { return Ok(()) };
    let connection = ctx.txn.request(ShardId::HOME)?;
    connection.run_text("SELECT r.*, pgweave.assert_owner($1) FROM pgweave.view_rebuild($1) r", &[&view.sql_name()]);
    let rows = connection.rows().await.map_err(|error| error.without(b'W'))?;
    for (step, shards) in [base.shards(), ShardSet::one(ShardId::HOME), base.shards()].iter().enumerate() {
        if let Some(sql) = rows.first().and_then(|row| row.text(step)) {
            run_own_ddl(ctx.txn, shards, sql).await.map_err(|error| explain_rebuild(&view, error))?;
        }
    }
    finish_ddl(ctx, &base, Changes::default()).await?;
    ctx.refresh().await.map(drop)
}

fn explain_rebuild(view: &Table, error: SqlError) -> SqlError {
    if !error.is_in("42") && !error.is(&SqlState::DEPENDENT_OBJECTS_STILL_EXIST) {
        return error;
    }
    let reason = format!("cannot make materialized view \"{}\" read its distributed tables", view.name);
    let hint = "Refresh it once as the owner of all that depends on it, or drop it and create it again.";
    SqlError::refusal(reason, hint).detail(error.field(b'D').unwrap_or(error.message()))
}

/// Fills a new view, and counts its rows.
pub async fn populate_view(ctx: &mut StatementCtx<'_>, view: &str, quiet: Request<'_>) -> Result<u64> {
    let refresh = statement_for(ctx, &format!("REFRESH MATERIALIZED VIEW {view}"), &[]).await?;
    if let Command::Refresh { name, .. } = &refresh.command {
        refresh_view(ctx, &refresh, name, quiet).await?;
    }
    let count = format!("SELECT pg_catalog.count(*) FROM {view}");
    let rows = ask_on(ctx, ShardId::HOME, &count, &[], &Arguments::default(), &Formats::Text).await?;
    Ok(rows.first().and_then(|row| row.text(0)?.parse().ok()).unwrap_or(0))
}

pub async fn refresh_view(
    ctx: &mut StatementCtx<'_>,
    statement: &Arc<Statement>,
    name: &Name,
    request: Request<'_>,
) -> Result<Outcome> {
    let empties = matches!(statement.command, Command::Refresh { with_data: false, .. });
    if !empties {
        Box::pin(add_refresh_branch(ctx, name)).await?;
    }
    let context = ctx.names.current.clone();
    let view = context.resolver().table(name).filter(|view| view.kind == RelationKind::Materialized && !empties);
    let spread = view.and_then(|view| Some((view, distributed_effects(&context.catalog, view)?)));
    if let Some((view, effects)) = &spread {
        Box::pin(hold_rows(ctx, view, effects)).await?;
    }
    ctx.txn.join_to_write(&ShardSet::one(ShardId::HOME)).await?;
    let outcome = relay(ctx, ShardId::HOME, Relayed::of(StatementSource::Statement(statement)), request).await?;
    if spread.is_some() {
        ctx.txn.rows_on(ShardId::HOME, "SET LOCAL pgweave.rows = ''").await?;
    }
    Ok(outcome)
}

async fn hold_rows(ctx: &mut StatementCtx<'_>, view: &Table, effects: &CodeEffects) -> Result<()> {
    let definition = view.definition.as_deref().unwrap_or_default();
    // The query runs as the view's owner through SET ROLE, which such functions could undo.
    if effects.changes || effects.dynamic || !effects.settings.is_empty() {
        let why = "whose functions write, change settings or run dynamic SQL";
        let reason = format!("cannot refresh materialized view \"{}\", {why}", view.name);
        return Err(SqlError::refusal(reason, "Use CREATE TABLE AS."));
    }
    ctx.txn.open_implicit();
    ctx.txn.join(ShardId::HOME).await?;
    // Serialize refreshes of one view, so that an older result never replaces a newer one.
    let connection = ctx.txn.request(ShardId::HOME)?;
    let turn = format!(
        "SELECT pgweave.assert_owner($1), pg_catalog.pg_advisory_xact_lock({}, {})",
        lock::REFRESH,
        view.oid as i32
    );
    connection.run_text(&turn, &[&view.sql_name()]);
    connection.finish().await.map_err(|error| error.without(b'W'))?;

    let saved = ctx.txn.settings.clone();
    ctx.txn.settings.set("role", Some(&view.owner), true);
    let values = view.columns.iter().map(|column| format!("pgweave.to_text(query.{})", quote_name(&column.name)));
    let hold = format!(
        "SELECT pgweave.hold_rows(ARRAY(SELECT ARRAY[{}]::pg_catalog.text FROM ({definition}) query))",
        Vec::from_iter(values).join(", ")
    );
    let (hold, arguments) = (statement_for(ctx, &hold, &[]).await?, &Arguments::default());
    let mut sink = ProxySink { ends_on_home: true, ..ProxySink::default() };
    run_nested(ctx, StatementSource::Statement(&hold), Request::new(arguments), &mut sink).await?;
    ctx.txn.settings = saved;
    Ok(())
}

/// The effects of the view's query, or `None` if the home shard alone can answer it.
fn distributed_effects(catalog: &Catalog, view: &Table) -> Option<CodeEffects> {
    let effects = catalog.effects_of_text(view.definition.as_deref()?);
    let is_distributed =
        |table: &Arc<Table>| matches!(table.placement, Placement::Distributed(_) | Placement::Undeclared);
    let spread = effects.tables().filter_map(|oid| catalog.table(oid)).any(is_distributed)
        || effects.dynamic && catalog.tables().any(is_distributed);
    spread.then_some(effects)
}

//! `TRUNCATE`, `VACUUM`, `REINDEX` and the like, and DDL that says `CONCURRENTLY`.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::concurrent::build_concurrently;
use super::detach::detach_concurrently;
use super::everywhere::{relay_everywhere, shards_holding};
use super::extension::imply_placement;
use super::finish::finish_ddl;
use super::run::run_ddl;
use super::temporary::temporaries_in;
use crate::bind::WriteTarget;
use crate::catalog::{Catalog, Changes, Placement, RelationKind, Table, Trigger};
use crate::error::{Result, SqlError};
use crate::exec::{Outcome, Relayed, TableAccess, admit_or_restart, await_admission, commit_step, relay};
use crate::index::{apply_captured, apply_truncate, rebuild_index, unindex_partitions};
use crate::placement::{ShardId, ShardSet};
use crate::routine::{begin_write, end_write};
use crate::sql::command::{ConcurrentDdl, MaintenanceKind, ReindexTarget};
use crate::sql::extension::Extension;
use crate::sql::scan;
use crate::sql::tree::{Name, Span};
use crate::statement::{Request, Statement, StatementCtx, StatementSource, statement_for};
use crate::txn::{begin_ddl, forbid_block};
use crate::wire::Tag;

pub async fn run_truncate(
    ctx: &mut StatementCtx<'_>,
    statement: &Arc<Statement>,
    cascade: bool,
    request: Request<'_>,
) -> Result<Outcome> {
    let (names, context) = (scan(statement.tokens()).writes, ctx.names.current.clone());
    let tables: Vec<&Arc<Table>> = names.iter().filter_map(|name| context.resolver().table(name)).collect();
    admit_or_restart(ctx, TableAccess::Writes(tables.iter().map(|table| table.oid).collect())).await?;
    let may_spread = cascade && context.catalog.crossing_keys().any(|key| key.parent.placement == Placement::Local);
    let shards = if may_spread && !tables.is_empty() { context.catalog.shards() } else { shards_holding(ctx, &names) };
    if shards.len() > 1 && names.iter().any(|name| context.resolver().temporary(name).is_some()) {
        let reason = "cannot truncate a temporary table together with a table on several shards";
        return Err(SqlError::refusal(reason, "Use a statement for each."));
    }
    for table in tables.iter().filter(|_| shards.len() > 1) {
        let fires = |heir: &&Arc<Table>| heir.triggers.iter().any(|trigger| trigger.fires_on(Trigger::TRUNCATE));
        if !table.heirs.is_empty() && context.catalog.descendants(table)[1..].iter().any(fires) {
            let reason = format!("cannot fire the TRUNCATE triggers of the tables that inherit \"{}\"", table.name);
            return Err(SqlError::refusal(reason, "Use DELETE, or disable the triggers."));
        }
        if table.placement == Placement::Undeclared {
            return Err(table.undeclared_error());
        }
        let fires = table.placement != Placement::Reference
            && table.triggers.iter().any(|trigger| trigger.fires_on_shard(Trigger::TRUNCATE));
        if fires {
            let reason = format!("the TRUNCATE trigger of \"{}\" would fire once on each shard", table.name);
            return Err(SqlError::refusal(reason, "Use DELETE, or disable the trigger."));
        }
    }
    ctx.txn.open_implicit();
    ctx.txn.top_level.is_ddl = true;
    ctx.txn.top_level.coordinator.get_or_insert(ShardId::HOME);
    ctx.txn.join_to_write(&shards).await?;
    let triggered = truncate_targets(&context.catalog, &tables, cascade);
    if !triggered.is_empty() {
        begin_write(ctx, &triggered).await?;
    }
    let named = Vec::from_iter(tables.into_iter().filter(|_| !cascade).cloned());
    let unindexed = unindex_partitions(ctx, &named).await?;
    ctx.txn.settings.set("pgweave.copying", (shards.len() == context.catalog.shards().len()).then_some("all"), true);
    let outcome = relay_everywhere(ctx, &shards, statement, request).await?;
    ctx.txn.settings.set("pgweave.copying", None, true);
    for (id, truncated) in apply_captured(ctx, None).await? {
        if unindexed.iter().all(|&(index, _)| index != id) {
            apply_truncate(ctx, id, &truncated).await?;
        }
    }
    if !triggered.is_empty() {
        end_write(ctx, &triggered, None, 0).await?;
    }
    Ok(outcome)
}

/// The truncated tables that have a lifted `TRUNCATE` trigger, in the order in which Postgres fires them.
fn truncate_targets(catalog: &Catalog, named: &[&Arc<Table>], cascade: bool) -> Vec<WriteTarget> {
    let mut tables = Vec::from_iter(named.iter().flat_map(|table| catalog.tree(table)));
    let mut seen = BTreeSet::from_iter(tables.iter().map(|table| table.oid));
    loop {
        let refers = |table: &&Arc<Table>| table.foreign_keys.iter().any(|link| seen.contains(&link.target));
        let more = Vec::from_iter(catalog.tables().filter(|table| !seen.contains(&table.oid)).filter(refers));
        if !cascade || !catalog.has_lifted_triggers || more.is_empty() {
            break;
        }
        seen.extend(more.iter().map(|table| table.oid));
        tables.extend(more);
    }
    tables.retain(|table| table.triggers.iter().any(|each| each.is_lifted && each.fires_on(Trigger::TRUNCATE)));
    tables.into_iter().map(|table| WriteTarget::plain(table, Trigger::TRUNCATE)).collect()
}

/// Each shard runs the statement separately. `REINDEX` then also rebuilds the global indexes that it covers.
pub async fn run_maintenance(
    ctx: &mut StatementCtx<'_>,
    statement: &Arc<Statement>,
    kind: &MaintenanceKind,
    request: Request<'_>,
) -> Result<Outcome> {
    let (tokens, catalog) = (statement.tokens(), ctx.names.catalog.clone());
    // Only closes an unused implicit block. Postgres decides whether the statement may run in a real one.
    forbid_block(ctx.txn, "this statement").ok();
    let is_permanent = temporaries_in(ctx.names.resolver(), tokens).next().is_none();
    let shards = if is_permanent { catalog.shards() } else { ShardSet::one(ShardId::HOME) };
    ctx.txn.top_level.is_ddl = true;
    ctx.txn.join_all(&shards).await?;
    // CLUSTER and REINDEX count as writes. The statistics of ANALYZE just commit with the transaction.
    if *kind != MaintenanceKind::Vacuum {
        shards.iter().try_for_each(|shard| ctx.txn.note_write(shard))?;
    }
    let outcome = relay_everywhere(ctx, &shards, statement, request).await?;
    let MaintenanceKind::Reindex(Some(target)) = kind else { return Ok(outcome) };
    for index in Vec::from_iter(catalog.indexes().filter(|index| index.ready)) {
        let Some(table) = catalog.table(index.table) else { continue };
        let is_meant = match target {
            ReindexTarget::Index(name) => {
                let beside = Name { name: table.name.clone(), ..name.clone() };
                name.name == index.local_index.name
                    && ctx.names.resolver().table(&beside).is_some_and(|found| found.oid == table.oid)
            }
            ReindexTarget::Table(name) => {
                ctx.names.resolver().table(name).is_some_and(|found| catalog.is_within(table, found.oid))
            }
            ReindexTarget::Schema(name) => *name == table.schema,
            ReindexTarget::Database => true,
        };
        if is_meant {
            ctx.txn.open_implicit();
            await_admission(ctx, TableAccess::Writes([table.oid].into())).await?;
            let catalog = ctx.names.catalog.clone();
            if let Some((index, table)) = catalog.index(index.id).zip(catalog.table(table.oid)) {
                rebuild_index(ctx, index, table).await?;
            }
        }
    }
    Ok(outcome)
}

/// `CONCURRENTLY` cannot run in a transaction, so each shard runs the statement separately. A global index needs more,
/// and is handled first.
pub async fn run_concurrently(
    ctx: &mut StatementCtx<'_>,
    statement: &Arc<Statement>,
    kind: &ConcurrentDdl,
    keyword: usize,
    request: Request<'_>,
) -> Result<Outcome> {
    let tokens = statement.tokens();
    forbid_block(ctx.txn, &tokens.source(Span::new(0, keyword + 1)).to_uppercase())?;
    ctx.refresh().await?;
    let (catalog, mut statement) = (ctx.names.catalog.clone(), statement.clone());
    if let Some(Extension::Index(mut index)) = Extension::read(tokens)? {
        imply_placement(ctx, &mut index);
        let table = ctx.names.resolver().table(&index.table).filter(|table| table.kind == RelationKind::Table);
        let lacks_key = |table: &Arc<Table>| {
            table.key_columns().any(|key| index.key.elements.iter().all(|each| !each.is_column(&key.name)))
        };
        if index.key.spread.is_some() || index.unique && table.is_some_and(lacks_key) {
            Box::pin(build_concurrently(ctx, &index)).await?;
            ctx.out.describe(request.describe, None, request.formats);
            return Ok(Outcome::Done(Tag::Word("CREATE INDEX")));
        } else if index.has_own_syntax {
            statement = statement_for(ctx, &index.plain_sql(), &[]).await?;
        }
    }
    let without_keyword = tokens.edited(&[(Span::new(keyword, keyword + 1), String::new())]);
    match kind {
        // Dropping a global index's triggers takes a brief lock anyway.
        ConcurrentDdl::DropIndex(names) if catalog.map.indexes.iter().any(|entry| names.contains(&entry.name)) => {
            let plain = statement_for(ctx, &without_keyword, &[]).await?;
            return run_ddl(ctx, &plain, false, request).await;
        }
        ConcurrentDdl::DetachPartition => {
            let plain = statement_for(ctx, &without_keyword, &[]).await?;
            return Box::pin(detach_concurrently(ctx, &plain, request)).await;
        }
        _ => {}
    }
    let shards = ctx.names.catalog.shards();
    ctx.txn.top_level.is_ddl = true;
    ctx.txn.join_all(&shards).await?;
    let partly = |error: SqlError| match error.is_in("42") {
        true => error,
        false => {
            error.hint("Some shards may have the index. Run DROP INDEX CONCURRENTLY IF EXISTS before you try again.")
        }
    };
    // Clients see the home shard's index, so it is the last to become valid.
    ctx.txn.run_on(&shards.iter().skip(1).collect(), &statement.sql.text).await.map_err(partly)?;
    let outcome = relay(ctx, ShardId::HOME, Relayed::of(StatementSource::Statement(&statement)), request)
        .await
        .map_err(partly)?;
    if matches!(kind, ConcurrentDdl::CreateIndex { unique: true }) {
        commit_step(ctx).await?;
        let base = begin_ddl(ctx.txn).await?;
        finish_ddl(ctx, &base, Changes::default()).await?;
    }
    Ok(outcome)
}

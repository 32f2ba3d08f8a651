//! The last step of all DDL: reads the schema back, derives the new catalog, and makes the shards agree with it.

use std::sync::Arc;

use super::key_checks::{check_detached_parents, list_crossed_keys};
use super::lift::lift_triggers;
use super::lift_keys::lift_keys;
use super::lift_rules::lift_rules;
use super::lifted_expressions::lift_expressions;
use super::read_back::read_snapshot;
use super::relocate::relocate_rows;
use super::shared_state::share_state_with_code;
use super::staging::stage_catalog;
use super::summary::{PlacementProgress, some_of, sum_up};
use super::temporary::dependents::check_temporary_dependents;
use crate::catalog;
use crate::catalog::{Catalog, Changes, Difference, ReconcileNeed, Snapshot, recreated_tables};
use crate::error::{Result, SqlError, SqlState};
use crate::index::build_indexes;
use crate::moves::rank_points;
use crate::statement::{StatementCtx, lock_everywhere, run_own_ddl};
use crate::txn::CatalogDraft;

/// What the shards may have to leave to the proxy. Each depends on how those before it were lifted.
enum Lifted {
    Keys,
    Expressions,
    Rules,
    Triggers,
}

/// The new catalog becomes the transaction's draft, which is stored at COMMIT.
pub async fn finish_ddl(ctx: &mut StatementCtx<'_>, base: &Catalog, changes: Changes) -> Result<()> {
    let snapshot = read_snapshot(ctx.txn, base).await?;
    if let Some(&oid) = recreated_tables(base, &snapshot)?.first() {
        let name = snapshot.schema.relations.iter().find(|each| each.oid == oid).map_or("", |each| &each.name);
        let message = format!("table \"{name}\" was dropped and created again directly on the home shard");
        return Err(SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
            .hint("Restart a proxy, which takes it in. Then run the statement again."));
    }
    apply_schema(ctx, base, snapshot, changes).await
}

pub async fn apply_schema(
    ctx: &mut StatementCtx<'_>,
    base: &Catalog,
    snapshot: Arc<Snapshot>,
    mut changes: Changes,
) -> Result<()> {
    let (new, notices) = reconcile_catalog(ctx, base, snapshot, &mut changes).await?;
    check_temporary_dependents(ctx.txn, base, &new).await?;
    let (notices, mut new) = (sum_up(base, &new, notices), Arc::new(new));
    let mut difference = Difference::between(base, &new);
    let progress = PlacementProgress::of(&difference);
    progress.report(ctx, "checking their keys, triggers and policies").await;
    for lifted in [Lifted::Keys, Lifted::Expressions, Lifted::Rules, Lifted::Triggers] {
        let has_changed = match lifted {
            Lifted::Keys => lift_keys(ctx.txn, base, &new, &changes).await?,
            Lifted::Expressions => lift_expressions(ctx, &difference).await?,
            Lifted::Rules => lift_rules(ctx.txn, &difference).await?,
            Lifted::Triggers => lift_triggers(ctx.txn, &difference, &changes).await?,
        };
        if has_changed {
            new = Arc::new(Catalog::new(new.version, new.map.clone(), read_snapshot(ctx.txn, base).await?)?);
            difference = Difference::between(base, &new);
        }
    }
    share_state_with_code(ctx.txn, &difference).await?;
    if changes.is_online {
        new = Arc::new(stage_catalog(ctx.txn, base, Arc::unwrap_or_clone(new)).await?);
        difference = Difference::between(base, &new);
    }
    let mut moved = ctx.txn.state.draft.as_ref().map(|draft| draft.moved.clone()).unwrap_or_default();
    let has_moved = |old: &&Arc<catalog::Table>| {
        new.table(old.oid).is_none_or(|table| {
            let stays = changes.is_online && new.stays_home(base, table);
            !stays && (!old.routes_like(table) || !new.is_placed_as_in(base, table))
        })
    };
    let candidates = base.tables_and_index_tables().filter(|old| old.is_index_table() || difference.has(old.oid));
    moved.extend(candidates.filter(has_moved).map(|old| old.oid));
    progress.report(ctx, "preparing the shards").await;
    relocate_rows(ctx, &difference, &changes).await?;
    ctx.txn.state.draft = Some(Arc::new(CatalogDraft { catalog: new.clone(), moved, is_move: false }));
    list_crossed_keys(ctx, base, &new).await?;
    progress.report(ctx, "building their global indexes").await;
    build_indexes(ctx, base, &new, &changes.unindexed).await?;
    check_detached_parents(ctx, base, &new).await?;
    notices.iter().for_each(|notice| ctx.out.put_notice("NOTICE", SqlState::SUCCESSFUL_COMPLETION, notice));
    Ok(())
}

/// Applies `changes` to `base`, running whatever SQL that needs. Returns the new catalog, and notices for the client.
pub async fn reconcile_catalog(
    ctx: &mut StatementCtx<'_>,
    base: &Catalog,
    mut snapshot: Arc<Snapshot>,
    changes: &mut Changes,
) -> Result<(Catalog, Vec<String>)> {
    let cluster = ctx.txn.cluster.clone();
    loop {
        match catalog::reconcile(base, &snapshot, changes, &cluster.config().tables) {
            Ok(done) => return Ok(done),
            Err(ReconcileNeed::Fail(error)) => return Err(error),
            Err(ReconcileNeed::Answer(sql)) => {
                let answer = rank_points(ctx, &sql).await?;
                changes.answers.insert(sql, answer);
            }
            Err(ReconcileNeed::Logged(tables)) => {
                lock_everywhere(ctx, &Vec::from_iter(&tables), "ACCESS EXCLUSIVE").await?;
                for table in &tables {
                    ctx.txn
                        .run_on(&base.shards(), &format!("ALTER TABLE ONLY {} SET LOGGED", table.sql_name()))
                        .await?;
                }
                let names = some_of(&Vec::from_iter(tables.iter().map(|table| table.name.as_str())));
                let notice = match tables.len() {
                    1 => format!("table {names} is now logged, since a crash would empty it on one shard only"),
                    _ => format!("tables {names} are now logged, since a crash would empty them on one shard only"),
                };
                ctx.out.put_notice("NOTICE", SqlState::SUCCESSFUL_COMPLETION, &notice);
                snapshot = read_snapshot(ctx.txn, base).await?;
            }
            Err(ReconcileNeed::Ddl(sql)) => {
                run_own_ddl(ctx.txn, &base.shards(), &sql).await?;
                snapshot = read_snapshot(ctx.txn, base).await?;
            }
        }
    }
}

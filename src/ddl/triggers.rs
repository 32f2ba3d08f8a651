//! Installs the guards of distributed tables, and the triggers that keep a reference table's copies equal.

use std::collections::HashSet;
use std::sync::Arc;

use crate::backend::{Connection, Credential};
use crate::catalog::{Catalog, Changes, Difference, Guard, Placement, RelationKind, Table, tables_at_risk};
use crate::error::Result;
use crate::index::uninstall_sql;
use crate::integrity::set_guard;
use crate::placement::{ShardId, ShardSet};
use crate::sql::array_text;
use crate::txn::{Transaction, run_as_own};

/// `replaced` are the tables whose placement has changed.
pub async fn install_guards(
    txn: &mut Transaction,
    difference: &Difference<'_>,
    changes: &Changes,
    replaced: &[&Arc<Table>],
) -> Result<()> {
    let (Difference { old, new, .. }, replaced) =
        (difference, HashSet::<_>::from_iter(replaced.iter().map(|it| it.oid)));
    let (at_risk, secret) = (tables_at_risk(new), txn.cluster.secret.clone());
    let (shards, mut is_queued) = (new.shards(), false);
    for table in new.tables().filter(|table| matches!(table.kind, RelationKind::Table | RelationKind::Partitioned)) {
        let was = old.table(table.oid);
        let wanted = match table.distribution() {
            None => Guard::None,
            Some(_) if table.kind == RelationKind::Partitioned => Guard::None,
            Some(distribution) if distribution.parent().is_some() => Guard::None,
            Some(_) if at_risk.contains(&table.oid) => Guard::Rows,
            Some(_) if table.parent.is_some() || new.indexes_of(table).iter().any(|index| index.is_constraint()) => {
                table.guard.max(Guard::Moves)
            }
            Some(_) => table.guard.max(Guard::Keys),
        };
        let outdated = replaced.contains(&table.oid)
            || difference.has(table.oid)
                && was.is_some_and(|was| !was.routes_like(table) || was.parent != table.parent);
        let is_copied = [Some(table), was].into_iter().flatten().any(|each| each.placement == Placement::Reference);
        let sets_guard = wanted != table.guard || outdated && wanted != Guard::None;
        let sets_reference = is_copied && (difference.has(table.oid) || !changes.spares_triggers);
        is_queued |= sets_guard || sets_reference;
        for shard in shards.iter().filter(|_| sets_guard || sets_reference) {
            let connection = txn.request(shard)?;
            if sets_guard {
                set_guard(connection, &secret, new, table, shard, wanted, true);
            }
            if sets_reference {
                set_reference(connection, &secret, table);
            }
        }
    }
    let needs_owner = |table: &Arc<Table>| {
        let mut keys = new.keys_of(table).chain(new.keys_to(table));
        table.placement == Placement::Reference
            || table.kind == RelationKind::View
            || table.triggers.iter().any(|each| each.is_lifted)
            || keys.any(|key| key.link.lifting.is_some())
    };
    if !is_queued && changes.spares_triggers && !difference.has_code && !difference.versions().any(needs_owner) {
        return Ok(());
    }
    let has_copies = old.tables().chain(new.tables()).any(|table| table.placement == Placement::Reference);
    let fit = format!(
        "SELECT pgweave.fit_definer_functions(){}",
        if has_copies { ", pgweave.fit_owner_functions()" } else { "" }
    );
    for shard in new.shards().iter() {
        txn.request(shard)?.run_with(&secret, "SELECT pgweave.run($1, $2)", &[&fit]);
    }
    txn.finish_quietly(&new.shards()).await.map(drop)
}

/// Drops pgweave's triggers from a table, because Postgres will not alter or drop a column that a trigger names.
/// `finish_ddl` installs them again.
pub async fn drop_own_triggers(txn: &mut Transaction, catalog: &Catalog, table: &Arc<Table>) -> Result<()> {
    let generated: String =
        catalog.descendants(table).into_iter().map(|table| uninstall_sql(table, &Default::default())).collect();
    if table.distribution().is_some() || catalog.has_key_triggers(table) {
        txn.request(ShardId::HOME)?.run_text("SELECT pgweave.assert_owner($1)", &[&table.sql_name()]);
        run_as_own(txn, &catalog.shards(), &|_| generated.clone()).await?;
    }
    let (leaves, secret) = (catalog.distributed_leaves([table.oid]), txn.cluster.secret.clone());
    for shard in catalog.shards().iter().filter(|_| !leaves.is_empty()) {
        let connection = txn.request(shard)?;
        for leaf in leaves.iter().filter_map(|&oid| catalog.table(oid)) {
            set_guard(connection, &secret, catalog, leaf, shard, Guard::None, true);
        }
        txn.finish_quietly(&ShardSet::one(shard)).await?;
    }
    Ok(())
}

fn set_reference(connection: &mut Connection, secret: &Credential, table: &Table) {
    let is_reference = (table.placement == Placement::Reference).to_string();
    let firing = array_text(table.triggers.iter().filter(|trigger| trigger.enabled).map(|trigger| &trigger.name));
    connection.run_with(
        secret,
        "SELECT pgweave.set_reference($1, $2, $3, $4)",
        &[&table.sql_name(), &is_reference, &firing],
    );
}

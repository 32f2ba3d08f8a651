//! Checks the rows that a foreign key already has, after DDL has changed the key or its tables.

use std::collections::BTreeSet;

use crate::catalog::{Catalog, DeclaredKey, Map};
use crate::error::Result;
use crate::foreign_keys::validate_key;
use crate::integrity::cross_tenant_sql;
use crate::statement::{StatementCtx, change_map, lift_security, restore_security};

/// Lists the tenant keys whose rows cross tenants. A key stays listed for as long as it exists.
pub async fn list_crossed_keys(ctx: &mut StatementCtx<'_>, old: &Catalog, new: &Catalog) -> Result<()> {
    let mut crossed = BTreeSet::new();
    for key @ DeclaredKey { child, link, parent } in Vec::from_iter(new.tenant_keys()) {
        let Some(table) = old.table(child.oid) else { continue };
        let was = old.same_key(child.oid, link.oid, &link.name).filter(|&was| old.is_tenant_key(was));
        // A snapshot of an older format has no OIDs of constraints.
        let is_known = was.is_some_and(|was| !was.link.unchecked && [0, link.oid].contains(&was.link.oid))
            && table.partitions == child.partitions
            && new.is_placed_as_in(old, child)
            && new.is_placed_as_in(old, parent);
        let is_listed = was.is_some_and(|was| old.is_crossed(was));
        if is_listed || !is_known && !link.unchecked && has_crossing_row(ctx, new, key).await? {
            link.lifting.ok_or_else(|| key.refusal_to_cross())?;
            crossed.insert(key.entry());
        }
    }
    if crossed == new.map.crossed {
        return Ok(());
    }
    change_map(ctx, None, &|catalog| Map { crossed: crossed.clone(), ..catalog.map.clone() }).await
}

async fn has_crossing_row(ctx: &mut StatementCtx<'_>, catalog: &Catalog, key: DeclaredKey<'_>) -> Result<bool> {
    let read = Vec::from_iter([key.child, key.parent].into_iter().flat_map(|table| catalog.lineage(table)).cloned());
    let (forced, saved) = (lift_security(ctx, &read).await?, ctx.txn.settings.clone());
    ctx.txn.settings.set("row_security", Some("off"), true);
    let replies = ctx.txn.run_on(&catalog.shards(), &cross_tenant_sql(catalog, key, "true")).await?;
    ctx.txn.settings = saved;
    restore_security(ctx.txn, &forced).await?;
    Ok(replies.iter().flatten().any(|reply| !reply.rows.is_empty()))
}

/// Before a partition goes, each shard checks only that none of its own rows refers to that partition's rows there.
pub async fn check_detached_parents(ctx: &mut StatementCtx<'_>, old: &Catalog, new: &Catalog) -> Result<()> {
    for key in Vec::from_iter(new.crossing_keys().filter(|&key| !key.link.unchecked && !new.is_confined(key))) {
        let kept = BTreeSet::from_iter(new.tree(key.parent).iter().map(|table| table.oid));
        if old.table(key.parent.oid).is_some_and(|was| old.tree(was).iter().any(|table| !kept.contains(&table.oid))) {
            Box::pin(validate_key(ctx, new, key)).await?;
        }
    }
    Ok(())
}

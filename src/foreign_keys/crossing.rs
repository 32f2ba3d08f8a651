//! Lists a tenant key as crossed, once one of its rows refers to another tenant's.

use super::lookup::explain_hidden_rows;
use super::operands::{ArrayArguments, KeyEnd, KeyOperands};
use crate::catalog::{Catalog, DeclaredKey};
use crate::error::Result;
use crate::integrity::{cross_tenant_sql, parent_index_keys};
use crate::placement::Key;
use crate::routine::CallSettings;
use crate::statement::{StatementCtx, change_map, latest_catalog};
use crate::txn::rows_of_each;

fn is_watched(ctx: &StatementCtx<'_>, operands: &KeyOperands) -> bool {
    !operands.values.is_empty()
        && operands.catalog.is_tenant_key(operands.key)
        && !latest_catalog(ctx.txn).is_crossed(operands.key)
}

/// For values that this transaction's rows have, or that it has given another tenant.
pub async fn note_crossing(ctx: &mut StatementCtx<'_>, operands: &KeyOperands<'_>) -> Result<()> {
    if !is_watched(ctx, operands) || stay_in_tenant(ctx, operands).await? {
        return Ok(());
    }
    mark_crossed(ctx, operands.key).await
}

async fn stay_in_tenant(ctx: &mut StatementCtx<'_>, operands: &KeyOperands<'_>) -> Result<bool> {
    let (catalog, key, shards) = (operands.catalog, operands.key, ctx.txn.writers());
    if catalog.lineage(key.child).chain(catalog.lineage(key.parent)).any(|table| table.owner != key.child.owner) {
        return Ok(false);
    }
    let mut arguments = ArrayArguments::parameters();
    let sql = cross_tenant_sql(catalog, key, &operands.filter_sql(KeyEnd::Child, &mut arguments));
    let arguments = Vec::from_iter(arguments.0.iter().flatten().map(String::as_str));
    let nested = &mut ctx.nested()?;
    let entered = CallSettings::of_role(nested, Some(&key.child.owner)).await?;
    let settings = [("search_path", "pg_catalog, pg_temp"), ("row_security", "off")];
    let outer = settings.map(|(name, value)| nested.txn.settings.set_for_call(name, value));
    let reading = async {
        for shard in shards.iter() {
            nested.txn.request(shard)?.run_text(&sql, &arguments);
        }
        rows_of_each(nested.txn, &shards).await
    };
    let rows = reading.await;
    outer.into_iter().for_each(|each| each.restore(&mut nested.txn.settings));
    entered.restore(nested.txn);
    Ok(rows.map_err(|error| explain_hidden_rows(key.child, error))?.iter().all(Vec::is_empty))
}

pub async fn mark_crossed(ctx: &mut StatementCtx<'_>, key: DeclaredKey<'_>) -> Result<()> {
    if key.link.lifting.is_none() {
        return Err(key.refusal_to_cross());
    }
    let listed = |catalog: &Catalog| {
        let mut map = catalog.map.clone();
        map.crossed.insert(key.entry());
        map
    };
    change_map(ctx, Some(key.link.oid), &listed).await?;
    ctx.refresh().await
}

/// Has the statement that inserts one of these parents look at the tenants again.
pub async fn await_parents(ctx: &mut StatementCtx<'_>, missing: &KeyOperands<'_>) -> Result<()> {
    let (catalog, DeclaredKey { link, parent, .. }) = (missing.catalog, missing.key);
    if !is_watched(ctx, missing) || link.lifting.is_none() {
        return Ok(());
    }
    let Some(index) = catalog.index_on(parent, &link.target_columns) else {
        return mark_crossed(ctx, missing.key).await;
    };
    let keys = parent_index_keys(ctx, missing.key, index, &missing.values).await?;
    let awaited = keys.iter().map(|key| (index.id, key.iter().filter_map(Key::to_text).collect()));
    ctx.txn.top_level.missing_parents.extend(awaited);
    Ok(())
}

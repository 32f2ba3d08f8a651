//! Under a tenant key that is not lifted, a shard refuses a reference whose parent it lacks. This turns that refusal into
//! Postgres's error, if no shard has the parent.

use std::collections::BTreeSet;

use super::cascade_order::violated_key;
use super::foreign_keys::orphan_error;
use crate::catalog::{DeclaredKey, GlobalIndex};
use crate::error::{Result, SqlError};
use crate::index::{keys_in, shards_with};
use crate::placement::{Key, Keys};
use crate::statement::{SessionCore, StatementCtx};
use crate::value::record_fields;
use crate::wire::Oid;

/// The keys of the parent's global index for these values of the foreign key, each the text of a row.
pub async fn parent_index_keys(
    ctx: &mut StatementCtx<'_>,
    DeclaredKey { link, parent, .. }: DeclaredKey<'_>,
    index: &GlobalIndex,
    values: &[&str],
) -> Result<Keys> {
    let field = |name: &String| {
        Some((link.target_columns.iter().position(|each| each == name)?, parent.column(name)?.key_type()?))
    };
    let fields = Vec::from_iter(index.local_index.keys.iter().filter_map(|key| field(key.column.as_ref()?)));
    keys_in(ctx, values, &fields).await
}

/// The shard has put the values in the field for a data type. `written` are the statement's tables.
pub async fn explain_missing_parent(ctx: &mut StatementCtx<'_>, written: &BTreeSet<Oid>, error: SqlError) -> SqlError {
    let catalog = ctx.names.catalog.clone();
    let Some((key, values)) = violated_key(&catalog, &error).zip(error.field(b'd').map(String::from)) else {
        return error;
    };
    let is_written = |table| catalog.tree(table).iter().any(|each| written.contains(&each.oid));
    // The transaction has failed, so another must look, and that sees none of its rows.
    let index = catalog.index_on(key.parent, &key.link.target_columns).filter(|index| {
        is_written(key.child) && !is_written(key.parent) && !ctx.txn.top_level.written_indexes.contains(&index.id)
    });
    let (Some(index), mut other) = (index, SessionCore::internal(ctx.shared)) else { return error.without(b'd') };
    let looking = async {
        let ctx = &mut other.statement();
        ctx.txn.start_statement();
        ctx.refresh().await?;
        let keys = parent_index_keys(ctx, key, index, &[&values]).await?;
        let is_mixed = keys.iter().flatten().any(|value| *value == Key::Null);
        Ok(is_mixed || shards_with(ctx, index, false, &keys).await?.is_some_and(|shards| shards.is_empty()))
    };
    let is_missing: Result<bool> = looking.await;
    other.txn.fail().await;
    let shown = Vec::from_iter(record_fields(&values).map(Option::unwrap_or_default)).join(", ");
    if is_missing.unwrap_or(false) {
        orphan_error(key.child, key.link, key.parent, &shown)
    } else {
        error.without(b'd')
    }
}

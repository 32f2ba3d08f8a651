//! Checks all rows of a lifted foreign key, as `VALIDATE CONSTRAINT` does.

use super::checks::expect_no_child;
use super::lookup::{RowLocking, find_values};
use super::operands::{KeyEnd, KeyOperands};
use crate::catalog::{Catalog, DeclaredKey};
use crate::error::Result;
use crate::integrity::{link_sql, row_sql};
use crate::placement::{ShardId, ShardSet};
use crate::statement::{StatementCtx, lift_security, restore_security};

const FETCH: &str = "FETCH 10000 FROM pgweave_references";

/// Each shard lists the references whose parents it lacks, and the proxy looks for those on the others.
pub async fn validate_key(ctx: &mut StatementCtx<'_>, catalog: &Catalog, key: DeclaredKey<'_>) -> Result<()> {
    let DeclaredKey { child, link, parent } = key;
    let forced = lift_security(ctx, &[child.clone(), parent.clone()]).await?;
    let row = row_sql("t", &link.columns);
    let mut filter = if link.match_full { format!("NOT {row} IS NULL") } else { format!("{row} IS NOT NULL") };
    if parent.owner == child.owner && !parent.inherits {
        let (name, joins) = (parent.sql_name(), link_sql(link, "t", "other"));
        filter += &format!(" AND NOT EXISTS (SELECT FROM {name} other WHERE {joins})");
    }
    let from = KeyEnd::Child.table_sql(key);
    let declare = format!(
        "DECLARE pgweave_references CURSOR FOR SELECT DISTINCT pgweave.to_text({row}) FROM {from} WHERE {filter}"
    );
    let nested = &mut ctx.nested()?;
    nested.call.enter(true, false);
    for shard in child.distribution().map_or(ShardSet::one(ShardId::HOME), |each| each.shards.clone()).iter() {
        nested.txn.rows_on(shard, &declare).await?;
        while let rows = nested.txn.rows_on(shard, FETCH).await?
            && !rows.is_empty()
        {
            let values = rows.iter().filter_map(|row| row.text(0)).collect();
            let operands = KeyOperands { catalog, key, source: KeyEnd::Child, values };
            let [_, missing] = find_values(nested, &operands, KeyEnd::Parent, RowLocking::None).await?;
            expect_no_child(nested, &missing).await?;
        }
        nested.txn.rows_on(shard, "CLOSE pgweave_references").await?;
    }
    restore_security(nested.txn, &forced).await
}

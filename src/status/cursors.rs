//! The rows of `pg_cursors`.

use serde_json::{Value, json};

use crate::error::{Result, SqlError};
use crate::placement::{ShardId, ShardSet};
use crate::statement::StatementCtx;
use crate::txn::supply_view_rows;

const ON_SHARD: &str = "SELECT pg_catalog.to_json(c) FROM pg_catalog.pg_cursors c WHERE name !~ '^(pgweave_|$)'";

/// The session knows the cursors that the client has declared. The shards know those that functions have opened.
pub async fn list_cursors(ctx: &mut StatementCtx<'_>) -> Result<()> {
    let (txn, mut shards) = (&mut *ctx.txn, ShardSet::default());
    let mut rows = txn.listings.cursors.rows();
    if txn.keeps_home {
        txn.borrow_connection(ShardId::HOME).await?;
        shards.insert(ShardId::HOME);
    }
    shards.union_with(&txn.joined());
    for row in txn.run_on(&shards, ON_SHARD).await?.iter().flatten().flat_map(|reply| &reply.rows) {
        let found: Value = serde_json::from_str(row.text(0).unwrap_or_default()).map_err(SqlError::internal)?;
        match rows.iter_mut().find(|known| known["name"] == found["name"]) {
            Some(known) => known["is_scrollable"] = found["is_scrollable"].clone(),
            None => rows.push(found),
        }
    }
    txn.return_borrowed();
    if txn.listings.has_unnamed_portal {
        rows.push(json!({
            "name": "", "statement": txn.activity.statement_text(), "creation_time": jiff::Timestamp::now().to_string(),
            "is_holdable": false, "is_binary": false, "is_scrollable": false,
        }));
    }
    supply_view_rows(txn, "cursors", &rows)
}

//! Tables that an extension's script fills, such as PostGIS's `spatial_ref_sys`. The extension's functions read them on
//! whichever shard they run, so they become reference tables.

use crate::catalog::{Catalog, Placement, PlacementRequest};
use crate::error::Result;
use crate::placement::{ShardId, ShardSet};
use crate::txn::Transaction;
use crate::wire::Oid;

/// A larger table is no extension's fixed data.
const MOST_ROWS: usize = 1_000_000;
/// The tables that belong to an extension, and that the role owns.
const MEMBERS: &str = "
    SELECT c.oid, c.oid::pg_catalog.regclass FROM pg_catalog.pg_depend JOIN pg_catalog.pg_class c ON classid = c.tableoid AND objid = c.oid
    WHERE refclassid = 'pg_catalog.pg_extension'::pg_catalog.regclass AND deptype = 'e' AND relkind = 'r' AND relpersistence = 'p'
        AND NOT relispartition AND pg_catalog.pg_has_role(relowner, 'USAGE')";

/// The requests for the extensions' local tables of which other shards have copies.
pub async fn copy_extension_tables(txn: &mut Transaction, base: &Catalog) -> Result<Vec<PlacementRequest>> {
    let (others, mut requests) = (base.shards().without(ShardId::HOME), Vec::new());
    for row in txn.rows_on(ShardId::HOME, MEMBERS).await? {
        let Some((table, name)) = row.text(0).and_then(|oid| oid.parse::<Oid>().ok()).zip(row.text(1)) else {
            continue;
        };
        let is_local = base.table(table).is_none_or(|known| known.placement == Placement::Local);
        if is_local && has_only_copies(txn, name, &others).await? {
            txn.run_on(&others, &format!("DELETE FROM ONLY {name}")).await?;
            requests.push(PlacementRequest::Reference { table });
        }
    }
    Ok(requests)
}

/// Whether the table has rows on these shards, and the home shard has each of them too.
pub async fn has_only_copies(txn: &mut Transaction, table: &str, shards: &ShardSet) -> Result<bool> {
    let digests = format!("SELECT pg_catalog.hashtextextended(pgweave.row_text(t.*), 0) FROM ONLY {table} t");
    let mut has_rows = false;
    for shard in shards.iter() {
        let sql = format!(
            "SELECT pg_catalog.cardinality(list), list FROM (SELECT ARRAY({digests} LIMIT {MOST_ROWS})) found (list)"
        );
        let rows = txn.rows_on(shard, &sql).await?;
        let found = rows.first().and_then(|row| row.text(0)?.parse::<usize>().ok().zip(row.text(1)));
        let Some((count, list)) = found.filter(|&(count, _)| count > 0) else { continue };
        let connection = txn.request(ShardId::HOME)?;
        connection
            .run_text(&format!("SELECT pg_catalog.unnest($1::pg_catalog.int8[]) EXCEPT {digests} LIMIT 1"), &[list]);
        if !connection.rows().await?.is_empty() || count == MOST_ROWS {
            return Ok(false);
        }
        has_rows = true;
    }
    Ok(has_rows)
}

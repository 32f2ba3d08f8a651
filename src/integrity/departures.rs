//! Forwarding records, which say where the rows that have changed shard went.
//!
//! The transaction that moves a row writes its record, in `pgweave.departures` on the old shard. The record is deleted
//! once every snapshot there sees that transaction.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::placement::ShardId;
use crate::sql::array_text;
use crate::statement::StatementCtx;
use crate::txn::{Transaction, VersionHold, rows_of_each};
use crate::wire::{Oid, Row};

/// What a statement that stores moved rows returns for each, for [`ForwardingRecords::add`].
pub const ARRIVAL_COLUMNS: &str = "tableoid, ctid, pg_catalog.pg_current_xact_id()";

/// The records that are still to be written, by their shard.
#[derive(Default)]
pub struct ForwardingRecords(BTreeMap<ShardId, Vec<String>>);

impl ForwardingRecords {
    /// `taken` is a row of `pgweave.take_strays` on `from`, and `stored` has its [`ARRIVAL_COLUMNS`] on `to`.
    pub fn add(&mut self, (from, taken): (ShardId, &Row), (to, stored): (ShardId, Option<&Row>)) {
        let field = |text: Option<&str>| text.map(|text| format!("\"{text}\"")).unwrap_or_default();
        let old = [0, 3, 4].map(|column| field(taken.text(column))).join(",");
        let new = [0, 1, 2].map(|column| field(stored.and_then(|row| row.text(column)))).join(",");
        self.0.entry(from).or_default().push(format!("(,,{old},{},{new})", to.0));
    }

    pub async fn write(self, txn: &mut Transaction) -> Result<()> {
        let secret = txn.cluster.secret.clone();
        for (&shard, records) in &self.0 {
            txn.request(shard)?.run_with(&secret, "SELECT pgweave.record_departures($1, $2)", &[&array_text(records)]);
        }
        txn.finish_quietly(&self.0.into_keys().collect()).await.map(drop)
    }
}

/// Whether another transaction has moved a row of `tables` off the held shards since the hold began.
pub async fn have_rows_left(ctx: &mut StatementCtx<'_>, hold: &VersionHold, tables: &[Oid]) -> Result<bool> {
    let catalog = ctx.names.catalog.clone();
    let known = tables.iter().filter_map(|&oid| catalog.table(oid)).filter(|table| !table.heirs.is_empty());
    let tables =
        [tables, &Vec::from_iter(known.flat_map(|base| catalog.descendants(base)).map(|each| each.oid))].concat();
    let oids = |shard| array_text(tables.iter().map(|&oid| catalog.shard_oid(shard, oid).to_string()));
    for shard in hold.shards().iter() {
        let sql = "SELECT WHERE pgweave.have_rows_left(pgweave.held_snapshot($1), $2)";
        ctx.txn.request(shard)?.run_text(sql, &[hold.cursor(), &oids(shard)]);
    }
    Ok(rows_of_each(ctx.txn, hold.shards()).await?.iter().any(|rows| !rows.is_empty()))
}

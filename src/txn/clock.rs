//! Gives `now()` one value in a transaction, on whichever shard it is read.

use sha2::{Digest, Sha256};

use super::transaction::Transaction;
use crate::error::Result;
use crate::sql::quote_literal;

/// Sets the local settings that pgweave's replacements for `now()` and its relatives read, so that all shards agree.
pub async fn share_clock(txn: &mut Transaction) -> Result<()> {
    let now = format!("{:.6}", jiff::Timestamp::now());
    let began = match (txn.top_level.clock.clone(), txn.first_shard().filter(|&shard| txn.joined().contains(shard))) {
        (Some(began), _) => began,
        (None, None) => now.clone(),
        (None, Some(first)) => {
            let ask =
                format!("SELECT pg_catalog.to_json(pg_catalog.now()) OPERATOR(pg_catalog.#>>) {}", quote_literal("{}"));
            let rows = txn.rows_on(first, &ask).await?;
            rows.first().and_then(|row| row.text(0)).map_or(now.clone(), String::from)
        }
    };
    txn.settings.set("pgweave.now", Some(&began), true);
    txn.settings.set("pgweave.statement_time", Some(&now), true);
    // `pgweave.signed_time` checks this.
    let signature = Sha256::digest(format!("{began} {now} {}", txn.cluster.secret.digest()));
    let signature = String::from_iter(signature.iter().map(|byte| format!("{byte:02x}")));
    txn.settings.set("pgweave.clock_signature", Some(&signature), true);
    txn.top_level.clock = Some(began);
    Ok(())
}

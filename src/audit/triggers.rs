//! Finds triggers that work on some shards and not on others: pgweave's own, and users' that have been disabled.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;

use super::shard::{AuditedShard, text};
use crate::catalog::{Catalog, Placement, RelationKind};
use crate::inspect::{Fault, FaultKind};
use crate::placement::ShardId;

/// Each enabled trigger and each index table's storage: the table's schema and name, and a description.
const WORKING: &str = r"
    SELECT nspname, relname, part FROM (
        SELECT tgrelid, format('trigger %I', tgname) FROM pg_trigger WHERE NOT tgisinternal
            AND CASE WHEN tgname ~ '^ ?pgweave_' THEN tgname ~ '^ ?pgweave_(guard|index|admit|capture)' AND tgenabled = 'A' ELSE tgenabled <> 'D' END
        UNION ALL
        SELECT tgrelid, 'a constraint''s trigger' FROM pg_trigger WHERE tgisinternal GROUP BY 1 HAVING every(tgenabled <> 'D')
        UNION ALL
        SELECT indrelid, 'the storage' FROM pg_index WHERE indrelid::regclass::text ~ '^pgweave\.index_'
    ) working (relation, part)
    JOIN pg_class c ON c.oid = relation JOIN pg_namespace s ON s.oid = relnamespace";

/// The triggers of a reference table. Every shard has the first, and the home shard has all.
const COPYING: [&str; 4] = [
    "trigger pgweave_admit",
    "trigger \" pgweave_capture_insert\"",
    "trigger \" pgweave_capture_update\"",
    "trigger \" pgweave_capture_delete\"",
];

pub async fn faults(catalog: &Catalog, shards: &[AuditedShard<'_>]) -> anyhow::Result<Vec<Fault>> {
    let found = try_join_all(shards.iter().map(|shard| shard.rows(WORKING))).await?;
    let working = Vec::from_iter(
        found.iter().map(|rows| BTreeSet::from_iter(rows.iter().map(|row| [0, 1, 2].map(|column| text(row, column))))),
    );
    let (everywhere, mut faults) = (BTreeSet::from_iter(working.iter().flatten().copied()), Vec::new());
    for (shard, own) in shards.iter().zip(&working) {
        for table in catalog.tables().filter(|table| table.placement == Placement::Reference) {
            let captures = shard.id == ShardId::HOME && table.kind == RelationKind::Table;
            let wanted = if captures { &COPYING[..] } else { &COPYING[..1] };
            if wanted.iter().any(|&trigger| !own.contains(&[&table.schema, &table.name, trigger])) {
                let problem = format!(
                    "a trigger that copies reference table {}.{} is missing or disabled",
                    table.schema, table.name
                );
                let mend = "call create_reference_table on it again, which also mends its copies";
                faults.push(Fault::new(shard.name, problem, mend).of_kind(FaultKind::Schema).about(&table.name));
            }
        }
        for [schema, name, part] in everywhere.difference(own) {
            // A reference table's triggers fire on the home shard only.
            let table = catalog.tables_and_index_tables().find(|table| table.schema == *schema && table.name == *name);
            if table.is_some_and(|table| table.placement != Placement::Reference) {
                let problem = format!("{part} of table {schema}.{name} is missing or disabled");
                let mend = format!("connect to shard {} directly, and make it as it is on the others", shard.name);
                faults.push(Fault::new(shard.name, problem, mend).of_kind(FaultKind::Schema).about(name));
            }
        }
    }
    Ok(faults)
}

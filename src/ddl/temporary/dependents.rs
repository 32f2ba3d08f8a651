//! Keeps DDL from spreading what a temporary view or default reads. Those run on the home shard, in any session.

use crate::catalog::{Catalog, CodeEffects, Placement};
use crate::error::{Result, SqlError};
use crate::placement::ShardId;
use crate::txn::Transaction;

/// Each temporary relation with a default or an unguarded query, whether it is a view, and a use of each permanent
/// relation and function that it depends on. Takes no lock on the relations.
const DEPENDENTS_SQL: &str = "
    SELECT DISTINCT c.oid::pg_catalog.regclass::pg_catalog.text, c.relkind = 'v', coalesce(
        (SELECT pg_catalog.format('SELECT FROM %s.%I', relnamespace::pg_catalog.regnamespace, relname) FROM pg_catalog.pg_class
         WHERE refclassid = tableoid AND oid = refobjid AND relpersistence <> 't'),
        (SELECT pg_catalog.format('SELECT %s.%I()', pronamespace::pg_catalog.regnamespace, proname) FROM pg_catalog.pg_proc
         WHERE refclassid = tableoid AND oid = refobjid))
    FROM pg_catalog.pg_class c, LATERAL (
        SELECT r.tableoid, r.oid FROM pg_catalog.pg_rewrite r WHERE ev_class = c.oid AND NOT EXISTS (
            SELECT FROM pg_catalog.pg_depend JOIN pg_catalog.pg_proc p ON (refclassid, refobjid) = (p.tableoid, p.oid)
            WHERE (classid, objid) = (r.tableoid, r.oid) AND proname = 'raise_error'
            AND pronamespace = 'pgweave'::pg_catalog.regnamespace)
        UNION ALL SELECT d.tableoid, d.oid FROM pg_catalog.pg_attrdef d WHERE adrelid = c.oid
    ) part (class, id) JOIN pg_catalog.pg_depend ON (classid, objid) = (class, id)
    WHERE c.relpersistence = 't'";

/// Whether the code uses a table that is not local.
pub(super) fn uses_placed(catalog: &Catalog, effects: &CodeEffects) -> bool {
    effects.tables().filter_map(|oid| catalog.table(oid)).any(|table| table.placement != Placement::Local)
}

/// Whether the code needs more than the home shard's rows. Its copy of a reference table is enough for a read.
pub(super) fn needs_other_shards(catalog: &Catalog, effects: &CodeEffects) -> bool {
    effects.tables().filter_map(|oid| catalog.table(oid)).any(|table| match table.placement {
        Placement::Local => false,
        Placement::Reference => effects.writes.contains(&table.oid),
        _ => true,
    })
}

pub async fn check_temporary_dependents(txn: &mut Transaction, base: &Catalog, new: &Catalog) -> Result<()> {
    for row in txn.rows_on(ShardId::HOME, DEPENDENTS_SQL).await?.iter() {
        let (Some(name), Some(usage)) = (row.text(0), row.text(2)) else { continue };
        let is_view = row.text(1) == Some("t");
        let reaches = if is_view { uses_placed } else { needs_other_shards };
        let (before, after) = (base.effects_of_text(usage), new.effects_of_text(usage));
        if reaches(new, &after) && !reaches(base, &before) || is_view && after.dynamic && !before.dynamic {
            let kind = if is_view { "temporary view" } else { "a default of temporary table" };
            return Err(SqlError::refusal(
                format!("{kind} {name} would see one shard only after this change"),
                "Drop it or end its session, and then run the statement again.",
            ));
        }
    }
    Ok(())
}

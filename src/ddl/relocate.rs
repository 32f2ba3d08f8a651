//! Makes the shards' rows and triggers agree with a new catalog, inside the DDL's own transaction.
//!
//! A table whose rows move is locked on every shard until that transaction commits.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::generated::install_generated;
use super::triggers::install_guards;
use crate::catalog::{
    Catalog, Changes, ColocatedBy, Difference, Placement, PlacementRequest, RelationKind, Table, TableColumn,
};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{ShardId, ShardSet};
use crate::plan::default_sql;
use crate::sql::array_text;
use crate::sql::command::Isolation;
use crate::statement::{StatementCtx, ask_on, lift_security, lock_everywhere, restore_security};
use crate::txn::{Transaction, set_triggers_off};
use crate::wire::{Arguments, Formats, Oid, Row, read_error};

/// With these settings, a row's text means the same on every shard, row security hides no row, and the capture triggers
/// of global indexes do nothing.
const RELOCATION_SETTINGS: [(&str, &str); 6] = [
    ("extra_float_digits", "3"),
    ("datestyle", "ISO, MDY"),
    ("intervalstyle", "postgres"),
    ("row_security", "off"),
    ("xmloption", "content"),
    ("pgweave.relocating", "on"),
];
const STORED_AT_ONCE: usize = 1 << 20;

pub async fn relocate_rows(ctx: &mut StatementCtx<'_>, difference: &Difference<'_>, changes: &Changes) -> Result<()> {
    let (retyped, is_staged, &Difference { old, new, .. }) = (&changes.retyped, changes.is_online, difference);
    let is_rekeyed = |table: &Arc<Table>| {
        let is_new = |table: &Table, key: &TableColumn| {
            retyped.contains(&(table.oid, key.number)) || key.hashing.is_some() && new.hashes_anew(old, key.base_type)
        };
        new.lineage(table).any(|table| table.key_columns().any(|key| is_new(table, key)))
    };
    let mut drifted = drifted_copies(ctx.txn, old, new, &changes.requests).await?;
    drifted.extend(check_new_columns(ctx.txn, old, new, changes).await?);
    let is_changed = |table: &&Arc<Table>| {
        difference.has(table.oid) && !new.is_placed_as_in(old, table)
            || is_rekeyed(table)
            || drifted.contains(&table.oid)
    };
    let changed: Vec<&Arc<Table>> =
        new.tables().filter(is_changed).filter(|table| table.placement != Placement::Undeclared).collect();
    let committed = ctx.txn.cluster.catalog();
    if ctx.txn.isolation() > Isolation::ReadCommitted
        && let Some(table) = changed.iter().find(|table| committed.table(table.oid).is_some())
    {
        let reason = format!("cannot move the rows of \"{}\" under a snapshot that may miss some", table.name);
        return Err(SqlError::refusal(reason, "Use a READ COMMITTED transaction."));
    }
    if !changed.is_empty() {
        let names: Vec<String> = changed.iter().map(|table| table.sql_name()).collect();
        let connection = ctx.txn.request(ShardId::HOME)?;
        names.iter().for_each(|name| connection.run_text("SELECT pgweave.assert_owner($1)", &[name]));
        connection.finish().await?;
        let (staying, leaving): (Vec<_>, Vec<_>) =
            changed.iter().partition(|table| is_staged && new.stays_home(old, table));
        let connection = ctx.txn.request(ShardId::HOME)?;
        for table in changed.iter().filter(|table| table.distribution().is_some()) {
            let (name, keys) = (table.sql_name(), array_text(table.key_columns().map(|column| &column.name)));
            connection.run_text("SELECT pgweave.assert_placeable($1, $2)", &[&name, &keys]);
            // Check now: the online move would find this only after the new placement had been committed.
            if is_staged && new.stays_home(old, table) {
                connection.run_text("SELECT pgweave.assert_generated($1, NULL)", &[&name]);
            }
        }
        connection.finish().await.map_err(|error| error.without(b'W'))?;
        for (tables, mode) in [(&leaving, "ACCESS EXCLUSIVE"), (&staying, "EXCLUSIVE")] {
            if !tables.is_empty() {
                lock_everywhere(ctx, tables, mode).await?;
            }
        }
        let forced =
            lift_security(ctx, &Vec::from_iter(leaving.iter().flat_map(|table| new.lineage(table)).cloned())).await?;
        let mut moving = Vec::new();
        for table in leaving.iter().filter(|table| table.kind == RelationKind::Table) {
            let holders = match drifted.contains(&table.oid) {
                true => ShardSet::one(ShardId::HOME),
                false => shards_with_rows(ctx.txn, table, &new.shards()).await?,
            };
            moving.extend((!holders.is_empty()).then_some((*table, holders)));
        }
        moving.sort_by_key(|(table, _)| new.depth(table));
        if let Some((table, _)) = moving.first().filter(|(table, _)| committed.table(table.oid).is_some()) {
            let name = &table.name;
            ctx.out
                .report(&format!("table \"{name}\" is locked until its rows have moved and this transaction ends"))
                .await;
        }
        move_rows(ctx, old, new, &moving).await?;
        restore_security(ctx.txn, &forced).await?;
    }
    install_guards(ctx.txn, difference, changes, &changed).await?;
    install_generated(ctx.txn, difference).await
}

pub async fn shards_with_rows(txn: &mut Transaction, table: &Table, shards: &ShardSet) -> Result<ShardSet> {
    let saved = txn.settings.clone();
    txn.settings.set("row_security", Some("off"), true);
    let replies = txn.run_on(shards, &format!("SELECT FROM ONLY {} LIMIT 1", table.sql_name())).await?;
    txn.settings = saved;
    Ok(shards
        .iter()
        .zip(replies)
        .filter(|(_, replies)| replies.iter().any(|reply| !reply.rows.is_empty()))
        .map(|(shard, _)| shard)
        .collect())
}

/// `tables` has each table with the shards that hold its rows, parents before their child tables. Rows are deleted only
/// after all are copied, because a child row's destination is computed from the parent row on its shard.
pub async fn move_rows(
    ctx: &mut StatementCtx<'_>,
    old: &Catalog,
    new: &Catalog,
    tables: &[(&Arc<Table>, ShardSet)],
) -> Result<()> {
    if tables.is_empty() {
        return Ok(());
    }
    let (saved, shards) = (ctx.txn.settings.clone(), new.shards());
    RELOCATION_SETTINGS.into_iter().for_each(|(name, value)| ctx.txn.settings.set(name, Some(value), true));
    set_triggers_off(ctx.txn, &shards, true).await?;
    let mut counts = Vec::new();
    for (table, holders) in tables {
        let was_copied = old.table(table.oid).is_some_and(|was| was.placement == Placement::Reference);
        if new.placement_parent(table).is_some() {
            counts.push((
                table,
                count_rows(ctx.txn, table, &if was_copied { ShardSet::one(ShardId::HOME) } else { holders.clone() })
                    .await?,
            ));
        }
        match (was_copied, table.placement == Placement::Reference) {
            // A reference table that stays one: new shards lack its rows, and drifted copies have wrong ones.
            (true, true) => {
                let lacking = shards.iter().filter(|&shard| !holders.contains(shard)).collect();
                ctx.txn.run_on(&lacking, &format!("DELETE FROM ONLY {}", table.sql_name())).await?;
                broadcast_rows(ctx, table, &lacking).await?
            }
            (true, false) => {}
            (false, is_copied) if is_copied || !is_beside_parent(old, new, table) => {
                for from in holders.without(ShardId::HOME).iter() {
                    copy_rows(ctx, table, from, ShardId::HOME, "true").await?;
                    ctx.txn.rows_on(from, &format!("DELETE FROM ONLY {}", table.sql_name())).await?;
                }
                broadcast_rows(ctx, table, &shards.without(ShardId::HOME)).await?;
            }
            (false, _) => {
                for (from, to) in
                    Vec::from_iter(holders.iter().flat_map(|from| shards.iter().map(move |to| (from, to))))
                {
                    if from != to {
                        copy_rows(ctx, table, from, to, &new.belongs_sql(table, "t", to)).await?;
                    }
                }
            }
        }
    }
    for (table, _) in tables {
        for shard in shards.iter() {
            let belongs = new.belongs_sql(table, "t", shard);
            ctx.txn.request(shard)?.query(&format!("DELETE FROM ONLY {} t WHERE NOT {belongs}", table.sql_name()));
        }
        ctx.txn.finish_all(&shards).await?;
    }
    for (table, before) in counts {
        if count_rows(ctx.txn, table, &shards).await? != before {
            return Err(orphans(new, table));
        }
    }
    set_triggers_off(ctx.txn, &shards, false).await?;
    ctx.txn.settings = saved;
    Ok(())
}

async fn broadcast_rows(ctx: &mut StatementCtx<'_>, table: &Table, shards: &ShardSet) -> Result<()> {
    for to in shards.iter() {
        copy_rows(ctx, table, ShardId::HOME, to, "true").await?;
    }
    Ok(())
}

async fn count_rows(txn: &mut Transaction, table: &Table, shards: &ShardSet) -> Result<u64> {
    let replies = txn.run_on(shards, &format!("SELECT pg_catalog.count(*) FROM ONLY {}", table.sql_name())).await?;
    Ok(replies.iter().flatten().flat_map(|reply| &reply.rows).filter_map(|row| row.text(0)?.parse::<u64>().ok()).sum())
}

async fn copy_rows(
    ctx: &mut StatementCtx<'_>,
    table: &Table,
    from: ShardId,
    to: ShardId,
    condition: &str,
) -> Result<()> {
    let name = table.sql_name();
    let listed =
        ask_on(ctx, from, "SELECT pgweave.check_names($1)", &[], &Arguments::text(&[&name]), &Formats::Text).await?;
    let checks = listed.first().and_then(|row| row.text(0)).unwrap_or_default();
    ctx.txn.request(from)?.query(&format!("SELECT pg_catalog.concat(t.*) FROM ONLY {name} t WHERE {condition}"));
    let (mut rows, mut bytes) = (Vec::new(), 0);
    loop {
        let frame = ctx.txn.connection(from)?.next().await?;
        let is_done = frame.kind() == b'Z';
        match frame.kind() {
            b'D' => {
                bytes += frame.bytes().len();
                rows.push(Row(frame));
            }
            b'E' => return Err(read_error(&frame).without(b'P')),
            _ => {}
        }
        if bytes > STORED_AT_ONCE || is_done && bytes > 0 {
            let contents = array_text(rows.iter().filter_map(|row| row.text(0)));
            (rows, bytes) = (Vec::new(), 0);
            ctx.txn.request(to)?.run_text("SELECT FROM pgweave.store_rows($1, $2, $3)", &[&name, checks, &contents]);
            ctx.txn.finish_quietly(&ShardSet::one(to)).await.map_err(|error| error.without(b'W'))?;
        }
        if is_done {
            return Ok(());
        }
    }
}

/// The reference tables to copy again. Calling `create_reference_table` on one repairs its copies, if they differ.
async fn drifted_copies(
    txn: &mut Transaction,
    old: &Catalog,
    new: &Catalog,
    requests: &[PlacementRequest],
) -> Result<BTreeSet<Oid>> {
    let mut drifted = BTreeSet::new();
    for request in requests {
        if let PlacementRequest::Reference { table } = *request
            && old.table(table).is_some_and(|was| was.placement == Placement::Reference)
            && let Some(table) = new.table(table)
            && copies_differ(txn, new, table).await?
        {
            drifted.extend(new.tree(table).iter().map(|each| each.oid));
        }
    }
    Ok(drifted)
}

async fn copies_differ(txn: &mut Transaction, catalog: &Catalog, table: &Table) -> Result<bool> {
    let sum = format!(
        "SELECT pg_catalog.sum(pg_catalog.hashtextextended(pgweave.row_text(t.*), 0)) FROM {} t",
        table.sql_name()
    );
    let replies = txn.run_on(&catalog.shards(), &sum).await?;
    let sums = replies.iter().flatten().flat_map(|reply| &reply.rows).map(|row| row.value(0));
    Ok(BTreeSet::from_iter(sums).len() > 1)
}

/// Each shard fills a new or retyped column separately. Refuses if a distributed table's values need the home shard.
/// Returns the reference tables whose copies have ended up different.
async fn check_new_columns(txn: &mut Transaction, old: &Catalog, new: &Catalog, changes: &Changes) -> Result<Vec<Oid>> {
    let (retyped, mut drifted) = (BTreeSet::from_iter(changes.retyped.iter().map(|(table, _)| *table)), Vec::new());
    let hint = "Add the column without a default. Then set the default, and fill the column with UPDATE.";
    for (table, was) in new.tables().filter_map(|table| Some((table, old.table(table.oid)?))).filter(|(table, was)| {
        !std::ptr::eq(&table.columns, &was.columns) && table.columns != was.columns || retyped.contains(&table.oid)
    }) {
        let mut added =
            table.columns.iter().filter(|column| was.columns.iter().all(|known| known.number != column.number));
        let from_home = added.find(|column| {
            !changes.numbered.contains(&column.name)
                && default_sql(new, table, column).map_or(true, |default| default.is_some_and(|(_, home)| home))
        });
        match (&was.placement, from_home) {
            (Placement::Distributed(_), Some(column))
                if table.kind == RelationKind::Table
                    && !shards_with_rows(txn, table, &new.shards()).await?.is_empty() =>
            {
                let reason = format!(
                    "each shard would fill column \"{}\" from its own copy of a sequence or table",
                    column.name
                );
                return Err(SqlError::refusal(reason, hint));
            }
            (Placement::Reference, _) if copies_differ(txn, new, table).await? => {
                // Each shard has checked the rows that refer to such a column against its own values.
                let is_retyped = |name: &String| {
                    table.column(name).is_some_and(|it| changes.retyped.contains(&(table.oid, it.number)))
                };
                let mut links =
                    new.tables().flat_map(|each| &each.foreign_keys).filter(|link| link.target == table.oid);
                if links.any(|link| link.target_columns.iter().any(is_retyped)) {
                    let reason = format!("the copies of reference table \"{}\" would get different keys", table.name);
                    return Err(SqlError::refusal(reason, "Drop the foreign keys to the column first."));
                }
                drifted.push(table.oid);
            }
            _ => {}
        }
    }
    Ok(drifted)
}

/// Whether each row is already on the same shard as its ancestors. True for a table without a parent.
fn is_beside_parent(old: &Catalog, new: &Catalog, table: &Table) -> bool {
    let Some((parent, _)) = new.placement_parent(table) else { return true };
    let is_at_home = |table: &Table| {
        old.table(table.oid).is_none_or(|was| matches!(was.placement, Placement::Local | Placement::Reference))
    };
    let numbers = |table: &Table| Vec::from_iter(table.key_columns().map(|column| column.number));
    let followed = old.table(table.oid).is_some_and(|was| {
        old.placement_parent(was).is_some_and(|(its, _)| its.oid == parent.oid) && numbers(was) == numbers(table)
    });
    (followed || is_at_home(table) && is_at_home(parent)) && is_beside_parent(old, new, parent)
}

fn orphans(catalog: &Catalog, table: &Table) -> SqlError {
    let link = table
        .foreign_keys
        .iter()
        .find(|link| catalog.colocated_by(table, link) == Some(ColocatedBy::Parent))
        .map_or("", |link| &link.name);
    let message = format!("insert or update on table \"{}\" violates foreign key constraint \"{link}\"", table.name);
    SqlError::new(SqlState::FOREIGN_KEY_VIOLATION, message)
        .detail("Some of its rows refer to no row, and so have no shard.")
        .hint("Delete them, or set the reference to NULL.")
        .with(b't', &table.name)
        .with(b'n', link)
}

//! Fills a new column of a distributed table from a sequence.
//!
//! `ADD COLUMN` has had each shard draw from its own copy of the sequence. So the other shards fill the column again, one
//! after the other, and each starts where the one before has stopped. The home shard's sequence stays locked meanwhile.

use std::collections::BTreeSet;

use super::relocate::shards_with_rows;
use crate::catalog::{Catalog, Placement, Table};
use crate::error::{Result, SqlError};
use crate::placement::{ShardId, ShardSet};
use crate::sql::alter::{Action, AlterTable};
use crate::sql::{Tokens, quote_literal};
use crate::statement::{StatementCtx, lift_security, restore_security, run_own_ddl};
use crate::txn::Transaction;

/// For each column of table `$1` after number `$2` that has a default: its name, that default, and the action of
/// `ALTER TABLE` that evaluates it for every row.
const NEW_DEFAULTS: &str = "
    SELECT attname, expression, pg_catalog.format('ALTER %I TYPE %s %s USING %s', attname, pg_catalog.format_type(atttypid, atttypmod),
        'COLLATE ' OPERATOR(pg_catalog.||) nullif(attcollation, 0)::pg_catalog.regcollation::pg_catalog.text, expression)
    FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_type t ON t.oid = atttypid
    LEFT JOIN pg_catalog.pg_attrdef ON (adrelid, adnum) = (attrelid, attnum), LATERAL (SELECT CASE
        WHEN attidentity <> '' THEN pg_catalog.format('pg_catalog.nextval(%L)', pg_catalog.pg_get_serial_sequence(attrelid::pg_catalog.regclass::pg_catalog.text, attname))
        WHEN attgenerated = '' THEN pg_catalog.pg_get_expr(coalesce(adbin, typdefaultbin), 0) END) e (expression)
    WHERE attrelid = $1::pg_catalog.oid AND attnum > $2::pg_catalog.int2 AND expression IS NOT NULL ORDER BY attnum";

/// The default that has filled a column is read back afterwards, so the statement must not replace it.
pub fn check_numbering(catalog: &Catalog, table: &Table, tokens: Tokens, alter: &AlterTable) -> Result<()> {
    let is_new = |action: &Action| matches!(action, Action::ChangeDefault(name) if table.column(name).is_none());
    if table.distribution().is_none() || !alter.actions.iter().any(|(action, _)| is_new(action)) {
        return Ok(());
    }
    if alter.has_serial || !catalog.effects_of_text(tokens.source(tokens.all())).sequences.names.is_empty() {
        let reason = "one ALTER TABLE cannot use a sequence, add a column and change that column's default";
        return Err(SqlError::refusal(reason, "Change the default in a statement of its own."));
    }
    Ok(())
}

/// Call after the `ALTER TABLE`, and before the schema is read back. Returns the names of the columns that it has filled.
pub async fn number_new_columns(ctx: &mut StatementCtx<'_>, catalog: &Catalog, table: &Table) -> Result<Vec<String>> {
    let last = table.columns.last().map_or(0, |column| column.number).to_string();
    let connection = ctx.txn.request(ShardId::HOME)?;
    connection.run_text(NEW_DEFAULTS, &[&table.oid.to_string(), &last]);
    let (mut columns, mut actions, mut sequences) = (Vec::new(), Vec::new(), BTreeSet::new());
    for row in connection.rows().await? {
        let effects = catalog.effects_of_text(row.text(1).unwrap_or_default());
        let is_whole = |oid| catalog.table(oid).is_some_and(|read| read.placement == Placement::Reference);
        if !effects.sequences.names.is_empty() && !effects.sequences.any && effects.tables().all(is_whole) {
            columns.extend(row.text(0).map(String::from));
            actions.extend(row.text(2).map(String::from));
            sequences.extend(effects.sequences.names);
        }
    }
    let (Some(table), false) = (catalog.table(table.oid), actions.is_empty()) else { return Ok(columns) };
    let tree = Vec::from_iter(catalog.descendants(table).into_iter().cloned());
    if let Some(heir) = tree.iter().find(|heir| columns.iter().any(|name| heir.column(name).is_some())) {
        let reason =
            format!("cannot fill a new column from a sequence, since \"{}\" has that column already", heir.name);
        return Err(SqlError::refusal(
            reason,
            "Add the column without a default, set the default, and then UPDATE it.",
        ));
    }
    let (forced, mut others) = (lift_security(ctx, &tree).await?, ShardSet::default());
    for leaf in &tree {
        others.union_with(&shards_with_rows(ctx.txn, leaf, &catalog.shards().without(ShardId::HOME)).await?);
    }
    restore_security(ctx.txn, &forced).await?;
    let mut names = Vec::new();
    for sequence in sequences.iter().filter(|_| !others.is_empty()) {
        names.push(lock_sequence(ctx.txn, sequence).await?);
    }
    let refill = format!("ALTER TABLE {} {}", table.sql_name(), actions.join(", "));
    for shard in others.iter() {
        copy_sequences(ctx.txn, &names, ShardId::HOME, shard).await?;
        run_own_ddl(ctx.txn, &ShardSet::one(shard), &refill).await?;
        copy_sequences(ctx.txn, &names, shard, ShardId::HOME).await?;
    }
    Ok(columns)
}

/// Keeps other sessions from drawing values until the transaction ends. Returns the sequence's name as SQL.
async fn lock_sequence(txn: &mut Transaction, name: &str) -> Result<String> {
    let sql = format!(
        "SELECT seqrelid::pg_catalog.regclass, seqincrement FROM pg_catalog.pg_sequence WHERE seqrelid = {}::pg_catalog.regclass",
        quote_literal(name)
    );
    let rows = txn.rows_on(ShardId::HOME, &sql).await?;
    let found = rows.first().and_then(|row| row.text(0).zip(row.text(1)));
    let (name, increment) = found.ok_or_else(|| SqlError::internal("a sequence is unknown"))?;
    let unchanged = format!("ALTER SEQUENCE {name} INCREMENT BY {increment}");
    run_own_ddl(txn, &ShardSet::one(ShardId::HOME), &unchanged).await.map(|()| name.into())
}

async fn copy_sequences(txn: &mut Transaction, names: &[String], from: ShardId, to: ShardId) -> Result<()> {
    for name in names {
        let rows = txn.rows_on(from, &format!("SELECT last_value, is_called FROM {name}")).await?;
        let [value, is_called] = [0, 1].map(|column| rows.first().and_then(|row| row.text(column)).unwrap_or_default());
        let connection = txn.request(to)?;
        connection.run_text("SELECT pg_catalog.setval($1, $2, $3)", &[name, value, is_called]);
        connection.finish().await?;
    }
    Ok(())
}

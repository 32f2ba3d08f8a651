//! Fills a new or converted column of a distributed table from a sequence.
//!
//! `ADD COLUMN` has had each shard draw from its own copy of the sequence. So the other shards fill the column again, one
//! after the other, and each starts where the one before has stopped. The home shard's sequence stays locked meanwhile.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::everywhere::relay_everywhere;
use super::lift_rules::restore_rules_before;
use super::relocate::shards_with_rows;
use crate::catalog::{Catalog, Placement, Table};
use crate::error::{Result, SqlError, SqlState};
use crate::exec::Outcome;
use crate::placement::{ShardId, ShardSet};
use crate::sql::alter::{Action, AlterTable};
use crate::sql::{Tokens, quote_literal};
use crate::statement::{
    Request, Statement, StatementCtx, lift_security, mute_duplicate_triggers, restore_security, run_own_ddl,
};
use crate::txn::{Transaction, set_triggers_off};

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

/// The default that has filled a new column is read back afterwards. So a statement that also replaces that default runs as
/// these two.
pub fn split_off_defaults(table: &Table, tokens: Tokens, alter: &AlterTable) -> Option<(String, String)> {
    let may_be_new = |name: &str| table.column(name).is_none() || alter.has(&Action::DropColumn);
    let is_later = |action: &Action| matches!(action, Action::SetDefault(name) if may_be_new(name));
    table.distribution().filter(|_| alter.has(&Action::AddColumn))?;
    alter.with_actions(tokens, |action| !is_later(action)).zip(alter.with_actions(tokens, is_later))
}

/// Runs an `ALTER TABLE` whose `USING` draws from these sequences.
pub async fn alter_in_turn(
    ctx: &mut StatementCtx<'_>,
    catalog: &Catalog,
    statement: &Arc<Statement>,
    sequences: &BTreeSet<String>,
    request: Request<'_>,
) -> Result<Outcome> {
    let names = lock_sequences(ctx.txn, sequences).await?;
    restore_rules_before(ctx.txn, catalog, &statement.sql.text).await?;
    let muted = mute_duplicate_triggers(ctx, &catalog.shards()).await?;
    let outcome = relay_everywhere(ctx, &ShardSet::one(ShardId::HOME), statement, request).await?;
    for shard in catalog.shards().without(ShardId::HOME).iter() {
        copy_sequences(ctx.txn, &names, ShardId::HOME, shard).await?;
        ctx.txn.request(shard)?.query(&statement.sql.text);
        ctx.txn.finish_quietly(&ShardSet::one(shard)).await?;
        copy_sequences(ctx.txn, &names, shard, ShardId::HOME).await?;
    }
    set_triggers_off(ctx.txn, &muted, false).await.map(|()| outcome)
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
    if others.is_empty() {
        return Ok(columns);
    }
    let names = lock_sequences(ctx.txn, &sequences).await?;
    let refill = format!("ALTER TABLE {} {}", table.sql_name(), actions.join(", "));
    for shard in others.iter() {
        copy_sequences(ctx.txn, &names, ShardId::HOME, shard).await?;
        run_own_ddl(ctx.txn, &ShardSet::one(shard), &refill).await?;
        copy_sequences(ctx.txn, &names, shard, ShardId::HOME).await?;
    }
    Ok(columns)
}

/// Keeps other sessions from drawing values until the transaction ends. Returns the sequences' names as SQL.
async fn lock_sequences(txn: &mut Transaction, sequences: &BTreeSet<String>) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for sequence in sequences {
        names.push(lock_sequence(txn, sequence).await.map_err(
            |error| match error.is(&SqlState::INSUFFICIENT_PRIVILEGE) {
                true => SqlError::refusal(
                    format!(
                        "only the owner of sequence {sequence} can number a distributed table's rows in ALTER TABLE"
                    ),
                    "Add or convert the column plainly, and then fill it with UPDATE.",
                ),
                false => error,
            },
        )?);
    }
    Ok(names)
}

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

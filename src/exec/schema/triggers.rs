//! pgweave's own triggers: the guards of distributed tables, and those that keep a reference table's copies equal.

use std::sync::Arc;

use crate::backend::Connection;
use crate::catalog::{Catalog, Guard, Placement, RelationKind, Table};
use crate::error::Result;
use crate::exec::Executor;
use crate::placement::{ShardId, ShardSet};
use crate::sql::quote_name;

impl Executor {
    /// `replaced` are the tables whose placement has changed.
    pub async fn install_triggers(&mut self, old: &Catalog, new: &Catalog, replaced: &[&Arc<Table>]) -> Result<()> {
        let (at_risk, secret) = (new.tables_at_risk(), self.txn.cluster.secret.clone());
        for table in new.tables().filter(|table| table.kind == RelationKind::Table) {
            let was = old.table(table.oid);
            let wanted = match table.distribution() {
                None => Guard::None,
                Some(_) if at_risk.contains(&table.oid) => Guard::Rows,
                Some(_) => table.guard.max(Guard::Keys),
            };
            let outdated = replaced.iter().any(|other| other.oid == table.oid)
                || was.is_some_and(|was| !was.routes_like(table) || was.parent != table.parent);
            let is_copied = [Some(table), was].into_iter().flatten().any(|each| each.placement == Placement::Reference);
            for shard in new.shards().iter() {
                let connection = self.txn.request(shard)?;
                if wanted != table.guard || outdated && wanted != Guard::None {
                    set_guard(connection, &secret, table, shard, wanted, true);
                }
                if is_copied {
                    set_reference(connection, &secret, table, shard);
                }
            }
        }
        self.txn.finish_quietly(&new.shards()).await.map(drop)
    }

    /// Postgres will not alter or drop a column that a trigger names. The end of the DDL puts the guards back.
    pub async fn lift_guards(&mut self, catalog: &Catalog, table: &Table) -> Result<()> {
        let (leaves, secret) = (catalog.distributed_leaves([table.oid]), self.txn.cluster.secret.clone());
        for shard in catalog.shards().iter().filter(|_| !leaves.is_empty()) {
            let connection = self.txn.request(shard)?;
            connection.run_text("SELECT pgweave.assert_owner($1)", &[&table.sql_name()]);
            for leaf in leaves.iter().filter_map(|&oid| catalog.table(oid)) {
                set_guard(connection, &secret, leaf, shard, Guard::None, true);
            }
            self.txn.finish_quietly(&ShardSet::one(shard)).await?;
        }
        Ok(())
    }

    /// Dynamic SQL and DO blocks can write tables that no function names.
    pub async fn guard_every_row(&mut self, shard: ShardId, tables: &[&Arc<Table>]) -> Result<()> {
        self.txn.join(shard).await?;
        let (secret, connection) = (self.txn.cluster.secret.clone(), self.txn.request(shard)?);
        tables.iter().for_each(|table| set_guard(connection, &secret, table, shard, Guard::Rows, false));
        self.txn.finish_quietly(&ShardSet::one(shard)).await.map(drop)
    }
}

fn set_guard(connection: &mut Connection, secret: &str, table: &Table, shard: ShardId, guard: Guard, replace: bool) {
    let belongs = if guard == Guard::None { String::new() } else { table.belongs_sql(shard, "NEW.") };
    let keys = table.key_columns().filter(|_| guard == Guard::Keys).map(|column| quote_name(&column.name));
    connection.run_text(
        "SELECT pgweave.set_guard($1, $2, nullif($3, ''), $4, $5)",
        &[secret, &table.sql_name(), &belongs, &Vec::from_iter(keys).join(", "), &replace.to_string()],
    );
}

fn set_reference(connection: &mut Connection, secret: &str, table: &Table, shard: ShardId) {
    let is_reference = table.placement == Placement::Reference;
    let fires = |enabled| enabled && (!is_reference || shard == ShardId::HOME);
    let firing: serde_json::Map<_, _> =
        table.triggers.iter().map(|trigger| (trigger.name.clone(), fires(trigger.enabled).into())).collect();
    connection.run_text(
        "SELECT pgweave.set_reference($1, $2, $3, $4)",
        &[secret, &table.sql_name(), &is_reference.to_string(), &serde_json::Value::from(firing).to_string()],
    );
}

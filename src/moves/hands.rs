//! Runs a move's SQL with the rights of each table's owner, through a function that lasts for one transaction.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::mover::Mover;
use crate::backend::Credential;
use crate::catalog::{Catalog, Table};
use crate::error::Result;
use crate::index::{STYLES, hand_over_sql};
use crate::placement::{ShardId, ShardSet};
use crate::sql::{ShardSql, quote_literal};
use crate::txn::{rows_of_each, run_as_own};
use crate::wire::{Arguments, Formats, Row, text_array};

/// A function that runs any query, and the token that opens it.
#[derive(Clone)]
pub struct Hand {
    pub shard: ShardId,
    function: String,
    token: Credential,
}

/// Those of one shard.
pub struct Hands {
    /// With pgweave's own rights, for its own tables.
    pub own: Hand,
    by_owner: BTreeMap<String, Hand>,
    /// They force row security on their owner, except in this transaction.
    lifted: Vec<String>,
}

impl Hands {
    /// The table must be one that they were made for.
    pub fn of(&self, table: &Table) -> &Hand {
        if table.is_index_table() { &self.own } else { &self.by_owner[&table.owner] }
    }
}

/// Reading all of its rows locks it, or one of its parents.
pub fn is_forced(catalog: &Catalog, table: &Arc<Table>) -> bool {
    catalog.lineage(table).any(|table| table.row_security && table.forces_security)
}

impl Mover {
    pub fn own_hand(&self, shard: ShardId) -> Hand {
        Hand { shard, function: "pgweave.haul".into(), token: self.cluster.secret.clone() }
    }

    /// Joins the shard. [`Self::hide_hands`] must come before the commit.
    pub async fn make_hands(&mut self, catalog: &Catalog, shard: ShardId, tables: &[&Arc<Table>]) -> Result<Hands> {
        let mut hands = Hands { own: self.own_hand(shard), by_owner: BTreeMap::new(), lifted: Vec::new() };
        let mut sql = String::new();
        for table in tables.iter().filter(|table| !table.is_index_table()) {
            let forced = catalog.lineage(table).filter(|table| table.row_security && table.forces_security);
            hands.lifted.extend(forced.map(|table| table.sql_name()));
            hands.by_owner.entry(table.owner.clone()).or_insert_with(|| {
                let (function, token) = (format!("pgweave.haul_{:x}", rand::random::<u64>()), Credential::random());
                let digest = token.digest();
                let body = format!(
                    "BEGIN IF pg_catalog.encode(pg_catalog.sha256(pg_catalog.point_send($1)), 'hex') = '{digest}' \
                     THEN RETURN QUERY EXECUTE $2 USING $3, $4; END IF; END"
                );
                sql += &format!(
                    "CREATE FUNCTION {function}(point, text, text, text[]) RETURNS SETOF record LANGUAGE plpgsql SECURITY DEFINER \
                     SET search_path = pg_catalog, \"$user\", public, pg_temp SET row_security = off SET xmloption = content \
                     SET jit = off SET enable_seqscan = off {STYLES} AS {}; \
                     GRANT EXECUTE ON FUNCTION {function} TO PUBLIC; {}",
                    quote_literal(&body),
                    hand_over_sql(&format!("{function}(point, text, text, text[])"), &table.owner)
                );
                Hand { shard, function, token }
            });
        }
        sql.extend(hands.lifted.iter().map(|name| format!("ALTER TABLE ONLY {name} NO FORCE ROW LEVEL SECURITY;")));
        self.run_as_own(shard, &sql).await.map(|()| hands)
    }

    pub async fn hide_hands(&mut self, hands: &Hands) -> Result<()> {
        let dropped = hands.by_owner.values().map(|hand| format!("DROP FUNCTION {};", hand.function));
        let forced = hands.lifted.iter().map(|name| format!("ALTER TABLE ONLY {name} FORCE ROW LEVEL SECURITY;"));
        self.run_as_own(hands.own.shard, &String::from_iter(dropped.chain(forced))).await
    }

    pub async fn run_as_own(&mut self, shard: ShardId, sql: &str) -> Result<()> {
        self.join(shard).await?;
        run_as_own(&mut self.session.txn, &ShardSet::one(shard), &|_| sql.into()).await
    }

    /// Queues a query that has `first` as `$1`, `rest` as `$2`, and `width` columns of text.
    pub fn queue(&mut self, hand: &Hand, sql: &str, first: &str, rest: Bytes, width: usize) -> Result<()> {
        let columns = Vec::from_iter((0..width).map(|at| format!("c{at} pg_catalog.text"))).join(", ");
        let call =
            ShardSql::once(format!("SELECT * FROM {}($1, $2, $3, $4) AS ({columns})", hand.function), Vec::new());
        let values = [hand.token.bytes(), sql.to_owned().into(), first.to_owned().into(), rest].map(Some).into();
        let connection = self.session.txn.request(hand.shard)?;
        connection.run_for(&call, &Arguments { formats: Formats::Binary, values }, &Formats::Binary);
        Ok(())
    }

    pub async fn haul(&mut self, hand: &Hand, sql: &str, first: &str, rest: &[&str], width: usize) -> Result<Vec<Row>> {
        self.queue(hand, sql, first, text_array(rest.iter().copied().map(Some)), width)?;
        Ok(rows_of_each(&mut self.session.txn, &ShardSet::one(hand.shard)).await?.into_iter().flatten().collect())
    }

    /// The values of a query of one column, but for its NULLs.
    pub async fn texts(&mut self, hand: &Hand, sql: &str, first: &str, rest: &[&str]) -> Result<Vec<String>> {
        Ok(self.haul(hand, sql, first, rest, 1).await?.iter().filter_map(|row| row.text(0).map(String::from)).collect())
    }

    pub async fn number(&mut self, hand: &Hand, sql: &str, first: &str) -> Result<u64> {
        Ok(self.haul(hand, sql, first, &[], 1).await?.first().map_or(0, |row| number(row, 0)))
    }

    /// The bytes of a table or its partitions on the shard, with their dead rows, and without what lies out of line.
    pub async fn heap_size(&mut self, shard: ShardId, table: &Table) -> Result<u64> {
        let sql = "SELECT coalesce(sum(pg_relation_size(relid)), pg_relation_size($1::regclass))::text FROM pg_partition_tree($1::regclass)";
        self.join(shard).await?;
        self.number(&self.own_hand(shard), sql, &table.sql_name()).await
    }
}

pub fn number(row: &Row, column: usize) -> u64 {
    row.text(column).and_then(|text| text.parse().ok()).unwrap_or(0)
}

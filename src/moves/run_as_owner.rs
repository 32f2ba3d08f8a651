//! Runs a move's SQL with the rights of each table's owner, through a `SECURITY DEFINER` function that is created and
//! dropped within one transaction.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::worker::MoveWorker;
use crate::backend::Credential;
use crate::catalog::{Catalog, Table};
use crate::error::Result;
use crate::index::{TEXT_FORMAT_CLAUSES, hand_over_sql};
use crate::placement::{ShardId, ShardSet};
use crate::sql::{ShardSql, quote_literal};
use crate::txn::{rows_of_each, run_as_own};
use crate::wire::{Arguments, Formats, Row, text_array};

/// A function on a shard that runs any query, and the token that authorizes a call.
#[derive(Clone)]
pub struct QueryRunner {
    pub shard: ShardId,
    function: String,
    token: Credential,
}

/// One shard's runners, for each table owner.
pub struct OwnerRunners {
    /// Has the rights of pgweave's own login, for the tables in schema `pgweave`.
    pub own: QueryRunner,
    by_owner: BTreeMap<String, QueryRunner>,
    /// Tables whose `FORCE ROW LEVEL SECURITY` is switched off in this transaction.
    lifted: Vec<String>,
}

impl OwnerRunners {
    /// `table` must be among those given to [`MoveWorker::create_runners`].
    pub fn of(&self, table: &Table) -> &QueryRunner {
        if table.is_index_table() { &self.own } else { &self.by_owner[&table.owner] }
    }
}

/// Whether the table or one of its parents forces row security. Reading all rows then needs an `ALTER TABLE`, which
/// locks that table.
pub fn forces_row_security(catalog: &Catalog, table: &Arc<Table>) -> bool {
    catalog.lineage(table).any(|table| table.row_security && table.forces_security)
}

impl MoveWorker {
    pub fn proxy_runner(&self, shard: ShardId) -> QueryRunner {
        QueryRunner { shard, function: "pgweave.haul".into(), token: self.cluster.secret.clone() }
    }

    /// Joins the shard to the transaction. Call [`Self::drop_runners`] before committing.
    pub async fn create_runners(
        &mut self,
        catalog: &Catalog,
        shard: ShardId,
        tables: &[&Arc<Table>],
    ) -> Result<OwnerRunners> {
        let mut runners = OwnerRunners { own: self.proxy_runner(shard), by_owner: BTreeMap::new(), lifted: Vec::new() };
        let mut sql = String::new();
        for table in tables.iter().filter(|table| !table.is_index_table()) {
            let forced = catalog.lineage(table).filter(|table| table.row_security && table.forces_security);
            runners.lifted.extend(forced.map(|table| table.sql_name()));
            runners.by_owner.entry(table.owner.clone()).or_insert_with(|| {
                let (function, token) = (format!("pgweave.haul_{:x}", rand::random::<u64>()), Credential::random());
                let digest = token.digest();
                let body = format!(
                    "BEGIN IF pg_catalog.encode(pg_catalog.sha256(pg_catalog.point_send($1)), 'hex') = '{digest}' \
                     THEN RETURN QUERY EXECUTE $2 USING $3, $4; END IF; END"
                );
                sql += &format!(
                    "CREATE FUNCTION {function}(point, text, text, text[]) RETURNS SETOF record LANGUAGE plpgsql SECURITY DEFINER \
                     SET search_path = pg_catalog, \"$user\", public, pg_temp SET row_security = off SET xmloption = content \
                     SET jit = off SET enable_seqscan = off {TEXT_FORMAT_CLAUSES} AS {}; \
                     GRANT EXECUTE ON FUNCTION {function} TO PUBLIC; {}",
                    quote_literal(&body),
                    hand_over_sql(&format!("{function}(point, text, text, text[])"), &table.owner)
                );
                QueryRunner { shard, function, token }
            });
        }
        sql.extend(runners.lifted.iter().map(|name| format!("ALTER TABLE ONLY {name} NO FORCE ROW LEVEL SECURITY;")));
        self.run_as_own(shard, &sql).await.map(|()| runners)
    }

    pub async fn drop_runners(&mut self, runners: &OwnerRunners) -> Result<()> {
        let dropped = runners.by_owner.values().map(|runner| format!("DROP FUNCTION {};", runner.function));
        let forced = runners.lifted.iter().map(|name| format!("ALTER TABLE ONLY {name} FORCE ROW LEVEL SECURITY;"));
        self.run_as_own(runners.own.shard, &String::from_iter(dropped.chain(forced))).await
    }

    pub async fn run_as_own(&mut self, shard: ShardId, sql: &str) -> Result<()> {
        self.join(shard).await?;
        run_as_own(&mut self.session.txn, &ShardSet::one(shard), &|_| sql.into()).await
    }

    /// Queues a query that takes `first` as `$1` and `more` as `$2`, and returns `width` columns of text.
    pub fn queue(&mut self, runner: &QueryRunner, sql: &str, first: &str, more: Bytes, width: usize) -> Result<()> {
        let columns = Vec::from_iter((0..width).map(|at| format!("c{at} pg_catalog.text"))).join(", ");
        let call =
            ShardSql::once(format!("SELECT * FROM {}($1, $2, $3, $4) AS ({columns})", runner.function), Vec::new());
        let values = [runner.token.bytes(), sql.to_owned().into(), first.to_owned().into(), more].map(Some).into();
        let connection = self.session.txn.request(runner.shard)?;
        connection.run_for(&call, &Arguments { formats: Formats::Binary, values }, &Formats::Binary);
        Ok(())
    }

    pub async fn query(
        &mut self,
        runner: &QueryRunner,
        sql: &str,
        first: &str,
        more: &[&str],
        width: usize,
    ) -> Result<Vec<Row>> {
        self.queue(runner, sql, first, text_array(more.iter().copied().map(Some)), width)?;
        Ok(rows_of_each(&mut self.session.txn, &ShardSet::one(runner.shard)).await?.into_iter().flatten().collect())
    }

    /// Runs a query of one column, and returns the values that are not NULL.
    pub async fn query_texts(
        &mut self,
        runner: &QueryRunner,
        sql: &str,
        first: &str,
        more: &[&str],
    ) -> Result<Vec<String>> {
        Ok(self
            .query(runner, sql, first, more, 1)
            .await?
            .iter()
            .filter_map(|row| row.text(0).map(String::from))
            .collect())
    }

    pub async fn query_number(&mut self, runner: &QueryRunner, sql: &str, first: &str) -> Result<u64> {
        Ok(self.query(runner, sql, first, &[], 1).await?.first().map_or(0, |row| number(row, 0)))
    }

    /// The bytes of a table or its partitions on the shard, including dead rows and excluding TOAST.
    pub async fn heap_size(&mut self, shard: ShardId, table: &Table) -> Result<u64> {
        let sql = "SELECT coalesce(sum(pg_relation_size(relid)), pg_relation_size($1::regclass))::text FROM pg_partition_tree($1::regclass)";
        self.join(shard).await?;
        self.query_number(&self.proxy_runner(shard), sql, &table.sql_name()).await
    }
}

pub fn number(row: &Row, column: usize) -> u64 {
    row.text(column).and_then(|text| text.parse().ok()).unwrap_or(0)
}

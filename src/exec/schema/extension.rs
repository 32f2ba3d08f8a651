//! DDL in pgweave's own syntax. Shards get plain statements, and the catalog gets the placement.

use std::sync::Arc;

use crate::catalog::{self, Catalog, Changes, Layout, RelationKind, Table};
use crate::error::{Result, SqlError, SqlState};
use crate::exec::{Executor, Progress, Request, Statement};
use crate::placement::ShardId;
use crate::sql::extension::{Extension, Key, NewIndex, Spread};
use crate::sql::quote_name;
use crate::sql::tree::Name;
use crate::wire::{Arguments, Formats, Oid, Tag};

/// What drops, and what adds again, each foreign key that depends on a table's primary key.
const LINKS_TO_KEY: &str = "
    SELECT pg_catalog.format('ALTER TABLE %s DROP CONSTRAINT %I;', conrelid::pg_catalog.regclass, conname),
        pg_catalog.format('ALTER TABLE %s ADD CONSTRAINT %I %s;', conrelid::pg_catalog.regclass, conname, pg_catalog.pg_get_constraintdef(oid))
    FROM pg_catalog.pg_constraint JOIN pg_catalog.pg_index ON indexrelid = conindid
    WHERE contype = 'f' AND conparentid = 0 AND indisprimary AND indrelid = $1 ORDER BY oid";

impl Executor {
    pub async fn define(
        &mut self,
        statement: &Arc<Statement>,
        temporary: bool,
        request: Request<'_>,
    ) -> Result<Progress> {
        let tag = match Extension::read(statement.tokens())? {
            Some(Extension::Index(index)) if index.key.spread.is_some() || self.spans_partitions(&index) => {
                self.create_index(&index).await?;
                if index.is_constraint { "ALTER TABLE" } else { "CREATE INDEX" }
            }
            None | Some(Extension::Index(_)) => return self.ddl(statement, temporary, request).await,
            Some(Extension::Table { name, plain, creates, key, indexes }) => {
                self.define_table(&name, &plain, creates, key.as_ref(), &indexes).await?;
                if creates { "CREATE TABLE" } else { "ALTER TABLE" }
            }
            Some(Extension::PrimaryKey { table, key }) => {
                self.alter_primary_key(&table, &key).await.map(|()| "ALTER TABLE")?
            }
            Some(Extension::Split { relation, points }) => {
                let (company, base) = (self.company(), self.begin_ddl().await?);
                let requests = vec![catalog::Request::Split { relation: self.owned(&relation).await?, splits: points }];
                self.place_tables(base, requests, company).await?;
                if statement.tokens().is(1, "index") { "ALTER INDEX" } else { "ALTER TABLE" }
            }
        };
        self.out.describe(request.describe, None, request.formats);
        Ok(Progress::Done(Tag::Word(tag)))
    }

    /// The OID of a relation that the role owns.
    pub(super) async fn owned(&mut self, name: &Name) -> Result<Oid> {
        let (sql, name) =
            ("SELECT $1::pg_catalog.regclass::pg_catalog.oid, pgweave.assert_owner($1)", name.to_string());
        let rows = self.ask_on(ShardId::HOME, sql, &[], &Arguments::text(&[&name]), &Formats::Text).await?;
        rows.first()
            .and_then(|row| row.text(0)?.parse().ok())
            .ok_or_else(|| SqlError::internal("a relation has no OID"))
    }

    /// The home shard goes first, and its notices go to the client.
    async fn run_plain(&mut self, base: &Catalog, sql: &str) -> Result<()> {
        let muted = self.mute_repeats(&base.shards()).await?;
        self.txn.rows_on(ShardId::HOME, sql).await?;
        self.pass_notices();
        self.txn.run_on(&base.shards().without(ShardId::HOME), sql).await?;
        self.txn.notices.clear();
        self.set_moving(&muted, false).await
    }

    async fn define_table(
        &mut self,
        name: &Name,
        plain: &str,
        creates: bool,
        key: Option<&Key>,
        indexes: &[NewIndex],
    ) -> Result<()> {
        let base = self.begin_ddl().await?;
        self.run_plain(&base, plain).await?;
        let table = self.owned(name).await?;
        if creates && base.table(table).is_some() {
            return Ok(());
        }
        let requests = Vec::from_iter(key.and_then(|key| self.key_request(table, key)));
        self.finish_ddl(&base, Changes { requests, ..Changes::default() }).await?;
        for index in indexes {
            self.create_index(index).await?;
        }
        Ok(())
    }

    fn default_buckets(&self) -> Option<u32> {
        self.txn.settings.current.get("pgweave.bucket_count")?.parse().ok()
    }

    fn key_request(&self, table: Oid, key: &Key) -> Option<catalog::Request> {
        let (mut columns, descending) =
            (key.labels(), key.elements.iter().map(|each| each.descending == Some(true)).collect());
        let spread = match key.spread.clone()? {
            Spread::Range(splits) => catalog::Spread::Range { descending, splits },
            Spread::Hash { columns: hashed, buckets } => {
                columns.truncate(hashed);
                catalog::Spread::Hash { buckets: buckets.or(self.default_buckets()) }
            }
        };
        Some(catalog::Request::Key { table, key: columns, spread })
    }

    /// As in CockroachDB, the old key stays unique.
    async fn alter_primary_key(&mut self, name: &Name, key: &Key) -> Result<()> {
        let (base, oid) = (self.begin_ddl().await?, self.owned(name).await?);
        let old = base.table(oid).and_then(|table| table.uniques.iter().find(|unique| unique.primary));
        let list = |columns: &[String]| Vec::from_iter(columns.iter().map(|column| quote_name(column))).join(", ");
        let new = list(&key.labels());
        match old {
            Some(old) if old.columns == key.labels() => {}
            Some(old) => {
                let (constraint, kept) = (quote_name(&old.name), list(&old.columns));
                let sql = format!(
                    "ALTER TABLE {name} DROP CONSTRAINT {constraint}, ADD CONSTRAINT {constraint} PRIMARY KEY ({new}), ADD UNIQUE ({kept})"
                );
                let given = Arguments::text(&[&oid.to_string()]);
                let links = self.ask_on(ShardId::HOME, LINKS_TO_KEY, &[], &given, &Formats::Text).await?;
                let all = |column| String::from_iter(links.iter().filter_map(|row| row.text(column)));
                self.run_plain(&base, &format!("{}{sql}; {}", all(0), all(1))).await?;
            }
            None => self.run_plain(&base, &format!("ALTER TABLE {name} ADD PRIMARY KEY ({new})")).await?,
        }
        self.finish_ddl(&base, Changes { requests: Vec::from_iter(self.key_request(oid, key)), ..Changes::default() })
            .await
    }

    /// It is unique, and Postgres would refuse it for lacking a column that a distributed table is partitioned by.
    fn spans_partitions(&self, index: &NewIndex) -> bool {
        let lacks = |table: &&Arc<Table>| {
            table.partition_key.iter().any(|column| index.key.elements.iter().all(|each| !each.is_column(column)))
        };
        let is_partitioned = |table: &&Arc<Table>| {
            table.kind == RelationKind::Partitioned && table.parent.is_none() && table.distribution().is_some()
        };
        let table = self.scope.names().table(&index.table).filter(is_partitioned);
        index.unique && table.is_some_and(|table| self.scope.catalog.tree(table).iter().any(lacks))
    }

    async fn create_index(&mut self, index: &NewIndex) -> Result<()> {
        let base = self.begin_ddl().await?;
        self.refresh().await?;
        let Some((table, name)) = self.name_index(index).await? else { return Ok(()) };
        let spans_partitions = self.spans_partitions(index);
        self.run_plain(&base, &index.sql(&name, !spans_partitions)).await?;
        let is_global = index.key.spread.is_some() || spans_partitions;
        let requests = Vec::from_iter(is_global.then(|| self.index_request(index, table, name, None)));
        self.finish_ddl(&base, Changes { requests, ..Changes::default() }).await
    }

    /// The index's table and name. `None` if it is to be skipped.
    pub(super) async fn name_index(&mut self, index: &NewIndex) -> Result<Option<(Oid, String)>> {
        let table = self.owned(&index.table).await?;
        let sql = format!(
            "SELECT relname FROM pg_catalog.pg_class WHERE relnamespace = (SELECT relnamespace FROM pg_catalog.pg_class WHERE oid = {table})"
        );
        let rows = self.ask_on(ShardId::HOME, &sql, &[], &Arguments::default(), &Formats::Text).await?;
        let building = &self.scope.catalog.map.indexes;
        let is_taken = |name: &str| {
            rows.iter().any(|row| row.text(0) == Some(name))
                || building.iter().any(|entry| entry.builder.is_some() && entry.name == name)
        };
        let name = index.chosen_name(is_taken);
        let message = format!("relation \"{name}\" already exists");
        match (is_taken(&name), index.if_not_exists) {
            (false, _) => return Ok(Some((table, name))),
            (true, false) => return Err(SqlError::new(SqlState::DUPLICATE_TABLE, message)),
            (true, true) => self.out.say("NOTICE", SqlState::DUPLICATE_TABLE, &format!("{message}, skipping")),
        }
        Ok(None)
    }

    pub(super) fn index_request(
        &self,
        index: &NewIndex,
        table: Oid,
        name: String,
        builder: Option<i32>,
    ) -> catalog::Request {
        let (layout, splits) = match index.key.spread.clone() {
            Some(Spread::Range(splits)) => (Layout::Range, splits),
            Some(Spread::Hash { columns, buckets }) => {
                (Layout::Hash { columns, buckets: buckets.or(self.default_buckets()) }, Vec::new())
            }
            None => (Layout::Hash { columns: index.key.elements.len(), buckets: None }, Vec::new()),
        };
        catalog::Request::Index { table, name, layout, splits, spans_partitions: self.spans_partitions(index), builder }
    }
}

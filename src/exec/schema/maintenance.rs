//! Statements that run on every shard and leave the catalog as it is.

use std::sync::Arc;

use crate::catalog::{Changes, Placement, RelationKind, Table, Trigger};
use crate::error::{Result, SqlError};
use crate::exec::moves::Use;
use crate::exec::relay::Relayed;
use crate::exec::{Executor, Progress, Request, Statement, Subject};
use crate::placement::{ShardId, ShardSet};
use crate::sql::alter::reindexed;
use crate::sql::extension::Extension;
use crate::sql::scan;
use crate::sql::tree::{Name, Span};
use crate::wire::Tag;

impl Executor {
    pub async fn truncate(&mut self, statement: &Arc<Statement>, request: Request<'_>) -> Result<Progress> {
        let (names, scope) = (scan(statement.tokens()).writes, self.scope.clone());
        let tables: Vec<&Arc<Table>> = names.iter().filter_map(|name| scope.names().table(name)).collect();
        self.admit_or_restart(Use::Writes(tables.iter().map(|table| table.oid).collect())).await?;
        let shards = self.holders(&names);
        for table in tables.iter().filter(|_| shards.len() > 1) {
            if table.placement == Placement::Undeclared {
                return Err(table.undeclared_error());
            }
            let fires = table.placement != Placement::Reference
                && table.triggers.iter().any(|trigger| trigger.fires_on(Trigger::TRUNCATE));
            if fires {
                let reason = format!("the TRUNCATE trigger of \"{}\" would fire once on each shard", table.name);
                return Err(SqlError::refusal(reason, "Use DELETE, or disable the trigger."));
            }
        }
        self.txn.open_implicit();
        self.txn.progress.is_ddl = true;
        self.txn.progress.decider.get_or_insert(ShardId::HOME);
        self.txn.join_to_write(&shards).await?;
        let cascades = statement.tokens().is(statement.tokens().list.len() - 1, "cascade");
        let named = Vec::from_iter(tables.into_iter().filter(|_| !cascades).cloned());
        let unindexed = self.unindex_partitions(&named).await?;
        self.txn.settings.set("pgweave.copying", (shards.len() == scope.catalog.shards().len()).then_some("all"), true);
        let progress = self.everywhere(&shards, statement, request).await?;
        self.txn.settings.set("pgweave.copying", None, true);
        for (id, emptied) in self.apply_noted(None).await? {
            let leaves = unindexed.iter().filter_map(|&oid| scope.catalog.table(oid));
            if !Vec::from_iter(leaves)
                .iter()
                .any(|leaf| scope.catalog.indexes_of(leaf).iter().any(|index| index.id == id))
            {
                self.follow_truncate(id, &emptied).await?;
            }
        }
        Ok(progress)
    }

    /// `VACUUM`, `REINDEX` and their kin, which each shard does by itself.
    pub async fn maintain(&mut self, statement: &Arc<Statement>, request: Request<'_>) -> Result<Progress> {
        let (tokens, catalog) = (statement.tokens(), self.scope.catalog.clone());
        self.forbid_block("this statement").ok();
        let is_permanent = self.temporaries_in(tokens).next().is_none();
        let shards = if is_permanent { catalog.shards() } else { ShardSet::one(ShardId::HOME) };
        self.txn.progress.is_ddl = true;
        self.txn.join_all(&shards).await?;
        // Statistics commit with the transaction.
        shards
            .iter()
            .filter(|_| tokens.is(0, "cluster") || tokens.is(0, "reindex"))
            .try_for_each(|shard| self.txn.note_write(shard))?;
        let progress = self.everywhere(&shards, statement, request).await?;
        let Some((kind, name)) = reindexed(tokens) else { return Ok(progress) };
        for index in Vec::from_iter(catalog.indexes().filter(|index| index.ready)) {
            let Some(table) = catalog.table(index.table) else { continue };
            let is_meant = match (kind.as_str(), &name) {
                ("index", Some(name)) => {
                    let beside = Name { name: table.name.clone(), ..name.clone() };
                    name.name == index.twin.name
                        && self.scope.names().table(&beside).is_some_and(|found| found.oid == table.oid)
                }
                ("table", Some(name)) => self.scope.names().table(name).is_some_and(|found| found.oid == table.oid),
                ("schema", Some(name)) => name.name == table.schema,
                (kind, _) => kind == "database",
            };
            if is_meant {
                self.txn.open_implicit();
                self.await_admission(Use::Writes([table.oid].into())).await?;
                let catalog = self.scope.catalog.clone();
                if let Some((index, table)) = catalog.index(index.id).zip(catalog.table(table.oid)) {
                    self.rebuild(index, table).await?;
                }
            }
        }
        Ok(progress)
    }

    /// No transaction can hold it, so each shard does it by itself, and it must be one that pgweave need not know of.
    pub async fn concurrently(
        &mut self,
        statement: &Arc<Statement>,
        keyword: usize,
        request: Request<'_>,
    ) -> Result<Progress> {
        let tokens = statement.tokens();
        self.forbid_block(&tokens.source(Span::new(0, keyword + 1)).to_uppercase())?;
        let catalog = self.scope.catalog.clone();
        if let Some(Extension::Index(index)) = Extension::read(tokens)? {
            let table = self.scope.names().table(&index.table).filter(|table| table.kind == RelationKind::Table);
            let lacks_key = |table: &Arc<Table>| {
                table.key_columns().any(|key| index.key.elements.iter().all(|each| !each.is_column(&key.name)))
            };
            if index.key.spread.is_some() || index.unique && table.is_some_and(lacks_key) {
                Box::pin(self.build_concurrently(&index)).await?;
                self.out.describe(request.describe, None, request.formats);
                return Ok(Progress::Done(Tag::Word("CREATE INDEX")));
            }
        }
        let names = Vec::from_iter((keyword + 1..tokens.list.len()).filter_map(|index| tokens.name(index)));
        if tokens.is(0, "drop") && catalog.map.indexes.iter().any(|entry| names.contains(&entry.name)) {
            // Its triggers cannot go without a brief lock.
            let plain =
                self.statement(&tokens.edited(&[(Span::new(keyword, keyword + 1), String::new())]), &[]).await?;
            return self.ddl(&plain, false, request).await;
        }
        if tokens.is(0, "alter") {
            let reason = "this cannot be done CONCURRENTLY across shards";
            return Err(SqlError::refusal(
                reason,
                "Leave out CONCURRENTLY. Writes to the table then wait until it is done.",
            ));
        }
        let shards = self.scope.catalog.shards();
        self.txn.progress.is_ddl = true;
        self.txn.join_all(&shards).await?;
        let partly = |error: SqlError| match error.is_in("42") {
            true => error,
            false => error
                .hint("Some shards may have the index. Run DROP INDEX CONCURRENTLY IF EXISTS before you try again."),
        };
        // Clients see the home shard's index, so it is the last to become valid.
        self.txn.run_on(&shards.iter().skip(1).collect(), &statement.sql.text).await.map_err(partly)?;
        let progress =
            self.relay(ShardId::HOME, Relayed::of(Subject::Statement(statement)), request).await.map_err(partly)?;
        if tokens.is(1, "unique") {
            self.commit_step().await?;
            let base = self.begin_ddl().await?;
            self.finish_ddl(&base, Changes::default()).await?;
        }
        Ok(progress)
    }
}

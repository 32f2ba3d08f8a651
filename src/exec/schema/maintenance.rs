//! Statements that run on every shard and leave the catalog as it is.

use std::sync::Arc;

use crate::catalog::{Placement, Table};
use crate::error::{Result, SqlError};
use crate::exec::relay::Relayed;
use crate::exec::{Executor, Progress, Request, Statement, Subject};
use crate::placement::ShardId;
use crate::sql::scan;
use crate::sql::tree::Span;

const TRUNCATE_EVENT: u16 = 32;

impl Executor {
    pub async fn truncate(&mut self, statement: &Arc<Statement>, request: Request<'_>) -> Result<Progress> {
        let (names, scope) = (scan(statement.tokens()).writes, self.scope.clone());
        let tables: Vec<&Arc<Table>> = names.iter().filter_map(|name| scope.names().table(name)).collect();
        self.txn.activity.touch(&tables.iter().map(|table| table.oid).collect());
        let shards = self.holders(&names);
        for table in tables.iter().filter(|_| shards.len() > 1) {
            if table.placement == Placement::Undeclared {
                return Err(table.undeclared_error());
            }
            let fires = table.placement != Placement::Reference
                && table.triggers.iter().any(|trigger| trigger.enabled && trigger.events & TRUNCATE_EVENT != 0);
            if fires {
                let reason = format!("the TRUNCATE trigger of \"{}\" would fire once on each shard", table.name);
                return Err(SqlError::refusal(reason, "Use DELETE, or disable the trigger."));
            }
        }
        self.txn.open_implicit();
        self.txn.progress.is_ddl = true;
        self.txn.progress.decider.get_or_insert(ShardId::HOME);
        self.txn.join_all(&shards).await?;
        shards.iter().try_for_each(|shard| self.txn.note_write(shard))?;
        self.everywhere(&shards, statement, request).await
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
        let is_spread = self.named_tables(tokens).iter().any(|table| table.distribution().is_some());
        if tokens.is(0, "alter") || tokens.is(1, "unique") && is_spread {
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
        self.relay(ShardId::HOME, Relayed::of(Subject::Statement(statement)), request).await.map_err(partly)
    }
}

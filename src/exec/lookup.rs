//! Reads of one row by a unique key, outside a transaction. They run as prepared statements, in batches.

use std::sync::Arc;

use super::batch::Read;
use super::relay::Relayed;
use super::{Executor, Request, Statement, Subject};
use crate::error::Result;
use crate::placement::{ShardId, ShardSet};
use crate::plan::{Lookup, Route};
use crate::wire::{Formats, Tag};

impl Executor {
    /// `None` leaves it to the client's own text, which alone gives the right error for a mistake or a changed table.
    pub(super) async fn look_up(
        &mut self,
        shard: ShardId,
        route: &Route,
        lookup: &Lookup,
        subject: Subject<'_>,
        request: Request<'_>,
    ) -> Result<Option<Tag>> {
        let tokens = match subject {
            Subject::Statement(statement) => return self.read_row(shard, route, statement, request).await,
            Subject::Text(tokens) => tokens,
        };
        let Some((text, types, arguments)) = lookup.parameterize(tokens) else { return Ok(None) };
        let (statement, sent) = (self.cached_statement(&text, &types), self.out.sent());
        match self.read_row(shard, route, &statement, Request { arguments: &arguments, ..request }).await {
            Err(error) if self.out.sent() == sent && ["0A", "22", "42"].iter().any(|class| error.is_in(class)) => {
                self.txn.drain().await.map(|()| None)
            }
            other => other,
        }
    }

    async fn read_row(
        &mut self,
        shard: ShardId,
        route: &Route,
        statement: &Arc<Statement>,
        request: Request<'_>,
    ) -> Result<Option<Tag>> {
        let mut relayed = Relayed::of(Subject::Statement(statement));
        if *request.formats != Formats::Text {
            let resolved = Box::pin(self.resolve(Subject::Statement(statement))).await?;
            relayed.description = Some(Box::pin(self.describe(&resolved)).await?);
        }
        let may_share = route.is_shareable && statement.scope == self.scope.id;
        let fetched =
            if may_share { self.read_in_batch(statement, &ShardSet::one(shard), request).await? } else { None };
        if fetched.is_none() {
            self.txn.join(shard).await?;
            self.queue(shard, &relayed, request, "")?;
            self.txn.connection(shard)?.sync();
        }
        self.pass_answer(shard, &relayed, request, fetched).await
    }
}

impl Read for Statement {
    fn relayed(&self) -> Relayed<'_> {
        Relayed::prepared(&self.sql, self.parameter_types())
    }

    /// Any read of one row is as quick as another.
    fn company(&self) -> usize {
        0
    }
}

//! Reads of one row by a unique key, outside a transaction. They run as prepared statements, in batches.

use std::sync::Arc;

use super::batch::{MOST_ANSWERED, Rider, Seat, fetch};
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
        let (service, shards) = (self.service.clone(), ShardSet::one(shard));
        let may_share = route.is_shareable && statement.scope == self.scope.id && self.may_batch(&shards, request);
        match may_share.then(|| service.batches.join(self, statement, &shards, request)) {
            Some(Seat::Ride(answer)) => {
                if let Ok(fetched) = self.txn.activity.interruptible(answer).await? {
                    return self.pass_answer(shard, &relayed, request, Some(fetched)).await;
                }
            }
            Some(Seat::Lead(lead)) => {
                let riders = lead.board(self).await?;
                if self.send_batch(shard, &relayed, request, riders).await? {
                    return self.pass_answer(shard, &relayed, request, None).await;
                }
                self.txn.drain().await?;
                self.txn.activity.check()?;
            }
            None => {}
        }
        self.txn.join(shard).await?;
        self.send_batch(shard, &relayed, request, Vec::new()).await?;
        self.pass_answer(shard, &relayed, request, None).await
    }

    /// The leader's own request is the last, and its answer is left unread. False if the batch stopped before it.
    async fn send_batch(
        &mut self,
        shard: ShardId,
        relayed: &Relayed<'_>,
        request: Request<'_>,
        riders: Vec<Rider>,
    ) -> Result<bool> {
        for rider in &riders {
            self.queue(shard, relayed, rider.request(), "")?;
        }
        self.queue(shard, relayed, request, "")?;
        let connection = self.txn.connection(shard)?;
        connection.sync();
        let mut room = MOST_ANSWERED;
        for rider in riders {
            let mut frames = Vec::new();
            if !fetch(connection, &mut frames, &mut room).await? {
                return Ok(false);
            }
            rider.answer(frames);
        }
        Ok(true)
    }
}

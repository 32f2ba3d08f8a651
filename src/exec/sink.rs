//! Where a query's answer goes. A plain query, a cursor, `COPY (query) TO` and `EXPLAIN` differ only in their sink.

use std::ops::ControlFlow;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::execution::Execution;
use super::outcome::{Outcome, send_rows};
use super::relay::{Relayed, relay};
use super::rows::{Destination, Rows};
use crate::error::Result;
use crate::placement::ShardId;
use crate::plan::{Delivery, Plan};
use crate::sql::ShardSql;
use crate::sql::tree::Span;
use crate::statement::{Request, Statement, StatementCtx, StatementSource};
use crate::wire::{Column, Row, Tag};

pub trait Sink: Send {
    fn delivery(&self) -> Delivery<'_>;

    /// Whether the statement is only planned and not run, so that status views need not be filled.
    fn is_dry_run(&self) -> bool {
        false
    }

    /// Forgets what an earlier run of the statement has given it.
    fn restart(&mut self) {}

    /// Called before each plan runs. `Break` ends the statement without running the plan.
    fn before_plan<'a>(
        &'a mut self,
        _: &'a mut StatementCtx<'_>,
        _: &'a Execution<'_>,
        _: &'a Plan<'_>,
    ) -> Option<BoxFuture<'a, Result<ControlFlow<Outcome>>>> {
        None
    }

    /// Sends the query to the one shard that has all of its rows, wrapped in the client's outer command if there is
    /// one.
    fn relay<'a>(
        &'a mut self,
        ctx: &'a mut StatementCtx<'_>,
        shard: ShardId,
        query: &'a Arc<Statement>,
        request: Request<'a>,
    ) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(relay(ctx, shard, Relayed::of(StatementSource::Statement(query)), request))
    }

    /// Takes the rows of a distributed plan. By default they go to the client.
    fn receive<'a>(
        &'a mut self,
        ctx: &'a mut StatementCtx<'_>,
        rows: Box<Rows>,
        columns: Option<&'a [Column]>,
        request: Request<'a>,
    ) -> BoxFuture<'a, Result<Outcome>> {
        request.describe_to(ctx.out, columns);
        Box::pin(send_rows(ctx, rows, request.max_rows))
    }
}

pub struct ClientSink {
    is_paged: bool,
}

impl ClientSink {
    pub fn new(request: Request) -> Self {
        Self { is_paged: request.max_rows > 0 }
    }
}

impl Sink for ClientSink {
    fn delivery(&self) -> Delivery<'_> {
        Delivery::Client { is_paged: self.is_paged }
    }
}

/// Collects the rows of a query that pgweave runs for its own use.
#[derive(Default)]
pub struct ProxySink {
    pub rows: Vec<Row>,
    /// The plan's root must run on the home shard, because it leaves state in that backend.
    pub ends_on_home: bool,
}

impl Sink for ProxySink {
    fn delivery(&self) -> Delivery<'_> {
        Delivery::Proxy { home_prefix: self.ends_on_home.then_some("") }
    }

    fn restart(&mut self) {
        self.rows.clear();
    }

    fn receive<'a>(
        &'a mut self,
        ctx: &'a mut StatementCtx<'_>,
        mut rows: Box<Rows>,
        _: Option<&'a [Column]>,
        _: Request<'a>,
    ) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            let (count, _) = rows.send(ctx, u64::MAX, Destination::Collect(&mut self.rows)).await?;
            Ok(Outcome::Done(Tag::Counted("SELECT", count)))
        })
    }
}

/// A client's command that wraps a query, such as `COPY (...) TO STDOUT` or `DECLARE`.
pub struct Envelope<'a> {
    pub command: &'a Arc<Statement>,
    pub query: &'a Arc<Statement>,
    /// Where the query is in the command.
    pub span: Span,
}

impl Envelope<'_> {
    /// Relays the command with `query` inside, which is the client's own query or a rewrite of it.
    pub async fn relay(
        &self,
        ctx: &mut StatementCtx<'_>,
        shard: ShardId,
        query: &Statement,
        request: Request<'_>,
    ) -> Result<Outcome> {
        if query.sql.text == self.query.sql.text {
            return relay(ctx, shard, Relayed::of(StatementSource::Statement(self.command)), request).await;
        }
        let text = self.command.tokens().edited(&[(self.span, query.tokens().source(query.tokens().all()).into())]);
        let sql = ShardSql::once(text, query.parameter_types().into());
        relay(ctx, shard, Relayed::prepared(&sql, &sql.types), request).await.map_err(|error| error.without(b'P'))
    }
}

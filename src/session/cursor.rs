//! SQL cursors. A cursor on one shard is declared on that shard. For several, the proxy merges pages of their portals.

use std::ops::ControlFlow;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::current_row::{CursorWrite, current_row_sql, unknown_row};
use super::listed::ListedCursor;
use crate::error::{Result, Retry, SqlError, SqlState};
use crate::exec::{
    CursorPosition, Destination, Envelope, Execution, Outcome, Relayed, Rows, Sink, changed_settings, find_route,
    relay, run_routed,
};
use crate::placement::ShardId;
use crate::plan::{Delivery, Plan};
use crate::sql::command::{Command, Direction};
use crate::sql::tree::Span;
use crate::sql::{quote_literal, quote_name};
use crate::statement::{
    EmbeddedOids, Request, Statement, StatementCtx, StatementSource, describe_on, describe_statement, inner_statement,
};
use crate::txn::{Transaction, TxnBlock, outside_block};
use crate::wire::{Column, Describe, Description, Formats, Tag};

const MOST_CURSORS: usize = 10_000;

#[derive(Default)]
pub struct Cursors(foldhash::HashMap<String, SqlCursor>);

struct SqlCursor {
    columns: Vec<Column>,
    place: CursorPlace,
    /// The epoch of the transaction that declared the cursor.
    epoch: u64,
    /// How many savepoints the cursor was declared inside.
    depth: usize,
    is_held: bool,
    /// The cursor is `WITH HOLD`, and the transaction that declared it has committed.
    is_kept: bool,
    is_binary: bool,
    has_failed: bool,
    /// `None` for a cursor that a function has opened.
    listed: Option<Arc<ListedCursor>>,
}

enum CursorPlace {
    On(ShardId),
    /// On the home shard, over rows that the proxy has gathered.
    Gathered,
    Merged(Box<Rows>),
}

/// How a write with `WHERE CURRENT OF` finds its row.
pub enum CurrentRow {
    OnShard(ShardId),
    /// By this condition.
    Where(String),
    /// A function has opened the cursor.
    Unknown,
}

struct CursorSink<'a> {
    name: &'a str,
    envelope: Envelope<'a>,
    delivery: Delivery<'a>,
    opened: Option<CursorPlace>,
}

impl Cursors {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn columns(&self, name: &str) -> Option<Vec<Column>> {
        self.0.get(name).map(|cursor| cursor.columns.clone())
    }

    /// The format in which an Execute message reads the cursor. `None` if there is no such cursor.
    pub fn formats(&self, name: &str) -> Option<Formats> {
        self.0.get(name).map(|cursor| if cursor.is_binary { Formats::Binary } else { Formats::Text })
    }

    /// Takes over the remaining rows of a portal, which was bound with `formats`.
    pub fn adopt(
        &mut self,
        txn: &Transaction,
        name: &str,
        columns: Vec<Column>,
        mut rows: Box<Rows>,
        formats: &Formats,
    ) {
        rows.streams.fetch_as = Some(formats.then_binary(columns.len(), rows.order.len()));
        self.0.insert(name.into(), SqlCursor::new(txn, columns, CursorPlace::Merged(rows), false));
    }

    pub fn list_as(&mut self, name: &str, listed: Option<Arc<ListedCursor>>) {
        if let Some(cursor) = self.0.get_mut(name) {
            cursor.listed = listed;
        }
    }

    pub fn forget(&mut self, name: &str) {
        self.0.remove(name);
    }

    /// Like [`Self::columns`], but also finds a cursor that a function has opened on a shard.
    pub async fn find_columns(&self, ctx: &mut StatementCtx<'_>, name: &str) -> Result<Option<Vec<Column>>> {
        match self.columns(name) {
            None => Ok(find_on_shards(ctx, name).await?.map(|cursor| cursor.columns)),
            known => Ok(known),
        }
    }

    pub fn after_transaction(&mut self, committed_epoch: Option<u64>) {
        self.0.retain(|_, cursor| {
            cursor.is_kept |= cursor.is_held && Some(cursor.epoch) <= committed_epoch;
            cursor.is_kept
        });
    }

    pub fn after_savepoint(&mut self, depth: usize) {
        self.0.retain(|_, cursor| cursor.is_kept || cursor.depth < depth);
    }

    pub fn after_release(&mut self, depth: usize) {
        self.0.values_mut().for_each(|cursor| cursor.depth = cursor.depth.min(depth));
    }

    /// Explains a "cursor does not exist" error from a function that looked for a client's cursor on the wrong shard.
    pub fn explain_missing(&self, error: SqlError) -> SqlError {
        let is_meant = |name: &&String| {
            error.is(&SqlState::INVALID_CURSOR_NAME) && error.message().contains(&format!("\"{name}\""))
        };
        match self.0.keys().find(is_meant) {
            Some(name) => SqlError::refusal(
                format!("cursor \"{name}\" reads other shards than the one that runs this statement"),
                "Read it with FETCH.",
            ),
            None => error,
        }
    }

    pub async fn declare(
        &mut self,
        ctx: &mut StatementCtx<'_>,
        command: &Arc<Statement>,
        request: Request<'_>,
    ) -> Result<Outcome> {
        let &Command::Declare { ref name, binary, hold, query: span, .. } = &command.command else {
            return Err(SqlError::internal("not a DECLARE"));
        };
        if ctx.txn.block == TxnBlock::None && !hold {
            return Err(outside_block("DECLARE CURSOR"));
        }
        if self.0.contains_key(name) {
            return Err(SqlError::new(SqlState::DUPLICATE_CURSOR, format!("cursor \"{name}\" already exists")));
        }
        if self.0.len() >= MOST_CURSORS {
            let message = format!("a session can have {MOST_CURSORS} cursors at the most");
            return Err(
                SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).hint("Close those that have been read.")
            );
        }
        describe_statement(ctx, command).await?;
        let query = &inner_statement(ctx, command, span, command.parameter_types()).await?;
        let columns = describe_statement(ctx, query).await?.columns.clone().unwrap_or_default();

        let (source, inner) = (StatementSource::Statement(query), Request::new(request.arguments));
        let cached = find_route(ctx, source, request.arguments).await?;
        ctx.txn.open_implicit();
        let (envelope, delivery) = (Envelope { command, query, span }, cursor_delivery(command));
        let mut sink = CursorSink { name, envelope, delivery, opened: None };
        run_routed(ctx, &mut Execution::new(source, &cached.route, inner), &mut sink).await?;
        let place = sink.opened.ok_or_else(|| SqlError::internal("a cursor was not opened"))?;
        let cursor =
            SqlCursor { is_held: hold, depth: ctx.txn.depth(), ..SqlCursor::new(ctx.txn, columns, place, binary) };
        self.0.insert(name.clone(), cursor);
        self.list_as(name, Some(ListedCursor::new(ctx.txn, name, command.clone())));
        request.describe_to(ctx.out, None);
        Ok(Outcome::Done(Tag::Word("DECLARE CURSOR")))
    }

    pub async fn fetch(
        &mut self,
        ctx: &mut StatementCtx<'_>,
        command: &Arc<Statement>,
        name: &str,
        skip: bool,
        direction: Direction,
        request: Request<'_>,
    ) -> Result<Outcome> {
        match self.0.get_mut(name) {
            Some(cursor) if cursor.has_failed => {
                let message = format!("portal \"{name}\" cannot be run");
                Err(SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
                    .hint("An earlier FETCH from it has failed. Declare it again."))
            }
            Some(cursor) => fetch_from(ctx, cursor, command, skip, direction, request).await,
            None => {
                let mut cursor = find_on_shards(ctx, name).await?.ok_or_else(|| missing(name))?;
                fetch_from(ctx, &mut cursor, command, skip, direction, request).await
            }
        }
    }

    pub async fn current_row(&self, ctx: &mut StatementCtx<'_>, write: &CursorWrite) -> Result<CurrentRow> {
        let name = &write.cursor;
        match self.0.get(name).map(|cursor| &cursor.place) {
            Some(&CursorPlace::On(shard)) => Ok(CurrentRow::OnShard(shard)),
            Some(CursorPlace::Merged(rows)) => {
                let position = rows.source.as_ref().map_or(CursorPosition::Unknown, |source| source.position());
                current_row_sql(ctx, write, position).await.map(CurrentRow::Where)
            }
            Some(CursorPlace::Gathered) => Err(unknown_row(name)),
            None => find_on_shards(ctx, name).await?.map(|_| CurrentRow::Unknown).ok_or_else(|| missing(name)),
        }
    }

    /// Closes the named cursor, or all cursors if `name` is `None`.
    pub async fn close(&mut self, ctx: &mut StatementCtx<'_>, name: Option<&str>) -> Result<()> {
        let names: Vec<String> = name.map_or_else(|| self.0.keys().cloned().collect(), |name| vec![name.into()]);
        for name in names {
            let cursor = match self.0.remove(&name) {
                None => find_on_shards(ctx, &name).await?,
                known => known,
            };
            match cursor.ok_or_else(|| missing(&name))?.place {
                CursorPlace::Merged(mut rows) => rows.close(ctx.txn),
                place => {
                    let shard = place.shard();
                    ctx.txn.join(shard).await?;
                    let connection = ctx.txn.request(shard)?;
                    connection.query(&format!("CLOSE {}", quote_name(&name)));
                    connection.finish().await?;
                }
            }
        }
        Ok(())
    }
}

impl CursorPlace {
    /// Where a cursor that is not merged is declared.
    fn shard(&self) -> ShardId {
        if let &Self::On(shard) = self { shard } else { ShardId::HOME }
    }
}

impl SqlCursor {
    fn new(txn: &Transaction, columns: Vec<Column>, place: CursorPlace, is_binary: bool) -> Self {
        let (is_held, is_kept, has_failed, listed) = Default::default();
        Self { columns, place, epoch: txn.epoch, depth: 0, is_held, is_kept, is_binary, has_failed, listed }
    }
}

/// How the query in a `DECLARE` must deliver its rows. A `SCROLL` or `WITH HOLD` cursor is declared on the home shard.
pub fn cursor_delivery(declare: &Statement) -> Delivery<'_> {
    match declare.command {
        Command::Declare { scroll, hold, query, .. } if scroll || hold => {
            Delivery::Cursor { home_prefix: Some(declare.tokens().source(Span::new(0, query.start))), is_held: hold }
        }
        _ => Delivery::Cursor { home_prefix: None, is_held: false },
    }
}

impl Sink for CursorSink<'_> {
    fn delivery(&self) -> Delivery<'_> {
        self.delivery
    }

    /// Keeps the home connection for a `WITH HOLD` cursor, whose query runs at the commit and whose rows stay there.
    fn before_plan<'a>(
        &'a mut self,
        ctx: &'a mut StatementCtx<'_>,
        query: &'a Execution<'_>,
        plan: &'a Plan<'_>,
    ) -> Option<BoxFuture<'a, Result<ControlFlow<Outcome>>>> {
        let is_held = matches!(self.delivery, Delivery::Cursor { is_held: true, .. });
        (is_held && !plan.is_preliminary()).then(|| -> BoxFuture<_> {
            Box::pin(async move {
                let changed = changed_settings(&query.route.effects, query.source.tokens(), query.request.arguments)?;
                if changed.iter().any(|(_, is_local)| !is_local) {
                    let reason = "a cursor WITH HOLD cannot change the session's settings";
                    return Err(SqlError::refusal(reason, "Change them in a statement of their own."));
                }
                ctx.keep_home();
                ctx.txn.top_level.coordinator.get_or_insert(ShardId::HOME);
                Ok(ControlFlow::Continue(()))
            })
        })
    }

    fn relay<'a>(
        &'a mut self,
        ctx: &'a mut StatementCtx<'_>,
        shard: ShardId,
        query: &'a Arc<Statement>,
        request: Request<'a>,
    ) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            let declared = self.envelope.relay(ctx, shard, query, request).await;
            if declared.as_ref().is_err_and(|error| error.retry() == Some(Retry::MapChanged)) {
                ctx.txn.drain().await?;
                ctx.txn.rows_on(shard, &format!("CLOSE {}", quote_name(self.name))).await?;
            }
            self.opened = Some(CursorPlace::On(shard));
            declared
        })
    }

    fn receive<'a>(
        &'a mut self,
        ctx: &'a mut StatementCtx<'_>,
        mut rows: Box<Rows>,
        _: Option<&'a [Column]>,
        _: Request<'a>,
    ) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            let place = match self.delivery.home_prefix() {
                // The plan's root is the `DECLARE` itself.
                Some(_) => rows.send(ctx, u64::MAX, Destination::Discard).await.map(|_| CursorPlace::Gathered)?,
                None => CursorPlace::Merged(rows),
            };
            self.opened = Some(place);
            Ok(Outcome::Done(Tag::Empty))
        })
    }
}

async fn fetch_from(
    ctx: &mut StatementCtx<'_>,
    cursor: &mut SqlCursor,
    outer: &Arc<Statement>,
    skip: bool,
    direction: Direction,
    request: Request<'_>,
) -> Result<Outcome> {
    let formats =
        if cursor.is_binary && request.describe == Describe::IfRows { &Formats::Binary } else { request.formats };
    let rows = match &mut cursor.place {
        CursorPlace::Merged(rows) => rows,
        place => {
            let shard = place.shard();
            ctx.txn.join(shard).await?;
            let description = Description { parameters: Vec::new(), columns: Some(cursor.columns.clone()) };
            let relayed =
                Relayed { description: Some(description.into()), ..Relayed::of(StatementSource::Statement(outer)) };
            return relay(ctx, shard, relayed, Request { formats, ..request }).await;
        }
    };
    let Direction::Forward(count) = direction else {
        return Err(SqlError::refusal(
            "this cursor reads several shards, and can only go forward",
            "Declare it with SCROLL.",
        ));
    };
    let wanted = formats.then_binary(cursor.columns.len(), rows.order.len());
    if rows.holds_rows() && rows.streams.fetch_as.as_ref() != Some(&wanted) {
        return Err(SqlError::refusal(
            "this cursor reads several shards, and cannot change its format",
            "Declare it with SCROLL.",
        ));
    }
    rows.streams.fetch_as = Some(wanted);
    rows.embedded = EmbeddedOids::new(&ctx.names.catalog, cursor.columns.iter().map(|column| column.type_oid), formats);
    ctx.out.describe(request.describe, Some(&cursor.columns[..]).filter(|_| !skip), formats);
    let sent =
        rows.send(ctx, count.unwrap_or(u64::MAX), if skip { Destination::Discard } else { Destination::Client }).await;
    cursor.has_failed = sent.is_err();
    let (sent, _) = sent?;
    Ok(Outcome::Done(Tag::Counted(if skip { "MOVE" } else { "FETCH" }, sent)))
}

/// Finds a cursor that a function has opened on one of the transaction's shards.
async fn find_on_shards(ctx: &mut StatementCtx<'_>, name: &str) -> Result<Option<SqlCursor>> {
    let (shards, name_sql) = (ctx.txn.joined(), quote_literal(name));
    let sql = format!("SELECT is_binary FROM pg_catalog.pg_cursors WHERE name = {name_sql} AND name !~ '^pgweave_'");
    let replies = ctx.txn.run_on(&shards, &sql).await?;
    let rows = replies.iter().map(|replies| replies.last()?.rows.first()?.text(0));
    let (shard, binary) = match Vec::from_iter(shards.iter().zip(rows).filter(|(_, row)| row.is_some()))[..] {
        [] => return Ok(None),
        [(shard, binary)] => (shard, binary == Some("t")),
        _ => {
            return Err(SqlError::refusal(
                format!("several shards have a cursor \"{name}\""),
                "Give each cursor a name of its own.",
            ));
        }
    };
    let columns =
        describe_on(ctx, shard, &format!("FETCH {}", quote_name(name)), &[]).await?.columns.unwrap_or_default();
    Ok(Some(SqlCursor::new(ctx.txn, columns, CursorPlace::On(shard), binary)))
}

fn missing(name: &str) -> SqlError {
    SqlError::new(SqlState::INVALID_CURSOR_NAME, format!("cursor \"{name}\" does not exist"))
}

//! `COPY ... FROM`: chooses where the data goes, and passes the client's data on.

use std::sync::Arc;

use super::held::HeldCopy;
use super::options::server_file_refusal;
use super::router::{RoutedCopy, start_routed_copy};
use crate::bind::{WriteTarget, check_copy_expressions, check_table_use, is_replaced_on_view};
use crate::catalog::{Placement, RelationKind, SequenceUse, Trigger};
use crate::error::{Result, SqlError};
use crate::exec::admit::{TableAccess, admit_statement};
use crate::exec::effects::{check_answered, finish_writes};
use crate::exec::outcome::Outcome;
use crate::exec::relay::{Relayed, relay};
use crate::exec::triggers::with_more_rows;
use crate::index::expect_entries;
use crate::integrity::{capture_reference_changes, copy_reference_changes};
use crate::placement::{ShardId, ShardSet};
use crate::sql::command::{Copy, CopySubject};
use crate::statement::{Request, Statement, StatementCtx, StatementSource, describe_statement};
use crate::txn::share_clock;
use crate::wire::{Tag, put, read_error};

/// A shard's connection is flushed when this many bytes of data are queued.
const FLUSHED_AT: usize = 64 << 10;

pub struct CopyIn {
    destination: CopyDestination,
    /// The table, if the `COPY` may fire lifted triggers.
    triggered: Option<WriteTarget>,
}

impl CopyIn {
    pub fn whole(shard: ShardId) -> Self {
        Self { destination: CopyDestination::Whole(shard), triggered: None }
    }
}

enum CopyDestination {
    /// One shard takes the whole stream.
    Whole(ShardId),
    /// The home shard takes a reference table's rows, which are then copied to the other shards.
    Reference,
    Routed(Box<RoutedCopy>),
    Held(HeldCopy),
}

pub enum CopyStart {
    AwaitsData(Box<CopyIn>),
    /// The data came from a file or program on the server.
    Done(Tag),
}

pub async fn copy_in(
    ctx: &mut StatementCtx<'_>,
    statement: &Arc<Statement>,
    copy: &Copy,
    request: Request<'_>,
) -> Result<CopyStart> {
    let CopySubject::Table { name, columns } = &copy.subject else {
        return Err(describe_statement(ctx, statement).await.err().unwrap_or_else(server_file_refusal));
    };
    ctx.txn.regain_home_lease().await;
    let table = loop {
        ctx.refresh().await?;
        let table = ctx.names.resolver().table(name).cloned();
        if admit_statement(ctx, TableAccess::Writes(table.iter().map(|table| table.oid).collect())).await? {
            break table;
        }
    };
    let catalog = ctx.names.catalog.clone();
    if let Some(view) =
        table.as_ref().filter(|it| it.kind == RelationKind::View && is_replaced_on_view(it, Trigger::INSERT))
    {
        let reason = format!("cannot copy into view \"{}\", whose trigger or rule needs several shards", view.name);
        return Err(SqlError::refusal(reason, "Copy into a temporary table, then run INSERT ... SELECT."));
    }
    let mut effects =
        table.as_ref().map(|table| check_table_use(&catalog, table, true)).transpose()?.unwrap_or_default();
    if let Some(held) =
        table.as_ref().and_then(|it| HeldCopy::start(ctx, (statement, copy), (it, columns), &effects, request))
    {
        return Ok(CopyStart::AwaitsData(CopyIn { destination: CopyDestination::Held(held), triggered: None }.into()));
    }
    // Only other tables' defaults are checked here. For a distributed table, the proxy supplies those that need it.
    let has_marker = copy.options.iter().any(|option| option.name == "default");
    let defaults = table.iter().filter(|table| table.distribution().is_none()).flat_map(|table| &table.columns);
    let defaults = defaults.filter(|column| has_marker || !columns.is_empty() && !columns.contains(&column.name));
    let filter = copy.filter.map(|span| statement.tokens().source(span));
    let expressions = defaults.filter_map(|column| column.default.as_deref()).chain(filter);
    effects.absorb(&check_copy_expressions(&catalog, table.as_deref(), expressions)?);
    ctx.txn.sequences.expect(&effects.sequences);
    ctx.txn
        .sequences
        .expect(&table.as_ref().map_or_else(SequenceUse::any, |table| catalog.sequence_use_of_defaults(table)));
    let written = || table.iter().chain(effects.writes.iter().filter_map(|&oid| catalog.table(oid)));
    if written().any(|table| !catalog.indexes_of(table).is_empty() || catalog.has_key_triggers(table)) {
        expect_entries(ctx);
    }
    let is_distributed = table.as_ref().is_some_and(|table| table.distribution().is_some());
    if effects.reads_clock && (is_distributed || !ctx.txn.has_own_clock(ShardId::HOME)) {
        ctx.txn.open_implicit();
        share_clock(ctx.txn).await?;
    }
    let triggered =
        table.as_ref().filter(|_| effects.fires_triggers).map(|table| WriteTarget::plain(table, Trigger::INSERT));
    if triggered.is_some() {
        ctx.host()?.begin_write(ctx, triggered.as_slice()).await?;
    }
    let awaits = |destination, triggered| CopyStart::AwaitsData(CopyIn { destination, triggered }.into());
    if let Some(table) = table.as_ref().filter(|table| table.distribution().is_some()) {
        return if copy.client {
            start_routed_copy(ctx, statement, copy, table, columns, request)
                .await
                .map(|routed| awaits(CopyDestination::Routed(routed), triggered))
        } else {
            Err(server_file_refusal())
        };
    }
    let copied = written().any(|table| table.placement == Placement::Reference);
    if copied {
        capture_reference_changes(ctx.txn).await?;
    }
    // The commit is sent by itself, so that it takes its place in the order of commits.
    ctx.txn.open_implicit();
    ctx.txn.join_to_write(&ShardSet::one(ShardId::HOME)).await?;
    ctx.txn.top_level.coordinator =
        ctx.txn.top_level.coordinator.or((table.is_none() || effects.notifies).then_some(ShardId::HOME));
    ctx.out.describe(request.describe, None, request.formats);
    // Sent as a Query message, because Postgres ignores a Sync that arrives during COPY.
    match relay(ctx, ShardId::HOME, Relayed::of(StatementSource::Text(statement.tokens())), request).await? {
        Outcome::CopyIn(_) if copied => Ok(awaits(CopyDestination::Reference, triggered)),
        Outcome::CopyIn(shard) => Ok(awaits(CopyDestination::Whole(shard), triggered)),
        done => {
            if copied {
                copy_reference_changes(ctx).await?;
            }
            end_copy(ctx, triggered, done.into_tag()?).await.map(CopyStart::Done)
        }
    }
}

pub async fn copy_data(ctx: &mut StatementCtx<'_>, copy: &mut CopyIn, data: &[u8]) -> Result<()> {
    ctx.txn.activity.check()?;
    let shard = match &mut copy.destination {
        CopyDestination::Routed(routed) => return routed.push(ctx, data).await,
        CopyDestination::Held(held) => return held.push(ctx, data),
        CopyDestination::Whole(shard) => *shard,
        CopyDestination::Reference => ShardId::HOME,
    };
    let connection = ctx.txn.connection(shard)?;
    put::raw(connection.buffer(), b'd', data);
    if connection.queued() > FLUSHED_AT {
        connection.flush().await?;
        connection.poll_input()?;
    }
    while let Some(frame) = connection.buffered()? {
        match frame.kind() {
            b'E' => return Err(read_error(&frame)),
            _ => ctx.out.notice(&frame),
        }
    }
    ctx.out.flush_if_full().await
}

pub async fn copy_done(ctx: &mut StatementCtx<'_>, copy: CopyIn) -> Result<Tag> {
    let shard = match copy.destination {
        CopyDestination::Routed(mut routed) => {
            let count = routed.finish(ctx).await?;
            return end_copy(ctx, copy.triggered, Tag::Counted("COPY", count)).await;
        }
        CopyDestination::Held(held) => return Box::pin(held.finish(ctx)).await,
        CopyDestination::Whole(shard) => shard,
        CopyDestination::Reference => ShardId::HOME,
    };
    let connection = ctx.txn.connection(shard)?;
    connection.end_copy();
    let tag =
        connection.finish_with(|notice| ctx.out.notice(&notice)).await?.pop().map(|reply| Tag::Relayed(reply.tag));
    if matches!(copy.destination, CopyDestination::Reference) {
        copy_reference_changes(ctx).await?;
    }
    end_copy(ctx, copy.triggered, tag.ok_or_else(|| SqlError::internal("a shard sent no command tag"))?).await
}

async fn end_copy(ctx: &mut StatementCtx<'_>, triggered: Option<WriteTarget>, tag: Tag) -> Result<Tag> {
    check_answered(ctx)?;
    finish_writes(ctx).await?;
    if triggered.is_none() {
        return Ok(tag);
    }
    let more = ctx.host()?.end_write(ctx, triggered.as_slice(), None, 0).await?;
    Ok(with_more_rows(tag, more))
}

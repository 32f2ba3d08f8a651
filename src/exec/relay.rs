//! Passes a statement to one shard and its answer back, in one write each way.

use std::sync::Arc;

use super::outcome::Outcome;
use super::rows::Rows;
use super::streams::ShardStreams;
use crate::catalog::Catalog;
use crate::error::{Result, SqlError};
use crate::placement::ShardId;
use crate::sql::ShardSql;
use crate::statement::{
    EmbeddedOids, Request, StatementCtx, StatementSource, put_description, to_home_columns, to_shard_arguments,
};
use crate::txn::TxnBlock;
use crate::wire::{Column, Describe, Description, Formats, Frame, Oid, Row, Tag, read_columns, read_error};

pub struct Relayed<'a> {
    pub text: &'a str,
    /// The statement to prepare. If `None`, `text` is sent as a Query message.
    pub sql: Option<&'a ShardSql>,
    pub types: &'a [Oid],
    /// The column types, which are needed to translate the OIDs inside binary results.
    pub description: Option<Arc<Description>>,
}

impl<'a> Relayed<'a> {
    pub fn of(source: StatementSource<'a>) -> Self {
        match source {
            StatementSource::Text(tokens) => Self { text: tokens.text, sql: None, types: &[], description: None },
            StatementSource::Statement(statement) => Self::prepared(&statement.sql, statement.parameter_types()),
        }
    }

    pub fn prepared(sql: &'a ShardSql, types: &'a [Oid]) -> Self {
        Self { text: &sql.text, sql: Some(sql), types, description: None }
    }

    fn columns(&self) -> &[Column] {
        self.description.as_ref().and_then(|description| description.columns.as_deref()).unwrap_or_default()
    }

    fn embedded(&self, catalog: &Catalog, formats: &Formats) -> EmbeddedOids {
        EmbeddedOids::new(catalog, self.columns().iter().map(|column| column.type_oid), formats)
    }
}

/// Sends the statement to a shard that has joined, and passes its answer to the client.
pub async fn relay(
    ctx: &mut StatementCtx<'_>,
    shard: ShardId,
    relayed: Relayed<'_>,
    request: Request<'_>,
) -> Result<Outcome> {
    let lasting = request.max_rows > 0 && ctx.txn.block != TxnBlock::None;
    let portal = if lasting { ctx.txn.new_portal() } else { String::new() };
    queue_relayed(ctx, shard, &relayed, request, &portal)?;
    if relayed.sql.is_some() {
        ctx.txn.connection(shard)?.sync();
    }
    Ok(match pass_answer(ctx, shard, &relayed, request, None).await? {
        Some(tag) if lasting => {
            ctx.txn.connection(shard)?.close_portal(&portal);
            Outcome::Done(tag)
        }
        Some(tag) => Outcome::Done(tag),
        None if lasting => {
            let embedded = relayed.embedded(&ctx.names.catalog, request.formats);
            Outcome::Suspended(Some(Box::new(Rows::relayed(ShardStreams::suspended(shard, portal), embedded))))
        }
        None if ctx.txn.connection(shard)?.is_busy() => Outcome::CopyIn(shard),
        None if request.max_rows > 0 => Outcome::Suspended(None),
        None => return Err(SqlError::internal("a shard sent no command tag")),
    })
}

/// Queues the statement's messages, without a Sync.
pub fn queue_relayed(
    ctx: &mut StatementCtx<'_>,
    shard: ShardId,
    relayed: &Relayed,
    request: Request,
    portal: &str,
) -> Result<()> {
    let (catalog, connection) = (&*ctx.names.catalog, ctx.txn.request(shard)?);
    let Some(sql) = relayed.sql else {
        connection.query(relayed.text);
        return Ok(());
    };
    let parsed = connection.parse(sql, |oid| catalog.shard_oid(shard, oid));
    let arguments = to_shard_arguments(catalog, shard, relayed.types, request.arguments);
    connection.bind(portal, parsed, &arguments, request.formats);
    if request.describe != Describe::No {
        connection.describe_portal(portal);
    }
    connection.execute(portal, request.max_rows);
    Ok(())
}

/// Passes the shard's answer to the client, or the `fetched` frames of a batch. Returns no tag if the statement has
/// more rows, or waits for COPY data.
pub async fn pass_answer(
    ctx: &mut StatementCtx<'_>,
    shard: ShardId,
    relayed: &Relayed<'_>,
    request: Request<'_>,
    fetched: Option<Vec<Frame>>,
) -> Result<Option<Tag>> {
    let (catalog, out) = (&*ctx.names.catalog, &mut *ctx.out);
    let (embedded, mut fetched) = (relayed.embedded(catalog, request.formats), fetched.map(Vec::into_iter));
    let rewritten = relayed.sql.is_some_and(|sql| !std::ptr::eq(sql.text.as_str(), relayed.text));
    let (mut tag, mut must_confirm_route) = (None, ctx.txn.validity.move_source.is_some());
    loop {
        let frame = match fetched.as_mut().map(Iterator::next) {
            Some(Some(frame)) => frame,
            Some(None) => return Ok(tag),
            None => {
                out.flush_if_full().await?;
                ctx.txn.connection(shard)?.next().await?
            }
        };
        if must_confirm_route && b"TDCHnsZ".contains(&frame.kind()) {
            must_confirm_route = false;
            ctx.txn.confirm_route()?;
        }
        match frame.kind() {
            b'D' if !embedded.is_empty() => {
                embedded.put_row(&mut out.buffer, catalog, shard, &Row(frame), relayed.columns().len())
            }
            b'D' | b'H' | b'd' | b'c' => out.relay(&frame),
            b'T' if request.index_only.is_some() => {
                let columns = to_home_columns(catalog, shard, read_columns(&frame)?);
                Request { describe: Describe::Yes, ..request }.describe_to(out, Some(&columns));
            }
            b'T' => put_description(&mut out.buffer, catalog, shard, &frame),
            b'n' if request.describe == Describe::Yes => out.relay(&frame),
            b'C' | b'I' => tag = Some(Tag::Relayed(frame)),
            b'N' => {
                out.notice(&frame);
                out.flush().await?;
            }
            b'E' if rewritten => return Err(read_error(&frame).without(b'P')),
            b'E' => return Err(read_error(&frame)),
            b'G' => {
                out.relay(&frame);
                return Ok(None);
            }
            b'Z' => return Ok(tag),
            _ => {}
        }
    }
}

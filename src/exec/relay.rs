//! Passes a statement to one shard and its answer back, in one write each way.

use std::sync::Arc;

use super::fanout::feeds::Feeds;
use super::translate::{Embedded, put_description, to_home_columns, to_shard_arguments};
use super::{CopyIn, Describe, Executor, Progress, Request, Rows, Subject};
use crate::backend::ShardSql;
use crate::catalog::Catalog;
use crate::error::{Result, SqlError};
use crate::placement::ShardId;
use crate::txn::Block;
use crate::wire::{Column, Description, Formats, Frame, Oid, Row, Tag, read_columns, read_error};

pub(super) struct Relayed<'a> {
    pub text: &'a str,
    /// Without it, the text goes in a Query message.
    pub sql: Option<&'a ShardSql>,
    pub types: &'a [Oid],
    /// Needed for binary results.
    pub description: Option<Arc<Description>>,
}

impl<'a> Relayed<'a> {
    pub fn of(subject: Subject<'a>) -> Self {
        match subject {
            Subject::Text(tokens) => Self { text: tokens.text, sql: None, types: &[], description: None },
            Subject::Statement(statement) => Self::prepared(&statement.sql, statement.parameter_types()),
        }
    }

    pub fn prepared(sql: &'a ShardSql, types: &'a [Oid]) -> Self {
        Self { text: &sql.text, sql: Some(sql), types, description: None }
    }

    fn columns(&self) -> &[Column] {
        self.description.as_ref().and_then(|description| description.columns.as_deref()).unwrap_or_default()
    }

    fn embedded(&self, catalog: &Catalog, formats: &Formats) -> Embedded {
        Embedded::new(catalog, self.columns().iter().map(|column| column.type_oid), formats)
    }
}

impl Executor {
    pub(super) fn new_portal(&mut self) -> String {
        self.portals_opened += 1;
        format!("pgweave_{}", self.portals_opened)
    }

    /// The shard must have joined.
    pub(super) async fn relay(
        &mut self,
        shard: ShardId,
        relayed: Relayed<'_>,
        request: Request<'_>,
    ) -> Result<Progress> {
        let lasting = request.max_rows > 0 && self.txn.block != Block::None;
        let portal = if lasting { self.new_portal() } else { String::new() };
        self.queue(shard, &relayed, request, &portal)?;
        if relayed.sql.is_some() {
            self.txn.connection(shard)?.sync();
        }
        Ok(match self.pass_answer(shard, &relayed, request, None).await? {
            Some(tag) if lasting => {
                self.txn.connection(shard)?.close_portal(&portal);
                Progress::Done(tag)
            }
            Some(tag) => Progress::Done(tag),
            None if lasting => {
                let embedded = relayed.embedded(&self.scope.catalog, request.formats);
                Progress::Suspended(Some(Box::new(Rows::relayed(Feeds::suspended(shard, portal), embedded))))
            }
            None if self.txn.connection(shard)?.is_busy() => Progress::CopyIn(Box::new(CopyIn::Whole(shard))),
            None if request.max_rows > 0 => Progress::Suspended(None),
            None => return Err(SqlError::internal("a shard sent no command tag")),
        })
    }

    /// All but the Sync.
    pub(super) fn queue(&mut self, shard: ShardId, relayed: &Relayed, request: Request, portal: &str) -> Result<()> {
        let (catalog, connection) = (&*self.scope.catalog, self.txn.request(shard)?);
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

    /// Takes it from the shard, unless another client has `fetched` it. There is no tag if the statement has more rows,
    /// or wants COPY data.
    pub(super) async fn pass_answer(
        &mut self,
        shard: ShardId,
        relayed: &Relayed<'_>,
        request: Request<'_>,
        fetched: Option<Vec<Frame>>,
    ) -> Result<Option<Tag>> {
        let (catalog, out) = (&*self.scope.catalog, &mut self.out);
        let (embedded, mut fetched) = (relayed.embedded(catalog, request.formats), fetched.map(Vec::into_iter));
        let rewritten = relayed.sql.is_some_and(|sql| !std::ptr::eq(sql.text.as_str(), relayed.text));
        let (mut tag, mut is_exposed) = (None, self.txn.passage.exposed.is_some());
        loop {
            let frame = match fetched.as_mut().map(Iterator::next) {
                Some(Some(frame)) => frame,
                Some(None) => return Ok(tag),
                None => {
                    out.flush_if_full().await?;
                    self.txn.connection(shard)?.next().await?
                }
            };
            if is_exposed && b"TDCHnsZ".contains(&frame.kind()) {
                is_exposed = false;
                self.txn.confirm_route()?;
            }
            match frame.kind() {
                b'D' if !embedded.is_empty() => {
                    embedded.put_row(&mut out.buffer, catalog, shard, &Row(frame), relayed.columns().len())
                }
                b'D' | b'H' | b'd' | b'c' => out.relay(&frame),
                b'T' if out.origin.is_some() => {
                    let columns = to_home_columns(catalog, shard, read_columns(&frame)?);
                    out.describe(Describe::Yes, Some(&columns), request.formats);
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
}

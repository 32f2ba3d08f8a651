//! Passes a statement to one shard and its answer back, in one write each way.

use std::sync::Arc;

use super::fanout::feeds::Feeds;
use super::translate::{Embedded, put_description, to_home_columns, to_shard_arguments};
use super::{CopyIn, Describe, Executor, Progress, Request, Rows, Subject};
use crate::backend::ShardSql;
use crate::error::{Result, SqlError};
use crate::placement::ShardId;
use crate::txn::Block;
use crate::wire::{Description, Oid, Row, Tag, read_columns, read_error};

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
            Subject::Statement(statement) => Self {
                text: &statement.sql.text,
                sql: Some(&statement.sql),
                types: statement.parameter_types(),
                description: None,
            },
        }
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
        let (catalog, out, is_exposed) = (&*self.scope.catalog, &mut self.out, self.txn.passage.exposed.is_some());
        let connection = self.txn.request(shard)?;
        match relayed.sql {
            None => connection.query(relayed.text),
            Some(sql) => {
                let parsed = connection.parse(sql, |oid| catalog.shard_oid(shard, oid));
                connection.bind(
                    &portal,
                    parsed,
                    &to_shard_arguments(catalog, shard, relayed.types, request.arguments),
                    request.formats,
                );
                if request.describe != Describe::No {
                    connection.describe_portal(&portal);
                }
                connection.execute(&portal, request.max_rows);
                connection.sync();
            }
        }
        let columns =
            relayed.description.as_ref().and_then(|description| description.columns.as_deref()).unwrap_or_default();
        let embedded = Embedded::new(catalog, columns.iter().map(|column| column.type_oid), request.formats);
        let rewritten = relayed.sql.is_some_and(|sql| !std::ptr::eq(sql.text.as_str(), relayed.text));
        let (mut tag, mut is_exposed) = (None, is_exposed);
        loop {
            let connection = self.txn.connection(shard)?;
            let frame = match connection.buffered()? {
                Some(frame) => frame,
                None => {
                    out.flush_if_full().await?;
                    connection.next().await?
                }
            };
            if is_exposed && b"TDCHnsZ".contains(&frame.kind()) {
                is_exposed = false;
                self.txn.confirm_route()?;
            }
            match frame.kind() {
                b'D' if !embedded.is_empty() => {
                    embedded.put_row(&mut out.buffer, catalog, shard, &Row(frame), columns.len())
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
                    return Ok(Progress::CopyIn(Box::new(CopyIn::Whole(shard))));
                }
                b'Z' => break,
                _ => {}
            }
        }
        Ok(match tag {
            Some(tag) if lasting => {
                self.txn.connection(shard)?.close_portal(&portal);
                Progress::Done(tag)
            }
            Some(tag) => Progress::Done(tag),
            None if lasting => {
                Progress::Suspended(Some(Box::new(Rows::relayed(Feeds::suspended(shard, portal), embedded))))
            }
            None if request.max_rows > 0 => Progress::Suspended(None),
            None => return Err(SqlError::internal("a shard sent no command tag")),
        })
    }
}

//! `COPY ... TO STDOUT`. Over several shards it is a query, whose rows the proxy writes in COPY's format.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::options::Options;
use crate::catalog::{Placement, RelationKind, Table};
use crate::copy::{Format, Writer};
use crate::error::{Result, SqlError, SqlState};
use crate::exec::fanout::rows::Sink;
use crate::exec::relay::Relayed;
use crate::exec::{Executor, Progress, Request, Statement, Subject};
use crate::placement::ShardId;
use crate::sql::command::{Command, Copy, CopySubject};
use crate::sql::quote_name;
use crate::sql::tree::Span;
use crate::wire::{Formats, Tag, put, read_error};

pub fn not_client() -> SqlError {
    SqlError::refusal(
        "COPY cannot use a server's file or program across shards",
        "Use STDIN or STDOUT, as psql's \\copy does.",
    )
}

/// A query could select more than `COPY` may name.
fn check_columns(table: &Table, names: &[String]) -> Result<()> {
    for (index, name) in names.iter().enumerate() {
        let (code, fault) = match table.column(name) {
            None => (SqlState::UNDEFINED_COLUMN, format!("of relation \"{}\" does not exist", table.name)),
            Some(column) if column.generated => (SqlState::INVALID_COLUMN_REFERENCE, "is a generated column".into()),
            Some(_) if names[..index].contains(name) => (SqlState::DUPLICATE_COLUMN, "specified more than once".into()),
            Some(_) => continue,
        };
        return Err(SqlError::new(code, format!("column \"{name}\" {fault}")));
    }
    Ok(())
}

impl Executor {
    pub async fn copy_out(&mut self, outer: &Arc<Statement>, copy: &Copy, request: Request<'_>) -> Result<Progress> {
        let whole = Relayed::of(Subject::Statement(outer));
        let statement = match &copy.subject {
            CopySubject::Query(span) => self.inner_statement(outer, *span, &[]).await?,
            CopySubject::Table { name, columns } => {
                let table = self
                    .scope
                    .names()
                    .table(name)
                    .filter(|table| table.kind == RelationKind::Table && table.placement != Placement::Local);
                let Some(table) = table else {
                    self.txn.join(ShardId::HOME).await?;
                    return self.relay(ShardId::HOME, whole, request).await;
                };
                check_columns(table, columns)?;
                let all = || table.stored_columns().map(|column| column.name.clone()).collect();
                let columns: Vec<String> = (if columns.is_empty() { all() } else { columns.clone() })
                    .iter()
                    .map(|name| quote_name(name))
                    .collect();
                let text = format!("SELECT {} FROM ONLY {}", columns.join(", "), table.sql_name());
                self.statement(&text, &[]).await?
            }
        };
        if statement.command != Command::Query || !copy.client {
            self.describe(outer).await?;
            return Err(not_client());
        }
        let subject = Subject::Statement(&statement);
        let span = if let CopySubject::Query(span) = copy.subject { span } else { Span::default() };
        let route = match self.route_inner((outer, span), &statement, request).await? {
            ControlFlow::Continue(route) => route,
            ControlFlow::Break(progress) => return Ok(progress),
        };
        let options = Options { list: &copy.options, columns: &[] };
        let sole = self.sole_shard(&route, self.inputs(subject, request.arguments))?;
        // Binary rows may hold OIDs.
        let as_it_is = |shard| shard == ShardId::HOME || options.text("format") != Some("binary");
        if let Some(shard) = sole.filter(|&shard| as_it_is(shard) || route.keyed.is_some()) {
            self.enter(&route, shard, subject, request.arguments).await?;
            let progress = self.relay(shard, whole, request).await?;
            return self.leave(&route, shard, subject, request.arguments).await.map(|()| progress);
        }

        self.describe(outer).await?;
        if route.into.is_some() {
            return Err(SqlError::refusal("COPY (SELECT INTO) is not supported", "Leave out INTO."));
        } else if self.describe(&statement).await?.columns.is_none() {
            return Err(SqlError::refusal(
                "COPY query must have a RETURNING clause",
                "Add one, or run the write by itself.",
            ));
        }
        let planned = self.plan(&statement, &route, request.arguments).await?;
        let columns: Vec<String> =
            planned.description.columns.iter().flatten().map(|column| column.name.clone()).collect();
        let options = Options { columns: &columns, ..options };
        let (dialect, forced) = (options.dialect()?, options.positions("force_quote"));
        let writer = Writer { dialect, force_quote: (0..columns.len()).map(|index| forced.contains(&index)).collect() };
        let (binary, trailer) = (writer.dialect.format == Format::Binary, writer.dialect.trailer());
        let mut header = self.copy_header(&options).await?;
        header.truncate(header.len().saturating_sub(trailer.len()));
        let formats = if binary { Formats::Binary } else { Formats::Text };
        let mut rows = self.open(&planned, &route, subject, Request { formats: &formats, ..request }, false).await?;
        self.out.describe(request.describe, None, request.formats);
        put::copy_response(&mut self.out.buffer, b'H', binary, columns.len());
        // Readers of the binary format expect its header in the first row's message.
        if !binary && !header.is_empty() {
            put::raw(&mut self.out.buffer, b'd', &std::mem::take(&mut header));
        }
        let (count, _) = rows.send(self, u64::MAX, Sink::Copy(&writer, &mut header)).await?;
        binary.then(|| put::raw(&mut self.out.buffer, b'd', &[&header, trailer].concat()));
        put::empty(&mut self.out.buffer, b'c');
        self.leave(&route, rows.feeds.shard(0), subject, request.arguments).await?;
        Ok(Progress::Done(Tag::Counted("COPY", count)))
    }

    /// What Postgres writes for no rows. This also has it judge the options.
    async fn copy_header(&mut self, options: &Options<'_>) -> Result<Vec<u8>> {
        let columns: Vec<String> = options.columns.iter().map(|name| format!("NULL AS {}", quote_name(name))).collect();
        let shard = self.txn.side_shard();
        self.txn.borrow(shard).await?;
        let connection = self.txn.request(shard)?;
        connection.query(&format!("COPY (SELECT {} WHERE false) TO STDOUT{}", columns.join(", "), options.sql()));
        let mut header = Vec::new();
        loop {
            let frame = connection.next().await?;
            match frame.kind() {
                b'd' => header.extend_from_slice(frame.body()),
                b'E' => return Err(read_error(&frame).without(b'P')),
                b'Z' => break,
                _ => {}
            }
        }
        self.txn.shed();
        Ok(header)
    }
}

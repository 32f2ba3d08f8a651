//! `COPY ... TO STDOUT`, run as a query whose sink writes the rows in COPY's format.

use std::ops::ControlFlow;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::options::{CopyOptions, server_file_refusal};
use crate::catalog::{Placement, RelationKind, Table};
use crate::copy::Writer;
use crate::error::{Result, SqlError, SqlState};
use crate::exec::dispatch::run_query;
use crate::exec::execution::Execution;
use crate::exec::outcome::Outcome;
use crate::exec::relay::{Relayed, relay};
use crate::exec::rows::{Destination, Rows};
use crate::exec::sink::{Envelope, Sink};
use crate::placement::ShardId;
use crate::plan::{Delivery, DistributedPlan, Plan};
use crate::sql::command::{Command, Copy, CopyOption, CopySubject};
use crate::sql::quote_name;
use crate::sql::tree::Span;
use crate::statement::{
    Request, Statement, StatementCtx, StatementSource, describe_statement, inner_statement, statement_for,
};
use crate::txn::Transaction;
use crate::wire::{Column, Formats, Tag, put, read_error};

struct CopySink<'a> {
    envelope: Envelope<'a>,
    options: &'a [CopyOption],
    is_binary: bool,
    /// The writer for a distributed plan's rows, and the header that precedes them.
    writer: Option<(Writer, Vec<u8>)>,
}

pub async fn copy_out(
    ctx: &mut StatementCtx<'_>,
    command: &Arc<Statement>,
    copy: &Copy,
    request: Request<'_>,
) -> Result<Outcome> {
    let (query, span) = match &copy.subject {
        &CopySubject::Query(span) => (inner_statement(ctx, command, span, &[]).await?, span),
        CopySubject::Table { name, columns } => {
            let is_placed =
                |table: &&Arc<Table>| table.kind == RelationKind::Table && table.placement != Placement::Local;
            let Some(table) = ctx.names.resolver().table(name).filter(is_placed) else {
                ctx.txn.join(ShardId::HOME).await?;
                return relay(ctx, ShardId::HOME, Relayed::of(StatementSource::Statement(command)), request).await;
            };
            check_columns(table, columns)?;
            let columns = match columns.is_empty() {
                true => Vec::from_iter(table.stored_columns().map(|column| quote_name(&column.name))),
                false => columns.iter().map(|name| quote_name(name)).collect(),
            };
            let text = format!("SELECT {} FROM ONLY {}", columns.join(", "), table.sql_name());
            (statement_for(ctx, &text, &[]).await?, Span::default())
        }
    };
    if query.command != Command::Query || !copy.client {
        describe_statement(ctx, command).await?;
        return Err(server_file_refusal());
    }
    let is_binary = CopyOptions { list: &copy.options, columns: &[] }.text("format") == Some("binary");
    let mut sink = CopySink {
        envelope: Envelope { command, query: &query, span },
        options: &copy.options,
        is_binary,
        writer: None,
    };
    request.describe_to(ctx.out, None);
    let formats = if is_binary { &Formats::Binary } else { &Formats::Text };
    let request = Request { formats, ..Request::new(request.arguments) };
    run_query(ctx, StatementSource::Statement(&query), request, &mut sink).await
}

impl CopySink<'_> {
    async fn make_writer(
        &mut self,
        ctx: &mut StatementCtx<'_>,
        steps: &DistributedPlan,
    ) -> Result<ControlFlow<Outcome>> {
        describe_statement(ctx, self.envelope.command).await?;
        let Some(columns) = &steps.description.columns else {
            return Err(SqlError::refusal(
                "COPY query must have a RETURNING clause",
                "Add one, or run the write by itself.",
            ));
        };
        let columns = Vec::from_iter(columns.iter().map(|column| column.name.clone()));
        let options = CopyOptions { list: self.options, columns: &columns };
        let (dialect, forced) = (options.dialect()?, options.positions("force_quote"));
        let mut header = copy_header(ctx.txn, &options).await?;
        header.truncate(header.len().saturating_sub(dialect.trailer().len()));
        let force_quote = (0..columns.len()).map(|index| forced.contains(&index)).collect();
        self.writer = Some((Writer { dialect, force_quote }, header));
        Ok(ControlFlow::Continue(()))
    }

    async fn write(&self, ctx: &mut StatementCtx<'_>, mut rows: Box<Rows>) -> Result<Outcome> {
        let (writer, header) = self.writer.as_ref().ok_or_else(|| SqlError::internal("COPY has no format"))?;
        let mut header = header.clone();
        put::copy_response(&mut ctx.out.buffer, b'H', self.is_binary, writer.force_quote.len());
        // Readers of the binary format expect its header in the first row's message.
        if !self.is_binary && !header.is_empty() {
            put::raw(&mut ctx.out.buffer, b'd', &std::mem::take(&mut header));
        }
        let (count, _) = rows.send(ctx, u64::MAX, Destination::Copy(writer, &mut header)).await?;
        if self.is_binary {
            put::raw(&mut ctx.out.buffer, b'd', &[&header, writer.dialect.trailer()].concat());
        }
        put::empty(&mut ctx.out.buffer, b'c');
        Ok(Outcome::Done(Tag::Counted("COPY", count)))
    }
}

impl Sink for CopySink<'_> {
    fn delivery(&self) -> Delivery<'_> {
        Delivery::Copy { is_binary: self.is_binary }
    }

    /// Fetches the header before the plan runs, because no connection is free once rows are streaming.
    fn before_plan<'a>(
        &'a mut self,
        ctx: &'a mut StatementCtx<'_>,
        _: &'a Execution<'_>,
        plan: &'a Plan<'_>,
    ) -> Option<BoxFuture<'a, Result<ControlFlow<Outcome>>>> {
        if matches!(plan, Plan::Rewrite { .. } | Plan::IndexOnlyScan { .. }) {
            // A mistake must be reported with its position in the client's own text.
            let command = self.envelope.command;
            return Some(Box::pin(async { describe_statement(ctx, command).await.map(|_| ControlFlow::Continue(())) }));
        }
        let steps = plan.steps().filter(|_| self.writer.is_none())?;
        Some(Box::pin(self.make_writer(ctx, steps)))
    }

    fn relay<'a>(
        &'a mut self,
        ctx: &'a mut StatementCtx<'_>,
        shard: ShardId,
        query: &'a Arc<Statement>,
        request: Request<'a>,
    ) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(self.envelope.relay(ctx, shard, query, request))
    }

    fn receive<'a>(
        &'a mut self,
        ctx: &'a mut StatementCtx<'_>,
        rows: Box<Rows>,
        _: Option<&'a [Column]>,
        _: Request<'a>,
    ) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(self.write(ctx, rows))
    }
}

/// Raises `COPY`'s errors for a column list, since the `SELECT` that replaces the COPY would accept more.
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

/// What Postgres writes for a COPY of no rows: the header and the trailer. This also makes it validate the options.
async fn copy_header(txn: &mut Transaction, options: &CopyOptions<'_>) -> Result<Vec<u8>> {
    let columns: Vec<String> = options.columns.iter().map(|name| format!("NULL AS {}", quote_name(name))).collect();
    let shard = txn.internal_query_shard();
    txn.borrow_connection(shard).await?;
    let connection = txn.request(shard)?;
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
    txn.return_borrowed();
    Ok(header)
}

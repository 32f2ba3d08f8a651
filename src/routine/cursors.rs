//! The cursors that stored code opens. The proxy reads all of a cursor's rows, and declares a cursor over them on one
//! shard. Other functions and the client can then use it, and it ends with its savepoint or transaction.

use std::collections::HashMap;

use super::nested::ResultSet;
use super::text_rows::TextRows;
use super::value::{Parameters, Record, unsupported};
use crate::error::{Result, SqlError, SqlState};
use crate::exec::{Relayed, relay};
use crate::placement::ShardId;
use crate::sql::{ShardSql, quote_literal, quote_name};
use crate::statement::{Request, StatementCtx};
use crate::wire::{Describe, Row, read_columns};

/// Where a `FETCH` or `MOVE` goes.
#[derive(Clone, Copy)]
pub enum Movement {
    Absolute(i64),
    Relative(i64),
    /// Over each row on the way. Negative for backward.
    Step(i64),
}

/// The shard of each cursor that a running function has used.
#[derive(Default)]
pub struct CodeCursors(HashMap<String, ShardId>);

impl CodeCursors {
    pub async fn open(&mut self, ctx: &mut StatementCtx<'_>, name: &str, result: &ResultSet) -> Result<()> {
        let mut parameters = Parameters::default();
        let rows = TextRows::of(result).select_sql(ctx, &mut parameters).await?;
        let (shard, sql) = (ctx.txn.first_shard().unwrap_or(ShardId::HOME), quote_name(name));
        let declared = run_on(ctx, shard, &format!("DECLARE {sql} SCROLL CURSOR FOR {rows}"), &parameters).await;
        declared.map_err(|error| match error.is(&SqlState::DUPLICATE_CURSOR) {
            true => SqlError::new(SqlState::DUPLICATE_CURSOR, format!("cursor \"{name}\" already in use")),
            false => error,
        })?;
        self.0.insert(name.into(), shard);
        Ok(())
    }

    /// Returns the row that the cursor ends on, with NULLs if there is none, and how many rows it has passed.
    pub async fn fetch(
        &mut self,
        ctx: &mut StatementCtx<'_>,
        name: &str,
        movement: Movement,
        wants_row: bool,
    ) -> Result<(Record, u64)> {
        let direction = match movement {
            Movement::Absolute(to) => format!("ABSOLUTE {to}"),
            Movement::Relative(by) => format!("RELATIVE {by}"),
            Movement::Step(i64::MAX) => "FORWARD ALL".into(),
            Movement::Step(by) if by == -i64::MAX => "BACKWARD ALL".into(),
            Movement::Step(by) => format!("FORWARD {by}"),
        };
        let sql = format!("{} {direction} FROM {}", if wants_row { "FETCH" } else { "MOVE" }, quote_name(name));
        let shard = self.find(ctx, name).await?;
        let result = run_on(ctx, shard, &sql, &Parameters::default()).await?;
        Ok((result.record(result.rows.first()), result.count))
    }

    pub async fn close(&mut self, ctx: &mut StatementCtx<'_>, name: &str) -> Result<()> {
        let shard = self.find(ctx, name).await?;
        run_on(ctx, shard, &format!("CLOSE {}", quote_name(name)), &Parameters::default()).await.map(drop)
    }

    /// For a loop over the cursor, whose rows stay in the proxy. Any other use of that cursor is then refused.
    pub fn forget(&mut self, name: &str) {
        self.0.remove(name);
    }

    async fn find(&mut self, ctx: &mut StatementCtx<'_>, name: &str) -> Result<ShardId> {
        if let Some(&shard) = self.0.get(name) {
            return Ok(shard);
        }
        let (shards, literal) = (ctx.txn.joined(), quote_literal(name));
        let sql = format!("SELECT FROM pg_catalog.pg_cursors WHERE name = {literal} AND name !~ '^pgweave_'");
        let replies = ctx.txn.run_on(&shards, &sql).await?;
        let holders =
            shards.iter().zip(replies).filter(|(_, replies)| replies.iter().any(|each| !each.rows.is_empty()));
        // The client may have a cursor of this name that merges several shards' rows.
        let [(shard, _)] = Vec::from_iter(holders)[..] else {
            return Err(unsupported(format!("it uses cursor \"{name}\", which is not open on one shard")));
        };
        self.0.insert(name.into(), shard);
        Ok(shard)
    }
}

/// The name that Postgres would give the session's next cursor. A loop over a query uses one up too.
pub fn next_cursor_name(ctx: &mut StatementCtx<'_>) -> String {
    ctx.txn.unnamed_cursors += 1;
    format!("<unnamed portal {}>", ctx.txn.unnamed_cursors)
}

async fn run_on(ctx: &mut StatementCtx<'_>, shard: ShardId, sql: &str, parameters: &Parameters) -> Result<ResultSet> {
    ctx.txn.join_for_index(shard).await?;
    let statement = ShardSql::once(sql, parameters.types.clone());
    let request = Request { describe: Describe::IfRows, ..Request::new(&parameters.arguments) };
    let outer = ctx.out.start_capture(ctx.txn.cluster.config().limits.gather_size);
    let outcome = relay(ctx, shard, Relayed::prepared(&statement, &parameters.types), request).await;
    let frames = ctx.out.end_capture(outer);
    let count = outcome.map_err(|error| error.without(b'P'))?.into_tag()?.count();
    let columns = frames.iter().find(|frame| frame.kind() == b'T').map(read_columns).transpose()?;
    let rows = frames.into_iter().filter(|frame| frame.kind() == b'D').map(Row).collect();
    Ok(ResultSet { columns, rows, count, sql: sql.into() })
}

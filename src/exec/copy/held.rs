//! Holds the data of a `COPY FROM` that may have to run more than once. See `exec/replay`.

use std::sync::Arc;

use super::options::CopyOptions;
use crate::bind::groups_used;
use crate::catalog::{CodeEffects, Table};
use crate::error::{Result, SqlError, SqlState};
use crate::sql::command::Copy;
use crate::statement::{Request, Statement, StatementCtx};
use crate::wire::{Tag, put};

pub struct HeldCopy {
    statement: Arc<Statement>,
    data: Vec<u8>,
}

impl HeldCopy {
    /// Asks the client for the data, if a check, a default or the condition needs other shards. `attached` are the
    /// effects of writing the table.
    pub fn start(
        ctx: &mut StatementCtx<'_>,
        (statement, copy): (&Arc<Statement>, &Copy),
        (table, listed): (&Table, &[String]),
        attached: &CodeEffects,
        request: Request<'_>,
    ) -> Option<Self> {
        let (catalog, has_marker) = (&ctx.names.catalog, copy.options.iter().any(|option| option.name == "default"));
        let omitted = table.columns.iter().filter(|it| has_marker || !listed.is_empty() && !listed.contains(&it.name));
        let mut defaults = omitted.filter_map(|column| column.default.as_deref());
        let is_remote = |condition: CodeEffects| {
            condition.has_stubs
                || !groups_used(catalog, &condition).is_empty()
                || table.distribution().is_some() && ctx.names.resolver().reads_local(&condition)
        };
        let has_stubs = attached.has_stubs
            || defaults.any(|text| catalog.effects_of_text(text).has_stubs)
            || copy.filter.is_some_and(|span| is_remote(catalog.effects_of_text(statement.tokens().source(span))));
        if !has_stubs || !copy.client || ctx.call.has_answers {
            return None;
        }
        let is_binary = CopyOptions { list: &copy.options, columns: &[] }.text("format") == Some("binary");
        let width = if listed.is_empty() { table.stored_columns().count() } else { listed.len() };
        ctx.out.describe(request.describe, None, request.formats);
        put::copy_response(&mut ctx.out.buffer, b'G', is_binary, width);
        Some(Self { statement: statement.clone(), data: Vec::new() })
    }

    pub fn push(&mut self, ctx: &StatementCtx<'_>, data: &[u8]) -> Result<()> {
        if self.data.len() + data.len() > ctx.txn.cluster.config().limits.gather_size {
            let message = "a COPY whose checks read other shards has more data than limits.gather_size allows";
            return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).hint("Split the data."));
        }
        self.data.extend_from_slice(data);
        Ok(())
    }

    pub async fn finish(self, ctx: &mut StatementCtx<'_>) -> Result<Tag> {
        ctx.host()?.replay_copy(ctx, &self.statement, &self.data).await
    }
}

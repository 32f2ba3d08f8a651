//! Has the host fire the lifted triggers around a write.

use std::sync::Arc;

use super::execution::Execution;
use super::outcome::Outcome;
use crate::bind::{WriteTarget, bind, separable_write, write_targets};
use crate::error::{Result, SqlError};
use crate::plan::Delivery;
use crate::statement::{Request, Statement, StatementCtx, resolve_statement};
use crate::wire::Tag;

/// A query that may fire lifted triggers.
pub struct WriteFiring {
    statement: Arc<Statement>,
    targets: Vec<WriteTarget>,
    has_separable_write: bool,
}

impl WriteFiring {
    pub async fn of(ctx: &mut StatementCtx<'_>, query: &Execution<'_>) -> Result<Self> {
        let statement = resolve_statement(ctx, query.source).await?;
        let Ok(bound) = bind(ctx.names.resolver(), statement.tokens()) else {
            let reason = "pgweave cannot read this statement, which may fire a trigger that needs several shards";
            return Err(SqlError::refusal(reason, "Write it with more common syntax."));
        };
        let targets = write_targets(statement.tokens(), &bound);
        let has_separable_write = separable_write(&ctx.names.catalog, statement.tokens(), &bound).is_some();
        Ok(Self { statement, targets, has_separable_write })
    }

    /// Has the host run the query, if that must become several: by lifted rules, or to separate a write from its CTE.
    pub async fn run_as_several(
        &self,
        ctx: &mut StatementCtx<'_>,
        request: Request<'_>,
        is_for_client: bool,
    ) -> Result<Option<Tag>> {
        let has_rules = self.targets.iter().any(WriteTarget::has_lifted_rules) && !ctx.call.has_applied_rules;
        if !has_rules && !self.has_separable_write {
            return Ok(None);
        } else if !is_for_client {
            let reason = "the proxy must apply rules or fire triggers for this write";
            return Err(SqlError::refusal(reason, "Send the write as a statement of its own."));
        }
        ctx.host()?.run_code(ctx, &self.statement, request).await.map(Some)
    }

    pub async fn begin(&self, ctx: &mut StatementCtx<'_>) -> Result<()> {
        ctx.host()?.begin_write(ctx, &self.targets).await
    }

    pub async fn end(
        self,
        ctx: &mut StatementCtx<'_>,
        request: Request<'_>,
        delivery: Delivery<'_>,
        outcome: Outcome,
    ) -> Result<Outcome> {
        let room = match (&outcome, delivery) {
            (Outcome::Done(_), Delivery::Client { is_paged: false }) => u64::MAX,
            (Outcome::Done(tag), Delivery::Client { .. }) => u64::from(request.max_rows).saturating_sub(tag.count()),
            _ => 0,
        };
        Ok(match (outcome, ctx.host()?.end_write(ctx, &self.targets, Some((&self.statement, request)), room).await?) {
            (Outcome::Done(tag), more) => Outcome::Done(with_more_rows(tag, more)),
            (outcome, _) => outcome,
        })
    }
}

pub fn with_more_rows(tag: Tag, more: Option<u64>) -> Tag {
    let (more, verbs) = (more.unwrap_or(0), ["INSERT 0", "UPDATE", "DELETE", "MERGE", "COPY"]);
    match verbs.into_iter().find(|verb| more > 0 && tag.text().is_some_and(|text| text.starts_with(verb))) {
        Some(verb) => Tag::Counted(verb, tag.count() + more),
        None => tag,
    }
}

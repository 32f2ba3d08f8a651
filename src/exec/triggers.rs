//! Has the host fire the lifted triggers around a write.

use std::sync::Arc;

use super::execution::Execution;
use super::outcome::Outcome;
use crate::bind::{WriteTarget, bind, write_targets};
use crate::error::{Result, SqlError};
use crate::plan::Delivery;
use crate::statement::{Request, Statement, StatementCtx, resolve_statement};
use crate::wire::Tag;

/// A query whose `BEFORE STATEMENT` triggers have fired.
pub struct WriteFiring {
    statement: Arc<Statement>,
    targets: Vec<WriteTarget>,
}

impl WriteFiring {
    pub async fn begin(ctx: &mut StatementCtx<'_>, query: &Execution<'_>) -> Result<Self> {
        let statement = resolve_statement(ctx, query.source).await?;
        let Ok(bound) = bind(ctx.names.resolver(), statement.tokens()) else {
            let reason = "pgweave cannot read this statement, which may fire a trigger that needs several shards";
            return Err(SqlError::refusal(reason, "Write it with more common syntax."));
        };
        let targets = write_targets(statement.tokens(), &bound);
        ctx.host()?.begin_write(ctx, &targets).await?;
        Ok(Self { statement, targets })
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

//! The SQL statements of a function, with `CALL`, `COMMIT` and `ROLLBACK`.

use crate::error::{Result, SqlError, SqlState};
use crate::exec::{commit_transaction, roll_back_transaction};
use crate::routine::definition::ResolvedCall;
use crate::routine::evaluate::{as_variable, run_query};
use crate::routine::substitute::substitute;
use crate::routine::value::{Held, unsupported};
use crate::sql::command::Command;
use crate::sql::plpgsql::{PlQuery, VariablePath, call_argument, has_returning};
use crate::sql::{Tokens, classify, lex};
use crate::statement::StatementCtx;
use crate::txn::TxnBlock;

use super::Interpreter;
use crate::routine::nested::fetch_all;

impl<'p> Interpreter<'p> {
    pub(super) async fn run_statement(
        &mut self,
        ctx: &mut StatementCtx<'_>,
        query: &PlQuery,
        into: &[VariablePath],
        is_strict: bool,
    ) -> Result<()> {
        let (mut list, text) = (Vec::new(), if let PlQuery::Static(sql) = query { sql } else { "" });
        lex(text, &mut list);
        let tokens = Tokens { text, list: &list };
        let command = classify(tokens);
        if let Command::Call { .. } = command {
            return self.call_procedure(ctx, tokens).await;
        }
        let limit = (!into.is_empty()).then_some(1 + usize::from(is_strict));
        let result = run_query(ctx, &self.frame, query, limit).await?;
        let is_write = has_returning(tokens);
        match (query, &command) {
            (PlQuery::Static(_), Command::Query) if limit.is_some() => self.count(result.rows.len().min(1) as u64),
            (PlQuery::Static(_), Command::Query) => self.count(result.count),
            _ => self.row_count = result.count,
        }
        let syntax_error = |message| Err(SqlError::new(SqlState::SYNTAX_ERROR, message));
        match (into.is_empty(), result.columns.is_some(), result.rows.len()) {
            (true, true, _) if !text.is_empty() => syntax_error("query has no destination for result data"),
            (true, ..) => Ok(()),
            (_, false, _) => syntax_error("INTO used with a command that cannot return data"),
            (.., 0) if is_strict => Err(SqlError::new(SqlState::NO_DATA_FOUND, "query returned no rows")),
            (.., 2..) if is_strict || is_write => {
                Err(SqlError::new(SqlState::TOO_MANY_ROWS, "query returned more than one row"))
            }
            _ => self.frame.assign_row(ctx, into, result.record(result.rows.first())).await,
        }
    }

    /// Runs a `CALL`, and assigns its outputs to the variables that were their arguments.
    async fn call_procedure(&mut self, ctx: &mut StatementCtx<'_>, tokens: Tokens<'_>) -> Result<()> {
        let (sql, parameters) = substitute(ctx, &self.frame, tokens.text).await?;
        let mut list = Vec::new();
        lex(&sql, &mut list);
        let bound = Tokens { text: &sql, list: &list };
        let (Command::Call { arguments: written, .. }, Command::Call { name, arguments }) =
            (classify(tokens), classify(bound))
        else {
            return Err(unsupported("pgweave cannot read one of its calls"));
        };
        let result = fetch_all(ctx, &sql, &parameters).await?;
        if result.columns.is_none() {
            return Ok(());
        }
        let call = ResolvedCall::find(ctx, bound, &parameters.types, (&name, &arguments), true).await?;
        let outputs =
            call.routine.parameters.iter().zip(&call.arguments).filter(|(parameter, _)| parameter.is_output());
        for ((_, given), (_, datum)) in outputs.zip(result.record(result.rows.first())) {
            let position = given.first().and_then(|given| arguments.iter().position(|span| span.contains(given.value)));
            let value = position.map(|at| call_argument(tokens, written[at]).value);
            let target = value.and_then(|value| as_variable(ctx, &self.frame, tokens.source(value)));
            let target = target.ok_or_else(|| unsupported("an output parameter's argument is not a variable"))?;
            self.frame.assign(ctx, &target, Held::Datum(datum)).await?;
        }
        Ok(())
    }
}

/// `COMMIT` or `ROLLBACK`. A new transaction starts at once.
pub(super) async fn end_transaction(ctx: &mut StatementCtx<'_>, commits: bool) -> Result<()> {
    if !ctx.call.may_commit {
        return Err(SqlError::new(SqlState::INVALID_TRANSACTION_TERMINATION, "invalid transaction termination"));
    }
    // What has been committed must not be done again by a retry of the client's statement.
    ctx.out.forbid_rewind();
    match commits {
        true => commit_transaction(ctx).await?,
        false => roll_back_transaction(ctx).await,
    }
    ctx.txn.start_statement();
    ctx.refresh().await?;
    ctx.txn.block = TxnBlock::Explicit;
    Ok(())
}

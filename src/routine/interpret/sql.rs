//! The statements of a function that run SQL: queries and writes, `CALL`, and those of cursors.

use super::Interpreter;
use super::blocks::resolve_type;
use crate::error::{Result, SqlError, SqlState};
use crate::routine::cursors::{Movement, next_cursor_name};
use crate::routine::evaluate::{as_variable, evaluate, evaluate_integer, run_query, run_sql};
use crate::routine::frame::Variable;
use crate::routine::nested::{ResultSet, fetch_all};
use crate::routine::resolve::ResolvedCall;
use crate::routine::substitute::substitute;
use crate::routine::value::{Datum, VariableValue, unsupported};
use crate::sql::command::Command;
use crate::sql::plpgsql::{PlDeclaration, PlDirection, PlQuery, VariablePath, call_argument, has_returning};
use crate::sql::{Tokens, classify, lex};
use crate::statement::StatementCtx;
use crate::wire::oid::REFCURSOR;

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
        if let (Some(limit), PlQuery::Static(_)) = (limit, query) {
            result.check_read_ahead(ctx, limit)?;
        }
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
            self.frame.assign(ctx, &target, VariableValue::Datum(datum)).await?;
        }
        Ok(())
    }

    pub(super) async fn open(
        &mut self,
        ctx: &mut StatementCtx<'_>,
        cursor: &str,
        arguments: &[(Option<String>, String)],
        query: Option<&PlQuery>,
    ) -> Result<()> {
        let (result, path) = (self.read_cursor(ctx, cursor, arguments, query).await?, [cursor.to_owned()]);
        check_lazy(ctx, &result.sql)?;
        let name = self.frame.read(ctx, &path).await?.into_datum().text.unwrap_or_else(|| next_cursor_name(ctx));
        self.cursors.open(ctx, &name, &result).await?;
        self.frame.assign(ctx, &path, VariableValue::Datum(Datum::new(REFCURSOR, name))).await
    }

    /// All rows of the cursor's query.
    pub(super) async fn read_cursor(
        &mut self,
        ctx: &mut StatementCtx<'_>,
        cursor: &str,
        arguments: &[(Option<String>, String)],
        query: Option<&PlQuery>,
    ) -> Result<ResultSet> {
        let (path, depth) = ([cursor.to_owned()], self.frame.depth());
        let (id, _) = self.frame.require(ctx, &path)?;
        let result = match (query, self.bound_cursors.iter().find(|(bound, _)| *bound == id).map(|bound| bound.1)) {
            (Some(query), _) => run_query(ctx, &self.frame, query, None).await?,
            (None, Some(PlDeclaration::Cursor { parameters, query })) => {
                let mut values = Vec::new();
                for (position, (name, value)) in arguments.iter().enumerate() {
                    let named = parameters.iter().find(|(own, _)| Some(own) == name.as_ref());
                    values
                        .extend(named.or(parameters.get(position)).zip(Some(evaluate(ctx, &self.frame, value).await?)));
                }
                // The query's names mean what they did where the cursor was declared.
                let later = self.frame.declared_after(id);
                self.frame.enter(Some(&path[0]));
                for ((name, kind), value) in values {
                    let kind = resolve_type(ctx, &mut self.frame, kind).await?;
                    self.frame.declare(name, Variable::declared(kind));
                    self.frame.assign(ctx, std::slice::from_ref(name), value).await?;
                }
                self.frame.hidden = later;
                let outcome = run_sql(ctx, &self.frame, query).await;
                self.frame.hidden = 0..0;
                outcome?
            }
            _ => return Err(unsupported(format!("\"{cursor}\" is not a cursor with a query"))),
        };
        self.frame.leave_to(depth);
        result.with_rows()
    }

    pub(super) async fn cursor_name(&self, ctx: &mut StatementCtx<'_>, cursor: &str) -> Result<String> {
        let name = self.frame.read(ctx, &[cursor.into()]).await?.into_datum().text;
        name.ok_or_else(|| {
            SqlError::new(SqlState::NULL_VALUE_NOT_ALLOWED, format!("cursor variable \"{cursor}\" is null"))
        })
    }

    pub(super) async fn movement(&self, ctx: &mut StatementCtx<'_>, direction: &PlDirection) -> Result<Movement> {
        let mut number =
            async |sql| evaluate_integer(ctx, &self.frame, sql, "relative or absolute cursor position").await;
        Ok(match direction {
            PlDirection::Absolute(to) => Movement::Absolute(number(to).await?),
            PlDirection::Relative(by) => Movement::Relative(number(by).await?),
            PlDirection::Step { is_backward, count } => {
                let count = if let Some(count) = count { number(count).await? } else { i64::MAX };
                Movement::Step(if *is_backward { -count } else { count })
            }
        })
    }
}

/// A cursor's rows are all read when it is opened, which is exact only if reading a row has no effect.
fn check_lazy(ctx: &StatementCtx<'_>, query: &str) -> Result<()> {
    let effects = ctx.names.catalog.effects_of_text(query);
    if effects.volatile || effects.changes {
        Err(unsupported("a cursor's query locks rows or calls a volatile function"))
    } else {
        Ok(())
    }
}

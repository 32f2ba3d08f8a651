//! `LOOP`, `WHILE`, `FOR` and `FOREACH`.

use super::{Flow, Interpreter};
use crate::error::{Result, SqlError, SqlState};
use crate::routine::cursors::next_cursor_name;
use crate::routine::evaluate::{evaluate, evaluate_integer, is_true, run_query};
use crate::routine::frame::{Variable, VariableId};
use crate::routine::nested::ResultSet;
use crate::routine::nested::fetch_all;
use crate::routine::value::Parameters;
use crate::routine::value::{Datum, VariableValue, unsupported};
use crate::sql::plpgsql::{PlLoop, PlStatement, VariablePath, select_list};
use crate::statement::StatementCtx;
use crate::wire::oid::INT4;

/// How many rows PL/pgSQL fetches before the first round of a loop over a query.
const PREFETCHED: usize = 10;

/// Where a running loop is.
enum Rounds<'k> {
    While(Option<&'k str>),
    Count { variable: VariableId, next: i64, last: i64, step: i64 },
    Rows { targets: &'k [VariablePath], result: ResultSet, next: usize },
    Elements { target: &'k VariablePath, result: ResultSet, next: usize },
    Cursor { variable: VariableId, result: ResultSet, next: usize },
}

impl<'p> Interpreter<'p> {
    pub(super) async fn run_loop(
        &mut self,
        ctx: &mut StatementCtx<'_>,
        label: Option<&String>,
        kind: &PlLoop,
        body: &'p [PlStatement],
    ) -> Result<Flow> {
        let depth = self.frame.depth();
        let (mut rounds, mut has_run) = (self.start_loop(ctx, label, kind).await?, false);
        let is_write = matches!(&rounds, Rounds::Rows { result, .. } if select_list(&result.sql).is_empty());
        let was_in_write = self.is_in_write;
        let flow = loop {
            if !self.start_round(ctx, &mut rounds).await? {
                break Flow::Next;
            }
            has_run = true;
            self.is_in_write |= is_write;
            let outcome = self.run_all(ctx, body).await;
            self.is_in_write = was_in_write;
            match outcome? {
                Flow::Exit { continues, label: wanted } if wanted.is_none() || wanted.as_ref() == label => {
                    if !continues {
                        break Flow::Next;
                    }
                }
                Flow::Next => {}
                outer => break outer,
            }
        };
        self.frame.leave_to(depth);
        if let Rounds::Rows { result, next, .. } = &rounds
            && !is_write
            && result.rows.len() > PREFETCHED.max(*next)
            && ctx.names.catalog.effects_of_text(&result.sql).changes
        {
            return Err(unsupported("a loop ends before it has read the rows that its query locks"));
        }
        if !matches!(kind, PlLoop::While(_)) {
            self.frame.set_bool(self.found, has_run);
        }
        Ok(flow)
    }

    async fn start_loop<'k>(
        &mut self,
        ctx: &mut StatementCtx<'_>,
        label: Option<&String>,
        kind: &'k PlLoop,
    ) -> Result<Rounds<'k>> {
        let frame = &self.frame;
        Ok(match kind {
            PlLoop::While(condition) => Rounds::While(condition.as_deref()),
            PlLoop::Count { variable, from, to, step, is_reverse } => {
                let next = evaluate_integer(ctx, frame, from, "lower bound of FOR loop").await?;
                let last = evaluate_integer(ctx, frame, to, "upper bound of FOR loop").await?;
                let step = evaluate_integer(ctx, frame, step.as_deref().unwrap_or("1"), "BY value of FOR loop").await?;
                if step <= 0 {
                    return Err(SqlError::new(
                        SqlState::INVALID_PARAMETER_VALUE,
                        "BY value of FOR loop must be greater than zero",
                    ));
                }
                self.frame.enter(label);
                let variable = self.frame.declare(variable, Variable::holding(Datum::null(INT4)));
                Rounds::Count { variable, next, last, step: if *is_reverse { -step } else { step } }
            }
            PlLoop::Rows { targets, query } => {
                let result = run_query(ctx, frame, query, None).await?.with_rows()?;
                result.check_read_ahead(ctx, 1)?;
                next_cursor_name(ctx);
                if result.rows.is_empty() {
                    self.frame.assign_row(ctx, targets, result.record(None)).await?;
                }
                Rounds::Rows { targets, result, next: 0 }
            }
            PlLoop::Cursor { variable, cursor, arguments } => {
                let result = self.read_cursor(ctx, cursor, arguments, None).await?;
                self.cursors.forget(cursor);
                self.frame.enter(label);
                Rounds::Cursor { variable: self.frame.declare(variable, Variable::declared(None)), result, next: 0 }
            }
            PlLoop::Elements { target, array } => {
                let (array, mut parameters) = (evaluate(ctx, frame, array).await?.into_datum(), Parameters::default());
                if array.text.is_none() {
                    return Err(SqlError::new(SqlState::NULL_VALUE_NOT_ALLOWED, "FOREACH expression must not be null"));
                }
                if !ctx.names.catalog.type_of(array.kind).is_some_and(|kind| kind.is_array) {
                    return Err(SqlError::new(SqlState::DATATYPE_MISMATCH, "FOREACH expression must yield an array"));
                }
                let sql = format!("SELECT pg_catalog.unnest({})", parameters.push(&array)?);
                Rounds::Elements { target, result: fetch_all(ctx, &sql, &parameters).await?, next: 0 }
            }
        })
    }

    /// Sets the loop's variables for the next round. False if there is none.
    async fn start_round(&mut self, ctx: &mut StatementCtx<'_>, rounds: &mut Rounds<'_>) -> Result<bool> {
        match rounds {
            Rounds::While(None) => {}
            Rounds::While(Some(condition)) => return is_true(ctx, &self.frame, condition).await,
            Rounds::Count { next, last, step, .. } if (*last - *next) * step.signum() < 0 => return Ok(false),
            Rounds::Count { variable, next, step, .. } => {
                self.frame.variable(*variable).value = Some(VariableValue::Datum(Datum::new(INT4, *next)));
                *next += *step;
            }
            Rounds::Rows { result, next, .. }
            | Rounds::Elements { result, next, .. }
            | Rounds::Cursor { result, next, .. }
                if *next == result.rows.len() =>
            {
                return Ok(false);
            }
            Rounds::Rows { targets, result, next } => {
                self.frame.assign_row(ctx, targets, result.record(result.rows.get(*next))).await?;
                *next += 1;
            }
            Rounds::Elements { target, result, next } => {
                let element = result.record(result.rows.get(*next)).remove(0).1;
                self.frame.assign(ctx, target, VariableValue::Datum(element)).await?;
                *next += 1;
            }
            Rounds::Cursor { variable, result, next } => {
                self.frame.variable(*variable).value =
                    Some(VariableValue::Record(result.record(result.rows.get(*next))));
                *next += 1;
            }
        }
        Ok(true)
    }
}

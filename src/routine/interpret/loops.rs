//! `LOOP`, `WHILE`, `FOR` and `FOREACH`.

use super::{Flow, Interpreter};
use crate::error::{Result, SqlError, SqlState};
use crate::routine::cursors::next_cursor_name;
use crate::routine::evaluate::{evaluate, evaluate_integer, is_true, run_query};
use crate::routine::frame::{Variable, VariableId};
use crate::routine::nested::ResultSet;
use crate::routine::nested::fetch_all;
use crate::routine::value::Parameters;
use crate::routine::value::{Datum, VariableValue, type_sql, unsupported};
use crate::sql::array_text;
use crate::sql::plpgsql::{PlLoop, PlStatement, VariablePath, select_list};
use crate::statement::StatementCtx;
use crate::wire::oid::{INT4, TEXT_ARRAY};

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
        let unread = match &rounds {
            Rounds::Rows { result, next, .. } if !is_write && result.rows.len() > PREFETCHED.max(*next) => Some(result),
            Rounds::Cursor { result, next, .. } if result.rows.len() > *next => Some(result),
            _ => None,
        };
        if unread.is_some_and(|result| ctx.names.catalog.effects_of_text(&result.sql).changes) {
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
                result.check_read_ahead(ctx, 0)?;
                self.cursors.forget(cursor);
                self.frame.enter(label);
                Rounds::Cursor { variable: self.frame.declare(variable, Variable::declared(None)), result, next: 0 }
            }
            PlLoop::Elements { target, array, slice } => {
                let (array, mut parameters) = (evaluate(ctx, frame, array).await?.into_datum(), Parameters::default());
                if array.text.is_none() {
                    return Err(SqlError::new(SqlState::NULL_VALUE_NOT_ALLOWED, "FOREACH expression must not be null"));
                }
                if !ctx.names.catalog.type_of(array.kind).is_some_and(|kind| kind.is_array) {
                    return Err(SqlError::new(SqlState::DATATYPE_MISMATCH, "FOREACH expression must yield an array"));
                }
                let sql = match slice {
                    0 => format!("SELECT pg_catalog.unnest({})", parameters.push(&array)?),
                    _ => {
                        let slices = slices_of(array.text.as_deref().unwrap_or_default(), *slice)?;
                        let slices = parameters.push(&Datum::new(TEXT_ARRAY, array_text(slices)))?;
                        format!("SELECT CAST(pg_catalog.unnest({slices}) AS {})", type_sql(ctx, array.kind)?)
                    }
                };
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

/// The texts of an array's parts that have this many dimensions.
fn slices_of(array: &str, dimensions: usize) -> Result<Vec<&str>> {
    if !array.starts_with('{') {
        return Err(unsupported("it slices an array whose subscripts do not start at 1"));
    }
    let all = if array == "{}" { 0 } else { array.bytes().take_while(|&byte| byte == b'{').count() };
    let outer = all.checked_sub(dimensions).ok_or_else(|| {
        let message = format!("slice dimension ({dimensions}) is out of the valid range 0..{all}");
        SqlError::new(SqlState::ARRAY_SUBSCRIPT_ERROR, message)
    })?;
    let (mut slices, mut bytes) = (Vec::new(), array.bytes().enumerate());
    let (mut depth, mut start, mut is_quoted) = (0, 0, false);
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => is_quoted = !is_quoted,
            b'{' if !is_quoted => (start, depth) = (if depth == outer { at } else { start }, depth + 1),
            b'}' if !is_quoted => {
                depth = depth.saturating_sub(1);
                slices.extend((depth == outer).then(|| &array[start..=at]));
            }
            _ => {}
        }
    }
    Ok(slices)
}

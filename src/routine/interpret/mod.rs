//! PL/pgSQL's control flow.

mod assign;
mod blocks;
mod loops;
mod sql;
mod stack;

use futures_util::future::BoxFuture;

use self::assign::assign;
pub use self::stack::with_stack;
use crate::error::{Result, SqlError, SqlState};
use crate::routine::cursors::CodeCursors;
use crate::routine::evaluate::{evaluate, evaluate_assigned, is_true, run_query, run_sql};
use crate::routine::frame::{CallFrame, Variable, VariableId};
use crate::routine::raise::{in_context, raise, stacked_item};
use crate::routine::returned::Returned;
use crate::routine::transaction::end_transaction;
use crate::routine::value::{Datum, VariableValue};
use crate::sql::plpgsql::{PlAction, PlDeclaration, PlQuery, PlRaise, PlStatement, has_untyped_field};
use crate::sql::quote_name;
use crate::statement::StatementCtx;
use crate::wire::oid::{BOOL, INT8, TEXT};

/// How a statement ends.
pub enum Flow {
    Next,
    Return,
    /// `EXIT`, or with `continues`, `CONTINUE`.
    Exit {
        continues: bool,
        label: Option<String>,
    },
}

pub struct Interpreter<'p> {
    pub frame: CallFrame,
    pub returned: Returned,
    cursors: CodeCursors,
    /// The function's signature.
    name: &'p str,
    /// The latest statement to start.
    statement: Option<&'p PlStatement>,
    /// The error that is being raised has this function in its context already.
    is_located: bool,
    found: VariableId,
    row_count: u64,
    /// A running `FOR` loop reads the rows of a write.
    is_in_write: bool,
    /// The error that the innermost running handler has caught.
    caught: Option<SqlError>,
    /// The declared cursors that are in scope, by variable.
    bound_cursors: Vec<(VariableId, &'p PlDeclaration)>,
}

impl<'p> Interpreter<'p> {
    pub fn new(name: &'p str, mut frame: CallFrame, returned: Returned) -> Self {
        let found = frame.declare("found", Variable::holding(Datum::new(BOOL, "f")));
        let (cursors, bound_cursors) = Default::default();
        Self {
            frame,
            returned,
            cursors,
            name,
            statement: None,
            is_located: false,
            found,
            row_count: 0,
            is_in_write: false,
            caught: None,
            bound_cursors,
        }
    }

    /// Adds where the code is to an error's context, unless a handler has raised the error again.
    pub fn locate(&self, error: SqlError) -> SqlError {
        if self.is_located {
            return error;
        }
        let sql = match self.statement.map(|statement| &statement.action) {
            Some(PlAction::Perform(sql) | PlAction::Sql { query: PlQuery::Static(sql), .. })
                if !error.is_in("P0002") && !error.is_in("P0003") =>
            {
                format!("SQL statement \"{sql}\"\n")
            }
            _ => String::new(),
        };
        in_context(error, sql + &self.place())
    }

    fn place(&self) -> String {
        match self.statement {
            Some(PlStatement { line, action }) => {
                format!("PL/pgSQL function {} line {line} at {}", self.name, action.name())
            }
            None => format!("PL/pgSQL function {} during statement block local variable initialization", self.name),
        }
    }

    fn run_all<'a>(
        &'a mut self,
        ctx: &'a mut StatementCtx<'_>,
        body: &'p [PlStatement],
    ) -> BoxFuture<'a, Result<Flow>> {
        with_stack(async move {
            // A loop may never wait for a shard, and must still let other clients run and be cancelled.
            tokio::task::consume_budget().await;
            ctx.txn.activity.check()?;
            ctx.call.check_deadline()?;
            for statement in body {
                self.statement = Some(statement);
                match self.run(ctx, &statement.action).await? {
                    Flow::Next => {}
                    other => return Ok(other),
                }
            }
            Ok(Flow::Next)
        })
    }

    async fn run(&mut self, ctx: &mut StatementCtx<'_>, action: &'p PlAction) -> Result<Flow> {
        match action {
            PlAction::Block(block) => return Box::pin(self.run_block(ctx, block)).await,
            PlAction::Branch { subject, arms, otherwise } => {
                let chosen = self.choose_arm(ctx, subject.as_deref(), arms).await?.or(otherwise.as_ref());
                let no_case = || {
                    SqlError::new(SqlState::CASE_NOT_FOUND, "case not found")
                        .hint("CASE statement is missing ELSE part.")
                };
                return self.run_all(ctx, chosen.ok_or_else(no_case)?).await;
            }
            PlAction::Loop { label, kind, body } => {
                return Box::pin(self.run_loop(ctx, label.as_ref(), kind, body)).await;
            }
            PlAction::Exit { continues, label, condition } => {
                if match condition {
                    Some(condition) => is_true(ctx, &self.frame, condition).await?,
                    None => true,
                } {
                    return Ok(Flow::Exit { continues: *continues, label: label.clone() });
                }
            }
            PlAction::Return(value) => {
                if let Some(value) = value {
                    self.return_value(ctx, value).await?;
                }
                return Ok(Flow::Return);
            }
            PlAction::ReturnNext(Some(value)) => self.return_value(ctx, value).await?,
            PlAction::ReturnNext(None) => self.returned.push_outputs(ctx, &mut self.frame)?,
            PlAction::ReturnQuery(query) => {
                let result = run_query(ctx, &self.frame, query, None).await?.with_rows()?;
                self.returned.push_query(ctx, &result).await?;
                self.count(result.rows.len() as u64);
            }
            PlAction::Assign { target, parts, value } => assign(ctx, &mut self.frame, target, parts, value).await?,
            PlAction::Raise(what) => {
                self.is_located = **what == PlRaise::default() && self.caught.is_some();
                raise(ctx, &self.frame, what, self.caught.as_ref()).await?
            }
            PlAction::Assert { condition, message } => self.assert(ctx, condition, message.as_deref()).await?,
            PlAction::Sql { query, into, is_strict } => {
                Box::pin(self.run_statement(ctx, query, into, *is_strict)).await?
            }
            PlAction::Perform(sql) => {
                let result = run_sql(ctx, &self.frame, sql).await?;
                self.count(result.rows.len() as u64);
            }
            PlAction::Diagnostics(items) => {
                for (target, item) in items {
                    let value = match item.as_str() {
                        "row_count" => Datum::new(INT8, self.row_count),
                        "pg_context" => Datum::new(TEXT, self.place()),
                        item => stacked_item(self.caught.as_ref(), item)?,
                    };
                    self.frame.assign(ctx, target, VariableValue::Datum(value)).await?;
                }
            }
            PlAction::Open { cursor, arguments, query } => {
                Box::pin(self.open(ctx, cursor, arguments, query.as_ref())).await?
            }
            PlAction::Fetch { cursor, direction, into } => {
                let (name, movement) = (self.cursor_name(ctx, cursor).await?, self.movement(ctx, direction).await?);
                let (row, count) = Box::pin(self.cursors.fetch(ctx, &name, movement, !into.is_empty())).await?;
                self.frame.assign_row(ctx, into, row).await?;
                self.count(count);
            }
            PlAction::Close(cursor) => {
                let name = self.cursor_name(ctx, cursor).await?;
                Box::pin(self.cursors.close(ctx, &name)).await?;
            }
            PlAction::EndTransaction { .. } if self.is_in_write && ctx.call.may_commit => {
                let message = "cannot perform transaction commands inside a cursor loop that is not read-only";
                return Err(SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message));
            }
            PlAction::EndTransaction { commits } => Box::pin(end_transaction(ctx, *commits)).await?,
            PlAction::Null => {}
        }
        Ok(Flow::Next)
    }

    async fn return_value(&mut self, ctx: &mut StatementCtx<'_>, expression: &str) -> Result<()> {
        let value = match self.returned.takes_row(ctx) && !has_untyped_field(expression) {
            true => evaluate_assigned(ctx, &self.frame, expression).await?,
            false => evaluate(ctx, &self.frame, expression).await?,
        };
        self.returned.push_value(ctx, value).await
    }

    /// Sets `ROW_COUNT` and `FOUND`.
    fn count(&mut self, rows: u64) {
        self.row_count = rows;
        self.frame.set_bool(self.found, rows > 0);
    }

    async fn choose_arm(
        &mut self,
        ctx: &mut StatementCtx<'_>,
        subject: Option<&str>,
        arms: &'p [(String, Vec<PlStatement>)],
    ) -> Result<Option<&'p Vec<PlStatement>>> {
        const SUBJECT: &str = "case subject";
        let (depth, mut chosen) = (self.frame.depth(), None);
        if let Some(subject) = subject {
            let value = Some(evaluate(ctx, &self.frame, subject).await?);
            self.frame.enter(None);
            self.frame.declare(SUBJECT, Variable { value, ..Variable::declared(None) });
        }
        for (condition, body) in arms {
            let condition = subject.map_or(condition.clone(), |_| format!("{} IN ({condition})", quote_name(SUBJECT)));
            if is_true(ctx, &self.frame, &condition).await? {
                chosen = Some(body);
                break;
            }
        }
        self.frame.leave_to(depth);
        Ok(chosen)
    }

    async fn assert(&mut self, ctx: &mut StatementCtx<'_>, condition: &str, message: Option<&str>) -> Result<()> {
        if ctx.txn.settings.current.get("plpgsql.check_asserts") == Some("off")
            || is_true(ctx, &self.frame, condition).await?
        {
            return Ok(());
        }
        let message = match message {
            Some(message) => evaluate(ctx, &self.frame, message).await?.into_datum().text,
            None => None,
        };
        Err(SqlError::new(SqlState::ASSERT_FAILURE, message.unwrap_or("assertion failed".into())))
    }
}

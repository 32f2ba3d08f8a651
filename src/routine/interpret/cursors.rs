//! `OPEN`, and the operands of `FETCH`, `MOVE` and `CLOSE`.

use crate::error::Result;
use crate::routine::cursors::Movement;
use crate::routine::evaluate::{evaluate, evaluate_integer, run_query, run_sql};
use crate::routine::frame::Variable;
use crate::routine::value::{Datum, Held, unsupported};
use crate::sql::plpgsql::{PlDeclaration, PlDirection, PlQuery};
use crate::statement::StatementCtx;
use crate::wire::oid::REFCURSOR;

use super::Interpreter;
use super::blocks::resolve_type;

impl<'p> Interpreter<'p> {
    /// Returns the cursor's name.
    pub(super) async fn open(
        &mut self,
        ctx: &mut StatementCtx<'_>,
        cursor: &str,
        arguments: &[(Option<String>, String)],
        query: Option<&PlQuery>,
    ) -> Result<String> {
        let (path, depth) = ([cursor.to_owned()], self.frame.depth());
        let name = self.frame.read(ctx, &path).await?.into_datum().text.unwrap_or_else(|| self.cursors.new_name());
        self.cursors.check_free(&name)?;
        let (id, _) = self.frame.require(ctx, &path)?;
        let result = match (query, self.bound_cursors.iter().find(|(bound, _)| *bound == id).map(|bound| bound.1)) {
            (Some(query), _) => {
                check_lazy(ctx, if let PlQuery::Static(sql) = query { sql } else { "" })?;
                run_query(ctx, &self.frame, query, None).await?
            }
            (None, Some(PlDeclaration::Cursor { parameters, query })) => {
                check_lazy(ctx, query)?;
                let mut values = Vec::new();
                for (position, (name, value)) in arguments.iter().enumerate() {
                    let named = parameters.iter().find(|(own, _)| Some(own) == name.as_ref());
                    values
                        .extend(named.or(parameters.get(position)).zip(Some(evaluate(ctx, &self.frame, value).await?)));
                }
                self.frame.enter(Some(&path[0]));
                for ((name, kind), value) in values {
                    let kind = resolve_type(ctx, &mut self.frame, kind).await?;
                    self.frame.declare(name, Variable::declared(kind));
                    self.frame.assign(ctx, std::slice::from_ref(name), value).await?;
                }
                run_sql(ctx, &self.frame, query).await?
            }
            _ => return Err(unsupported(format!("\"{cursor}\" is not a cursor with a query"))),
        };
        self.frame.leave_to(depth);
        self.cursors.open(name.clone(), result.with_rows()?, ctx.txn.depth());
        self.frame.variable(id).value = Some(Held::Datum(Datum::new(REFCURSOR, &name)));
        Ok(name)
    }

    pub(super) async fn cursor_name(&self, ctx: &mut StatementCtx<'_>, cursor: &str) -> Result<String> {
        let name = self.frame.read(ctx, &[cursor.into()]).await?.into_datum().text;
        name.ok_or_else(|| unsupported(format!("it uses cursor \"{cursor}\", which it has not opened")))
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

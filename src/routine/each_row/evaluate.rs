//! Splits an expression into the values that the statement's query computes, and the rest, which runs for each row.

use crate::catalog::CodeEffects;
use crate::error::{Result, SqlError, SqlState};
use crate::routine::nested::{ResultSet, fetch_all};
use crate::routine::text_rows::TextRow;
use crate::routine::value::{Datum, Parameters, brings_collation, unsupported};
use crate::sql::Tokens;
use crate::sql::calls::may_branch_before;
use crate::sql::plpgsql::{is_scalar_subquery, without_folding};
use crate::sql::tree::{Expr, ExprKind, Span};
use crate::statement::{StatementCtx, describe_statement, statement_for};
use crate::wire::Column;
use crate::wire::oid::NAME;

/// A statement, and the calls in it that the proxy must make for each row.
pub struct RowCalls<'q> {
    pub tokens: Tokens<'q>,
    pub parameters: Parameters,
    pub calls: Vec<Span>,
    /// Of the called functions.
    pub code: CodeEffects,
    /// The `WITH` clause of a query around the one that has the calls, or nothing.
    pub with: &'q str,
}

/// The expressions that are evaluated for each row.
pub struct RowWork<'q> {
    of: &'q RowCalls<'q>,
    /// What the expressions need from each row. They take these as parameters, after the statement's own.
    pub inputs: Vec<String>,
    pub group_keys: Vec<Span>,
}

impl RowCalls<'_> {
    pub fn is_in(&self, span: Span) -> bool {
        self.calls.iter().any(|&call| span.contains(call))
    }

    pub fn effects(&self, ctx: &StatementCtx<'_>, span: Span) -> CodeEffects {
        ctx.names.catalog.effects_of_text(&format!("SELECT {}", self.tokens.source(span)))
    }

    /// Whether it matters if the expression is evaluated before or after a call.
    pub fn has_its_turn(&self, ctx: &StatementCtx<'_>, span: Span) -> bool {
        let effects = self.effects(ctx, span);
        self.is_in(span) || effects.volatile && (effects.changes || effects.home || !effects.settings.is_empty())
    }

    /// A value that passes through the proxy gets its type's collation.
    pub fn check_collations(&self, ctx: &StatementCtx<'_>, columns: &[Column]) -> Result<()> {
        let is_text = |column: &Column| {
            column.type_oid != NAME && ctx.names.catalog.type_of(column.type_oid).is_some_and(|kind| kind.collatable)
        };
        match columns.iter().any(is_text) && brings_collation(ctx, self.tokens.text) {
            true => Err(cannot_call("whose values may have a collation of their own")),
            false => Ok(()),
        }
    }

    /// The columns of a query that has been made from the statement.
    pub async fn columns_of(&self, ctx: &mut StatementCtx<'_>, sql: &str) -> Result<Vec<Column>> {
        describe_part(ctx, &format!("{} {sql}", self.with), &self.parameters).await
    }

    pub async fn read(&self, ctx: &mut StatementCtx<'_>, sql: &str) -> Result<ResultSet> {
        self.columns_of(ctx, sql).await?;
        Box::pin(fetch_all(ctx, &format!("{} {sql}", self.with), &self.parameters)).await
    }
}

/// Postgres has accepted the whole statement, so an error here means that it cannot be taken apart in this way.
pub async fn describe_part(ctx: &mut StatementCtx<'_>, sql: &str, parameters: &Parameters) -> Result<Vec<Column>> {
    let statement = statement_for(ctx, sql, &parameters.types).await?;
    match describe_statement(ctx, &statement).await {
        Err(error) if error.is_in("42") && !error.is(&SqlState::INSUFFICIENT_PRIVILEGE) => {
            Err(cannot_call("in a statement that pgweave cannot take apart").detail(error.message()))
        }
        described => Ok(described?.columns.clone().unwrap_or_default()),
    }
}

pub fn cannot_call(place: &str) -> SqlError {
    unsupported(format!("a VOLATILE function is called for each row {place}"))
}

impl<'q> RowWork<'q> {
    pub fn new(of: &'q RowCalls<'q>) -> Self {
        Self { of, inputs: Vec::new(), group_keys: Vec::new() }
    }

    /// The text of `span`, which is in or around the expressions `within`, with parameters for what it takes from the row.
    pub fn expression(&mut self, ctx: &StatementCtx<'_>, within: &[&Expr], span: Span) -> Result<String> {
        let (tokens, mut pending, mut edits) =
            (self.of.tokens, Vec::from_iter(within.iter().rev().copied()), Vec::new());
        while let Some(node) = pending.pop() {
            if !span.contains(node.span) || !self.is_input(ctx, node) {
                pending.extend(node.operands.iter().rev());
                continue;
            }
            let is_query = node.as_column().is_none() && !self.is_aggregate(ctx, node);
            let is_optional = is_query && may_branch_before(tokens, Span::new(span.start, node.span.start));
            if self.of.is_in(node.span) || is_optional {
                return Err(cannot_call("beside a subquery that may not be evaluated, or inside one"));
            }
            if node.as_subquery().is_some() && !is_scalar_subquery(tokens, node.span) {
                return Err(cannot_call("with a subquery that gives a set"));
            }
            let text = tokens.source(node.span);
            let is_row = node.as_column().is_some_and(|column| column.star);
            let text = if is_row { format!("COALESCE({text})") } else { text.into() };
            let at = self.inputs.iter().position(|known| *known == text).unwrap_or_else(|| {
                self.inputs.push(text);
                self.inputs.len() - 1
            });
            let place = Span::new(node.span.start - span.start, node.span.end - span.start);
            edits.push((place, format!("(${})", self.of.parameters.types.len() + at + 1)));
        }
        Ok(tokens.slice(span).edited(&edits))
    }

    fn is_aggregate(&self, ctx: &StatementCtx<'_>, node: &Expr) -> bool {
        matches!(&node.kind, ExprKind::Call(call) if call.over.is_some() || ctx.names.resolver().is_aggregate(call))
    }

    fn is_input(&self, ctx: &StatementCtx<'_>, node: &Expr) -> bool {
        let text = |span| self.of.tokens.source(self.of.tokens.strip(span));
        match &node.kind {
            ExprKind::Column(_) | ExprKind::Subquery(_) | ExprKind::Exists | ExprKind::InSubquery => true,
            ExprKind::Const(_) => false,
            _ if self.is_aggregate(ctx, node) || self.group_keys.iter().any(|&key| text(key) == text(node.span)) => {
                true
            }
            // A `STABLE` function reads with the statement's snapshot.
            ExprKind::Call(call) => {
                let effects = ctx.names.catalog.effects_of_call(&call.name);
                !effects.volatile && effects.tables().next().is_some()
            }
            _ => false,
        }
    }
}

/// The statement's parameters, followed by those that [`RowWork::expression`] has added.
pub struct RowParameters {
    parameters: Parameters,
    first: usize,
}

impl RowParameters {
    pub fn new(ctx: &StatementCtx<'_>, of: &RowCalls, inputs: &[Column]) -> Result<Self> {
        of.check_collations(ctx, inputs)?;
        let mut parameters = of.parameters.clone();
        inputs.iter().try_for_each(|column| parameters.push(&Datum::null(column.type_oid)).map(drop))?;
        Ok(Self { parameters, first: of.parameters.types.len() })
    }

    pub fn set(&mut self, inputs: &[Option<String>]) {
        let values = self.parameters.arguments.values[self.first..].iter_mut();
        values.zip(inputs).for_each(|(value, text)| *value = text.clone().map(Into::into));
    }

    /// The column that each expression gives.
    pub async fn columns(&self, ctx: &mut StatementCtx<'_>, expressions: &[String]) -> Result<Vec<Column>> {
        describe_part(ctx, &format!("SELECT {}", expressions.join(", ")), &self.parameters).await
    }

    pub async fn query(&self, ctx: &mut StatementCtx<'_>, sql: &str) -> Result<ResultSet> {
        Box::pin(fetch_all(ctx, sql, &self.parameters)).await
    }

    /// One value, unless the expression returns a set.
    pub async fn values(&self, ctx: &mut StatementCtx<'_>, expression: &str) -> Result<TextRow> {
        let result = self.query(ctx, &without_folding(&format!("SELECT {expression}"))).await?;
        Ok(result.rows.iter().map(|row| row.text(0).map(String::from)).collect())
    }

    /// Evaluates the expressions in order.
    pub async fn row(&self, ctx: &mut StatementCtx<'_>, expressions: &[String]) -> Result<TextRow> {
        let mut row = Vec::new();
        for expression in expressions {
            let one = <[_; 1]>::try_from(self.values(ctx, expression).await?);
            row.extend(one.map_err(|_| cannot_call("beside another set, or as one"))?);
        }
        Ok(row)
    }
}

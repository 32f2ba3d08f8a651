//! Blocks: their declarations and their `EXCEPTION` clauses.

use super::{Flow, Interpreter};
use crate::error::Result;
use crate::index::as_user_index_error;
use crate::routine::evaluate::evaluate_assigned;
use crate::routine::frame::{CallFrame, Variable};
use crate::routine::raise::{catches, is_catchable};
use crate::routine::value::{DataType, Datum, VariableValue, unsupported};
use crate::sql::plpgsql::{PlBlock, PlDeclaration, PlType};
use crate::sql::quote_name;
use crate::sql::tree::Name;
use crate::statement::{StatementCtx, describe_statement, statement_for};
use crate::wire::oid::{REFCURSOR, TEXT};

impl<'p> Interpreter<'p> {
    pub async fn run_block(&mut self, ctx: &mut StatementCtx<'_>, block: &'p PlBlock) -> Result<Flow> {
        let (depth, cursors) = (self.frame.depth(), self.bound_cursors.len());
        self.frame.enter(block.label.as_ref());
        for (name, declaration) in &block.declarations {
            self.declare(ctx, name, declaration).await?;
        }
        let flow = match block.handlers.is_empty() {
            true => self.run_all(ctx, &block.body).await?,
            false => self.run_with_handlers(ctx, block).await?,
        };
        self.frame.leave_to(depth);
        self.bound_cursors.truncate(cursors);
        Ok(match flow {
            Flow::Exit { continues: false, label: label @ Some(_) } if label == block.label => Flow::Next,
            other => other,
        })
    }

    async fn declare(&mut self, ctx: &mut StatementCtx<'_>, name: &str, declaration: &'p PlDeclaration) -> Result<()> {
        match declaration {
            PlDeclaration::Variable { kind, is_not_null, default } => {
                let kind = resolve_type(ctx, &mut self.frame, kind).await?;
                let value = match default {
                    Some(default) => evaluate_assigned(ctx, &self.frame, default).await?,
                    None => VariableValue::Datum(Datum::null(TEXT)),
                };
                self.frame.declare(name, Variable { is_not_null: *is_not_null, ..Variable::declared(kind) });
                self.frame.assign(ctx, &[name.into()], value).await?;
            }
            PlDeclaration::Alias(target) => {
                self.frame.alias(name, self.frame.require(ctx, std::slice::from_ref(target))?.0)
            }
            PlDeclaration::Cursor { .. } => {
                // Before Postgres 16, a cursor has the name of its variable.
                let own = (ctx.txn.defaults.major_version() < 16).then(|| name.into());
                let id = self.frame.declare(name, Variable::holding(Datum::of(REFCURSOR, own)));
                self.bound_cursors.push((id, declaration));
            }
        }
        Ok(())
    }

    /// Runs the block's statements under a savepoint on every shard.
    async fn run_with_handlers(&mut self, ctx: &mut StatementCtx<'_>, block: &'p PlBlock) -> Result<Flow> {
        let (depth, cursors, savepoints) = (self.frame.depth(), self.bound_cursors.len(), ctx.txn.depth());
        ctx.txn.savepoint(String::new())?;
        let may_commit = std::mem::take(&mut ctx.call.may_commit);
        let outcome = self.run_all(ctx, &block.body).await;
        ctx.call.may_commit = may_commit;
        let error = match outcome.map_err(|error| as_user_index_error(ctx.names, ctx.txn.activity.explain(error))) {
            Err(error) if is_catchable(&error) && ctx.txn.activity.check().is_ok() => error,
            other => {
                ctx.txn.release_to(savepoints);
                return other;
            }
        };
        let error = self.locate(error);
        self.is_located = false;
        ctx.txn.release_to(savepoints + 1);
        ctx.txn.undo_internal_savepoint().await?;
        ctx.names.after_savepoint();
        self.frame.leave_to(depth);
        self.bound_cursors.truncate(cursors);
        for (conditions, body) in &block.handlers {
            if catches(ctx, conditions, &error).await? {
                self.frame
                    .declare("sqlstate", Variable::holding(Datum::new(TEXT, error.field(b'C').unwrap_or_default())));
                self.frame.declare("sqlerrm", Variable::holding(Datum::new(TEXT, error.message())));
                let outer = self.caught.replace(error);
                let may_commit = std::mem::replace(&mut ctx.call.may_commit, may_commit);
                let outcome = self.run_all(ctx, body).await;
                (self.caught, ctx.call.may_commit) = (outer, may_commit);
                return outcome;
            }
        }
        self.is_located = true;
        Err(error)
    }
}

pub(super) async fn resolve_type(
    ctx: &mut StatementCtx<'_>,
    frame: &mut CallFrame,
    kind: &PlType,
) -> Result<Option<DataType>> {
    let sql = match kind {
        PlType::Record => return Ok(None),
        PlType::Named(sql) => sql.clone(),
        PlType::Like(path) => {
            if let Some((id, None)) = frame.find(ctx, path) {
                return Ok(frame.variable(id).kind.clone());
            }
            let column = match &path[..] {
                [schema @ .., table, column] => {
                    let name = Name { schema: schema.last().cloned(), name: table.clone() };
                    ctx.names.resolver().table(&name).and_then(|table| table.column(column))
                }
                _ => None,
            };
            match column {
                Some(column) => column.sql_type.clone(),
                None => return type_of_field(ctx, frame, path).await.map(Some),
            }
        }
    };
    DataType::named(ctx, &sql).await.map(Some)
}

/// For `%TYPE` of a variable's field, or of a column of a temporary table or a system catalog.
async fn type_of_field(ctx: &mut StatementCtx<'_>, frame: &CallFrame, path: &[String]) -> Result<DataType> {
    if frame.find(ctx, path).is_some() {
        let field = frame.read(ctx, path).await?.into_datum();
        return DataType::with_modifier(ctx, field.kind, field.typmod).await;
    }
    let names = Vec::from_iter(path.iter().map(|name| quote_name(name)));
    let (column, relation) = names.split_last().ok_or_else(|| unsupported("a type has no name"))?;
    let statement = statement_for(ctx, &format!("SELECT (NULL::{}).{column}", relation.join(".")), &[]).await?;
    let description = describe_statement(ctx, &statement).await?;
    let column = description.columns.iter().flatten().next().ok_or_else(|| unsupported("a type has no name"))?;
    DataType::with_modifier(ctx, column.type_oid, column.typmod).await
}

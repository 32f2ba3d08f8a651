//! Puts a stub in the place of a view whose query needs several steps, and its owner's rights for them.
//!
//! The proxy computes the view as its owner. Only the columns that the client may read then reach the client's statement,
//! and none of the client's code runs as the owner.

use crate::bind::{
    BoundStatement, ScanFilter, Source, SourceId, StoredCode, with_role_written_out, with_view_replaced,
};
use crate::catalog::{AnswerShape, Question, Table, TableColumn};
use crate::error::{Result, SqlError};
use crate::placement::KeyType;
use crate::sql::tree::{ConstantValue, Expr, ExprKind};
use crate::sql::{Tokens, parse_expression, quote_name};
use crate::statement::{StatementCtx, ask_any};
use crate::wire::{Arguments, Formats, Oid};

/// Returns the statement's new text, and the stub's question. `types` are those of the statement's parameters.
pub async fn lend_view(
    ctx: &mut StatementCtx<'_>,
    (tokens, bound): (Tokens<'_>, &BoundStatement),
    (source, view): (SourceId, &Table),
    types: &[Oid],
) -> Result<(String, Question)> {
    let (graph, found, context) = (&bound.graph, &bound.graph.sources[source], ctx.names.current.clone());
    let all = found.vars.iter().map(|&var| &graph.vars[var]).zip(&view.columns);
    let used = Vec::from_iter(all.clone().filter(|(var, _)| var.used || found.whole_row));
    let declared = Vec::from_iter(used.iter().map(|(_, column)| quote_name(&column.name))).join(", ");
    let check = format!("SELECT {declared} FROM {} LIMIT 0", view.sql_name());
    ask_any(ctx, &check, &[], &Arguments::default(), &Formats::Text).await.map_err(|error| error.without(b'P'))?;

    let definition = with_role_written_out(view.definition.as_deref().unwrap_or_default(), &context.role);
    let is_own = view.security_invoker || view.owner == context.role;
    match found.lock {
        _ if is_own => Err("the role lacks a privilege on its tables".into()),
        Some(_) => Err("the statement locks its rows".into()),
        None => StoredCode::new(&context.catalog).query(&definition, &view.owner),
    }
    .map_err(|why| cannot_lend(view, &why))?;

    let names = Vec::from_iter(used.iter().map(|(var, _)| quote_name(&var.name)));
    let conditions = found.filters.iter().filter(|filter| is_leakproof(tokens, (found, bound), filter, types));
    let conditions = Vec::from_iter(conditions.map(|filter| tokens.source(filter.span)).chain(["true"]));
    let query = format!(
        "SELECT {} FROM ({definition}) {} ({}) WHERE {}",
        if names.is_empty() { "true".into() } else { names.join(", ") },
        quote_name(&found.name),
        Vec::from_iter(all.map(|(var, _)| quote_name(&var.name))).join(", "),
        conditions.join(" AND ")
    );
    let question =
        Question { role: Some(view.owner.clone()), ..Question::new(&view.owner, query, 0, AnswerShape::Rows) };

    let value = |((_, column), at): (&(_, &TableColumn), usize)| {
        // A domain's check could reject the NULL of an outer join.
        let base = context.catalog.type_of(column.base_type).filter(|_| column.is_domain);
        let collation = column.collation.as_ref().map_or(String::new(), |name| format!(" COLLATE {name}"));
        format!("CAST(answer.c{at} AS {}){collation}", base.map_or(&column.sql_type, |kind| &kind.name))
    };
    let values = used.iter().zip(1..).map(value).zip(&names).map(|(value, name)| format!("{value} AS {name}"));
    let places = 1..=used.len().max(1);
    let arrays = places.clone().map(|at| format!("pg_catalog.unnest(CAST(packed.columns[{at}] AS pg_catalog.text[]))"));
    let rows = format!(
        "SELECT {} FROM pgweave.lifted_columns({}) packed (columns), ROWS FROM ({}) answer ({})",
        Vec::from_iter(values).join(", "),
        question.stub(&[], "CURRENT_USER"),
        Vec::from_iter(arrays).join(", "),
        Vec::from_iter(places.map(|at| format!("c{at}"))).join(", ")
    );
    Ok((with_view_replaced(tokens, graph, source, &rows, &names), question))
}

/// Whether the condition compares a column with constants in a way that cannot fail, and so tells nothing of a hidden row.
fn is_leakproof(tokens: Tokens, (view, bound): (&Source, &BoundStatement), filter: &ScanFilter, types: &[Oid]) -> bool {
    let own = tokens.slice(filter.span);
    let is_plain = |side: &Expr| match &side.kind {
        ExprKind::Column(column) => {
            let mut vars = view.vars.iter().map(|&var| &bound.graph.vars[var]);
            let index = vars.position(|var| column.parts.last() == Some(&var.name)).filter(|_| column.parts.len() < 3);
            index.and_then(|index| view.relation()?.columns.get(index)?.key_type()).is_some()
        }
        ExprKind::Const(constant) => {
            constant.casts.is_empty()
                && match constant.value {
                    ConstantValue::Parameter(at) => types.get(at).copied().and_then(KeyType::from_oid).is_some(),
                    _ => true,
                }
        }
        _ => false,
    };
    parse_expression(own).is_ok_and(|condition| {
        matches!(condition.kind, ExprKind::Compare(_) | ExprKind::Between) && condition.operands.iter().all(is_plain)
    })
}

fn cannot_lend(view: &Table, why: &str) -> SqlError {
    SqlError::refusal(
        format!("view \"{}\" combines rows across shards under its owner's rights, and {why}", view.name),
        "Limit the statement to one key, set security_invoker on the view, or make its functions SECURITY DEFINER.",
    )
}

//! Runs a write as the statements that its rules rewrite it to.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::bind::{ProposedRows, WriteTarget, bind};
use crate::catalog::{RewriteRule, Table, Trigger};
use crate::error::{Result, SqlError, SqlState};
use crate::routine::deliver::send_frames;
use crate::routine::nested::{fetch_all, run_captured};
use crate::routine::replaced::ReplacedWrite;
use crate::routine::value::{DataType, Datum, Parameters, compose};
use crate::sql::rule::{RuleAction, RuleColumn, filter_edits, is_notify, joined_action, with_rule_columns};
use crate::sql::tree::{Body, Query};
use crate::sql::{Tokens, array_text, lex, quote_name};
use crate::statement::{Request, Statement, StatementCtx, statement_for};
use crate::wire::Tag;

/// The rows that the last `INSTEAD` action of the statement's own kind has written.
#[derive(Default)]
struct InsteadRows {
    count: u64,
    returned: Vec<String>,
}

pub async fn apply_rules(
    ctx: &mut StatementCtx<'_>,
    statement: &Arc<Statement>,
    (query, target): (&Query, WriteTarget),
    request: Request<'_>,
) -> Result<Tag> {
    let (table, operation) = (&target.table, target.operations[0]);
    let write = ReplacedWrite::check(ctx, statement, (query, &target), request).await?;
    let rules = Vec::from_iter(table.rules.iter().filter(|rule| rule.is_lifted && rule.event == operation));
    if rules.iter().any(|rule| rule.replaces_write()) {
        let rows = run_actions(ctx, &write, &rules).await?;
        if write.clauses.returning.is_some() && rows.returned.len() as u64 != rows.count {
            return Err(cannot_apply(table, "no INSTEAD rule returns the rows"));
        }
        return write.answer(ctx, &rows.returned, rows.count).await;
    }
    let own = statement_for(ctx, &remaining_write(ctx, &write, &rules)?, &write.parameters.types).await?;
    if operation != Trigger::INSERT {
        run_actions(ctx, &write, &rules).await?;
    }
    let mut nested = ctx.nested()?;
    nested.call.has_applied_rules = true;
    let (frames, tag) = Box::pin(run_captured(&mut nested, &own, Request { max_rows: 0, ..request })).await?;
    drop(nested);
    if operation == Trigger::INSERT {
        run_actions(ctx, &write, &rules).await?;
    }
    send_frames(ctx, &frames, request).await.map(|()| tag)
}

async fn run_actions(
    ctx: &mut StatementCtx<'_>,
    write: &ReplacedWrite<'_>,
    rules: &[&RewriteRule],
) -> Result<InsteadRows> {
    let (table, mut instead) = (&write.target.table, InsteadRows::default());
    for rule in rules {
        let text = rule.text();
        for action in &text.actions {
            if is_notify(action) {
                fetch_all(ctx, action, &Parameters::default()).await?;
                continue;
            }
            let returns = rule.replaces_write() && write.clauses.returning.is_some();
            let (kind, sql, parameters) = join(ctx, write, action, text.condition.as_deref(), returns).await?;
            let is_owner = ctx.names.role == table.owner;
            check_action(ctx, table, &sql, is_owner)?;
            let result = fetch_all(ctx, &sql, &parameters).await.map_err(|error| match is_owner {
                false if error.is(&SqlState::INSUFFICIENT_PRIVILEGE) => lacks_rights(table).detail(error.message()),
                _ => error,
            })?;
            let event = match kind {
                RuleAction::Insert => Trigger::INSERT,
                RuleAction::Update => Trigger::UPDATE,
                RuleAction::Delete => Trigger::DELETE,
            };
            if rule.is_instead && event == rule.event {
                instead.count = result.count;
            }
            let row_type = DataType::named(ctx, &table.sql_name()).await?;
            for row in &result.rows {
                instead.returned.extend(compose(ctx, result.record(Some(row)), row_type.oid).await?.text);
            }
        }
    }
    Ok(instead)
}

/// Lists the statement's rows, and returns the action with those as its parameters. As in Postgres, only the new values
/// that the action uses are computed.
async fn join(
    ctx: &mut StatementCtx<'_>,
    write: &ReplacedWrite<'_>,
    action: &str,
    condition: Option<&str>,
    returns: bool,
) -> Result<(RuleAction, String, Parameters)> {
    let (table, mut used, mut uses_old) = (&write.target.table, BTreeSet::new(), false);
    let mut name_of = |column: RuleColumn| {
        let index = table.column_index(&column.name)?;
        used.extend(column.is_new.then_some(index));
        uses_old |= !column.is_new || !write.target.assigned.contains(&column.name);
        Some(column_name(column.is_new, index))
    };
    let [action, condition] = [action, condition.unwrap_or("true")].map(|text| with_rule_columns(text, &mut name_of));
    let (action, condition) =
        action.zip(condition).ok_or_else(|| cannot_apply(table, "it uses OLD or NEW as a whole"))?;
    let operation = write.target.operations[0];
    if operation != Trigger::INSERT && !uses_old && write.query.body.filter().is_none() {
        // Postgres then leaves the table out of the join.
        return Err(cannot_apply(table, "neither its action nor the statement's WHERE uses the old rows"));
    }
    let (rows, kind) = (write.rows(ctx, |index| used.contains(&index)).await?, format!("{}[]", table.sql_name()));
    let (kind, mut parameters, mut arrays, mut names) =
        (DataType::named(ctx, &kind).await?, Parameters::default(), vec![], vec![]);
    for is_new in
        [false, true].into_iter().filter(|&is_new| operation != if is_new { Trigger::DELETE } else { Trigger::INSERT })
    {
        let side = rows.iter().filter_map(|(old, new)| if is_new { new.as_ref() } else { old.as_ref() });
        arrays.push(parameters.push(&Datum::new(kind.oid, array_text(side)))?);
        names.extend((0..table.columns.len()).map(|index| column_name(is_new, index)));
    }
    let from = format!("unnest({}) pgweave_rows ({})", arrays.join(", "), names.join(", "));
    let (kind, sql) = joined_action(&action, &from, &condition, returns).map_err(|why| cannot_apply(table, why))?;
    Ok((kind, sql, parameters))
}

fn column_name(is_new: bool, index: usize) -> String {
    format!("pgweave_{}_{index}", if is_new { "new" } else { "old" })
}

/// Postgres gives an action the rights of the table's owner, and leaves `current_user` as it is. Here an action has the
/// client's rights, which must then come to the same.
fn check_action(ctx: &StatementCtx<'_>, table: &Table, sql: &str, is_owner: bool) -> Result<()> {
    let mut list = Vec::new();
    lex(sql, &mut list);
    let Ok(bound) = bind(ctx.names.resolver(), Tokens { text: sql, list: &list }) else { return Ok(()) };
    let graph = &bound.graph;
    let joins_laterally = |block: usize| {
        graph.blocks[block].aggregates
            && graph.blocks[block].consumers.iter().any(|&source| graph.sources[source].name == "pgweave_source")
    };
    if (0..graph.blocks.len()).any(joins_laterally) {
        Err(cannot_apply(table, "its action groups or limits its rows"))
    } else if !is_owner && graph.sources.iter().filter_map(|source| source.table()).any(|used| used.row_security) {
        Err(lacks_rights(table))
    } else {
        Ok(())
    }
}

/// The client's write, without the rows that conditional `INSTEAD` rules take from it.
fn remaining_write(ctx: &StatementCtx<'_>, write: &ReplacedWrite<'_>, rules: &[&RewriteRule]) -> Result<String> {
    let (table, tokens) = (&write.target.table, write.statement.tokens());
    let conditions =
        Vec::from_iter(rules.iter().filter(|rule| rule.is_instead).filter_map(|rule| rule.text().condition));
    if conditions.is_empty() {
        return Ok(tokens.source(tokens.all()).into());
    } else if write.clauses.returning.is_some() {
        return Err(cannot_apply(table, "no INSTEAD rule returns the rows"));
    }
    let proposed = ProposedRows::new(&ctx.names.catalog, table, tokens, write.query);
    let is_insert = matches!(write.query.body, Body::Insert(_));
    let new_values = if is_insert { Vec::new() } else { proposed.updated().map_err(|why| cannot_apply(table, why))? };
    let value = |column: RuleColumn| {
        let index = table.column_index(&column.name)?;
        let new = || if is_insert { Some(column_name(true, index)) } else { new_values.get(index).cloned() };
        match column.is_new {
            true => Some(format!("CAST({} AS {})", new()?, table.columns[index].sql_type)),
            false => Some(format!("{}.{}", write.clauses.alias, quote_name(&column.name))),
        }
    };
    let kept = Vec::from_iter(conditions.iter().map(|condition| format!("({condition}) IS NOT TRUE"))).join(" AND ");
    let kept = with_rule_columns(&kept, value).ok_or_else(|| cannot_apply(table, "it uses OLD or NEW as a whole"))?;
    if !is_insert {
        return Ok(tokens.edited(&filter_edits(write.query, "", &kept)));
    }
    let rows = write.rows_sql(ctx, |_| true)?;
    // A default of a row that is left out would have been computed all the same.
    if ctx.names.catalog.effects_of_text(&rows).volatile {
        return Err(cannot_apply(table, "a conditional INSTEAD rule meets values that are volatile"));
    }
    let stored = || table.columns.iter().enumerate().filter(|(_, column)| !column.generated);
    let columns = Vec::from_iter(stored().map(|(_, column)| quote_name(&column.name))).join(", ");
    let values = Vec::from_iter(stored().map(|(index, _)| column_name(true, index))).join(", ");
    let names = Vec::from_iter((0..table.columns.len()).map(|index| column_name(true, index))).join(", ");
    Ok(format!(
        "INSERT INTO {} ({columns}) SELECT {values} FROM ({rows}) pgweave_rows ({names}) WHERE {kept}",
        table.sql_name()
    ))
}

fn lacks_rights(table: &Table) -> SqlError {
    SqlError::refusal(
        format!("cannot give a rule of \"{}\" the rights of its owner across shards", table.name),
        "Grant the role what the rule's actions need, or use a SECURITY DEFINER trigger.",
    )
}

fn cannot_apply(table: &Table, why: &str) -> SqlError {
    SqlError::refusal(format!("cannot apply a rule of \"{}\" across shards: {why}", table.name), "Use a trigger.")
}

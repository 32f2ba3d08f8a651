//! Calls that Postgres makes for each row of `FROM`: a lateral function, a condition, an aggregate's argument, or a key
//! that the rows are grouped or sorted by.
//!
//! The rows of `FROM` are read, and the query then runs on them, with each relation's name and columns restored.

use std::collections::HashSet;

use super::evaluate::{RowCalls, RowParameters, RowWork, cannot_call};
use crate::error::Result;
use crate::routine::text_rows::{TextRows, texts_of};
use crate::routine::value::Parameters;
use crate::sql::calls::start_of_join;
use crate::sql::search::boolean_literal;
use crate::sql::tree::{
    Body, Call, Distinct, Expr, ExprKind, Item, JoinCondition, JoinKind, Query, Relation, Select, Span,
};
use crate::sql::{QueryPart, Tokens, keep_output_names, output_name, quote_name};
use crate::statement::StatementCtx;

/// The calls of one step of a query.
#[derive(Default)]
pub struct InputCalls<'q> {
    lateral: Option<LateralCall<'q>>,
    conditions: Vec<&'q Expr>,
    values: Vec<CalledValue<'q>>,
}

/// The last relation of `FROM`: a function, or a subquery that is only a select list.
struct LateralCall<'q> {
    calls: Vec<&'q Expr>,
    span: Span,
    /// A row for which the function returns nothing is kept.
    is_outer: bool,
    condition: Option<&'q Expr>,
}

struct CalledValue<'q> {
    within: &'q Expr,
    /// Where the value is used. Postgres computes it once.
    uses: Vec<Span>,
    /// Of the aggregate whose argument it is.
    filter: Option<Span>,
}

impl<'q> InputCalls<'q> {
    /// The calls of the query's first step that has any. `None` if all are in the select list, and made last.
    pub fn find(ctx: &StatementCtx<'_>, of: &RowCalls, query: &'q Query, select: &'q Select) -> Result<Option<Self>> {
        let mut found = Self { lateral: lateral_call(of, select)?, ..Self::default() };
        if found.lateral.is_none() {
            found.conditions.extend(select.filter.iter().flat_map(Expr::conjuncts).filter(|each| of.is_in(each.span)));
        }
        if found.lateral.is_none() && found.conditions.is_empty() {
            found.values = called_values(ctx, of, query, select)?;
        }
        let mut covered = Vec::from_iter(found.conditions.iter().map(|each| each.span));
        covered.extend(found.lateral.iter().map(|lateral| lateral.span));
        covered.extend(found.values.iter().flat_map(|value| &value.uses));
        let is_last = covered.is_empty();
        covered.extend(is_last.then_some(select.items_span));
        // Postgres takes each row through all steps before it reads the next.
        if !of.calls.iter().all(|&call| covered.iter().any(|span| span.contains(call))) && (is_last || of.code.changes)
        {
            return Err(cannot_call("in several clauses, or in one that pgweave cannot take apart"));
        }
        Ok((!is_last).then_some(found))
    }

    /// Returns a query that does the rest of `query`'s work, and how many rows that reads.
    pub async fn run(
        &self,
        ctx: &mut StatementCtx<'_>,
        of: &RowCalls<'_>,
        (query, select): (&Query, &Select),
        parameters: &mut Parameters,
    ) -> Result<(String, usize)> {
        let tokens = of.tokens;
        if query.limit.is_some() && query.order_by.is_empty() && (self.values.is_empty() || select.group_by.is_some()) {
            return Err(cannot_call("until a LIMIT is reached"));
        }
        let head = tokens.source(Span::new(query.span.start, select.head_span.start));
        let from_end = select.filter.as_ref().map_or(select.source_span.end, |filter| filter.span.start - 1);
        let mut relations = Vec::new();
        for name in relation_names(select)? {
            let from = tokens.source(Span::new(select.source_span.start, from_end));
            relations.push((name, of.columns_of(ctx, &format!("{head} SELECT {}.* {from}", quote_name(name))).await?));
        }
        let is_used = used_columns(tokens, query, select);
        let called = self.lateral.as_ref().and_then(|_| relations.pop());
        relations.iter_mut().for_each(|(name, columns)| columns.retain(|column| is_used(name, &column.name)));

        let waits = |condition: &Expr| {
            let names = |name: &String| {
                called.iter().any(|(own, columns)| own == name || columns.iter().any(|column| column.name == *name))
            };
            of.is_in(condition.span) || leading_names(tokens, condition.span).iter().any(names)
        };
        let joining = self.lateral.iter().flat_map(|lateral| lateral.condition);
        let conjuncts = joining.chain(&select.filter).flat_map(Expr::conjuncts);
        let (late, early): (Vec<_>, Vec<_>) = conjuncts.partition(|each| waits(each));

        let mut work = RowWork::new(of);
        let expressions = self.expressions(ctx, &mut work)?;
        let qualified = |name: &str, column: &str| format!("{}.{}", quote_name(name), quote_name(column));
        let kept = relations.iter().flat_map(|(name, columns)| columns.iter().map(|each| qualified(name, &each.name)));
        let items = Vec::from_iter(kept.chain(work.inputs.iter().cloned()));
        let from_end = self.lateral.as_ref().map_or(from_end, |lateral| start_of_join(tokens, lateral.span.start));
        let from = tokens.source(Span::new(select.source_span.start, from_end));
        let sql = format!("{head} SELECT {} {from} {}", items.join(", "), filter_sql(tokens, &early));
        let (read, width) = (of.read(ctx, &sql).await?, items.len() - work.inputs.len());

        let (columns, inputs) = read.columns.as_deref().unwrap_or_default().split_at(width);
        of.check_collations(ctx, columns)?;
        let mut row_parameters = RowParameters::new(ctx, of, inputs)?;
        let added = match &called {
            Some((_, columns)) => columns.clone(),
            None => row_parameters.columns(ctx, &expressions).await?,
        };
        let (mut rows, mut results) = (TextRows::new([columns, &added].concat()), None);
        for mut row in read.rows.iter().map(texts_of) {
            row_parameters.set(&row.split_off(width));
            let given = match (results.take(), &self.lateral) {
                // A function in `FROM` that takes nothing from the row is called once.
                (Some(given), Some(_)) if inputs.is_empty() => given,
                (_, Some(lateral)) => {
                    let given = TextRows::of(&row_parameters.query(ctx, &expressions[0]).await?).rows;
                    if given.is_empty() && lateral.is_outer { vec![vec![None; added.len()]] } else { given }
                }
                (_, None) => vec![row_parameters.row(ctx, &expressions).await?],
            };
            given.iter().try_for_each(|values| rows.push(ctx, [&row[..], values].concat()))?;
            results = Some(given);
        }

        relations.extend(called);
        let (mut source, values) = rows.source_sql(ctx, parameters).await?;
        let mut values = values.into_iter();
        for (name, columns) in &relations {
            let named =
                columns.iter().zip(&mut values).map(|(it, value)| format!("{value} AS {}", quote_name(&it.name)));
            source += &format!(", LATERAL (SELECT {}) {}", Vec::from_iter(named).join(", "), quote_name(name));
        }
        let filter = match self.conditions.is_empty() {
            true => filter_sql(tokens, &late),
            false => format!("WHERE {}", values.next().unwrap_or_default()),
        };
        let mut edits = Vec::from_iter(
            self.values
                .iter()
                .zip(values)
                .flat_map(|(each, value)| each.uses.iter().map(move |&at| (at, value.clone()))),
        );
        edits.extend(keep_output_names(tokens, query, &Vec::from_iter(edits.iter().map(|(span, _)| *span))));
        edits.retain(|(span, _)| !select.source_span.contains(*span) || span.len() == 0);
        edits.push((select.source_span, format!("FROM {source} {filter}")));
        for item in &select.items {
            if let Item::Star { qualifier, span } = item
                && qualifier.is_empty()
            {
                let each = relations.iter().map(|(name, _)| format!("{}.*", quote_name(name)));
                edits.push((*span, Vec::from_iter(each).join(", ")));
            }
        }
        let rest = Span::new(select.head_span.start, query.span.end);
        let relative = |(span, text): (Span, _)| (Span::new(span.start - rest.start, span.end - rest.start), text);
        edits.sort_by_key(|(span, _)| *span);
        let sql = tokens.slice(rest).edited(&Vec::from_iter(edits.into_iter().map(relative)));
        Ok((sql, rows.rows.len()))
    }

    /// What is run for each row: a query for the lateral function, or else expressions.
    fn expressions(&self, ctx: &StatementCtx<'_>, work: &mut RowWork) -> Result<Vec<String>> {
        if let Some(LateralCall { calls, span, .. }) = &self.lateral {
            return Ok(vec![format!("SELECT * FROM {}", work.expression(ctx, calls, *span)?)]);
        }
        let mut conditions = Vec::new();
        for condition in &self.conditions {
            conditions.push(format!("({}) IS TRUE", work.expression(ctx, &[condition], condition.span)?));
        }
        let mut expressions = Vec::from_iter((!conditions.is_empty()).then(|| conditions.join(" AND ")));
        for CalledValue { within, uses, filter } in &self.values {
            let value = work.expression(ctx, &[within], uses[0])?;
            expressions.push(match *filter {
                Some(filter) => format!("CASE WHEN {} THEN {value} END", work.expression(ctx, &[within], filter)?),
                None => value,
            });
        }
        Ok(expressions)
    }
}

fn lateral_call<'q>(of: &RowCalls, select: &'q Select) -> Result<Option<LateralCall<'q>>> {
    let Some(last) = select.from.last() else { return Ok(None) };
    let join = last.joins.last();
    let (calls, span) = match join.map_or(&last.first, |join| &join.relation) {
        Relation::Function { call, span, .. } if of.is_in(*span) => (vec![call], span),
        Relation::Subquery { query, span, .. } if of.is_in(*span) => match &query.body {
            Body::Select(inner) if query.with.is_none() && inner.items_span.end == query.span.end => {
                (inner.items.iter().filter_map(Item::expr).collect(), span)
            }
            _ => return Err(cannot_call("of a subquery that is joined")),
        },
        _ => return Ok(None),
    };
    let (is_outer, condition) = match join.map(|join| (join.kind, &join.condition)) {
        None | Some((JoinKind::Inner, JoinCondition::Cross)) => (false, None),
        Some((JoinKind::Inner, JoinCondition::On(condition))) => (false, Some(condition)),
        Some((JoinKind::Left, JoinCondition::On(on))) if boolean_literal(of.tokens, on.span) == Some(true) => {
            (true, None)
        }
        _ => return Err(cannot_call("of an outer join, or of one with USING")),
    };
    Ok(Some(LateralCall { calls, span: *span, is_outer, condition }))
}

/// The arguments of aggregates and window functions that have calls, and the keys that do.
fn called_values<'q>(
    ctx: &StatementCtx<'_>,
    of: &RowCalls,
    query: &'q Query,
    select: &'q Select,
) -> Result<Vec<CalledValue<'q>>> {
    let (tokens, names) = (of.tokens, ctx.names.resolver());
    let sort_keys = query.order_by.iter().map(|item| &item.expr);
    let late = || select.items.iter().filter_map(Item::expr).chain(&select.having).chain(sort_keys.clone());
    let has_aggregate = late().flat_map(Expr::calls).any(|call| names.is_aggregate(call));
    let is_grouped = has_aggregate || select.group_by.is_some() || select.having.is_some();
    let mut values = Vec::<CalledValue>::new();
    for node in late().flat_map(Expr::nodes) {
        let ExprKind::Call(call) = &node.kind else { continue };
        let Call { args, filter, over, .. } = &**call;
        if names.is_aggregate(call) || over.is_some() && !is_grouped {
            let value = |&span: &Span| CalledValue { within: node, uses: vec![span], filter: *filter };
            values.extend(args.iter().filter(|&&span| of.is_in(span)).map(value));
        }
    }
    let is_open = |expr: &Expr| {
        let is_taken = |call: Span| values.iter().any(|value| value.uses[0].contains(call));
        of.calls.iter().any(|&call| expr.span.contains(call) && !is_taken(call))
    };
    let distinct: Vec<&Expr> = match &select.distinct {
        Distinct::No => Vec::new(),
        Distinct::Rows => select.items.iter().filter_map(Item::expr).collect(),
        Distinct::On(keys) => keys.iter().collect(),
    };
    let group_keys = select.group_by.iter().flat_map(|group_by| &group_by.items).map(|key| (key, true));
    let mut keys = Vec::<CalledValue>::new();
    for (key, precedes_groups) in group_keys.chain(sort_keys.clone().chain(distinct).map(|key| (key, !is_grouped))) {
        let meant = meant_items(tokens, select, key);
        for expr in meant.into_iter().chain([key]).filter(|expr| is_open(expr)) {
            match keys.iter_mut().find(|known| tokens.source(known.uses[0]) == tokens.source(expr.span)) {
                Some(known) if known.uses.contains(&expr.span) => {}
                Some(known) => known.uses.push(expr.span),
                None if precedes_groups => keys.push(CalledValue { within: expr, uses: vec![expr.span], filter: None }),
                None => return Err(cannot_call("of groups that are sorted by its result")),
            }
        }
    }
    // Postgres computes a key once, but each of two equal items.
    let items = |key: &CalledValue| key.uses.iter().filter(|&&span| select.items_span.contains(span)).count();
    if keys.iter().any(|key| items(key) > 1) {
        return Err(cannot_call("in two equal items that the rows are sorted or grouped by"));
    }
    Ok(values.into_iter().chain(keys).collect())
}

/// The items of the select list that a key may stand for: by their position, name or text.
fn meant_items<'q>(tokens: Tokens, select: &'q Select, key: &Expr) -> Vec<&'q Expr> {
    let (text, name) = (tokens.source(key.span), key.as_column().filter(|column| column.parts.len() == 1));
    let position = text.parse::<usize>().ok();
    let mut follows_star = false;
    let meant = |(item, number): (&'q Item, usize)| {
        let Item::Expr { expr, alias, expands: false } = item else {
            follows_star = true;
            return None;
        };
        let own = alias.clone().or_else(|| output_name(tokens, expr.span));
        let is_numbered = position.is_some_and(|position| position == number || follows_star && position > number);
        let is_named = name.is_some_and(|name| own.as_ref() == name.parts.first());
        (is_numbered || is_named || tokens.source(expr.span) == text).then_some(expr)
    };
    select.items.iter().zip(1..).filter_map(meant).collect()
}

fn relation_names(select: &Select) -> Result<Vec<&str>> {
    let mut names = Vec::new();
    for item in &select.from {
        let has_star = select.items.iter().any(|item| matches!(item, Item::Star { .. }));
        if has_star
            && item.joins.iter().any(|it| matches!(it.condition, JoinCondition::Using(..) | JoinCondition::Natural))
        {
            return Err(cannot_call("of a join with USING"));
        }
        for relation in [&item.first].into_iter().chain(item.joins.iter().map(|join| &join.relation)) {
            names.push(match relation {
                Relation::Table(table) => table.alias.as_ref().map_or(&table.name.name, |alias| &alias.name).as_str(),
                Relation::Function { name, alias, .. } => alias.as_ref().map_or(name, |alias| &alias.name),
                Relation::Subquery { alias: Some(alias), .. } | Relation::Nested { alias: Some(alias), .. } => {
                    &alias.name
                }
                _ => return Err(cannot_call("of a relation without a name")),
            });
        }
    }
    Ok(names)
}

/// Tells, by a relation's name and a column's, whether the query may use that column.
fn used_columns(tokens: Tokens, query: &Query, select: &Select) -> impl Fn(&str, &str) -> bool + use<> {
    let names = HashSet::<String>::from_iter((query.span.start..query.span.end).filter_map(|at| tokens.name(at)));
    let mut whole = HashSet::new();
    query.walk(&mut |query| {
        query.each_part(|part| {
            if let QueryPart::Expr(expr) = part {
                whole.extend(expr.columns().filter_map(|column| column.parts.last().cloned()));
            }
        })
    });
    let has_star = select.items.iter().any(|item| matches!(item, Item::Star { .. }));
    move |relation, column| has_star || whole.contains(relation) || names.contains(column)
}

/// The names in `span` that no qualifier precedes.
fn leading_names(tokens: Tokens, span: Span) -> Vec<String> {
    (span.start..span.end).filter(|&at| tokens.token(at - 1) != ".").filter_map(|at| tokens.name(at)).collect()
}

fn filter_sql(tokens: Tokens, conditions: &[&Expr]) -> String {
    let each = Vec::from_iter(conditions.iter().map(|condition| format!("({})", tokens.source(condition.span))));
    if each.is_empty() { String::new() } else { format!("WHERE {}", each.join(" AND ")) }
}

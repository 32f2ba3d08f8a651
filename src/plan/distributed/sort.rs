//! Pushes `ORDER BY` and `LIMIT` down to the shards.

use super::planner::{Planned, Planner, decline};
use crate::bind::BlockId;
use crate::placement::KeyType;
use crate::plan::steps::Count;
use crate::sql::tree::{Body, ConstantValue, Expr, OrderItem, Query, Span};

/// A query that each shard can run whole, with its sort keys as columns.
pub(super) struct ShardQuery {
    pub sql: String,
    pub names: Vec<String>,
    /// The number of the client's columns, plus any that were added only for sorting.
    pub width: usize,
    /// The position of each sort key, from 1.
    pub keys: Vec<usize>,
}

pub(super) fn constant_count(planner: &Planner, expr: &Expr) -> Option<Count> {
    let integer = |kind: Option<KeyType>| matches!(kind, Some(KeyType::Int2 | KeyType::Int4 | KeyType::Int8));
    let constant = expr.as_constant()?;
    let plain = constant.casts.iter().all(|cast| integer(KeyType::from_name(&cast.name.name)) && !cast.array);
    match constant.value {
        ConstantValue::Number { token, negative: false } if plain => {
            planner.tokens.token(token).parse().ok().map(Count::Fixed)
        }
        ConstantValue::Parameter(index) if plain => {
            integer(KeyType::from_oid(*planner.description.parameters.get(index)?)).then_some(Count::Parameter(index))
        }
        _ => None,
    }
}

pub(super) fn order_by_sql(planner: &Planner, query: &Query, keys: &[usize], prefix: &str) -> String {
    let item = |(item, key): (&OrderItem, &usize)| {
        format!("{prefix}{key} {}", planner.tokens.source(Span::new(item.expr.span.end, item.span.end)))
            .trim()
            .to_owned()
    };
    let items: Vec<String> = query.order_by.iter().zip(keys).map(item).collect();
    if items.is_empty() { String::new() } else { format!(" ORDER BY {}", items.join(", ")) }
}

/// The block as each shard runs it. Any one shard may hold all the leading rows, so each returns LIMIT + OFFSET of
/// them.
pub(super) fn shard_query(planner: &mut Planner, block: BlockId) -> Planned<ShardQuery> {
    let (query, names) = (planner.query(block)?, planner.output_names(block)?);
    if planner.locks_in_place(block) && planner.graph.blocks[block].limited {
        return decline("each shard would lock as many rows as its LIMIT");
    }
    let (mut keys, mut hidden) = (Vec::new(), Vec::new());
    for item in &query.order_by {
        keys.push(planner.output_position(&item.expr, &names).unwrap_or_else(|| {
            hidden.push(planner.render(item.expr.span));
            names.len() + hidden.len()
        }));
    }
    let mut sql = match &query.body {
        _ if hidden.is_empty() => planner.render(Span::new(query.span.start, query.body_span.end)),
        Body::Select(select) => {
            let items = select.items_span;
            let (before, after) = (Span::new(query.span.start, items.end), Span::new(items.end, query.body_span.end));
            let comma = if items.len() == 0 { "" } else { "," };
            // The alias keeps other clauses from mistaking a sort column for one of the client's.
            let hidden: Vec<String> = hidden.iter().map(|expr| format!("{expr} AS pgweave_sort")).collect();
            format!("{}{comma} {} {}", planner.render(before), hidden.join(", "), planner.render(after))
        }
        _ => return decline("it is not a plain SELECT"),
    };
    sql += &order_by_sql(planner, query, &keys, "");
    let is_constant = |expr: &Expr| expr.as_constant().is_some();
    let limit = query
        .limit
        .as_ref()
        .filter(|limit| !limit.with_ties && limit.count.iter().chain(&query.offset).all(is_constant));
    if let Some(limit) = limit {
        let count = limit.count.as_ref().map_or("1".into(), |count| planner.render(count.span));
        let fixed = |expr: Option<&Expr>| {
            if let Count::Fixed(count) = constant_count(planner, expr?)? { Some(count) } else { None }
        };
        sql += &match (&query.offset, fixed(limit.count.as_ref()).zip(fixed(query.offset.as_ref()))) {
            (None, _) => format!(" LIMIT {count}"),
            (_, Some((count, skip))) => format!(" LIMIT {}", count.saturating_add(skip).min(i64::MAX as u64)),
            (Some(skip), None) => format!(
                " LIMIT CASE WHEN ({count})::int8 < 1e18 THEN ({count})::int8 + least(coalesce(({})::int8, 0), 1e18::int8) END",
                planner.render(skip.span)
            ),
        };
    }
    query.locking.iter().for_each(|locking| sql.extend([" ", &planner.render(locking.span)]));
    Ok(ShardQuery { sql, width: names.len() + hidden.len(), names, keys })
}

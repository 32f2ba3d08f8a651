//! The rows of a plan's root, cut to its `LIMIT` and `OFFSET`.

use crate::catalog::Catalog;
use crate::error::{Result, SqlError, SqlState};
use crate::exec::rows::Rows;
use crate::exec::streams::ShardStreams;
use crate::placement::{Key, KeyType, TimeSettings};
use crate::plan::{Count, DistributedPlan, LimitClause, read_key};
use crate::statement::EmbeddedOids;
use crate::wire::{Arguments, Formats, Oid};

pub fn root_rows(
    catalog: &Catalog,
    plan: &DistributedPlan,
    streams: ShardStreams,
    window: (u64, u64),
    formats: &Formats,
) -> Box<Rows> {
    let (root, columns) = (&plan.root, plan.description.columns.as_deref().unwrap_or_default());
    let types = columns.iter().map(|column| column.type_oid);
    let mut rows = Box::new(Rows::relayed(streams, EmbeddedOids::new(catalog, types, formats)));
    (rows.width, rows.order, (rows.skip, rows.take), rows.verb) =
        (Some(columns.len()), root.order.clone(), window, Some(root.verb));
    if plan.description.columns.is_none() && root.verb != "SELECT" {
        // A write that has become a CTE gives rows only to count them.
        rows.skip = u64::MAX;
    }
    rows
}

/// The values of `OFFSET` and `LIMIT`.
pub fn evaluate_window(plan: &DistributedPlan, arguments: &Arguments, time: &TimeSettings) -> Result<(u64, u64)> {
    let Some(window) = &plan.root.window else { return Ok((0, u64::MAX)) };
    evaluate_clause(window, &plan.description.parameters, arguments, time)
}

pub fn evaluate_clause(
    window: &LimitClause,
    types: &[Oid],
    arguments: &Arguments,
    time: &TimeSettings,
) -> Result<(u64, u64)> {
    let value = |count: Option<Count>, clause: &str, code: SqlState| match count {
        None => Ok(None),
        Some(Count::Fixed(count)) => Ok(Some(count)),
        Some(Count::Parameter(index)) => {
            let Some(raw) = arguments.get(index) else { return Ok(None) };
            let kind = types.get(index).copied().and_then(KeyType::from_oid).unwrap_or(KeyType::Int8);
            match read_key(kind, raw, arguments.formats.is_binary(index), time) {
                Some(Key::Integer(count)) => u64::try_from(count)
                    .map(Some)
                    .map_err(|_| SqlError::new(code, format!("{clause} must not be negative"))),
                _ => Err(SqlError::new(
                    SqlState::INVALID_TEXT_REPRESENTATION,
                    format!("invalid input syntax for type bigint in {clause}"),
                )),
            }
        }
    };
    let skip = value(window.offset, "OFFSET", SqlState::INVALID_ROW_COUNT_IN_RESULT_OFFSET_CLAUSE)?;
    Ok((
        skip.unwrap_or(0),
        value(window.limit, "LIMIT", SqlState::INVALID_ROW_COUNT_IN_LIMIT_CLAUSE)?.unwrap_or(u64::MAX),
    ))
}

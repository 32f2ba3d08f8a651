//! Finds clauses of a write whose place the tree does not record.

use super::Tokens;
use super::tree::{Assignment, Span, With};

/// From `UPDATE SET` to the last of a `MERGE` action's assignments.
pub fn update_action(tokens: Tokens, assignments: &[Assignment]) -> Span {
    let value = |each: Option<&Assignment>| each.map(|each| each.value.span).unwrap_or_default();
    let first = value(assignments.first()).start;
    let start = (0..first).rfind(|&at| tokens.is(at, "update") && tokens.is(at + 1, "set")).unwrap_or(first);
    Span::new(start, value(assignments.last()).end)
}

/// The whole CTE whose query is at `query`: from its name to the end of `SEARCH` and `CYCLE`.
pub fn whole_cte(tokens: Tokens, with: &With, query: Span) -> Span {
    let list = Span::new(with.span.start + 1 + usize::from(with.recursive), with.span.end);
    let mut heads = tokens.parts(list).filter(|part| with.ctes.iter().any(|cte| part.contains(cte.query.span)));
    let start = heads.find(|part| part.contains(query)).map_or(query.start, |part| part.start);
    Span::new(start, heads.next().map_or(list.end, |next| next.start - 1))
}

/// Whether the statement may have `WHERE CURRENT OF`.
pub fn may_use_cursor(tokens: Tokens) -> bool {
    (1..tokens.list.len()).any(|at| tokens.is(at - 1, "current") && tokens.is(at, "of"))
}

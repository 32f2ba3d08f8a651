//! Where a write names its target's columns outside any expression.

use super::tokens::nesting;
use super::tree::{Assignment, Merge, MergeAction, OnConflict, Span};
use super::{Kind, Tokens};

/// The token of each of the assignment's columns.
pub fn assigned_tokens(tokens: Tokens, assignment: &Assignment) -> Option<Vec<usize>> {
    let (equals, mut depth) = (assignment.value.span.start.checked_sub(1)?, 0);
    let before = (0..equals).rev().find(|&at| {
        depth += nesting(tokens.list[at].kind);
        depth == 0 && at + 1 < equals && (tokens.has(at, Kind::Comma) || tokens.is(at, "set"))
    })?;
    let found = Vec::from_iter(tokens.parts(tokens.strip(Span::new(before + 1, equals))).map(|part| part.start));
    found.iter().map(|&at| tokens.name(at)).eq(assignment.columns.iter().cloned().map(Some)).then_some(found)
}

/// The names in the conflict target and in its `WHERE` that may be columns, each with its token.
pub fn conflict_target_names(tokens: Tokens, conflict: &OnConflict) -> Vec<(usize, String)> {
    let start = conflict.span.start + 2;
    let end = tokens.find_keyword(conflict.span, "do").filter(|_| tokens.has(start, Kind::Open)).unwrap_or(start);
    let is_column = |&at: &usize| {
        tokens.is_identifier(at)
            && !tokens.has(at + 1, Kind::Open)
            && !tokens.has(at + 1, Kind::Dot)
            && !tokens.has(at - 1, Kind::Cast)
    };
    (start..end).filter(is_column).filter_map(|at| Some((at, tokens.name(at)?))).collect()
}

/// Where the parts of a `MERGE`'s `WHEN` clauses are.
pub struct MergeClauseTokens {
    /// The token `THEN`.
    pub then: usize,
    /// For `INSERT`, the token after that word. It opens the list of columns, if there is one.
    pub after_verb: usize,
    pub columns: Option<Span>,
    /// The first token after the clause.
    pub end: usize,
}

pub fn merge_clause_tokens(tokens: Tokens, merge: &Merge, end: usize) -> Vec<MergeClauseTokens> {
    let end = merge.returning.as_ref().map_or(end, |returning| returning.span.start);
    let (mut found, mut at) = (Vec::new(), merge.on.span.end);
    for clause in &merge.clauses {
        let after = clause.condition.as_ref().map_or(at, |condition| condition.span.end);
        let then = tokens.find_keyword(Span::new(after, end), "then").unwrap_or(after);
        let columns = tokens.close(then + 2).map(|close| Span::new(then + 3, close));
        let last = match &clause.action {
            MergeAction::Update(assignments) => assignments.last().map(|last| last.value.span.end),
            _ => None,
        };
        at = tokens.find_keyword(Span::new(last.unwrap_or(then), end), "when").unwrap_or(end);
        found.push(MergeClauseTokens { then, after_verb: then + 2, columns, end: at });
    }
    found
}

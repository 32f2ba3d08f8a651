//! A planned write, which becomes the root of the plan or, in a CTE, a subplan.

use super::planner::Planner;
use crate::plan::steps::{Fallback, Root, Target, Work};
use crate::sql::tree::{Merge, Query, Span};
use crate::value::{SortRule, SortType};
use crate::wire::oid::INT8;

/// A condition that tells the proxy when the shard has taken its snapshot. It is false if that must be the statement's
/// snapshot, and is not.
pub(super) const STARTED: &str = "(SELECT pgweave.started())";

pub(super) struct WriteStep {
    pub sql: String,
    pub target: Target,
    pub work: Work,
    pub verb: &'static str,
    /// SQL for each returned row's position among the rows to insert.
    pub position: Option<&'static str>,
    pub fallback: Fallback,
}

impl WriteStep {
    pub fn positioned_sql(&self) -> String {
        self.position.map_or(self.sql.clone(), |position| format!("{}, {position}", self.sql))
    }

    pub fn into_root(self, planner: &Planner) -> Root {
        let sql = self.positioned_sql();
        let by_position = self.position.and(SortType::of(INT8, false));
        let order = by_position.map(|kind| SortRule { kind, descending: false, nulls_first: false });
        let mut root = planner.root(&sql, self.target, self.work, self.verb);
        (root.order, root.fragment.fallback) = (Vec::from_iter(order), self.fallback);
        root
    }
}

/// An `UPDATE` or a `DELETE`, with these conditions in place of its own.
pub(super) fn with_conditions(planner: &Planner, query: &Query, conditions: &str) -> String {
    let end = query.body.returning().map_or(query.span.end, |(_, returning)| returning.span.start);
    let head = Span::new(query.span.start, query.body.filter().map_or(end, |filter| filter.span.start - 1));
    let (head, tail) = (planner.render(head), planner.render(Span::new(end, query.span.end)));
    format!("{head} WHERE {conditions} {tail}").trim().into()
}

/// A `MERGE` with more conditions in `ON`. An unmatched source row that meets `skips_source` is left alone, and so is an
/// unmatched target row that meets `skips_target`.
pub(super) fn merge_sql(
    planner: &Planner,
    query: &Query,
    merge: &Merge,
    conditions: &str,
    skips_source: Option<&str>,
    skips_target: &str,
) -> String {
    let head = planner.render(Span::new(query.span.start, merge.on.span.start));
    let mut sql = format!("{head} ({}) AND {conditions}", planner.render(merge.on.span));
    if let Some(skips) = skips_source.filter(|_| merge.clauses.iter().any(|each| !each.is_matched && !each.by_source)) {
        sql += &format!(" WHEN NOT MATCHED AND {skips} THEN DO NOTHING");
    }
    if merge.clauses.iter().any(|clause| clause.by_source) {
        sql += &format!(" WHEN NOT MATCHED BY SOURCE AND {skips_target} THEN DO NOTHING");
    }
    format!("{sql} {}", planner.render(Span::new(merge.on.span.end, query.span.end)))
}

//! What the planner knows of each query block, given the parts that subplans have replaced so far.

use super::planner::{Planned, Planner, PushDown, decline};
use crate::bind::{BlockId, Source, SourceId, SourceKind};
use crate::catalog::Placement;
use crate::plan::steps::{Target, Work};
use crate::sql::tree::{Body, Distinct, Expr, ExprKind, Query, Select, Span};
use crate::sql::{LockStrength, QueryPart, parse_expression};

impl<'a> Planner<'a> {
    /// The relations in the block that no intermediate result has replaced.
    pub fn live_sources(&self, block: BlockId) -> impl Iterator<Item = SourceId> {
        self.graph.sources_within(block).filter(|source| !self.draft.replaced_sources.contains(source))
    }

    pub fn live_blocks(&self, block: BlockId) -> impl Iterator<Item = BlockId> {
        (block..self.graph.blocks[block].end).filter(|block| !self.draft.replaced_blocks.contains(block))
    }

    pub fn mark_replaced(&mut self, block: BlockId) {
        self.draft.replaced_sources.extend(self.graph.sources_within(block));
        self.draft.replaced_blocks.extend(block..self.graph.blocks[block].end);
    }

    pub fn needs_home(&self, source: SourceId) -> bool {
        match &self.graph.sources[source].kind {
            SourceKind::Unknown(_) => true,
            SourceKind::Table(table) => {
                let effects = self.names.catalog.effects_of_use(table, false);
                table.placement == Placement::Local
                    || effects.home
                    || self.names.reads_local(&effects)
                    || self.graph.sources[source].needs_home_copy()
            }
            _ => false,
        }
    }

    /// Where a block with no distributed table left can run.
    pub fn final_target(&self, block: BlockId) -> (Target, Work) {
        let home = self.live_sources(block).any(|source| self.needs_home(source))
            || self.live_blocks(block).any(|block| self.graph.blocks[block].home);
        let reads = self.live_sources(block).any(|source| self.graph.sources[source].table().is_some());
        (if home { Target::Home } else { Target::Any }, if reads { Work::Read } else { Work::Compute })
    }

    /// Whether the block references no outer column or CTE, so that it can run by itself.
    pub fn stands_alone(&self, block: BlockId) -> bool {
        let outer_cte = |source: SourceId| match self.graph.sources[source].kind {
            SourceKind::Cte(body) => body == block || !self.graph.is_within(body, block),
            _ => false,
        };
        let found = &self.graph.blocks[block];
        found.outermost >= block && !found.recursive && !self.live_sources(block).any(outer_cte)
    }

    pub fn block_of(&self, query: &Query) -> Option<BlockId> {
        self.graph.blocks.iter().position(|block| block.span == query.span && block.view.is_none())
    }

    pub fn select(&self, block: BlockId) -> Planned<(&'a Query, &'a Select)> {
        let query = self.query(block)?;
        match &query.body {
            Body::Select(select) => Ok((query, select)),
            _ => decline("it is not a plain SELECT"),
        }
    }

    /// Whether the block has a locking clause that the shards must apply themselves, since no step locks for it.
    pub fn locks_in_place(&self, block: BlockId) -> bool {
        self.graph.blocks[block].locks
            && self.live_sources(block).any(|source| self.graph.sources[source].is_locked_table())
    }

    pub fn target(&self, driver: SourceId) -> Target {
        self.graph.key_filter(driver).map_or(Target::Home, Target::Pruned)
    }

    /// The subplan that has locked every row of this table that the statement can use, as in a job queue.
    pub fn step_that_locks(&self, source: SourceId) -> Option<usize> {
        let (graph, found) = (self.graph, &self.graph.sources[source]);
        let table = found.table().filter(|table| !table.deferrable)?;
        let key = table.identifying_key()?.iter().map(|name| table.column_index(name)).collect::<Option<Vec<_>>>()?;
        let has_its_keys = |locked: &Source| {
            locked.lock.is_some_and(|mode| mode.strength >= LockStrength::NoKeyUpdate)
                && locked.table().is_some_and(|other| other.oid == table.oid)
                && key.iter().all(|&column| graph.limiters(found.vars[column]).contains(&locked.vars[column]))
        };
        let locks_them =
            |block: BlockId| graph.blocks[block].sources.iter().any(|&id| has_its_keys(&graph.sources[id]));
        self.draft.locked.iter().find(|&(&block, _)| locks_them(block)).map(|(_, (rows, _))| rows.subplan)
    }

    pub fn output_names(&self, block: BlockId) -> Planned<Vec<String>> {
        let columns = match &self.description.columns {
            Some(columns) if block == 0 => columns,
            _ => &self.describe(&self.render(self.graph.blocks[block].span))?.columns,
        };
        Ok(columns.iter().map(|column| column.name.clone()).collect())
    }

    /// The position of the output that an element of `ORDER BY` or `DISTINCT ON` stands for, from 1.
    pub fn output_position(&self, expr: &Expr, names: &[String]) -> Option<usize> {
        if let Some(token) = self.tokens.integer(expr.span) {
            return self.tokens.token(token).parse().ok().filter(|position| (1..=names.len()).contains(position));
        }
        let column = expr.as_column().filter(|column| column.span.len() == 1)?;
        names.iter().position(|output| *output == column.parts[0]).map(|index| index + 1)
    }

    pub fn limit_sql(&self, query: &Query) -> String {
        let offset = query.offset.iter().map(|offset| format!(" OFFSET ({})", self.render(offset.span)));
        let limit = query.limit.iter().map(|limit| {
            let count = limit.count.as_ref().map_or("1".into(), |count| self.render(count.span));
            if limit.with_ties { format!(" FETCH FIRST ({count}) ROWS WITH TIES") } else { format!(" LIMIT ({count})") }
        });
        offset.chain(limit).collect()
    }
}

fn is_operand(planner: &Planner, block: BlockId) -> bool {
    let (found, mut is_held) = (&planner.graph.blocks[block], false);
    let parent = found.parent.and_then(|parent| planner.queries[parent]).filter(|_| found.view.is_none());
    parent.into_iter().for_each(|parent| {
        parent.each_part(|part| {
            is_held |= matches!(part, QueryPart::Expr(expr) if expr.subqueries().any(|it| it.span == found.span));
        })
    });
    is_held
}

/// Whether Postgres might never run the block.
fn is_optional(planner: &Planner, block: BlockId) -> bool {
    let blocks = &planner.graph.blocks;
    std::iter::successors(Some(block), |&block| blocks[block].parent).any(|block| is_operand(planner, block))
}

fn may_fail(planner: &Planner, expr: &Expr) -> bool {
    expr.nodes().any(|node| match &node.kind {
        ExprKind::Call(call) => !planner.names.is_aggregate(call),
        kind => matches!(kind, ExprKind::Op | ExprKind::Cast(_) | ExprKind::Subquery(_)),
    })
}

/// Whether a subplan may raise an error of a subquery that Postgres would not have run.
pub(super) fn may_fail_early(planner: &Planner) -> bool {
    planner.draft.push_down == PushDown::All
        && (1..planner.graph.blocks.len()).any(|block| {
            let mut fails = false;
            planner.queries[block].into_iter().for_each(|query| {
                query.each_part(|part| fails |= matches!(part, QueryPart::Expr(expr) if may_fail(planner, expr)))
            });
            fails && is_optional(planner, block)
        })
}

/// Whether the block's expressions must be left to the step that needs its result.
pub(super) fn is_deferred(planner: &Planner, block: BlockId) -> bool {
    match planner.draft.push_down {
        PushDown::All => false,
        PushDown::OutsideSubqueries => is_optional(planner, block),
        PushDown::Nothing => true,
    }
}

pub(super) fn is_safe_condition(planner: &Planner, span: Span) -> bool {
    parse_expression(planner.tokens.slice(span)).is_ok_and(|condition| !may_fail(planner, &condition))
}

/// An earlier subquery that this one must stay equal to, for `DISTINCT` or `GROUP BY`.
pub(super) fn earlier_twin(planner: &Planner, block: BlockId) -> Option<BlockId> {
    let (blocks, tokens) = (&planner.graph.blocks, planner.tokens);
    let parent = blocks[block].parent?;
    let Body::Select(select) = &planner.queries[parent]?.body else { return None };
    if select.group_by.is_none() && matches!(select.distinct, Distinct::No) && !blocks[parent].aggregates {
        return None;
    }
    let words = |block: BlockId| {
        let Span { start, end } = blocks[block].span;
        (start..end).map(move |at| tokens.name(at).ok_or_else(|| tokens.token(at)))
    };
    // The conditions around a subquery in `FROM` or `WHERE` may have filtered its rows.
    let is_above = |block: BlockId| !select.source_span.contains(blocks[block].span) && is_operand(planner, block);
    let is_twin = |&other: &BlockId| {
        blocks[other].parent == Some(parent)
            && blocks[other].view.is_none()
            && words(other).eq(words(block))
            && is_above(other)
    };
    (parent + 1..block).find(is_twin).filter(|_| is_above(block))
}

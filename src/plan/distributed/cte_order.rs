//! The parts of a statement that writes, which are its CTEs and its body, and the order in which Postgres runs them.

use std::collections::BTreeSet;

use super::planner::Planner;
use crate::bind::{BlockId, ColumnGraph, SourceKind};
use crate::sql::Tokens;
use crate::sql::clauses::whole_cte;
use crate::sql::tree::{Cte, Span, With};

/// The block of the statement's body.
pub(super) const BODY: BlockId = 0;

pub(super) struct StatementParts<'a> {
    graph: &'a ColumnGraph,
    with: &'a With,
    /// In the order of the text.
    pub ctes: Vec<(BlockId, &'a Cte)>,
    /// The parts that run, in Postgres's order: the body, after the CTEs that it reads. Then each other write, from the
    /// last to the first, after the CTEs that it reads.
    pub order: Vec<BlockId>,
}

impl<'a> StatementParts<'a> {
    pub fn new(planner: &Planner<'a>, with: &'a With) -> Self {
        let ctes = with.ctes.iter().filter_map(|cte| Some((planner.block_of(&cte.query)?, cte))).collect();
        let mut parts = Self { graph: planner.graph, with, ctes, order: Vec::new() };
        let writes = parts.ctes.iter().map(|&(block, _)| block).filter(|&block| planner.graph.blocks[block].writes);
        let mut pending = Vec::from_iter(writes.chain([BODY]).map(|part| (part, false)));
        let mut seen = BTreeSet::new();
        while let Some((part, has_inputs)) = pending.pop() {
            if has_inputs {
                parts.order.push(part);
            } else if seen.insert(part) {
                pending.push((part, true));
                pending.extend(parts.inputs(part).into_iter().rev().map(|input| (input, false)));
            }
        }
        parts
    }

    pub fn span_of(&self, tokens: Tokens, cte: &Cte) -> Span {
        whole_cte(tokens, self.with, cte.query.span)
    }

    fn part_of(&self, block: BlockId) -> BlockId {
        let before = &self.ctes[..self.ctes.partition_point(|&(cte, _)| cte <= block)];
        before.last().map(|&(cte, _)| cte).filter(|&cte| self.graph.is_within(block, cte)).unwrap_or(BODY)
    }

    /// The CTEs that the part names.
    fn inputs(&self, part: BlockId) -> Vec<BlockId> {
        let sources = self.graph.sources_within(part).map(|source| &self.graph.sources[source]);
        let read = sources.filter(|source| self.part_of(source.block) == part).filter_map(|source| match source.kind {
            SourceKind::Cte(cte) => Some(cte),
            _ => None,
        });
        read.filter(|&cte| self.part_of(cte) == cte).collect()
    }

    pub fn runs_before(&self, one: BlockId, other: BlockId) -> bool {
        self.order.iter().find(|&&part| part == one || part == other) == Some(&one)
    }

    /// Whether `reader` reads `cte`, perhaps through other CTEs. Postgres then runs `cte` only as far as it needs rows.
    pub fn feeds(&self, cte: BlockId, reader: BlockId) -> bool {
        let (mut pending, mut seen) = (vec![reader], BTreeSet::new());
        while let Some(part) = pending.pop() {
            pending.extend(self.inputs(part).into_iter().filter(|&input| seen.insert(input)));
        }
        seen.contains(&cte)
    }

    /// Whether Postgres may pass rows from `cte` to `reader` one by one, so that the two parts take turns.
    pub fn streams_into(&self, cte: BlockId, reader: BlockId) -> bool {
        let (blocks, mut pending, mut seen) = (&self.graph.blocks, vec![cte], BTreeSet::new());
        while let Some(part) = pending.pop() {
            for block in blocks[part].consumers.iter().map(|&source| self.graph.sources[source].block) {
                let mut outward = std::iter::successors(Some(block), |&block| blocks[block].parent);
                let reads_all = outward.any(|block| blocks[block].ordered || blocks[block].aggregates);
                pending.extend(Some(self.part_of(block)).filter(|&next| !reads_all && seen.insert(next)));
            }
        }
        seen.contains(&reader)
    }
}

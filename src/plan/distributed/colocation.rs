//! Which parts of a query can run beside the driving table.
//!
//! One distributed table drives a query block: each shard joins its own rows of that table. Whatever is not on the same
//! shard as those rows must be gathered first, and sent to the shards.

use super::planner::Planner;
use crate::bind::{BlockId, SourceId, SourceKind};
use crate::plan::steps::Target;
use crate::sql::calls::called_names;
use crate::sql::tree::{Name, Span};

/// A block or relation that must be gathered before the shards can join their rows of the driving table.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum NonColocated {
    Block(BlockId),
    Source(SourceId),
}

impl NonColocated {
    pub fn source(self) -> Option<SourceId> {
        if let Self::Source(source) = self { Some(source) } else { None }
    }
}

/// What must be gathered if `driver` drives block `root`, or `None` if it cannot. `pushed` tells which spans of the
/// block's text go to the shards.
pub(super) fn find_non_colocated(
    planner: &Planner,
    driver: SourceId,
    root: BlockId,
    pushed: &dyn Fn(Span) -> bool,
) -> Option<Vec<NonColocated>> {
    let graph = planner.graph;
    let path = graph.path_to(driver, root)?;
    // The block's ancestors below the root, outermost first.
    let chain = |block: BlockId| {
        let up =
            std::iter::successors(Some(block), |&block| graph.blocks[block].parent).take_while(|&block| block != root);
        up.collect::<Vec<_>>().into_iter().rev()
    };
    let goes = |block: BlockId| {
        chain(block).next().is_none_or(|top| graph.blocks[top].view.is_some() || pushed(graph.blocks[top].span))
    };
    let has_colocated = |block| planner.live_sources(block).any(|source| graph.is_colocated(source, driver));
    let enclosing = |block| {
        chain(block)
            .find(|&block| graph.blocks[block].view.is_none() && planner.stands_alone(block) && !has_colocated(block))
    };
    let mut non_colocated = Vec::new();
    for source in planner.live_sources(root).filter(|&source| goes(graph.sources[source].block)) {
        let found = &graph.sources[source];
        let remote = match found.kind {
            SourceKind::Function { stable } => !stable,
            _ if found.is_distributed() => !graph.is_colocated(source, driver),
            _ => planner.needs_home(source),
        };
        if remote {
            let unit = graph.blocks[found.block]
                .view
                .filter(|&view| graph.is_within(graph.sources[view].block, root))
                .unwrap_or(source);
            let fetchable = match graph.sources[unit].kind {
                SourceKind::View(_, inner) => !has_colocated(inner),
                SourceKind::Table(_) => graph.sources[unit].mention.is_some(),
                _ => false,
            };
            non_colocated.push(
                enclosing(found.block).map(NonColocated::Block).or(fetchable.then_some(NonColocated::Source(unit)))?,
            );
        }
    }
    for block in planner.live_blocks(root).filter(|&block| goes(block)) {
        let found = &graph.blocks[block];
        // Each shard would compute a volatile or limited block for itself, and the shards could disagree.
        let unsteady = (found.volatile || found.limited && !has_colocated(block) && found.outermost >= block)
            && !path.contains(&block);
        match enclosing(block) {
            Some(whole) if found.home || unsteady => non_colocated.push(NonColocated::Block(whole)),
            None if found.home && (block != root || calls_home(planner, root, pushed)) => return None,
            None if unsteady && found.outermost >= block => return None,
            _ => {}
        }
    }
    non_colocated.sort();
    non_colocated.dedup();
    let within_block = |remote: &NonColocated| {
        remote.source().is_some_and(|source| non_colocated.contains(&NonColocated::Block(graph.sources[source].block)))
    };
    Some(non_colocated.iter().copied().filter(|remote| !within_block(remote)).collect())
}

/// Whether the block's pushed-down part calls a function that only the home shard can run.
fn calls_home(planner: &Planner, block: BlockId, pushed: &dyn Fn(Span) -> bool) -> bool {
    let span = planner.graph.blocks[block].span;
    let is_pushed = |at: usize| pushed(Span::new(at, at + 1));
    let needs_home =
        |name| planner.names.needs_home(&planner.names.catalog.effects_of_call(&Name { schema: None, name }));
    planner.queries[block].is_none()
        || planner.calls.implicit_home.range(span.start..span.end).any(|&at| is_pushed(at))
        || called_names(planner.tokens.slice(span)).any(|(at, name)| is_pushed(span.start + at) && needs_home(name))
}

/// Where the block can run unchanged, such that its result is the union of the shards' results.
pub(super) fn target_for_whole(planner: &Planner, block: BlockId) -> Option<Target> {
    let (graph, distributed) = (planner.graph, |source: &SourceId| planner.graph.sources[*source].is_distributed());
    if !planner.live_sources(block).any(|source| distributed(&source)) {
        return Some(planner.final_target(block).0);
    }
    let fits = |&driver: &SourceId| {
        !graph.blocks[block].limited
            && !graph.blocks[block].ordered
            && graph.keeps_partitions(block, driver)
            && find_non_colocated(planner, driver, block, &|_| true)
                .is_some_and(|non_colocated| non_colocated.is_empty())
    };
    planner
        .live_sources(block)
        .filter(distributed)
        .find(fits)
        .and_then(|driver| graph.key_filter(driver))
        .map(Target::Pruned)
}

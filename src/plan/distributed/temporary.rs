//! Lets a write use the session's temporary relations, whose columns the binder does not know.

use super::planner::{Planned, Planner, Stop};
use crate::bind::{BlockId, Reference, Source, SourceId, SourceKind};
use crate::sql::quote_name;

const WRAPPED: &str = "pgweave_temporary";

/// Plans again with each temporary relation that the block reads in a subquery of its own. That names the columns, and
/// can be gathered on the home shard.
pub(super) fn wrap_temporaries(planner: &Planner, block: BlockId) -> Planned<()> {
    let graph = planner.graph;
    let edit = |source: SourceId| {
        let found = &graph.sources[source];
        let (SourceKind::Unknown(name), Some(mention)) = (&found.kind, found.mention) else { return None };
        let has_schema = || graph.references.iter().any(|each| each.qualified && each.source == Some(source));
        // A subquery has neither system columns nor a primary key to group by.
        let is_system = |each: &Reference| each.system_column.is_some() && graph.is_within(each.block, found.block);
        let needs_table = planner.select(found.block).is_ok_and(|(_, select)| select.group_by.is_some())
            && planner.stands_alone(found.block)
            || graph.references.iter().any(is_system);
        if found.target || is_wrapped(found) || mention.is_altered || needs_table || has_schema() {
            return None;
        }
        let columns = Vec::from_iter(planner.names.temporary(name)?.columns.iter().map(|name| quote_name(name)));
        let (select, only) =
            (if mention.whole_query { "SELECT * FROM " } else { "" }, if mention.only { "ONLY " } else { "" });
        let rows = format!("SELECT {} FROM {only}{name} {WRAPPED}", columns.join(", "));
        Some((mention.span, format!("{select}({rows}) {}", quote_name(&found.name))))
    };
    let mut edits = Vec::from_iter(planner.live_sources(block).filter_map(edit));
    edits.sort_by_key(|(span, _)| *span);
    if edits.is_empty() { Ok(()) } else { Err(Stop::Restart(planner.tokens.edited(&edits))) }
}

pub(super) fn is_wrapped(source: &Source) -> bool {
    source.name == WRAPPED
}

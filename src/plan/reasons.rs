//! Why a statement needs more than one shard, in words.

use std::collections::BTreeSet;

use super::key_values::QueryValues;
use super::shard_pruning::shards_of;
use crate::bind::{Names, bind};
use crate::catalog::Placement;
use crate::placement::ShardSet;

pub fn reasons_to_spread(names: Names, inputs: QueryValues) -> Vec<String> {
    let Ok(bound) = bind(names, inputs.tokens) else { return Vec::new() };
    let graph = &bound.graph;
    let (mut reasons, mut all, mut needs_home) = (BTreeSet::new(), ShardSet::default(), bound.calls.effects.home);
    for (id, source) in graph.sources.iter().enumerate() {
        let Some(table) = source.table() else { continue };
        needs_home |= table.placement == Placement::Local;
        let Some(key_filter) = graph.key_filter(id) else { continue };
        let (name, shards) = (&table.name, shards_of(&key_filter, inputs));
        let key = Vec::from_iter(table.key_columns().map(|column| column.name.as_str())).join(", ");
        all.union_with(&shards);
        if source.target
            && !graph.stored_keys.is_empty()
            && graph.blocks[source.block].sources.len() == 1
            && source.filters.is_empty()
        {
            reasons.insert(format!("the rows to store in {name} may belong on several"));
        } else if shards.len() > 1 && (shards != key_filter.distribution.shards || key_filter.has_keys()) {
            reasons.insert(format!("the matching rows of {name} can be on {} of them", shards.len()));
        } else if shards.len() > 1 && table.schema != "pgweave" {
            reasons.insert(format!("no condition narrows the key of {name} ({key})"));
        }
    }
    let other = match all.len() {
        _ if !reasons.is_empty() => None,
        2.. => Some("its tables' rows are on different ones"),
        _ if needs_home => Some("it also uses a table or a sequence of the home shard"),
        _ => graph.blocks.iter().any(|block| block.moves_rows).then_some("a row's new key may belong on another"),
    };
    reasons.into_iter().chain(other.map(String::from)).collect()
}

//! Finds the functions that a statement runs without naming them: through operators, casts, domains and `row.name`.

use std::collections::{BTreeMap, BTreeSet};

use super::graph::{Block, BlockId, Source};
use super::resolver::Resolver;
use crate::catalog::Placement;
use crate::sql::tree::{Name, Span};
use crate::sql::{Tokens, oid_alias_casts, scan};
use crate::wire::oid::OID;

const NUMBERS: [&str; 3] = ["oid", "int4", "int8"];

/// To be called after the query that is all of `tokens` has been bound as block `root`.
pub(super) fn bind_implicit_calls(resolver: &mut Resolver, tokens: Tokens, root: BlockId) {
    let catalog = resolver.names.catalog;
    resolver.calls.effects.reads_clock |= resolver.view.is_some() && !scan(tokens).clock.is_empty();
    let (mut implicit, mut effects) = (catalog.implicit_calls(tokens), BTreeMap::new());
    implicit.retain(|(_, name)| {
        *effects.entry(name.clone()).or_insert_with(|| !catalog.effects_of_call(name).is_self_contained())
    });
    let lookup = |at| (at, Name { schema: None, name: "to_regclass".into() });
    let lookups = oid_lookups(resolver, tokens).into_iter().map(lookup);
    let (mut places, mut noted) = (BTreeSet::new(), BTreeSet::new());
    for (at, name) in catalog.row_calls(tokens).into_iter().chain(implicit).chain(lookups) {
        let holds = |block: &Block| block.view == resolver.view && block.span.contains(Span::new(at, at + 1));
        let block = root + resolver.graph.blocks[root..].iter().rposition(holds).unwrap_or(0);
        if noted.insert((block, name.clone())) {
            resolver.call(block, &name);
        }
        if resolver.view.is_none() {
            resolver.calls.implicit_home.extend(resolver.graph.blocks[block].home.then_some(at));
            places.insert(at);
        }
    }
    // A condition that runs such code cannot be pushed down to just any shard.
    let runs_code = |span: &Span| places.range(span.start..span.end).next().is_some();
    resolver.graph.sources.iter_mut().for_each(|source| source.filters.retain(|filter| !runs_code(&filter.span)));
    for limit in resolver.graph.vars.iter_mut().flat_map(|var| &mut var.limits) {
        limit.span.take_if(|span| runs_code(span));
    }
}

/// The casts to `regclass` and other OID aliases that may end up as a number. OIDs differ between shards, and clients
/// know only the home shard's.
fn oid_lookups(resolver: &Resolver, tokens: Tokens) -> Vec<usize> {
    let casts = oid_alias_casts(tokens);
    let has_oids = |source: &Source| {
        let columns = source.table().filter(|table| table.placement != Placement::Local).map(|table| &table.columns);
        let mut columns = columns.into_iter().flatten().zip(&source.vars);
        columns.any(|(column, &var)| column.base_type == OID && (source.target || resolver.graph.vars[var].used))
    };
    let meets_oids = !casts.is_empty() && resolver.graph.sources.iter().any(has_oids);
    let may_be_number = |next_type: Option<String>| next_type.map_or(meets_oids, |name| NUMBERS.contains(&&*name));
    casts.into_iter().filter_map(|(at, next_type)| may_be_number(next_type).then_some(at)).collect()
}

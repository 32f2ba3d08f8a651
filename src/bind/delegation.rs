//! Calls of functions that use distributed tables. The whole statement is delegated to one shard: that of the keys
//! which the code is proven to keep to, or else, as in Citus, that of a routing key.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::key_filter::{KeyFilter, KeyList, Term};
use super::locality::ProvenKeys;
use super::names::{Names, Overload};
use crate::catalog::{Catalog, CodeEffects, Distribution};
use crate::sql::calls::{called_names, named_argument};
use crate::sql::tree::{Body, Call, Expr, Item, Name, Query, Relation, Span};
use crate::sql::{Tokens, scan};
use crate::wire::Oid;

pub struct DelegatedCall {
    /// The distribution of the tables that the code may use.
    pub distribution: Arc<Distribution>,
    pub proven: Option<ProvenKeys>,
    /// The key in the distribution argument of a distributed function.
    pub key_filter: Option<KeyFilter>,
    /// The tables that the code may write.
    pub written: BTreeSet<Oid>,
}

/// One distribution for each colocation group that the code may use.
pub fn groups_used(catalog: &Catalog, effects: &CodeEffects) -> Vec<Arc<Distribution>> {
    let used = || effects.tables().filter_map(|oid| catalog.table(oid));
    let mut distributed: Vec<_> = used().filter_map(|table| table.distribution().cloned()).collect();
    if effects.dynamic && distributed.is_empty() {
        distributed.extend(catalog.tables().filter_map(|table| table.distribution().cloned()));
    }
    // The key that a client gives is that of the topmost parent, and not that of a child table.
    for distribution in &mut distributed {
        while let Some(parent) = distribution.parent().and_then(|oid| catalog.table(oid)?.distribution()) {
            *distribution = parent.clone();
        }
    }
    distributed.sort_by_key(|each| each.group.id);
    distributed.dedup_by_key(|each| each.group.id);
    distributed
}

/// The call in `SELECT f(...)` or `SELECT ... FROM f(...)`.
pub fn sole_call(query: &Query) -> Option<&Call> {
    let Body::Select(select) = &query.body else { return None };
    let in_items = select.items.iter().filter_map(Item::expr);
    let in_from = select.from.iter().filter_map(|item| match &item.first {
        Relation::Function { call, .. } => Some(call),
        _ => None,
    });
    in_items.chain(in_from).flat_map(Expr::calls).next()
}

pub fn distributed_function(
    names: Names,
    tokens: Tokens,
    name: &Name,
    arguments: &[Span],
    delegated: &DelegatedCall,
) -> Option<KeyFilter> {
    let (catalog, distribution) = (names.catalog, &delegated.distribution);
    // A second call could need another shard.
    let touches = |called: Name| called != *name && catalog.effects_of_call(&called).tables().next().is_some();
    let named = called_names(tokens).filter(|(_, called)| *called == name.name);
    let mut calls =
        scan(tokens).calls.into_iter().chain(catalog.implicit_calls(tokens).into_iter().map(|(_, name)| name));
    if named.count() > 1 || calls.any(touches) || distribution.key.len() > 1 {
        return None;
    }
    let visible =
        |schema: &String| name.schema.as_ref().map_or_else(|| names.search_path.contains(schema), |own| own == schema);
    let entry = catalog.map.functions.iter().find(|entry| entry.name == name.name && visible(&entry.schema))?;
    // Only Postgres can tell which overload is called, so every candidate must have the key in the same position.
    let overloads =
        Vec::from_iter(names.overloads.iter().filter(|each| each.name == name.name && visible(&each.schema)));
    let agrees = |each: &&Overload| {
        !(each.least..=each.most).contains(&arguments.len())
            || each
                .arguments
                .get(entry.argument)
                .is_some_and(|name| !name.is_empty() && Some(name) == entry.argument_name.as_ref())
    };
    if overloads.len() > 1 && !overloads.iter().all(agrees) {
        return None;
    }
    let mut named = arguments.iter().filter_map(|&argument| named_argument(tokens, argument));
    let by_name = named.find(|(name, _)| Some(name) == entry.argument_name.as_ref()).map(|(_, value)| value);
    let argument = by_name.or(arguments.get(entry.argument).copied())?;
    let terms = [Term::new(&tokens.constant(argument)?, false, None)?].into();
    let key_filter =
        KeyFilter { columns: vec![vec![KeyList { terms, stored: true }]], ..KeyFilter::unlimited(distribution) };
    Some(key_filter).filter(|_| entry.group == distribution.group.id)
}

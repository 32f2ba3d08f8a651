//! Finds what foreign keys and global indexes say about which shards hold a relation's rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::graph::{ColumnGraph, ScanFilter, SourceId, VarId};
use super::key_filter::{IndexLookup, KeyList, Term};
use crate::catalog::{Catalog, ColocatedBy, ForeignKey, GlobalIndex, Table};
use crate::placement::KeyType;
use crate::sql::calls::called_names;
use crate::sql::search::literals;
use crate::sql::spelling::{deparsed_words, written_words};
use crate::sql::tree::{Expr, Name, Span};
use crate::sql::{Tokens, lex, parse_expression};

/// The work is quadratic or worse in the number of distributed relations, so only this many are considered.
const MOST_SOURCES: usize = 64;

/// Notes the relations that join on a colocating foreign key. Their rows share a shard even if the join leaves out the
/// distribution key.
pub(super) fn add_parents(graph: &mut ColumnGraph, catalog: &Catalog) {
    let (distributed, mut steps) = (distributed_sources(graph), BTreeSet::new());
    for (child, table) in &distributed {
        for link in colocating_keys(catalog, table) {
            for (parent, _) in distributed.iter().filter(|(_, other)| catalog.root(other).oid == link.target) {
                let pairs = link.columns.iter().zip(&link.target_columns);
                let pairs = pairs.map(|(own, theirs)| var_of(graph, *child, own).zip(var_of(graph, *parent, theirs)));
                let Some(pairs) = pairs.collect::<Option<Vec<_>>>() else { continue };
                let reaches = |from, to| graph.limiters(to).contains(&from);
                let up = pairs.iter().all(|&(own, theirs)| reaches(theirs, own)).then_some((*child, *parent));
                let down = pairs.iter().all(|&(own, theirs)| reaches(own, theirs)).then_some((*parent, *child));
                steps.extend(up.into_iter().chain(down));
                graph.relied_keys.extend(up.or(down).and(link.lifting).map(|_| link.oid));
            }
        }
    }
    let ids = Vec::from_iter(distributed.iter().map(|(id, _)| *id).filter(|_| !steps.is_empty()));
    let pairs = || ids.iter().flat_map(|&a| ids.iter().map(move |&b| (a, b)));
    steps.extend(pairs().filter(|&(other, driver)| graph.shares_key(other, driver)));
    for &between in &ids {
        let longer = pairs().filter(|&(a, b)| steps.contains(&(a, between)) && steps.contains(&(between, b)));
        steps.extend(Vec::from_iter(longer));
    }
    steps.into_iter().filter(|(a, b)| a != b).for_each(|(other, driver)| graph.sources[other].parents.push(driver));
}

/// Gives each relation a lookup in one of its own global indexes, or in that of a table that it references. Returns the
/// literals whose values the choice depends on.
pub(super) fn add_index_lookups(graph: &mut ColumnGraph, catalog: &Catalog, tokens: Tokens) -> Vec<usize> {
    let mut fixed = Vec::new();
    for (source, table) in distributed_sources(graph) {
        let lists = |column: &String| var_of(graph, source, column).map_or(Vec::new(), |var| graph.key_lists(var));
        let mut lookups = Vec::new();
        for index in catalog.indexes_covering(&table) {
            let matcher = IndexMatcher { graph, catalog, tokens, source, table: &table };
            if index.local_index.predicate.as_ref().is_none_or(|predicate| matcher.implies(predicate, &mut fixed)) {
                let keys = index
                    .local_index
                    .keys
                    .iter()
                    .map(|key| key.column.as_ref().map_or_else(|| matcher.values(&key.sql, &mut fixed), lists));
                lookups.extend(IndexLookup::new(index, keys));
            }
        }
        let links = colocating_keys(catalog, &table).filter_map(|link| {
            Some((
                catalog.table(link.target)?,
                link.columns.clone(),
                &link.target_columns[..],
                link.lifting.and(Some(link.oid)),
            ))
        });
        let mut relied = Vec::new();
        let key = || table.key_columns().map(|column| column.name.clone()).collect();
        for (parent, own, theirs, lifted) in
            links.chain(catalog.placement_parent(&table).map(|(parent, theirs)| (parent, key(), theirs, None)))
        {
            let through = |index: &Arc<GlobalIndex>| {
                let place = |column: &Option<String>| theirs.iter().position(|name| Some(name) == column.as_ref());
                IndexLookup::new(
                    index,
                    index.local_index.keys.iter().filter_map(|key| Some(lists(&own[place(&key.column)?]))),
                )
            };
            let lookup = catalog.index_on(parent, theirs).and_then(through).map(IndexLookup::indirect);
            relied.extend(lifted.filter(|_| lookup.is_some()));
            lookups.extend(lookup);
        }
        graph.relied_keys.extend(relied);
        graph.sources[source].lookup = lookups.into_iter().min_by_key(|lookup| !lookup.is_unique());
    }
    fixed
}

/// Leaves out tables with heirs, whose rows a base table's indexes and foreign keys do not cover.
fn distributed_sources(graph: &ColumnGraph) -> Vec<(SourceId, Arc<Table>)> {
    let distributed = graph.sources.iter().enumerate().filter(|(_, source)| source.is_distributed());
    let distributed = distributed.filter(|(_, source)| source.table().is_some_and(|table| table.heirs.is_empty()));
    distributed.filter_map(|(id, source)| Some((id, source.table()?.clone()))).take(MOST_SOURCES).collect()
}

fn var_of(graph: &ColumnGraph, source: SourceId, column: &str) -> Option<VarId> {
    graph.sources[source].vars.get(graph.sources[source].table()?.column_index(column)?).copied()
}

/// The foreign keys that are known to keep rows together, though they lack the distribution key.
fn colocating_keys<'a>(catalog: &'a Catalog, table: &'a Arc<Table>) -> impl Iterator<Item = &'a ForeignKey> {
    let places = |link: &ForeignKey| !link.unchecked && catalog.colocated_by(table, link) == Some(ColocatedBy::Parent);
    catalog
        .keys_of(catalog.root(table))
        .filter(move |&key| places(key.link) || catalog.is_confined(key))
        .map(|key| key.link)
}

/// Matches a relation's conditions with an index's expressions, where they are spelled alike.
struct IndexMatcher<'a> {
    graph: &'a ColumnGraph,
    catalog: &'a Catalog,
    tokens: Tokens<'a>,
    source: SourceId,
    table: &'a Table,
}

impl IndexMatcher<'_> {
    /// Each conjunct of the index's predicate is one of the statement's.
    fn implies(&self, predicate: &str, fixed: &mut Vec<usize>) -> bool {
        let mut list = Vec::new();
        lex(predicate, &mut list);
        let (theirs, filters) = (Tokens { text: predicate, list: &list }, &self.graph.sources[self.source].filters);
        let is_given =
            |conjunct: &Expr| filters.iter().any(|own| self.is_same(own.span, theirs.slice(conjunct.span), fixed));
        parse_expression(theirs).is_ok_and(|predicate| predicate.conjuncts().iter().all(is_given))
    }

    /// The constants that the statement equates the index's expression with.
    fn values(&self, expression: &str, fixed: &mut Vec<usize>) -> Vec<KeyList> {
        let mut list = Vec::new();
        lex(expression, &mut list);
        let theirs = Tokens { text: expression, list: &list };
        let of_filter = |filter: &ScanFilter| {
            let (call, values) = filter.equated_call.as_ref()?;
            let terms = Term::list(self.tokens, values, false)?.into();
            self.is_same(*call, theirs, fixed).then_some(KeyList { terms, stored: false })
        };
        self.graph.sources[self.source].filters.iter().filter_map(of_filter).collect()
    }

    /// A match depends on the values of the statement's literals, so those are added to `fixed`.
    fn is_same(&self, span: Span, theirs: Tokens, fixed: &mut Vec<usize>) -> bool {
        let (source, own) = (&self.graph.sources[self.source], self.tokens.slice(span));
        let mut columns = source.vars.iter().zip(&self.table.columns);
        let is_renamed = columns.any(|(&var, column)| self.graph.vars[var].name != column.name);
        // The search path may give a user's function another meaning than it has in the index.
        let may_be_users = |(_, name)| self.catalog.functions(&Name { schema: None, name }).next().is_some();
        let is_varchar =
            |name: &str| self.table.column(name).is_some_and(|column| column.base_type == KeyType::Varchar.oid());
        let is_same = !is_renamed
            && written_words(own, &source.name) == deparsed_words(theirs, is_varchar)
            && !called_names(own).chain(called_names(theirs)).any(may_be_users);
        fixed.extend(literals(self.tokens, span).filter(|_| is_same));
        is_same
    }
}

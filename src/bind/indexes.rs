//! What foreign keys and global indexes tell of where a relation's rows are.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::graph::{Analysis, SourceId, VarId};
use super::key_filter::{IndexLookup, KeyList, Term};
use crate::catalog::{Catalog, ColocatedBy, GlobalIndex, Table};
use crate::placement::KeyType;
use crate::sql::tree::{Constants, Name, Span};
use crate::sql::{Kind, Tokens, lex};

/// Every pair of them is looked at.
const MOST_SOURCES: usize = 64;

/// Rows that a foreign key joins are on one shard, even if it leaves out the distribution key.
pub(super) fn add_parents(graph: &mut Analysis, catalog: &Catalog) {
    let (spread, mut steps) = (distributed_sources(graph), BTreeSet::new());
    for (child, table) in &spread {
        for link in
            table.foreign_keys.iter().filter(|link| !link.unchecked && is_loose(catalog.colocated_by(table, link)))
        {
            for (parent, _) in spread.iter().filter(|(_, other)| catalog.root(other).oid == link.target) {
                let pairs = link.columns.iter().zip(&link.target_columns);
                let pairs = pairs.map(|(own, theirs)| var_of(graph, *child, own).zip(var_of(graph, *parent, theirs)));
                let Some(pairs) = pairs.collect::<Option<Vec<_>>>() else { continue };
                let reaches = |from, to| graph.limiters(to).contains(&from);
                steps.extend(pairs.iter().all(|&(own, theirs)| reaches(theirs, own)).then_some((*child, *parent)));
                steps.extend(pairs.iter().all(|&(own, theirs)| reaches(own, theirs)).then_some((*parent, *child)));
            }
        }
    }
    let ids = Vec::from_iter(spread.iter().map(|(id, _)| *id).filter(|_| !steps.is_empty()));
    let pairs = || ids.iter().flat_map(|&a| ids.iter().map(move |&b| (a, b)));
    steps.extend(pairs().filter(|&(other, anchor)| graph.shares_key(other, anchor)));
    for &between in &ids {
        let longer = pairs().filter(|&(a, b)| steps.contains(&(a, between)) && steps.contains(&(between, b)));
        steps.extend(Vec::from_iter(longer));
    }
    steps.into_iter().filter(|(a, b)| a != b).for_each(|(other, anchor)| graph.sources[other].parents.push(anchor));
}

/// A row is found by its own indexes, or beside the row that it refers to.
pub(super) fn add_index_lookups(graph: &mut Analysis, catalog: &Catalog, tokens: Tokens) -> Vec<usize> {
    let mut fixed = Vec::new();
    for (source, table) in distributed_sources(graph) {
        let lists = |column: &String| var_of(graph, source, column).map_or(Vec::new(), |var| graph.key_lists(var));
        let mut lookups = Vec::new();
        for index in catalog.indexes_of(&table) {
            let spelled = Spelled { analysis: graph, catalog, tokens, source, table: &table };
            if index.local_index.predicate.as_ref().is_none_or(|predicate| spelled.implies(predicate, &mut fixed)) {
                let keys = index
                    .local_index
                    .keys
                    .iter()
                    .map(|key| key.column.as_ref().map_or_else(|| spelled.values(&key.sql, &mut fixed), lists));
                lookups.extend(IndexLookup::new(index, keys));
            }
        }
        let links =
            table.foreign_keys.iter().filter(|link| !link.unchecked && is_loose(catalog.colocated_by(&table, link)));
        let links = links
            .filter_map(|link| Some((catalog.table(link.target)?, link.columns.clone(), &link.target_columns[..])));
        let key = || table.key_columns().map(|column| column.name.clone()).collect();
        for (parent, own, theirs) in
            links.chain(catalog.placement_parent(&table).map(|(parent, theirs)| (parent, key(), theirs)))
        {
            let through = |index: &Arc<GlobalIndex>| {
                let place = |column: &Option<String>| theirs.iter().position(|name| Some(name) == column.as_ref());
                IndexLookup::new(
                    index,
                    index.local_index.keys.iter().filter_map(|key| Some(lists(&own[place(&key.column)?]))),
                )
            };
            lookups.extend(catalog.index_on(parent, theirs).and_then(through).map(IndexLookup::indirect));
        }
        graph.sources[source].lookup = lookups.into_iter().min_by_key(|lookup| !lookup.is_unique());
    }
    fixed
}

fn distributed_sources(graph: &Analysis) -> Vec<(SourceId, Arc<Table>)> {
    let spread = graph.sources.iter().enumerate().filter(|(_, source)| source.is_distributed());
    spread.filter_map(|(id, source)| Some((id, source.table()?.clone()))).take(MOST_SOURCES).collect()
}

fn var_of(graph: &Analysis, source: SourceId, column: &str) -> Option<VarId> {
    graph.sources[source].vars.get(graph.sources[source].table()?.column_index(column)?).copied()
}

fn is_loose(tie: Option<ColocatedBy>) -> bool {
    matches!(tie, Some(ColocatedBy::Parent | ColocatedBy::Tenant))
}

/// Matches a relation's conditions with an index's expressions, where they are spelled alike.
struct Spelled<'a> {
    analysis: &'a Analysis,
    catalog: &'a Catalog,
    tokens: Tokens<'a>,
    source: SourceId,
    table: &'a Table,
}

impl Spelled<'_> {
    fn filters(&self) -> impl Iterator<Item = Span> {
        self.analysis.sources[self.source].filters.iter().map(|&span| self.tokens.strip(span))
    }

    /// Each of the predicate's conditions is one of the statement's.
    fn implies(&self, predicate: &str, fixed: &mut Vec<usize>) -> bool {
        let mut list = Vec::new();
        lex(predicate, &mut list);
        let theirs = Tokens { text: predicate, list: &list };
        let whole = theirs.strip(theirs.all());
        let starts =
            std::iter::successors(Some(whole.start), |&at| Some(theirs.after(at)).filter(|&next| next < whole.end));
        let ands = Vec::from_iter(starts.filter(|&at| theirs.is(at, "and")));
        let parts =
            [whole.start].into_iter().chain(ands.iter().map(|at| at + 1)).zip(ands.iter().copied().chain([whole.end]));
        Vec::from_iter(parts)
            .into_iter()
            .all(|(start, end)| self.filters().any(|own| self.is_same(own, theirs.slice(Span::new(start, end)), fixed)))
    }

    /// The constants that the statement equates the expression with.
    fn values(&self, expression: &str, fixed: &mut Vec<usize>) -> Vec<KeyList> {
        let (mut list, tokens) = (Vec::new(), self.tokens);
        lex(expression, &mut list);
        let theirs = Tokens { text: expression, list: &list };
        let of_filter = |filter: Span| {
            // Only a call is sure to bind more tightly than the comparison.
            let end = tokens.close(filter.start + 1).filter(|_| tokens.name(filter.start).is_some())? + 1;
            let values = match tokens.token(end) {
                "=" => Span::new(end + 1, filter.end),
                _ if tokens.is(end, "in") && tokens.close(end + 1) == Some(filter.end - 1) => {
                    Span::new(end + 2, filter.end - 1)
                }
                _ => return None,
            };
            let terms = Term::list(tokens, &Constants::new(values, None), false)?.into();
            self.is_same(Span::new(filter.start, end), theirs, fixed).then_some(KeyList { terms, stored: false })
        };
        self.filters().filter_map(of_filter).collect()
    }

    fn is_same(&self, own: Span, theirs: Tokens, fixed: &mut Vec<usize>) -> bool {
        let columns = self.analysis.sources[self.source].vars.iter().zip(&self.table.columns);
        let is_renamed = columns.into_iter().any(|(&var, column)| self.analysis.vars[var].name != column.name);
        let literals = (own.start..own.end)
            .filter(|&at| matches!(self.tokens.kind(at), Some(Kind::String | Kind::Integer | Kind::Decimal)));
        let words = self.words(self.tokens.slice(own), true);
        let same = !is_renamed && words.is_some() && words == self.words(theirs, false);
        fixed.extend(literals.filter(|_| same));
        same
    }

    /// Without what Postgres adds when it prints an expression: casts of strings and of varchar columns to text.
    /// `None` if a function's name could be the user's own.
    fn words(&self, tokens: Tokens, is_statement: bool) -> Option<Vec<String>> {
        let (span, mut words) = (tokens.strip(tokens.all()), Vec::new());
        let is_to_text = |at: usize| tokens.kind(at) == Some(Kind::Cast) && tokens.is(at + 1, "text");
        let is_varchar =
            |name: String| self.table.column(&name).is_some_and(|column| column.base_type == KeyType::Varchar.oid());
        let mut at = span.start;
        while at < span.end {
            let (name, next) = (tokens.name(at), tokens.kind(at + 1));
            if next == Some(Kind::Open)
                && name
                    .clone()
                    .is_some_and(|name| self.catalog.functions(&Name { schema: None, name }).next().is_some())
            {
                return None;
            }
            let is_wrapped =
                tokens.close(at) == Some(at + 2) && tokens.name(at + 1).is_some_and(is_varchar) && is_to_text(at + 3);
            if !is_statement && is_wrapped {
                words.extend(tokens.name(at + 1));
                at += 5;
            } else if is_statement
                && next == Some(Kind::Dot)
                && name.as_ref() == Some(&self.analysis.sources[self.source].name)
            {
                at += 2;
            } else {
                words.push(name.unwrap_or_else(|| tokens.token(at).into()));
                at += if tokens.kind(at) == Some(Kind::String) && is_to_text(at + 1) { 3 } else { 1 };
            }
        }
        Some(words)
    }
}

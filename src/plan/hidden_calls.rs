//! Writes out the calls that the proxy must make and that a statement's text does not show: those in the defaults of a
//! write, and `row.function`. Likewise writes out the temporary views that read other shards than the home shard.

use super::call_sites::spans_shards;
use super::written_defaults::{WantedDefaults, default_edits};
use crate::bind::{BoundStatement, Names, Reference, Source, SourceKind};
use crate::sql::search::possible_names;
use crate::sql::temporary::shows_row_type;
use crate::sql::tree::{Name, Span};
use crate::sql::{Tokens, keep_output_names, lex, quote_name};

pub struct HiddenCalls(Vec<(Span, String)>);

impl HiddenCalls {
    /// The rewritten statement is searched again, so one kind of call at a time is enough.
    pub(super) fn find(names: Names, tokens: Tokens, bound: &BoundStatement) -> Option<Self> {
        let mut edits = default_edits(names, tokens, &bound.query, WantedDefaults::CalledByProxy);
        if edits.is_empty() {
            edits.extend(bound.graph.sources.iter().filter_map(|source| view_query(names, tokens, bound, source)));
            edits.sort_by_key(|(span, _)| *span);
        }
        if edits.is_empty() {
            edits.extend(bound.graph.references.iter().filter_map(|each| row_call(names, tokens, bound, each)));
            edits.extend(keep_output_names(tokens, &bound.query, &Vec::from_iter(edits.iter().map(|(span, _)| *span))));
            edits.sort_by_key(|(span, _)| *span);
        }
        (!edits.is_empty()).then_some(Self(edits))
    }

    pub fn rewrite(&self, tokens: Tokens) -> String {
        tokens.edited(&self.0)
    }
}

/// Postgres reads `t.f` as `f(t.*)`, if `t` has no such column.
fn row_call(names: Names, tokens: Tokens, bound: &BoundStatement, reference: &Reference) -> Option<(Span, String)> {
    let (span, last) = (reference.span, reference.span.end - 1);
    let is_no_column = reference.var.is_none() && !reference.star && reference.system_column.is_none();
    let source = &bound.graph.sources[reference.source.filter(|_| is_no_column && span.len() > 1)?];
    let name = Name { schema: None, name: tokens.name(last).filter(|_| !source.has_unknown_columns)? };
    let is_call = names.catalog.functions(&name).any(|function| function.takes_row)
        && spans_shards(names, &names.catalog.effects_of_call(&name));
    let (function, row) = (quote_name(&name.name), tokens.source(Span::new(span.start, last)));
    is_call.then(|| (span, format!("{function}({row}*)")))
}

/// A view that keeps its name is read on the home shard, where its guard refuses the statement.
fn view_query(names: Names, tokens: Tokens, bound: &BoundStatement, source: &Source) -> Option<(Span, String)> {
    let (SourceKind::Unknown(name), Some(mention)) = (&source.kind, source.mention) else { return None };
    let view = names.temporary(name)?;
    let query = view.guarded_query.as_deref()?;
    // The query keeps the names that the columns had at first.
    let columns = Vec::from_iter(view.columns.iter().map(|name| quote_name(name))).join(", ");
    let columns = if columns.is_empty() { columns } else { format!(" ({columns})") };
    let shows_type = |each: &Reference| {
        each.span.len() == 1
            && each.var.is_none()
            && tokens.name(each.span.start).as_ref() == Some(&source.name)
            && shows_row_type(tokens, each.span.start)
    };
    if !view.columns.contains(&source.name) && bound.graph.references.iter().any(shows_type) {
        return None;
    }
    let select = if mention.whole_query { "SELECT * FROM " } else { "" };
    (!source.target && !mention.is_altered && !is_captured(bound, query))
        .then(|| (mention.span, format!("{select}({query}) {}{columns}", quote_name(&source.name))))
}

/// Whether a CTE of the statement could take the place of a relation in the view's query.
fn is_captured(bound: &BoundStatement, text: &str) -> bool {
    let (mut list, mut ctes) = (Vec::new(), Vec::new());
    lex(text, &mut list);
    bound.query.walk(&mut |query| ctes.extend(query.with.iter().flat_map(|with| &with.ctes).map(|cte| &cte.name)));
    possible_names(Tokens { text, list: &list }).any(|name| name.schema.is_none() && ctes.contains(&&name.name))
}

//! Writes out the calls that the proxy must make and that a statement's text does not show: those in the defaults of a
//! write, and `row.function`.

use super::call_sites::spans_shards;
use super::written_defaults::{WantedDefaults, default_edits};
use crate::bind::{BoundStatement, Names, Reference};
use crate::sql::tree::{Name, Span};
use crate::sql::{Tokens, keep_output_names, quote_name};

pub struct HiddenCalls(Vec<(Span, String)>);

impl HiddenCalls {
    /// The rewritten statement is searched again, so one kind of call at a time is enough.
    pub(super) fn find(names: Names, tokens: Tokens, bound: &BoundStatement) -> Option<Self> {
        let mut edits = default_edits(names, tokens, &bound.query, WantedDefaults::CalledByProxy);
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

//! The code that a statement runs without calling it by name.

use std::collections::{BTreeMap, BTreeSet};

use super::graph::{Block, BlockId, Source};
use super::resolver::Resolver;
use crate::catalog::Placement;
use crate::sql::tree::{Name, Span};
use crate::sql::{Kind, Tokens};
use crate::wire::oid::OID;

/// Each shard has its own number for what these name.
const OID_ALIASES: [&str; 7] =
    ["regclass", "regtype", "regproc", "regprocedure", "regoperator", "regnamespace", "regrole"];
const NUMBERS: [&str; 3] = ["oid", "int4", "int8"];

impl Resolver<'_> {
    /// Comes after the query that is all of `tokens` has been resolved into `root`.
    pub(super) fn implicit_calls(&mut self, tokens: Tokens, root: BlockId) {
        let catalog = self.names.catalog;
        let (mut implicit, mut effects) = (catalog.implicit_calls(tokens), BTreeMap::new());
        implicit.retain(|(_, name)| {
            *effects.entry(name.clone()).or_insert_with(|| !catalog.effects_of_call(name).is_self_contained())
        });
        let lookup = |at| (at, Name { schema: None, name: "to_regclass".into() });
        let lookups = self.oid_lookups(tokens).into_iter().map(lookup);
        let (mut places, mut noted) = (BTreeSet::new(), BTreeSet::new());
        for (at, name) in catalog.row_calls(tokens).into_iter().chain(implicit).chain(lookups) {
            let holds = |block: &Block| block.view == self.view && block.span.contains(Span::new(at, at + 1));
            let block = root + self.found.blocks[root..].iter().rposition(holds).unwrap_or(0);
            if noted.insert((block, name.clone())) {
                self.call(block, &name);
            }
            if self.view.is_none() {
                self.calls.implicit_home.extend(self.found.blocks[block].home.then_some(at));
                places.insert(at);
            }
        }
        // Such a condition cannot be tested on just any shard.
        let runs_code = |span: &Span| places.range(span.start..span.end).next().is_some();
        self.found.sources.iter_mut().for_each(|source| source.filters.retain(|span| !runs_code(span)));
        for limit in self.found.vars.iter_mut().flat_map(|var| &mut var.limits) {
            limit.span.take_if(|span| runs_code(span));
        }
    }

    /// The casts to `regclass` and its kin that may end up as a number. Clients know only the home shard's.
    fn oid_lookups(&self, tokens: Tokens) -> Vec<usize> {
        let is_one_of =
            |at: usize, names: &[&str]| tokens.type_at(at).is_some_and(|name| names.contains(&name.as_str()));
        let may_be_alias =
            |&at: &usize| tokens.kind(at) == Some(Kind::Word) && OID_ALIASES.iter().any(|alias| tokens.is(at, alias));
        let start =
            |at: usize| if tokens.kind(at.wrapping_sub(1)) == Some(Kind::Dot) { at.saturating_sub(2) } else { at };
        let mut casts = Vec::from_iter((0..tokens.list.len()).filter(may_be_alias));
        casts.retain(|&at| is_one_of(start(at), &OID_ALIASES));
        let has_oids = |source: &Source| {
            let columns =
                source.table().filter(|table| table.placement != Placement::Local).map(|table| &table.columns);
            let mut columns = columns.into_iter().flatten().zip(&source.vars);
            columns.any(|(column, &var)| column.base_type == OID && (source.target || self.found.vars[var].used))
        };
        let meets_oids = !casts.is_empty() && self.found.sources.iter().any(has_oids);
        casts.retain(|&at| {
            let next = (at + 1..).find(|&next| tokens.kind(next) != Some(Kind::Close)).unwrap_or(at);
            match tokens.kind(next) == Some(Kind::Cast) || tokens.is(next, "as") && tokens.type_at(next + 1).is_some() {
                true => is_one_of(next + 1, &NUMBERS),
                false => meets_oids,
            }
        });
        casts
    }
}

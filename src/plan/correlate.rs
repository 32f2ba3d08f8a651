//! Indexes gathered rows for a correlated subquery, which would otherwise scan them all for each outer row.
//!
//! The index is a `jsonb` object that Postgres builds once, from the hash of the compared columns to the rows' values.
//! The subquery keeps its own conditions, so rows that merely share a hash do no harm.

use super::builder::Planner;
use super::gather::{Gathered, numbered};
use crate::bind::{BlockId, SourceId, VarId};
use crate::placement::{Family, KeyType, hash_sql};
use crate::sql::tree::{Expr, ExprKind, Span};

impl Planner<'_> {
    /// A `FROM` list like [`Self::rows_of`]'s, with only the rows that can match the outer row.
    pub fn matching_rows(&self, source: SourceId, gathered: &Gathered) -> Option<String> {
        let (mut own, mut outer) = (Vec::new(), Vec::new());
        for (var, span, family) in self.correlations(source)? {
            own.push(hash_sql(&gathered.values[gathered.vars.iter().position(|&each| each == var)?], family));
            outer.push(hash_sql(&Self::echo(span), family));
        }
        if own.is_empty() {
            return None;
        }
        let (columns, catalog) = (&self.draft.subplans[gathered.stage].columns, self.names.catalog);
        let (names, mut packed, mut unpacked) = (numbered("c", columns.len()), Vec::new(), Vec::new());
        for (index, (name, &oid)) in names.iter().zip(columns).enumerate() {
            // The cheap cast is exact only for these, under any settings.
            packed.push(match KeyType::from_oid(oid).filter(|kind| kind.family() != Family::TimestampTz) {
                Some(_) => format!("pg_catalog.array_agg({name})::pg_catalog.text"),
                None => format!("pgweave.to_text(pg_catalog.array_agg({name}))"),
            });
            let array = &catalog.type_of(catalog.type_of(oid)?.array?)?.name;
            unpacked.push(format!("pg_catalog.unnest((matches ->> {index})::{array})"));
        }
        let key = |hashes: &[String]| format!("pg_catalog.concat({})", hashes.join(", "));
        Some(format!(
            "(SELECT (SELECT pg_catalog.jsonb_object_agg(hash, packed) FROM (SELECT {}, ARRAY[{}] FROM {} GROUP BY 1) \
             groups (hash, packed)) -> {} OFFSET 0) found (matches), ROWS FROM ({}) rows ({})",
            key(&own),
            packed.join(", "),
            self.rows_of(gathered),
            key(&outer),
            unpacked.join(", "),
            names.join(", ")
        ))
    }

    /// Postgres makes a hash join of a `[NOT] EXISTS` that is a whole conjunct of `WHERE`.
    fn becomes_join(&self, block: BlockId, span: Span) -> bool {
        let parent = self.analysis.blocks[block].parent.and_then(|parent| self.queries[parent]);
        let conjuncts = parent.and_then(|parent| parent.body.filter()).map_or(&[][..], Expr::conjuncts);
        conjuncts.iter().any(|conjunct| {
            let test = if let (ExprKind::Not, [negated]) = (&conjunct.kind, &conjunct.operands[..]) {
                negated
            } else {
                conjunct
            };
            matches!(test.kind, ExprKind::Exists) && test.subqueries().any(|query| query.span == span)
        })
    }

    /// The relation's columns that its query's `WHERE` equates with outer ones, and where those are named.
    fn correlations(&self, source: SourceId) -> Option<Vec<(VarId, Span, Family)>> {
        let (analysis, block) = (self.analysis, self.analysis.sources[source].block);
        let (query, select) = self.select(block).ok()?;
        if analysis.sources[source].nullable || self.becomes_join(block, query.span) {
            return None;
        }
        let correlation = |(own, outer): (Span, Span)| {
            let (own, theirs) = (analysis.var_at(own)?, &analysis.vars[analysis.var_at(outer)?]);
            let is_outer = !analysis.is_within(analysis.sources[theirs.source].block, block);
            let family = theirs.family.filter(|&family| analysis.vars[own].family == Some(family))?;
            (is_outer && analysis.vars[own].source == source).then_some((own, outer, family))
        };
        let pairs = select.filter.as_ref()?.conjuncts().iter().filter_map(Expr::as_equal_columns);
        Some(pairs.flat_map(|(a, b)| [(a.span, b.span), (b.span, a.span)]).filter_map(correlation).collect())
    }
}

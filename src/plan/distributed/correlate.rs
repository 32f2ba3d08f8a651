//! Indexes gathered rows for a correlated subquery, which would otherwise scan them all for each outer row.
//!
//! The index is a `jsonb` object that Postgres builds once, from the hash of the compared columns to the rows' values.
//! The subquery keeps its own conditions, so rows that merely share a hash do no harm.

use super::gather::numbered;
use super::planner::{IntermediateResult, Planner};
use crate::bind::{BlockId, SourceId, VarId};
use crate::placement::{Family, KeyType, hash_sql};
use crate::sql::tree::{Expr, ExprKind, Span};

/// A `FROM` list like [`Planner::rows_of`]'s, with only the rows that can match the outer row.
pub(super) fn matching_rows(planner: &Planner, source: SourceId, gathered: &IntermediateResult) -> Option<String> {
    let (mut own, mut outer) = (Vec::new(), Vec::new());
    for (var, span, family) in correlations(planner, source)? {
        own.push(hash_sql(&gathered.values[gathered.vars.iter().position(|&each| each == var)?], family));
        outer.push(hash_sql(&Planner::echo(span), family));
    }
    if own.is_empty() {
        return None;
    }
    let (columns, catalog) = (&planner.draft.subplans[gathered.subplan].columns, planner.names.catalog);
    let (names, mut packed, mut unpacked) = (numbered("c", columns.len()), Vec::new(), Vec::new());
    for (index, (name, &oid)) in names.iter().zip(columns).enumerate() {
        // A plain cast to text is cheaper, but only for these types is it exact under any settings.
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
        planner.rows_of(gathered),
        key(&outer),
        unpacked.join(", "),
        names.join(", ")
    ))
}

/// Postgres makes a hash join of a `[NOT] EXISTS` that is a whole conjunct of `WHERE`.
fn becomes_join(planner: &Planner, block: BlockId, span: Span) -> bool {
    let parent = planner.graph.blocks[block].parent.and_then(|parent| planner.queries[parent]);
    let conjuncts = parent.and_then(|parent| parent.body.filter()).map_or(&[][..], Expr::conjuncts);
    conjuncts.iter().any(|conjunct| {
        let test =
            if let (ExprKind::Not, [negated]) = (&conjunct.kind, &conjunct.operands[..]) { negated } else { conjunct };
        matches!(test.kind, ExprKind::Exists) && test.subqueries().any(|query| query.span == span)
    })
}

/// The relation's columns that its block's `WHERE` equates with outer columns, each with the outer column's span.
fn correlations(planner: &Planner, source: SourceId) -> Option<Vec<(VarId, Span, Family)>> {
    let (graph, block) = (planner.graph, planner.graph.sources[source].block);
    let (query, select) = planner.select(block).ok()?;
    if graph.sources[source].nullable || becomes_join(planner, block, query.span) {
        return None;
    }
    let correlation = |(own, outer): (Span, Span)| {
        let (own, theirs) = (graph.var_at(own)?, &graph.vars[graph.var_at(outer)?]);
        let is_outer = !graph.is_within(graph.sources[theirs.source].block, block);
        let family = theirs.family.filter(|&family| graph.vars[own].family == Some(family))?;
        (is_outer && graph.vars[own].source == source).then_some((own, outer, family))
    };
    let pairs = select.filter.as_ref()?.conjuncts().iter().filter_map(Expr::as_equal_columns);
    Some(pairs.flat_map(|(a, b)| [(a.span, b.span), (b.span, a.span)]).filter_map(correlation).collect())
}

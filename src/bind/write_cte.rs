//! Finds a write in a CTE that can run before the rest of its statement.

use super::graph::SourceKind;
use super::statement::BoundStatement;
use super::write_targets::{is_replaced_on_view, write_targets};
use crate::catalog::{Catalog, Trigger};
use crate::sql::Tokens;
use crate::sql::tree::Span;

pub struct WriteCte {
    /// The write, with the CTEs before it.
    pub sql: String,
    pub span: Span,
}

/// The statement's one write, if it is in a CTE and returns rows that only the proxy can produce. The rest of the statement
/// must use no table, since it will not have the write's snapshot.
pub fn separable_write(catalog: &Catalog, tokens: Tokens, bound: &BoundStatement) -> Option<WriteCte> {
    let (with, graph) = (bound.query.with.as_ref().filter(|with| !with.recursive)?, &bound.graph);
    let [target] = &write_targets(tokens, bound)[..] else { return None };
    let index = with.ctes.iter().position(|cte| cte.query.body.returning().is_some())?;
    let (write, earlier) = (&with.ctes[index].query, &with.ctes[..index]);
    let intercepts = |trigger: &Trigger| trigger.is_lifted && trigger.is_before_row();
    let is_produced = catalog.tree(&target.table).iter().flat_map(|table| &table.triggers).any(intercepts)
        || target.operations.iter().any(|&operation| is_replaced_on_view(&target.table, operation))
            && !target.has_lifted_rules();
    let rest = catalog.effects_of_text(&tokens.edited(&[(write.span, "SELECT".into())]));
    let is_repeated = |span: Span| catalog.effects_of_text(tokens.source(span)).volatile;
    if !is_produced
        || rest.dynamic
        || rest.tables().next().is_some()
        || graph.sources.iter().any(|source| matches!(source.kind, SourceKind::Unknown(_)))
        || earlier.iter().any(|cte| is_repeated(cte.query.span))
    {
        return None;
    }
    // The parenthesis after the last earlier CTE ends the list.
    let before = earlier.last().map_or("", |last| tokens.source(Span::new(with.span.start, last.query.span.end + 1)));
    (before.is_empty() || write.with.is_none())
        .then(|| WriteCte { sql: format!("{before} {}", tokens.source(write.span)), span: write.span })
}

//! Makes the shards leave the lifted rules to the proxy. See `routine/rule/`.

use serde::Serialize;

use super::lift_call::{count_true, to_json};
use crate::catalog::{Catalog, Difference, Placement, RelationKind, RewriteRule, Table};
use crate::error::Result;
use crate::txn::Transaction;

#[derive(Serialize)]
struct LiftedRule<'a> {
    table: String,
    name: &'a str,
}

/// Returns whether a shard has changed, so that the schema must be read again.
pub async fn lift_rules(txn: &mut Transaction, difference: &Difference<'_>) -> Result<bool> {
    let (new, mut lifted) = (difference.new, Vec::new());
    let mut is_due = difference.versions().flat_map(|table| &table.rules).any(|rule| rule.is_lifted);
    for (table, rule) in new.tables().flat_map(|table| table.rules.iter().map(move |rule| (table, rule))) {
        let is_wanted = needs_proxy(new, table, rule.event);
        is_due |= is_wanted != rule.is_lifted;
        lifted.extend(is_wanted.then(|| LiftedRule { table: table.sql_name(), name: &rule.name }));
    }
    Ok(is_due && set_lifted(txn, new, &lifted).await?)
}

/// Enables the lifted rules before DDL that may enable, disable or rename a rule. `finish_ddl` lifts them again.
pub async fn restore_rules_before(txn: &mut Transaction, catalog: &Catalog, ddl: &str) -> Result<()> {
    if has_lifted_rules(catalog) && ddl.to_lowercase().contains("rule") {
        set_lifted(txn, catalog, &[]).await?;
    }
    Ok(())
}

fn has_lifted_rules(catalog: &Catalog) -> bool {
    catalog.tables().flat_map(|table| &table.rules).any(|rule| rule.is_lifted)
}

/// A relation's rules for one event are lifted together, since they run in the order of their names.
fn needs_proxy(catalog: &Catalog, table: &Table, event: u16) -> bool {
    let rules = || table.rules.iter().filter(|rule| rule.event == event);
    let spans_shards = |code: &str| {
        let effects = catalog.effects_of_text(code);
        effects.dynamic && catalog.has_placed_tables()
            || effects.fires_triggers
            || effects.tables().filter_map(|oid| catalog.table(oid)).any(|used| used.placement != Placement::Local)
    };
    let can_lift = match table.kind {
        RelationKind::View => rules().any(RewriteRule::replaces_write),
        kind => kind == RelationKind::Table && table.parent.is_none() && !table.inherits,
    };
    can_lift
        && rules().all(|rule| !rule.is_always)
        && (table.distribution().is_some()
            || table.definition.as_deref().is_some_and(spans_shards)
            || rules().any(|rule| spans_shards(&rule.text().statements())))
}

async fn set_lifted(txn: &mut Transaction, catalog: &Catalog, rules: &[LiftedRule<'_>]) -> Result<bool> {
    let rules = to_json(rules)?;
    Ok(count_true(txn, &catalog.shards(), "lift_rules", |_| [&*rules]).await? > 0)
}

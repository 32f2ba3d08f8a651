//! Installs what is generated from the catalog: index tables, capture triggers and colocation triggers.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::catalog::{Catalog, Difference, GlobalIndex, Placement, Table};
use crate::error::Result;
use crate::index::{ScriptTrigger, TriggerScript, capture_scripts, create_index_table_sql, rights_sql, uninstall_sql};
use crate::integrity::{colocation_script, key_script};
use crate::placement::{ShardId, ShardSet};
use crate::txn::{Transaction, run_as_own};

/// The trigger scripts of one root table, and which of that table and its partitions lack them.
struct Outdated<'a> {
    scripts: Vec<TriggerScript<'a>>,
    tables: Vec<&'a Table>,
}

/// Changes only what differs between the catalogs, so that other tables are not locked.
pub async fn install_generated(txn: &mut Transaction, difference: &Difference<'_>) -> Result<()> {
    let Difference { old, new, .. } = *difference;
    let rights = |catalog: &Catalog, index: &GlobalIndex| Some(rights_sql(index, catalog.table(index.table)?));
    // After a restore, install everything again: the new database's default privileges have applied, and the dump may
    // have an older generated function.
    let (mut index_tables, is_restored) = (String::new(), old.snapshot.is_unsaved);
    for index in new.indexes().filter(|index| is_restored || difference.has(index.table)) {
        let was = old.index(index.id);
        index_tables.extend(was.is_none().then(|| create_index_table_sql(new, index)));
        let granted = was.filter(|_| !is_restored).and_then(|was| rights(old, was));
        index_tables.extend(rights(new, index).filter(|sql| granted.as_ref() != Some(sql)));
    }
    // Since the last DDL, a move may have merged two colocation groups.
    let linked = (!is_restored && old.version == old.map.edition).then(|| difference.with_linked());
    let outdated = outdated(new, is_restored, |root| linked.as_ref().is_none_or(|all| all.contains(&root.oid)));
    let is_gone = |table: &Arc<Table>| {
        new.table(table.oid).is_none() && (table.placement != Placement::Local || !table.generated_triggers.is_empty())
    };
    if index_tables.is_empty()
        && outdated.is_empty()
        && old.indexes().all(|index| new.index(index.id).is_some())
        && !old.tables().any(is_gone)
    {
        return Ok(());
    }
    run_as_own(txn, &new.shards(), &|shard| index_tables.clone() + &script(new, &outdated, shard)).await
}

/// A new shard already has the users' schema, but none of the generated objects.
pub async fn install_on_new_shards(txn: &mut Transaction, catalog: &Catalog, shards: &ShardSet) -> Result<()> {
    let index_table = |index: &Arc<GlobalIndex>| {
        Some(create_index_table_sql(catalog, index) + &rights_sql(index, catalog.table(index.table)?))
    };
    let (index_tables, outdated) =
        (String::from_iter(catalog.indexes().filter_map(index_table)), outdated(catalog, true, |_| true));
    run_as_own(txn, shards, &|shard| index_tables.clone() + &script(catalog, &outdated, shard)).await
}

fn wanted(scripts: &[TriggerScript], table: &Table) -> BTreeMap<String, String> {
    scripts.iter().flat_map(|script| script.triggers_of(table)).collect()
}

fn outdated(catalog: &Catalog, all: bool, may_differ: impl Fn(&Table) -> bool) -> Vec<Outdated<'_>> {
    let mut found = Vec::new();
    for root in catalog.tables().filter(|table| table.parent.is_none() && may_differ(table)) {
        let mut scripts = capture_scripts(catalog, root);
        scripts.extend([colocation_script, key_script].into_iter().filter_map(|script| script(catalog, root)));
        let differs =
            |table: &&Table| wanted(&scripts, table) != table.generated_triggers || all && !scripts.is_empty();
        let tables = Vec::from_iter(catalog.tree(root).into_iter().map(|table| &**table).filter(differs));
        found.extend((!tables.is_empty()).then_some(Outdated { scripts, tables }));
    }
    found
}

fn script(catalog: &Catalog, outdated: &[Outdated], shard: ShardId) -> String {
    let mut sql = String::new();
    for Outdated { scripts, tables } in outdated {
        sql.extend(tables.iter().map(|table| uninstall_sql(table, &wanted(scripts, table))));
        let is_due = |trigger: &ScriptTrigger| tables.iter().any(|table| table.oid == trigger.table.oid);
        let due = scripts.iter().filter(|script| script.triggers.is_empty() || script.triggers.iter().any(is_due));
        sql.extend(due.map(|script| script.install_sql(tables, shard)));
    }
    let kept = Vec::from_iter(catalog.indexes().map(|index| index.id.to_string())).join(",");
    sql + &format!("SELECT pgweave.sweep('{{{kept}}}')")
}

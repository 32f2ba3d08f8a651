//! The triggers that tell the proxy what a write means for the lifted foreign keys. They run as the table's owner.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::key_sql::{crossing_sql, event_sql, link_sql, row_sql, tenant_sql};
use crate::catalog::{Catalog, DeclaredKey, RelationKind, Table};
use crate::index::{
    KEY_TRIGGERS, ScriptTrigger, TEXT_FORMAT_CLAUSES, TriggerScript, changed_sql, definer_sql, has_one_text_form,
    key_events_sql,
};
use crate::sql::{quote_literal, quote_name};
use crate::statement::KeyEventKind;

/// `None` for a table that needs no such triggers.
pub fn key_script<'a>(catalog: &'a Catalog, root: &'a Arc<Table>) -> Option<TriggerScript<'a>> {
    let checked = Vec::from_iter(catalog.checked_keys(root));
    // One event serves all keys to the same columns.
    let mut targets = BTreeSet::new();
    let acting = catalog.acting_keys(root).filter(|key| targets.insert((key.parent.oid, &key.link.target_columns)));
    let acting = Vec::from_iter(acting);
    if checked.is_empty() && acting.is_empty() {
        return None;
    }
    let (mut whole, mut stored, mut updated, mut removed) = Default::default();
    for &key in &checked {
        push_for(&mut stored, catalog, key.child, &check_sql(catalog, key));
    }
    for &key in &acting {
        let columns = &key.link.target_columns;
        let is_watched = |other: DeclaredKey| {
            other.link.target_columns == *columns
                && catalog.is_tenant_key(other)
                && [other.link.on_delete, other.link.on_update].iter().any(|action| matches!(action, 'a' | 'd'))
        };
        let may_be_reused = catalog.keys_to(key.parent).any(is_watched);
        let event = |kind, row: &str, new: Option<&str>, rest: &str| {
            let (old, new) = (row_sql(row, columns), new.map(|new| row_sql(new, columns)));
            let rows = format!("{rest} {old} IS NOT NULL");
            let mut query = format!("SELECT {} {rows}", event_sql(key, kind, &old, new.as_deref()));
            if may_be_reused {
                let (event, name) = (event_sql(key, KeyEventKind::Reused, &old, None), key.parent.sql_name());
                let same = format!("{} = {old}", row_sql("other", columns));
                query +=
                    &format!(" UNION ALL SELECT {event} {rows} AND EXISTS (SELECT FROM {name} other WHERE {same})");
            }
            key_events_sql(-1, &query)
        };
        let changed = format!("WHERE {} AND", changed_sql(columns));
        push_for(&mut updated, catalog, key.parent, &event(KeyEventKind::Updated, "OLD", Some("NEW"), &changed));
        // A row that changes partition fires the row triggers of a DELETE, and not its statement triggers.
        if has_statement_trigger(key) {
            push_for(
                &mut whole,
                catalog,
                root,
                &event(KeyEventKind::Deleted, "gone", None, "FROM old_rows gone WHERE"),
            );
        }
        if !has_statement_trigger(key) || root.kind == RelationKind::Partitioned {
            let kind = if has_statement_trigger(key) { KeyEventKind::LeftPartition } else { KeyEventKind::Deleted };
            push_for(&mut removed, catalog, key.parent, &event(kind, "OLD", None, "WHERE"));
        }
    }
    // The copies of a reference table only repeat what the home shard has checked.
    let is_copy = if root.distribution().is_none() { " OR TG_ARGV[0] = 'away'" } else { "" };
    let body = format!(
        "DECLARE is_new boolean; BEGIN IF current_setting('session_replication_role') = 'replica'{is_copy} THEN RETURN NULL; \
         ELSIF TG_LEVEL = 'STATEMENT' THEN {whole} ELSIF TG_OP = 'DELETE' THEN {removed} \
         ELSE {stored} IF TG_OP = 'UPDATE' THEN {updated} END IF; END IF; RETURN NULL; END"
    );

    let own = checked.iter().flat_map(|key| &key.link.columns);
    let mut watched = Vec::from_iter(own.chain(acting.iter().flat_map(|key| &key.link.target_columns)).cloned());
    let has_one_form = watched.iter().filter_map(|name| root.column(name)).all(has_one_text_form);
    let has_tenant_key = checked.iter().any(|&key| catalog.is_tenant_key(key));
    watched.extend(root.key_columns().filter(|_| has_tenant_key).map(|column| column.name.clone()));
    let mut triggers = Vec::new();
    for table in catalog.tree(root) {
        let on = |name, event, clauses| ScriptTrigger::new(table, name, event, clauses);
        triggers.extend((!whole.is_empty()).then(|| on(KEY_TRIGGERS[2], "DELETE", "REFERENCING OLD TABLE old_rows")));
        if table.kind == RelationKind::Table {
            triggers.extend((!checked.is_empty()).then(|| on(KEY_TRIGGERS[0], "INSERT", "FOR EACH ROW")));
            triggers.push(ScriptTrigger::on_change(table, KEY_TRIGGERS[1], &watched));
            triggers.extend((!removed.is_empty()).then(|| on(KEY_TRIGGERS[3], "DELETE", "FOR EACH ROW")));
        }
    }
    Some(TriggerScript {
        definition: definer_sql(if has_one_form { "" } else { TEXT_FORMAT_CLAUSES }, &body),
        owner: &root.owner,
        helper: None,
        triggers,
        more: String::new(),
    })
}

/// A transition table would also have the rows of inheriting tables.
fn has_statement_trigger(key: DeclaredKey) -> bool {
    key.parent.parent.is_none() && !key.parent.inherits
}

/// Adds statements that apply to the rows of `table`, which may be one partition of the script's table.
fn push_for(body: &mut String, catalog: &Catalog, table: &Arc<Table>, statements: &str) {
    if table.parent.is_none() {
        return body.push_str(statements);
    }
    let names = catalog.tree(table).into_iter().map(|each| format!("{}::regclass", quote_literal(&each.sql_name())));
    *body += &format!("IF TG_RELID IN ({}) THEN {statements} END IF;", Vec::from_iter(names).join(", "));
}

/// Locks the parent of the row `NEW` if this shard has it, and otherwise leaves that to the proxy.
fn check_sql(catalog: &Catalog, key: DeclaredKey) -> String {
    let DeclaredKey { child, link, parent } = key;
    let (values, is_tenant_key) = (row_sql("NEW", &link.columns), catalog.is_tenant_key(key));
    let report = |kind| crossing_sql(key, kind, &values, "");
    let only = if parent.inherits { "ONLY " } else { "" };
    let from = format!("FROM {only}{} other WHERE {}", parent.sql_name(), link_sql(link, "NEW", "other"));
    let mut lock = format!("PERFORM {from} FOR KEY SHARE;");
    if parent.owner != catalog.root(child).owner {
        let has = |right| format!("has_table_privilege({}, '{right}')", quote_literal(&parent.sql_name()));
        let has_schema = format!("has_schema_privilege({}, 'USAGE')", quote_literal(&parent.schema));
        let has_policies = format!("row_security_active({})", quote_literal(&parent.sql_name()));
        let may_lock =
            format!("CASE WHEN {has_schema} THEN {} AND {} AND NOT {has_policies} END", has("SELECT"), has("UPDATE"));
        lock = format!("PERFORM WHERE {may_lock}; IF FOUND THEN {lock} END IF;");
    }
    let (mut is_changed, mut strays) = ("is_new".to_owned(), String::new());
    if is_tenant_key {
        is_changed += &format!(" OR {}", changed_sql(child.key_columns().map(|column| &column.name)));
        // A query of its own, since the lock may have waited for a change of the parent's tenant.
        let tenants = [(parent, "other"), (child, "NEW")].map(|(table, row)| tenant_sql(catalog, table, row));
        let (same, report) = (tenants.join(" IS NOT DISTINCT FROM "), report(KeyEventKind::MayCross));
        strays = format!("ELSIF NOT FOUND THEN {report} ELSIF NOT EXISTS (SELECT {from} AND {same}) THEN {report}");
    }
    let (referenced, list) = (report(KeyEventKind::Referenced), link.columns.iter());
    let nulls = format!("num_nulls({})", Vec::from_iter(list.map(|it| format!("NEW.{}", quote_name(it)))).join(", "));
    let mixed = match link.match_full {
        true => format!("ELSIF is_new AND {nulls} BETWEEN 1 AND {} THEN {referenced}", link.columns.len() - 1),
        false => String::new(),
    };
    format!(
        "is_new := TG_OP = 'INSERT' OR {}; IF ({is_changed}) AND {nulls} = 0 THEN {lock} \
         IF is_new AND NOT FOUND THEN {referenced} {strays} END IF; {mixed} END IF;",
        changed_sql(&link.columns)
    )
}

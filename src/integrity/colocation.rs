//! The triggers that keep a colocation group's related rows together. They queue child rows to move when their parent is on
//! another shard, and report the references that a change of tenant makes cross. They run as the table's owner, and refuse a
//! write if row security keeps them from checking it.

use std::sync::Arc;

use super::key_sql::{crossing_sql, event_sql, link_sql, row_sql, tenant_sql};
use crate::catalog::{Catalog, ColocatedBy, DeclaredKey, ForeignKey, RelationKind, Table, Trigger};
use crate::index::{COLOCATION_TRIGGERS, RELOCATING, ScriptTrigger, TriggerScript, definer_sql, key_events_sql};
use crate::sql::{array_text, quote_literal, quote_name};
use crate::statement::KeyEventKind;

const HAS_OLD_SNAPSHOT: &str = "current_setting('transaction_isolation') NOT LIKE 'read %'";
const MOVING: &str = "current_setting('pgweave.moving', true) IS NOT DISTINCT FROM 'on'";
const THIS_ROW: &str = "t.tableoid = TG_RELID AND t.ctid = pgweave_newest";

/// `None` for a table that needs no such triggers.
pub fn colocation_script<'a>(catalog: &'a Catalog, root: &'a Arc<Table>) -> Option<TriggerScript<'a>> {
    let is_child = root.distribution()?.parent().is_some();
    let has_children = catalog.child_tables(root).next().is_some();
    let changes_tenant =
        [tenant_sql(catalog, root, "OLD"), tenant_sql(catalog, root, "NEW")].join(" IS DISTINCT FROM ");

    let (mut locks, mut others, mut unseen, mut may_be_referenced) = <(String, String, String, bool)>::default();
    let (mut is_hidden, mut needs_hush) = (has_forced_security(catalog, root), false);
    for (table, row, tables, joins) in descendants(catalog, root) {
        is_hidden |= has_forced_security(catalog, table);
        needs_hush |= notices_delete(catalog, table) && (is_child || table.oid != root.oid);
        let is_root = table.oid == root.oid;
        locks.extend(
            (!is_root).then(|| format!("PERFORM FROM {tables}(SELECT) one WHERE {joins}true FOR UPDATE OF {row};")),
        );
        // The root's own references have a trigger of their own.
        let own = catalog.keys_of(table).filter(|_| !is_root).map(|key| (key, key.parent, (row.as_str(), "other")));
        let theirs = catalog.keys_to(table).map(|key| (key, key.child, ("other", row.as_str())));
        for (key, other, (from, to)) in own.chain(theirs).filter(|(key, ..)| catalog.is_tenant_key(*key)) {
            let rows = format!(
                "FROM {tables}{} other WHERE {joins}{} AND {} IS DISTINCT FROM {}",
                other.sql_name(),
                link_sql(key.link, from, to),
                tenant_sql(catalog, other, "other"),
                tenant_sql(catalog, root, "NEW")
            );
            others += &crossing_sql(key, KeyEventKind::MayCross, &row_sql(from, &key.link.columns), &rows);
            unseen.extend(key.link.lifting.map(|_| crossing_sql(key, KeyEventKind::Crossed, "''", "")));
            is_hidden |= has_forced_security(catalog, other);
            let is_deferrable = |link: &ForeignKey| link.deferrable;
            may_be_referenced |=
                from == "other" && is_deferrable(key.link) || !is_root && table.foreign_keys.iter().any(is_deferrable);
        }
    }
    if others.is_empty() && !is_child && !has_children {
        return None;
    } else if others.is_empty() {
        locks.clear();
    }
    // Other rows may already refer to a newly inserted row: under a deferred key, or because it only changed partition.
    may_be_referenced |= root.kind == RelationKind::Partitioned;
    let key = Vec::from_iter(root.key_columns().map(|column| column.name.clone()));
    let (lacks_parent, queue) = match catalog.parent_sql(root, "NEW") {
        Some((_, from, _)) => {
            let has_null = format!("num_nulls({}) > 0", root.key_sql("NEW.").join(", "));
            // Another cascade may have updated the row again before this trigger fires.
            let queue = format!(
                "IF loose AND {MOVING} OR {has_null} AND TG_ARGV[0] <> 'home' THEN IF NOT {MOVING} THEN {} END IF; \
                 pgweave_newest := currtid2(TG_RELID::regclass::text, NEW.ctid); {} END IF;",
                refuse_sql(root),
                queue_movement_sql(catalog, root, THIS_ROW, true)
            );
            (format!("NOT {has_null} AND NOT EXISTS (SELECT {from} FOR KEY SHARE)"), queue)
        }
        None if has_children => {
            let queue = queue_movement_sql(catalog, root, THIS_ROW, false);
            ("false".into(), format!("IF current_setting('pgweave.stray', true) <> '' THEN {queue} END IF;"))
        }
        None => ("false".into(), String::new()),
    };
    let if_hidden = match is_hidden {
        true => format!(
            "IF rekeyed THEN {} END IF;",
            refuse_hidden_sql(&format!("change which tenant a row of \"{}\" has", root.name))
        ),
        false => String::new(),
    };
    // FOR UPDATE waits for transactions that have just inserted a reference to the rows.
    let body = format!(
        "DECLARE loose boolean; rekeyed boolean; pgweave_newest tid := NEW.ctid; \
         BEGIN IF {RELOCATING} THEN RETURN NULL; END IF; \
         loose := {lacks_parent}; rekeyed := TG_OP = 'UPDATE'{}; {if_hidden} \
         IF rekeyed THEN PERFORM FROM {} WHERE tableoid = TG_RELID AND ctid = NEW.ctid FOR UPDATE; {locks} \
         IF {HAS_OLD_SNAPSHOT} AND {changes_tenant} THEN {unseen} END IF; END IF; \
         IF rekeyed OR NOT loose AND {may_be_referenced} AND TG_OP = 'INSERT' THEN {others} END IF; \
         {queue} RETURN NULL; END",
        if is_child && is_hidden { format!(" AND {changes_tenant}") } else { String::new() },
        root.sql_name()
    );
    let mut triggers = Vec::new();
    for table in catalog.tree(root).into_iter().filter(|table| table.kind == RelationKind::Table) {
        if is_child || may_be_referenced && !others.is_empty() {
            triggers.push(ScriptTrigger::new(table, COLOCATION_TRIGGERS[0], "INSERT", "FOR EACH ROW"));
        }
        // `pgweave.note_stray` looks for the argument.
        let arguments = if needs_hush { ", hush" } else { "" };
        triggers.push(ScriptTrigger { arguments, ..ScriptTrigger::on_change(table, COLOCATION_TRIGGERS[1], &key) });
        for (name, function) in [(COLOCATION_TRIGGERS[2], "hush_keys"), (COLOCATION_TRIGGERS[3], "forget_stray")] {
            let clauses = "FOR EACH ROW WHEN (current_setting('pgweave.moving', true) = 'on')";
            let trigger = ScriptTrigger::new(table, name, "INSERT OR UPDATE", clauses);
            triggers.extend((is_child && needs_hush).then_some(ScriptTrigger { function: Some(function), ..trigger }));
        }
    }

    let helper = is_child.then(|| {
        definer_sql(
            "",
            &format!("BEGIN {} END", queue_movement_sql(catalog, root, &pending_child_sql(catalog, root), true)),
        )
    });
    Some(TriggerScript {
        definition: definer_sql("", &body),
        owner: &root.owner,
        helper,
        triggers,
        more: String::new(),
    })
}

/// Whether deleting a row of the table would set off a trigger or a lifted foreign key.
pub(super) fn notices_delete(catalog: &Catalog, table: &Arc<Table>) -> bool {
    let mut triggers = catalog.tree(table).into_iter().flat_map(|each| &each.triggers);
    catalog.acting_keys(table).next().is_some() || triggers.any(|trigger| trigger.fires_on(Trigger::DELETE))
}

/// Whether forced row security may hide rows of the table, or of its ancestors, from the owner.
fn has_forced_security(catalog: &Catalog, table: &Table) -> bool {
    table.row_security && table.forces_security
        || catalog.placement_parent(table).is_some_and(|(parent, _)| has_forced_security(catalog, parent))
}

fn refuse_hidden_sql(what: &str) -> String {
    let message =
        quote_literal(&format!("forced row security keeps pgweave from checking a statement that would {what}"));
    format!(
        "RAISE feature_not_supported USING MESSAGE = {message}, HINT = 'Let the policies show the owner the rows of the tenant, and store parents first.';"
    )
}

/// The root table, as row `NEW`, and all of its descendant tables. Each comes with its alias, and the `FROM` items and
/// conditions that join it to `NEW`.
fn descendants<'a>(catalog: &'a Catalog, root: &'a Arc<Table>) -> Vec<(&'a Arc<Table>, String, String, String)> {
    let (mut found, mut done) = (vec![(root, "NEW".to_owned(), String::new(), String::new())], 0);
    while let Some((table, row, tables, joins)) = found.get(done).cloned() {
        for child_table in catalog.child_tables(table) {
            let name = format!("follower_{}", found.len());
            let joins = format!("{joins}{} AND ", parent_join_sql(catalog, child_table, &name, &row));
            found.push((child_table, name.clone(), format!("{tables}{} {name}, ", child_table.sql_name()), joins));
        }
        done += 1;
    }
    found
}

fn equal_sql(own: &[String], row: &str, theirs: &[String], other: &str) -> String {
    let pairs = own.iter().zip(theirs).map(|(a, b)| format!("{row}.{} = {other}.{}", quote_name(a), quote_name(b)));
    Vec::from_iter(pairs).join(" AND ")
}

fn parent_join_sql(catalog: &Catalog, child_table: &Table, row: &str, parent: &str) -> String {
    let key = Vec::from_iter(child_table.key_columns().map(|column| column.name.clone()));
    equal_sql(&key, row, catalog.placement_parent(child_table).map_or(&[], |(_, references)| references), parent)
}

fn refuse_sql(table: &Table) -> String {
    let message =
        format!("a trigger, function or cascade gave table \"{}\" a row that belongs on another shard", table.name);
    format!(
        "RAISE feature_not_supported USING MESSAGE = {}, HINT = 'Write the row with a statement of its own.';",
        quote_literal(&message)
    )
}

/// Statements that queue for row movement the descendants of the rows that meet `condition`, and with `too`, those rows
/// themselves. One statement deletes them all, so that no cascade finds any. Other foreign keys to them are
/// hushed meanwhile, unless they are not lifted. No row that stays may use such a key.
fn queue_movement_sql(catalog: &Catalog, root: &Arc<Table>, condition: &str, too: bool) -> String {
    let (mut tables, mut chosen) = (vec![root], vec![condition.to_owned()]);
    let (mut done, mut moved) = (0, String::new());
    while let Some(&table) = tables.get(done) {
        for child_table in catalog.child_tables(table) {
            let references = catalog.placement_parent(child_table).map_or(&[][..], |(_, references)| references);
            let theirs = Vec::from_iter(references.iter().map(|name| format!("t.{}", quote_name(name)))).join(", ");
            chosen.push(format!(
                "({}) IN (SELECT {theirs} FROM {} t WHERE {})",
                child_table.key_sql("t.").join(", "),
                table.sql_name(),
                chosen[done]
            ));
            tables.push(child_table);
            let places = |key: &DeclaredKey| catalog.colocated_by(key.child, key.link) == Some(ColocatedBy::Parent);
            for key in catalog.keys_of(child_table).filter(places).filter(|key| key.parent.oid == table.oid).take(1) {
                let event = event_sql(key, KeyEventKind::Moved, &row_sql("t", &key.link.target_columns), None);
                moved +=
                    &key_events_sql(1, &format!("SELECT {event} FROM {} t WHERE {}", table.sql_name(), chosen[done]));
            }
        }
        done += 1;
    }
    let gone = Vec::from_iter(tables.into_iter().zip(chosen).skip(usize::from(!too)));
    let mut sql = String::new();
    for (table, leaving) in &gone {
        for key in catalog.keys_to(table).filter(|&key| key.link.lifting.is_none() && catalog.is_tenant_key(key)) {
            let too = gone.iter().find(|(table, _)| table.oid == key.child.oid).map_or("false", |(_, rows)| rows);
            let (parents, joins) = (table.sql_name(), link_sql(key.link, "t", "other"));
            let staying = format!(
                "FROM (SELECT * FROM {parents} t WHERE {leaving}) other, {} t WHERE {joins} AND ({too}) IS NOT TRUE",
                key.child.sql_name()
            );
            sql += &crossing_sql(key, KeyEventKind::MayCross, "", &staying);
        }
    }
    let (mut any, mut deletes, mut rows) = (Vec::new(), Vec::new(), Vec::new());
    for (part, (table, condition)) in gone.iter().enumerate() {
        let name = table.sql_name();
        any.push(format!(
            "EXISTS (SELECT FROM {name} t WHERE {condition}) OR row_security_active({})",
            quote_literal(&name)
        ));
        // Other transactions know an updated row by its old version. The queue cannot name a row's partition.
        let version = if table.kind == RelationKind::Partitioned {
            "NULL::tid, NULL::xid"
        } else if condition == THIS_ROW {
            "coalesce(CASE TG_OP WHEN 'UPDATE' THEN OLD.ctid END, t.ctid), coalesce(CASE TG_OP WHEN 'UPDATE' THEN OLD.xmin END, t.xmin)"
        } else {
            "t.ctid, t.xmin"
        };
        deletes.push(format!(
            "part_{part} AS (DELETE FROM {name} t WHERE {condition} RETURNING pgweave.to_text(t.*), {version})"
        ));
        rows.push(format!("SELECT {}::regclass, * FROM part_{part}", quote_literal(&name)));
    }
    // While triggers are off, Postgres does not look for child rows that the snapshot lacks.
    format!(
        "IF {HAS_OLD_SNAPSHOT} AND current_setting('pgweave.stray', true) = 'hushed' THEN {moved} END IF; \
         IF {} THEN PERFORM pgweave.expect_eviction({}); {sql} WITH {} INSERT INTO pgweave.strays (relation, content, place, born) {}; END IF;",
        any.join(" OR "),
        quote_literal(&array_text(gone.iter().map(|(table, _)| table.sql_name()))),
        deletes.join(", "),
        rows.join(" UNION ALL ")
    )
}

/// The condition for a child table's rows that have no parent on this shard, and whose first key column is in `$1`,
/// unless `$1` is empty.
fn pending_child_sql(catalog: &Catalog, table: &Table) -> String {
    let kind = table.distribution().map_or("text", |each| each.key[0].kind.name());
    let (key, from) =
        (table.key_sql("t."), catalog.parent_sql(table, "t").map(|(_, from, _)| from).unwrap_or_default());
    format!(
        "(cardinality($1) = 0 OR {} = ANY ($1::{kind}[])) AND num_nulls({}) = 0 AND NOT EXISTS (SELECT {from})",
        key[0],
        key.join(", ")
    )
}

/// A call that queues for row movement the rows of [`pending_child_sql`]. Any role may make it, because the transaction
/// cannot commit before the proxy has stored the rows again.
pub fn queue_pending_children_sql(catalog: &Catalog, table: &Arc<Table>) -> Option<String> {
    let script = colocation_script(catalog, table)?;
    Some(format!("SELECT pgweave.{}_waifs($1)", script.function()))
}

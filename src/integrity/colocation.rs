//! The triggers that keep a colocation group's related rows together. They enforce foreign keys within one tenant, and
//! queue child rows to move when their parent is on another shard. They run as the table's owner, and refuse a write if
//! row security keeps them from checking it.

use std::sync::Arc;

use crate::catalog::{Catalog, ForeignKey, RelationKind, Table, TenantForeignKey};
use crate::index::{COLOCATION_TRIGGERS, RELOCATING, ScriptTrigger, TriggerScript, changed_sql, definer_sql};
use crate::sql::{array_text, quote_literal, quote_name};

const MOVING: &str = "current_setting('pgweave.moving', true) IS NOT DISTINCT FROM 'on'";
const THIS_ROW: &str = "t.tableoid = TG_RELID AND t.ctid = NEW.ctid";

/// `None` for a table that needs no such triggers.
pub fn colocation_script<'a>(
    catalog: &'a Catalog,
    root: &'a Arc<Table>,
    tenant_keys: &[TenantForeignKey],
) -> Option<TriggerScript<'a>> {
    let is_child = root.distribution()?.parent().is_some();
    let has_children = catalog.child_tables(root).next().is_some();

    let (mut own, mut others, mut may_be_referenced, mut watched) = (String::new(), String::new(), false, Vec::new());
    let mut is_hidden = has_forced_security(catalog, root);
    for (table, row, tables, joins) in descendants(catalog, root) {
        is_hidden |= has_forced_security(catalog, table);
        for &(child, link, target) in tenant_keys {
            let check = |other: &Table, (from, to): (&str, &str), lock: &str| {
                format!(
                    "IF true IN (SELECT {} IS DISTINCT FROM {} FROM {tables}{} other WHERE {joins}{}{lock}) THEN {} END IF;",
                    tenant_sql(catalog, other, "other"),
                    tenant_sql(catalog, root, "NEW"),
                    other.sql_name(),
                    link_sql(link, from, to),
                    tenant_violation_sql(child, link)
                )
            };
            if child.oid == table.oid {
                let checks = if table.oid == root.oid { &mut own } else { &mut others };
                *checks += &check(target, (&row, "other"), " FOR KEY SHARE OF other");
                if table.oid == root.oid && has_forced_security(catalog, target) {
                    *checks += &unseen_sql(link, target);
                }
                watched.extend(link.columns.iter().filter(|_| table.oid == root.oid));
            }
            if target.oid == table.oid {
                others += &check(child, ("other", &row), "");
            }
            is_hidden |= [child, target].iter().any(|each| each.oid == table.oid)
                && [child, target].iter().any(|each| has_forced_security(catalog, each));
            let is_deferrable = |link: &ForeignKey| link.deferrable;
            may_be_referenced |= target.oid == table.oid && is_deferrable(link)
                || table.oid != root.oid && table.foreign_keys.iter().any(is_deferrable);
        }
    }
    if own.is_empty() && others.is_empty() && !is_child && !has_children {
        return None;
    }
    // Other rows may already refer to a newly inserted row: under a deferred key, or because it only changed partition.
    may_be_referenced |= root.kind == RelationKind::Partitioned;
    let key = Vec::from_iter(root.key_columns().map(|column| &column.name));
    let (lacks_parent, queue) = match catalog.parent_sql(root, "NEW") {
        Some((_, from, _)) => {
            let has_null = format!("num_nulls({}) > 0", root.key_sql("NEW.").join(", "));
            let queue = format!(
                "IF loose AND {MOVING} OR {has_null} AND TG_ARGV[0] <> 'home' THEN IF NOT {MOVING} THEN {} END IF; {} END IF;",
                refuse_sql(root),
                queue_movement_sql(catalog, root, tenant_keys, THIS_ROW, true)
            );
            (format!("NOT {has_null} AND NOT EXISTS (SELECT {from} FOR KEY SHARE)"), queue)
        }
        None if has_children => {
            let queue = queue_movement_sql(catalog, root, tenant_keys, THIS_ROW, false);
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
    // FOR UPDATE waits for transactions that have just inserted a reference to the row.
    let body = format!(
        "DECLARE loose boolean; rekeyed boolean; BEGIN IF {RELOCATING} THEN RETURN NULL; END IF; \
         loose := {lacks_parent}; rekeyed := TG_OP = 'UPDATE' AND {}; {if_hidden} \
         IF rekeyed THEN PERFORM FROM {} WHERE tableoid = TG_RELID AND ctid = NEW.ctid FOR UPDATE; END IF; \
         IF rekeyed OR NOT loose THEN {own} IF rekeyed OR {may_be_referenced} AND TG_OP = 'INSERT' THEN {others} END IF; END IF; \
         {queue} RETURN NULL; END",
        if is_child && is_hidden {
            format!(
                "{} AND {} IS DISTINCT FROM {}",
                changed_sql(key.iter().copied()),
                tenant_sql(catalog, root, "OLD"),
                tenant_sql(catalog, root, "NEW")
            )
        } else {
            changed_sql(key.iter().copied())
        },
        root.sql_name()
    );
    let mut triggers = Vec::new();
    for table in catalog.tree(root).into_iter().filter(|table| table.kind == RelationKind::Table) {
        if is_child || may_be_referenced || !own.is_empty() {
            triggers.push(ScriptTrigger {
                table,
                name: COLOCATION_TRIGGERS[0],
                event: "INSERT".into(),
                clauses: "FOR EACH ROW".into(),
            });
        }
        triggers.push(ScriptTrigger::on_change(
            table,
            COLOCATION_TRIGGERS[1],
            &Vec::from_iter(key.iter().chain(&watched).copied().cloned()),
        ));
    }

    let helper = is_child.then(|| {
        definer_sql(
            "",
            &format!(
                "BEGIN {} END",
                queue_movement_sql(catalog, root, tenant_keys, &pending_child_sql(catalog, root), true)
            ),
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

/// Refuses a reference to a row that row security hides, because that row may be another tenant's.
fn unseen_sql(link: &ForeignKey, target: &Table) -> String {
    let own = Vec::from_iter(link.columns.iter().map(|name| format!("NEW.{}", quote_name(name)))).join(", ");
    let (name, joins) = (target.sql_name(), link_sql(link, "NEW", "other"));
    let refuse = refuse_hidden_sql(&format!("refer to an unseen row by foreign key \"{}\"", link.name));
    format!("IF num_nulls({own}) = 0 AND NOT EXISTS (SELECT FROM {name} other WHERE {joins}) THEN {refuse} END IF;")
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

fn link_sql(link: &ForeignKey, row: &str, target: &str) -> String {
    equal_sql(&link.columns, row, &link.target_columns, target)
}

fn parent_join_sql(catalog: &Catalog, child_table: &Table, row: &str, parent: &str) -> String {
    let key = Vec::from_iter(child_table.key_columns().map(|column| column.name.clone()));
    equal_sql(&key, row, catalog.placement_parent(child_table).map_or(&[], |(_, references)| references), parent)
}

/// SQL for the row's tenant: its own distribution key, or that of its top ancestor on this shard.
fn tenant_sql(catalog: &Catalog, table: &Table, row: &str) -> String {
    fn columns(catalog: &Catalog, table: &Table, row: &str) -> Vec<String> {
        let Some((parent, from, alias)) = catalog.parent_sql(table, row) else {
            return table.key_sql(&format!("{row}."));
        };
        columns(catalog, parent, &alias).iter().map(|column| format!("(SELECT {column} {from})")).collect()
    }
    format!("ROW({})", columns(catalog, table, row).join(", "))
}

fn tenant_violation_sql(table: &Table, link: &ForeignKey) -> String {
    let message = format!(
        "a row of table \"{}\" would refer to another tenant's, against foreign key constraint \"{}\"",
        table.name, link.name
    );
    format!(
        "RAISE foreign_key_violation USING MESSAGE = {}, SCHEMA = {}, TABLE = {}, CONSTRAINT = {}, \
         HINT = 'Between distributed tables, a foreign key holds within one value of the distribution key.';",
        quote_literal(&message),
        quote_literal(&table.schema),
        quote_literal(&table.name),
        quote_literal(&link.name)
    )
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
/// themselves. One statement deletes them all, so that no cascade finds any. A row that stays must not refer to one
/// that leaves, so that is checked first.
fn queue_movement_sql(
    catalog: &Catalog,
    root: &Arc<Table>,
    tenant_keys: &[TenantForeignKey],
    condition: &str,
    too: bool,
) -> String {
    let (mut tables, mut chosen) = (vec![root], vec![condition.to_owned()]);
    let mut done = 0;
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
        }
        done += 1;
    }
    let gone = Vec::from_iter(tables.into_iter().zip(chosen).skip(usize::from(!too)));
    let mut sql = String::new();
    for (child, link, target) in tenant_keys {
        let Some((_, leaving)) = gone.iter().find(|(table, _)| table.oid == target.oid) else { continue };
        let too = gone.iter().find(|(table, _)| table.oid == child.oid).map_or("false", |(_, condition)| condition);
        sql += &format!(
            "IF EXISTS (SELECT FROM (SELECT * FROM {} t WHERE {leaving}) other, {} t WHERE {} AND ({too}) IS NOT TRUE) THEN {} END IF;",
            target.sql_name(),
            child.sql_name(),
            link_sql(link, "t", "other"),
            tenant_violation_sql(child, link)
        );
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
    format!(
        "IF {} THEN PERFORM pgweave.expect_eviction({}); {sql} WITH {} INSERT INTO pgweave.strays (relation, content, place, born) {}; END IF;",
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
    let script = colocation_script(catalog, table, &Vec::from_iter(catalog.tenant_foreign_keys()))?;
    Some(format!("SELECT pgweave.{}_waifs($1)", script.function()))
}

/// A query that returns a row if some row of the table refers to no row of its own tenant.
pub fn cross_tenant_sql(catalog: &Catalog, table: &Table, link: &ForeignKey, target: &Table) -> String {
    let own = Vec::from_iter(link.columns.iter().map(|name| format!("own.{}", quote_name(name)))).join(", ");
    format!(
        "SELECT true FROM {} own WHERE num_nulls({own}) = 0 AND NOT EXISTS (SELECT FROM {} other WHERE {} AND {} IS NOT DISTINCT FROM {}) LIMIT 1",
        table.sql_name(),
        target.sql_name(),
        link_sql(link, "own", "other"),
        tenant_sql(catalog, table, "own"),
        tenant_sql(catalog, target, "other")
    )
}

//! The triggers that keep a family together. They hold foreign keys within a tenant, and take followers out of a shard
//! that their parent is not on. They compare only columns of built-in types, so they can run with pgweave's rights.

use std::sync::Arc;

use super::{RELOCATING, Script, Trigger, changed_sql, definer_sql};
use crate::catalog::{Catalog, ForeignKey, RelationKind, Table, TenantTie};
use crate::sql::{array_text, quote_literal, quote_name};

/// By name they come after the guard that notes a stray, and before the one that deletes it.
pub(super) const TRIGGERS: [&str; 2] = [" pgweave_guard_1_insert", " pgweave_guard_1_update"];
const MOVING: &str = "current_setting('pgweave.moving', true) IS NOT DISTINCT FROM 'on'";
const THIS_ROW: &str = "tableoid = $1 AND ctid = $2";

/// `None` for a table that needs none.
pub fn family<'a>(catalog: &'a Catalog, root: &'a Arc<Table>, ties: &[TenantTie]) -> Option<Script<'a>> {
    let is_follower = root.distribution()?.parent().is_some();
    let has_followers = catalog.followers(root).next().is_some();

    let (mut own, mut others, mut awaited, mut watched) = (String::new(), String::new(), false, Vec::new());
    for (table, row, tables, joins) in descendants(catalog, root) {
        for &(child, link, target) in ties {
            let check = |other: &Table, (from, to): (&str, &str), lock: &str| {
                format!(
                    "IF true IN (SELECT {} IS DISTINCT FROM {} FROM {tables}{} other WHERE {joins}{}{lock}) THEN {} END IF;",
                    tenant_sql(catalog, other, "other"),
                    tenant_sql(catalog, root, "NEW"),
                    other.sql_name(),
                    link_sql(link, from, to),
                    raise_sql(child, link)
                )
            };
            if child.oid == table.oid {
                let checks = if table.oid == root.oid { &mut own } else { &mut others };
                *checks += &check(target, (&row, "other"), " FOR KEY SHARE OF other");
                watched.extend(link.columns.iter().filter(|_| table.oid == root.oid));
            }
            if target.oid == table.oid {
                others += &check(child, ("other", &row), "");
            }
            let is_early = |link: &ForeignKey| link.deferrable;
            awaited |= target.oid == table.oid && is_early(link)
                || table.oid != root.oid && table.foreign_keys.iter().any(is_early);
        }
    }
    if own.is_empty() && others.is_empty() && !is_follower && !has_followers {
        return None;
    }
    // Others may refer to a new row already: under a deferred key, or because it only changes partition.
    awaited |= root.kind == RelationKind::Partitioned;
    let key = Vec::from_iter(root.key_columns().map(|column| &column.name));
    let (is_loose, evict) = match catalog.parent_sql(root, "NEW") {
        Some((_, from, _)) => {
            let has_null = format!("num_nulls({}) > 0", root.key_sql("NEW.").join(", "));
            let evict = format!(
                "IF loose AND {MOVING} OR {has_null} AND TG_ARGV[0] <> 'home' THEN IF NOT {MOVING} THEN {} END IF; PERFORM {}; END IF;",
                refuse_sql(root),
                evict_sql(catalog, root, THIS_ROW, true, "TG_RELID, NEW.ctid")
            );
            (format!("NOT {has_null} AND NOT EXISTS (SELECT {from} FOR KEY SHARE)"), evict)
        }
        None if has_followers => {
            let evict = evict_sql(catalog, root, THIS_ROW, false, "TG_RELID, NEW.ctid");
            ("false".into(), format!("IF current_setting('pgweave.stray', true) <> '' THEN PERFORM {evict}; END IF;"))
        }
        None => ("false".into(), String::new()),
    };
    // The lock waits for those who have just referred to the row.
    let body = format!(
        "DECLARE loose boolean; rekeyed boolean; BEGIN IF {RELOCATING} THEN RETURN NULL; END IF; \
         loose := {is_loose}; rekeyed := TG_OP = 'UPDATE' AND {}; \
         IF rekeyed THEN PERFORM FROM {} WHERE tableoid = TG_RELID AND ctid = NEW.ctid FOR UPDATE; END IF; \
         IF rekeyed OR NOT loose THEN {own} IF rekeyed OR {awaited} AND TG_OP = 'INSERT' THEN {others} END IF; END IF; \
         {evict} RETURN NULL; END",
        changed_sql(key.iter().copied()),
        root.sql_name()
    );
    let mut triggers = Vec::new();
    for table in catalog.tree(root).into_iter().filter(|table| table.kind == RelationKind::Table) {
        if is_follower || awaited || !own.is_empty() {
            triggers.push(Trigger { table, name: TRIGGERS[0], event: "INSERT", clauses: "FOR EACH ROW".into() });
        }
        let clauses = format!("FOR EACH ROW WHEN ({})", changed_sql(key.iter().chain(&watched).copied()));
        triggers.push(Trigger { table, name: TRIGGERS[1], event: "UPDATE", clauses });
    }

    Some(Script { definition: definer_sql("", &body), owner: None, triggers, more: String::new() })
}

/// The table's row `NEW` and all that follow it: each one's table and name, and the `FROM` items and conditions that
/// lead to it.
fn descendants<'a>(catalog: &'a Catalog, root: &'a Arc<Table>) -> Vec<(&'a Arc<Table>, String, String, String)> {
    let (mut found, mut done) = (vec![(root, "NEW".to_owned(), String::new(), String::new())], 0);
    while let Some((table, row, tables, joins)) = found.get(done).cloned() {
        for follower in catalog.followers(table) {
            let name = format!("follower_{}", found.len());
            let joins = format!("{joins}{} AND ", follows_sql(catalog, follower, &name, &row));
            found.push((follower, name.clone(), format!("{tables}{} {name}, ", follower.sql_name()), joins));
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

fn follows_sql(catalog: &Catalog, follower: &Table, row: &str, parent: &str) -> String {
    let key = Vec::from_iter(follower.key_columns().map(|column| column.name.clone()));
    equal_sql(&key, row, catalog.leader(follower).map_or(&[], |(_, references)| references), parent)
}

/// The key that the row has, or that its parents lead to on this shard.
fn tenant_sql(catalog: &Catalog, table: &Table, row: &str) -> String {
    fn columns(catalog: &Catalog, table: &Table, row: &str) -> Vec<String> {
        let Some((parent, from, alias)) = catalog.parent_sql(table, row) else {
            return table.key_sql(&format!("{row}."));
        };
        columns(catalog, parent, &alias).iter().map(|column| format!("(SELECT {column} {from})")).collect()
    }
    format!("ROW({})", columns(catalog, table, row).join(", "))
}

fn raise_sql(table: &Table, link: &ForeignKey) -> String {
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

/// A call that turns the followers of the table's rows that meet `condition` into strays, and with `too`, those rows.
fn evict_sql(catalog: &Catalog, root: &Arc<Table>, condition: &str, too: bool, arguments: &str) -> String {
    let first = match too {
        true => format!("DELETE FROM {} t WHERE {condition} RETURNING t.*", root.sql_name()),
        false => format!("SELECT * FROM {} t WHERE {condition}", root.sql_name()),
    };
    let (mut tables, mut parts, mut done) = (vec![root], vec![format!("part_0 AS ({first})")], 0);
    while let Some(&table) = tables.get(done) {
        for follower in catalog.followers(table) {
            let (name, joins) = (follower.sql_name(), follows_sql(catalog, follower, "t", "p"));
            parts.push(format!(
                "part_{} AS (DELETE FROM {name} t USING part_{done} p WHERE {joins} RETURNING t.*)",
                tables.len()
            ));
            tables.push(follower);
        }
        done += 1;
    }
    let gone = || tables.iter().enumerate().skip(usize::from(!too));
    let rows = gone().map(|(part, table)| {
        format!("SELECT {}::regclass, concat(p.*) FROM part_{part} p", quote_literal(&table.sql_name()))
    });
    let statement = format!(
        "WITH {} INSERT INTO pgweave.strays (xid, relation, content) SELECT pg_current_xact_id(), * FROM ({}) gone",
        parts.join(", "),
        Vec::from_iter(rows).join(" UNION ALL ")
    );
    let names = array_text(gone().map(|(_, table)| table.sql_name()));
    format!("pgweave.evict({}, {}, {arguments})", quote_literal(&statement), quote_literal(&names))
}

/// Turns into strays the follower's rows that have these keys, and no parent on this shard.
pub fn evict_waifs_sql(catalog: &Catalog, table: &Arc<Table>, keys: &[Vec<String>]) -> String {
    let among = |(column, name): (usize, String)| {
        format!("{name} = ANY ({})", quote_literal(&array_text(keys.iter().map(|key| &key[column]))))
    };
    let conditions = table.key_sql("t.").into_iter().enumerate().map(among);
    let loose = catalog.parent_sql(table, "t").map(|(_, from, _)| format!("NOT EXISTS (SELECT {from})"));
    let condition = Vec::from_iter(conditions.chain(loose)).join(" AND ");
    format!("SELECT {}", evict_sql(catalog, table, &condition, true, "NULL, NULL"))
}

/// Gives a row if some row of the table refers to none of its own tenant's.
pub fn orphan_sql(catalog: &Catalog, table: &Table, link: &ForeignKey, target: &Table) -> String {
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

//! The trigger functions that pgweave generates for a table, and the SQL that installs them.

use std::collections::{BTreeMap, BTreeSet};

use sha2::{Digest, Sha256};

use crate::catalog::Table;
use crate::placement::ShardId;
use crate::sql::{quote_literal, quote_name};

pub const INDEX_TRIGGERS: [&str; 4] =
    [" pgweave_index_insert", " pgweave_index_update", " pgweave_index_delete", " pgweave_index_truncate"];
/// Triggers fire in name order. These fire after the guard trigger that queues a moved row, and before the one that
/// deletes it.
pub const COLOCATION_TRIGGERS: [&str; 4] =
    [" pgweave_guard_1_insert", " pgweave_guard_1_update", " pgweave_guard_1_hush", " pgweave_guard_1_wake"];
pub const KEY_TRIGGERS: [&str; 4] =
    [" pgweave_key_insert", " pgweave_key_update", " pgweave_key_delete", " pgweave_key_leave"];

/// SQL that is true while rows are only being moved between shards. Only a superuser can set
/// `session_replication_role`.
pub const RELOCATING: &str = "(current_setting('session_replication_role') = 'replica' \
                          AND current_setting('pgweave.relocating', true) IS NOT DISTINCT FROM 'on')";
/// A function's `SET` clauses under which each value has one text form, which any shard reads back as the same value.
pub const TEXT_FORMAT_CLAUSES: &str = "SET extra_float_digits = 3 SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC \
                      SET lc_monetary = 'C' SET bytea_output = hex";
/// [`TEXT_FORMAT_CLAUSES`] as session settings.
pub const TEXT_FORMAT_SETTINGS: [(&str, &str); 6] = [
    ("extra_float_digits", "3"),
    ("datestyle", "ISO, MDY"),
    ("intervalstyle", "postgres"),
    ("timezone", "UTC"),
    ("lc_monetary", "C"),
    ("bytea_output", "hex"),
];

/// A trigger function, and the triggers that call it on a table and its partitions.
pub struct TriggerScript<'a> {
    /// The text of `CREATE FUNCTION` after the language.
    pub definition: String,
    /// The role whose rights the function runs with.
    pub owner: &'a str,
    /// The definition of a second function, which any role may call. See `queue_pending_children_sql`.
    pub helper: Option<String>,
    pub triggers: Vec<ScriptTrigger<'a>>,
    /// Other statements that must run whenever the script is installed.
    pub more: String,
}

pub struct ScriptTrigger<'a> {
    pub table: &'a Table,
    pub name: &'static str,
    pub event: String,
    /// The text of `CREATE TRIGGER` between the table's name and `EXECUTE`.
    pub clauses: String,
    /// One of pgweave's own functions, in place of the script's.
    pub function: Option<&'static str>,
    /// SQL for the arguments after the first, which says whether this is the home shard.
    pub arguments: &'static str,
}

impl<'a> ScriptTrigger<'a> {
    pub fn new(table: &'a Table, name: &'static str, event: &str, clauses: &str) -> Self {
        Self { table, name, event: event.into(), clauses: clauses.into(), function: None, arguments: "" }
    }

    /// Fires for each row in which any of the columns changes.
    pub fn on_change(table: &'a Table, name: &'static str, columns: &[String]) -> Self {
        // With `UPDATE OF`, other updates do not even prepare the condition. But it misses columns that a BEFORE
        // trigger assigns.
        let is_listed = table.parent.is_none() && !table.triggers.iter().any(|each| each.before && each.for_each_row);
        let list = Vec::from_iter(BTreeSet::from_iter(columns.iter().map(|name| quote_name(name)))).join(", ");
        let event = if is_listed { format!("UPDATE OF {list}") } else { "UPDATE".into() };
        Self::new(table, name, &event, &format!("FOR EACH ROW WHEN ({})", changed_sql(columns)))
    }
}

impl TriggerScript<'_> {
    /// The function's name is a hash of the whole script, so the name tells whether a trigger is up to date.
    pub fn function(&self) -> String {
        let Self { definition, owner, helper, triggers, more } = self;
        let triggers = triggers.iter().map(|ScriptTrigger { table: _, name, event, clauses, function, arguments }| {
            (name, event, clauses, function, arguments)
        });
        let digest = Sha256::digest(format!("{:?}", (definition, owner, BTreeSet::from_iter(triggers), helper, more)));
        digest.iter().take(12).fold("generated_".into(), |name, byte| format!("{name}{byte:02x}"))
    }

    /// The function of each trigger on the table, as the catalog will show it once the script is installed.
    pub fn triggers_of(&self, table: &Table) -> BTreeMap<String, String> {
        let (own, function) = (self.triggers.iter().filter(|each| each.table.oid == table.oid), self.function());
        own.map(|each| (each.name.into(), each.function.unwrap_or(&function).into())).collect()
    }

    /// Creates the function, and the triggers of these tables.
    pub fn install_sql(&self, tables: &[&Table], shard: ShardId) -> String {
        let function = format!("pgweave.{}", self.function());
        let mut sql = format!(
            "CREATE OR REPLACE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql {}; {}{}",
            self.definition,
            restrict_sql(&format!("{function}()"), self.owner),
            self.more
        );
        if let Some(definition) = &self.helper {
            let helper = format!("{function}_waifs(text[])");
            sql += &format!(
                "CREATE OR REPLACE FUNCTION {helper} RETURNS void LANGUAGE plpgsql {definition}; {}",
                hand_over_sql(&helper, self.owner)
            );
        }
        for ScriptTrigger { table, name, event, clauses, function: own, arguments } in &self.triggers {
            let function = own.map_or(function.clone(), |name| format!("pgweave.{name}"));
            if tables.iter().any(|other| other.oid == table.oid) {
                let (name, table, place) =
                    (quote_name(name), table.sql_name(), if shard == ShardId::HOME { "home" } else { "away" });
                sql += &format!(
                    "CREATE OR REPLACE TRIGGER {name} AFTER {event} ON {table} {clauses} EXECUTE FUNCTION {function}({place}{arguments}); \
                     ALTER TABLE {table} ENABLE ALWAYS TRIGGER {name};"
                );
            }
        }
        sql
    }
}

/// Drops the table's generated triggers, enabled or not, except those in `kept`.
pub fn uninstall_sql(table: &Table, kept: &BTreeMap<String, String>) -> String {
    let drop = |name: &&str| format!("DROP TRIGGER IF EXISTS {} ON {};", quote_name(name), table.sql_name());
    let names = INDEX_TRIGGERS.iter().chain(&COLOCATION_TRIGGERS).chain(&KEY_TRIGGERS);
    names.filter(|name| !kept.contains_key(**name)).map(drop).collect()
}

pub fn restrict_sql(function: &str, owner: &str) -> String {
    format!("REVOKE ALL ON FUNCTION {function} FROM PUBLIC; {}", hand_over_sql(function, owner))
}

/// SQL that makes `owner` the function's owner. `function` includes the argument types.
pub fn hand_over_sql(function: &str, owner: &str) -> String {
    format!("SELECT pgweave.hand_over({}, {});", quote_literal(function), quote_literal(owner))
}

pub fn definer_sql(settings: &str, body: &str) -> String {
    let body = quote_literal(&format!("#variable_conflict use_column\n{body}"));
    format!("SECURITY DEFINER SET search_path = pg_catalog, pg_temp {settings} AS {body}")
}

/// SQL that is true if an update has changed the bytes of any of the columns, even if the values compare as equal.
pub fn changed_sql<'a>(columns: impl IntoIterator<Item = &'a String>) -> String {
    let columns = BTreeSet::from_iter(columns);
    let row = |row: &str| Vec::from_iter(columns.iter().map(|name| format!("{row}.{}", quote_name(name)))).join(", ");
    format!("record_image_ne(ROW({}), ROW({}))", row("OLD"), row("NEW"))
}

//! What running a function, or using a table, can do beyond what a statement's own text shows.
//!
//! This is in `catalog` and not in `bind` because the catalog's own rules use it, and because it binds no names: bodies
//! are scanned as tokens, and without a known search path a name is matched in every schema. So it errs toward reporting
//! too much. Whether code can run on one shard is not decided here, but proven in `bind/locality`.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::expressions::STUB_FUNCTION;
use super::implicit::REWRITE_BY_QUERY;
use super::{Catalog, Function, KeyLifting, OpaqueUse, Placement, SequenceUse, Table, Trigger};
use crate::error::SqlError;
use crate::sql::calls::field_names;
use crate::sql::ddl::{is_about_old_index_or_type, is_refresh, subjects};
use crate::sql::plpgsql::{may_execute_ddl, reads_setting};
use crate::sql::search::{boolean_literal, unquoted_words};
use crate::sql::tree::{Name, Span};
use crate::sql::{Scan, SettingChange, Tokens, lex, reads_clock, scan};
use crate::wire::Oid;

/// Built-in functions with these prefixes depend on the server that runs them, except those in [`PORTABLE`].
const HOME_PREFIXES: [&str; 6] = ["pg_", "lo_", "to_reg", "txid_", "has_", "binary_upgrade_"];
const HOME_NAMES: [&str; 10] = [
    "currval",
    "lastval",
    "nextval",
    "setval",
    "loread",
    "lowrite",
    "obj_description",
    "col_description",
    "shobj_description",
    "format_type",
];
const PORTABLE: [&str; 7] =
    ["pg_sleep", "pg_typeof", "pg_column_size", "pg_size_", "pg_collation_for", "pg_input_", "pg_has_role"];
/// Prefixes of the functions that run SQL that they are given as text.
const DYNAMIC: [&str; 8] = [
    "query_to_xml",
    "table_to_xml",
    "schema_to_xml",
    "database_to_xml",
    "ts_stat",
    "crosstab",
    "connectby",
    REWRITE_BY_QUERY,
];
/// C functions in Postgres's contrib modules that run SQL that they are given as text.
const DYNAMIC_IN_C: [&str; 3] = ["check_primary_key", "check_foreign_key", "xpath_table"];
/// Triggers in C that use large objects or sequences.
const HOME_IN_C: [&str; 2] = ["lo_manage", "autoinc"];
/// Common C triggers that are known to change no setting, which spares their statements a check.
const SETS_NOTHING: [&str; 5] =
    ["moddatetime", "insert_username", "autoinc", "lo_manage", "triggered_change_notification"];
/// A function whose name contains one of these works on one server's write-ahead log, which has only that shard's
/// changes.
const ONE_LOG: [&str; 6] = [
    "pg_logical_",
    "_replication_slot",
    "pg_replication_origin_",
    "pg_log_standby_snapshot",
    "pg_create_restore_point",
    "pg_backup_st",
];
/// Functions, relations and columns with these prefixes differ between shards that have the same schema.
const PER_SHARD: [&str; 19] = [
    "pg_relation_size",
    "pg_table_size",
    "pg_indexes_size",
    "pg_total_relation_size",
    "pg_database_size",
    "pg_stat_",
    "pg_statio_",
    "pg_stats",
    "reltuples",
    "relpages",
    "pg_locks",
    "pg_largeobject",
    "pg_sequence_last_value",
    "pg_current_",
    "txid_",
    "nextval",
    "currval",
    "last_value",
    "inet_server_",
];
/// Functions that set or export one backend's state, which pooling shares between clients.
const UNPOOLABLE: [&str; 2] = ["setseed", "pg_export_snapshot"];
/// Prefixes of volatile functions that change nothing that commits or rolls back.
const HARMLESS: [&str; 13] = [
    "nextval",
    "currval",
    "lastval",
    "random",
    "clock_timestamp",
    "timeofday",
    "gen_random_",
    "uuid",
    "pg_sleep",
    "set_config",
    "array_s",
    "gen_salt",
    "pgp_",
];

#[derive(Clone, Debug, Default)]
pub struct CodeEffects {
    pub reads: BTreeSet<Oid>,
    pub writes: BTreeSet<Oid>,
    /// The code must run on the home shard, for a sequence, a lock or the system catalogs.
    pub home: bool,
    /// The code calls a `VOLATILE` function.
    pub volatile: bool,
    /// The code may make a change that has to commit, or take a lock that must last until then.
    pub changes: bool,
    /// The code runs SQL that pgweave cannot see, such as that of `EXECUTE`.
    pub dynamic: bool,
    pub ddl: bool,
    /// A function has an `EXECUTE` whose text may be DDL.
    pub may_execute_ddl: bool,
    /// The code leaves something in the backend's session: an advisory lock or a temporary table.
    pub session: bool,
    pub unlocks: bool,
    pub notifies: bool,
    pub sequences: SequenceUse,
    /// The code has `ON CONFLICT`, or catches a duplicate key.
    pub handles_duplicates: bool,
    pub catches_errors: bool,
    /// The settings that the code changes, and whether only for the transaction.
    pub settings: BTreeSet<(String, bool)>,
    /// Outside its DDL, the code uses values that differ between shards with the same schema.
    pub varies_by_shard: bool,
    /// The error for a called function that pgweave cannot support.
    pub unsupported: Option<SqlError>,
    /// The code calls `set_config` with a computed name or scope.
    pub computes_setting: bool,
    /// The code calls `now()` or the like.
    pub reads_clock: bool,
    /// The error for a called function whose tables are not known. Such code counts as `dynamic`.
    pub undeclared: Option<SqlError>,
    /// The code reads the setting `role`.
    pub reads_role: bool,
    /// The code writes a table that has a lifted trigger or rule.
    pub fires_triggers: bool,
    /// The code may run a stub: see [`super::StoredExpression`].
    pub has_stubs: bool,
    /// It may do so through a table that it uses, or by calling a lifted function.
    pub reaches_stubs: bool,
    /// The code calls a `VOLATILE` function that is not in SQL or PL/pgSQL, such as `random`.
    pub calls_volatile_built_in: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Use {
    Call(Name),
    Read(Oid),
    Write(Oid),
}

impl CodeEffects {
    /// Stands in [`Self::settings`] for compiled code, which may change any setting.
    pub const ANY_SETTING: &str = "*";

    pub fn tables(&self) -> impl Iterator<Item = Oid> {
        self.reads.union(&self.writes).copied()
    }

    pub fn needs_own_session(what: &str) -> SqlError {
        let hint = "Connections to shards are shared, and so is the state of their sessions. In a function, give set_config constants.";
        SqlError::refusal(format!("{what} is not supported"), hint)
    }

    /// Whether the code gives the same result on any shard, and leaves nothing behind.
    pub fn is_self_contained(&self) -> bool {
        let acts = self.home || self.changes || self.dynamic || self.session || self.unsupported.is_some();
        !acts && !self.has_stubs && !self.reads_clock && self.reads.is_empty() && self.settings.is_empty()
    }

    /// Whether the order in which the two run can matter to the tables.
    pub fn conflicts_with(&self, other: &CodeEffects) -> bool {
        let affects = |writer: &Self, user: &Self| {
            writer.dynamic && user.tables().next().is_some() || user.tables().any(|oid| writer.writes.contains(&oid))
        };
        affects(self, other) || affects(other, self)
    }

    pub fn absorb(&mut self, other: &CodeEffects) {
        self.reads.extend(&other.reads);
        self.writes.extend(&other.writes);
        self.settings.extend(other.settings.iter().cloned());
        self.sequences.absorb(&other.sequences);
        self.home |= other.home;
        self.volatile |= other.volatile;
        self.changes |= other.changes;
        self.dynamic |= other.dynamic;
        self.ddl |= other.ddl;
        self.may_execute_ddl |= other.may_execute_ddl;
        self.session |= other.session;
        self.unlocks |= other.unlocks;
        self.notifies |= other.notifies;
        self.varies_by_shard |= other.varies_by_shard;
        self.handles_duplicates |= other.handles_duplicates;
        self.catches_errors |= other.catches_errors;
        self.computes_setting |= other.computes_setting;
        self.reads_role |= other.reads_role;
        self.reads_clock |= other.reads_clock;
        self.undeclared = self.undeclared.take().or_else(|| other.undeclared.clone());
        self.fires_triggers |= other.fires_triggers;
        self.has_stubs |= other.has_stubs;
        self.reaches_stubs |= other.reaches_stubs;
        self.calls_volatile_built_in |= other.calls_volatile_built_in;
        self.unsupported = self.unsupported.take().or_else(|| other.unsupported.clone());
    }
}

impl Catalog {
    pub fn effects_of_call(&self, name: &Name) -> CodeEffects {
        let mut search = Search::new(self);
        search.add(Use::Call(name.clone()));
        search.run()
    }

    /// The effects of the built-in functions that the name may mean, apart from their volatility.
    pub fn effects_of_name(&self, name: &Name) -> CodeEffects {
        let mut search = Search::new(self);
        search.built_in(name);
        search.found
    }

    /// The effects of a function that is not in SQL or PL/pgSQL.
    pub fn effects_of_opaque(&self, function: &Function) -> CodeEffects {
        let mut search = Search::new(self);
        search.function(function);
        search.found
    }

    /// See [`Function::unreadable_error`].
    pub fn unreadable_error(&self, name: &Name) -> Option<SqlError> {
        self.functions(name).find_map(|function| function.unreadable_error(self))
    }

    /// The effects that the text has by itself, without those of its tables and calls.
    pub fn own_effects(&self, tokens: Tokens) -> CodeEffects {
        let mut search = Search::new(self);
        search.keywords(tokens, &scan(tokens));
        search.found
    }

    /// Each `row.name` that may be a call, because a function of that name takes a row.
    pub fn row_calls(&self, tokens: Tokens) -> Vec<(usize, Name)> {
        let names = field_names(tokens).map(|(index, name)| (index, Name { schema: None, name }));
        names.filter(|(_, name)| self.functions(name).any(|function| function.takes_row)).collect()
    }

    /// The effects of the functions that `text` calls and that are declared `VOLATILE`.
    pub fn effects_of_volatile_calls(&self, text: &str) -> CodeEffects {
        let (mut search, mut list) = (Search::new(self), Vec::new());
        lex(text, &mut list);
        let calls = scan(Tokens { text, list: &list }).calls.into_iter();
        calls
            .filter(|name| self.functions(name).any(|each| each.volatile))
            .for_each(|name| search.add(Use::Call(name)));
        search.run()
    }

    /// The effects of a block of SQL or PL/pgSQL, or of an expression.
    pub fn effects_of_text(&self, text: &str) -> CodeEffects {
        let mut search = Search::new(self);
        search.text(text);
        search.run()
    }

    /// The sequences that a statement uses, including those of its tables' defaults and triggers.
    pub fn sequence_use_of(&self, tokens: Tokens) -> SequenceUse {
        let mut search = Search::new(self);
        search.tokens(tokens);
        search.run().sequences
    }

    pub fn sequence_use_of_defaults(&self, table: &Table) -> SequenceUse {
        let mut search = Search::new(self);
        search.defaults(table);
        search.found.sequences
    }

    /// What the shard does for a write through the view. The statement itself sees to the lifted triggers.
    pub fn effects_of_view_write(&self, view: &Table) -> CodeEffects {
        let mut search = Search::new(self);
        search.skips_lifted = true;
        search.add(Use::Write(view.oid));
        CodeEffects { fires_triggers: false, ..search.run() }
    }

    /// The effects of the table's policies and, for a write, of its triggers, checks and cascades. Defaults are left
    /// out, and so are lifted triggers, whose code no shard runs.
    pub fn effects_of_use(&self, table: &Table, writing: bool) -> CodeEffects {
        let mut search = Search::new(self);
        search.skips_lifted = true;
        search.attached(table, writing);
        search.run()
    }

    /// The effects of the code that a row's old shard runs, in a write that moves rows of the table.
    pub fn effects_of_movement(&self, table: &Table) -> CodeEffects {
        let mut search = Search::new(self);
        (search.skips_lifted, search.moves_rows) = (true, true);
        search.attached(table, true);
        search.run()
    }
}

struct Search<'a> {
    catalog: &'a Catalog,
    found: CodeEffects,
    seen: HashSet<Use>,
    queue: Vec<Use>,
    skips_lifted: bool,
    moves_rows: bool,
    /// The schemas that an unqualified relation can be in, if they are known.
    search_path: Option<Vec<String>>,
    trusts_paths: bool,
}

impl<'a> Search<'a> {
    fn new(catalog: &'a Catalog) -> Self {
        Self {
            catalog,
            found: CodeEffects::default(),
            seen: HashSet::new(),
            queue: Vec::new(),
            skips_lifted: false,
            moves_rows: false,
            search_path: None,
            trusts_paths: true,
        }
    }

    fn add(&mut self, next: Use) {
        if self.seen.insert(next.clone()) {
            self.queue.push(next);
        }
    }

    fn call(&mut self, name: &str) {
        self.add(Use::Call(Name { schema: None, name: name.into() }));
    }

    fn run(mut self) -> CodeEffects {
        let catalog = self.catalog;
        while let Some(next) = self.queue.pop() {
            match next {
                Use::Call(name) => {
                    self.built_in(&name);
                    catalog.functions(&name).for_each(|function| self.function(function));
                }
                Use::Read(oid) | Use::Write(oid) => {
                    if let Some(table) = catalog.table(oid) {
                        self.table(table, next == Use::Write(oid));
                    }
                }
            }
        }
        // A function's clause `SET search_path` holds only while no code changes that setting.
        let sets_path = self.found.settings.iter().any(|(name, _)| name == "search_path" || name == "all");
        if self.trusts_paths && (sets_path || self.found.dynamic || self.found.computes_setting) {
            self.trusts_paths = false;
            self.queue.extend(self.seen.iter().filter(|each| matches!(each, Use::Call(_))).cloned());
            return self.run();
        }
        self.found
    }

    fn table(&mut self, table: &Table, writing: bool) {
        self.attached(table, writing);
        if table.kind == super::RelationKind::View {
            let scan = self.text(table.definition.as_deref().unwrap_or_default());
            self.relations(if writing { &scan.reads } else { &[] }, Use::Write);
            let stored = scan.reads.iter().filter(|_| writing).flat_map(|name| self.catalog.candidates(name));
            for table in Vec::from_iter(stored) {
                self.found.sequences.absorb(&self.catalog.sequence_use_of_defaults(table));
            }
        } else if writing {
            self.found.writes.insert(table.oid);
            self.found.changes = true;
        } else {
            self.found.reads.insert(table.oid);
        }
    }

    fn attached(&mut self, table: &Table, writing: bool) {
        self.policies(table);
        self.found.reads_clock |= (writing || table.row_security) && table.row_expressions().any(reads_clock);
        self.found.reads_clock |= writing && table.columns.iter().any(|column| self.catalog.may_reject_stored(column));
        if !writing {
            return;
        }
        for rule in &table.rules {
            self.found.fires_triggers |= rule.is_lifted;
            if !(rule.is_lifted && self.skips_lifted) {
                self.text(&rule.text().statements());
            }
        }
        // A trigger with a condition is listed among the checks, by its function too.
        let is_lifted = |name: &&String| {
            table.triggers.iter().any(|each| (each.is_lifted || each.is_lifted_on_move) && each.function == **name)
        };
        table.check_functions.iter().filter(|name| !is_lifted(name)).for_each(|name| self.call(name));
        self.found.reaches_stubs |= table.check_functions.iter().any(|name| name == STUB_FUNCTION);
        for trigger in table.triggers.iter().filter(|trigger| trigger.enabled) {
            self.found.fires_triggers |= trigger.is_lifted;
            if !(trigger.is_lifted && self.skips_lifted || trigger.is_lifted_on_move && self.moves_rows) {
                self.add(Use::Call(Name { schema: trigger.function_schema.clone(), name: trigger.function.clone() }));
            }
        }
        for partition in table.partitions.iter().filter_map(|&oid| self.catalog.table(oid)) {
            self.attached(partition, writing);
        }
        self.lifted_keys(table);
        table.heirs.iter().for_each(|&heir| self.add(Use::Write(heir)));
        for child in table.cascades_to.iter().filter_map(|&oid| self.catalog.table(oid)) {
            // Each shard cascades from its own copy of a reference table to its own rows.
            if table.placement != Placement::Reference || child.distribution().is_none() {
                self.add(Use::Write(child.oid));
            } else if self.catalog.has_lifted_triggers {
                let mut written =
                    self.catalog.cascades_from(child).into_iter().filter_map(|oid| self.catalog.table(oid));
                self.found.fires_triggers |= written.any(|table| table.triggers.iter().any(|each| each.is_lifted));
            }
        }
    }

    /// The proxy follows these keys when the client's statement ends, which may be too late for stored code.
    fn lifted_keys(&mut self, table: &Table) {
        let catalog = self.catalog;
        for key in catalog.acting_keys(table).filter(|key| key.link.lifting == Some(KeyLifting::Whole)) {
            let is_counted = |trigger: &Trigger| trigger.is_lifted && !trigger.for_each_row;
            self.found.fires_triggers |= key.link.cascades() && key.child.triggers.iter().any(is_counted);
            if !self.skips_lifted {
                self.add(if key.link.cascades() { Use::Write(key.child.oid) } else { Use::Read(key.child.oid) });
            }
        }
        for key in catalog.checked_keys(table).filter(|key| key.link.lifting == Some(KeyLifting::Whole)) {
            if !self.skips_lifted {
                self.add(Use::Read(key.parent.oid));
            }
        }
    }

    fn policies(&mut self, table: &Table) {
        if !table.policy_functions.iter().any(|name| name == STUB_FUNCTION) {
            table.policy_relations.iter().for_each(|&oid| self.add(Use::Read(oid)));
            return table.policy_functions.iter().for_each(|name| self.call(name));
        }
        // A lifted expression still depends on the tables and functions that only the proxy now uses for it.
        (self.found.has_stubs, self.found.reaches_stubs) = (true, true);
        let own = self.catalog.snapshot.schema.expressions.iter().filter(|each| each.relation == table.oid);
        for native in own.filter(|each| each.is_policy() && each.questions.is_none()) {
            self.text(&format!("SELECT {}", native.written));
        }
    }

    fn built_in(&mut self, name: &Name) {
        self.found.has_stubs |= name.name == STUB_FUNCTION;
        let own = self.catalog.functions(name).any(|function| function.schema != "pg_catalog");
        self.found.home |= name.schema.as_deref() == Some("pg_temp");
        let (name, is_pgweave) = (name.name.as_str(), name.schema.as_deref() == Some("pgweave"));
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        self.found.dynamic |= starts(&DYNAMIC) && !is_pgweave;
        if is_pgweave && name == "next_identity" {
            (self.found.home, self.found.volatile) = (true, true);
        }
        if own {
            return;
        }
        self.found.home |= HOME_NAMES.contains(&name) || (starts(&HOME_PREFIXES) && !starts(&PORTABLE));
        self.found.session |=
            name.contains("advisory_") && !name.contains("_xact_") && name != "pg_advisory_unlock_all";
        self.found.unlocks |= name == "pg_advisory_unlock_all";
        self.found.notifies |= name == "pg_notify";
        self.found.sequences.recalls |= ["currval", "lastval"].contains(&name);
        if UNPOOLABLE.contains(&name) {
            self.found.unsupported = Some(CodeEffects::needs_own_session(name));
        }
        if name.starts_with("pg_")
            && ONE_LOG.iter().any(|part| name.contains(part))
            && name != "pg_get_replication_slots"
        {
            let reason = format!("{name} would work on the write-ahead log of one shard only");
            self.found.unsupported =
                Some(SqlError::refusal(reason, "Connect to each shard directly, and call it there."));
        }
    }

    fn function(&mut self, function: &Function) {
        self.found.volatile |= function.volatile;
        self.found.has_stubs |= function.is_lifted;
        self.found.reaches_stubs |= function.is_lifted;
        if function.is_readable() {
            let mut list = Vec::new();
            lex(&function.source, &mut list);
            self.search_path = function.schemas().filter(|_| self.trusts_paths);
            let scan = self.tokens(Tokens { text: &function.source, list: &list });
            self.found.may_execute_ddl |= scan.dynamic && may_execute_ddl(&function.source);
            self.search_path = None;
            return;
        }
        self.found.calls_volatile_built_in |= function.volatile;
        let name = function.name.as_str();
        match function.opaque_use(self.catalog) {
            OpaqueUse::Known => {
                self.found.home |= HOME_IN_C.contains(&name);
                self.found.dynamic |= DYNAMIC_IN_C.contains(&name);
                self.found.notifies |= name == "triggered_change_notification";
            }
            OpaqueUse::Declared(reads, writes) => {
                reads.iter().chain(&writes).for_each(|table| self.add(Use::Read(table.oid)));
                for table in writes {
                    self.add(Use::Write(table.oid));
                    self.defaults(table);
                }
            }
            OpaqueUse::Unknown => {
                self.found.dynamic = true;
                self.found.undeclared.get_or_insert_with(|| function.undeclared_error());
            }
        }
        let changes = function.volatile && !HARMLESS.iter().any(|start| name.starts_with(start));
        self.found.changes |= changes;
        if changes && function.language != "internal" && !SETS_NOTHING.contains(&name) {
            self.found.settings.insert((CodeEffects::ANY_SETTING.into(), false));
        }
    }

    fn text(&mut self, text: &str) -> Scan {
        let mut list = Vec::new();
        lex(text, &mut list);
        self.tokens(Tokens { text, list: &list })
    }

    fn defaults(&mut self, table: &Table) {
        if table.columns.iter().any(|column| column.identity.is_some()) {
            self.found.home = true;
            self.found.sequences.tables.insert(table.oid);
        }
        table.columns.iter().filter_map(|column| column.default.as_deref()).for_each(|text| drop(self.text(text)));
    }

    fn tokens(&mut self, tokens: Tokens) -> Scan {
        let scan = scan(tokens);
        self.found.sequences.note_calls(tokens);
        self.relations(&scan.reads, Use::Read);
        self.relations(&scan.writes, Use::Write);
        if scan.reads_targets {
            self.relations(&scan.writes, Use::Read);
        }
        scan.calls.iter().for_each(|name| self.add(Use::Call(name.clone())));
        let catalog = self.catalog;
        let unnamed = catalog.row_calls(tokens).into_iter().chain(catalog.implicit_calls(tokens));
        unnamed.for_each(|(_, name)| self.add(Use::Call(name)));
        for table in scan.writes.iter().filter(|_| scan.uses_defaults).flat_map(|name| catalog.candidates(name)) {
            self.defaults(table);
        }
        self.keywords(tokens, &scan);
        scan
    }

    fn keywords(&mut self, tokens: Tokens, scan: &Scan) {
        let catalog = self.catalog;
        for change in &scan.settings {
            match setting(tokens, change) {
                Some(setting) => drop(self.found.settings.insert(setting)),
                None => {
                    self.found.computes_setting = true;
                    self.found.unsupported =
                        Some(CodeEffects::needs_own_session("set_config with a computed name or scope"))
                }
            }
        }
        let found = &mut self.found;
        if let Some(command) = &scan.session_command {
            found.unsupported =
                Some(CodeEffects::needs_own_session(&format!("{command} inside a function or a DO block")));
        }
        found.dynamic |= scan.dynamic;
        // Only the proxy can defer a lifted foreign key.
        found.dynamic |= found.settings.iter().any(|(name, _)| name == "constraints")
            && catalog.declared_keys().any(|key| key.link.deferrable && key.link.lifting.is_some());
        found.reads_clock |= scan.dynamic || !scan.clock.is_empty();
        found.reads_role |= reads_setting(tokens, "role");
        if scan.writes.iter().any(|name| name.name == "pg_settings") {
            found.settings.insert((CodeEffects::ANY_SETTING.into(), false));
        }
        found.sequences.any |= scan.dynamic;
        found.ddl |= scan.ddl.iter().any(|&span| !scan.temporary || is_permanent(catalog, tokens, span));
        found.varies_by_shard |= varies_by_shard(tokens, &scan.ddl);
        found.session |= scan.temporary;
        found.home |= scan.temporary;
        found.notifies |= scan.notifies;
        found.handles_duplicates |= scan.handles_duplicates;
        found.catches_errors |= scan.catches_errors;
        // Any write counts, since its target may be a temporary table, which the catalog does not have.
        found.changes |= scan.locks || scan.dynamic || !scan.ddl.is_empty() || scan.notifies || !scan.writes.is_empty();
    }

    fn relations(&mut self, names: &[Name], using: fn(Oid) -> Use) {
        let catalog = self.catalog;
        for name in names {
            let found = self.search_path.as_ref().map(|path| catalog.resolve(name, path).map(|table| table.oid));
            let is_meant = |table: &&Arc<Table>| found.is_none_or(|found| found == Some(table.oid));
            catalog.candidates(name).filter(is_meant).for_each(|table| self.add(using(table.oid)));
        }
    }
}

/// Whether a DDL statement, in code that creates temporary objects, is about a permanent object.
fn is_permanent(catalog: &Catalog, code: Tokens, statement: Span) -> bool {
    let tokens = code.slice(statement);
    // The catalog does not list indexes and types by name, so one counts as temporary only if the code has named it
    // earlier.
    let is_unlisted = is_about_old_index_or_type(tokens);
    let is_known = |name: &Name| match is_unlisted {
        true => !(0..statement.start).any(|at| code.name(at).as_ref() == Some(&name.name)),
        false => catalog.candidates(name).next().is_some(),
    };
    let subjects = subjects(tokens);
    !scan(tokens).temporary && !is_refresh(tokens) && (subjects.is_empty() || subjects.iter().all(is_known))
}

fn varies_by_shard(tokens: Tokens, ddl: &[Span]) -> bool {
    let is_ddl = |at: usize| ddl.get(ddl.partition_point(|span| span.end <= at)).is_some_and(|span| span.start <= at);
    let varies = |word: &str| {
        let starts = |prefix: &&str| word.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
        PER_SHARD.iter().any(starts) || word.eq_ignore_ascii_case("random")
    };
    unquoted_words(tokens).any(|(at, word)| varies(word) && !is_ddl(at))
}

fn setting(tokens: Tokens, change: &SettingChange) -> Option<(String, bool)> {
    match change {
        SettingChange::Statement { name, local } => Some((name.clone(), *local)),
        SettingChange::Call { name, local } => {
            let uncast = |span: &Span| span.len() == 1 || tokens.constant(*span).is_some();
            let name = tokens.string(name.start).filter(|_| uncast(name))?.to_lowercase();
            Some((name, boolean_literal(tokens, *local)?))
        }
    }
}

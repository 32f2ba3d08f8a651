//! What a statement does besides returning its result. These facts hold however the statement is planned.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::attached::{check_cascades, check_table_use, refuse_distributed};
use super::graph::{Block, SourceKind};
use super::names::Names;
use super::statement::BoundStatement;
use crate::catalog::{
    Catalog, CodeEffects, ColocatedBy, GlobalIndex, Placement, SequenceUse, Table, TableColumn, Totals,
};
use crate::error::Result;
use crate::sql::tree::{Body, Name, Span};
use crate::sql::{Scan, SettingChange, Tokens, lex, reads_clock, scan};
use crate::wire::Oid;

pub const PLACEMENT_CALLS: [&str; 5] = [
    "create_distributed_table",
    "create_reference_table",
    "create_distributed_function",
    "alter_distributed_table",
    "undistribute_table",
];
/// Functions that change placements and are always called with the schema `pgweave`.
const OWN_CALLS: [&str; 6] =
    ["distribute_by", "stop_distributing_by", "isolate_tenant", "rebalance", "drain", "declare_function"];

#[derive(Default)]
pub struct StatementEffects {
    /// Every table that the statement or its functions may use, and the foreign keys that its plan relies on.
    pub tables: Arc<[Oid]>,
    pub writes: bool,
    /// The tables that it may write, apart from those of dynamic SQL.
    pub written: BTreeSet<Oid>,
    /// A called function may change data, on whichever shard evaluates the call.
    pub code_writes: bool,
    /// The statement has `FOR UPDATE` or the like.
    pub locks_rows: bool,
    /// A function or trigger handles duplicate keys, and so must see a violation at once.
    pub handles_duplicates: bool,
    /// A function or trigger has an exception handler, which could hide a lock timeout.
    pub catches_errors: bool,
    /// A called function runs DDL.
    pub changes_schema: bool,
    /// The statement calls one of pgweave's functions that distribute tables or move their rows.
    pub places_tables: bool,
    /// A shard may reach a stub, for which the proxy must supply answers.
    pub has_stubs: bool,
    pub after_write: AfterWrite,
    pub session: SessionUse,
    pub settings: SettingUse,
    pub clock: ClockUse,
    /// The status views and functions that the statement reads, whose rows the proxy must supply.
    pub reports: BTreeSet<StatusView>,
}

/// The after-write actions that a statement may need on other shards, in the same transaction.
#[derive(Default)]
pub struct AfterWrite {
    /// The statement may change a reference table, whose other copies must get the same change.
    pub copies_reference: bool,
    /// The statement may give a row a distribution key that belongs on another shard.
    pub moves_rows: bool,
    /// A foreign-key cascade may change a child row's shard, even if the statement runs on one shard.
    pub frees_children: bool,
    /// The shards may queue index entries, or events of lifted foreign keys.
    pub updates_indexes: bool,
    /// They rarely will, and the statement can then run again.
    pub may_cross: bool,
    /// The statement may fire a lifted trigger, which the proxy must run.
    pub fires_triggers: bool,
    /// It may do so only if it runs on several shards, and so may move rows.
    pub fires_on_move: bool,
}

/// What a statement does with state that Postgres keeps in a backend.
#[derive(Default)]
pub struct SessionUse {
    /// The statement may write a temporary table, so the home shard must commit without `PREPARE TRANSACTION`.
    pub commits_on_home: bool,
    pub notifies: bool,
    /// The statement may leave a session-level advisory lock or the like, so the client must keep its connection to the
    /// home shard.
    pub keeps_home: bool,
    /// The statement may call `pg_advisory_unlock_all`.
    pub unlocks: bool,
    pub sequences: SequenceUse,
}

/// How a statement may change settings.
#[derive(Default)]
pub struct SettingUse {
    /// The statement runs dynamic SQL, which may change any setting.
    pub is_opaque: bool,
    /// The settings that called functions change, and whether only for the transaction.
    pub by_code: Vec<(String, bool)>,
    /// The first and third argument of each `set_config` in the statement's own text.
    pub calls: Vec<(Span, Span)>,
    /// The statement calls `pgweave.set_config`, which records the names that it sets.
    pub are_noted: bool,
}

#[derive(Default)]
pub struct ClockUse {
    /// The statement's text, or code that it runs, calls `now()` or the like.
    pub is_read: bool,
    /// The statement inserts into a distributed table with a default that reads the clock.
    pub in_defaults: bool,
}

impl StatementEffects {
    /// The effects that the statement's tokens show without binding.
    pub fn of_text(catalog: &Catalog, tokens: Tokens, scan: &Scan) -> Self {
        let set_config = |change: &SettingChange| match *change {
            SettingChange::Call { name, local } => Some((name, local)),
            SettingChange::Statement { .. } => None,
        };
        Self {
            settings: SettingUse {
                calls: scan.settings.iter().filter_map(set_config).collect(),
                are_noted: scan.calls.iter().any(|name| is_own(name, "set_config")),
                ..SettingUse::default()
            },
            clock: ClockUse { is_read: !scan.clock.is_empty(), in_defaults: false },
            session: SessionUse { sequences: catalog.sequence_use_of(tokens), ..SessionUse::default() },
            reports: scan.reads.iter().chain(&scan.calls).filter_map(StatusView::named).collect(),
            places_tables: scan.calls.iter().any(|name| {
                PLACEMENT_CALLS.contains(&name.name.as_str()) || OWN_CALLS.iter().any(|own| is_own(name, own))
            }),
            ..Self::default()
        }
    }

    /// Whether the statement needs no preparation beyond adding its shard to the transaction.
    pub fn is_plain(&self) -> bool {
        let (after, session) = (&self.after_write, &self.session);
        let uses_session = session.commits_on_home || session.notifies || session.keeps_home;
        !(after.copies_reference
            || after.updates_indexes
            || after.fires_triggers
            || uses_session
            || self.settings.has_named_changes())
    }

    /// Adds the effects of functions or triggers. Returns whether they need the home shard.
    pub fn add_code(&mut self, names: Names, code: &CodeEffects) -> Result<bool> {
        code.unsupported.clone().map_or(Ok(()), Err)?;
        let catalog = names.catalog;
        let mut used = code.tables().filter_map(|oid| catalog.table(oid));
        if let Some(table) = used.find(|table| table.placement == Placement::Undeclared) {
            return Err(table.undeclared_error());
        }
        let written = || code.writes.iter().filter_map(|&oid| catalog.table(oid));
        let writes_reference = written().any(|table| table.placement == Placement::Reference);
        let writes_indexed = written().any(|table| {
            !catalog.indexes_of(table).is_empty()
                || table.distribution().is_some_and(|each| each.parent().is_some())
                || catalog.has_key_triggers(table)
        });
        self.writes |= code.changes;
        self.written.extend(&code.writes);
        self.has_stubs |= code.has_stubs;
        self.after_write.fires_triggers |= code.fires_triggers;
        self.clock.is_read |= code.reads_clock;
        self.handles_duplicates |= code.handles_duplicates;
        self.catches_errors |= code.catches_errors;
        self.after_write.copies_reference |= writes_reference || code.dynamic && catalog.has_placed_tables();
        self.after_write.updates_indexes |= writes_indexed
            || code.dynamic && (catalog.indexes().next().is_some() || catalog.crossing_keys().next().is_some());
        self.session.notifies |= code.notifies;
        self.session.keeps_home |= code.session;
        self.session.unlocks |= code.unlocks;
        self.session.sequences.absorb(&code.sequences);
        self.settings.is_opaque |= code.dynamic;
        self.settings.by_code.extend(code.settings.iter().cloned());
        self.tables = BTreeSet::from_iter(self.tables.iter().copied().chain(code.tables())).into_iter().collect();
        Ok(code.home || writes_reference || names.reads_local(code))
    }

    /// Adds the effects of reading and writing the statement's relations. Returns whether they need the home shard.
    pub fn add_tables(&mut self, names: Names, bound: &BoundStatement) -> Result<bool> {
        let (catalog, graph) = (names.catalog, &bound.graph);
        let (mut code, mut seen, mut needs_home) = (CodeEffects::default(), BTreeSet::new(), false);
        for source in &graph.sources {
            needs_home |= source.needs_home_copy();
            if let Some(table) = source.table().filter(|table| source.target && table.placement == Placement::Reference)
            {
                check_cascades(catalog, table, &graph.blocks[source.block])?;
            }
            let needs_no_home = |view: &StatusView| matches!(view, StatusView::Transactions | StatusView::Clients);
            match &source.kind {
                SourceKind::Table(table) if seen.insert((table.oid, source.target)) => {
                    code.absorb(&check_table_use(catalog, table, source.target)?);
                    if source.target { &mut code.writes } else { &mut code.reads }.insert(table.oid);
                    let mut defaults = table.columns.iter().filter_map(|column| column.default.as_deref());
                    let calls_clock = |sql: &str| !reads_clock(sql) && catalog.effects_of_text(sql).reads_clock;
                    code.reads_clock |= source.target && defaults.clone().any(calls_clock);
                    self.has_stubs |=
                        source.target && defaults.clone().any(|sql| catalog.effects_of_text(sql).has_stubs);
                    if source.target && source.is_distributed() {
                        self.clock.in_defaults |= defaults.any(reads_clock);
                    } else if source.target {
                        defaults
                            .try_for_each(|sql| refuse_distributed(catalog, table, &catalog.effects_of_text(sql)))?;
                    }
                }
                SourceKind::View(view, _) => {
                    self.after_write.fires_triggers |= source.target && catalog.has_lifted_triggers;
                    self.reports.extend(StatusView::used_by(view));
                    self.tables = self.tables.iter().copied().chain([view.oid]).collect()
                }
                SourceKind::Unknown(_) if !self.reports.iter().any(needs_no_home) => {
                    needs_home = true;
                    self.session.commits_on_home |= !names.temporary.is_empty();
                }
                _ => {}
            }
        }
        needs_home |= self.add_code(names, &code)?;
        self.add_writes(catalog, bound);
        self.tables = self.tables.iter().chain(&graph.relied_keys).copied().collect();
        Ok(needs_home)
    }

    fn add_writes(&mut self, catalog: &Catalog, bound: &BoundStatement) {
        let (graph, after) = (&bound.graph, &mut self.after_write);
        self.writes |= graph.blocks.iter().any(|block| block.writes);
        self.locks_rows = graph.blocks.iter().any(|block| block.locks);
        let mut inserts = false;
        bound.query.walk(&mut |query| inserts |= matches!(query.body, Body::Insert(_) | Body::Merge(_)));
        // An UPDATE uses a default only where it says DEFAULT, and the planner writes those defaults out.
        self.clock.in_defaults &= inserts;
        after.moves_rows = graph.blocks.iter().any(|block| block.moves_rows);
        let changes_key = |block: &Block| block.moves_rows && !(block.assigned.is_empty() && block.arbiters.is_empty());
        let used = self.tables.iter().filter_map(|&oid| catalog.table(oid)).flat_map(|table| catalog.tree(table));
        after.fires_on_move = graph.blocks.iter().any(changes_key)
            && used.flat_map(|table| &table.triggers).any(|trigger| trigger.is_lifted_on_move);
        after.updates_indexes &= !leaves_indexes_alone(catalog, bound);
        after.may_cross =
            after.updates_indexes && !self.session.sequences.may_advance() && only_checks_tenants(catalog, bound);
        after.updates_indexes &= !after.may_cross;
        let targets = graph.sources.iter().filter(|source| source.target && source.is_distributed());
        after.frees_children = !matches!(bound.query.body, Body::Insert(_))
            && targets
                .filter_map(|source| source.table())
                .any(|table| frees_children(catalog, table, after.updates_indexes));
    }
}

impl SettingUse {
    pub fn has_named_changes(&self) -> bool {
        self.by_code.iter().any(|(name, _)| name != CodeEffects::ANY_SETTING) || !self.calls.is_empty()
    }
}

/// A view or function in schema `pgweave` whose rows the proxy must collect before the statement runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StatusView {
    Transactions,
    Sizes,
    Statements,
    Faults,
    ClusterFaults,
    Advice,
    Plan,
    Clients,
    Channels,
    PreparedStatements,
    Cursors,
    Totals(Totals),
}

impl StatusView {
    pub fn used_by(view: &Table) -> Vec<Self> {
        let (text, mut list) = (view.definition.as_deref().unwrap_or_default(), Vec::new());
        lex(text, &mut list);
        scan(Tokens { text, list: &list })
            .reads
            .iter()
            .filter_map(Self::named)
            .filter(|&each| each != Self::Advice)
            .collect()
    }

    fn named(name: &Name) -> Option<Self> {
        Some(match (name.schema.as_deref()?, name.name.as_str()) {
            ("pgweave", "clients" | "cancel_client") => Self::Clients,
            ("pgweave", "pg_listening_channels") => Self::Channels,
            ("pgweave", "pg_prepared_statements") => Self::PreparedStatements,
            ("pgweave", "pg_cursors") => Self::Cursors,
            ("pgweave", "transactions") => Self::Transactions,
            ("pgweave", "ranges" | "shards" | "tables" | "indexes") => Self::Sizes,
            ("pgweave", "statements") => Self::Statements,
            ("pgweave", "check_indexes") => Self::Faults,
            ("pgweave", "check_cluster") => Self::ClusterFaults,
            ("pgweave", "advise") => Self::Advice,
            ("pgweave", "rebalance_plan") => Self::Plan,
            ("pgweave", function) => Self::Totals(Totals::shown_by(function)?),
            _ => return None,
        })
    }
}

fn is_own(name: &Name, own: &str) -> bool {
    name.schema.as_deref() == Some("pgweave") && name.name == own
}

/// Whether the statement is a plain `UPDATE` of columns that are in no global index and that no foreign key can
/// reference.
fn leaves_indexes_alone(catalog: &Catalog, bound: &BoundStatement) -> bool {
    let (query, graph) = (&bound.query, &bound.graph);
    let target = graph.sources.iter().filter(|source| source.target).map(|source| source.table());
    let (Body::Update(_), [Some(table)], false) =
        (&query.body, &Vec::from_iter(target)[..], bound.calls.effects.changes)
    else {
        return false;
    };
    let (root, assigned) = (catalog.root(table), &graph.blocks[0].assigned);
    let is_changed = |column: &TableColumn| column.generated || assigned.contains(&column.name);
    let is_indexed = |index: &Arc<GlobalIndex>| {
        let fields = index.fields.iter().filter_map(|field| catalog.table(index.table)?.columns.get(field.column?));
        fields.chain(index.local_index.uses.iter().filter_map(|name| root.column(name))).any(is_changed)
    };
    let has_side_effects = |table: &&Arc<Table>| {
        let keys = table.uniques.iter().flat_map(|unique| &unique.columns).chain(&table.partition_key);
        let checked = Vec::from_iter(catalog.checked_keys(table).flat_map(|key| &key.link.columns));
        let tenant = table.key_columns().filter(|_| !checked.is_empty()).map(|column| &column.name);
        let keys = keys.chain(tenant).chain(checked.iter().copied());
        !table.triggers.is_empty()
            || table.has_rules
            || !table.heirs.is_empty()
            || !table.check_functions.is_empty()
            || keys.filter_map(|name| table.column(name)).any(is_changed)
    };
    !catalog.indexes_of(root).iter().any(is_indexed) && !catalog.tree(root).iter().any(has_side_effects)
}

/// Whether all that the write can leave to the proxy is a reference to another tenant, of which there is none so far. It must
/// have sent the client nothing by the time that it fails.
fn only_checks_tenants(catalog: &Catalog, bound: &BoundStatement) -> bool {
    let targets = Vec::from_iter(bound.graph.sources.iter().filter(|source| source.target).map(|it| it.table()));
    let [Some(table)] = targets[..] else { return false };
    let is_plain = |each: &&Arc<Table>| each.triggers.is_empty() && !each.has_rules && each.cascades_to.is_empty();
    bound.query.with.is_none()
        && bound.query.body.returning().is_none_or(|(_, returning)| returning.items.is_empty())
        && !bound.calls.effects.changes
        && table.distribution().is_some_and(|each| each.parent().is_none())
        && catalog.indexes_of(table).is_empty()
        && table.heirs.is_empty()
        && catalog.tree(table).iter().all(is_plain)
        && catalog.acting_keys(table).next().is_none()
        && catalog.checked_keys(table).all(|key| catalog.is_confined(key))
}

/// Whether removing the table's rows can set a distribution key to NULL or to its default, which moves that row. A child table's
/// key can also get new values, if the statement `changes_keys`.
fn frees_children(catalog: &Catalog, table: &Table, changes_keys: bool) -> bool {
    let is_freed = |child: &Arc<Table>| {
        child.foreign_keys.iter().any(|link| match catalog.colocated_by(child, link) {
            Some(ColocatedBy::Parent) => changes_keys && link.overwrites(),
            Some(ColocatedBy::Key) => [link.on_delete, link.on_update].iter().any(|action| matches!(action, 'n' | 'd')),
            _ => false,
        })
    };
    catalog.effects_of_use(table, true).writes.iter().filter_map(|&oid| catalog.table(oid)).any(is_freed)
}

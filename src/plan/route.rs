//! What holds for all statements of one shape: their effects, the keys that limit them, and the strategies to try.

use std::sync::Arc;

use super::call_sites::{call_sites, may_hide_ddl, spans_shards};
use super::catalog_filter::{CatalogFilter, reads_filtered_catalog};
use super::hidden_calls::HiddenCalls;
use super::index_only::IndexOnlyScan;
use super::key_values::QueryValues;
use super::point_read::{PointRead, is_point_write};
use super::pruning::RangeComparison;
use super::range_pruning::comparisons;
use super::shard_pruning::{key_prefix, shard_ranges_of, shards_of};
use super::upsert::Upsert;
use super::written_defaults::{WantedDefaults, default_edits};
use crate::bind::{
    BindError, BoundStatement, CallStubs, ColumnGraph, DelegatedCall, IndexLookup, KeyFilter, Names, SourceKind,
    StatementEffects, StatusView, Term, ViewWrite, attached_code_stays, bind, call_stubs, distributed_function,
    groups_used, keys_of_calls, keys_of_procedure, sole_call, view_target,
};
use crate::catalog::{Catalog, CodeEffects, Placement, ShardRangeSet, Table};
use crate::error::{Result, SqlError};
use crate::placement::{ShardId, ShardSet};
use crate::sql::alter::AlterTable;
use crate::sql::calls::sequence_arguments;
use crate::sql::extension::Extension;
use crate::sql::plpgsql::may_execute_ddl;
use crate::sql::search::has_cast;
use crate::sql::tree::{Body, Name, Query, Span};
use crate::sql::trigger_body::is_row_loop;
use crate::sql::{Tokens, check_bounds, lex, scan};

pub struct Route {
    pub effects: StatementEffects,
    /// One for each use of a distributed table.
    key_filters: Vec<KeyFilter>,
    pub home: HomeUse,
    /// The statement locks rows of a reference table. All sessions must lock the same copy, which is the home shard's.
    pub locks_reference: bool,
    /// The statement calls code that uses distributed tables, and so must run on the shard of one key.
    pub delegated: Option<DelegatedCall>,
    /// Cheapest first. If none applies to an execution, the statement gets a distributed plan.
    pub strategies: Vec<Strategy>,
    /// Several clients' executions may share one transaction: the statement only reads, and cannot observe the sharing.
    pub is_batchable: bool,
    /// The statement changes one row by a unique key, and depends on no other row.
    pub is_point_write: bool,
    /// The literals that the route depends on, by token. A statement with other values there needs a route of its own.
    pub fixed: Vec<(usize, String)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum HomeUse {
    None,
    /// Any shard can run the statement, but its answer may hold OIDs, of which clients know the home shard's.
    Preferred,
    /// Part of the statement can run on the home shard only.
    Required,
}

/// A way to run a statement that may suit some of its executions. `choose` says when each does.
pub enum Strategy {
    ChangeSchema(SchemaChange),
    FilterCatalog(CatalogFilter),
    WriteThroughView(ViewWrite),
    ShowCalls(HiddenCalls),
    /// Stubs take the place of the statement's calls, unless the execution has its keys on one shard and there is no obstacle.
    /// Without `is_needed`, the proxy could as well make the calls beforehand.
    StubCalls {
        is_needed: bool,
        has_obstacle: bool,
    },
    /// The proxy runs the called code, unless the execution's keys are on one shard. With an `obstacle`, no key would help.
    Interpret {
        obstacle: Option<SqlError>,
    },
    /// A shard may reach a stub.
    Replay,
    /// The statement relies on a default that reads the clock.
    ShareClock,
    PointRead(PointRead),
    Relay,
    IndexOnlyScan(Arc<IndexOnlyScan>),
    Upsert(Upsert),
    CompareRanges,
    IndexLookup {
        /// Together with the key filters, these limit all of the statement's tables.
        lookups: Vec<IndexLookup>,
        /// With one key to look up, any row that the statement returns or changes proves that it ran on the right
        /// shard.
        is_self_checking: bool,
    },
}

/// A query or a `DO` block that acts as DDL.
#[derive(Clone, Copy)]
pub enum SchemaChange {
    /// With the span of `INTO name`.
    SelectInto(Span),
    PlaceTables,
    DoBlock,
}

impl Route {
    pub fn of_query(names: Names, tokens: Tokens) -> Result<Self> {
        check_bounds(tokens, names.bounds)?;
        let bound = match bind(names, tokens) {
            Ok(bound) => bound,
            Err(BindError::Unreadable(reason)) => return Self::of_unreadable(names, tokens, &reason),
            Err(BindError::Refused(error)) => {
                // The write that runs in this one's place has the other effects.
                let write = ViewWrite::find(names, tokens).unwrap_or(Err(error))?;
                let effects = StatementEffects { writes: true, ..StatementEffects::default() };
                return Ok(Self::new(effects, Strategy::WriteThroughView(write)));
            }
        };
        if let Some(calls) = HiddenCalls::find(names, tokens, &bound) {
            let effects = StatementEffects { code_writes: true, ..StatementEffects::default() };
            return Ok(Self::new(effects, Strategy::ShowCalls(calls)));
        }
        if let Some(target) = view_target(tokens, &bound) {
            let reason = format!("the proxy must fire the triggers of view \"{}\" for this write", target.table.name);
            return Self::or_interpreted(
                Err(SqlError::refusal(reason, "Send the write as a statement of its own.")),
                true,
            );
        }
        let mut into = None;
        bound.query.walk(&mut |query| {
            if let Body::Select(select) = &query.body {
                into = into.or(select.into);
            }
        });
        let route = Self::of_bound(names, tokens, &bound, into);
        if into.is_some() {
            return route;
        }
        let mut route = Self::or_interpreted(route, spans_shards(names, &bound.calls.effects))?;
        let obstacle = match &route.strategies[..] {
            [Strategy::Interpret { obstacle }, ..] => Some(obstacle.is_some()),
            [Strategy::ChangeSchema(_) | Strategy::FilterCatalog(_)] => None,
            _ => (bound.changes_distributed_rows() && names.reads_local(&bound.calls.effects)).then_some(false),
        };
        if let Some(has_obstacle) = obstacle {
            let stubs = call_stubs(names, tokens, &bound);
            // Such as `SELECT (SELECT f())`, if `f` is VOLATILE and only reads.
            let resists_hoisting = || {
                bound.graph.sources.iter().all(|source| matches!(source.kind, SourceKind::Subquery))
                    && call_sites(names, tokens, &bound.query).is_err()
            };
            let is_needed = stubs == CallStubs::Needed || stubs == CallStubs::Optional && resists_hoisting();
            let strategy = Strategy::StubCalls { is_needed, has_obstacle };
            route.strategies.splice(..0, (stubs != CallStubs::Impossible).then_some(strategy));
        }
        Ok(route)
    }

    /// `into` is the span of `INTO name`.
    fn of_bound(names: Names, tokens: Tokens, bound: &BoundStatement, into: Option<Span>) -> Result<Self> {
        let (query, graph) = (&bound.query, &bound.graph);
        let mut route = Self::of_code(names, tokens, &bound.calls.effects)?;
        if let Some(delegated) = &mut route.delegated {
            delegated.key_filter = sole_call(query)
                .and_then(|call| distributed_function(names, tokens, &call.name, &call.args, delegated));
        }
        let needs_home = route.effects.add_tables(names, bound)?;
        route.require_home(needs_home);
        let read = (0..graph.sources.len()).filter(|&source| !graph.sources[source].is_inserted);
        route.key_filters.extend(read.filter_map(|source| graph.key_filter(source)));
        let index_lookup = route.index_lookup(query, graph);
        route.key_filters.extend(graph.stored_keys.iter().cloned());

        let has_tables = graph.sources.iter().any(|source| source.table().is_some());
        if !has_tables && (bound.calls.any || has_cast(tokens)) {
            route.home = route.home.max(HomeUse::Preferred);
        }
        route.locks_reference = graph.sources.iter().any(|source| {
            source.lock.is_some() && source.table().is_some_and(|table| table.placement == Placement::Reference)
        });
        let locks_at_home = route.effects.locks_rows
            && route.delegated.is_none()
            && !graph.sources.iter().any(|source| source.is_distributed());
        route.require_home(locks_at_home || route.effects.reports.contains(&StatusView::Advice));

        if let Some(delegated) = route.delegated.as_mut().filter(|_| !route.locks_reference) {
            // A delegated statement is relayed as it is, so its own defaults read the shard's clock.
            let has_clock_default = route.effects.clock.in_defaults
                || !default_edits(names, tokens, query, WantedDefaults::ReadingClock).is_empty();
            delegated.proven = keys_of_calls(names, tokens, bound);
            delegated.proven.iter_mut().for_each(|proven| proven.reads_own_clock |= has_clock_default);
        }

        let sequences = sequence_arguments(tokens).flatten();
        route.fixed =
            bound.fixed.iter().copied().chain(sequences).map(|token| (token, tokens.token(token).into())).collect();
        route.is_point_write = route.effects.is_plain() && is_point_write(bound);
        route.is_batchable = route.is_read_without_clock()
            && !bound.calls.effects.volatile
            && graph.sources.iter().filter_map(|source| source.table()).all(|table| !table.row_security);

        let replacement = match route.schema_change(into)? {
            Some(change) => Some(Strategy::ChangeSchema(change)),
            None => CatalogFilter::find(names.catalog, tokens, graph).map(Strategy::FilterCatalog),
        };
        route.strategies = match replacement {
            Some(strategy) => {
                // The statement that runs in this one's place collects its own status views.
                route.effects.reports.clear();
                vec![strategy]
            }
            None => route.list_strategies(names, tokens, bound, index_lookup),
        };
        Ok(route)
    }

    fn list_strategies(
        &self,
        names: Names,
        tokens: Tokens,
        bound: &BoundStatement,
        index_lookup: Option<Strategy>,
    ) -> Vec<Strategy> {
        let (query, graph) = (&bound.query, &bound.graph);
        let has_clock_default =
            self.delegated.is_none() && !default_edits(names, tokens, query, WantedDefaults::ReadingClock).is_empty();
        let candidates = [
            self.effects.has_stubs.then_some(Strategy::Replay),
            has_clock_default.then_some(Strategy::ShareClock),
            PointRead::find(tokens, bound).filter(|_| self.is_read_without_clock()).map(Strategy::PointRead),
            Some(Strategy::Relay),
            IndexOnlyScan::find(names, bound).map(|scan| Strategy::IndexOnlyScan(scan.into())),
            Upsert::find(query, graph).map(Strategy::Upsert),
            Some(Strategy::CompareRanges),
            index_lookup,
        ];
        candidates.into_iter().flatten().collect()
    }

    fn schema_change(&self, into: Option<Span>) -> Result<Option<SchemaChange>> {
        match into {
            Some(span) => Ok(Some(SchemaChange::SelectInto(span))),
            None if self.effects.places_tables => Ok(Some(SchemaChange::PlaceTables)),
            None if self.effects.changes_schema => Err(ddl_in_function()),
            None => Ok(None),
        }
    }

    /// Lets the proxy run code that no one shard can, or whose keys are not known.
    fn or_interpreted(route: Result<Self>, may_interpret: bool) -> Result<Self> {
        match route {
            Ok(mut route) if may_interpret && route.delegated.is_some() && !route.is_schema_change() => {
                route.strategies.insert(0, Strategy::Interpret { obstacle: None });
                Ok(route)
            }
            // Each statement of the code gets a route of its own, with its own effects.
            Err(obstacle) if may_interpret => {
                let effects = StatementEffects { code_writes: true, ..StatementEffects::default() };
                Ok(Self::new(effects, Strategy::Interpret { obstacle: Some(obstacle) }))
            }
            other => other,
        }
    }

    fn new(effects: StatementEffects, strategy: Strategy) -> Self {
        let (key_filters, fixed, strategies) = (Vec::new(), Vec::new(), vec![strategy]);
        Self {
            effects,
            key_filters,
            home: HomeUse::None,
            locks_reference: false,
            delegated: None,
            strategies,
            is_batchable: false,
            is_point_write: false,
            fixed,
        }
    }

    pub fn of_call(names: Names, tokens: Tokens, name: &Name, arguments: &[Span]) -> Result<Self> {
        let code = names.catalog.effects_of_text(tokens.source(tokens.all()));
        Self::or_interpreted(Self::of_relayed_call(names, tokens, (name, arguments), &code), spans_shards(names, &code))
    }

    fn of_relayed_call(
        names: Names,
        tokens: Tokens,
        (name, arguments): (&Name, &[Span]),
        code: &CodeEffects,
    ) -> Result<Self> {
        let mut route = Self::of_code(names, tokens, code)?;
        if route.effects.changes_schema {
            return Err(ddl_in_function());
        }
        if let Some(delegated) = &mut route.delegated {
            delegated.key_filter = distributed_function(names, tokens, name, arguments, delegated);
            // Other work needs a transaction block, in which a procedure cannot commit. A move must see every commit.
            let may_commit = route.effects.is_plain() && names.catalog.active_move.is_none();
            delegated.proven = keys_of_procedure(names, tokens, name, arguments).filter(|it| may_commit || !it.commits);
        }
        route.require_home(route.delegated.is_none());
        Ok(route)
    }

    /// For a `DO` block. A language that cannot be read may do anything.
    pub fn of_block(names: Names, tokens: Tokens, body: &str, language: &str) -> Result<Self> {
        let mut effects = names.catalog.effects_of_text(body);
        effects.dynamic |= language != "plpgsql";
        // A shard would show the block pgweave's own objects. A trigger's loop over its rows looks up only its own table.
        let needs_filter = reads_filtered_catalog(body) && !is_row_loop(body);
        let may_interpret = language == "plpgsql"
            && (needs_filter || effects.dynamic && may_execute_ddl(body) || spans_shards(names, &effects));
        let route = Self::of_relayed_block(names, tokens, body, &effects).and_then(|route| {
            let places_tables = matches!(route.strategies[..], [Strategy::ChangeSchema(SchemaChange::PlaceTables)]);
            // Without distributed tables the block could run on the home shard, but its dynamic SQL may be DDL.
            if may_interpret && effects.dynamic && route.delegated.is_none() {
                Err(ddl_in_function())
            } else if may_interpret && needs_filter && !places_tables {
                Err(SqlError::refusal("the block reads a system catalog", "Send it as a statement of its own."))
            } else {
                Ok(route)
            }
        });
        Self::or_interpreted(route, may_interpret)
    }

    fn of_relayed_block(names: Names, tokens: Tokens, body: &str, effects: &CodeEffects) -> Result<Self> {
        let mut route = Self::of_code(names, tokens, effects)?;
        if effects.ddl && (effects.dynamic || effects.tables().next().is_some()) {
            let reason = "a DO block cannot both change the schema and use tables or dynamic SQL";
            return Err(SqlError::refusal(reason, "Send the DDL and the rest as statements of their own."));
        }
        let mut list = Vec::new();
        lex(body, &mut list);
        let code = Tokens { text: body, list: &list };
        if effects.ddl {
            check_ddl_block(names, code, effects)?;
            route.strategies = vec![Strategy::ChangeSchema(SchemaChange::DoBlock)];
        } else if !effects.changes
            && route.delegated.is_none()
            && StatementEffects::of_text(names.catalog, code, &scan(code)).places_tables
        {
            route.strategies = vec![Strategy::ChangeSchema(SchemaChange::PlaceTables)];
        }
        route.home = route.home.max(HomeUse::Preferred);
        route.require_home(route.delegated.is_none() && effects.changes);
        Ok(route)
    }

    /// A statement that did not parse may still run on the home shard, if all of its tables are whole there.
    fn of_unreadable(names: Names, tokens: Tokens, reason: &str) -> Result<Self> {
        let effects = names.catalog.effects_of_text(tokens.source(tokens.all()));
        let route = Self::of_code(names, tokens, &effects).ok().filter(|route| route.delegated.is_none());
        let mut route = route.ok_or_else(|| {
            SqlError::refusal(
                format!("pgweave cannot read this statement: {reason}"),
                "Write it with more common syntax.",
            )
        })?;
        route.require_home(true);
        if let Some(change) = route.schema_change(None)? {
            route.strategies = vec![Strategy::ChangeSchema(change)];
        }
        Ok(route)
    }

    /// A route from the effects of the code that the statement calls, before its own tables are considered.
    fn of_code(names: Names, tokens: Tokens, code: &CodeEffects) -> Result<Self> {
        let (catalog, scan) = (names.catalog, scan(tokens));
        let mut effects = StatementEffects::of_text(catalog, tokens, &scan);
        if scan.writes.iter().any(|name| name.name == "pg_settings") {
            effects.settings.by_code.push((CodeEffects::ANY_SETTING.into(), false));
        }
        let mut route = Self::new(
            StatementEffects { changes_schema: code.ddl, code_writes: code.changes, ..effects },
            Strategy::Relay,
        );
        if code.fires_triggers {
            let reason = "the statement calls code that writes a table whose trigger needs several shards";
            return Err(SqlError::refusal(reason, "Call the code in a SELECT of its own."));
        }
        if code.reaches_stubs {
            let reason = "the statement calls code that uses a table whose policy or check needs several shards";
            return Err(SqlError::refusal(reason, "Call the code in a SELECT of its own."));
        }
        let needs_home = route.effects.add_code(names, code)?;
        route.require_home(needs_home);
        let mut distributed = groups_used(catalog, code);
        if distributed.is_empty() {
            route.require_home(code.dynamic);
            return if may_hide_ddl(catalog, code) { Err(ddl_in_function()) } else { Ok(route) };
        }
        if route.home == HomeUse::Required || distributed.len() > 1 {
            return Err(SqlError::refusal(
                "the statement calls code that uses distributed tables, and no one shard has all that the code may use",
                "Such code may use one group of colocated tables and read reference tables, but no local table or sequence.",
            ));
        }
        let written =
            if code.dynamic { catalog.tables().map(|table| table.oid).collect() } else { code.writes.clone() };
        if !attached_code_stays(catalog, code) {
            let reason =
                "the statement calls code that uses a table whose policies, checks or triggers need other shards";
            return Err(SqlError::refusal(reason, "Call the code in a SELECT of its own."));
        }
        route.delegated = Some(DelegatedCall {
            proven: None,
            distribution: distributed.remove(0),
            key_filter: None,
            written: catalog.distributed_leaves(written),
        });
        route.effects.after_write.copies_reference = false;
        Ok(route)
    }

    fn require_home(&mut self, is_required: bool) {
        if is_required {
            self.home = HomeUse::Required;
        }
    }

    /// The index lookups that limit the tables whose distribution key the statement does not give.
    fn index_lookup(&mut self, query: &Query, graph: &ColumnGraph) -> Option<Strategy> {
        let is_narrow = |key_filter: &KeyFilter| {
            key_filter.all().any(|key_filter| {
                key_filter.lookup.is_some() || key_filter.has_keys() && key_filter.distribution.parent().is_none()
            })
        };
        if !self.key_filters.iter().all(is_narrow)
            || self.delegated.is_some()
            || graph.blocks[1..].iter().any(|block| block.writes)
        {
            return None;
        }
        let mut lookups = Vec::<IndexLookup>::new();
        for lookup in self
            .key_filters
            .iter()
            .filter_map(|key_filter| key_filter.all().find_map(|key_filter| key_filter.lookup.as_ref()))
        {
            if lookups.iter().all(|known| !known.is_same(lookup)) {
                lookups.push(lookup.clone());
            }
        }
        let index_tables = lookups.iter().map(|lookup| lookup.index.index_table.oid);
        self.effects.tables = self.effects.tables.iter().copied().chain(index_tables).collect();
        let is_found = |&source: &usize| {
            let (found, lookup) =
                (&graph.sources[source], graph.key_filter(source).and_then(|key_filter| key_filter.lookup));
            let fires = found.target
                && found
                    .table()
                    .is_some_and(|table| table.triggers.iter().any(|each| !each.for_each_row || each.before));
            !found.nullable
                && !fires
                && lookup.is_some_and(|lookup| lookup.is_unique() && lookups.iter().all(|each| each.is_same(&lookup)))
        };
        let is_self_checking = matches!(query.body, Body::Select(_) | Body::Update(_) | Body::Delete(_))
            && !graph.blocks[0].aggregates
            && !self.effects.code_writes
            && graph.blocks[0].sources.iter().any(is_found);
        (!lookups.is_empty()).then_some(Strategy::IndexLookup { lookups, is_self_checking })
    }

    /// The span of `INTO name`, if the statement is a `SELECT INTO`.
    pub fn select_into(&self) -> Option<Span> {
        match self.strategies[..] {
            [Strategy::ChangeSchema(SchemaChange::SelectInto(into))] => Some(into),
            _ => None,
        }
    }

    /// Whether the proxy may have to run the statement's code.
    pub fn may_interpret(&self) -> bool {
        matches!(self.strategies[..], [Strategy::Interpret { .. } | Strategy::StubCalls { .. }, ..])
    }

    pub fn is_schema_change(&self) -> bool {
        matches!(self.strategies[..], [Strategy::ChangeSchema(_)])
    }

    /// Whether the statement can be cancelled and run again without any visible effect.
    pub fn only_reads(&self) -> bool {
        let StatementEffects { writes, code_writes, locks_rows, session, settings, .. } = &self.effects;
        let changes_settings = settings.is_opaque || !settings.by_code.is_empty() || !settings.calls.is_empty();
        let changes_session = session.keeps_home || session.notifies || changes_settings;
        !(*writes || *code_writes || *locks_rows || self.delegated.is_some() || changes_session)
    }

    fn is_read_without_clock(&self) -> bool {
        self.only_reads() && !self.effects.clock.is_read
    }

    /// The comparisons with ranges' bounds that only Postgres can make.
    pub fn comparisons(&self, values: QueryValues) -> Vec<RangeComparison> {
        self.key_filters.iter().flat_map(|key_filter| comparisons(key_filter, values)).collect()
    }

    /// The shards that the statement must run on, if it is to run as it is. Empty when any will do.
    pub fn shards(&self, values: QueryValues) -> ShardSet {
        let mut shards = ShardSet::default();
        if self.home == HomeUse::Required {
            shards.insert(ShardId::HOME);
        }
        for key_filter in &self.key_filters {
            shards.union_with(&shards_of(key_filter, values));
            if shards.len() > 1 {
                break;
            }
        }
        shards
    }

    /// False only if the statement uses no row and no index entry in these shard ranges.
    pub fn overlaps(&self, catalog: &Catalog, ranges: &ShardRangeSet, values: QueryValues) -> bool {
        let (effects, after) = (&self.effects, &self.effects.after_write);
        if ranges.is_empty() {
            return false;
        }
        if effects.settings.is_opaque || after.copies_reference || after.updates_indexes && ranges.has_entries {
            return true;
        }
        let tables = || effects.tables.iter().filter_map(|&oid| catalog.table(oid));
        let used = Vec::from_iter(tables().filter(|table| ranges.has_table(table.oid)));
        let runs_code = effects.writes && tables().any(|table| !table.triggers.is_empty());

        let is_unbounded = self.delegated.is_some()
            || after.moves_rows
            || after.frees_children
            || self.strategies.iter().any(|strategy| matches!(strategy, Strategy::Upsert(_)));
        let reads_moving_index = |strategy: &Strategy| {
            matches!(strategy, Strategy::IndexLookup { lookups, .. }
                if lookups.iter().any(|lookup| ranges.has_table(lookup.index.index_table.oid)))
        };
        let has_keys = |group: u32| self.key_filters.iter().any(|key_filter| key_filter.distribution.group.id == group);
        used.iter().filter_map(|table| table.distribution()).any(|each| is_unbounded || !has_keys(each.group.id))
            || self.strategies.iter().any(reads_moving_index)
            || self.key_filters.iter().any(|key_filter| {
                ranges.overlaps(&key_filter.distribution.group, || shard_ranges_of(key_filter, values), runs_code)
            })
    }

    /// A range-sharded colocation group, and the leading columns of the one key in it that the statement uses.
    pub fn ranged_key(&self, values: QueryValues) -> Option<(u32, Vec<String>)> {
        let key_filter = self.key_filters.iter().find(|key_filter| {
            key_filter.distribution.group.order.is_some() && key_filter.distribution.is_computable()
        })?;
        Some((key_filter.distribution.group.id, key_prefix(key_filter, values))).filter(|(_, key)| !key.is_empty())
    }

    /// About how many bytes the route takes in a cache.
    pub fn weight(&self) -> usize {
        let lists = self.key_filters.iter().flat_map(|key_filter| key_filter.columns.iter().flatten());
        512 + lists.map(|list| 64 + list.terms.len() * size_of::<Term>()).sum::<usize>()
    }
}

pub fn ddl_in_function() -> SqlError {
    SqlError::refusal(
        "a function cannot change the schema, since it runs on one shard",
        "Send the DDL as a statement of its own.",
    )
}

/// Such an `ALTER TABLE` may have to number rows, move them or rebuild global indexes, which no shard can do alone.
fn changes_placed_columns(names: Names, ddl: Tokens) -> bool {
    let is_placed = |table: &Arc<Table>| table.placement != Placement::Local;
    AlterTable::read(ddl)
        .is_some_and(|alter| alter.changes_columns() && names.table(&alter.name).is_some_and(is_placed))
}

fn may_make_global_index(names: Names, ddl: Tokens) -> bool {
    let Ok(Some(Extension::Index(index))) = Extension::read(ddl) else { return false };
    names
        .table(&index.table)
        .is_some_and(|table| names.catalog.map.is_placed_by_primary_key(&table.schema, &table.name))
}

/// A `DO` block with DDL runs on every shard, and must do the same on each.
fn check_ddl_block(names: Names, code: Tokens, effects: &CodeEffects) -> Result<()> {
    let scan = scan(code);
    let has_ddl = |test: fn(Names, Tokens) -> bool| scan.ddl.iter().any(|&span| test(names, code.slice(span)));
    let what = if scan.temporary {
        "make a temporary object"
    } else if effects.varies_by_shard {
        "use sizes, statistics or other values that differ between shards"
    } else if scan.sets_expression {
        "compute a generated column anew"
    } else if scan.fills_new_table(code) {
        "fill a new table"
    } else if has_ddl(changes_placed_columns) {
        "change the columns of a distributed or reference table"
    } else if has_ddl(may_make_global_index) {
        "index a table that its primary key has placed"
    } else {
        return Ok(());
    };
    let reason = format!("a DO block that changes the schema cannot also {what}");
    Err(SqlError::refusal(reason, "Send the DDL and the rest as statements of their own."))
}

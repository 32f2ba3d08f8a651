//! What can be said of all statements of one shape: whether one shard can run them, and what that takes.

use std::collections::BTreeSet;

use super::analysis::{Analysis, SourceKind, analyse};
use super::attached::{check_cascades, check_table_use, refuse_distributed};
use super::claim::Claim;
use super::conduct::{Conduct, Report};
use super::cover::Cover;
use super::find::Finder;
use super::keyed::{KeyedCall, distributed_function, groups_used, sole_call};
use super::lookup::Lookup;
use super::pin::{Inputs, Pin, Term};
use super::prune::Question;
use super::upkeep::{Upsert, frees_followers, leaves_indexes_alone};
use super::veil::Veil;
use super::{Names, clock};
use crate::catalog::{Draws, Effects, Placement};
use crate::error::{Result, SqlError};
use crate::placement::{ShardId, ShardSet};
use crate::sql::tree::{Body, Name, Query, Span};
use crate::sql::{Kind, Tokens, check_bounds, lex, parse, scan};
use crate::wire::Oid;

pub struct Route {
    pub conduct: Conduct,
    pub(super) pins: Vec<Pin>,
    /// Part of it can run on the home shard only.
    home: bool,
    /// With no table, its answer may still hold OIDs.
    pub prefers_home: bool,
    /// It has `FOR UPDATE` or the like.
    pub locks: bool,
    pub claim: Option<Claim>,
    pub lookup: Option<Lookup>,
    /// Several clients' runs may share one transaction: it only reads, and nothing in it can tell or leave a trace.
    pub is_shareable: bool,
    pub cover: Option<Cover>,
    pub upsert: Option<Upsert>,
    pub veil: Option<Veil>,
    /// The global indexes that would narrow all of its tables.
    pub finders: Vec<Finder>,
    /// With one value to find, any row that it returns or changes shows that it ran on the right shard.
    pub proves_itself: bool,
    /// A function that it calls may change something, wherever it runs.
    pub calls_write: bool,
    /// It calls code that uses distributed tables.
    pub keyed: Option<KeyedCall>,
    /// It leaves a default that reads the clock to the shard that stores the row.
    pub has_clock_default: bool,
    /// The literals that it holds for, by token.
    pub fixed: Vec<(usize, String)>,
    /// `INTO name` of a `SELECT`.
    pub into: Option<Span>,
}

impl Route {
    pub fn of_query(names: Names, tokens: Tokens) -> Result<Self> {
        check_bounds(tokens, names.bounds)?;
        let query = match parse(tokens) {
            Ok(query) => query,
            Err(reason) => return Self::of_unreadable(names, tokens, &reason.0),
        };
        let analysis = analyse(names, tokens, &query)?;
        let mut route = Self::of_code(names, tokens, &analysis.effects)?;
        if let Some(keyed) = &mut route.keyed {
            keyed.pin =
                sole_call(&query).and_then(|call| distributed_function(names, tokens, &call.name, &call.args, keyed));
        }
        route.add_tables(names, &analysis)?;
        route.pins.extend(
            (0..analysis.sources.len())
                .filter(|&source| !analysis.sources[source].is_inserted)
                .filter_map(|source| analysis.pin(source)),
        );

        let lookup = Lookup::find(tokens, &query, &analysis);
        route.claim = Claim::find(tokens, &query, &analysis).filter(|_| !route.calls_write);
        route.cover = Cover::find(names, tokens, &query, &analysis);
        route.veil = Veil::find(names.catalog, tokens, &analysis);
        route.upsert = Upsert::find(tokens, &query, &analysis);
        route.has_clock_default = route.keyed.is_none() && !clock::default_edits(names, tokens, &query).is_empty();
        route.add_finders(&query, &analysis);
        route.home |= route.conduct.reports.contains(&Report::Advice);
        route.conduct.indexes &= !leaves_indexes_alone(names.catalog, &query, &analysis);
        let targets =
            analysis.sources.iter().filter(|source| source.target && source.is_distributed() && route.conduct.indexes);
        route.conduct.frees_followers = !matches!(query.body, Body::Insert(_))
            && targets.filter_map(|source| source.table()).any(|table| frees_followers(names.catalog, table));
        route.pins.extend(analysis.stored_keys);
        route.prefers_home = analysis.sources.iter().all(|source| source.table().is_none());
        route.prefers_home &=
            analysis.has_calls || (0..tokens.list.len()).any(|index| tokens.kind(index) == Some(Kind::Cast));
        let sequences = Draws::calls(tokens).filter_map(|(token, is_literal)| is_literal.then_some(token));
        route.fixed =
            analysis.fixed.iter().copied().chain(sequences).map(|token| (token, tokens.token(token).into())).collect();
        route.conduct.writes |= analysis.blocks.iter().any(|block| block.writes);
        route.conduct.moves_rows = analysis.blocks.iter().any(|block| block.moves_rows);
        route.locks = analysis.blocks.iter().any(|block| block.locks);
        let is_timeless_read = route.only_reads() && !route.conduct.uses_clock;
        route.lookup = lookup.filter(|_| is_timeless_read);
        route.is_shareable = is_timeless_read
            && !analysis.effects.volatile
            && analysis.sources.iter().filter_map(|source| source.table()).all(|table| !table.row_security);
        // Those who lock a reference table's row must meet at one copy.
        route.home |=
            route.locks && route.keyed.is_none() && !analysis.sources.iter().any(|source| source.is_distributed());
        query.walk(&mut |query| {
            if let Body::Select(select) = &query.body {
                route.into = route.into.or(select.into);
            }
        });
        Ok(route)
    }

    pub fn of_call(names: Names, tokens: Tokens, name: &Name, arguments: &[Span]) -> Result<Self> {
        let mut route = Self::of_code(names, tokens, &names.catalog.effects_of_text(tokens.source(tokens.all())))?;
        route
            .keyed
            .iter_mut()
            .for_each(|keyed| keyed.pin = distributed_function(names, tokens, name, arguments, keyed));
        route.home = route.keyed.is_none();
        Ok(route)
    }

    /// For a `DO` block. A language that cannot be read may do anything.
    pub fn of_block(names: Names, tokens: Tokens, body: &str, language: &str) -> Result<Self> {
        let mut effects = names.catalog.effects_of_text(body);
        effects.dynamic |= language != "plpgsql";
        let mut route = Self::of_code(names, tokens, &effects)?;
        if route.conduct.ddl && (effects.dynamic || effects.tables().next().is_some()) {
            let reason = "a DO block cannot both change the schema and use tables or dynamic SQL";
            return Err(SqlError::refusal(reason, "Send the DDL and the rest as statements of their own."));
        }
        let mut list = Vec::new();
        lex(body, &mut list);
        let code = Tokens { text: body, list: &list };
        if route.conduct.ddl {
            check_ddl_block(code, &effects)?;
        } else if !effects.changes && route.keyed.is_none() {
            route.conduct.places = Conduct::of_text(names.catalog, code, &scan(code)).places;
        }
        route.home |= route.keyed.is_none() && effects.changes;
        route.prefers_home = true;
        Ok(route)
    }

    /// What did not parse may still run where all of its tables are whole.
    fn of_unreadable(names: Names, tokens: Tokens, reason: &str) -> Result<Self> {
        let effects = names.catalog.effects_of_text(tokens.source(tokens.all()));
        let route = Self::of_code(names, tokens, &effects).ok().filter(|route| route.keyed.is_none());
        let mut route = route.ok_or_else(|| {
            SqlError::refusal(
                format!("pgweave cannot read this statement: {reason}"),
                "Write it with more common syntax.",
            )
        })?;
        route.home = true;
        Ok(route)
    }

    /// From what the statement's functions do.
    fn of_code(names: Names, tokens: Tokens, effects: &Effects) -> Result<Self> {
        let (catalog, scan) = (names.catalog, scan(tokens));
        if scan.writes.iter().any(|name| name.name == "pg_settings") {
            return Err(SqlError::refusal("cannot follow an UPDATE of pg_settings", "Use SET."));
        }
        let mut route = Self {
            conduct: Conduct { ddl: effects.ddl, ..Conduct::of_text(catalog, tokens, &scan) },
            pins: Vec::new(),
            home: effects.home,
            prefers_home: false,
            locks: false,
            claim: None,
            lookup: None,
            is_shareable: false,
            cover: None,
            upsert: None,
            veil: None,
            finders: Vec::new(),
            proves_itself: false,
            calls_write: effects.changes,
            keyed: None,
            has_clock_default: false,
            fixed: Vec::new(),
            into: None,
        };
        route.add_effects(names, effects)?;
        let mut spread = groups_used(catalog, effects);
        if spread.is_empty() {
            route.home |= effects.dynamic;
            return Ok(route);
        }
        if route.home || spread.len() > 1 {
            return Err(SqlError::refusal(
                "the statement calls code that uses distributed tables, and no one shard has all that the code may use",
                "Such code may use one group of colocated tables and read reference tables, but no local table or sequence.",
            ));
        }
        let written =
            if effects.dynamic { catalog.tables().map(|table| table.oid).collect() } else { effects.writes.clone() };
        route.keyed =
            Some(KeyedCall { distribution: spread.remove(0), pin: None, written: catalog.distributed_leaves(written) });
        route.conduct.writes_reference = false;
        Ok(route)
    }

    fn add_effects(&mut self, names: Names, effects: &Effects) -> Result<()> {
        effects.unsupported.clone().map_or(Ok(()), Err)?;
        let placed = |oid: &Oid| names.catalog.table(*oid).map(|table| &table.placement);
        let mut used = effects.tables().filter_map(|oid| names.catalog.table(oid));
        used.find(|table| table.placement == Placement::Undeclared)
            .map_or(Ok(()), |table| Err(table.undeclared_error()))?;
        let writes_reference = effects.writes.iter().any(|oid| placed(oid) == Some(&Placement::Reference));
        self.home |= effects.home || writes_reference || names.reads_local(effects);
        let conduct = &mut self.conduct;
        conduct.writes_reference |= writes_reference || effects.dynamic && names.catalog.has_placed_tables();
        conduct.writes |= effects.changes;
        let is_indexed = |oid: &Oid| {
            names.catalog.table(*oid).is_some_and(|table| {
                !names.catalog.indexes_of(table).is_empty()
                    || table.distribution().is_some_and(|each| each.parent().is_some())
            })
        };
        conduct.indexes |=
            effects.writes.iter().any(is_indexed) || effects.dynamic && names.catalog.indexes().next().is_some();
        conduct.handles_duplicates |= effects.handles_duplicates;
        conduct.notifies |= effects.notifies;
        conduct.session |= effects.session;
        conduct.unlocks |= effects.unlocks;
        conduct.draws.absorb(&effects.draws);
        conduct.opaque |= effects.dynamic;
        conduct.settings.extend(effects.settings.iter().cloned());
        conduct.tables =
            conduct.tables.iter().copied().chain(effects.tables()).collect::<BTreeSet<_>>().into_iter().collect();
        Ok(())
    }

    fn add_tables(&mut self, names: Names, analysis: &Analysis) -> Result<()> {
        let (mut all, mut seen) = (Effects::default(), BTreeSet::new());
        for source in &analysis.sources {
            self.home |= source.needs_first_copy();
            if let Some(table) = source.table().filter(|table| source.target && table.placement == Placement::Reference)
            {
                check_cascades(names.catalog, table, &analysis.blocks[source.block])?;
            }
            match &source.kind {
                SourceKind::Table(table) if seen.insert((table.oid, source.target)) => {
                    all.absorb(&check_table_use(names.catalog, table, source.target)?);
                    if source.target { &mut all.writes } else { &mut all.reads }.insert(table.oid);
                    let defaults = table.columns.iter().filter_map(|column| column.default.as_deref());
                    let spread = source.target && table.distribution().is_some();
                    self.conduct.clock_defaults |= spread && defaults.clone().any(clock::is_used);
                    let unplaced =
                        defaults.filter(|_| source.target && !spread).map(|text| names.catalog.effects_of_text(text));
                    unplaced.into_iter().try_for_each(|effects| refuse_distributed(names.catalog, table, &effects))?;
                }
                SourceKind::View(view, _) => {
                    self.conduct.reports.extend(Report::used_by(view));
                    self.conduct.tables = self.conduct.tables.iter().copied().chain([view.oid]).collect()
                }
                SourceKind::Unknown
                    if !self
                        .conduct
                        .reports
                        .iter()
                        .any(|report| matches!(report, Report::Transactions | Report::Clients)) =>
                {
                    self.home = true;
                    self.conduct.home_decides |= !names.temporary.is_empty();
                }
                _ => {}
            }
        }
        self.add_effects(names, &all)
    }

    fn add_finders(&mut self, query: &Query, analysis: &Analysis) {
        let is_narrow = |pin: &Pin| {
            pin.all().any(|pin| pin.finder.is_some() || pin.is_pinned() && pin.distribution.parent().is_none())
        };
        if !self.pins.iter().all(is_narrow)
            || self.keyed.is_some()
            || analysis.blocks[1..].iter().any(|block| block.writes)
        {
            return;
        }
        for finder in self.pins.iter().filter_map(|pin| pin.all().find_map(|pin| pin.finder.as_ref())) {
            if self.finders.iter().all(|known| !known.is_same(finder)) {
                self.finders.push(finder.clone());
            }
        }
        let sides = self.finders.iter().map(|finder| finder.index.side.oid);
        self.conduct.tables = self.conduct.tables.iter().copied().chain(sides).collect();
        let is_found = |&source: &usize| {
            let (found, finder) = (&analysis.sources[source], analysis.pin(source).and_then(|pin| pin.finder));
            let fires = found.target
                && found
                    .table()
                    .is_some_and(|table| table.triggers.iter().any(|each| !each.for_each_row || each.before));
            !found.nullable
                && !fires
                && finder
                    .is_some_and(|finder| finder.is_unique() && self.finders.iter().all(|each| each.is_same(&finder)))
        };
        self.proves_itself = matches!(query.body, Body::Select(_) | Body::Update(_) | Body::Delete(_))
            && !analysis.blocks[0].aggregates
            && !self.calls_write
            && analysis.blocks[0].sources.iter().any(is_found);
    }

    /// What a shard could tell about its ranges.
    pub fn questions(&self, inputs: Inputs) -> Vec<Question> {
        self.pins.iter().flat_map(|pin| pin.questions(inputs)).collect()
    }

    /// The shards that the statement must run on, if it is to run as it is. Empty when any will do.
    pub fn shards(&self, inputs: Inputs) -> ShardSet {
        let mut shards = if self.home { ShardSet::one(ShardId::HOME) } else { ShardSet::default() };
        for pin in &self.pins {
            shards.union_with(&pin.shards(inputs));
            if shards.len() > 1 {
                break;
            }
        }
        shards
    }

    pub fn weight(&self) -> usize {
        let lists = self.pins.iter().flat_map(|pin| pin.columns.iter().flatten());
        256 + lists.map(|list| 64 + list.terms.len() * size_of::<Term>()).sum::<usize>()
    }
}

/// A `DO` block with DDL runs on every shard, and must do the same on each.
fn check_ddl_block(code: Tokens, effects: &Effects) -> Result<()> {
    let what = if scan(code).temporary {
        "make a temporary object"
    } else if effects.varies_by_shard {
        "use sizes, statistics or other values that differ between shards"
    } else if (0..code.list.len()).any(|at| code.is(at, "set") && code.is(at + 1, "expression")) {
        "compute a generated column anew"
    } else {
        return Ok(());
    };
    let reason = format!("a DO block that changes the schema cannot also {what}");
    Err(SqlError::refusal(reason, "Send the DDL and the rest as statements of their own."))
}

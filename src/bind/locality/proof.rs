//! The state of one proof: what is still to be shown, and what the code has been found to do.

use std::sync::Arc;

use super::value::Traced;
use crate::bind::key_filter::KeyFilter;
use crate::catalog::{Catalog, CodeEffects, Function, Placement, RelationKind, Table};
use crate::sql::calls::named_argument;
use crate::sql::tree::{Name, Span};
use crate::sql::{Tokens, scan};
use crate::wire::Oid;

/// The most statements and claims that one proof looks at. Beyond that, the code does not stay.
const MOST_STEPS: usize = 5000;

/// The code may need another shard.
pub(super) struct Unproven;

pub(super) type Proven<T = ()> = Result<T, Unproven>;

pub(super) fn ensure(holds: bool) -> Proven {
    if holds { Ok(()) } else { Err(Unproven) }
}

/// Where code runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Site {
    /// On the home shard, which has every local and reference table.
    Home,
    /// On each shard that has rows of one statement, at the same time.
    Rows,
    /// On the one shard of a call's keys.
    Keys,
}

/// Something that must stay on its shard. A claim that depends on itself holds, so recursion needs no special case.
#[derive(Clone)]
pub(super) enum Claim<'a> {
    /// With a value for each parameter.
    Call(&'a Arc<Function>, Vec<Traced>),
    /// The table's policies.
    Read(Oid),
    /// The checks of the table and of its columns' domains.
    Checks(Oid),
    /// The table's checks, and the triggers and cascades of these events.
    Write(Oid, u16),
    /// The table's trigger at this index.
    Trigger(Oid, usize),
    /// The default of the table's column at this index.
    Default(Oid, usize),
}

impl PartialEq for Claim<'_> {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Call(a, own), Self::Call(b, theirs)) => Arc::ptr_eq(a, b) && own == theirs,
            (Self::Read(a), Self::Read(b)) | (Self::Checks(a), Self::Checks(b)) => a == b,
            (Self::Write(a, own), Self::Write(b, theirs)) => (a, own) == (b, theirs),
            (Self::Trigger(a, own), Self::Trigger(b, theirs)) | (Self::Default(a, own), Self::Default(b, theirs)) => {
                (a, own) == (b, theirs)
            }
            _ => false,
        }
    }
}

pub(super) struct Prover<'a> {
    pub catalog: &'a Catalog,
    pub site: Site,
    /// `None` if the code may run under any search path.
    pub search_path: Option<Vec<String>>,
    /// The keys that must all be on the shard.
    pub keys: Vec<KeyFilter>,
    pub catches_errors: bool,
    pub skips_lifted: bool,
    pub commits: bool,
    /// Some function's names were resolved by its clause `SET search_path`.
    pub trusts_search_path: bool,
    pub sets_search_path: bool,
    /// The proxy has work to do after the statement, for global indexes or child tables.
    pub owes_work: bool,
    /// That work may find a violation, which on one Postgres the code would have met at once.
    pub fails_late: bool,
    claims: Vec<(Site, Claim<'a>)>,
    next: usize,
    steps: usize,
}

impl<'a> Prover<'a> {
    pub fn new(catalog: &'a Catalog, site: Site) -> Self {
        Self {
            catalog,
            site,
            search_path: None,
            keys: Vec::new(),
            catches_errors: false,
            skips_lifted: false,
            commits: false,
            trusts_search_path: false,
            sets_search_path: false,
            owes_work: false,
            fails_late: false,
            claims: Vec::new(),
            next: 0,
            steps: 0,
        }
    }

    pub fn step(&mut self) -> Proven {
        self.steps += 1;
        ensure(self.steps + self.claims.len() < MOST_STEPS)
    }

    pub fn claim(&mut self, claim: Claim<'a>) {
        self.claim_at(self.site, claim);
    }

    pub fn claim_at(&mut self, site: Site, claim: Claim<'a>) {
        if !self.claims.iter().any(|(own, known)| *own == site && *known == claim) {
            self.claims.push((site, claim));
        }
    }

    /// Also moves the proof to the claim's site.
    pub fn next_claim(&mut self) -> Option<Claim<'a>> {
        let (site, claim) = self.claims.get(self.next)?.clone();
        (self.site, self.search_path, self.next) = (site, None, self.next + 1);
        Some(claim)
    }

    /// Checks the effects other than those on tables.
    pub fn allow(&mut self, effects: &CodeEffects) -> Proven {
        self.sets_search_path |= effects.settings.iter().any(|(name, _)| name == "search_path" || name == "all");
        ensure(!effects.ddl && effects.unsupported.is_none())?;
        if self.site == Site::Home {
            return ensure(!effects.dynamic || self.catalog.tables().all(|table| table.distribution().is_none()));
        }
        // Each shard would change its own copy of a setting.
        let sets = effects.settings.iter().any(|(name, _)| name != CodeEffects::ANY_SETTING);
        ensure(!(effects.home || effects.dynamic || effects.notifies || sets && self.site == Site::Rows))
    }

    /// Checks a use of all of a table's rows. `events` is 0 for a read.
    pub fn use_whole(&mut self, table: &Table, events: u16) -> Proven {
        ensure(match table.placement {
            Placement::Local => self.site == Site::Home,
            Placement::Reference => self.site == Site::Home || events == 0,
            Placement::Distributed(_) | Placement::Undeclared => false,
        })?;
        self.use_rows(table, events);
        Ok(())
    }

    pub fn use_rows(&mut self, table: &Table, events: u16) {
        self.claim(Claim::Read(table.oid));
        if events != 0 {
            self.claim(Claim::Write(table.oid, events));
        }
    }

    /// Checks a call. Without `arguments`, any overload may be meant.
    pub fn call(&mut self, name: &Name, arguments: Option<&[(Option<String>, Traced)]>) -> Proven {
        let catalog = self.catalog;
        self.allow(&catalog.effects_of_name(name))?;
        let is_visible = |function: &&Arc<Function>| {
            let path = self.search_path.as_ref().filter(|_| name.schema.is_none() && function.schema != "pg_catalog");
            path.is_none_or(|path| path.contains(&function.schema))
        };
        let overloads = Vec::from_iter(catalog.functions(name).filter(is_visible));
        let mut fitting = Vec::from_iter(overloads.iter().filter_map(|&it| Some((it, passed(it, arguments?)?))));
        if fitting.is_empty() {
            fitting.extend(overloads.into_iter().map(|function| (function, Vec::new())));
        }
        fitting.into_iter().for_each(|(function, values)| self.claim(Claim::Call(function, values)));
        Ok(())
    }

    /// Checks the functions that operators, casts, domains and `row.name` may run.
    pub fn implicit_calls(&mut self, tokens: Tokens) -> Proven {
        let calls = self.catalog.row_calls(tokens).into_iter().chain(self.catalog.implicit_calls(tokens));
        calls.into_iter().try_for_each(|(_, name)| self.call(&name, None))
    }

    /// Checks text that has no tree, by every name in it. No key is known there.
    pub fn by_names(&mut self, tokens: Tokens) -> Proven {
        self.step()?;
        let (catalog, scan) = (self.catalog, scan(tokens));
        self.allow(&catalog.own_effects(tokens))?;
        self.catches_errors |= scan.catches_errors;
        for (names, events) in [(&scan.reads, 0), (&scan.writes, u16::MAX)] {
            for name in names {
                ensure(self.site == Site::Home || catalog.candidates(name).next().is_some() || events == 0)?;
                for table in catalog.candidates(name) {
                    ensure(!scan.locks || self.site == Site::Home)?;
                    self.use_whole(table, events)?;
                    if events != 0 || table.kind == RelationKind::View {
                        (0..table.columns.len()).for_each(|index| self.claim(Claim::Default(table.oid, index)));
                    }
                }
            }
        }
        self.implicit_calls(tokens)?;
        scan.calls.iter().try_for_each(|name| self.call(name, None))
    }
}

/// Each argument's name, if it has one, and its value.
pub(super) fn arguments_of(
    tokens: Tokens,
    spans: &[Span],
    value_at: impl Fn(Span) -> Traced,
) -> Vec<(Option<String>, Traced)> {
    let argument = |&span: &Span| match named_argument(tokens, span) {
        Some((name, value)) => (Some(name), value_at(value)),
        None => (None, value_at(span)),
    };
    spans.iter().map(argument).collect()
}

/// The value of each parameter. `None` if the function cannot take these arguments.
fn passed(function: &Function, arguments: &[(Option<String>, Traced)]) -> Option<Vec<Traced>> {
    let parameters = &function.parameters;
    if parameters.is_empty() {
        return Some(Vec::new());
    }
    let is_given = |&at: &usize| function.is_procedure || matches!(parameters[at].mode, 'i' | 'b' | 'v');
    let inputs = Vec::from_iter((0..parameters.len()).filter(is_given));
    let variadic = inputs.last().copied().filter(|&at| parameters[at].mode == 'v');
    let mut values = vec![Traced::Unknown; parameters.len()];
    for (position, (name, value)) in arguments.iter().enumerate() {
        let named = |name: &String| inputs.iter().copied().find(|&at| parameters[at].name == *name);
        let at = name.as_ref().map_or(inputs.get(position).copied(), named).or(variadic)?;
        if matches!(parameters[at].mode, 'i' | 'b') {
            values[at] = value.clone();
        }
    }
    (arguments.len() + function.defaults >= inputs.len()).then_some(values)
}

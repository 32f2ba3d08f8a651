//! Decides where and how a statement runs. Pure: no sockets and no clock.
//!
//! [`Route`] is the cheap answer, shared by all statements of one shape: it says when one shard can run the client's
//! own text. Otherwise [`plan`] makes a [`Plan`], which depends on the exact text. Both hold key expressions, and
//! shards are chosen when they run. What the planner must learn from Postgres, it asks for as a [`Probe`].

mod aggregate;
mod analysis;
mod attached;
mod builder;
mod claim;
mod clock;
mod conduct;
mod correlate;
mod cover;
mod ctes;
mod defaults;
mod find;
mod gather;
mod insert;
mod keyed;
mod localize;
mod lookup;
mod pin;
mod prune;
mod ranges;
mod reach;
mod reasons;
mod route;
mod select;
mod steps;
mod upkeep;
mod usage;
mod veil;
mod write;

pub use attached::{check_copy_expressions, check_table_use};
pub use builder::{Answer, Answers, Probe, Stop, plan};
pub use claim::Claim;
pub use clock::{with_clock_defaults, with_shared_clock};
pub use conduct::{Conduct, PLACEMENT_CALLS, Report};
pub use cover::Cover;
pub use defaults::{default_sql, for_row, key_sources};
pub use find::{Finder, Keys, Known};
pub use keyed::{KeyedCall, Overload};
pub use lookup::Lookup;
pub use pin::{Inputs, Pin, read_key};
pub use reasons::reasons_to_spread;
pub use route::Route;
pub use steps::{Count, Deal, Fragment, Last, Plan, Stage, Target, Work};
pub use upkeep::Upsert;
pub use usage::TableUse;

use serde::Deserialize;

use crate::catalog::{Catalog, Effects, Placement, Table};
use crate::sql::Bounds;
use crate::sql::tree::Name;

/// What gives a statement's names their meaning.
#[derive(Clone, Copy)]
pub struct Names<'a> {
    pub catalog: &'a Catalog,
    pub search_path: &'a [String],
    pub temporary: &'a [Temporary],
    /// Of each distributed function's name.
    pub overloads: &'a [Overload],
    pub role: &'a str,
    /// The global indexes whose side tables the role can read.
    pub readable: &'a [u32],
    /// The database's collation orders text by its bytes.
    pub bytewise: bool,
    pub bounds: Bounds,
}

/// A relation of the session's own.
#[derive(Deserialize)]
pub struct Temporary {
    pub name: String,
    /// Its bare name means it, which `pg_temp` late in the search path can prevent.
    pub is_visible: bool,
    /// A permanent relation or type in the search path has the same name.
    pub has_namesake: bool,
}

impl<'a> Names<'a> {
    pub fn temporary(&self, name: &Name) -> Option<&'a Temporary> {
        let found = self.temporary.iter().find(|each| each.name == name.name)?;
        name.schema.as_ref().map_or(found.is_visible, |schema| schema.starts_with("pg_temp")).then_some(found)
    }

    /// `None` for what only the home shard can know: system and temporary relations, and mistakes.
    pub fn table(&self, name: &Name) -> Option<&'a std::sync::Arc<Table>> {
        self.catalog.resolve(name, self.search_path).filter(|_| self.temporary(name).is_none())
    }

    fn reads_local(&self, effects: &Effects) -> bool {
        effects.tables().filter_map(|oid| self.catalog.table(oid)).any(|table| table.placement == Placement::Local)
    }

    /// A call that does this cannot be sent along with the rows of any shard.
    fn needs_home(&self, effects: &Effects) -> bool {
        effects.home || effects.notifies || effects.dynamic || !effects.writes.is_empty() || self.reads_local(effects)
    }
}

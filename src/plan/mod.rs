//! Decides where and how a statement runs. It is pure: no sockets and no clock.
//!
//! Planning has three levels, each cached for as long as it holds:
//! - A [`Route`] holds for every statement of one shape, whatever its literals. It lists the strategies that may apply.
//! - [`choose`] turns a route and one execution's values into a [`Plan`]. For one shard, that allocates nothing.
//! - A [`DistributedPlan`] holds for one exact text. [`Planning`] makes it, and asks Postgres what it needs as [`Probe`]s.

mod aggregate;
mod analysis;
mod attached;
mod builder;
mod catalog_filter;
mod choose;
mod clock;
mod correlate;
mod ctes;
mod defaults;
mod effects;
mod explain;
mod gather;
mod index_lookup;
mod index_only;
mod insert;
mod key_filter;
mod keyed;
mod localize;
mod lock_rows;
mod names;
mod node;
mod planning;
mod point_read;
mod prune;
mod ranges;
mod reasons;
mod route;
mod select;
mod steps;
mod upkeep;
mod usage;
mod write;

pub use choose::{Choice, Delivery, Distribute, Facts, TransactionFacts, choose, sole_shard};
pub use effects::{PLACEMENT_CALLS, StatementEffects, StatusView};
pub use explain::explain;
pub use names::Names;
pub use node::Plan;
pub use planning::Need;
pub use route::{Route, SchemaChange};
pub use steps::{Count, DistributedPlan, Fragment, Repartition, Root, Subplan, Target, Work};

pub use attached::{check_copy_expressions, check_table_use};
pub use builder::{Answer, Probe};
pub use clock::with_shared_clock;
pub use defaults::{default_sql, for_row, key_sources};
pub use index_lookup::{IndexLookup, Pruning, PruningStage};
pub use index_only::IndexOnlyScan;
pub use key_filter::{KeyFilter, QueryValues, read_key};
pub use keyed::Overload;
pub use lock_rows::LockRows;
pub use names::Temporary;
pub use planning::Planning;
pub use point_read::PointRead;
pub use prune::Question;
pub use reasons::reasons_to_spread;
pub use upkeep::Upsert;
pub use usage::TableUse;

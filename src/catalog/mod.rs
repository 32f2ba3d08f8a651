//! The schema, and where each table's rows are.
//!
//! Invariant: a [`Catalog`] never changes; DDL makes a new one. All of its OIDs are the home shard's.
//!
//! A catalog is built from two documents that every shard stores: the [`Map`], which is the record of placements, and
//! the [`Snapshot`], which is only a cache of `pg_catalog`.

mod active_move;
mod bounds;
mod colocation;
mod difference;
mod distribution;
mod effects;
mod expressions;
mod foreign_keys;
mod implicit;
mod index;
mod languages;
mod lookup;
mod map;
mod moved;
mod patch;
mod reading;
mod reconcile;
mod restore;
mod rules;
mod sequence_use;
mod shard_ranges;
mod snapshot;
mod staging;
mod table;
mod totals;

pub use active_move::{MovingRanges, ShardRangeSet};
pub use bounds::{Cut, MAX_RANGES, Point};
pub use colocation::ColocatedBy;
pub use difference::Difference;
pub use distribution::{Distribution, KeyColumn, Rule, bits_sql};
pub use effects::CodeEffects;
pub use expressions::{AnswerShape, ExpressionSite, Question, StoredExpression};
pub use foreign_keys::{DeclaredKey, KeySpan};
pub use index::GlobalIndex;
pub use languages::OpaqueUse;
pub use lookup::Catalog;
pub use map::{Group, Job, Layout, Map};
pub use moved::guard_sql;
pub use patch::{Patch, SNAPSHOT_COLUMNS, SnapshotChange};
pub use reading::{Reading, Reread, Restamped, Stale};
pub use reconcile::{Changes, ColumnRequest, PlacementRequest, ReconcileNeed, Spread, reconcile};
pub use restore::{is_restored, missing_from, recreated_tables, with_restored};
pub use rules::tables_at_risk;
pub use sequence_use::SequenceUse;
pub use snapshot::{
    CheckOption, FIRST_USER_OID, ForeignKey, Function, FunctionParameter, Guard, Index, IndexKey, KeyLifting, Origin,
    Policy, RelationKind, RewriteRule, Schema, ShardOids, Snapshot, TableColumn, Trigger, Type, Unique,
};
pub use staging::{before_spreading, while_gathering};
pub use table::{Placement, Table};
pub use totals::Totals;

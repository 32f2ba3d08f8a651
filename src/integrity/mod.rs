//! What a write on one shard obliges the others to do: reference copies, row movement and foreign keys.
//!
//! Invariant: when a statement ends, every row that it wrote is on the shard of its key, and every copy of a reference
//! table has the same rows, as its transaction sees them. A child row belongs on its parent's shard, or on the home
//! shard while it has no parent. Triggers on the shards capture the work, and the proxy does it.

mod after_write;
mod cascade_order;
mod colocation;
mod departures;
mod foreign_keys;
mod guards;
mod key_sql;
mod key_triggers;
mod missing_parent;
mod reference;
mod row_locks;
mod row_movement;
mod row_version;
mod rows;

pub use after_write::run_after_write;
pub use cascade_order::{cascade_targets, refuse_early_check, violated_key};
pub use colocation::colocation_script;
pub use departures::have_rows_left;
pub use guards::{guard_every_row, set_guard};
pub use key_sql::{cross_tenant_sql, link_sql, row_sql};
pub use key_triggers::key_script;
pub use missing_parent::{explain_missing_parent, parent_index_keys};
pub use reference::replay::{capture_reference_changes, copy_reference_changes};
pub use row_locks::{RowLock, lock_row_versions};
pub use row_movement::expect_row_movement;
pub use row_version::{RowVersion, Tid};

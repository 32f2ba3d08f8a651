//! Global indexes: the SQL that creates them, and their lookup, upkeep, build and check.
//!
//! Invariant: each row has exactly one entry in each of its table's global indexes, in every committed state. Triggers
//! capture a statement's changes on the row's shard, and the proxy applies them to the index tables in the same
//! transaction. A shard refuses to commit while a captured change is left.
//!
//! Users' tables are read only with their owner's rights, and never in a statement that carries a proxy's secret. Even
//! planning a query can run the functions in a table's indexes.

mod apply;
mod build;
mod capture;
mod check;
mod conflicts;
mod dangling;
mod entries;
mod errors;
mod keys;
mod locate;
mod script;
mod side;
mod upkeep;

pub use apply::apply_captured;
pub use build::{as_build_error, build_indexes, fill_index, follow_truncate, rebuild_index, unindex_partitions};
pub use check::check_indexes;
pub use conflicts::send_to_conflicts;
pub use dangling::{expect_dangling_ties, stamp_sql};
pub use entries::Purpose;
pub use errors::{as_user_index_error, refuse_late_duplicate};
pub use keys::{binary_key, keys_in};
pub use locate::{locate_keys, place_keys, shards_with};
pub use script::{
    COLOCATION_TRIGGERS, STYLES, Script, ScriptTrigger, changed_sql, definer_sql, hand_over_sql, uninstall_sql,
};
pub use upkeep::{expect_entries, update_indexes};

pub use capture::capture;
pub use script::RELOCATING;
pub use side::{create_index_table_sql, rights_sql};

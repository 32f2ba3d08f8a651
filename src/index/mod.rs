//! Global indexes: the SQL that creates them, and their lookup, maintenance, build and check. A global index is a local
//! index on each shard, plus an index table that is distributed by the index's key and has an entry for each row.
//!
//! Invariant: in every committed state, each row has exactly one entry in each of its table's global indexes that is
//! ready and covers it. Triggers capture a statement's changes on the row's shard, and the proxy applies them to the
//! index tables in the same transaction. A shard refuses to commit while a captured change is left.
//!
//! Users' tables are read only with their owner's rights, and never in a statement that carries a proxy's secret,
//! because even planning a query can run the functions in a table's indexes.

mod after_write;
mod apply;
mod build;
mod capture;
mod check;
mod conflicts;
mod dangling;
mod entries;
mod errors;
mod index_table;
mod keys;
mod locate;
mod script;

pub use after_write::{expect_entries, update_indexes};
pub use apply::apply_captured;
pub use build::{apply_truncate, as_build_error, build_indexes, fill_index, rebuild_index, unindex_partitions};
pub use check::check_indexes;
pub use conflicts::send_to_conflicts;
pub use dangling::{list_unenforced_keys, stamp_sql};
pub use entries::LookupPurpose;
pub use errors::{as_user_index_error, is_conflict, refuse_late_duplicate};
pub use keys::{binary_key, keys_in};
pub use locate::{locate_keys, place_keys, shards_with};
pub use script::{
    COLOCATION_TRIGGERS, KEY_TRIGGERS, ScriptTrigger, TEXT_FORMAT_CLAUSES, TriggerScript, changed_sql, definer_sql,
    hand_over_sql, uninstall_sql,
};

pub use capture::{capture_scripts, has_one_text_form, key_events_sql};
pub use index_table::{create_index_table_sql, rights_sql};
pub use script::RELOCATING;

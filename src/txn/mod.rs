//! One client's transaction across shards. Knows nothing of SQL's syntax, of plans, or of the client's protocol.
//!
//! A shard joins when a statement first needs it, and catches up then: BEGIN, savepoints and local settings travel in
//! the same write as that statement. Outside a transaction block, a connection is held for one statement.
//!
//! Invariant: a transaction commits on every shard or on none (`commit.rs`), and no reader of several shards sees it
//! half committed (`snapshot.rs`).

mod block;
mod catalog_change;
mod clock;
mod commit;
mod draft;
mod join;
mod meters;
mod parent_keys;
mod participant;
mod privileged;
mod requests;
mod sequence_use;
mod sequences;
mod setting_changes;
mod settings;
mod snapshot;
mod timeout;
mod transaction;
mod validity;
mod watch;
mod yielding;

pub use block::{check_not_failed, forbid_block, in_block, outside_block, require_block};
pub use clock::share_clock;
pub use commit::commit_on_shards;
pub use draft::{begin_ddl, commit_map, draft_map};
pub use meters::Meters;
pub use parent_keys::ParentKeys;
pub use participant::Queue;
pub use privileged::{queue_read, queue_with_secret, rows_of_each, run_as_own, set_triggers_off};
pub use sequence_use::{discard_sequences, end_draws, flush_draws, has_unflushed_draws, recall_sequences};
pub use setting_changes::{
    check_followable, check_setting, follow_settings, keep_outlasting_settings, record_setting, supply_view_rows,
    watch_changes,
};
pub use settings::{SessionSettings, SettingDefaults};
pub use transaction::{CatalogDraft, Transaction, TxnBlock};
pub use validity::RouteValidity;
pub use watch::{Lifetime, SettingChanges};
pub use yielding::{end_lock_attempt, start_lock_attempt};

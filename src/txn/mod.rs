//! One client's transaction across shards. Knows nothing of SQL's syntax, of plans, or of the client's protocol.
//!
//! A shard joins when a statement first needs it. BEGIN, savepoints and local settings are then sent in the same write
//! as that statement. Outside a transaction block, a connection is held for one statement.
//!
//! An internal query is one that pgweave runs for its own needs, such as describing a statement. It borrows a
//! connection, and stays outside the transaction unless that shard has already joined.
//!
//! Invariant: a transaction commits on every shard or on none (`commit.rs`), no reader of several shards sees it half
//! committed (`snapshot.rs`), and all readers see commits in one order (`visibility.rs`).

mod block;
mod catalog_commit;
mod catalog_draft;
mod clock;
mod commit;
mod deferred_keys;
mod footprint;
mod join;
mod listing;
mod meters;
mod parent_keys;
mod participant;
mod privileged;
mod requests;
mod sequence_use;
mod sequences;
mod serializable;
mod setting_changes;
mod setting_tracker;
mod settings;
mod snapshot;
mod timeout;
mod transaction;
mod validity;
mod version_hold;
mod visibility;
mod yielding;

pub use block::{check_not_failed, forbid_block, in_block, outside_block, require_block};
pub use catalog_draft::{begin_ddl, commit_map, draft_map};
pub use clock::share_clock;
pub use commit::commit_on_shards;
pub use deferred_keys::{BrokenKey, DeferredKeys};
pub use footprint::FootprintHistory;
pub use listing::Listed;
pub use meters::Meters;
pub use parent_keys::ParentKeys;
pub use participant::{Queue, modes_over};
pub use privileged::{queue_read, queue_with_secret, rows_of_each, run_as_own, set_triggers_off};
pub use requests::supply_view_rows;
pub use sequence_use::{
    collect_sequence_values, discard_sequences, flush_sequences, flush_sequences_after_statement,
    has_unflushed_sequences,
};
pub use setting_changes::{
    adopt_settings_after_commit, check_setting, check_trackable, read_back_settings, record_setting, track_changes,
};
pub use setting_tracker::{Lifetime, SettingChanges};
pub use settings::{OuterSetting, SessionSettings, SettingDefaults};
pub use timeout::Timeouts;
pub use transaction::{CatalogDraft, Transaction, TxnBlock};
pub use validity::RouteValidity;
pub use version_hold::{StatementSnapshot, VersionHold, hold_versions};
pub use visibility::{await_decided, start_lone_write};
pub use yielding::{end_lock_attempt, end_write_attempt, start_lock_attempt, start_write_attempt};

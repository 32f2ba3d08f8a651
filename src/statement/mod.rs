//! One running statement, and what every feature needs from it: names, descriptions, internal queries and locks.
//!
//! A [`StatementCtx`] lasts for one statement, and borrows the transaction and the output from its session. A statement
//! can run inside another with [`StatementCtx::nested`].
//!
//! Invariant: whatever is cached about a statement is cached under its name context, so a change of the catalog, the
//! role or a setting that affects names never leaves a stale route or plan in use.

mod ask;
mod batches;
mod cache;
mod call_scope;
mod call_settings;
mod context;
mod describe;
mod event_triggers;
mod key_events;
mod map_change;
mod memo;
mod name_cache;
mod name_context;
mod offload;
mod request;
mod row_security;
mod setters;
mod shared;
mod table_locks;
mod text;
mod translate;
mod workload;

pub use ask::{ask_any, ask_on, can_read, is_owner_or, is_permitted};
pub use batches::{BatchMember, BatchRole, BatchableRead};
pub use cache::{cached_statement, inner_statement, resolve_statement, statement_for};
pub use call_scope::has_lossy_output;
pub use call_settings::CallSettings;
pub use context::{Host, PendingMovement, SessionCore, ShardReach, StatementCtx};
pub use describe::{check_syntax, describe_on, describe_statement, describe_text, prefer_postgres_error};
pub use event_triggers::{mute_duplicate_triggers, run_own_ddl};
pub use key_events::{KeyEventKind, KeyEvents, KeyValues};
pub use map_change::{change_map, latest_catalog};
pub use name_context::NameContext;
pub use offload::{LONG_STATEMENT, Offload};
pub use request::Request;
pub use row_security::{lift_security, restore_security};
pub use setters::settings_changed_by;
pub use shared::SharedState;
pub use table_locks::{lock_everywhere, with_partitions};
pub use text::{CachedRoute, Statement, StatementSource};
pub use translate::{EmbeddedOids, put_description, to_home_columns, to_shard_arguments};
pub use workload::{Shape, Tier};

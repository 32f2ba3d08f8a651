//! Statements that change the schema or a placement.
//!
//! Invariant: every shard has the whole schema, apart from temporary and large objects, and the catalog describes it.
//! DDL runs on all shards in one transaction, and what changed is then read back from `pg_catalog`, so most DDL need
//! not be understood from its text. The new catalog commits with the DDL, and one transaction at a time may make one.
//! Only `CONCURRENTLY` cannot be atomic: if it fails, some shards may keep the index.

mod alter;
mod calls;
mod checks;
mod concurrent;
mod create_as;
mod dangling;
mod detach;
mod everywhere;
mod expressions;
mod extension;
mod extension_tables;
mod finish;
mod generated;
mod key_checks;
mod lift;
mod lift_call;
mod lift_keys;
mod lift_rules;
mod lifted_expressions;
mod maintenance;
mod numbering;
mod placement;
mod preview;
mod read_back;
mod relocate;
mod run;
mod shared_state;
mod staging;
mod startup;
mod summary;
mod temporary;
mod triggers;
mod validate_keys;
mod views;

pub use calls::run_schema_change;
pub use concurrent::sweep_builds;
pub use create_as::create_as;
pub use dangling::watch_dangling_indexes;
pub use everywhere::{locked_tables, run_lock};
pub use extension::run_definition;
pub use maintenance::{run_concurrently, run_maintenance, run_truncate};
pub use startup::catch_up_catalog;
pub use views::refresh_view;

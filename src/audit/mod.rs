//! Finds the faults that `pgweave.check_cluster()` and `pgweave check` report. The audit uses connections with
//! pgweave's own login, so it needs no running proxy.
//!
//! Invariant: the audit commits nothing, and no fault shows a row's values.

mod data;
mod rights;
mod rows;
mod settings;
mod shard;
mod snapshot;
mod triggers;

pub use data::{data_faults, whole_indexes};
pub use settings::setting_faults;
pub use shard::{AuditedShard, Findings};

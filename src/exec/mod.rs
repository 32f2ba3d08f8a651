//! Runs a query's [`Plan`](crate::plan::Plan), and sends its answer to a [`Sink`]. `dispatch.rs` has the one `match`
//! over the plan's variants.
//!
//! The command tag is returned and not written, because a commit may have to come first. After an error, the session
//! stops and rolls back whatever the statement has left running.
//!
//! Invariant: no row reaches a sink until every shard of the step has its snapshot and the route is known to hold.

mod admit;
mod batch;
mod commit;
mod copy;
mod dispatch;
mod effects;
mod execution;
mod fan_out;
mod lock_rows;
mod lock_timeout;
mod one_shard;
mod outcome;
mod probes;
mod pruning;
mod range_scan;
mod relay;
mod replay;
mod routing;
mod rows;
mod setting_tracking;
mod sink;
mod streams;
mod triggers;
mod upsert;
mod view_write;

pub use admit::{TableAccess, admit_or_restart, await_admission};
pub use commit::{after_transaction, commit_step, commit_transaction, pass_notices, roll_back_transaction};
pub use copy::from::{CopyIn, CopyStart, copy_data, copy_done, copy_in};
pub use copy::to::copy_out;
pub use dispatch::{run_nested, run_query, run_routed};
pub use effects::{finish_writes, track_effects};
pub use execution::Execution;
pub use fan_out::restarts::Restarts;
pub use fan_out::snapshot::{release_shared_snapshot, take_shared_snapshot};
pub use outcome::{Outcome, send_rows};
pub use relay::{Relayed, relay};
pub use replay::copy::replay_copy;
pub use routing::find_route;
pub use rows::{CursorPosition, Destination, Rows};
pub use setting_tracking::{changed_settings, track_utility_settings};
pub use sink::{ClientSink, Envelope, ProxySink, Sink};

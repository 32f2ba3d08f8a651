//! The shards as one cluster, and what the proxies that share them must agree on. Knows nothing of clients' statements.
//!
//! Invariant: proxies never talk to one another and keep nothing on disk. All that they share is stored on the shards.

mod activity;
mod bootstrap;
mod cancel;
mod commit_order;
mod commit_pause;
mod ddl_barrier;
mod deadlock;
mod durable;
mod fencing;
mod gate;
mod gate_hold;
mod gid;
mod heartbeat;
mod held;
mod install;
mod lease;
pub mod lock;
mod notifications;
mod own_commit;
pub mod recovery;
mod reload;
mod shard;
mod sole_proxy;
mod state;
pub mod stats;
mod stored_catalog;
mod subscribers;
mod upgrade;
mod wait_graph;

pub use activity::{Activity, ClientStatus, Interrupt, Link, Yielding};
pub use commit_order::{CommitOrder, Ticket, Turn};
pub use commit_pause::{CommitPause, LONGEST_PAUSE};
pub use gate::{GatePass, IndexRead};
pub use gid::Gid;
pub use held::HeldConnections;

pub use install::MUTE_EVENT_TRIGGERS;
pub use notifications::Subscription;
pub use own_commit::OwnCommit;
pub use shard::{Role, Shard, long_job_client};
pub use state::Cluster;
pub use stored_catalog::{MapChange, map_text};

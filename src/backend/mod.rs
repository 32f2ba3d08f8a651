//! Connections to one shard, and their pools. Knows nothing of other shards, or of what a statement means.

mod adapter;
mod connection;
mod credential;
mod definer;
mod definer_requests;
mod endpoint;
mod login;
mod meter;
mod permits;
mod pool;
mod primary;
mod scram;
mod settings;
mod socket;
mod startup;
mod statement;

pub use adapter::{as_client_error, open_client};
pub use connection::{Connection, Reply};
pub use credential::Credential;
pub use definer::Definer;
pub use endpoint::{BackendKey, Endpoint, Login};
pub use meter::Meter;
pub use permits::Waiter;
pub use pool::{Pool, Pooled};
pub use settings::Settings;
pub use startup::{FIXED_SETTINGS, OWN_SETTINGS};

//! Connections to one shard, and their pools. Knows nothing of other shards, or of what a statement means.

mod connection;
mod credential;
mod endpoint;
mod login;
mod meter;
mod pool;
mod primary;
mod settings;
mod socket;
mod statement;
mod turns;

pub use connection::{Connection, Reply};
pub use credential::Credential;
pub use endpoint::{BackendKey, Endpoint};
pub use login::Login;
pub use meter::Meter;
pub use pool::{Pool, Pooled};
pub use settings::Settings;
pub use statement::ShardSql;
pub use turns::Waiter;

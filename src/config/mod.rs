//! The configuration file, read and checked. Knows nothing of the shards' state.
//!
//! Invariant: a loaded [`Config`] has a shard and a user, no duplicate names, and every number in its range.
//! No error shows a password or a URL, and no key is silently ignored.

mod balancer;
mod file;
mod index;
mod key;
mod limits;
mod operation;
mod password;
mod problem;
mod shard;
mod table;
#[cfg(test)]
mod tests;
mod url;

pub use balancer::Balancer;
pub use file::{Config, UserConfig};
pub use index::IndexRule;
pub use limits::{Limits, PoolConfig};
pub use operation::{Log, LogFormat, Tls};
pub use shard::ShardConfig;
pub use table::{RulePlacement, TableRule};
pub use url::{Address, ChannelBinding, SocketOptions, Url};

pub use crate::secret::Secret;

//! A shard's URL, with libpq's meanings.

mod auth;
mod conninfo;
mod defaults;
mod options;
mod passfile;

pub use self::auth::ChannelBinding;
pub use self::conninfo::Conninfo;
pub use self::defaults::Environment;
pub use options::{Address, SocketOptions, Url};

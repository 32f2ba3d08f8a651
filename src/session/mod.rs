//! What a client keeps between statements, and the one dispatch and retry loop that all of its statements pass through.
//! Knows nothing of how the client's messages arrive.
//!
//! Invariant: a statement runs again only if its client has seen none of its answer, and none of its writes remains.

mod client;
mod control;
mod current_row;
mod cursor;
mod defaults;
mod dispatch;
mod encoding;
mod explain;
mod home;
mod host;
mod listed;
mod listen;
mod portal_cursors;
mod service;
mod settings;
mod shard_defaults;
mod state;
mod yielding_write;

pub use client::Session;
pub use dispatch::Served;
pub use listed::ListedCursor;
pub use service::Service;

//! Accepts clients, and speaks Postgres's wire protocol with them.
//!
//! Invariant: the protocol knows nothing of plans or of the shards' transactions. It drives a
//! [`Session`](crate::session::Session).

mod connection;
mod extended;
mod http;
mod input;
mod keys;
mod login;
mod portals;
mod server;
mod startup;
mod statement_start;

pub use server::Server;

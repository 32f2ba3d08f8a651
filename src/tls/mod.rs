//! Certificates, keys and TLS options, made into what the TLS libraries need. Opens no socket.
//!
//! Shards are reached through OpenSSL, as libpq reaches them, so that the same keys and certificates pass and fail.

mod client;
mod hostname;
mod server;

pub use client::{CertificateMode, ClientOptions, Connector, Mode, Roots, Version, end_point_hash};
pub use server::ServerIdentity;

//! Stored code that the proxy runs.

mod rights;
mod triggers;

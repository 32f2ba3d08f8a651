//! Stored code that the proxy runs.

mod interruptions;
mod rights;
mod triggers;

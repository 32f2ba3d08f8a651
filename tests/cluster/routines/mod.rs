//! Stored code that the proxy runs.

mod interruptions;
mod native;
mod rights;
mod triggers;
mod views;

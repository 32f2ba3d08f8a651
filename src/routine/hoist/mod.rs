//! Runs a query that calls code which the proxy must run. Each such call is made first, and its result takes its place.
//!
//! That is exact only for a call that Postgres would make at most once, or whose result cannot vary. Where Postgres
//! might not make the call at all, as in a `CASE`, the query runs with a placeholder that stops it to ask for the result.

mod query_functions;
mod results;
mod run;
mod snapshot;

pub use run::run_hoisting;

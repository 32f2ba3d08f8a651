//! The planner's tests and its fuzz target, which need no server. `tests/README.md` describes the files of cases.
//!
//! The catalog, and Postgres's answers to the planner's questions, are read from `tests/plans/fixture/`.

#[cfg(test)]
mod cases;
mod driver;
mod fixture;
mod fuzz;
#[cfg(test)]
mod mutate;
#[cfg(test)]
mod record;

pub use fuzz::check_statement;

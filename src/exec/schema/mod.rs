//! Statements that change the schema or a placement.

mod create_as;
pub mod ddl;
mod relocate;
mod triggers;
mod views;

//! Statements that change the schema or a placement.

mod create_as;
pub mod ddl;
mod expressions;
mod maintenance;
mod relocate;
mod startup;
mod triggers;
mod views;

//! Statements that change the schema or a placement.

pub mod ddl;
mod relocate;

//! Statements that change the schema or a placement.

mod alter;
mod build;
mod concurrent;
mod create_as;
pub mod ddl;
mod event_triggers;
mod expressions;
mod extension;
mod finish;
mod generated;
mod locks;
mod maintenance;
mod relocate;
mod startup;
mod temporary;
pub mod triggers;
mod views;

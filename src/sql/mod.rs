//! sql
pub mod tree;
pub mod command;

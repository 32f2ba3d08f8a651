//! sql
pub mod tree;

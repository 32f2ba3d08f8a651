//! Keeps the copies of reference tables equal.
//!
//! A write runs on the home shard alone, so its rights, constraints, volatile values, triggers and cascades take effect
//! once, and its row locks order concurrent writers. Triggers there capture each changed row (see
//! `integrity/reference.sql`), and the other shards make the same changes in the same transaction.
//!
//! Invariant: every change finds its row in every copy, or the statement fails.

pub mod batch;
pub mod replay;
pub mod sql;

//! What a text may touch, judged from its tokens alone. It serves code that has no tree: function bodies, `DO` blocks,
//! defaults, policies, and statements that do not parse.
//!
//! Invariant: a scan may report too much, but never too little. It takes linear time, and does not look inside strings.

mod relations;
mod summary;
#[cfg(test)]
mod tests;

pub(super) use relations::relations;
pub use summary::{Scan, SettingChange, reads_clock, scan};

//! Enforces the lifted foreign keys: those whose two rows can be on different shards.
//!
//! A trigger on the child's shard locks the parent if that shard has it. Other references, and the keys that parent rows
//! give up, are queued as events (`integrity/key_triggers.rs`). When the write ends, the proxy does what Postgres's own
//! triggers would, with nested statements that have the table owner's rights.
//!
//! Invariant: a transaction that stores a reference holds `FOR KEY SHARE` on the parent until it ends, so whoever removes
//! that parent waits, and then sees the reference. The map lists a key as crossed before its first row that refers to
//! another tenant commits. Until then, plans may rely on both rows being on one shard, and a shard's own actions suffice.

mod actions;
mod checks;
mod crossing;
mod enforce;
mod errors;
mod lookup;
mod operands;
mod unseen;
mod validate;

pub use checks::{check_deferred_keys, set_key_modes};
pub use enforce::enforce_keys;
pub use validate::validate_key;

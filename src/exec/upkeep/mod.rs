//! What a write on one shard obliges the others to do, in the same transaction.

mod reference;

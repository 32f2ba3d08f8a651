//! Runs a statement during which a shard calls code that only reads, and that needs rows of other shards: a policy, a
//! check, a default, or a `STABLE` function for each row.
//!
//! On the shards a *stub* stands for such code, and looks its value up among the *answers* that the proxy has supplied.
//! A stub that finds none asks the proxy, and goes on with a provisional value. The proxy then undoes the statement,
//! computes the answers with statements of their own, and runs it again. What does not depend on the row is computed
//! before the first run.
//!
//! Invariants: the statement and its answers have one snapshot. Nothing that a run with a missing answer has produced
//! reaches the client. A client can neither read nor set an answer, and a stub without answers fails.

mod answers;
mod calls;
pub mod copy;
mod evaluate;
mod expected;
mod lent_views;
mod own_writes;
mod rehearsal;
mod rounds;
pub mod run;

pub use evaluate::{RunRouted, run_within};

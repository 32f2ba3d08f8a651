//! What operators see: the metrics, the views and functions of schema `pgweave`, and the advisor.
//!
//! Invariant: the views are ordinary SQL on the shards. Before a statement that names one runs, the proxy puts what
//! only it knows in a transaction-local setting, which the view reads.
//!
//! To add an admin function, define it in one of the `.sql` files that `FUNCTIONS` lists in `cluster/install.rs`. Every
//! shard gets it when a proxy starts, and PUBLIC may execute it unless `cluster/rights.sql` says otherwise, so it must
//! check the caller's rights itself. If plain SQL is not enough:
//!
//! - To return the proxy's data, like `pgweave.check_cluster()`: read a setting in the function, add a `StatusView`
//!   variant and its name in `StatusView::named` (`bind/effects.rs`), and fill the setting in `views.rs` with
//!   `supply_view_rows`.
//! - To change a placement or start a move, like `pgweave.drain()`: call `pgweave.request()` in the function, list its
//!   name in `OWN_CALLS` (`bind/effects.rs`), and add a variant to `PlacementRequest` or `MoveRequest`. `ddl/calls.rs`
//!   hands the request to `catalog::reconcile` or to `moves/calls.rs`.

mod advisor;
mod check_cluster;
mod clients;
mod cursors;
mod metrics;
mod statistics;
mod totals;
mod views;

pub use clients::cancel_clients;
pub use metrics::{Metrics, metrics_text};
pub use views::fill_status_view;

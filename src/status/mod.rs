//! What operators see: the metrics, the views and functions of schema `pgweave`, and the advisor.
//!
//! The views are ordinary SQL on the shards. What only the proxy knows, it leaves in a transaction-local setting, which
//! the view reads. To add one, define it in `cluster/views.sql`, name it in `StatusView`, and supply it in `views.rs`.

mod advisor;
mod check_cluster;
mod clients;
mod metrics;
mod statistics;
mod views;

pub use clients::cancel_clients;
pub use metrics::{Metrics, metrics_text};
pub use views::fill_status_view;

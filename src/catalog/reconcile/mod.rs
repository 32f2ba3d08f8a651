//! Works out the placements that follow from a changed schema, from calls such as `create_distributed_table`, and from
//! the configuration's rules.

mod by_column;
mod carry;
mod declared;
mod draft;
mod indexes;
mod inheritance;
mod linked;
mod request;
mod run;
mod splits;

pub use request::{Changes, ColumnRequest, PlacementRequest, ReconcileNeed, Spread};
pub use run::reconcile;

//! What a write on one shard obliges the others to do, in the same transaction.

mod dangling;
mod orphans;
mod reference;
mod strays;
mod verify;

use std::sync::Arc;

pub use strays::Departures;

use crate::catalog::{Catalog, Table};
use crate::error::{Result, SqlError};
use crate::moves::{insert_sql, rows_sql};
use crate::wire::Oid;

const TAKEN_AT_ONCE: usize = 10_000;

fn known(catalog: &Catalog, oid: Oid) -> Result<&Arc<Table>> {
    catalog.table(oid).ok_or_else(|| SqlError::internal("a moved row's table is unknown"))
}

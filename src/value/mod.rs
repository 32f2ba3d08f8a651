//! Postgres's wire formats for values. Knows nothing of shards, statements or messages.
//!
//! Invariant: any bytes may come in. Input that is malformed, or that this code might not read exactly as Postgres
//! does, gives `None`.

mod array;
mod numeric;
mod oids;
mod reader;
mod record;
mod sort;

pub use array::array_elements;
pub use numeric::{BinaryNumeric, NumericClass};
pub use oids::{Container, translate_oids};
pub use reader::ValueReader;
pub use record::{record_fields, record_text};
pub use sort::{SortRule, SortType};

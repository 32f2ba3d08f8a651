//! Postgres's protocol as raw frames. Only what routing needs is decoded; the rest is relayed as it came.

mod array;
mod charset;
mod column;
mod frame;
pub mod oid;
mod output;
pub mod put;
mod reply;
mod request;
mod transcode;

pub use array::text_array;
pub use charset::Charset;
pub use column::{Column, Formats};
pub use frame::{BYTES_PER_YIELD, Fields, Frame, FrameBuffer};
pub use oid::Oid;
pub use output::{Describe, Output, is_overtaken, is_started};
pub use reply::{Description, Row, Tag, read_columns, read_error, read_parameter_types};
pub use request::{Arguments, Bind, Parse};
pub use transcode::{BinaryText, Transcoder};

//! `COPY` in both directions.

mod from;
mod lanes;
mod options;
mod to;

pub use from::CopyIn;

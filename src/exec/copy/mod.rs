//! `COPY` in both directions.

mod from;
mod lanes;
mod options;
mod to;
mod trail;

pub use from::CopyIn;

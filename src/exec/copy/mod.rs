//! `COPY` in both directions.

pub mod from;
pub mod lanes;
pub mod options;
pub mod router;
pub mod to;
pub mod trail;

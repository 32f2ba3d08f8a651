//! Seeing where the data is, and choosing a key.

mod advisor;
mod by_column;
mod views;

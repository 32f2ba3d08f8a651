//! How a statement is to be run and answered.

use std::sync::Arc;

use crate::plan::IndexOnlyScan;
use crate::wire::{Arguments, Column, Describe, Formats, Output};

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub arguments: &'a Arguments,
    pub formats: &'a Formats,
    pub describe: Describe,
    /// The row limit of an Execute message. Zero for no limit.
    pub max_rows: u32,
    /// The rows come from a global index, and their columns must be described as those of the indexed table.
    pub index_only: Option<&'a Arc<IndexOnlyScan>>,
}

impl<'a> Request<'a> {
    /// All rows, as text, with no description.
    pub fn new(arguments: &'a Arguments) -> Self {
        Self { arguments, formats: &Formats::Text, describe: Describe::No, max_rows: 0, index_only: None }
    }

    /// Writes the RowDescription or NoData that starts the answer, if the request wants one.
    pub fn describe_to(&self, out: &mut Output, columns: Option<&[Column]>) {
        match self.index_only.zip(columns) {
            Some((scan, columns)) => out.describe(self.describe, Some(&scan.relabel(columns)), self.formats),
            None => out.describe(self.describe, columns, self.formats),
        }
    }
}

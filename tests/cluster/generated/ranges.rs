//! The order and split points of a table or an index that is placed by range.

use std::cmp::Ordering;

use super::dice::Dice;
use super::world::{Column, Table};

#[derive(Clone)]
pub struct Ranges {
    /// Such as `k DESC, id`.
    pub key: String,
    /// ` SPLIT AT VALUES (..)`, or nothing.
    pub split: String,
    /// In the key's order. Each has values for the first columns.
    pub points: Vec<Vec<String>>,
}

impl Ranges {
    /// Draws on the values that rows and conditions do, so those fall on the bounds and on both sides of them.
    pub fn generate(d: &mut Dice, table: &Table, names: &[&str]) -> Ranges {
        let columns: Vec<(&Column, bool)> = names.iter().map(|name| (table.column(name), d.chance(35))).collect();
        let count = d.pick(&[0, 1, 3, 3, 4, 4, 5, 6, 8, 8]);
        let point = |_| {
            let (row, width) = (table.any_row(d), 1 + d.below(columns.len()));
            let values = columns[..width].iter().map(|(column, _)| {
                let held = row.and_then(|row| table.value(row, column.name)).filter(|_| d.chance(85));
                held.unwrap_or_else(|| column.ty.value(d)).to_owned()
            });
            values.collect::<Vec<_>>()
        };
        let mut points: Vec<_> = (0..count).map(point).collect();
        points.sort_by(|a, b| {
            let mut orders = columns.iter().zip(a.iter().zip(b)).map(|(&(column, descending), (a, b))| {
                if descending { column.compare(b, a) } else { column.compare(a, b) }
            });
            orders.find(|&order| order != Ordering::Equal).unwrap_or(a.len().cmp(&b.len()))
        });
        points.dedup();

        let key = columns.iter().enumerate().map(|(place, (column, descending))| match descending {
            true => format!("{} DESC", column.name),
            false if place == 0 => format!("{} ASC", column.name),
            false => column.name.to_owned(),
        });
        let written = points.iter().map(|point| {
            let values = columns.iter().zip(point).map(|((column, _), value)| column.ty.loose_literal(value));
            format!("({})", values.collect::<Vec<_>>().join(", "))
        });
        let written = written.collect::<Vec<_>>().join(", ");
        let split = if points.is_empty() { written } else { format!(" SPLIT AT VALUES ({written})") };
        Ranges { key: key.collect::<Vec<_>>().join(", "), split, points }
    }
}

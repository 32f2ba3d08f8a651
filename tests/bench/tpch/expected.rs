//! What counts as the right answer, given that ORDER BY leaves ties and LIMIT may cut through them.

use super::queries::Query;
use crate::support::{Answer, Client, Row, compare};

pub struct Expected {
    answer: Answer,
    /// The rows without the LIMIT.
    candidates: Vec<Row>,
    sort_columns: Vec<usize>,
}

impl Expected {
    pub fn new(query: &Query, postgres: &mut Client) -> Expected {
        let answer = postgres.ok(&query.sql());
        let position = |name| answer.columns.iter().position(|column| column.name == name).expect("an output's name");
        let sort_columns = query.sort_columns().into_iter().map(position).collect();
        Expected { candidates: postgres.ok(&query.without_limit).rows, sort_columns, answer }
    }

    /// The sort keys must be Postgres's, in order, and each row a different one of the candidates.
    pub fn check(&self, got: &Answer) -> Result<(), String> {
        compare(&self.only_sort_keys(&self.answer), &self.only_sort_keys(got), true)?;
        let mut unused: Vec<&Row> = self.candidates.iter().collect();
        for (number, row) in got.rows.iter().enumerate() {
            let Some(place) = unused.iter().position(|candidate| *candidate == row) else {
                return Err(format!("row {number} is not one of Postgres's: {}", got.lines()[number]));
            };
            unused.remove(place);
        }
        Ok(())
    }

    fn only_sort_keys(&self, answer: &Answer) -> Answer {
        let mut answer = answer.clone();
        for (column, value) in answer.rows.iter_mut().flat_map(|row| row.iter_mut().enumerate()) {
            value.take_if(|_| !self.sort_columns.contains(&column));
        }
        answer
    }
}

//! Turns the `tpchgen` crate's templates into SQL, with the specification's validation parameters.

use std::ops::RangeInclusive;

use crate::support::Client;

pub const NUMBERS: RangeInclusive<usize> = 1..=22;

pub struct Query {
    /// Statements to run first and last: query 15 has a view.
    before: Option<String>,
    after: Option<String>,
    pub without_limit: String,
    limit: Option<usize>,
}

/// Stands for query 11's fraction, which depends on the scale factor.
const FRACTION: &str = "fraction";

const PARAMETERS: [&[&str]; 22] = [
    &["90"],
    &["15", "BRASS", "EUROPE"],
    &["BUILDING", "1995-03-15"],
    &["1993-07-01"],
    &["ASIA", "1994-01-01"],
    &["1994-01-01", "0.06", "24"],
    &["FRANCE", "GERMANY"],
    &["BRAZIL", "AMERICA", "ECONOMY ANODIZED STEEL"],
    &["green"],
    &["1993-10-01"],
    &["GERMANY", FRACTION],
    &["MAIL", "SHIP", "1994-01-01"],
    &["special", "requests"],
    &["1995-09-01"],
    &["1996-01-01"],
    &["Brand#45", "MEDIUM POLISHED", "49", "14", "23", "45", "19", "3", "36", "9"],
    &["Brand#23", "MED BOX"],
    &["300"],
    &["Brand#12", "Brand#23", "Brand#34", "1", "10", "20"],
    &["forest", "1994-01-01", "CANADA"],
    &["SAUDI ARABIA"],
    &["13", "31", "23", "29", "30", "18", "17"],
];

impl Query {
    pub fn new(number: usize, scale: f64) -> Query {
        let template = tpchgen::q_and_a::queries::query(number as i32).expect("a query's number");
        // `:s` numbers the query stream, and Postgres has no precision on a day field.
        let mut text = template.replace(":s", "0").replace("day (3)", "day");
        let fraction = format!("{:.10}", 0.0001 / scale);
        // Backwards, so that `:10` goes before `:1`.
        for (i, &value) in PARAMETERS[number - 1].iter().enumerate().rev() {
            text = text.replace(&format!(":{}", i + 1), if value == FRACTION { &fraction } else { value });
        }
        let statements: Vec<_> = text.split(';').map(str::trim).filter(|sql| !sql.is_empty()).collect();
        let (before, select, after) = match statements[..] {
            [select] => (None, select, None),
            [before, select, after] => (Some(before.to_owned()), select, Some(after.to_owned())),
            _ => panic!("query {number} has {} statements", statements.len()),
        };
        // The specification states these beside the templates.
        let limit = match number {
            2 | 18 | 21 => Some(100),
            3 => Some(10),
            10 => Some(20),
            _ => None,
        };
        Query { before, after, without_limit: select.to_owned(), limit }
    }

    pub fn sql(&self) -> String {
        self.limit.map_or_else(|| self.without_limit.clone(), |limit| format!("{} limit {limit}", self.without_limit))
    }

    /// If this fails then so does the query, and that is what gets reported.
    pub fn set_up(&self, client: &mut Client) {
        if let Some(sql) = &self.before {
            client.query(sql);
        }
    }

    pub fn clean_up(&self, client: &mut Client) {
        if let Some(sql) = &self.after {
            client.query(sql);
        }
    }

    /// The names of the output columns in its ORDER BY.
    pub fn sort_columns(&self) -> Vec<&str> {
        let keys = self.without_limit.rsplit_once("order by").map_or("", |(_, keys)| keys);
        keys.split(',').filter_map(|key| key.split_whitespace().next()).collect()
    }
}

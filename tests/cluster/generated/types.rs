//! The types of generated expressions, and their values.
//!
//! Invariant: two values of one type that compare equal also print alike, or GROUP BY, DISTINCT and `min` could show
//! either. So numerics always have two decimals, and floats are quarters (which sum exactly in any order), never -0.

use super::dice::Dice;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ty {
    Int,
    Big,
    Num,
    Float,
    Text,
    Uuid,
    Date,
    Stamp,
    Bool,
    Mood,
    Ints,
    /// Outside the invariant (an average) or without an order (JSON). Only ever sent to the client.
    Opaque,
}

/// The labels' order is not alphabetical.
pub const CREATE_MOOD: &str = "CREATE TYPE mood AS ENUM ('sad', 'ok', 'happy', 'Elated')";

impl Ty {
    pub const KEYS: [Ty; 9] = [Ty::Int, Ty::Int, Ty::Big, Ty::Text, Ty::Text, Ty::Uuid, Ty::Num, Ty::Date, Ty::Stamp];

    pub fn sql(self) -> &'static str {
        match self {
            Ty::Int => "int",
            Ty::Big => "bigint",
            Ty::Num => "numeric",
            Ty::Float => "float8",
            Ty::Text | Ty::Opaque => "text",
            Ty::Uuid => "uuid",
            Ty::Date => "date",
            Ty::Stamp => "timestamptz",
            Ty::Bool => "boolean",
            Ty::Mood => "mood",
            Ty::Ints => "int[]",
        }
    }

    /// Few enough that joins match and sorts tie. No two are equal. Texts (as in en-US) and timestamps are in order.
    #[rustfmt::skip]
    pub fn values(self) -> &'static [&'static str] {
        match self {
            Ty::Int => &["1", "2", "3", "4", "5", "6", "7", "0", "-3", "12"],
            Ty::Big => &["1", "2", "3", "4", "5", "6", "7", "0", "-3", "5000000000"],
            Ty::Num => &["1.00", "2.00", "3.00", "4.00", "1.50", "0.00", "-3.00", "0.07", "10000.00", "-12.34"],
            Ty::Float => &["0", "0.25", "1", "2", "-1.5", "3.75", "1024.5", "-7"],
            Ty::Text | Ty::Opaque => &["", "10", "a", "A", "a b", "b", "B", "e", "é", "Éa", "it's", "Zoë"],
            Ty::Uuid => &[
                "00000000-0000-0000-0000-000000000000", "00000000-0000-0000-0000-000000000001",
                "0a0eebc9-9c0b-4ef8-bb6d-6bb9bd380a11", "3f2504e0-4f89-41d3-9a0c-0305e82c3301",
                "7fffffff-ffff-4fff-bfff-ffffffffffff", "80000000-0000-4000-8000-000000000000",
                "9b2c1d7e-55aa-4c01-8d3f-17e6b0c4a902", "c56a4180-65aa-42ec-a945-5fd21dec0538",
                "e1d0c9b8-a7f6-4e5d-9c4b-3a2918070605", "ffffffff-ffff-ffff-ffff-ffffffffffff",
            ],
            Ty::Date => &[
                "2024-02-28", "2024-02-29", "2024-03-01", "2024-03-02", "2024-12-31", "2025-01-01", "2000-01-01",
                "1999-12-31", "1969-07-20", "2038-01-19",
            ],
            Ty::Stamp => &[
                "1999-12-31 23:59:59.5+00", "2000-01-01 00:00:00+00", "2024-02-29 00:00:00+00",
                "2024-03-01 04:29:59.999999+00", "2024-02-29 23:30:00-05", "2024-03-01 04:30:00.000001+00",
                "2025-01-01 12:00:00+09", "2025-01-01 04:00:00+00", "2038-01-19 03:14:08+00",
            ],
            Ty::Bool => &["true", "false"],
            Ty::Mood => &["sad", "ok", "happy", "Elated"],
            Ty::Ints => &["{}", "{1}", "{1,2}", "{2,1}", "{3,NULL}", "{1,2,3}", "{12,4,4}"],
        }
    }

    pub fn value(self, d: &mut Dice) -> &'static str {
        d.pick(self.values())
    }

    /// A literal that has this type wherever it stands.
    pub fn literal(self, value: &str) -> String {
        match self {
            Ty::Int | Ty::Num if value.starts_with('-') => format!("({value})"),
            Ty::Int | Ty::Num | Ty::Bool => value.to_owned(),
            _ => format!("{}::{}", quote(value), self.sql()),
        }
    }

    /// A literal as people write it where the context gives the type.
    pub fn loose_literal(self, value: &str) -> String {
        if self.is_exact_number() || self == Ty::Bool { value.to_owned() } else { quote(value) }
    }

    pub fn is_key(self) -> bool {
        Ty::KEYS.contains(&self)
    }

    pub fn is_exact_number(self) -> bool {
        matches!(self, Ty::Int | Ty::Big | Ty::Num)
    }

    pub fn compares_with(self, other: Ty) -> bool {
        self == other || (self.is_exact_number() && other.is_exact_number())
    }

    pub fn has_min_and_max(self) -> bool {
        !matches!(self, Ty::Uuid | Ty::Bool | Ty::Opaque)
    }
}

pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

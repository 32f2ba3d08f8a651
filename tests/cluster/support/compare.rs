//! Whether two answers are the same, as far as two Postgres servers' would be.

use std::cmp::Ordering;

use super::{Answer, Column, Row};

const FLOAT4: u32 = 700;
const FLOAT8: u32 = 701;
const FIRST_USER_OID: u32 = 16384;

/// Compares SQLSTATE, violated constraint, transaction status, tags, columns and rows.
pub fn compare(want: &Answer, got: &Answer, ordered: bool) -> Result<(), String> {
    if want.code() != got.code() {
        return Err(format!("got {}\nexpected {}", outcome(got), outcome(want)));
    }
    same("transaction status", want.status, got.status)?;
    if let (Some(want), Some(got)) = (&want.error, &got.error) {
        return same("constraint", want.get('n'), got.get('n'));
    }
    same("columns", columns(want), columns(got))?;
    let (expected, found) = (rows(want, ordered), rows(got, ordered));
    let differs = |i: &usize| match (expected.get(*i), found.get(*i)) {
        (Some(a), Some(b)) => a.len() != b.len() || !a.iter().zip(b).all(|(a, b)| a.matches(b)),
        _ => true,
    };
    if let Some(i) = (0..expected.len().max(found.len())).find(differs) {
        let (found_count, expected_count) = (found.len(), expected.len());
        return Err(format!(
            "row {i} of {found_count} is {:?}\nexpected, of {expected_count}: {:?}",
            found.get(i),
            expected.get(i)
        ));
    }
    same("tags", &want.tags, &got.tags)
}

fn outcome(answer: &Answer) -> String {
    match &answer.error {
        Some(error) => format!("{} {} {}", error.code(), error.message(), error.get('D')),
        None => format!("success {:?}", answer.tags),
    }
}

fn same<T: PartialEq + std::fmt::Debug>(what: &str, want: T, got: T) -> Result<(), String> {
    if want == got { Ok(()) } else { Err(format!("{what}: {got:?}\nexpected: {want:?}")) }
}

fn columns(answer: &Answer) -> Vec<Column> {
    let portable = |column: &Column| Column { type_oid: column.type_oid.min(FIRST_USER_OID), ..column.clone() };
    answer.columns.iter().map(portable).collect()
}

#[derive(Debug, PartialEq, PartialOrd)]
enum Value {
    Null,
    /// Escaped, which keeps the bytes apart and prints well.
    Bytes(String),
    /// A sum of floats depends on the order of its terms.
    Float {
        number: f64,
        tolerance: f64,
    },
}

impl Value {
    fn new(raw: Option<&[u8]>, column: Option<&Column>) -> Value {
        let Some(raw) = raw else { return Value::Null };
        let bytes = |raw: &[u8]| Value::Bytes(raw.escape_ascii().to_string());
        let float = |number: f64, tolerance| match number.is_finite() {
            true => Value::Float { number, tolerance },
            false => Value::Bytes(number.to_string()),
        };
        let parsed = || str::from_utf8(raw).ok().and_then(|text| text.parse().ok());
        let value = match column.map(|column| (column.type_oid, column.is_binary)) {
            Some((FLOAT4, true)) => raw.try_into().ok().map(|raw| float(f32::from_be_bytes(raw).into(), 1e-5)),
            Some((FLOAT8, true)) => raw.try_into().ok().map(|raw| float(f64::from_be_bytes(raw), 1e-9)),
            Some((FLOAT4, false)) => parsed().map(|number| float(number, 1e-5)),
            Some((FLOAT8, false)) => parsed().map(|number| float(number, 1e-9)),
            Some((FIRST_USER_OID.., true)) if is_user_array(raw) => Some(bytes(&[&raw[..8], &raw[12..]].concat())),
            _ => None,
        };
        value.unwrap_or_else(|| bytes(raw))
    }

    fn matches(&self, other: &Value) -> bool {
        match (self, other) {
            (Value::Float { number: a, tolerance }, Value::Float { number: b, .. }) => {
                (a - b).abs() <= tolerance * a.abs().max(b.abs())
            }
            _ => self == other,
        }
    }

    /// Rounds floats, so that rows which match sort alike.
    fn sort_key(&self) -> String {
        match self {
            Value::Null => "\0".into(),
            Value::Bytes(text) => text.clone(),
            Value::Float { number, .. } => format!("{:.3e}", number + 0.0),
        }
    }
}

/// Such an array holds its element type's OID, which differs between servers.
fn is_user_array(raw: &[u8]) -> bool {
    let word = |i: usize| u32::from_be_bytes(raw[4 * i..][..4].try_into().unwrap());
    raw.len() >= 12 && word(0) <= 6 && word(1) <= 1 && word(2) >= FIRST_USER_OID
}

fn rows(answer: &Answer, ordered: bool) -> Vec<Vec<Value>> {
    // Several statements in one message have several lists of columns; their values are compared as bytes.
    let columns = if answer.trace.matches('T').count() > 1 { &[][..] } else { &answer.columns };
    let values =
        |row: &Row| row.iter().enumerate().map(|(i, raw)| Value::new(raw.as_deref(), columns.get(i))).collect();
    let mut rows: Vec<Vec<Value>> = answer.rows.iter().map(values).collect();
    if !ordered {
        rows.sort_by(|a, b| a.partial_cmp(b).unwrap_or(Ordering::Equal));
        rows.sort_by_cached_key(|row| row.iter().map(Value::sort_key).collect::<Vec<_>>());
    }
    rows
}

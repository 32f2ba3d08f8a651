//! Sort keys, for merging the shards' ordered rows.
//!
//! Invariant: keys compare as bytes the way Postgres compares their values, equality included. No key is a prefix of
//! another, so the keys of several columns can be concatenated, and inverting a key reverses its order.

use super::{BinaryNumeric, NumericClass, ValueReader};

/// One item of an ORDER BY.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SortRule {
    pub kind: SortType,
    pub descending: bool,
    pub nulls_first: bool,
}

/// The types whose order is known exactly, grouped by binary form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SortType {
    /// `Signed` and `Unsigned` are big-endian integers of this many bytes.
    Signed(u8),
    Unsigned(u8),
    Float4,
    Float8,
    Numeric,
    Interval,
    Bytes,
}

impl SortType {
    pub fn of(type_oid: u32, bytewise_collation: bool) -> Option<Self> {
        Some(match type_oid {
            16 => Self::Unsigned(1),                          // bool
            26 => Self::Unsigned(4),                          // oid
            2950 => Self::Unsigned(16),                       // uuid
            21 => Self::Signed(2),                            // int2
            23 | 1082 => Self::Signed(4),                     // int4, date
            20 | 790 | 1083 | 1114 | 1184 => Self::Signed(8), // int8, money, time, timestamp, timestamptz
            700 => Self::Float4,
            701 => Self::Float8,
            1700 => Self::Numeric,
            1186 => Self::Interval,
            17 => Self::Bytes,                                   // bytea
            19 | 25 | 1043 if bytewise_collation => Self::Bytes, // name, text, varchar
            _ => return None,
        })
    }

    fn encode(self, value: &[u8], into: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Signed(width) | Self::Unsigned(width) if value.len() != usize::from(width) => return None,
            Self::Signed(_) => signed(value, into)?,
            Self::Unsigned(_) => into.extend_from_slice(value),
            Self::Float4 => float(f32::from_be_bytes(value.try_into().ok()?).into(), into),
            Self::Float8 => float(f64::from_be_bytes(value.try_into().ok()?), into),
            Self::Numeric => numeric(&BinaryNumeric::parse(value)?, into)?,
            Self::Interval => signed(&interval_span(value)?.to_be_bytes(), into)?,
            Self::Bytes => bytes(value, into),
        }
        Some(())
    }
}

impl SortRule {
    /// Appends the sort key of a value in binary format. Appends nothing and returns `None` if the value is malformed.
    pub fn encode(&self, value: Option<&[u8]>, into: &mut Vec<u8>) -> Option<()> {
        let Some(value) = value else {
            into.push(if self.nulls_first { 0 } else { 2 });
            return Some(());
        };
        let start = into.len();
        into.push(1);
        if self.kind.encode(value, into).is_none() {
            into.truncate(start);
            return None;
        }
        if self.descending {
            invert(&mut into[start + 1..]);
        }
        Some(())
    }
}

fn invert(key: &mut [u8]) {
    key.iter_mut().for_each(|byte| *byte = !*byte);
}

fn signed(big_endian: &[u8], into: &mut Vec<u8>) -> Option<()> {
    let (first, rest) = big_endian.split_first()?;
    into.push(first ^ 0x80);
    into.extend_from_slice(rest);
    Some(())
}

/// As in Postgres, all NaNs are equal, and sort above infinity.
fn float(value: f64, into: &mut Vec<u8>) {
    let key = match value {
        _ if value.is_nan() => u64::MAX,
        _ if value < 0.0 => !value.to_bits(),
        _ => value.to_bits() | 1 << 63,
    };
    into.extend_from_slice(&key.to_be_bytes());
}

fn numeric(value: &BinaryNumeric, into: &mut Vec<u8>) -> Option<()> {
    into.push(value.class as u8);
    if matches!(value.class, NumericClass::Negative | NumericClass::Positive) {
        let start = into.len();
        signed(&i16::try_from(value.weight).ok()?.to_be_bytes(), into)?;
        value.digits().for_each(|digit| into.extend_from_slice(&(digit + 1).to_be_bytes()));
        into.extend_from_slice(&[0, 0]);
        if value.class == NumericClass::Negative {
            invert(&mut into[start..]);
        }
    }
    Some(())
}

/// An interval in microseconds, at 30 days to a month. The infinities have every field at its extreme, so they need no
/// special case.
fn interval_span(value: &[u8]) -> Option<i128> {
    let mut reader = ValueReader::new(value);
    let (micros, days, months) = (i64::from_be_bytes(reader.fixed()?), reader.i32()?, reader.i32()?);
    reader.is_done().then(|| (i128::from(months) * 30 + i128::from(days)) * 86_400_000_000 + i128::from(micros))
}

/// A zero byte is encoded as 0, 1, so that 0, 0 can end the key.
fn bytes(value: &[u8], into: &mut Vec<u8>) {
    let mut start = 0;
    for zero in memchr::memchr_iter(0, value) {
        into.extend_from_slice(&value[start..=zero]);
        into.push(1);
        start = zero + 1;
    }
    into.extend_from_slice(&value[start..]);
    into.extend_from_slice(&[0, 0]);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each value comes with its rank in ascending order.
    fn check<V: AsRef<[u8]>>(type_oid: u32, ranked: &[(i32, V)]) {
        for (descending, nulls_first) in [(false, false), (false, true), (true, false), (true, true)] {
            let rule = SortRule { kind: SortType::of(type_oid, true).unwrap(), descending, nulls_first };
            let key = |value: Option<&V>| {
                let mut key = Vec::new();
                rule.encode(value.map(V::as_ref), &mut key).unwrap();
                key
            };
            for (rank, value) in ranked {
                let ours = key(Some(value));
                assert_eq!(key(None) < ours, nulls_first);
                for (other_rank, other) in ranked {
                    let theirs = key(Some(other));
                    assert_eq!(ours.cmp(&theirs), if descending { other_rank.cmp(rank) } else { rank.cmp(other_rank) });
                    assert_eq!(ours.starts_with(&theirs), rank == other_rank);
                }
            }
        }
    }

    #[test]
    fn integers_and_floats() {
        check(23, &[i32::MIN, -1, 0, 256, i32::MAX].map(|value| (value, value.to_be_bytes())));
        let (infinity, nan) = (f64::INFINITY, f64::NAN);
        let floats = [(0, -infinity), (1, -2.0), (2, -1.0), (3, -0.0), (3, 0.0), (4, infinity), (5, nan), (5, -nan)];
        check(701, &floats.map(|(rank, value)| (rank, value.to_be_bytes())));
        check(700, &floats.map(|(rank, value)| (rank, (value as f32).to_be_bytes())));
    }

    #[test]
    fn numerics() {
        let value = |weight: i16, sign: u16, digits: &[u16]| -> Vec<u8> {
            [digits.len() as u16, weight as u16, sign, 8]
                .iter()
                .chain(digits)
                .flat_map(|word| word.to_be_bytes())
                .collect()
        };
        let ranked = [
            (0, value(0, 0xF000, &[])),
            (1, value(0, 0x4000, &[1, 5])),
            (2, value(0, 0x4000, &[1])),
            (3, value(0, 0, &[])),
            (4, value(-1, 0, &[9999])),
            (5, value(0, 0, &[1])),
            (5, value(1, 0, &[0, 1, 0])),
            (6, value(0, 0, &[1, 0, 1])),
            (7, value(0, 0xD000, &[])),
            (8, value(0, 0xC000, &[])),
        ];
        check(1700, &ranked);
    }

    #[test]
    fn intervals() {
        let value = |months: i32, days: i32, hours: i64| {
            [&(hours * 3_600_000_000).to_be_bytes()[..], &days.to_be_bytes(), &months.to_be_bytes()].concat()
        };
        check(1186, &[(0, value(-1, 29, 0)), (1, value(0, 1, 0)), (1, value(0, 0, 24)), (1, value(1, -29, 0))]);
    }

    #[test]
    fn strings() {
        check(17, &[(0, ""), (1, "\0"), (2, "\0\0"), (3, "\0\x01"), (4, "\x01"), (5, "a"), (6, "a\0"), (7, "é")]);
        assert_eq!(SortType::of(25, false), None);
    }
}

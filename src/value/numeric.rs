//! The binary form of numeric.
//!
//! Invariant: equal values have equal classes, weights and digits, whatever zeros the sender padded them with.

use super::ValueReader;

pub struct BinaryNumeric<'a> {
    pub class: NumericClass,
    /// The power of 10,000 that the first digit is multiplied by.
    pub weight: i32,
    pub display_scale: u16,
    digits: &'a [[u8; 2]],
}

/// The variants are in Postgres's sort order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NumericClass {
    NegativeInfinity,
    Negative,
    Zero,
    Positive,
    Infinity,
    NaN,
}

impl<'a> BinaryNumeric<'a> {
    pub fn parse(raw: &'a [u8]) -> Option<Self> {
        let mut reader = ValueReader::new(raw);
        let (count, weight, sign, display_scale) = (reader.u16()?, reader.u16()?, reader.u16()?, reader.u16()?);
        let (mut digits, _) = reader.take(usize::from(count) * 2)?.as_chunks();
        if !reader.is_done() || display_scale > 0x3FFF || digits.iter().any(|digit| u16::from_be_bytes(*digit) > 9999) {
            return None;
        }
        let mut weight = i32::from(weight as i16);
        while let [[0, 0], rest @ ..] = digits {
            (digits, weight) = (rest, weight - 1);
        }
        while let [rest @ .., [0, 0]] = digits {
            digits = rest;
        }
        let class = match sign {
            0x0000 | 0x4000 if digits.is_empty() => NumericClass::Zero,
            0x0000 => NumericClass::Positive,
            0x4000 => NumericClass::Negative,
            0xC000 => NumericClass::NaN,
            0xD000 => NumericClass::Infinity,
            0xF000 => NumericClass::NegativeInfinity,
            _ => return None,
        };
        Some(Self { class, weight, display_scale, digits })
    }

    /// The digits in base 10,000, with no zero at either end.
    pub fn digits(&self) -> impl Iterator<Item = u16> + 'a {
        self.digits.iter().copied().map(u16::from_be_bytes)
    }
}

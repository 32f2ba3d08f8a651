//! Keys of type numeric.
//!
//! Invariant: a value is within Postgres's own range, which also bounds the work that any input can cause.

use bigdecimal::num_bigint::{BigInt, Sign};
use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive, Zero};

use crate::value::{BinaryNumeric, NumericClass};

const MAX_WHOLE_DIGITS: i64 = 131_072;
const MAX_SCALE: i64 = 16_383;

/// A numeric's value, without its display scale.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Numeric(NumericValue);

/// The variants are in Postgres's sort order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum NumericValue {
    NegativeInfinity,
    Finite(BigDecimal),
    Infinity,
    NaN,
}

impl Numeric {
    pub(super) fn parse(text: &str) -> Option<Self> {
        if text.eq_ignore_ascii_case("nan") {
            return Some(Self(NumericValue::NaN));
        }
        let negative = text.starts_with('-');
        let size = text.strip_prefix(['+', '-']).unwrap_or(text);
        if size.eq_ignore_ascii_case("infinity") || size.eq_ignore_ascii_case("inf") {
            return Some(Self(if negative { NumericValue::NegativeInfinity } else { NumericValue::Infinity }));
        }
        Self::parse_unsigned(size, negative)
    }

    /// Underscores and other bases are left to the shard, since Postgres 15 rejects them and 16 does not.
    pub(super) fn parse_unsigned(text: &str, negative: bool) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let exponent = i64::from(exponent.parse::<i32>().ok()?);
        let scale = fraction.len() as i64 - exponent;
        if whole.len() as i64 + exponent.max(0) > MAX_WHOLE_DIGITS || scale > MAX_SCALE {
            return None;
        }
        let digits = whole.chars().chain(fraction.chars()).map(|digit| digit.to_digit(10).map(|digit| digit as u8));
        let digits = digits.collect::<Option<Vec<_>>>().filter(|digits| !digits.is_empty())?;
        Some(Self(NumericValue::Finite(decimal(negative, &digits, scale)?)))
    }

    pub(super) fn from_binary(raw: &[u8]) -> Option<Self> {
        let binary = BinaryNumeric::parse(raw)?;
        let negative = match binary.class {
            NumericClass::NaN => return Some(Self(NumericValue::NaN)),
            NumericClass::Infinity => return Some(Self(NumericValue::Infinity)),
            NumericClass::NegativeInfinity => return Some(Self(NumericValue::NegativeInfinity)),
            NumericClass::Zero => return Some(0.into()),
            class => class == NumericClass::Negative,
        };
        let places = binary.digits().flat_map(|group| [1000, 100, 10, 1].map(|unit| (group / unit % 10) as u8));
        let digits: Vec<u8> = places.collect();
        let scale = digits.len() as i64 - 4 * (i64::from(binary.weight) + 1);
        // As in Postgres's `numeric_recv`, digits beyond the display scale are truncated, not rounded.
        let kept = scale.min(binary.display_scale.into());
        Some(Self(NumericValue::Finite(decimal(negative, &digits, scale)?.with_scale_round(kept, RoundingMode::Down))))
    }

    /// The nearest integer; halves go away from zero.
    pub(super) fn rounded(&self) -> Option<i64> {
        let value = self.finite().filter(|value| whole_digits(value) <= 19)?;
        value.with_scale_round(0, RoundingMode::HalfUp).to_i64()
    }

    pub(super) fn exact_integer(&self) -> Option<i64> {
        self.rounded().filter(|rounded| *self == Self::from(*rounded))
    }

    /// The value as a `numeric(precision, scale)` column stores it. `None` if it overflows.
    pub(super) fn fit(self, precision: i64, scale: i64) -> Option<Self> {
        if self.0 == NumericValue::NaN {
            return Some(self);
        }
        let fits = |value: &BigDecimal| value.is_zero() || whole_digits(value) <= precision - scale;
        let rounded = self.finite().filter(|value| fits(value))?.with_scale_round(scale, RoundingMode::HalfUp);
        fits(&rounded).then_some(Self(NumericValue::Finite(rounded)))
    }

    /// The absolute value's digits in base 10,000 without zeros at either end, and the weight of the first. Zero has no
    /// digits.
    pub(super) fn base_10000(&self) -> Option<(Vec<u16>, i64)> {
        let (mantissa, scale) = self.finite()?.as_bigint_and_scale();
        let padding = (-scale).rem_euclid(4);
        let mut places = mantissa.to_radix_be(10).1;
        places.resize(places.len() + padding as usize, 0);
        let group = |places: &[u8]| places.iter().fold(0, |group, place| group * 10 + u16::from(*place));
        let mut digits: Vec<u16> = places.rchunks(4).rev().map(group).collect();
        let weight = digits.len() as i64 - 1 - (scale + padding) / 4;
        while digits.pop_if(|digit| *digit == 0).is_some() {}
        Some((digits, weight))
    }

    pub(super) fn to_text(&self) -> String {
        match &self.0 {
            NumericValue::NegativeInfinity => "-Infinity".into(),
            NumericValue::Finite(value) => value.normalized().to_plain_string(),
            NumericValue::Infinity => "Infinity".into(),
            NumericValue::NaN => "NaN".into(),
        }
    }

    fn finite(&self) -> Option<&BigDecimal> {
        match &self.0 {
            NumericValue::Finite(value) => Some(value),
            _ => None,
        }
    }
}

impl From<i64> for Numeric {
    fn from(value: i64) -> Self {
        Self(NumericValue::Finite(value.into()))
    }
}

fn decimal(negative: bool, digits: &[u8], scale: i64) -> Option<BigDecimal> {
    let mantissa = BigInt::from_radix_be(if negative { Sign::Minus } else { Sign::Plus }, digits, 10)?;
    Some(if mantissa.is_zero() { BigDecimal::zero() } else { BigDecimal::new(mantissa, scale) })
}

/// The number of digits before the decimal point. Negative for a value such as 0.01.
fn whole_digits(value: &BigDecimal) -> i64 {
    value.digits() as i64 - value.fractional_digit_count()
}

//! The value of one key column, and the conversions that Postgres applies on its way into a row.
//!
//! Invariant: every conversion gives Postgres's result, or `None`. Where Postgres raises an error, it gives `None`.

use std::borrow::Cow;

use uuid::Uuid;

use super::{Family, HashedType, KeyType, Numeric, TimeSettings, datetime};

/// Keys of one type family are ordered as Postgres orders them, with text by its bytes and NULL last.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key<'a> {
    Integer(i64),
    Text(Cow<'a, str>),
    Uuid(Uuid),
    Numeric(Numeric),
    /// Days since 2000-01-01. The least and greatest values are the infinities, here and in the timestamps.
    Date(i32),
    /// Microseconds since 2000-01-01.
    Timestamp(i64),
    TimestampTz(i64),
    Hash(HashedType, u64),
    Null,
}

/// The typmods of varchar and numeric include the size of a varlena header.
const TYPMOD_BIAS: i32 = 4;

impl<'a> Key<'a> {
    /// Parses text as the type's input function does.
    pub fn from_text(kind: KeyType, text: Cow<'a, str>, time: &TimeSettings) -> Option<Self> {
        match kind.family() {
            Family::Integer => integer(text.trim_ascii().parse().ok()?, kind),
            Family::Text => (!text.contains('\0')).then_some(Self::Text(text)),
            Family::Uuid => parse_uuid(&text).map(Self::Uuid),
            Family::Numeric => Numeric::parse(text.trim_ascii()).map(Self::Numeric),
            Family::Date => datetime::parse_date(text.trim_ascii()).map(Self::Date),
            Family::Timestamp => datetime::parse_timestamp(text.trim_ascii()).map(Self::Timestamp),
            Family::TimestampTz => datetime::parse_timestamptz(text.trim_ascii(), time).map(Self::TimestampTz),
            Family::Hashed(kind) => kind.hash_text(&text).map(|hash| Self::Hash(kind, hash)),
        }
    }

    /// Parses binary format as the type's receive function does.
    pub fn from_binary(kind: KeyType, raw: &'a [u8]) -> Option<Self> {
        let timestamp = || datetime::checked_timestamp(i64::from_be_bytes(raw.try_into().ok()?));
        Some(match kind {
            KeyType::Int2 => Self::Integer(i16::from_be_bytes(raw.try_into().ok()?).into()),
            KeyType::Int4 => Self::Integer(i32::from_be_bytes(raw.try_into().ok()?).into()),
            KeyType::Int8 => Self::Integer(i64::from_be_bytes(raw.try_into().ok()?)),
            KeyType::Text | KeyType::Varchar => {
                Self::Text(str::from_utf8(raw).ok().filter(|text| !text.contains('\0'))?.into())
            }
            KeyType::Uuid => Self::Uuid(Uuid::from_slice(raw).ok()?),
            KeyType::Numeric => Self::Numeric(Numeric::from_binary(raw)?),
            KeyType::Date => Self::Date(datetime::checked_date(i32::from_be_bytes(raw.try_into().ok()?))?),
            KeyType::Timestamp => Self::Timestamp(timestamp()?),
            KeyType::TimestampTz => Self::TimestampTz(timestamp()?),
            KeyType::Hashed(kind) => Self::Hash(kind, kind.hash_binary(raw)?),
        })
    }

    /// Parses the binary result of [`super::key_sql`].
    pub fn from_shard(kind: KeyType, raw: &'a [u8]) -> Option<Self> {
        match kind {
            KeyType::Hashed(kind) => Some(Self::Hash(kind, u64::from_be_bytes(raw.try_into().ok()?))),
            _ => Self::from_binary(kind, raw),
        }
    }

    /// Parses a numeric literal of SQL. `text` has no sign.
    pub fn from_number(text: &str, negative: bool) -> Option<Key<'static>> {
        if !text.starts_with(|first: char| first.is_ascii_digit() || first == '.') {
            return None;
        }
        let whole = text.parse::<i128>().ok().and_then(|size| i64::try_from(if negative { -size } else { size }).ok());
        whole.map(Key::Integer).or_else(|| Numeric::parse_unsigned(text, negative).map(Key::Numeric))
    }

    /// The result of an explicit cast to a type without a typmod. Casts that depend on a session setting give `None`.
    pub fn cast(&self, to: KeyType) -> Option<Self> {
        match (self, to.family()) {
            (Self::Integer(value), Family::Integer) => integer(*value, to),
            (Self::Integer(value), Family::Numeric) => Some(Self::Numeric((*value).into())),
            (Self::Integer(value), Family::Text) => Some(Self::Text(value.to_string().into())),
            (Self::Numeric(value), Family::Integer) => integer(value.rounded()?, to),
            (Self::Uuid(value), Family::Text) => Some(Self::Text(value.to_string().into())),
            (Self::Text(text), _) => Self::from_text(to, text.clone(), &TimeSettings::default()),
            (Self::Date(days), Family::Timestamp) => datetime::midnight_of(*days).map(Self::Timestamp),
            (Self::Timestamp(micros), Family::Date) => Some(Self::Date(datetime::date_of(*micros))),
            _ => self.unchanged_in(to),
        }
    }

    /// What a column of this type must hold for `column = self` to be true: [`Key::Null`] if no value will do.
    pub fn for_equality(&self, column: KeyType) -> Option<Self> {
        let value = match (self, column.family()) {
            (Self::Integer(value), Family::Integer) => integer(*value, column),
            (Self::Numeric(value), Family::Integer) => value.exact_integer().and_then(|value| integer(value, column)),
            (Self::Integer(_), Family::Numeric) | (Self::Date(_), Family::Timestamp) => self.cast(column),
            (Self::Timestamp(micros), Family::Date) => {
                let days = datetime::date_of(*micros);
                (datetime::midnight_of(days) == Some(*micros)).then_some(Self::Date(days))
            }
            // Postgres may compare these as text, and then finds only some of the values with this hash.
            (Self::Text(_), Family::Hashed(HashedType::Char | HashedType::Citext(_))) => return self.cast(column),
            _ => return self.unchanged_in(column),
        };
        Some(value.unwrap_or(Self::Null))
    }

    /// The value that an assignment to such a column stores. Text that is too long for `varchar(n)` gives `None`,
    /// although an explicit cast would truncate it.
    pub fn with_typmod(&self, column: KeyType, typmod: i32) -> Option<Self> {
        match self.cast(column)? {
            key if typmod < 0 => Some(key),
            Self::Timestamp(micros) => datetime::round(micros, typmod).map(Self::Timestamp),
            Self::TimestampTz(micros) => datetime::round(micros, typmod).map(Self::TimestampTz),
            key if typmod < TYPMOD_BIAS => Some(key),
            Self::Numeric(value) => {
                let packed = i64::from(typmod - TYPMOD_BIAS);
                let scale = packed << 53 >> 53; // Eleven bits, signed.
                value.fit(packed >> 16, scale).map(Self::Numeric)
            }
            Self::Text(text) if column == KeyType::Varchar => {
                fit_varchar(text, (typmod - TYPMOD_BIAS) as usize).map(Self::Text)
            }
            key => Some(key),
        }
    }

    /// `None` for NULL, which belongs to every family.
    pub fn family(&self) -> Option<Family> {
        Some(match self {
            Self::Null => return None,
            Self::Integer(_) => Family::Integer,
            Self::Text(_) => Family::Text,
            Self::Uuid(_) => Family::Uuid,
            Self::Numeric(_) => Family::Numeric,
            Self::Date(_) => Family::Date,
            Self::Timestamp(_) => Family::Timestamp,
            Self::TimestampTz(_) => Family::TimestampTz,
            Self::Hash(kind, _) => Family::Hashed(*kind),
        })
    }

    /// Text that Postgres reads as this value under any settings. `None` for NULL, and for a hash.
    pub fn to_text(&self) -> Option<String> {
        Some(match self {
            Self::Null | Self::Hash(..) => return None,
            Self::Integer(value) => value.to_string(),
            Self::Text(text) => text.to_string(),
            Self::Uuid(value) => value.to_string(),
            Self::Numeric(value) => value.to_text(),
            Self::Date(days) => datetime::date_text(*days),
            Self::Timestamp(micros) => datetime::timestamp_text(*micros, ""),
            Self::TimestampTz(micros) => datetime::timestamp_text(*micros, "+00"),
        })
    }

    pub fn into_owned(self) -> Key<'static> {
        match self {
            Self::Null => Key::Null,
            Self::Integer(value) => Key::Integer(value),
            Self::Text(text) => Key::Text(text.into_owned().into()),
            Self::Uuid(value) => Key::Uuid(value),
            Self::Numeric(value) => Key::Numeric(value),
            Self::Date(days) => Key::Date(days),
            Self::Timestamp(micros) => Key::Timestamp(micros),
            Self::TimestampTz(micros) => Key::TimestampTz(micros),
            Self::Hash(kind, hash) => Key::Hash(kind, hash),
        }
    }

    fn unchanged_in(&self, kind: KeyType) -> Option<Self> {
        self.family().is_none_or(|family| family == kind.family()).then(|| self.clone())
    }
}

fn integer(value: i64, kind: KeyType) -> Option<Key<'static>> {
    let fits = match kind {
        KeyType::Int2 => i16::try_from(value).is_ok(),
        KeyType::Int4 => i32::try_from(value).is_ok(),
        _ => true,
    };
    fits.then_some(Key::Integer(value))
}

fn fit_varchar(text: Cow<'_, str>, max_chars: usize) -> Option<Cow<'_, str>> {
    let Some((end, _)) = text.char_indices().nth(max_chars) else { return Some(text) };
    text[end..].bytes().all(|byte| byte == b' ').then(|| text[..end].to_owned().into())
}

/// Postgres allows a hyphen after any four digits, and no `urn:` prefix, so the uuid crate's grammar will not do.
fn parse_uuid(text: &str) -> Option<Uuid> {
    let mut rest = match text.strip_prefix('{') {
        Some(braced) => braced.strip_suffix('}')?,
        None => text,
    };
    let mut value = 0u128;
    for group in 0..8 {
        if group > 0 {
            rest = rest.strip_prefix('-').unwrap_or(rest);
        }
        let (digits, after) = rest.split_at_checked(4)?;
        for digit in digits.chars() {
            value = value << 4 | u128::from(digit.to_digit(16)?);
        }
        rest = after;
    }
    rest.is_empty().then(|| Uuid::from_u128(value))
}

/// A list of keys, each with a value for every key column.
pub type Keys = Vec<Vec<Key<'static>>>;

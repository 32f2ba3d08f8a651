//! The types that a distribution key may have.
//!
//! Invariant: equal values of two types in one family hash alike, so their tables can be colocated.

use super::hashed::HashedType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum KeyType {
    Int2,
    Int4,
    Int8,
    Text,
    Varchar,
    Uuid,
    Numeric,
    Date,
    Timestamp,
    TimestampTz,
    Hashed(HashedType),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Family {
    Integer,
    Text,
    Uuid,
    Numeric,
    Date,
    Timestamp,
    TimestampTz,
    Hashed(HashedType),
}

impl KeyType {
    const ALL: [Self; 10] = [
        Self::Int2,
        Self::Int4,
        Self::Int8,
        Self::Text,
        Self::Varchar,
        Self::Uuid,
        Self::Numeric,
        Self::Date,
        Self::Timestamp,
        Self::TimestampTz,
    ];

    /// Never a [`HashedType`], and neither is the result of [`Self::from_name`].
    pub fn from_oid(oid: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.oid() == oid)
    }

    /// `name` is a `pg_type.typname`.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    pub fn oid(self) -> u32 {
        self.facts().0
    }

    /// The type in which a shard tells the proxy a key: see [`super::key_sql`].
    pub fn name(self) -> &'static str {
        self.facts().1
    }

    pub fn family(self) -> Family {
        self.facts().2
    }

    pub fn is_hashed(self) -> bool {
        matches!(self, Self::Hashed(_))
    }

    fn facts(self) -> (u32, &'static str, Family) {
        match self {
            Self::Int2 => (21, "int2", Family::Integer),
            Self::Int4 => (23, "int4", Family::Integer),
            Self::Int8 => (20, "int8", Family::Integer),
            Self::Text => (25, "text", Family::Text),
            Self::Varchar => (1043, "varchar", Family::Text),
            Self::Uuid => (2950, "uuid", Family::Uuid),
            Self::Numeric => (1700, "numeric", Family::Numeric),
            Self::Date => (1082, "date", Family::Date),
            Self::Timestamp => (1114, "timestamp", Family::Timestamp),
            Self::TimestampTz => (1184, "timestamptz", Family::TimestampTz),
            Self::Hashed(kind) => (kind.oid(), "int8", Family::Hashed(kind)),
        }
    }
}

impl Family {
    /// The type that holds every value of the family.
    pub fn widest(self) -> KeyType {
        match self {
            Self::Integer => KeyType::Int8,
            Self::Text => KeyType::Text,
            Self::Uuid => KeyType::Uuid,
            Self::Numeric => KeyType::Numeric,
            Self::Date => KeyType::Date,
            Self::Timestamp => KeyType::Timestamp,
            Self::TimestampTz => KeyType::TimestampTz,
            Self::Hashed(kind) => KeyType::Hashed(kind),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Integer => "integer",
            Self::Text => "text",
            Self::Uuid => "uuid",
            Self::Numeric => "numeric",
            Self::Date => "date",
            Self::Timestamp => "timestamp",
            Self::TimestampTz => "timestamptz",
            Self::Hashed(kind) => kind.name(),
        }
    }
}

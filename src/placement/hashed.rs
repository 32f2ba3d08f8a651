//! The key types of which the proxy keeps only a value's hash. They can be placed by hash, and not by range.
//!
//! Invariant: values that are equal have the same hash, here and in [`HashedType::hash_sql`]. It is the hash of
//! `PARTITION BY HASH`, except that an enum hashes as its label, since its OIDs differ between shards.

use super::lookup3::{PARTITION_SEED, hash_integer, lookup3};

/// A number is the type's OID on the home shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum HashedType {
    Boolean,
    Bytea,
    /// `char(n)`.
    Char,
    Enum(u32),
    Citext(u32),
    /// Only a shard can hash it.
    Other(u32),
}

impl HashedType {
    pub fn built_in(oid: u32) -> Option<Self> {
        [Self::Boolean, Self::Bytea, Self::Char].into_iter().find(|kind| kind.oid() == oid)
    }

    pub fn oid(self) -> u32 {
        match self {
            Self::Boolean => 16,
            Self::Bytea => 17,
            Self::Char => 1042,
            Self::Enum(oid) | Self::Citext(oid) | Self::Other(oid) => oid,
        }
    }

    /// The family's name in the map.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Boolean => "boolean",
            Self::Bytea => "bytea",
            Self::Char => "char",
            Self::Enum(_) => "enum",
            Self::Citext(_) => "citext",
            Self::Other(_) => "other",
        }
    }

    pub(super) fn hash_text(self, text: &str) -> Option<u64> {
        match (self, text.strip_prefix("\\x")) {
            (Self::Boolean, _) => match text.to_ascii_lowercase().as_str() {
                "t" | "true" => self.hash_binary(&[1]),
                "f" | "false" => self.hash_binary(&[0]),
                _ => None,
            },
            (Self::Bytea, Some(digits)) => {
                let digit = |byte: u8| char::from(byte).to_digit(16);
                let runs = digits.split([' ', '\n', '\t', '\r']).map(|run| run.as_bytes().as_chunks());
                let runs = runs.map(|(pairs, rest)| rest.is_empty().then_some(pairs)).collect::<Option<Vec<_>>>()?;
                let bytes =
                    runs.into_iter().flatten().map(|&[high, low]| Some((digit(high)? << 4 | digit(low)?) as u8));
                self.hash_binary(&bytes.collect::<Option<Vec<_>>>()?)
            }
            (Self::Bytea, None) => self.hash_binary(&unescape_bytes(text.as_bytes())?),
            _ => self.hash_binary(text.as_bytes()),
        }
    }

    pub(super) fn hash_binary(self, raw: &[u8]) -> Option<u64> {
        match self {
            Self::Boolean => (raw.len() == 1).then(|| hash_integer((raw[0] != 0).into())),
            Self::Bytea | Self::Enum(_) => Some(lookup3(raw)),
            Self::Char => Some(lookup3(&raw[..raw.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1)])),
            // The database's locale decides the lower case of all else. In Turkish, that of `I` is not `i`.
            Self::Citext(_) => (raw.is_ascii() && !raw.contains(&b'I')).then(|| lookup3(&raw.to_ascii_lowercase())),
            Self::Other(_) => None,
        }
    }

    /// An `int8` expression, which is NULL for a NULL operand.
    pub(super) fn hash_sql(self, operand: &str) -> String {
        let of_text = |text| format!("pg_catalog.hashtextextended({text} COLLATE pg_catalog.\"C\", {PARTITION_SEED})");
        let hash = match self {
            // A cast to text could be a user's function.
            Self::Enum(_) => of_text(format!("pg_catalog.concat({operand})")),
            Self::Citext(_) => {
                of_text(format!("pg_catalog.lower(({operand})::pg_catalog.text COLLATE pg_catalog.\"default\")"))
            }
            // A row of one field hashes as that field.
            _ => format!("pg_catalog.hash_record_extended(ROW({operand}), {PARTITION_SEED})"),
        };
        // Unlike IS NULL, this tells a composite from one whose fields are all NULL.
        format!("CASE WHEN pg_catalog.num_nulls({operand}) OPERATOR(pg_catalog.=) 0 THEN {hash} END")
    }
}

/// Reads `bytea`'s escape format.
fn unescape_bytes(mut text: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(text.len());
    loop {
        let (byte, rest) = match text {
            [] => return Some(bytes),
            [b'\\', b'\\', rest @ ..] => (b'\\', rest),
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', rest @ ..] => {
                ((high & 7) << 6 | (middle & 7) << 3 | low & 7, rest)
            }
            [b'\\', ..] => return None,
            [byte, rest @ ..] => (*byte, rest),
        };
        bytes.push(byte);
        text = rest;
    }
}

//! What is known of a value without running the code: above all, which key it carries.

use crate::catalog::{Table, TableColumn};
use crate::placement::{Family, KeyType};
use crate::sql::tree::{Cast, ConstantValue};
use crate::wire::Oid;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Traced {
    Unknown,
    Null,
    Key(TracedKey),
    /// The value of `TG_OP` or the like.
    Word(String),
    Truth(bool),
    Row(Vec<(String, Traced)>),
}

/// A value that equals its origin.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct TracedKey {
    pub origin: KeyOrigin,
    /// `None` for a column of another type, and for a constant that has no type yet.
    pub family: Option<Family>,
    /// A type modifier that is known to leave the value as it is.
    pub typmod: i32,
    /// The value may be NULL although its origin is not.
    pub may_be_null: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum KeyOrigin {
    /// A column of a row that is on the shard that runs the code.
    Column { table: Oid, index: usize, row: RowImage },
    /// A constant or a parameter of the client's statement.
    Given { value: ConstantValue, casts: Vec<KeyType> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RowImage {
    /// A stored row: `OLD`, or the row of a policy.
    Old,
    /// `NEW` in a `BEFORE` trigger, whose foreign keys may not hold.
    Proposed,
    /// `NEW` in an `AFTER` trigger.
    New,
    /// Any of these, and not always the same for two columns.
    Mixed,
}

/// The declared type of a variable.
#[derive(Clone, Copy)]
pub(super) enum Declared<'a> {
    /// A record or a polymorphic parameter, which takes any value as it is.
    Any,
    Key(KeyType, i32),
    Row(&'a Table),
    Other,
}

impl<'a> Declared<'a> {
    pub fn of_column(column: &TableColumn) -> Self {
        column.key_type().map_or(Self::Other, |kind| Self::Key(kind, column.base_typmod))
    }

    pub fn of_cast(cast: &Cast) -> Self {
        let is_built_in = cast.name.schema.as_deref().is_none_or(|schema| schema == "pg_catalog");
        let kind = KeyType::from_name(&cast.name.name).filter(|_| is_built_in && !cast.has_modifier && !cast.array);
        kind.map_or(Self::Other, |kind| Self::Key(kind, -1))
    }
}

impl Traced {
    pub fn row_of(table: &Table, row: RowImage) -> Self {
        let field = |(index, column): (usize, &TableColumn)| {
            let is_computed_later = column.generated && row == RowImage::Proposed;
            (column.name.clone(), if is_computed_later { Self::Unknown } else { Self::column(table, index, row) })
        };
        Self::Row(table.columns.iter().enumerate().map(field).collect())
    }

    pub fn column(table: &Table, index: usize, row: RowImage) -> Self {
        let column = &table.columns[index];
        Self::Key(TracedKey {
            origin: KeyOrigin::Column { table: table.oid, index, row },
            family: column.key_type().map(KeyType::family),
            typmod: column.base_typmod,
            may_be_null: false,
        })
    }

    pub fn field(&self, name: &str) -> Self {
        match self {
            Self::Null => Self::Null,
            Self::Row(fields) => fields.iter().find(|(own, _)| own == name).map_or(Self::Unknown, |it| it.1.clone()),
            _ => Self::Unknown,
        }
    }

    /// What holds of a value that is either of the two.
    pub fn join(&self, other: &Self) -> Self {
        match (self, other) {
            _ if self == other => self.clone(),
            (Self::Key(key), Self::Null) | (Self::Null, Self::Key(key)) => {
                Self::Key(TracedKey { may_be_null: true, ..key.clone() })
            }
            (Self::Row(fields), Self::Null) | (Self::Null, Self::Row(fields)) => {
                Self::Row(fields.iter().map(|(name, value)| (name.clone(), value.join(&Self::Null))).collect())
            }
            (Self::Row(own), Self::Row(theirs)) if own.iter().map(|it| &it.0).eq(theirs.iter().map(|it| &it.0)) => {
                Self::Row(own.iter().zip(theirs).map(|((name, a), (_, b))| (name.clone(), a.join(b))).collect())
            }
            (Self::Key(a), Self::Key(b)) => a.join(b).map_or(Self::Unknown, Self::Key),
            _ => Self::Unknown,
        }
    }

    pub fn coalesce(self, other: Self) -> Self {
        match (self, other) {
            (Self::Null, value) | (value, Self::Null) => value,
            (first, second) => first.join(&second),
        }
    }

    /// The value after it is assigned or cast to the type.
    pub fn converted(self, to: Declared) -> Self {
        match (self, to) {
            (value @ Self::Null, _) | (value, Declared::Any) => value,
            (value @ Self::Word(_), Declared::Key(KeyType::Text, _)) => value,
            (Self::Key(key), Declared::Key(kind, typmod)) => {
                key.converted(kind, typmod).map_or(Self::Unknown, Self::Key)
            }
            (Self::Row(fields), Declared::Row(table)) => {
                let field = |((_, value), column): ((String, Self), &TableColumn)| {
                    // A column of a type that is no key type is only ever compared with itself.
                    let is_itself = matches!(&value, Self::Key(TracedKey { origin: KeyOrigin::Column { table: own, index, .. }, .. })
                        if *own == table.oid && table.columns[*index].number == column.number);
                    (column.name.clone(), if is_itself { value } else { value.converted(Declared::of_column(column)) })
                };
                let is_whole = fields.len() == table.columns.len();
                if is_whole {
                    Self::Row(fields.into_iter().zip(&table.columns).map(field).collect())
                } else {
                    Self::Unknown
                }
            }
            _ => Self::Unknown,
        }
    }
}

impl TracedKey {
    fn join(&self, other: &Self) -> Option<Self> {
        let origin = match (&self.origin, &other.origin) {
            (a, b) if a == b => a.clone(),
            (&KeyOrigin::Column { table, index, .. }, &KeyOrigin::Column { table: same, index: also, .. })
                if (table, index) == (same, also) =>
            {
                KeyOrigin::Column { table, index, row: RowImage::Mixed }
            }
            _ => return None,
        };
        Some(Self { origin, may_be_null: self.may_be_null || other.may_be_null, ..self.clone() })
    }

    fn converted(mut self, kind: KeyType, typmod: i32) -> Option<Self> {
        if let (KeyOrigin::Given { casts, .. }, None) = (&mut self.origin, self.family) {
            casts.push(kind);
            self.family = Some(kind.family());
        }
        (self.family == Some(kind.family()) && [-1, self.typmod].contains(&typmod)).then_some(self)
    }
}

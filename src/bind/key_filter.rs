//! What a statement's conditions say about a table's distribution key. The values stay in the text and the parameters,
//! so a filter holds for every statement of one shape. `plan` evaluates it for each execution.

use std::sync::Arc;

use crate::catalog::{Distribution, GlobalIndex};
use crate::placement::{KeyType, MAX_KEY_COLUMNS};
use crate::sql::Tokens;
use crate::sql::tree::{Comparison, Constant, ConstantValue, Constants, Span};
use crate::wire::Oid;

/// The keys that one use of a distributed table is limited to.
#[derive(Clone, Debug)]
pub struct KeyFilter {
    pub distribution: Arc<Distribution>,
    /// For each key column, the lists that its value is known to be in. No list means any value.
    pub columns: Vec<Vec<KeyList>>,
    /// For each column of a key that is placed by range.
    pub limits: Vec<Vec<RangeLimit>>,
    /// The filters of the relations that this one is colocated with, which limit its shards too.
    pub parents: Vec<KeyFilter>,
    /// A global index that can tell which shards hold the rows.
    pub lookup: Option<IndexLookup>,
}

#[derive(Clone, Debug)]
pub struct KeyList {
    pub terms: Arc<[Term]>,
    /// The values are assigned to the column, and not compared with it. So they are rounded to its type, and NULL
    /// counts.
    pub stored: bool,
}

#[derive(Clone, Debug)]
pub struct Term {
    pub value: TermValue,
    pub casts: Vec<KeyType>,
    pub array: bool,
}

#[derive(Clone, Debug)]
pub enum TermValue {
    InStatement(ConstantValue),
    /// A long list in the statement, which is read from the tokens for each execution to save memory.
    List(Box<Constants>),
    /// A number in a view's definition, and whether it is negative.
    Number(String, bool),
    String(String),
    /// The value of the custom setting of this name.
    Setting(String),
    /// The values that a table's policies for one command allow. Which of them bind the role is not known here.
    Policies(Vec<PolicyKey>),
}

#[derive(Clone, Debug)]
pub struct PolicyKey {
    pub table: Oid,
    pub name: String,
    /// The value that the policy equates the column with.
    pub term: Option<Term>,
}

impl Term {
    /// For a constant in a view's definition, `foreign` has the definition's tokens.
    pub fn new(constant: &Constant, array: bool, foreign: Option<Tokens>) -> Option<Self> {
        let cast = |cast: &crate::sql::tree::Cast| {
            let own = cast.name.schema.as_deref().is_none_or(|schema| schema == "pg_catalog");
            KeyType::from_name(&cast.name.name).filter(|_| own && !cast.has_modifier && cast.array == array)
        };
        let value = match (&constant.value, foreign) {
            (&ConstantValue::Number { token, negative }, Some(tokens)) => {
                TermValue::Number(tokens.token(token).into(), negative)
            }
            (&ConstantValue::String { token }, Some(tokens)) => TermValue::String(tokens.string(token)?.into()),
            (value, _) => TermValue::InStatement(value.clone()),
        };
        Some(Self { value, casts: constant.casts.iter().map(cast).collect::<Option<_>>()?, array })
    }

    /// `None` unless every element is a constant of a key type. `is_foreign` means that `tokens` is a view's
    /// definition.
    pub fn list(tokens: Tokens, list: &Constants, is_foreign: bool) -> Option<Vec<Self>> {
        let mut terms = tokens.constants(list).map(|each| Self::new(&each?, false, is_foreign.then_some(tokens)));
        if is_foreign || list.span.len() <= Constants::LONG {
            return terms.collect();
        }
        let whole = Self { value: TermValue::List(Box::new(list.clone())), ..Self::null() };
        terms.all(|term| term.is_some()).then(|| vec![whole])
    }

    pub fn null() -> Self {
        Self { value: TermValue::InStatement(ConstantValue::Null), casts: Vec::new(), array: false }
    }
}

impl KeyList {
    pub fn is_single(&self) -> bool {
        matches!(&self.terms[..], [term] if !term.array && !matches!(term.value, TermValue::List(_) | TermValue::Setting(_) | TermValue::Policies(_)))
    }
}

impl KeyFilter {
    pub fn unlimited(distribution: &Arc<Distribution>) -> Self {
        let (columns, limits) = (vec![Vec::new(); distribution.key.len()], vec![Vec::new(); distribution.key.len()]);
        Self { distribution: distribution.clone(), columns, limits, parents: Vec::new(), lookup: None }
    }

    /// Whether every key column is limited to a list of values.
    pub fn has_keys(&self) -> bool {
        self.columns.iter().all(|lists| !lists.is_empty())
    }

    /// This filter, and those of the colocated relations.
    pub fn all(&self) -> impl Iterator<Item = &KeyFilter> {
        [self].into_iter().chain(&self.parents)
    }
}

/// A condition that compares a column with a value that is the same for all rows.
#[derive(Clone, Debug)]
pub struct RangeLimit {
    pub comparison: Comparison,
    pub term: Option<Term>,
    /// The value's place in the statement, if any shard can evaluate it.
    pub span: Option<Span>,
}

#[derive(Clone, Debug)]
pub struct IndexLookup {
    pub index: Arc<GlobalIndex>,
    /// The lists of values for the index's leading columns.
    pub columns: Vec<Vec<KeyList>>,
    /// The index belongs to a table that the filtered table references.
    pub is_indirect: bool,
}

impl IndexLookup {
    /// `None` unless the lists cover every column that the index table is hashed by or, if it is sharded by range, the
    /// first.
    pub fn new(index: &Arc<GlobalIndex>, lists: impl Iterator<Item = Vec<KeyList>>) -> Option<Self> {
        let is_comparable = |field: usize| {
            index.index_table.columns[field].key_type().is_some() && index.local_index.keys[field].hashable
        };
        let usable = lists.enumerate().take_while(|(field, lists)| !lists.is_empty() && is_comparable(*field));
        let columns = Vec::from_iter(usable.map(|(_, lists)| lists).take(MAX_KEY_COLUMNS));
        let distribution = index.distribution();
        let needed = if distribution.group.order.is_some() { &distribution.key[..1] } else { &distribution.key };
        (index.ready && needed.iter().all(|key| key.index < columns.len())).then(|| Self {
            index: index.clone(),
            columns,
            is_indirect: false,
        })
    }

    /// Whether one value for each column matches at most one row, even in mid-transaction.
    pub fn is_unique(&self) -> bool {
        self.index.unique
            && !self.index.local_index.deferrable
            && self.columns.len() == self.index.local_index.keys.len()
    }

    pub fn indirect(self) -> Self {
        Self { is_indirect: true, ..self }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        let (own, theirs) = (self.columns.iter().flatten(), other.columns.iter().flatten());
        (self.index.id, self.is_indirect) == (other.index.id, other.is_indirect)
            && own.map(|list| Arc::as_ptr(&list.terms)).eq(theirs.map(|list| Arc::as_ptr(&list.terms)))
    }
}

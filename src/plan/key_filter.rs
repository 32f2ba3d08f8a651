//! Turns the keys that a statement names into shards. When a value is in any doubt, every shard is meant.

use std::borrow::Cow;
use std::sync::Arc;

use super::index_lookup::{IndexLookup, Pruning};
use super::prune::RangeLimit;
use crate::catalog::{Distribution, KeyColumn, Rule};
use crate::placement::{Family, Key, KeyType, ShardSet, TimeSettings};
use crate::sql::Tokens;
use crate::sql::tree::{Constant, ConstantValue, Constants};
use crate::value::array_elements;
use crate::wire::{Arguments, Oid};

/// Lists on several key columns multiply. Past this, asking every shard is cheaper than working it out.
const MOST_COMBINATIONS: usize = 4096;
/// Likewise for the values of one column, where they must all be held at once.
const MOST_VALUES: usize = 50_000;

/// The values of one execution.
#[derive(Clone, Copy)]
pub struct QueryValues<'a> {
    pub tokens: Tokens<'a>,
    pub arguments: &'a Arguments,
    pub types: &'a [Oid],
    pub time: &'a TimeSettings,
    pub pruning: &'a Pruning,
}

/// The keys that one use of a distributed table is limited to.
#[derive(Clone, Debug)]
pub struct KeyFilter {
    pub distribution: Arc<Distribution>,
    /// For each key column, the lists that its value is known to be in. No list means any value.
    pub(super) columns: Vec<Vec<KeyList>>,
    /// For each column of a key that is placed by range.
    pub(super) limits: Vec<Vec<RangeLimit>>,
    /// Of the tables whose rows these rows lie beside.
    pub(super) parents: Vec<KeyFilter>,
    /// A global index that tells where the rows are.
    pub(super) lookup: Option<IndexLookup>,
}

#[derive(Clone, Debug)]
pub(super) struct KeyList {
    pub terms: Arc<[Term]>,
    /// The values are assigned to the column, and not compared with it.
    pub stored: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Term {
    value: TermValue,
    casts: Vec<KeyType>,
    array: bool,
}

#[derive(Clone, Debug)]
enum TermValue {
    InStatement(ConstantValue),
    /// A long list in the statement, which is read anew each time.
    List(Box<Constants>),
    /// From a view's definition.
    Number(String, bool),
    String(String),
}

impl Term {
    /// `foreign` holds the tokens of a constant that is not in the statement itself.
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

    /// `None` unless all of the list can be terms.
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

    /// Gives each of its values, before any conversion to the column's type.
    pub fn each(&self, column: KeyType, inputs: QueryValues, visit: &mut dyn FnMut(Key) -> Option<()>) -> Option<()> {
        if let TermValue::List(list) = &self.value {
            let mut constants = inputs.tokens.constants(list);
            return constants.try_for_each(|each| Self::new(&each?, false, None)?.each(column, inputs, visit));
        }
        let untyped = self.casts.first().copied().unwrap_or(column);
        let mut cast = |key: Key| visit(self.casts.iter().try_fold(key, |key, &kind| key.cast(kind))?);
        let (raw, kind, binary) = match &self.value {
            TermValue::List(_) => return None,
            TermValue::InStatement(ConstantValue::Null) => return cast(Key::Null),
            TermValue::Number(text, negative) => return cast(Key::from_number(text, *negative)?),
            &TermValue::InStatement(ConstantValue::Number { token, negative }) => {
                return cast(Key::from_number(inputs.tokens.token(token), negative)?);
            }
            TermValue::String(text) => (Cow::Borrowed(text.as_bytes()), untyped, false),
            &TermValue::InStatement(ConstantValue::String { token }) => match inputs.tokens.string(token)? {
                Cow::Borrowed(text) => (Cow::Borrowed(text.as_bytes()), untyped, false),
                Cow::Owned(text) => (Cow::Owned(text.into_bytes()), untyped, false),
            },
            &TermValue::InStatement(ConstantValue::Parameter(index)) => {
                let Some(raw) = inputs.arguments.values.get(index)? else { return cast(Key::Null) };
                let oid = *inputs.types.get(index)?;
                let kind = KeyType::from_oid(if self.array { element_type(oid)? } else { oid })?;
                (Cow::Borrowed(&raw[..]), kind, inputs.arguments.formats.is_binary(index))
            }
        };
        if !self.array {
            return cast(read_key(kind, &raw, binary, inputs.time)?);
        }
        array_elements(&raw, binary)?.iter().try_for_each(|element| match element {
            Some(raw) => cast(read_key(kind, raw, binary, inputs.time)?),
            None => cast(Key::Null),
        })
    }
}

pub fn read_key<'a>(kind: KeyType, raw: &'a [u8], binary: bool, time: &TimeSettings) -> Option<Key<'a>> {
    if binary { Key::from_binary(kind, raw) } else { Key::from_text(kind, str::from_utf8(raw).ok()?.into(), time) }
}

fn element_type(array: Oid) -> Option<Oid> {
    match tokio_postgres::types::Type::from_oid(array)?.kind() {
        tokio_postgres::types::Kind::Array(element) => Some(element.oid()),
        _ => None,
    }
}

impl KeyList {
    pub fn is_single(&self) -> bool {
        matches!(&self.terms[..], [term] if !term.array && !matches!(term.value, TermValue::List(_)))
    }

    /// Gives each key that a row can have, until `visit` gives up.
    fn each(
        &self,
        kind: KeyType,
        typmod: i32,
        inputs: QueryValues,
        visit: &mut dyn FnMut(Key) -> Option<()>,
    ) -> Option<()> {
        let wide = if kind.family() == Family::Integer && !self.stored { KeyType::Int8 } else { kind };
        self.terms.iter().try_for_each(|term| {
            term.each(wide, inputs, &mut |key| match if self.stored {
                key.with_typmod(kind, typmod)?
            } else {
                key.for_equality(kind)?
            } {
                Key::Null if !self.stored => Some(()),
                key => visit(key),
            })
        })
    }
}

/// The shortest of the lists that can be evaluated.
pub(super) fn values_of(
    lists: &[KeyList],
    kind: KeyType,
    typmod: i32,
    inputs: QueryValues,
) -> Option<Vec<Key<'static>>> {
    let of_list = |list: &KeyList| {
        let mut keys = Vec::new();
        list.each(kind, typmod, inputs, &mut |key| {
            if keys.last() != Some(&key) {
                keys.push(key.into_owned());
            }
            (keys.len() <= MOST_VALUES).then_some(())
        })?;
        Some(keys)
    };
    lists.iter().filter_map(of_list).min_by_key(Vec::len)
}

/// Each choice of one value from every column.
pub(super) fn combinations(columns: impl Iterator<Item = Option<Vec<Key<'static>>>>) -> Option<Vec<Vec<Key<'static>>>> {
    let mut combinations = vec![Vec::new()];
    for keys in columns {
        let keys =
            keys.filter(|keys| combinations.len() == 1 || keys.len() * combinations.len() <= MOST_COMBINATIONS)?;
        let longer = |start: &Vec<Key<'static>>| {
            Vec::from_iter(keys.iter().map(|key| [&start[..], std::slice::from_ref(key)].concat()))
        };
        combinations = combinations.iter().flat_map(longer).collect();
    }
    Some(combinations)
}

impl KeyFilter {
    pub fn unlimited(distribution: &Arc<Distribution>) -> Self {
        let (columns, limits) = (vec![Vec::new(); distribution.key.len()], vec![Vec::new(); distribution.key.len()]);
        Self { distribution: distribution.clone(), columns, limits, parents: Vec::new(), lookup: None }
    }

    /// Its own key is limited to lists of values.
    pub fn has_keys(&self) -> bool {
        self.columns.iter().all(|lists| !lists.is_empty())
    }

    /// This one, and those of the tables that its rows lie beside.
    pub(super) fn all(&self) -> impl Iterator<Item = &KeyFilter> {
        [self].into_iter().chain(&self.parents)
    }

    /// Empty when no row can match.
    pub fn shards(&self, inputs: QueryValues) -> ShardSet {
        let mut shards = self.by_key(inputs).unwrap_or_else(|| self.distribution.shards.clone());
        if shards.len() > 1 {
            let found = self.all().filter_map(|key_filter| inputs.pruning.shards(key_filter.lookup.as_ref()?, inputs));
            for others in self.parents.iter().filter_map(|key_filter| key_filter.by_key(inputs)).chain(found) {
                shards = shards.iter().filter(|&shard| others.contains(shard)).collect();
            }
        }
        shards
    }

    fn by_key(&self, inputs: QueryValues) -> Option<ShardSet> {
        let distribution = &*self.distribution;
        let is_whole = self.has_keys() && distribution.is_computable();
        match (&distribution.rule, &self.columns[..], &distribution.key[..]) {
            (Rule::Child { .. }, ..) => None,
            (Rule::Hash, [lists], [column]) => {
                lists.iter().filter_map(|list| self.of_list(list, column, inputs)).min_by_key(ShardSet::len)
            }
            (Rule::Hash, ..) => self.of_combinations(inputs),
            (Rule::Range(_), ..) => {
                let exact = self.of_combinations(inputs).filter(|_| is_whole && inputs.pruning.ranges.is_none());
                exact.or_else(|| Some(self.ranges(inputs).into_iter().map(|range| distribution.owner(range)).collect()))
            }
        }
    }

    fn of_list(&self, list: &KeyList, column: &KeyColumn, inputs: QueryValues) -> Option<ShardSet> {
        let mut shards = ShardSet::default();
        let mut add = |key: Key| {
            self.distribution.shard_of(&[key]).into_iter().for_each(|shard| shards.insert(shard));
            // A list that has reached every shard narrows nothing.
            (shards != self.distribution.shards).then_some(())
        };
        list.each(column.kind, column.typmod, inputs, &mut add).map(|()| shards)
    }

    fn keys(&self, inputs: QueryValues) -> Option<Vec<Vec<Key<'static>>>> {
        let columns = self.distribution.key.iter().zip(&self.columns);
        combinations(columns.map(|(column, lists)| values_of(lists, column.kind, column.typmod, inputs)))
    }

    fn of_combinations(&self, inputs: QueryValues) -> Option<ShardSet> {
        self.keys(inputs)?.iter().map(|key| self.distribution.shard_of(key)).collect()
    }

    /// The parts that its rows can be in. `None` if that is not known.
    pub(super) fn parts(&self, inputs: QueryValues) -> Option<Vec<usize>> {
        let exact = || self.keys(inputs)?.iter().map(|key| self.distribution.shard_range_of(key)).collect();
        match self.distribution.rule {
            Rule::Child { .. } => self.parents.iter().find_map(|key_filter| key_filter.parts(inputs)),
            Rule::Hash => exact(),
            Rule::Range(_) => exact().or_else(|| Some(self.ranges(inputs))),
        }
    }

    /// As many first columns of a key as are each limited to one value.
    pub(super) fn key_start(&self, inputs: QueryValues) -> Vec<String> {
        let columns = self.distribution.key.iter().zip(&self.columns);
        let values = columns.map_while(|(column, lists)| values_of(lists, column.kind, column.typmod, inputs));
        values.map_while(|values| if let [only] = &values[..] { only.to_text() } else { None }).collect()
    }
}

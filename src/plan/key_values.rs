//! Evaluates the constants and parameters of key filters for one execution. `None` means that a value is in doubt.

use std::borrow::Cow;

use super::pruning::Pruning;
use crate::bind::{IndexLookup, KeyList, PolicyKey, Term, TermValue};
use crate::placement::{Family, Key, KeyType, Keys, TimeSettings};
use crate::sql::Tokens;
use crate::sql::tree::ConstantValue;
use crate::value::array_elements;
use crate::wire::oid::element_type;
use crate::wire::{Arguments, Oid};

/// Lists on several key columns multiply. Past this many combinations, reading every shard is cheaper than pruning.
const MOST_COMBINATIONS: usize = 4096;

/// The most values of one column that are held in memory at once. With more, no shard is pruned.
const MOST_VALUES: usize = 50_000;

/// Past this many keys, reading every shard is as cheap as an index lookup.
const MOST_KEYS: usize = 10_000;

/// The values of one execution.
#[derive(Clone, Copy)]
pub struct QueryValues<'a> {
    pub tokens: Tokens<'a>,
    pub arguments: &'a Arguments,
    pub types: &'a [Oid],
    pub time: &'a TimeSettings,
    pub pruning: &'a Pruning,
}

/// Visits each value of the term, before any conversion to the column's type.
pub(super) fn each_value(
    term: &Term,
    column: KeyType,
    inputs: QueryValues,
    visit: &mut dyn FnMut(Key) -> Option<()>,
) -> Option<()> {
    if let TermValue::List(list) = &term.value {
        let mut constants = inputs.tokens.constants(list);
        return constants.try_for_each(|each| each_value(&Term::new(&each?, false, None)?, column, inputs, visit));
    }
    let untyped = term.casts.first().copied().unwrap_or(column);
    let mut cast = |key: Key| visit(term.casts.iter().try_fold(key, |key, &kind| key.cast(kind))?);
    let (raw, kind, binary) = match &term.value {
        TermValue::List(_) => return None,
        TermValue::Policies(all) => {
            return allowed_terms(all, inputs)?
                .into_iter()
                .try_for_each(|term| each_value(term, column, inputs, visit));
        }
        TermValue::Setting(name) => {
            // `nullif` may stand around the setting, and make NULL of an empty value.
            let value = inputs.pruning.settings.as_ref()?.custom(name).filter(|value| !value.is_empty())?;
            (Cow::Borrowed(value.as_bytes()), untyped, false)
        }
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
            let oid = if term.array { element_type(oid)? } else { oid };
            let kind = if oid == column.oid() { column } else { KeyType::from_oid(oid)? };
            (Cow::Borrowed(&raw[..]), kind, inputs.arguments.formats.is_binary(index))
        }
    };
    if !term.array {
        return cast(read_key(kind, &raw, binary, inputs.time)?);
    }
    array_elements(&raw, binary)?.iter().try_for_each(|element| match element {
        Some(raw) => cast(read_key(kind, raw, binary, inputs.time)?),
        None => cast(Key::Null),
    })
}

/// A row must pass each restrictive policy that binds the role, and one of the permissive ones.
fn allowed_terms<'a>(all: &'a [PolicyKey], inputs: QueryValues) -> Option<Vec<&'a Term>> {
    let active = inputs.pruning.policies.as_ref()?.0.get(&all.first()?.table)?;
    let terms = |is_permissive: bool| {
        all.iter().filter(move |key| active.get(&key.name) == Some(&is_permissive)).map(|key| key.term.as_ref())
    };
    let restricted = terms(false).flatten().next().map(|term| vec![term]);
    restricted.or_else(|| terms(true).collect()).filter(|terms| !terms.is_empty())
}

pub fn read_key<'a>(kind: KeyType, raw: &'a [u8], binary: bool, time: &TimeSettings) -> Option<Key<'a>> {
    if binary { Key::from_binary(kind, raw) } else { Key::from_text(kind, str::from_utf8(raw).ok()?.into(), time) }
}

/// Visits each value of the list as a key of the column's type, until `visit` returns `None`.
pub(super) fn each_key(
    list: &KeyList,
    kind: KeyType,
    typmod: i32,
    inputs: QueryValues,
    visit: &mut dyn FnMut(Key) -> Option<()>,
) -> Option<()> {
    let wide = if kind.family() == Family::Integer && !list.stored { KeyType::Int8 } else { kind };
    list.terms.iter().try_for_each(|term| {
        each_value(term, wide, inputs, &mut |key| match if list.stored {
            key.with_typmod(kind, typmod)?
        } else {
            key.for_equality(kind)?
        } {
            Key::Null if !list.stored => Some(()),
            key => visit(key),
        })
    })
}

/// The values of the shortest list that can be evaluated.
pub(super) fn values_of(
    lists: &[KeyList],
    kind: KeyType,
    typmod: i32,
    inputs: QueryValues,
) -> Option<Vec<Key<'static>>> {
    let of_list = |list: &KeyList| {
        let mut keys = Vec::new();
        each_key(list, kind, typmod, inputs, &mut |key| {
            if keys.last() != Some(&key) {
                keys.push(key.into_owned());
            }
            (keys.len() <= MOST_VALUES).then_some(())
        })?;
        Some(keys)
    };
    lists.iter().filter_map(of_list).min_by_key(Vec::len)
}

/// The Cartesian product of the columns' values.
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

/// The values to look up in the global index, unless they are unknown or too many.
pub(super) fn lookup_keys(lookup: &IndexLookup, inputs: QueryValues) -> Option<Keys> {
    let columns = lookup.columns.iter().zip(&lookup.index.index_table.columns);
    combinations(columns.map(|(lists, column)| values_of(lists, column.key_type()?, -1, inputs)))
        .filter(|keys| keys.len() <= MOST_KEYS)
}

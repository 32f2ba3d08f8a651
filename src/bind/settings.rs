//! Finds the conditions, policies and defaults that give a distribution key the value of a custom setting.

use super::defaults::needs_home_default;
use super::graph::{BlockId, SourceId};
use super::key_filter::{KeyList, PolicyKey, Term, TermValue};
use super::resolver::Resolver;
use crate::catalog::{Catalog, Policy};
use crate::placement::{Family, KeyType};
use crate::sql::tree::{Body, Cast, ColumnRef, ConstantValue, Expr, ExprKind, Insert, Name};
use crate::sql::{Tokens, lex, parse_expression};

/// `column = setting`.
pub(super) struct SettingEquality<'e> {
    pub column: &'e ColumnRef,
    term: Term,
    /// The column is cast to text.
    compares_text: bool,
}

impl<'e> SettingEquality<'e> {
    pub fn of(catalog: &Catalog, tokens: Tokens, condition: &'e Expr) -> Option<Self> {
        let with_sides = |own: &'e Expr, value: &Expr| {
            let (column, compares_text) = match (&own.kind, &own.operands[..]) {
                (ExprKind::Cast(cast), [column]) if key_type(cast)?.family() == Family::Text => (column, true),
                _ => (own, false),
            };
            Some(Self { column: column.as_column()?, term: setting_term(catalog, tokens, value)?, compares_text })
        };
        let (left, right) = condition.as_equality()?;
        with_sides(left, right).or_else(|| with_sides(right, left))
    }

    /// The value of a column of this family, in the rows that match.
    pub fn term(self, family: Family) -> Option<Term> {
        let is_text = self.term.casts.iter().all(|kind| kind.family() == Family::Text);
        match (self.compares_text, family) {
            (false, _) if is_text && family != Family::Text => None,
            (false, _) => Some(self.term),
            // Each value of these types reads back from its text.
            (true, Family::Text | Family::Integer | Family::Uuid) if is_text => {
                Some(Term { casts: Vec::new(), ..self.term })
            }
            (true, _) => None,
        }
    }
}

fn key_type(cast: &Cast) -> Option<KeyType> {
    let is_built_in = cast.name.schema.as_deref().is_none_or(|schema| schema == "pg_catalog");
    KeyType::from_name(&cast.name.name).filter(|_| is_built_in && !cast.has_modifier && !cast.array)
}

/// Reads `current_setting('a.b')`, inside any casts, `nullif` and scalar subqueries.
fn setting_term(catalog: &Catalog, tokens: Tokens, mut value: &Expr) -> Option<Term> {
    let mut casts = Vec::new();
    let text = |span| {
        let constant =
            tokens.constant(span).filter(|it| it.casts.iter().all(|cast| key_type(cast) == Some(KeyType::Text)));
        if let ConstantValue::String { token } = constant?.value { tokens.string(token) } else { None }
    };
    let is_built_in = |name: &Name| {
        name.schema.as_deref().is_none_or(|schema| schema == "pg_catalog") && catalog.functions(name).next().is_none()
    };
    loop {
        value = match (&value.kind, &value.operands[..]) {
            (ExprKind::Cast(cast), [operand]) => {
                casts.insert(0, key_type(cast)?);
                operand
            }
            (ExprKind::Subquery(query), _) => match &query.body {
                Body::Select(select) if query.span.end <= select.items_span.end && select.items.len() == 1 => {
                    select.items[0].expr()?
                }
                _ => return None,
            },
            (ExprKind::Call(call), [operand]) if call.name.name == "nullif" && is_built_in(&call.name) => {
                let &[first, second] = &call.args[..] else { return None };
                (first == operand.span && text(second)?.is_empty()).then_some(operand)?
            }
            (ExprKind::Call(call), []) if call.name.name == "current_setting" && is_built_in(&call.name) => {
                let name = text(*call.args.first()?).filter(|name| name.contains('.'))?.to_lowercase();
                return Some(Term { value: TermValue::Setting(name), casts, array: false });
            }
            _ => return None,
        };
    }
}

fn with_expression<T>(text: &str, read: impl FnOnce(Tokens, &Expr) -> Option<T>) -> Option<T> {
    let mut list = Vec::new();
    lex(Some(text).filter(|text| text.contains("current_setting"))?, &mut list);
    let tokens = Tokens { text, list: &list };
    read(tokens, &parse_expression(tokens).ok()?)
}

/// Limits a table's key by the policies that filter its rows for `command`, a value of `pg_policy.polcmd`.
pub(super) fn limit_by_policies(resolver: &mut Resolver, source: SourceId, command: char) {
    let table = resolver.graph.sources[source].table().filter(|table| table.row_security && !resolver.has_lent_rights);
    let (Some(table), catalog) = (table.cloned(), resolver.names.catalog) else { return };
    for (column, var) in table.key_columns().zip(resolver.graph.key_vars(source)) {
        let Some(family) = resolver.graph.vars[var].family else { continue };
        let term = |tokens: Tokens, condition: &Expr| {
            let all = condition.conjuncts().iter().filter_map(|each| SettingEquality::of(catalog, tokens, each));
            all.filter(|each| each.column.parts == [column.name.as_str()]).find_map(|each| each.term(family))
        };
        let key = |policy: &Policy| PolicyKey {
            table: table.oid,
            name: policy.name.clone(),
            term: policy.using.as_ref().and_then(|condition| with_expression(condition, term)),
        };
        let keys = Vec::from_iter(table.policies.iter().filter(|it| [command, '*'].contains(&it.command)).map(key));
        if keys.iter().any(|key| key.term.is_some()) {
            let term = Term { value: TermValue::Policies(keys), ..Term::null() };
            resolver.graph.vars[var].key_lists.push(KeyList { terms: [term].into(), stored: false });
        }
    }
}

pub(super) fn target_of(resolver: &Resolver, block: BlockId) -> Option<SourceId> {
    resolver.graph.blocks[block].sources.iter().copied().find(|&source| resolver.graph.sources[source].target)
}

/// Adds to the keys that the insert just bound stores: those that a default takes from a setting.
pub(super) fn add_default_keys(resolver: &mut Resolver, block: BlockId, insert: &Insert) {
    let table = target_of(resolver, block).and_then(|target| resolver.graph.sources[target].table());
    let Some(table) = table.filter(|table| table.distribution().is_some()).cloned() else { return };
    let catalog = resolver.names.catalog;
    let needs_plan = !resolver.graph.blocks[block].arbiters.is_empty()
        || table.key_columns().any(|column| column.generated)
        || table.columns.iter().any(|column| needs_home_default(catalog, column));
    if needs_plan || insert.assigns_parts || insert.columns.is_empty() {
        return;
    }
    let lists = resolver.graph.stored_keys.last_mut().into_iter().flat_map(|filter| &mut filter.columns);
    for (lists, column) in lists.zip(table.key_columns()) {
        let default = column.default.as_ref().filter(|_| !insert.columns.contains(&column.name));
        let term = default.and_then(|sql| with_expression(sql, |tokens, value| setting_term(catalog, tokens, value)));
        lists.extend(term.map(|term| KeyList { terms: [term].into(), stored: true }));
    }
}

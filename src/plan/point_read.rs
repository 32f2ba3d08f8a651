//! Finds the statements about one row, by a unique key. Postgres plans such reads alike for every value, so their literals
//! can become parameters, and shards need not parse and plan each one.

use crate::bind::BoundStatement;
use crate::catalog::{Table, Unique};
use crate::sql::Tokens;
use crate::sql::search::{first_parameter, literals};
use crate::sql::tree::{Body, ConstantValue, Expr};
use crate::wire::oid::{INT4, INT8};
use crate::wire::{Arguments, Oid};

/// With this OID Postgres infers a parameter's type, as it does a string literal's.
const UNKNOWN: Oid = 0;

pub struct PointRead {
    /// The tokens of the key's literals, in order. `None` if the statement has other literals or parameters too.
    literals: Option<Vec<usize>>,
}

impl PointRead {
    pub(super) fn find(tokens: Tokens, bound: &BoundStatement) -> Option<Self> {
        let query = &bound.query;
        let Body::Select(_) = query.body else { return None };
        let key_literals = unique_key_literals(bound, |_, _| true)?;
        // Any other literal would stay in the text, and each of its values would make another prepared statement.
        let limit = query.limit.as_ref().and_then(|limit| tokens.integer(limit.count.as_ref()?.span));
        let varies = |token: usize| key_literals.binary_search(&token).is_err() && Some(token) != limit;
        let is_steady = !literals(tokens, tokens.all()).any(varies) && first_parameter(tokens).is_none();
        Some(Self { literals: is_steady.then_some(key_literals) })
    }

    /// The text with parameters in place of the key's literals, the parameters' types, and their values.
    pub fn parameterize(&self, tokens: Tokens) -> Option<(String, Vec<Oid>, Arguments)> {
        let (mut text, mut types, mut arguments) =
            (String::with_capacity(tokens.text.len()), Vec::new(), Arguments::default());
        let mut copied = 0;
        for &index in self.literals.as_ref()? {
            let (token, literal) = (tokens.list[index], tokens.token(index));
            let (kind, value) = match tokens.string(index) {
                Some(value) => (UNKNOWN, value.into_owned()),
                None => {
                    (if i32::try_from(literal.parse::<i64>().ok()?).is_ok() { INT4 } else { INT8 }, literal.to_owned())
                }
            };
            types.push(kind);
            arguments.values.push(Some(value.into()));
            text.extend([
                &tokens.text[copied..token.start as usize],
                " $",
                itoa::Buffer::new().format(types.len()),
                " ",
            ]);
            copied = token.end as usize;
        }
        Some((text + &tokens.text[copied..], types, arguments))
    }
}

/// Whether the statement updates or deletes one row by a unique key, and nothing that it runs reads another row.
pub(super) fn is_point_write(bound: &BoundStatement) -> bool {
    let stands_alone = |table: &Table| {
        let has_keys = !table.foreign_keys.is_empty() || !table.referrers.is_empty();
        let has_code = !table.triggers.is_empty() || !table.check_functions.is_empty() || table.has_rules;
        !(has_keys || has_code || table.row_security || table.inherits || !table.partitions.is_empty())
    };
    matches!(bound.query.body, Body::Update(_) | Body::Delete(_))
        && bound.graph.sources.iter().all(|source| source.table().is_some_and(|table| stands_alone(table)))
        && unique_key_literals(bound, names_one_row).is_some()
}

/// Whether no two rows ever have the same values in the constraint's columns.
fn names_one_row(table: &Table, unique: &Unique) -> bool {
    table.indexes.iter().filter(|index| index.name == unique.name).any(|index| {
        let is_whole = index.predicate.is_none() && index.keys.len() == unique.columns.len();
        index.unique && index.valid && !index.deferrable && is_whole
    })
}

/// The tokens of the literals that columns are equated with. `None` unless the statement uses one table, calls no
/// function, and gives the columns of a unique key that `suits`.
fn unique_key_literals(bound: &BoundStatement, suits: fn(&Table, &Unique) -> bool) -> Option<Vec<usize>> {
    let graph = &bound.graph;
    let ([source], [_], false) = (&graph.sources[..], &graph.blocks[..], bound.calls.any) else { return None };
    let (mut columns, mut key_literals) = (Vec::new(), Vec::new());
    for (left, right) in bound.query.body.filter()?.conjuncts().iter().filter_map(Expr::as_equality) {
        let Some((column, constant)) = left.as_column().zip(right.as_constant()) else { continue };
        match constant.value {
            ConstantValue::Number { token, negative: false } | ConstantValue::String { token }
                if constant.casts.is_empty() =>
            {
                key_literals.push(token)
            }
            ConstantValue::Parameter(_) => {}
            _ => continue,
        }
        columns.extend(column.parts.last());
    }
    let table = source.table()?;
    let mut uniques = table.uniques.iter().filter(|unique| !unique.columns.is_empty() && suits(table, unique));
    // An alias can rename the columns.
    let is_given = |column: &String| {
        let var = table.column_index(column).and_then(|index| source.vars.get(index));
        var.is_some_and(|&var| columns.contains(&&graph.vars[var].name))
    };
    uniques.any(|unique| unique.columns.iter().all(is_given)).then_some(key_literals)
}

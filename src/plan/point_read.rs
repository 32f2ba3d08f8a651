//! Finds the reads of one row by a unique key. Postgres plans them alike for every value, so their literals can
//! become parameters, and shards need not parse and plan each one.

use crate::bind::BoundStatement;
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
        let (query, graph) = (&bound.query, &bound.graph);
        let (Body::Select(select), [source], [_]) = (&query.body, &graph.sources[..], &graph.blocks[..]) else {
            return None;
        };
        let (mut columns, mut key_literals) = (Vec::new(), Vec::new());
        for (left, right) in select.filter.iter().flat_map(Expr::conjuncts).filter_map(Expr::as_equality) {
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
        let mut uniques = table.uniques.iter().filter(|unique| !unique.columns.is_empty());
        // An alias can rename the columns.
        let is_given = |column: &String| {
            let var = table.column_index(column).and_then(|index| source.vars.get(index));
            var.is_some_and(|&var| columns.contains(&&graph.vars[var].name))
        };
        let is_unique = uniques.any(|unique| unique.columns.iter().all(is_given));
        // Any other literal would stay in the text, and each of its values would make another prepared statement.
        let limit = query.limit.as_ref().and_then(|limit| tokens.integer(limit.count.as_ref()?.span));
        let varies = |token: usize| key_literals.binary_search(&token).is_err() && Some(token) != limit;
        let is_steady = !literals(tokens, tokens.all()).any(varies) && first_parameter(tokens).is_none();
        (is_unique && !bound.calls.any).then_some(Self { literals: is_steady.then_some(key_literals) })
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

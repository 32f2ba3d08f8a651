//! Finds the reads of one row by a unique key. Postgres plans them alike for every value, so their literals can
//! become parameters, and shards need not parse and plan each one.

use crate::bind::BoundStatement;
use crate::sql::tree::{Body, ConstantValue, Form, Operand};
use crate::sql::{Kind, Tokens};
use crate::wire::oid::{INT4, INT8};
use crate::wire::{Arguments, Oid};

/// Postgres infers the type, as it does a string literal's.
const UNKNOWN: Oid = 0;

pub struct PointRead {
    /// The tokens of the key's literals, in order. `None` if other values vary too.
    literals: Option<Vec<usize>>,
}

impl PointRead {
    pub(super) fn find(tokens: Tokens, bound: &BoundStatement) -> Option<Self> {
        let (query, analysis) = (&bound.query, &bound.graph);
        let (Body::Select(select), [source], [_]) = (&query.body, &analysis.sources[..], &analysis.blocks[..]) else {
            return None;
        };
        let (mut columns, mut literals) = (Vec::new(), Vec::new());
        for conjunct in &select.filter {
            let Form::Equal(Operand::Column(column), Operand::Constant(constant)) = &conjunct.form else { continue };
            match constant.value {
                ConstantValue::Number { token, negative: false } | ConstantValue::String { token }
                    if constant.casts.is_empty() =>
                {
                    literals.push(token)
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
            var.is_some_and(|&var| columns.contains(&&analysis.vars[var].name))
        };
        let is_unique = uniques.any(|unique| unique.columns.iter().all(is_given));
        // Any other literal would make a prepared statement of each of its values.
        let varies = |index: usize| {
            matches!(tokens.kind(index), Some(Kind::Integer | Kind::Decimal | Kind::String | Kind::Parameter))
                && literals.binary_search(&index).is_err()
                && !(index > 0 && tokens.is(index - 1, "limit") && tokens.kind(index) == Some(Kind::Integer))
        };
        let is_steady = !(0..tokens.list.len()).any(varies);
        (is_unique && !bound.calls.any).then_some(Self { literals: is_steady.then_some(literals) })
    }

    /// The text with parameters, their types, and their values.
    pub fn parameterize(&self, tokens: Tokens) -> Option<(String, Vec<Oid>, Arguments)> {
        let (mut text, mut types, mut arguments) =
            (String::with_capacity(tokens.text.len()), Vec::new(), Arguments::default());
        let mut copied = 0;
        for &index in self.literals.as_ref()? {
            let (token, literal) = (tokens.list[index], tokens.token(index));
            let (kind, value) = match token.kind {
                Kind::String => (UNKNOWN, tokens.string(index)?.into_owned()),
                _ => {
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

//! Scalar expressions. Each is atomic or in parentheses, so it can stand anywhere.

use super::Grammar;
use super::query::Want;
use super::scope::{self, Scope, Term};
use crate::generated::dice::Dice;
use crate::generated::params;
use crate::generated::types::{Ty, quote};

impl Grammar<'_> {
    /// An expression of exactly this type.
    pub(super) fn expr(&mut self, mut d: Dice, scope: &Scope, ty: Ty) -> String {
        let simple = leaf(d.part("leaf"), scope, ty);
        let Some(mut d) = d.maybe("compound", 35) else { return simple };
        match d.below(10) {
            0 | 1 if d.can_nest() => {
                format!("({})", self.query(d.nested("query"), &scope.for_subquery(), Want::Scalar(ty)).sql)
            }
            2 if d.can_nest() => {
                let (condition, other) =
                    (self.predicate(d.nested("predicate"), scope), self.expr(d.nested("expr"), scope, ty));
                format!("CASE WHEN {condition} THEN {simple} ELSE {other} END")
            }
            3 if ty == Ty::Bool && d.can_nest() => format!("({})", self.predicate(d.nested("predicate"), scope)),
            3 | 4 => {
                let function = d.pick(&["coalesce", "coalesce", "nullif", "greatest", "least"]);
                format!("{function}({simple}, {})", leaf(d.part("leaf"), scope, ty))
            }
            5 | 6 => match ty {
                Ty::Int | Ty::Big | Ty::Num | Ty::Float => {
                    format!("({simple} {} {})", d.pick(&["+", "-"]), leaf(d.part("leaf"), scope, ty))
                }
                Ty::Text | Ty::Ints => format!("({simple} || {})", leaf(d.part("leaf"), scope, ty)),
                _ => simple,
            },
            _ => converted(&mut d, scope, ty).unwrap_or(simple),
        }
    }
}

fn leaf(mut d: Dice, scope: &Scope, ty: Ty) -> String {
    let outer = scope::find(&mut d, &scope.outer, |term| term.ty == ty).filter(|_| d.chance(10));
    match outer.or(scope.find(&mut d, |term| term.ty == ty)) {
        _ if d.chance(6) => constant(&mut d, ty),
        Some(term) => term.text(),
        None => converted(&mut d, scope, ty).unwrap_or_else(|| constant(&mut d, ty)),
    }
}

/// A function of one term that has the type `ty`.
fn converted(d: &mut Dice, scope: &Scope, ty: Ty) -> Option<String> {
    let term = scope.find(d, |term| functions(term.ty).iter().any(|&(_, result)| result == ty))?;
    let options: Vec<_> = functions(term.ty).iter().filter(|&&(_, result)| result == ty).collect();
    Some(d.pick(&options).0.replace('#', &term.text()))
}

/// `term`, or `percent` of the time a function of it. Never a constant, which GROUP BY would take for a position.
pub fn derived(d: &mut Dice, term: Term, percent: usize) -> Term {
    match d.maybe("function", percent) {
        Some(mut d) => {
            let (template, ty) = d.pick(functions(term.ty));
            Term::computed(template.replace('#', &term.sql), ty, d.draw())
        }
        None => term,
    }
}

pub fn constant(d: &mut Dice, ty: Ty) -> String {
    let value = ty.value(d);
    match d.maybe("parameter", 25) {
        Some(_) => format!("{}::{}", params::mark(ty.sql(), value, &quote(value)), ty.sql()),
        None => ty.literal(value),
    }
}

/// A constant to compare with or assign to a `ty`, which may take its type from there.
pub fn operand(d: &mut Dice, ty: Ty) -> String {
    let value = ty.value(d);
    operand_of(d, ty, value)
}

pub fn operand_of(d: &mut Dice, ty: Ty, value: &str) -> String {
    if let Some(mut d) = d.maybe("parameter", 35) {
        return params::mark(&d.draw().to_string(), value, &ty.loose_literal(value));
    }
    match d.below(10) {
        0 => quote(value),
        1 => ty.literal(value),
        _ => ty.loose_literal(value),
    }
}

/// Functions of one `#`, with their result types.
fn functions(argument: Ty) -> &'static [(&'static str, Ty)] {
    match argument {
        Ty::Int => &[
            ("(# % 3)", Ty::Int),
            ("(# + 1)", Ty::Int),
            ("(# / 2)", Ty::Int),
            ("(- #)", Ty::Int),
            ("abs(#)", Ty::Int),
            ("#::bigint", Ty::Big),
            ("(# * 1.25)", Ty::Num),
            ("#::float8", Ty::Float),
            ("#::text", Ty::Text),
            ("(# > 3)", Ty::Bool),
            ("ARRAY[#, 1]", Ty::Ints),
            ("(DATE '2024-02-27' + # % 9)", Ty::Date),
        ],
        Ty::Big => &[
            ("(# % 4)::int", Ty::Int),
            ("(# * 2)", Ty::Big),
            ("(# - 1)", Ty::Big),
            ("round(#::numeric, 2)", Ty::Num),
            ("CAST(# AS text)", Ty::Text),
        ],
        Ty::Num => &[
            ("(# * 2)", Ty::Num),
            ("round(# / 3, 2)", Ty::Num),
            ("abs(#)", Ty::Num),
            ("floor(#)::bigint", Ty::Big),
            ("sign(#)::int", Ty::Int),
        ],
        Ty::Float => &[("(# * 2)", Ty::Float), ("abs(#)", Ty::Float), ("(# >= 1)", Ty::Bool)],
        Ty::Text => &[
            ("lower(#)", Ty::Text),
            ("upper(#)", Ty::Text),
            ("left(#, 1)", Ty::Text),
            ("(# || 'x')", Ty::Text),
            ("substring(# FROM 1 FOR 2)", Ty::Text),
            ("length(#)", Ty::Int),
            ("md5(#)::uuid", Ty::Uuid),
        ],
        Ty::Uuid => &[("left(#::text, 1)", Ty::Text), ("(# IS NULL)", Ty::Bool)],
        Ty::Date => &[
            ("(# + 1)", Ty::Date),
            ("date_trunc('month', #)::date", Ty::Date),
            ("extract(year FROM #)::int", Ty::Int),
            ("#::timestamptz", Ty::Stamp),
            ("to_char(#, 'YYYY-MM')", Ty::Text),
        ],
        Ty::Stamp => &[
            ("#::date", Ty::Date),
            ("date_trunc('day', #)", Ty::Stamp),
            ("(# + interval '90 minutes')", Ty::Stamp),
            ("(# AT TIME ZONE 'Asia/Tokyo')::date", Ty::Date),
        ],
        Ty::Bool => &[("(NOT #)", Ty::Bool), ("#::int", Ty::Int), ("(# IS TRUE)", Ty::Bool)],
        Ty::Mood => &[("#::text", Ty::Text), ("(# > 'ok')", Ty::Bool)],
        Ty::Ints => {
            &[("cardinality(#)", Ty::Int), ("(#)[1]", Ty::Int), ("(#)[1:2]", Ty::Ints), ("(1 = ANY (#))", Ty::Bool)]
        }
        Ty::Opaque => &[("#::text", Ty::Text)],
    }
}

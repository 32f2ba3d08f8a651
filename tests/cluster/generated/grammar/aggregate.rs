//! Aggregate calls, and the keys that they are grouped by.

use super::expr::derived;
use super::predicate::{filter, key_or_any};
use super::scope::{Scope, Term};
use super::{Grammar, direction};
use crate::generated::dice::Dice;
use crate::generated::types::Ty;

#[derive(Default)]
pub struct Grouping {
    pub keys: Vec<Term>,
    /// What else can be selected: columns that depend on a primary key, or `GROUPING()`.
    pub extras: Vec<Term>,
    /// The whole GROUP BY list, if it has grouping sets.
    pub sets: Option<String>,
}

impl Grouping {
    /// `body` is the text of FROM and WHERE.
    pub fn generate(mut d: Dice, scope: &Scope, body: &str) -> Grouping {
        let relation = scope.relation(&mut d).filter(|relation| !relation.source.primary_key.is_empty());
        if let Some((relation, mut d)) = relation.zip(d.maybe("primary key", 25)) {
            let in_key = |term: &Term| relation.source.primary_key.iter().any(|name| term.is_named(name));
            let (keys, mut extras): (Vec<_>, Vec<_>) = relation.terms.iter().cloned().partition(in_key);
            extras.retain(|_| d.chance(30));
            return Grouping { keys, extras, sets: None };
        }
        let free = unconstrained(scope, body);
        let sets = d.maybe("sets", 15).filter(|_| !free.terms.is_empty());
        let (scope, function_percent) = if sets.is_some() { (&free, 0) } else { (scope, 25) };
        let mut keys: Vec<Term> = Vec::new();
        let most = d.pick(&[1, 2, 3]);
        for mut d in d.list("key", 1, most) {
            let term = key_or_any(&mut d, scope, 20);
            let term = derived(&mut d, term, function_percent);
            if keys.iter().all(|key| key.sql != term.sql) {
                keys.push(term);
            }
        }
        let Some(mut d) = sets else { return Grouping { keys, ..Grouping::default() } };
        let names: Vec<_> = keys.iter().map(Term::text).collect();
        let (all, first) = (names.join(", "), &names[0]);
        let sets = match d.below(5) {
            0 | 1 => format!("ROLLUP ({all})"),
            2 => format!("CUBE ({all})"),
            3 => format!("{first}, ROLLUP ({all})"),
            _ => format!("GROUPING SETS (({all}), ({first}), ())"),
        };
        let extras = d.maybe("grouping", 50).map(|mut d| Term::computed(format!("GROUPING({all})"), Ty::Int, d.draw()));
        Grouping { keys, extras: extras.into_iter().collect(), sets: Some(sets) }
    }
}

/// The table columns that no condition names. With `a = b`, Postgres 15 takes `ORDER BY a, b` for `ORDER BY a` even
/// where `ROLLUP (a, b)` has made one of them NULL, so it is no oracle for grouping sets on other columns.
fn unconstrained(scope: &Scope, body: &str) -> Scope {
    let named = |term: &&Term| body.split(|c: char| !c.is_alphanumeric() && c != '"').any(|word| term.is_named(word));
    let tables = scope.relations.iter().filter(|relation| relation.source.is_table);
    let terms = tables.flat_map(|table| &table.terms).filter(|term| !named(term));
    Scope { terms: terms.cloned().collect(), ..Scope::default() }
}

impl Grammar<'_> {
    /// An aggregate over `scope`: of the type `wanted`, or else of any, which is opaque only if `opaque` allows.
    pub(super) fn aggregate(&mut self, mut d: Dice, scope: &Scope, wanted: Option<Ty>, opaque: bool) -> Term {
        let scope = &scope.without_outer();
        let tag = d.draw();
        let ty = wanted.unwrap_or_else(|| match d.below(20) {
            0..=5 => Ty::Big,
            6..=9 if opaque => Ty::Opaque,
            10 => Ty::Ints,
            _ => scope.any(&mut d).ty,
        });
        let (template, argument) = d.pick(calls(ty));
        let argument = argument.unwrap_or_else(|| scope.any(&mut d).ty);
        let argument = self.expr(d.nested("expr"), scope, argument);
        let distinct = d.maybe("distinct", 18).is_some();
        let mut order = format!("{argument}{}", direction(&mut d));
        if let Some(mut d) = d.maybe("order", 40).filter(|_| !distinct) {
            order = format!("{}{}, {order}", scope.any(&mut d).text(), direction(&mut d));
        }
        let filter = d.maybe("filter", 15).map(|d| format!(" FILTER (WHERE {})", filter(d, scope)));
        let sql = template
            .replace("{distinct}", if distinct { "DISTINCT " } else { "" })
            .replace("{row}", scope.relation(&mut d).map_or("1", |relation| &relation.alias))
            .replace("{filter}", &filter.unwrap_or_default())
            .replace("{order}", &order)
            .replace("{x}", &argument);
        Term::computed(sql, ty, tag)
    }
}

/// Calls with this result, and the type of their `{x}` if it matters.
fn calls(result: Ty) -> &'static [(&'static str, Option<Ty>)] {
    const MIN: &str = "min({x}){filter}";
    const MAX: &str = "max({distinct}{x}){filter}";
    const SUM: &str = "sum({distinct}{x}){filter}";
    const AVG: &str = "avg({distinct}{x}){filter}";
    const MODE: &str = "mode() WITHIN GROUP (ORDER BY {x}){filter}";
    const MEDIAN: &str = "percentile_disc(0.5) WITHIN GROUP (ORDER BY {x}){filter}";
    const JSON: &str = "json_agg({distinct}{x} ORDER BY {order}){filter}";
    match result {
        Ty::Int => &[
            (MIN, Some(Ty::Int)),
            (MAX, Some(Ty::Int)),
            (MEDIAN, Some(Ty::Int)),
            ("bit_or({x}){filter}", Some(Ty::Int)),
            ("(count(*){filter})::int", None),
        ],
        Ty::Big => &[
            ("count(*){filter}", None),
            ("count(*){filter}", None),
            ("count(*){filter}", None),
            ("count({distinct}{x}){filter}", None),
            ("count(DISTINCT {x}){filter}", None),
            ("count({distinct}{row}){filter}", None),
            (SUM, Some(Ty::Int)),
            (SUM, Some(Ty::Int)),
            (MAX, Some(Ty::Big)),
            ("(sum({distinct}{x}){filter})::bigint", Some(Ty::Big)),
        ],
        Ty::Num => &[
            (SUM, Some(Ty::Num)),
            (SUM, Some(Ty::Num)),
            (MIN, Some(Ty::Num)),
            (MAX, Some(Ty::Num)),
            ("round(avg({distinct}{x}){filter}, 2)", Some(Ty::Num)),
        ],
        Ty::Float => &[
            (SUM, Some(Ty::Float)),
            (SUM, Some(Ty::Float)),
            (MIN, Some(Ty::Float)),
            (MAX, Some(Ty::Float)),
            ("percentile_cont(0.5) WITHIN GROUP (ORDER BY {x}){filter}", Some(Ty::Float)),
        ],
        Ty::Text => &[
            (MIN, Some(Ty::Text)),
            (MAX, Some(Ty::Text)),
            (MIN, Some(Ty::Text)),
            (MODE, Some(Ty::Text)),
            ("string_agg({distinct}{x}, ',' ORDER BY {order}){filter}", Some(Ty::Text)),
        ],
        Ty::Uuid => {
            &[(MODE, Some(Ty::Uuid)), ("(array_agg({distinct}{x} ORDER BY {order}){filter})[1]", Some(Ty::Uuid))]
        }
        Ty::Date => &[(MIN, Some(Ty::Date)), (MAX, Some(Ty::Date))],
        Ty::Stamp => &[(MIN, Some(Ty::Stamp)), (MAX, Some(Ty::Stamp))],
        Ty::Mood => &[(MIN, Some(Ty::Mood)), (MAX, Some(Ty::Mood))],
        Ty::Bool => &[("bool_and({x}){filter}", Some(Ty::Bool)), ("bool_or({x}){filter}", Some(Ty::Bool))],
        Ty::Ints => &[("array_agg({distinct}{x} ORDER BY {order}){filter}", Some(Ty::Int)), (MAX, Some(Ty::Ints))],
        Ty::Opaque => &[
            (AVG, Some(Ty::Int)),
            (AVG, Some(Ty::Big)),
            (AVG, Some(Ty::Num)),
            (AVG, Some(Ty::Float)),
            (SUM, Some(Ty::Big)),
            ("stddev({x}){filter}", Some(Ty::Int)),
            ("var_pop({x}){filter}", Some(Ty::Num)),
            (JSON, None),
        ],
    }
}

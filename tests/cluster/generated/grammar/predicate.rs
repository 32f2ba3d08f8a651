//! Conditions. Most keep a good part of their rows, or few queries would return any.

use super::Grammar;
use super::expr::{constant, derived, operand};
use super::query::Want;
use super::scope::{self, Scope, Term};
use crate::generated::dice::Dice;
use crate::generated::params;
use crate::generated::types::{Ty, quote};

impl Grammar<'_> {
    /// Safe to join with AND.
    pub(super) fn predicate(&mut self, mut d: Dice, scope: &Scope) -> String {
        if let Some(condition) = d.maybe("aimed", 22).and_then(|d| self.aimed(d, scope)) {
            return format!("({condition})");
        }
        match d.below(100) {
            0..=27 if d.can_nest() => self.subquery_condition(&mut d, scope),
            28..=39 if d.can_nest() => {
                let (left, right) = (d.nested("predicate"), d.nested("predicate"));
                let (left, right) = (self.predicate(left, scope), self.predicate(right, scope));
                match d.below(6) {
                    0 => format!("NOT ({left} AND {right})"),
                    1 => format!("({left} AND {right}) IS NOT TRUE"),
                    _ => format!("({left} OR {right})"),
                }
            }
            40..=45 if d.can_nest() => {
                let term = scope.any(&mut d);
                format!("{} {} {}", term.text(), inequality(&mut d), self.expr(d.nested("expr"), scope, term.ty))
            }
            46..=69 => key_condition(d, scope),
            _ => filter(d, scope),
        }
    }

    fn subquery_condition(&mut self, d: &mut Dice, scope: &Scope) -> String {
        let outer = scope.for_subquery();
        let term = key_or_any(d, scope, 60);
        let (left, types) = (term.text(), [term.ty]);
        let (form, inner) = (d.below(20), d.nested("query"));
        let subquery = |want| self.query(inner, &outer, want).sql;
        match form {
            0..=4 => format!("EXISTS ({})", subquery(Want::Existence)),
            5..=7 => format!("NOT EXISTS ({})", subquery(Want::Existence)),
            8..=12 => format!("{left} IN ({})", subquery(Want::Columns(&types))),
            13..=14 => format!("{left} NOT IN ({})", subquery(Want::Columns(&types))),
            15 => {
                let second = scope.any(d);
                format!("({left}, {}) IN ({})", second.text(), subquery(Want::Columns(&[term.ty, second.ty])))
            }
            16 => format!(
                "{left} {} ({})",
                d.pick(&["= ANY", "< ANY", ">= ALL", "<> ALL"]),
                subquery(Want::Columns(&types))
            ),
            _ => format!("{left} {} ({})", d.pick(&["=", "<>", "<=", ">="]), subquery(Want::Scalar(term.ty))),
        }
    }
}

/// A condition that limits a key to some values, or only looks as if it did.
fn key_condition(mut d: Dice, scope: &Scope) -> String {
    let term = key_or_any(&mut d, scope, 90);
    let (key, ty) = (term.text(), term.ty);
    let value = operand(&mut d, ty);
    let list = |d: &mut Dice| d.list("value", 2, 6).iter_mut().map(|d| operand(d, ty)).collect::<Vec<_>>().join(", ");
    match d.below(22) {
        0..=2 => format!("{key} = {value}"),
        3 => format!("{value} = {key}"),
        4..=6 => format!("{key} IN ({})", list(&mut d)),
        7 => format!("{key} IN ({}, NULL)", list(&mut d)),
        8 | 9 if ty != Ty::Ints => {
            let values: Vec<_> = d.list("value", 2, 6).iter_mut().map(|d| format!("\"{}\"", ty.value(d))).collect();
            let array = format!("{{{}}}", values.join(","));
            let array = params::mark(&d.draw().to_string(), &array, &quote(&array));
            format!("{key} {} ({array})", d.pick(&["= ANY", "= ANY", "= ANY", "<> ALL", "<> ANY"]))
        }
        10 => format!("({key} = {value} OR {key} = {})", operand(&mut d, ty)),
        11 | 12 => format!("({key} = {value} OR {})", filter(d.part("filter"), scope)),
        13 => format!("NOT ({key} = {value})"),
        14 => format!("{key} NOT IN ({})", list(&mut d)),
        15 => format!("({key} = {value} OR {key} IS NULL)"),
        16 => format!("{key} IS {}", d.pick(&["NULL", "NOT NULL"])),
        17 => format!("{key} IS {}DISTINCT FROM {value}", d.pick(&["", "", "NOT "])),
        18 => format!("({key} = {value}) {}", d.pick(&["IS NOT TRUE", "= false", "IS NOT NULL"])),
        // Equal to a key, or to none, in another type.
        19 if ty.is_exact_number() => {
            format!(
                "{key} = {}",
                d.pick(&["2.0", "1.500", "3::smallint", "4::float8", "1 + 1", "2.5::int", "5000000000"])
            )
        }
        19 if ty == Ty::Date => format!("{key} = TIMESTAMP '2024-02-29 {}'", d.pick(&["00:00", "12:00"])),
        20 => format!("coalesce({key}, {0}) = {0}", constant(&mut d, ty)),
        _ => format!("{key} {} {value}", inequality(&mut d)),
    }
}

/// A condition without subqueries.
pub fn filter(mut d: Dice, scope: &Scope) -> String {
    let term = scope.any(&mut d);
    let term = derived(&mut d, term, 15);
    let text = term.text();
    match (d.below(10), term.ty) {
        (0, _) => format!("{text} IS NOT NULL"),
        (1, _) => format!("({text} IS NULL OR {text} {} {})", inequality(&mut d), operand(&mut d, term.ty)),
        (2, ty) => format!(
            "{text} {}BETWEEN SYMMETRIC {} AND {}",
            d.pick(&["", "NOT "]),
            operand(&mut d, ty),
            operand(&mut d, ty)
        ),
        (3, ty) => match scope.find(&mut d, |other| other.ty.compares_with(ty) && other.sql != term.sql) {
            Some(other) => format!("{text} {} {}", inequality(&mut d), other.text()),
            None => format!("{text} = {text}"),
        },
        (4..=6, Ty::Text) => format!("{text} {}", d.pick(&["ILIKE '%a%'", "NOT LIKE 'a%'", "LIKE '_'", "~ '[a-z]'"])),
        (4..=6, Ty::Ints) => format!("{text} {} '{{1,2}}'", d.pick(&["&&", "<@"])),
        (4..=9, Ty::Bool) => format!("{text}{}", d.pick(&["", " IS NOT FALSE", " IS NOT TRUE"])),
        (_, ty) => format!("{text} {} {}", inequality(&mut d), operand(&mut d, ty)),
    }
}

/// A condition between two sets of columns.
pub struct Link {
    pub sql: String,
    /// About how many pairs of rows there are for each one that it keeps.
    pub thinning: usize,
}

/// Most often equates two keys. FULL JOIN takes only a `hashable` condition.
pub fn link(mut d: Dice, left: &[Term], right: &[Term], hashable: bool) -> Link {
    let Some((a, b)) = pair(&mut d, left, right) else { return Link { sql: "true".to_owned(), thinning: 1 } };
    let (a, b) = if d.chance(50) { (a, b) } else { (b, a) };
    let (ty, x, y) = (a.ty, &a.sql, &b.sql);
    let plain = Link { sql: format!("{x} = {y}"), thinning: 6 };
    let Some(mut d) = d.maybe("near miss", 22) else { return plain };
    let (sql, thinning) = match d.below(if hashable { 3 } else { 8 }) {
        0 if ty.is_exact_number() || ty == Ty::Date => (format!("{x} + 1 = {y}"), 6),
        0 | 1 => (format!("{x}::text = {y}::text"), 6),
        2 => (format!("coalesce({x}, {}) = {y}", constant(&mut d, ty)), 6),
        3 => (format!("{x} IS NOT DISTINCT FROM {y}"), 6),
        4 => (format!("({x} = {y} OR {})", link(d.part("link"), left, right, true).sql), 3),
        5 => (format!("({x} = {y} OR {x} IS NULL)"), 3),
        6 => (format!("NOT ({x} {} {y})", d.pick(&["=", "<>"])), 1),
        _ => (format!("{x} {} {y}", inequality(&mut d)), 1),
    };
    Link { sql, thinning }
}

fn pair(d: &mut Dice, left: &[Term], right: &[Term]) -> Option<(Term, Term)> {
    // How many of the two must be keys.
    let keys = d.pick(&[2, 2, 2, 2, 1, 1, 0]);
    (0..=keys).rev().find_map(|keys| {
        let fits = |a: &Term, b: &Term| {
            a.qualified && b.qualified && a.ty.compares_with(b.ty) && usize::from(a.key) + usize::from(b.key) >= keys
        };
        let a = scope::find(d, left, |a| right.iter().any(|b| fits(a, b)))?;
        let b = scope::find(d, right, |b| fits(&a, b))?;
        Some((a, b))
    })
}

pub fn key_or_any(d: &mut Dice, scope: &Scope, percent: usize) -> Term {
    let (key, any) = (scope.find(d, |term| term.key), scope.any(d));
    if d.chance(percent) { key.unwrap_or(any) } else { any }
}

fn inequality(d: &mut Dice) -> &'static str {
    d.pick(&["<>", "<>", "<>", "<", "<=", ">", ">=", ">="])
}

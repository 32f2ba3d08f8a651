//! Window functions.

use super::predicate::key_or_any;
use super::scope::{Scope, Term};
use super::{clause, direction};
use crate::generated::dice::Dice;
use crate::generated::types::Ty;

pub fn window(mut d: Dice, scope: &Scope) -> Term {
    let partition: Vec<_> = d.list("partition", 0, 2).iter_mut().map(|d| key_or_any(d, scope, 45).text()).collect();
    let mut order: Vec<_> = d.list("order", 0, 2).iter_mut().map(|d| scope.any(d).text() + direction(d)).collect();
    let term = scope.any(&mut d);
    let x = term.text();
    let aggregate = match term.ty {
        Ty::Int => (format!("sum({x})"), Ty::Big),
        Ty::Num | Ty::Float => (format!("sum({x})"), term.ty),
        ty if ty.has_min_and_max() => (format!("{}({x})", d.pick(&["min", "max"])), ty),
        _ => (format!("count({x})"), Ty::Big),
    };
    let identity = scope.identity.as_ref().filter(|identity| !identity.is_empty());
    let ((call, ty), frame) = match identity.zip(d.maybe("positional", 50)) {
        // These functions tell tied rows apart, so the window's order must leave no ties.
        Some((identity, mut d)) => {
            order.extend(identity.iter().cloned());
            match d.below(6) {
                0 | 1 => (("row_number()".to_owned(), Ty::Big), ""),
                2 => ((format!("{}({x})", d.pick(&["lag", "lead", "first_value", "last_value"])), term.ty), ""),
                3 => (("ntile(3)".to_owned(), Ty::Int), ""),
                _ => (aggregate, d.pick(&[" ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING", " ROWS UNBOUNDED PRECEDING"])),
            }
        }
        None => match d.below(6) {
            0 | 1 => ((d.pick(&["rank()", "dense_rank()"]).to_owned(), Ty::Big), ""),
            2 => (("count(*)".to_owned(), Ty::Big), ""),
            3 if !order.is_empty() => (aggregate, " GROUPS BETWEEN 1 PRECEDING AND CURRENT ROW EXCLUDE TIES"),
            _ => (aggregate, ""),
        },
    };
    let over = clause("PARTITION BY", &partition, ", ") + &clause("ORDER BY", &order, ", ") + frame;
    Term::computed(format!("{call} OVER ({})", over.trim_start()), ty, d.draw())
}
